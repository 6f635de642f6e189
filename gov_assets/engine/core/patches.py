"""The methods of dbt-core that are wrapped, so that dbt asks the gate before it goes on.

dbt's callbacks would not do. An event arrives blank if a node's `meta` has an odd key, any macro can cut its SQL
short, adapter calls fire none, and dbt swallows some of what a callback raises. So a few methods are wrapped instead.
"""

import copy
import functools
import inspect
from collections.abc import Callable, Set
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

from dbt.artifacts.schemas.results import NodeStatus
from dbt.compilation import Compiler
from dbt.context.base import BaseContext
from dbt.context.providers import RuntimeRefResolver
from dbt.contracts.graph.nodes import ModelNode
from dbt.exceptions import ContractBreakingChangeError, FailFastError
from dbt.graph.selector import NodeSelector
from dbt.parser import read_files
from dbt.task import run as run_module
from dbt.task.base import BaseRunner
from dbt.task.retry import RETRYABLE_STATUSES, RetryTask
from dbt.task.run import MicrobatchBatchRunner, ModelRunner, RunTask
from dbt.task.run_operation import RunOperationTask
from dbt.task.runnable import GraphRunnableTask
from dbt_common.clients.system import load_file_contents

from gov_assets.engine.core.fetched_rows import with_unread_results
from gov_assets.engine.core.session import READ_AS, Session, is_batch

Proceed = Callable[..., Any]


class Listener(Protocol):
    """A `dbt_node` is dbt's own object, which the listener only hands back to the session."""

    # The nodes to run, in place of dbt's selection.
    selection: Set[str] | None

    def task(self, session: Session, proceed: Callable[[], Any]) -> Any: ...
    def operation(self, session: Session, package: str | None, macro: str, proceed: Callable[[], Any]) -> Any: ...
    def implied_by(self, node_ids: Set[str]) -> Set[str]: ...
    def selected(self, node_ids: Set[str]) -> None: ...
    def start_hooks_ended(self) -> None: ...
    def is_held(self, node_id: str) -> bool: ...
    def before_queue(self) -> None: ...
    def run_node(self, runner: Any, proceed: Callable[[], Any]) -> Any: ...
    def compiling(self, dbt_node: Any) -> AbstractContextManager[None]: ...
    def execute(self, runner: Any, dbt_node: Any, proceed: Callable[[], Any]) -> Any: ...
    def add_to_context(self, context: dict[str, Any]) -> None: ...
    def is_staging_batches(self) -> bool: ...
    def early_result(self, node_id: str) -> Any: ...
    def reached(self, node_id: str) -> None: ...
    def hook_rendered(self, node_id: str, sql: str) -> None: ...
    def finished(self, result: Any) -> None: ...


class Patch(NamedTuple):
    owner: Any
    name: str
    # The function of dbt's that has to call it for the patch to stop anything.
    caller: Callable[[], Any]


_PATCHES = (
    Patch(GraphRunnableTask, "run", lambda: RunTask.run),
    Patch(GraphRunnableTask, "_runtime_initialize", lambda: GraphRunnableTask.run),
    Patch(GraphRunnableTask, "get_model_schemas", lambda: RunTask.before_run),
    Patch(GraphRunnableTask, "run_queue", lambda: GraphRunnableTask.execute_nodes),
    Patch(GraphRunnableTask, "call_runner", lambda: GraphRunnableTask._submit),
    Patch(GraphRunnableTask, "_raise_set_error", lambda: GraphRunnableTask.run_queue),
    Patch(RunTask, "before_run", lambda: GraphRunnableTask.execute_with_hooks),
    Patch(RunTask, "get_hook_sql", lambda: RunTask.safe_run_hooks),
    Patch(RunOperationTask, "_run_unsafe", lambda: RunOperationTask.run),
    Patch(BaseRunner, "safe_run", lambda: BaseRunner.run_with_hooks),
    Patch(BaseRunner, "compile_and_execute", lambda: BaseRunner.safe_run),
    Patch(BaseRunner, "run", lambda: BaseRunner.compile_and_execute),
    Patch(BaseRunner, "run_with_hooks", lambda: GraphRunnableTask.call_runner),
    Patch(run_module, "generate_runtime_model_context", lambda: ModelRunner.execute),
    Patch(MicrobatchBatchRunner, "should_run_in_parallel", lambda: RunTask._submit_batch),
    Patch(RuntimeRefResolver, "create_relation", lambda: RuntimeRefResolver.resolve),
    Patch(RetryTask, "run", lambda: RetryTask.run),
    Patch(Compiler, "_compile_code", lambda: Compiler.compile_node),
    Patch(BaseContext, "generate_builtins", lambda: BaseContext.to_dict),
    Patch(NodeSelector, "get_selected", lambda: NodeSelector.get_graph_queue),
    Patch(ModelNode, "same_contract", lambda: ModelNode.same_contract),
    Patch(ModelNode, "same_contract_removed", lambda: ModelNode.same_contract_removed),
    Patch(read_files, "load_source_file", lambda: read_files.get_source_files),
)


def obstacle() -> str | None:
    """Why this dbt cannot be entered, if it no longer calls one of the wrapped methods as it did."""
    for owner, name, caller in _PATCHES:
        try:
            function, code = getattr(owner, name), caller()
            if function is not code and name not in code.__code__.co_names:
                return f"{code.__qualname__} no longer calls {name}"
        except AttributeError as error:
            return str(error)
        if mismatch := _mismatch(function, getattr(_Wrappers, _wrapper_name(owner, name))):
            return f"{function.__qualname__} {mismatch}"
    return None


def _wrapper_name(owner: Any, name: str) -> str:
    return {(BaseRunner, "run"): "execute", (RetryTask, "run"): "retry"}.get((owner, name), name.lstrip("_"))


def _mismatch(original: Proceed, wrapper: Proceed) -> str | None:
    """How dbt could call its method in a way that the wrapper does not take, or does not pass on."""
    theirs = list(inspect.signature(original).parameters.values())
    # The wrapper has `self` and `proceed` first.
    ours = list(inspect.signature(wrapper).parameters.values())[2:]
    named = [parameter for parameter in ours if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
    passes_more = len(named) < len(ours)
    if len(theirs) < len(named) or (len(theirs) > len(named) and not passes_more):
        return f"now takes ({', '.join(parameter.name for parameter in theirs)})"
    renamed = (a.name for a, b in zip(theirs, named, strict=False) if a.name != "self" and a.name != b.name)
    return next((f"now takes {name} in the place of another argument" for name in renamed), None)


def install(listener: Listener) -> None:
    wrappers = _Wrappers(listener)
    for owner, name, _ in _PATCHES:
        wrapper = getattr(wrappers, _wrapper_name(owner, name))
        setattr(owner, name, _around(getattr(owner, name), wrapper))


def _around(original: Proceed, wrapper: Proceed) -> Proceed:
    @functools.wraps(original)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(original, *arguments, **keywords)

    return wrapped


class _Wrappers:
    """The wrappers of dbt's methods. Each is named after the method that it wraps, and gets that as `proceed`.

    The other arguments that a wrapper names have dbt's names.
    """

    session: Session

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._failure: Exception | None = None

    def run(self, proceed: Proceed, task: Any) -> Any:
        self.session = Session(task)
        return self._listener.task(self.session, lambda: proceed(task))

    def run_unsafe(self, proceed: Proceed, task: Any, package_name: Any, macro_name: Any) -> Any:
        self.session = Session(task)
        return self._listener.operation(
            self.session, package_name, macro_name, lambda: proceed(task, package_name, macro_name)
        )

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

    def get_model_schemas(self, proceed: Proceed, task: Any, adapter: Any, selected_uids: Set[str]) -> Any:
        """No schema is made for a held model, which may be held for wanting that very schema."""
        return proceed(task, adapter, {node_id for node_id in selected_uids if not self._listener.is_held(node_id)})

    def before_run(self, proceed: Proceed, *arguments: Any, **keywords: Any) -> Any:
        status = proceed(*arguments, **keywords)
        self._listener.start_hooks_ended()
        return status

    def get_hook_sql(
        self, proceed: Proceed, task: Any, adapter: Any, hook: Any, *arguments: Any, **keywords: Any
    ) -> str:
        try:
            sql: str = proceed(task, adapter, hook, *arguments, **keywords)
        except Exception:
            if not self._listener.is_held(hook.unique_id):
                raise
            # An error here would end the whole run. This is refused in its turn, which fails the hook alone.
            return "select 1"
        self._listener.hook_rendered(hook.unique_id, sql)
        return sql or ("select 1" if self._listener.is_held(hook.unique_id) else "")

    def run_queue(self, proceed: Proceed, task: Any, pool: Any) -> None:
        self.session.pool = pool
        self._listener.before_queue()
        proceed(task, pool)

    def call_runner(self, proceed: Proceed, task: Any, runner: Any, *arguments: Any, **keywords: Any) -> Any:
        with nullcontext() if is_batch(runner) else self.session.worker():
            result = proceed(task, runner, *arguments, **keywords)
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

    def run_with_hooks(self, proceed: Proceed, runner: Any, manifest: Any) -> Any:
        """A test that has run on its model's new rows is reported, although dbt would skip it with that model."""
        runner.skip = runner.skip and self._listener.early_result(runner.node.unique_id) is None
        return proceed(runner, manifest)

    def safe_run(self, proceed: Proceed, runner: Any, manifest: Any) -> Any:
        if is_batch(runner):
            return proceed(runner, manifest)
        self._listener.reached(runner.node.unique_id)
        result = self._listener.early_result(runner.node.unique_id) or proceed(runner, manifest)
        # Before dbt logs it, so that a result that anybody has seen is already stored.
        self._report(runner, result)
        return result

    def compile_and_execute(self, proceed: Proceed, runner: Any, *arguments: Any, **keywords: Any) -> Any:
        return self._listener.run_node(runner, lambda: proceed(runner, *arguments, **keywords))

    def execute(self, proceed: Proceed, runner: Any, compiled_node: Any, manifest: Any) -> Any:
        return self._listener.execute(runner, compiled_node, lambda: proceed(runner, compiled_node, manifest))

    def create_relation(self, proceed: Proceed, resolver: Any, target_model: Any) -> Any:
        """New rows win over --defer and --favor-state, which would give production's table."""
        if table := READ_AS.get().get(target_model.unique_id):
            target_model = copy.copy(target_model)
            target_model.schema, target_model.alias, target_model.defer_relation = table.schema, table.table, None
        return proceed(resolver, target_model)

    def retry(self, proceed: Proceed, task: Any) -> Any:
        """A test that has passed on rejected rows says nothing about the next build, so it runs again too."""
        results = task.previous_results.results
        again = {each.unique_id for each in results if each.status in RETRYABLE_STATUSES}
        for result in results:
            test = task.manifest.nodes.get(result.unique_id)
            if result.unique_id.startswith("test.") and test and not again.isdisjoint(test.depends_on.nodes):
                result.status = NodeStatus.Skipped
        return proceed(task)

    def generate_runtime_model_context(self, proceed: Proceed, model: Any, *arguments: Any, **keywords: Any) -> Any:
        context = proceed(model, *arguments, **keywords)
        self._listener.add_to_context(context)
        self.session.adjust_context(context)
        return context

    def should_run_in_parallel(self, proceed: Proceed, runner: Any) -> Any:
        return not self._listener.is_staging_batches() and proceed(runner)

    def compile_code(self, proceed: Proceed, compiler: Any, node: Any, *arguments: Any, **keywords: Any) -> Any:
        with self._listener.compiling(node):
            return proceed(compiler, node, *arguments, **keywords)

    def generate_builtins(self, proceed: Proceed, context: Any) -> Any:
        return with_unread_results(proceed(context))

    def same_contract(self, proceed: Proceed, *arguments: Any, **keywords: Any) -> Any:
        """`state:modified` would end dbt over a breaking change. The gate judges that, and knows its waivers."""
        try:
            return proceed(*arguments, **keywords)
        except ContractBreakingChangeError:
            return False

    same_contract_removed = same_contract

    def load_source_file(
        self, proceed: Proceed, path: Any, parse_file_type: Any, project_name: str, saved_files: Any
    ) -> Any:
        """Partial parsing trusts a YAML file's modification time, and so could miss a tightened rule."""
        file = proceed(path, parse_file_type, project_name, saved_files)
        if file is None or file.contents is not None:
            return file
        is_same = file.checksum == file.checksum.from_contents(load_file_contents(path.absolute_path, strip=True))
        return file if is_same else proceed(path, parse_file_type, project_name, {})

    def _report(self, runner: Any, result: Any) -> None:
        if not is_batch(runner):
            self._listener.finished(result)
