"""The one client of gov-dbt: it hands over the order, and passes on what gov-dbt says."""

import contextlib
import secrets
import socket
import threading
from collections.abc import Callable, Generator, Iterable
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, Listener
from queue import SimpleQueue
from typing import Any

import msgspec

from gov_assets.dbt.invoke import Event
from gov_assets.dbt.manifest import MANIFEST
from gov_assets.engine import protocol
from gov_assets.engine.protocol import LOOPBACK, Answer, Hello, Message, Order, Trouble, Work
from gov_assets.gate.events import BuildEnded, BuildEvent, NodeRan
from gov_assets.gate.request import Request
from gov_assets.model.errors import GovError
from gov_assets.workspace.workspace import Workspace

Log = Callable[[str], None]

_decode_message = msgspec.json.Decoder(Message).decode
# The last thing that a client puts into its inbox.
_CLOSED = object()


class CannotEnterError(GovError):
    """The dbt-core beside us does not go through the methods that the gate wraps."""


class Client(contextlib.AbstractContextManager["Client"]):
    """For one run of gov-dbt, whoever starts it. Its environment has to include `environ`."""

    def __init__(self) -> None:
        key = secrets.token_hex(16)
        self.inbox: SimpleQueue[Any] = SimpleQueue()
        self.hello: Hello | None = None
        # Why gov-dbt could not do its work.
        self.problem: GovError | None = None
        self._listener = Listener((LOOPBACK, 0), authkey=key.encode())
        self._port = int(self._listener.address[1])
        self.environ = {protocol.CHANNEL_VARIABLE: f"{self._port}:{key}"}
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
        self.inbox.put(_CLOSED)

    def listen(
        self, order_for: Callable[[Hello], Order], messages: Iterable[Any] | None = None
    ) -> Generator[BuildEvent | Answer | Event]:
        """gov-dbt gets its reply when the consumer comes back for the next item, and so has stored this one.

        Pass `messages` if dbt's log shares the inbox.
        """
        for message in iter(self.inbox.get, _CLOSED) if messages is None else messages:
            if isinstance(message, Hello):
                self.hello = message
                self._reply(order_for(message))
            elif isinstance(message, Trouble):
                self.problem = (CannotEnterError if message.cannot_enter else GovError)(message.message)
                self._reply(None)
            elif message is not _CLOSED:
                yield message
                if not isinstance(message, NodeRan | Event):
                    self._reply(None)

    def _reply(self, order: Order | None) -> None:
        with contextlib.suppress(OSError):
            assert self._connection
            self._connection.send_bytes(msgspec.json.encode(order))

    def hang_up(self) -> None:
        """gov-dbt stops waiting for a reply, and starts no further node."""
        self._is_closed = True
        with contextlib.suppress(OSError):
            if self._connection is None:
                socket.create_connection((LOOPBACK, self._port)).close()
                return
            with socket.fromfd(self._connection.fileno(), socket.AF_INET, socket.SOCK_STREAM) as duplicate:
                duplicate.shutdown(socket.SHUT_RDWR)

    def __exit__(self, *_: object) -> None:
        self.hang_up()


def governed_build(workspace: Workspace, request_for: Callable[[str], Request], log: Log) -> Generator[BuildEvent]:
    """Builds by whichever way this dbt allows. `request_for` gets the name of the target, as dbt has resolved it.

    Raises GovError if dbt cannot start, or breaks off.
    """

    def show(line: str) -> None:
        log(workspace.dbt.scrubbed(line))

    def order_for(hello: Hello) -> Order:
        return _order(workspace, "build", request=request_for(hello.target), table_facts=workspace.table_facts)

    obstacle = None
    if workspace.dbt.executable is None:
        command = ["build", "--no-write-json", *workspace.dbt_flags, *workspace.build_flags]
        try:
            with contextlib.closing(_run(workspace, command, order_for, show)) as said:
                yield from (message for message in said if not isinstance(message, Answer))
            return
        except CannotEnterError as error:
            log(f"Building in stages, since {error}")
            workspace, obstacle = workspace.with_plain_dbt(), str(error)
    from gov_assets.engine.staged.build import build

    yield from build(workspace, request_for(workspace.target.name), show, obstacle)


def ask(workspace: Workspace, work: Work, **details: Any) -> Answer:
    order = _order(workspace, work, **details)
    command = ["compile", "--no-write-json", *workspace.dbt_flags]
    (answer,) = _run(workspace, command, lambda _hello: order, lambda _line: None)
    assert isinstance(answer, Answer)
    return answer


def work_on_tables(workspace: Workspace, work: Work, **details: Any) -> Generator[Answer]:
    """A rollback, or something about saved increments."""
    if workspace.dbt.executable:
        raise GovError("nothing is kept for this project, since another dbt builds it in place.")
    order, command = _order(workspace, work, **details), ["compile", "--no-write-json", *workspace.dbt_flags]
    said = _run(workspace, command, lambda _hello: order, lambda _line: None)
    yield from (message for message in said if isinstance(message, Answer))


def ask_offline(workspace: Workspace, **details: Any) -> tuple[bytes, Answer]:
    """The manifest too, which spares a second start of dbt."""
    dbt = workspace.dbt
    environ = {protocol.ORDER_VARIABLE: msgspec.json.encode(_order(workspace, "render_offline", **details)).decode()}
    for arguments in dbt.ways_to_parse:
        with dbt.run("compile", "--no-write-json", *arguments, environ=environ) as run:
            if run.finish() != 0:
                continue
            if not run.path(protocol.ANSWER_FILE).exists():
                raise CannotEnterError("the gate cannot enter this dbt-core.")
            dbt.keep_parse(run)
            answer = msgspec.json.decode(run.path(protocol.ANSWER_FILE).read_bytes(), type=Answer)
            return run.path(MANIFEST).read_bytes(), answer
    raise run.failure()


def _order(workspace: Workspace, work: Work, **details: Any) -> Order:
    return Order(
        work=work,
        config_file=str(workspace.config_path) if workspace.config_path else None,
        state_path=str(workspace.state_path.resolve()) if workspace.state_path else None,
        use_cache=workspace.use_cache,
        **details,
    )


def _run(
    workspace: Workspace, command: list[str], order_for: Callable[[Hello], Order], log: Log
) -> Generator[BuildEvent | Answer]:
    dbt = workspace.dbt

    def after_parsing(hello: Hello) -> Order:
        dbt.keep_parse(invocation)
        return order_for(hello)

    for arguments in dbt.ways_to_parse:
        is_done = False
        with contextlib.ExitStack() as stack:
            client = stack.enter_context(Client())
            invocation = stack.enter_context(dbt.run(*command, *arguments, environ=client.environ, inbox=client.inbox))
            stack.callback(client.hang_up)
            for message in client.listen(after_parsing, invocation.events()):
                if isinstance(message, Event):
                    log(message.message)
                    continue
                is_done |= isinstance(message, Answer) or (isinstance(message, BuildEnded) and message.report.complete)
                yield message
        if is_done and not client.problem:
            return
        if client.hello or client.problem:
            break
    raise client.problem or invocation.failure()
