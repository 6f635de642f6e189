"""What gov-dbt and the process that started it say to each other, and gov-dbt's end of that conversation."""

import os
import threading
from datetime import datetime
from multiprocessing.connection import Client, Connection
from pathlib import Path
from typing import Literal, Protocol

import msgspec
from msgspec import Struct

from gov_assets.gate.events import BuildEvent, NodeRan
from gov_assets.gate.request import Request
from gov_assets.model.errors import GovError
from gov_assets.model.project import Rendered
from gov_assets.model.run import Rollback, SavedIncrement
from gov_assets.model.table import Measurement
from gov_assets.rendering.cache import CacheKey, StoredSql

# The port on the loopback interface, and a key that only the two processes know.
CHANNEL_VARIABLE = "GOV_CHANNEL"
LOOPBACK = "127.0.0.1"
# An offline gov-dbt opens no socket. It gets its order in this variable, and leaves the answer in its target folder.
ORDER_VARIABLE = "GOV_OFFLINE_ORDER"
ANSWER_FILE = "answer.json"

Work = Literal["build", "render", "render_offline", "measure", "roll_back", "list_saved", "discard_saved"]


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
    # The sources to measure, or the nodes to work on. Offline, all nodes are rendered.
    nodes: tuple[str, ...] = ()
    # For a rollback: when the wanted version was live.
    time: datetime | None = None
    # Also send the queries that read what their model may not, for a project that has no rules yet.
    trusting: bool = False
    sql_cache: CacheKey | None = None


class Answer(Struct, frozen=True, kw_only=True, tag=True):
    target: str
    rendered: dict[str, Rendered] = {}
    measured: dict[str, Measurement] = {}
    to_cache: StoredSql | None = None
    rollbacks: dict[str, Rollback] = {}
    saved: tuple[SavedIncrement, ...] = ()


class Trouble(Struct, frozen=True, tag=True):
    message: str
    cannot_enter: bool = False


Message = Hello | Answer | Trouble | BuildEvent


class Caller(Protocol):
    def greet(self, hello: Hello, target_folder: Path) -> Order: ...

    def tell(self, message: Message) -> None: ...

    def has_gone(self) -> bool: ...


def caller_from_environ() -> Caller | None:
    """None if gov-dbt was run by hand."""
    # Taken out, so that no Jinja and no Python model can read the key.
    port, _, key = os.environ.pop(CHANNEL_VARIABLE, "").partition(":")
    if key:
        return _ConnectedCaller(Client((LOOPBACK, int(port)), authkey=key.encode()))
    order = os.environ.pop(ORDER_VARIABLE, None)
    return _OfflineCaller(msgspec.json.decode(order, type=Order)) if order else None


class _ConnectedCaller:
    """If the caller is gone, sending raises, and the gate holds whatever it was judging."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()

    def greet(self, hello: Hello, target_folder: Path) -> Order:
        return msgspec.json.decode(self._exchange(hello), type=Order)

    def tell(self, message: Message) -> None:
        self._exchange(message)

    def _exchange(self, message: Message) -> bytes:
        try:
            with self._lock:
                self._connection.send_bytes(msgspec.json.encode(message))
                return b"" if isinstance(message, NodeRan) else self._connection.recv_bytes()
        except (OSError, EOFError):
            raise GovError("the run that started gov-dbt has gone away.") from None

    def has_gone(self) -> bool:
        """While no reply is due, there is only one thing to read: that the other end has closed."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            return self._connection.poll()
        except OSError:
            return True
        finally:
            self._lock.release()


class _OfflineCaller:
    def __init__(self, order: Order) -> None:
        self._order = order
        self._folder: Path | None = None

    def greet(self, hello: Hello, target_folder: Path) -> Order:
        self._folder = target_folder
        return self._order

    def tell(self, message: Message) -> None:
        if self._folder and isinstance(message, Answer):
            (self._folder / ANSWER_FILE).write_bytes(msgspec.json.encode(message))

    def has_gone(self) -> bool:
        return False
