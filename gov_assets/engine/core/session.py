"""One of dbt's tasks, as the gate needs it: what dbt has resolved, and its connections."""

import contextlib
import contextvars
import functools
import inspect
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from types import MappingProxyType
from typing import Any, Protocol, TypeVar

import msgspec
from dbt.adapters.factory import get_adapter, get_adapter_type_names
from dbt.adapters.reference_keys import _make_ref_key
from dbt.artifacts.schemas.results import TestStatus
from dbt.flags import get_flags
from dbt.task.clone import CloneTask
from dbt.task.freshness import FreshnessTask
from dbt.task.run import MicrobatchModelRunner, RunTask
from dbt_common.events.base_types import EventLevel
from dbt_common.events.contextvars import get_node_info
from dbt_common.events.functions import fire_event
from dbt_common.events.types import Note
from dbt_common.exceptions import DbtRuntimeError, env_secrets, scrub_secrets
from dbt_common.invocation import get_invocation_id

from gov_assets.dbt.profile import Target
from gov_assets.engine.core.adapter_calls import AMOUNTS_TO, SENDERS, is_computation
from gov_assets.engine.core.scheduling import Scheduling
from gov_assets.model.project import Node, Relation
from gov_assets.model.secrets import scrubbed
from gov_assets.warehouses.kinds import kind_of

Item = TypeVar("Item")
Result = TypeVar("Result")
# Sends this SQL in place of the statement that dbt asked for, and returns the adapter's answer.
Send = Callable[[str], Any]

# The tables that `ref()` gives in place of these models, for the tests and the models that are to read new rows.
READ_AS = contextvars.ContextVar[Mapping[str, Relation]]("read_as", default=MappingProxyType({}))

# BigQuery sends through the last, and most adapters through the second.
_SENDING_METHODS = ("execute", "add_query", "raw_execute")


class Refusal(DbtRuntimeError):
    """dbt treats it as the node's own error, and so skips the descendants."""

    @property
    def type(self) -> str:
        return "Governance"


class Guard(Protocol):
    """Each method either calls `send` and returns its result, or does not let it happen."""

    def statement(self, sql: str, send: Send) -> Any: ...

    def call(self, method: str, amounts_to: str | None, send: functools.partial[Any]) -> Any: ...


class _ThreadSettings(threading.local):
    guard: Guard | None = None
    instead_of_release: Callable[[], None] | None = None
    adjust_context: Callable[[dict[str, Any]], None] | None = None
    is_sending = False


class Session:
    def __init__(self, task: Any) -> None:
        self.task = task
        self.config = task.config
        self.manifest = task.manifest
        self.adapter: Any = get_adapter(task.config)
        self.root = Path(task.config.project_root).resolve()
        self.target_folder = Path(task.config.project_target_path)
        self.fails_fast = bool(get_flags().FAIL_FAST)
        self.defers = bool(getattr(task.args, "defer", False))
        self.runs_hooks = isinstance(task, RunTask)
        self.clones = isinstance(task, CloneTask)
        # `build`, `run`, `seed`, `snapshot`, `test` and `clone`, also when `retry` repeats one.
        self.builds = self.clones or (self.runs_hooks and not isinstance(task, FreshnessTask))
        self.invocation_id = get_invocation_id()
        # The node that stands for the macro of `run-operation`.
        self.operation: str | None = None
        self._materialization = functools.cache(self._find_materialization)
        self._guard: Guard | None = None
        self._thread = _ThreadSettings()
        self.scheduling = Scheduling(task, self.adapter.connections)

    @functools.cached_property
    def target(self) -> Target:
        credentials = self.config.credentials
        return Target(self.config.target_name, credentials.type, credentials.to_dict(), self.config.profile_name)

    @property
    def owner(self) -> str:
        """Of what is kept in the candidate schemas. Several developers may share a database."""
        return f"{self.config.project_name}/{self.config.credentials.schema}"

    @property
    def state_folder(self) -> Path | None:
        """Where dbt has found production's manifest."""
        states = (getattr(self.task, name, None) for name in ("previous_state", "previous_defer_state"))
        return next((self.root / state.state_path for state in states if state and state.manifest), None)

    def manifest_json(self) -> bytes:
        written = self.manifest.writable_manifest().to_dict(omit_none=False, context={"artifact": True})
        return msgspec.json.encode(written, enc_hook=str)

    def dbt_node(self, node_id: str) -> Any:
        return self.manifest.nodes.get(node_id) or self.manifest.functions[node_id]

    def is_microbatch(self, node_id: str) -> bool:
        node = self.manifest.nodes.get(node_id)
        return node is not None and self.task.get_runner_type(node) is MicrobatchModelRunner

    def tests_storing_failures(self) -> set[str]:
        """By their config, or by --store-failures, which a config of `false` overrules."""
        tests = (node for key, node in self.manifest.nodes.items() if key.startswith("test."))
        return {t.unique_id for t in tests if t.should_store_failures and t.config.store_failures is not False}

    def keep_failures_out(self, dbt_test: Any) -> None:
        """The rows of an earlier run go too, as they would if dbt stored new ones."""
        dbt_test.config.store_failures = False
        if old := self.adapter.get_relation(dbt_test.database, dbt_test.schema, dbt_test.alias):
            self.adapter.drop_relation(old)
            if self.in_transaction:
                self.adapter.connections.commit()

    def failing_conditions(self, test_id: str) -> list[str]:
        """What fails the test: `error_if` with the severity error, and `warn_if` if dbt treats warnings as errors."""
        flags, config = get_flags(), self.manifest.nodes[test_id].config
        is_strict = flags.WARN_ERROR or flags.WARN_ERROR_OPTIONS.includes("LogTestResult")
        conditions = [config.error_if] if config.severity.upper() == "ERROR" else []
        return [*conditions, config.warn_if] if is_strict else conditions

    def own_macros(self) -> list[Any]:
        """The macros of the project and its packages, as opposed to those that come with dbt."""
        dbts = self.dbts_packages
        return [macro for macro in self.manifest.macros.values() if macro.package_name not in dbts]

    def spare_children(self, result: Any, cause: str | None) -> None:
        """dbt skips the models below a test that has an error. One that could only have warned must not stop them."""
        test_id = result.node.unique_id
        if cause == test_id and test_id.startswith("test.") and not self.failing_conditions(test_id):
            result.status, result.failures = TestStatus.Warn, 0

    def materialization(self, node_id: str) -> Any:
        return self._materialization(self.dbt_node(node_id).get_materialization())

    def _find_materialization(self, name: str) -> Any:
        return self.manifest.find_materialization_macro_by_name(self.config.project_name, name, self.adapter.type())

    def has_dbts_materialization(self, node_id: str) -> bool:
        macro = self.materialization(node_id)
        return macro is None or macro.package_name in self.dbts_packages

    @functools.cached_property
    def dbts_packages(self) -> set[str]:
        return {"dbt", *(f"dbt_{name}" for name in get_adapter_type_names(self.adapter.type()))}

    def cached_type(self, table: Relation) -> str | None:
        """`table`, `view` and so on, by dbt's cache of relations. None if there is none of that name."""
        relation = self.adapter.get_relation(*table)
        return str(relation.type) if relation else None

    def set_cached(self, table: Relation, kind: str | None) -> None:
        relation = self.relation(table, kind)
        cached = self.adapter.cache.relations.get(_make_ref_key(relation))
        if (str(cached.inner.type) if cached else None) != kind:
            self.forget_views_on(relation)
            self.adapter.cache.drop(relation)
            if kind and table[:2] in self.adapter.cache:
                self.adapter.cache.add(relation)

    def forget_views_on(self, relation: Any) -> None:
        """dbt's cache takes the views on a table to be dropped with it."""
        with self.adapter.cache.lock:
            if cached := self.adapter.cache.relations.get(_make_ref_key(relation)):
                cached.referenced_by.clear()

    def relation(self, table: Relation, kind: str | None = None) -> Any:
        return self.adapter.Relation.create(*table, type=kind, quote_policy=self.config.quoting)

    def stored(self, relation: Any) -> Relation:
        """One of dbt's relations, as the warehouse stores its name."""
        database, schema, table = (
            str(part or "") for part in (relation.database, relation.schema, relation.identifier)
        )
        node = Node(
            id="", kind="", name=table, package="", database=database, schema=schema, relation_name=relation.render()
        )
        return kind_of(self.target.adapter).relation_of(node)

    def is_full_refresh(self, dbt_node: Any) -> bool:
        chosen = dbt_node.config.get("full_refresh")
        return bool(getattr(get_flags(), "FULL_REFRESH", False) if chosen is None else chosen)

    def drop_table(self, name: str) -> None:
        """On a connection of its own, and past the guard. Raises whatever the adapter does."""

        def drop(_: None) -> None:
            self._thread.is_sending = True
            try:
                self.adapter.execute(f"drop table if exists {name}")
            finally:
                self._thread.is_sending = False

        self.in_parallel(drop, [None])

    def running_hook(self) -> str | None:
        node_id = str(get_node_info().get("unique_id", ""))
        return node_id if node_id.startswith("operation.") else self.operation

    def scrubbed(self, text: str) -> str:
        return scrubbed(scrub_secrets(text, env_secrets()), self.target.settings)

    def cause(self, error: Exception) -> str:
        """On one line, and without secrets."""
        return " ".join(self.scrubbed(str(error)).split())

    def say(self, text: str, level: str) -> None:
        fire_event(Note(msg=text), EventLevel(level))

    def instead_of_running(self) -> Any:
        """Readies dbt for rendering without running a node or a hook, and gives the task's result."""
        self.task.defer_to_manifest()
        return self.task.get_result([], 0.0, datetime.now(UTC).replace(tzinfo=None))

    def guard_with(self, guard: Guard | None) -> None:
        """From now on nothing reaches the warehouse through dbt but by way of this guard, or of a thread's own."""
        self._guard = guard
        connections = self.adapter.connections
        for name in filter(functools.partial(hasattr, connections), _SENDING_METHODS):
            setattr(connections, name, functools.partial(self._send, getattr(connections, name)))
        connections.release = functools.partial(self._release, connections.release)
        for name in (self.adapter._available_ | {"submit_python_job"}) - SENDERS:
            if not is_computation(name) and inspect.isroutine(getattr(type(self.adapter), name, None)):
                setattr(self.adapter, name, functools.partial(self._call, name, getattr(self.adapter, name)))

    def _send(self, proceed: Callable[..., Any], sql: Any, *arguments: Any, **keywords: Any) -> Any:
        def send(text: str) -> Any:
            # One of the sending methods calls the next, and may first send BEGIN.
            was_sending, self._thread.is_sending = self._thread.is_sending, True
            try:
                return proceed(text, *arguments, **keywords)
            finally:
                self._thread.is_sending = was_sending

        guard = self._thread.guard or self._guard
        return send(sql) if self._thread.is_sending or guard is None else guard.statement(str(sql), send)

    def _call(self, method: str, proceed: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        amounts_to = AMOUNTS_TO[method](*arguments, **keywords) if method in AMOUNTS_TO else None
        guard, send = self._thread.guard or self._guard, functools.partial(proceed, *arguments, **keywords)
        return guard.call(method, amounts_to, send) if guard else send()

    def _release(self, proceed: Callable[[], Any]) -> Any:
        return (self._thread.instead_of_release or proceed)()

    @contextlib.contextmanager
    def keeping_connection(self, instead: Callable[[], None] | None) -> Iterator[None]:
        """dbt would close this thread's connection after each test and batch, and the model's turn would end."""
        before, self._thread.instead_of_release = self._thread.instead_of_release, instead
        try:
            yield
        finally:
            self._thread.instead_of_release = before

    def close_connection(self) -> None:
        with self.keeping_connection(None):
            self.adapter.release_connection()
        self.connection()

    def work_for(self, dbt_node: Any) -> None:
        """Names this thread's connection, and the comment on its queries, after the node."""
        self.connection(dbt_node.unique_id)
        if header := self.adapter.connections.query_header:
            header.set(dbt_node.unique_id, dbt_node)

    @contextlib.contextmanager
    def adjusting_context(self, adjust: Callable[[dict[str, Any]], None]) -> Iterator[None]:
        """For the next context that dbt makes for a materialization on this thread."""
        self._thread.adjust_context = adjust
        try:
            yield
        finally:
            self._thread.adjust_context = None

    def adjust_context(self, context: dict[str, Any]) -> None:
        adjust, self._thread.adjust_context = self._thread.adjust_context, None
        if adjust:
            adjust(context)

    @contextlib.contextmanager
    def guarded_by(self, guard: Guard) -> Iterator[None]:
        """On this thread only."""
        before, self._thread.guard = self._thread.guard, guard
        try:
            yield
        finally:
            self._thread.guard = before

    @property
    def is_own_work(self) -> bool:
        """Whether this thread works for the gate, and not on a node that dbt runs."""
        return self._thread.guard is not None

    def in_parallel(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Each on a connection of its own."""

        def connected(context: contextvars.Context, item: Item) -> Result:
            def run() -> Result:
                with self.adapter.connection_named("gov_assets"):
                    return work(item)

            return context.run(run)

        pool = ThreadPoolExecutor(self.config.threads)
        try:
            futures = [pool.submit(connected, contextvars.copy_context(), item) for item in items]
            return [future.result() for future in futures]
        finally:
            pool.shutdown(cancel_futures=True)

    def connection(self, name: str | None = None) -> Any:
        """This thread's. It opens on first use, and dbt closes it when the thread's node ends."""
        known = self.adapter.connections.get_if_exists()
        return self.adapter.connections.set_connection_name(name or (known.name if known else "gov_assets"))

    def cursor(self) -> contextlib.AbstractContextManager[Any]:
        """Of this thread's connection. What is sent through it passes no guard."""
        return contextlib.nullcontext(self.connection().handle.cursor())

    @property
    def in_transaction(self) -> bool:
        connection = self.adapter.connections.get_if_exists()
        return bool(connection and connection.transaction_open)


def is_batch(runner: Any) -> bool:
    """Whether it runs one batch of a microbatch model."""
    return hasattr(runner, "batch_idx")
