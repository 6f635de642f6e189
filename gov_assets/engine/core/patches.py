"""Every method of dbt-core that is wrapped, every private name that is used, and the check that this dbt has them.

dbt's callbacks would not do. An event arrives blank if a node's `meta` has an odd key, any macro can cut its SQL
short, adapter calls fire none, and dbt swallows some of what a callback raises. So a few methods are wrapped instead.
`Session` also wraps the methods of the run's own adapter object, so that it sees each statement.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from multiprocessing.pool import Pool
from typing import Any, NamedTuple

from agate import Table
from dbt.adapters.base.impl import BaseAdapter
from dbt.adapters.contracts.connection import Connection, LazyHandle
from dbt.compilation import Compiler
from dbt.config.profile import Profile
from dbt.context.base import BaseContext
from dbt.context.providers import RuntimeRefResolver
from dbt.contracts.graph.nodes import ModelNode
from dbt.graph.selector import NodeSelector
from dbt.parser import read_files
from dbt.parser.base import ConfiguredParser
from dbt.task import run as run_module
from dbt.task.base import BaseRunner
from dbt.task.retry import RetryTask
from dbt.task.run import MicrobatchBatchRunner, MicrobatchModelRunner, ModelRunner, RunTask
from dbt.task.run_operation import RunOperationTask
from dbt.task.runnable import GraphRunnableTask as Task
from dbt_common.clients.jinja import MacroFuzzEnvironment as Jinja
from dbt_common.contracts.config.base import BaseConfig

from gov_assets.engine.core.wrappers import Listener, Proceed, Wrappers
from gov_assets.model.attributes import has_attribute


class Patch(NamedTuple):
    owner: Any
    name: str
    wrapper: Proceed
    # The function of dbt's that has to call it for the patch to stop anything. None where that is not checked.
    caller: Callable[[], Any] | None = None


_ALWAYS = (
    # The gate is set up and taken down with dbt's task.
    Patch(Task, "run", Wrappers.run, lambda: RunTask.run),
    Patch(RunOperationTask, "_run_unsafe", Wrappers.run_unsafe, lambda: RunOperationTask.run),
    # The gate learns what is selected, and adds the tests that a model has to pass.
    Patch(Task, "_runtime_initialize", Wrappers.runtime_initialize, lambda: Task.run),
    Patch(NodeSelector, "get_selected", Wrappers.get_selected, lambda: NodeSelector.get_graph_queue),
    Patch(RetryTask, "run", Wrappers.retry),
    # Nothing is sent for a node or a project hook that is held.
    Patch(Task, "get_model_schemas", Wrappers.get_model_schemas, lambda: RunTask.before_run),
    Patch(RunTask, "get_hook_sql", Wrappers.get_hook_sql, lambda: RunTask.safe_run_hooks),
    Patch(BaseRunner, "compile_and_execute", Wrappers.compile_and_execute, lambda: BaseRunner.safe_run),
    Patch(Compiler, "_compile_code", Wrappers.compile_code, lambda: Compiler.compile_node),
    # Sources are measured after the start hooks, which may load them.
    Patch(RunTask, "before_run", Wrappers.before_run, lambda: Task.execute_with_hooks),
    # A node can wait for others without using up dbt's threads, and a hold cancels no healthy node.
    Patch(Task, "run_queue", Wrappers.run_queue, lambda: Task.execute_nodes),
    Patch(Task, "call_runner", Wrappers.call_runner, lambda: Task._submit),
    Patch(Task, "_raise_set_error", Wrappers.raise_set_error, lambda: Task.run_queue),
    # Publishing: a model is staged, and its tests read the staged rows.
    Patch(BaseRunner, "run", Wrappers.execute, lambda: BaseRunner.compile_and_execute),
    Patch(BaseRunner, "safe_run", Wrappers.safe_run, lambda: BaseRunner.run_with_hooks),
    Patch(BaseRunner, "run_with_hooks", Wrappers.run_with_hooks, lambda: Task.call_runner),
    Patch(run_module, "generate_runtime_model_context", Wrappers.model_context, lambda: ModelRunner.execute),
    Patch(RuntimeRefResolver, "create_relation", Wrappers.create_relation, lambda: RuntimeRefResolver.resolve),
    Patch(MicrobatchBatchRunner, "should_run_in_parallel", Wrappers.in_parallel, lambda: RunTask._submit_batch),
    # The gate notices when Jinja reads the rows of a query.
    Patch(BaseContext, "generate_builtins", Wrappers.generate_builtins, lambda: BaseContext.to_dict),
    # The gate judges breaking changes itself, with their waivers.
    Patch(ModelNode, "same_contract", Wrappers.same_contract),
    Patch(ModelNode, "same_contract_removed", Wrappers.same_contract),
    # Partial parsing rereads an edited YAML file, even if its modification time is unchanged.
    Patch(read_files, "load_source_file", Wrappers.load_source_file, lambda: read_files.get_source_files),
    # Jinja that the gate renders ahead cannot loop for ever.
    Patch(Jinja, "_generate", Wrappers.generate, lambda: Jinja.compile),
)
_NO_CONNECTION = (
    # No connection is opened. A driver in C passes no audit hook, and DuckDB opens a file.
    Patch(LazyHandle, "resolve", Wrappers.resolve, lambda: vars(Connection)["handle"].fget),
    Patch(
        Profile, "_credentials_from_profile", Wrappers.credentials_from_profile, lambda: Profile.from_raw_profile_info
    ),
)
_OFFLINE = (
    *_NO_CONNECTION,
    # Jinja goes on with an unknown value in place of the warehouse's answer.
    Patch(Jinja, "_generate", Wrappers.generate_offline, lambda: Jinja.compile),
    Patch(Jinja, "call", Wrappers.call),
    # Jinja cannot loop for ever while dbt parses, either.
    Patch(
        ConfiguredParser, "render_with_context", Wrappers.render_with_context, lambda: ConfiguredParser.render_update
    ),
)
# What the gate uses without wrapping it.
PRIVATE_NAMES: dict[Any, tuple[str, ...]] = {
    Task: ("_flattened_nodes", "_raise_next_tick"),
    BaseRunner: ("_build_run_result",),
    MicrobatchModelRunner: ("_initial_run_microbatch_model_result", "_update_result_with_unfinished_batches"),
    Compiler: ("_create_node_context", "_write_node"),
    BaseAdapter: ("_available_",),
    BaseConfig: ("_extra",),
    Pool: ("_processes", "_repopulate_pool"),
    Table: ("_rows", "_columns"),
}


def obstacle() -> str | None:
    """Why this dbt cannot be entered: it lacks a name, or no longer calls a wrapped method as it did."""
    for owner, names in PRIVATE_NAMES.items():
        if missing := [name for name in names if not has_attribute(owner, name)]:
            return f"{owner.__name__} no longer has {missing[0]}"
    return next(filter(None, map(_misfit, (*_ALWAYS, *_OFFLINE))), None)


def _misfit(patch: Patch) -> str | None:
    owner, name, wrapper, caller = patch
    try:
        function = getattr(owner, name)
        if caller and caller() is not function and name not in caller().__code__.co_names:
            return f"{caller().__qualname__} no longer calls {name}"
    except (AttributeError, KeyError) as error:
        return str(error)
    mismatch = _mismatch(function, wrapper)
    return mismatch and f"{function.__qualname__} {mismatch}"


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


def install(listener: Listener, is_offline: bool) -> None:
    _install(listener, (*_ALWAYS, *(_OFFLINE if is_offline else ())))


def keep_from_connecting(listener: Listener) -> None:
    """Keeps `dbt parse` under --offline from connecting, in a version of dbt that the other patches do not fit."""
    _install(listener, [patch for patch in _NO_CONNECTION if not _misfit(patch)])


def _install(listener: Listener, patches: Sequence[Patch]) -> None:
    wrappers = Wrappers(listener)
    for owner, name, wrapper, _ in patches:
        setattr(owner, name, _around(getattr(owner, name), functools.partial(wrapper, wrappers)))


def _around(original: Proceed, wrapper: Proceed) -> Proceed:
    @functools.wraps(original)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(original, *arguments, **keywords)

    return wrapped
