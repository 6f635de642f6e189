"""The places where dbt is made to ask before it goes on.

dbt's callbacks would not do. An event arrives blank if a node's `meta` has an odd key, any macro can cut its SQL
short, adapter calls fire none, and dbt swallows some of what a callback raises. So a few methods are wrapped instead.
"""

import functools
from collections.abc import Callable, Set
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

from dbt.compilation import Compiler
from dbt.contracts.graph.nodes import ModelNode
from dbt.exceptions import ContractBreakingChangeError, FailFastError
from dbt.graph.selector import NodeSelector
from dbt.parser import read_files
from dbt.task.base import BaseRunner
from dbt.task.run import RunTask
from dbt.task.runnable import GraphRunnableTask
from dbt_common.clients.system import load_file_contents

from gov_assets.dbt.inside.session import Session
from gov_assets.dbt.results import BUILT, NodeResult

Proceed = Callable[..., Any]


class Listener(Protocol):
    """A `dbt_node` is dbt's own object, which the listener only hands back to the session."""

    # The nodes to run, in place of dbt's selection.
    selection: Set[str] | None

    def task(self, session: Session, proceed: Callable[[], Any]) -> Any: ...
    def implied_by(self, node_ids: Set[str]) -> Set[str]: ...
    def selected(self, node_ids: Set[str]) -> None: ...
    def start_hooks_ended(self) -> None: ...
    def is_held(self, node_id: str) -> bool: ...
    def node(self, dbt_node: Any, is_batch: bool) -> AbstractContextManager[None]: ...
    def compiling(self, dbt_node: Any) -> AbstractContextManager[None]: ...
    def executing(self, dbt_node: Any, is_batch: bool) -> None: ...
    def built(self, node_id: str) -> None: ...
    def hook_rendered(self, node_id: str, sql: str) -> None: ...
    def finished(self, result: NodeResult) -> None: ...


class Seam(NamedTuple):
    owner: Any
    name: str
    # The function of dbt's that has to call it for the seam to stop anything.
    caller: Callable[[], Any]


_SEAMS = (
    Seam(GraphRunnableTask, "run", lambda: RunTask.run),
    Seam(GraphRunnableTask, "_runtime_initialize", lambda: GraphRunnableTask.run),
    Seam(GraphRunnableTask, "get_model_schemas", lambda: RunTask.before_run),
    Seam(GraphRunnableTask, "run_queue", lambda: GraphRunnableTask.execute_nodes),
    Seam(GraphRunnableTask, "call_runner", lambda: GraphRunnableTask._submit),
    Seam(GraphRunnableTask, "_raise_set_error", lambda: GraphRunnableTask.run_queue),
    Seam(RunTask, "before_run", lambda: GraphRunnableTask.execute_with_hooks),
    Seam(RunTask, "get_hook_sql", lambda: RunTask.safe_run_hooks),
    Seam(BaseRunner, "safe_run", lambda: BaseRunner.run_with_hooks),
    Seam(BaseRunner, "compile_and_execute", lambda: BaseRunner.safe_run),
    Seam(BaseRunner, "run", lambda: BaseRunner.compile_and_execute),
    Seam(Compiler, "_compile_code", lambda: Compiler.compile_node),
    Seam(NodeSelector, "get_selected", lambda: NodeSelector.get_graph_queue),
    Seam(ModelNode, "same_contract", lambda: ModelNode.same_contract),
    Seam(ModelNode, "same_contract_removed", lambda: ModelNode.same_contract_removed),
    Seam(read_files, "load_source_file", lambda: read_files.get_source_files),
)


def obstacle() -> str | None:
    """Why this dbt cannot be entered, if it no longer goes through one of the seams."""
    for owner, name, caller in _SEAMS:
        try:
            function, code = getattr(owner, name), caller()
            if function is not code and name not in code.__code__.co_names:
                return f"{code.__qualname__} no longer calls {name}"
        except AttributeError as error:
            return str(error)
    return None


def install(listener: Listener) -> None:
    wrappers = _Wrappers(listener)
    for owner, name, _ in _SEAMS:
        wrapper = getattr(wrappers, "execute" if (owner, name) == (BaseRunner, "run") else name.lstrip("_"))
        setattr(owner, name, _around(getattr(owner, name), wrapper))


def _around(original: Proceed, wrapper: Proceed) -> Proceed:
    @functools.wraps(original)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(original, *arguments, **keywords)

    return wrapped


class _Wrappers:
    """Each takes dbt's own method first, and is named after it."""

    session: Session

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._failure: Exception | None = None

    def run(self, proceed: Proceed, task: Any) -> Any:
        self.session = Session(task)
        return self._listener.task(self.session, lambda: proceed(task))

    def runtime_initialize(self, proceed: Proceed, task: Any) -> None:
        proceed(task)
        queued = {node.unique_id for node in task._flattened_nodes}
        # `dbt build` runs a unit test with its model, and not at all without.
        units = (
            test
            for model, tests in getattr(task, "model_to_unit_test_map", {}).items()
            if model in queued
            for test in tests
        )
        self._listener.selected({*queued, *units})

    def get_selected(self, proceed: Proceed, selector: Any, *arguments: Any, **keywords: Any) -> Any:
        if self._listener.selection is None:
            chosen = proceed(selector, *arguments, **keywords)
            return chosen | selector.filter_selection(self._listener.implied_by(chosen) & selector.graph.nodes())
        return selector.filter_selection(self._listener.selection & selector.graph.nodes())

    def get_model_schemas(self, proceed: Proceed, task: Any, adapter: Any, node_ids: Set[str]) -> Any:
        """No schema is made for a held model, which may be held for wanting that very schema."""
        return proceed(task, adapter, {node_id for node_id in node_ids if not self._listener.is_held(node_id)})

    def before_run(self, proceed: Proceed, *arguments: Any) -> Any:
        status = proceed(*arguments)
        self._listener.start_hooks_ended()
        return status

    def get_hook_sql(self, proceed: Proceed, task: Any, adapter: Any, hook: Any, *arguments: Any) -> str:
        try:
            sql: str = proceed(task, adapter, hook, *arguments)
        except Exception:
            if not self._listener.is_held(hook.unique_id):
                raise
            # An error here would end the whole run. This is refused in its turn, which fails the hook alone.
            return "select 1"
        self._listener.hook_rendered(hook.unique_id, sql)
        return sql or ("select 1" if self._listener.is_held(hook.unique_id) else "")

    def run_queue(self, proceed: Proceed, task: Any, pool: Any) -> None:
        self.session.use_pool(pool)
        proceed(task, pool)

    def call_runner(self, proceed: Proceed, task: Any, runner: Any) -> Any:
        with nullcontext() if _is_batch(runner) else self.session.worker():
            result = proceed(task, runner)
        self._report(runner, result)
        stops = str(result.status) in ("error", "fail", "partial success")
        if stops and self.session.fails_fast and not self._listener.is_held(runner.node.unique_id):
            self._failure = FailFastError("Failing early due to test failure or runtime error", result, result.node)
        return result

    def raise_set_error(self, proceed: Proceed, task: Any) -> None:
        """With --fail-fast a refusal would cancel healthy nodes, perhaps between a table and its tags."""
        error = task._raise_next_tick
        if not isinstance(error, FailFastError) or not self._listener.is_held(error.result.node.unique_id):
            proceed(task)
        elif self._failure:
            raise self._failure

    def safe_run(self, proceed: Proceed, runner: Any, manifest: Any) -> Any:
        result = proceed(runner, manifest)
        # Before dbt logs it, so that a result that anybody has seen is already stored.
        self._report(runner, result)
        return result

    def compile_and_execute(self, proceed: Proceed, runner: Any, *arguments: Any) -> Any:
        with self._listener.node(runner.node, _is_batch(runner)):
            result = proceed(runner, *arguments)
        if result is not None and str(result.status) in BUILT and not _is_batch(runner):
            self._listener.built(runner.node.unique_id)
        return result

    def execute(self, proceed: Proceed, runner: Any, node: Any, manifest: Any) -> Any:
        self._listener.executing(node, _is_batch(runner))
        return proceed(runner, node, manifest)

    def compile_code(self, proceed: Proceed, compiler: Any, node: Any, *arguments: Any, **keywords: Any) -> Any:
        with self._listener.compiling(node):
            return proceed(compiler, node, *arguments, **keywords)

    def same_contract(self, proceed: Proceed, *arguments: Any, **keywords: Any) -> Any:
        """`state:modified` would end dbt over a breaking change. The gate judges that, and knows its waivers."""
        try:
            return proceed(*arguments, **keywords)
        except ContractBreakingChangeError:
            return False

    same_contract_removed = same_contract

    def load_source_file(self, proceed: Proceed, path: Any, kind: Any, project_name: str, saved_files: Any) -> Any:
        """Partial parsing trusts a YAML file's modification time, and so could miss a tightened rule."""
        file = proceed(path, kind, project_name, saved_files)
        if file is None or file.contents is not None:
            return file
        is_same = file.checksum == file.checksum.from_contents(load_file_contents(path.absolute_path, strip=True))
        return file if is_same else proceed(path, kind, project_name, {})

    def _report(self, runner: Any, result: Any) -> None:
        if not _is_batch(runner):
            status, message = str(result.status).lower(), result.message and str(result.message)
            seconds = result.execution_time
            self._listener.finished(NodeResult(runner.node.unique_id, status, message, result.failures, seconds))


def _is_batch(runner: Any) -> bool:
    return hasattr(runner, "batch_idx")
