"""A webhook and a mail server on 127.0.0.1: `with Webhook() as hook:`, then use `hook.url` as a receiver."""

import email
import email.policy
import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class _Inbox:
    def __init__(self):
        self.received = []

    def wait(self, count=1, timeout=60):
        """Everything received, once there are `count` messages."""
        deadline = time.monotonic() + timeout
        while len(self.received) < count:
            assert time.monotonic() < deadline, f"{len(self.received)} of {count} messages arrived in {timeout} s"
            time.sleep(0.05)
        return self.received


class Webhook(_Inbox):
    """`received` holds the JSON bodies it accepted. Set `status` to refuse them, or `hangs` to give no answer."""

    def __init__(self):
        super().__init__()
        self.status = 200
        self.hangs = False
        self.headers = {}
        self.requests = 0
        self._closing = threading.Event()

    def __enter__(self):
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                hook._answer(self)

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"json://{self.address}/hook"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request):
        body = request.rfile.read(int(request.headers["Content-Length"]))
        self.requests += 1
        if self.hangs:
            self._closing.wait()
            return
        if self.status == 200:
            self.received.append(json.loads(body))
        request.send_response(self.status)
        for name, value in {"Content-Length": "2", **self.headers}.items():
            request.send_header(name, value)
        request.end_headers()
        request.wfile.write(b"ok")


class MailServer(_Inbox):
    """`received` holds EmailMessages, each with the envelope's `recipients`. `url` sends to team@example.com."""

    def __enter__(self):
        port = free_port()
        self.url = f"mailto://127.0.0.1:{port}?from=gov@example.com&to=team@example.com"
        self._controller = Controller(self, hostname="127.0.0.1", port=port, server_hostname="localhost")
        self._controller.start()
        return self

    def __exit__(self, *error):
        self._controller.stop()

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        message.recipients = list(envelope.rcpt_tos)
        self.received.append(message)
        return "250 OK"
