"""How gov-dbt and the process that started it talk: over the loopback interface, with a key that only they know."""

import contextlib
import os
import secrets
import socket
import threading
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener
from queue import SimpleQueue
from typing import Any, Literal

import msgspec
from msgspec import Struct

from gov_assets.gate.news import Ended, Found, Ran
from gov_assets.gate.request import Request
from gov_assets.model.project import Rendered
from gov_assets.model.table import Measurement

_VARIABLE = "GOV_CHANNEL"
_LOOPBACK = "127.0.0.1"

Work = Literal["build", "render", "measure"]


class Hello(Struct, frozen=True, tag=True):
    """dbt has parsed the project. The reply is an Order."""

    target: str
    # False for a command such as `compile`, of which only the hooks are judged.
    builds: bool = True


class Order(Struct, frozen=True, kw_only=True):
    """What only the caller knows."""

    work: Work
    config_file: str | None = None
    state_path: str | None = None
    use_cache: bool = True
    request: Request = Request()
    # The command line says what is built, and the request only adds freshness and failed tests.
    keeps_selection: bool = False
    # What to look up about each table that is built: `row_count`, `column_metadata`.
    table_facts: tuple[str, ...] = ()
    # The nodes to render, or the sources to measure.
    nodes: tuple[str, ...] = ()
    trusting: bool = False


class Answer(Struct, frozen=True, kw_only=True, tag=True):
    rendered: dict[str, Rendered] = {}
    measured: dict[str, Measurement] = {}


class Problem(Struct, frozen=True, tag=True):
    message: str
    cannot_enter: bool = False


Message = Hello | Answer | Problem | Ran | Found | Ended

_decode_message = msgspec.json.Decoder(Message).decode


class Silence:
    """The last thing in a channel's inbox."""


class Caller:
    """gov-dbt's end. If the caller is gone, sending raises, and the gate holds whatever it was judging."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()

    @classmethod
    def from_environ(cls) -> "Caller | None":
        # Taken out, so that no Jinja and no Python model can read the key.
        port, _, key = os.environ.pop(_VARIABLE, "").partition(":")
        return cls(Client((_LOOPBACK, int(port)), authkey=key.encode())) if key else None

    def greet(self, target: str, builds: bool) -> Order:
        return msgspec.json.decode(self.tell(Hello(target, builds)), type=Order)

    def tell(self, message: Message) -> bytes:
        with self._lock:
            self._connection.send_bytes(msgspec.json.encode(message))
            return (
                self._connection.recv_bytes() if isinstance(message, Hello | Found | Answer | Problem | Ended) else b""
            )


class Channel(contextlib.AbstractContextManager["Channel"]):
    """The caller's end. A thread puts each message into `inbox`. All but `Ran` wait for a reply."""

    def __init__(self) -> None:
        key = secrets.token_hex(16)
        self.inbox: SimpleQueue[Any] = SimpleQueue()
        self._listener = Listener((_LOOPBACK, 0), authkey=key.encode())
        self._port = int(self._listener.address[1])
        self.environ = {_VARIABLE: f"{self._port}:{key}"}
        self._connection: Connection | None = None
        self._is_closed = False
        threading.Thread(target=self._receive, daemon=True).start()

    def _receive(self) -> None:
        with self._listener:
            while not self._is_closed and self._connection is None:
                with contextlib.suppress(AuthenticationError, EOFError, OSError):
                    self._connection = self._listener.accept()
        with contextlib.suppress(EOFError, OSError), self._connection or contextlib.nullcontext():
            while self._connection:
                self.inbox.put(_decode_message(self._connection.recv_bytes()))
        self.inbox.put(Silence())

    def reply(self, order: Order | None = None) -> None:
        with contextlib.suppress(OSError):
            assert self._connection
            self._connection.send_bytes(msgspec.json.encode(order))

    def hang_up(self) -> None:
        """gov-dbt stops waiting for a reply, and starts no further node."""
        self._is_closed = True
        with contextlib.suppress(OSError):
            if self._connection is None:
                socket.create_connection((_LOOPBACK, self._port)).close()
                return
            with socket.fromfd(self._connection.fileno(), socket.AF_INET, socket.SOCK_STREAM) as duplicate:
                duplicate.shutdown(socket.SHUT_RDWR)

    def __exit__(self, *_: object) -> None:
        self.hang_up()
