"""A relay in front of PostgreSQL that stops at a chosen statement, so that a test can kill its sender right there."""

import contextlib
import re
import select
import socket
import threading
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit


class _Forwarding(BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError), socket.create_connection(self.server.upstream) as upstream:
            while (source := select.select([self.request, upstream], [], [])[0][0]) and (data := source.recv(1 << 20)):
                if source is self.request and self.server.trips(data):
                    if self.server.is_after:
                        upstream.sendall(data)
                        upstream.recv(1 << 20)
                    self.server.tripped = self.request
                    self.server.has_tripped.set()
                    # Until the sender is gone, or is cut off.
                    self.request.recv(1)
                    return
                (upstream if source is self.request else self.request).sendall(data)


class Tripwire(ThreadingTCPServer):
    daemon_threads, block_on_close = True, False

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _Forwarding)
        self.upstream, self.port = ("127.0.0.1", urlsplit(url).port), self.server_address[1]
        self.has_tripped, self.is_after, self._patterns = threading.Event(), False, []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def set(self, *patterns, is_after=False):
        """It trips at a statement that matches the last pattern, once the others have been seen in their order."""
        self._patterns, self.is_after = list(patterns), is_after
        self.has_tripped.clear()

    def trips(self, data):
        if not (self._patterns and re.search(self._patterns[0], data.decode(errors="replace"), re.DOTALL)):
            return False
        self._patterns.pop(0)
        return not self._patterns

    def cut(self):
        self.tripped.shutdown(socket.SHUT_RDWR)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
