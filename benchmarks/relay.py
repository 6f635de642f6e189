"""A relay on 127.0.0.1 that makes a local server answer as slowly as a distant one."""

import contextlib
import queue
import socket
import threading
import time
from collections.abc import Iterator


@contextlib.contextmanager
def running_relay(port: int, seconds: float) -> Iterator[int]:
    """Gives its own port. Each round trip through it takes `seconds` longer."""
    with socket.create_server(("127.0.0.1", 0), backlog=64) as listener:
        threading.Thread(target=_accept, args=(listener, port, seconds / 2), daemon=True).start()
        yield listener.getsockname()[1]


def _accept(listener: socket.socket, port: int, delay: float) -> None:
    with contextlib.suppress(OSError):
        while True:
            client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            for source, sink in ((client, server), (server, client)):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                under_way: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
                threading.Thread(target=_read, args=(source, under_way, delay), daemon=True).start()
                threading.Thread(target=_write, args=(sink, under_way), daemon=True).start()


def _read(source: socket.socket, under_way: queue.SimpleQueue[tuple[float, bytes]], delay: float) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(2**16):
            under_way.put((time.monotonic() + delay, data))
    under_way.put((0, b""))


def _write(sink: socket.socket, under_way: queue.SimpleQueue[tuple[float, bytes]]) -> None:
    with contextlib.suppress(OSError):
        for due, data in iter(under_way.get, (0, b"")):
            time.sleep(max(due - time.monotonic(), 0))
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
