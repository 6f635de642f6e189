"""What runs in place of the methods of dbt that `patches.py` lists."""

import copy
from collections.abc import Callable, Set
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

from dbt.artifacts.schemas.results import NodeStatus
from dbt.exceptions import ContractBreakingChangeError, FailFastError
from dbt.task.retry import RETRYABLE_STATUSES
from dbt_common.clients.system import load_file_contents

from gov_assets.engine.core import sealing, time_limit, unknown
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
    def failed_fast(self, cause: str) -> None: ...


class Wrappers:
    """The wrappers of dbt's methods. Each gets the method that it wraps as `proceed`.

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
        self.session.scheduling.pool = pool
        self._listener.before_queue()
        try:
            proceed(task, pool)
        except FailFastError as error:
            self._listener.failed_fast(error.result.node.unique_id)
            raise

    def call_runner(self, proceed: Proceed, task: Any, runner: Any, *arguments: Any, **keywords: Any) -> Any:
        with nullcontext() if is_batch(runner) else self.session.scheduling.worker():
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
        # Before dbt logs it, so that a failed test that anybody has seen is already stored.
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

    def model_context(self, proceed: Proceed, model: Any, *arguments: Any, **keywords: Any) -> Any:
        context = proceed(model, *arguments, **keywords)
        self._listener.add_to_context(context)
        self.session.adjust_context(context)
        return context

    def in_parallel(self, proceed: Proceed, runner: Any) -> Any:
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

    def load_source_file(
        self, proceed: Proceed, path: Any, parse_file_type: Any, project_name: str, saved_files: Any
    ) -> Any:
        """Partial parsing trusts a YAML file's modification time, and so could miss a tightened rule."""
        file = proceed(path, parse_file_type, project_name, saved_files)
        if file is None or file.contents is not None:
            return file
        is_same = file.checksum == file.checksum.from_contents(load_file_contents(path.absolute_path, strip=True))
        return file if is_same else proceed(path, parse_file_type, project_name, {})

    def generate(self, proceed: Proceed, environment: Any, source: Any, *arguments: Any, **keywords: Any) -> Any:
        time_limit.look_at_the_clock_in(source)
        return proceed(environment, source, *arguments, **keywords)

    def generate_offline(
        self, proceed: Proceed, environment: Any, source: Any, *arguments: Any, **keywords: Any
    ) -> Any:
        unknown.allow_unknown_values_in(source)
        return proceed(environment, source, *arguments, **keywords)

    def call(self, proceed: Proceed, /, *arguments: Any, **keywords: Any) -> Any:
        """A function that cannot take an unknown value gives one."""
        try:
            return proceed(*arguments, **keywords)
        except (TypeError, ValueError):
            if (value := unknown.among([*arguments, *keywords.values()])) is None:
                raise
            return value

    def render_with_context(self, proceed: Proceed, parser: Any, parsed_node: Any, config: Any) -> Any:
        try:
            with time_limit.TimeLimit().limited():
                return proceed(parser, parsed_node, config)
        except Exception as error:
            getattr(error, "add_node", lambda _: None)(parsed_node)
            raise

    def resolve(self, _proceed: Proceed, _lazy_handle: Any, connection: Any) -> None:
        connection.handle = sealing.NoHandle()

    def credentials_from_profile(self, proceed: Proceed, profile: dict[str, Any], *names: str) -> Any:
        return proceed(sealing.without_sign_in(profile), *names)

    def _report(self, runner: Any, result: Any) -> None:
        if not is_batch(runner):
            self._listener.finished(result)
