"""The parts of Dagster and dagster-dbt that are not public, and for which their minor versions are pinned."""

import copy
import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from dagster import (
    AssetCheckEvaluation,
    AssetCheckKey,
    AssetCheckResult,
    AssetCheckSpec,
    AssetKey,
    AssetsDefinition,
    AssetSpec,
    BackfillPolicy,
    DagsterEvent,
    DagsterEventType,
    DagsterInstance,
    DagsterRun,
    GraphDefinition,
    In,
    JobDefinition,
    OpDefinition,
    OpExecutionContext,
    Out,
    OutputMapping,
    PartitionsDefinition,
    RetryPolicy,
    ScheduleDefinition,
    SensorEvaluationContext,
    multi_asset,
)
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as Target,
)
from dagster._core.definitions.decorators.op_decorator import DecoratedOpFunction
from dagster._core.definitions.dependency import NodeHandle, NodeInputHandle, NodeOutputHandle
from dagster._core.definitions.partitions.context import partition_loading_context
from dagster._core.definitions.repository_definition import repository_data_builder
from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition
from dagster._core.events import EngineEventData
from dagster._record import replace as replace_fields
from dagster_dbt import DagsterDbtTranslator, DbtCliInvocation, DbtProject
from dagster_dbt.asset_utils import (
    DAGSTER_DBT_UNIQUE_ID_METADATA_KEY,
    build_dbt_specs,
    get_asset_check_key_for_test,
    get_manifest_and_translator_from_dbt_assets,
)
from dagster_dbt.utils import select_unique_ids

from gov_assets.orchestration.compatibility import USED_OF_STORAGE, require

Job = UnresolvedAssetJobDefinition

NODE_ID_KEY = DAGSTER_DBT_UNIQUE_ID_METADATA_KEY
_QUIET_INSTANCE = {
    "telemetry": {"enabled": False},
    "compute_logs": {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"},
}


# Definitions


def dbt_specs(
    manifest: Mapping[str, Any],
    translator: DagsterDbtTranslator,
    project: DbtProject | None,
    selection: Mapping[str, str],
) -> tuple[Sequence[AssetSpec], Sequence[AssetCheckSpec]]:
    """What `@dbt_assets` would declare."""
    return build_dbt_specs(translator=translator, manifest=manifest, io_manager_key=None, project=project, **selection)


def selected_ids(manifest: Mapping[str, Any], project: DbtProject | None, selection: Mapping[str, str]) -> set[str]:
    """By dbt's own selection."""
    return set(select_unique_ids(manifest_json=manifest, project=project, **selection))


def check_of_test(
    manifest: Mapping[str, Any], translator: DagsterDbtTranslator, project: DbtProject | None, test_id: str
) -> AssetCheckKey | None:
    return get_asset_check_key_for_test(manifest, translator, test_id, project)


def made_from(definition: AssetsDefinition) -> tuple[Mapping[str, Any], DagsterDbtTranslator, DbtProject | None]:
    """The manifest, translator and project behind assets of dagster-dbt's."""
    return get_manifest_and_translator_from_dbt_assets([definition])


def needs_config(definition: AssetsDefinition) -> bool:
    return bool(definition.op.config_schema.as_field().is_required)


def with_body_and_checks(
    definition: AssetsDefinition,
    around: Callable[[Callable[..., Any]], Callable[..., Any]],
    specs: Sequence[AssetSpec],
    checks: Mapping[str, AssetCheckSpec],
    out: Out,
    tags: Mapping[str, str],
) -> AssetsDefinition:
    """The same op with its function wrapped, and with more checks, by the names of their outputs."""
    old: Any = definition.op
    outs = {output.name: Out.from_definition(output) for output in old.output_defs}
    op = OpDefinition.dagster_internal_init(
        name=old.name,
        ins={each.name: In.from_definition(each) for each in old.input_defs},
        outs=outs | dict.fromkeys(checks, out),
        compute_fn=DecoratedOpFunction(around(old.compute_fn.decorated_fn)),
        config_schema=old.config_schema,
        description=old.description,
        tags={**old.tags, **tags},
        required_resource_keys=old.required_resource_keys,
        code_version=old._version,
        retry_policy=old.retry_policy,
        version=None,
        pool=old.pool,
    )
    changes = {
        "node_def": op,
        "specs": specs,
        "check_specs_by_output_name": {**definition.check_specs_by_output_name, **checks},
        "selected_asset_check_keys": None,
        "selected_asset_keys": None,
    }
    return AssetsDefinition.dagster_internal_init(**{**definition.get_attributes_dict(), **changes})


def op_tag(definition: AssetsDefinition, name: str) -> str | None:
    return next((op.tags[name] for op in definition.node_def.iterate_op_defs() if name in op.tags), None)


def around_repository_building(build: Callable[[Callable[[Sequence[Any]], Any], Sequence[Any]], Any]) -> None:
    """For each code location that this process loads from now on, `build` gets Dagster's way and the definitions."""
    original = inspect.unwrap(repository_data_builder.build_caching_repository_data_from_list)

    @functools.wraps(original)
    def instead(repository_definitions: Sequence[Any], **options: Any) -> Any:
        return build(functools.partial(original, **options), repository_definitions)

    repository_data_builder.build_caching_repository_data_from_list = instead  # type: ignore[assignment]


def renamable(node: Any, named: Callable[[str], Any]) -> None:
    """`named` makes the same graph or op under another name."""
    node.named = named


def can_rename(definition: AssetsDefinition) -> bool:
    return hasattr(definition.node_def, "named")


def renamed_assets(
    definition: AssetsDefinition, name: str, checks: Mapping[AssetCheckKey, AssetCheckKey]
) -> AssetsDefinition:
    node: Any = definition.node_def
    changes = {
        "node_def": node if name == node.name else node.named(name),
        "check_specs_by_output_name": {
            output: spec.replace_key(checks[spec.key]) if spec.key in checks else spec
            for output, spec in definition.node_check_specs_by_output_name.items()
        },
        "selected_asset_check_keys": {checks.get(key, key) for key in definition.check_keys},
    }
    return AssetsDefinition.dagster_internal_init(**{**definition.get_attributes_dict(), **changes})


def renamed(definition: Any, name: str, jobs: Mapping[int, Any]) -> Any:
    """A job, schedule or sensor. `jobs` has what a job has become, by its `id()`."""
    if isinstance(definition, Job):
        return replace_fields(definition, name=name)
    if isinstance(definition, JobDefinition):
        (only,) = definition.graph.iterate_op_defs()
        op = only.with_replaced_properties(only.name + name.removeprefix(definition.name))
        return GraphDefinition(name=name, node_defs=[op]).to_job(description=definition.description)
    if isinstance(definition, ScheduleDefinition):
        job = definition.target.resolvable_to_job
        definition = definition.with_updated_job(jobs.get(id(job), job))
    definition = copy.copy(definition)
    definition._name = name
    return definition


def identifier(item: AssetKey | AssetCheckSpec) -> str:
    return item.to_python_identifier() if isinstance(item, AssetKey) else item.get_python_identifier()


class IndexedGraph(GraphDefinition):
    """Dagster searches all outputs for each output. Here none of them goes to another op of the graph."""

    # An op that makes no asset, the op with which it is to stay in every subset, and the output between them.
    follower: tuple[str, str, str]

    @cached_property
    def _mappings_by_output(self) -> dict[str, OutputMapping]:
        return {mapping.graph_output_name: mapping for mapping in self.output_mappings}

    def get_output_mapping(self, output_name: str) -> OutputMapping:
        return self._mappings_by_output[output_name]

    def resolve_output_to_destinations(self, output_name: str, handle: NodeHandle | None) -> Sequence[Any]:
        return []

    # A subset has only the ops and outputs that lead to what is selected, and Dagster asks these two methods for that.
    # So the follower, and the output that starts it, are said to come before the op that makes the assets.

    def get_op_output_handles(self, parent: NodeHandle | None) -> set[Any]:
        return {each for each in super().get_op_output_handles(parent) if each.output_name != self.follower[2]}

    def get_op_input_output_handle_pairs(self, outer_handle: NodeHandle | None) -> set[Any]:
        follower, leader = (NodeHandle(name, outer_handle) for name in self.follower[:2])
        outputs = (
            NodeOutputHandle(node_handle=follower, output_name="result"),
            NodeOutputHandle(node_handle=leader, output_name=self.follower[2]),
        )
        pairs = {pair for pair in super().get_op_input_output_handle_pairs(outer_handle) if pair[0] not in outputs}
        return pairs | {(output, NodeInputHandle(node_handle=leader, input_name="any")) for output in outputs}


def assets_of_graph(
    graph: GraphDefinition,
    specs: Sequence[AssetSpec],
    inputs: Mapping[str, AssetKey],
    outputs: Mapping[str, AssetKey],
    checks: Mapping[str, AssetCheckSpec],
    backfill_policy: BackfillPolicy | None,
) -> AssetsDefinition:
    """`from_graph` refuses checks on sources, and this constructor takes them."""
    return AssetsDefinition(
        node_def=graph,
        specs=specs,
        keys_by_input_name=inputs,
        keys_by_output_name=outputs,
        check_specs_by_output_name=checks,
        can_subset=True,
        backfill_policy=backfill_policy,
    )


def multi_asset_with_source_checks(**options: Any) -> Callable[[Callable[..., Any]], AssetsDefinition]:
    return multi_asset(allow_arbitrary_check_specs=True, **options)


def declared_checks(definition: AssetsDefinition) -> list[AssetCheckSpec]:
    """Also those that a run has not selected."""
    return list(definition.node_check_specs_by_output_name.values())


def output_names(definition: AssetsDefinition) -> dict[AssetKey, str]:
    return {key: name for name, key in definition.keys_by_output_name.items()}


# In a step


def step_key(context: OpExecutionContext) -> str:
    return context.get_step_execution_context().step.key


def has_partitions(context: OpExecutionContext) -> bool:
    return context.has_partition_key or context.has_partition_key_range


def run_partitions_def(context: OpExecutionContext) -> PartitionsDefinition[str] | None:
    return context.get_step_execution_context().run_partitions_def


def has_partition(instance: DagsterInstance, definition: PartitionsDefinition[str], key: str) -> bool:
    with partition_loading_context(dynamic_partitions_store=instance):
        return definition.has_partition_key(key)


def asset_graph(context: OpExecutionContext) -> Any:
    return context.job_def.asset_layer.asset_graph


def skipped_assets(context: OpExecutionContext, run_id: str) -> Iterator[tuple[AssetKey, float]]:
    """The assets of the steps that an earlier run of this job skipped, each with the time."""
    # One of a graph's ops may be skipped while the others make its assets.
    built = context.instance.get_asset_keys_for_run(run_id, of_type=DagsterEventType.ASSET_MATERIALIZATION)
    for entry in context.instance.all_logs(run_id, of_type=DagsterEventType.STEP_SKIPPED):
        node = NodeHandle.from_string((entry.step_key or "").partition(".")[0].partition("[")[0])
        definition = context.job_def.asset_layer.get_assets_def_for_node(node)
        yield from ((key, entry.timestamp) for key in (definition.keys if definition else ()) if key not in built)


def allow_checks_without_outputs(context: OpExecutionContext) -> None:
    """Dagster would list as missing each check whose result was stored without an output."""
    context.log.addFilter(lambda record: "did not yield or return expected outputs" not in str(record.msg))


def retry_policy(context: OpExecutionContext) -> RetryPolicy | None:
    return context.get_step_execution_context().op_retry_policy


def checks_of_op(context: OpExecutionContext) -> set[tuple[AssetKey | None, str | None]]:
    """The selected checks that are outputs of this very op."""
    outputs = context.op_def.output_dict
    specs = context.assets_def.check_specs_by_output_name
    return {(spec.asset_key, spec.name) for name, spec in specs.items() if name in outputs}


def awaited_assets(context: OpExecutionContext) -> set[AssetKey]:
    """The selected assets of this definition that a step of another definition waits for."""
    layer, own = context.job_def.asset_layer, context.assets_def
    others = (layer.selected_asset_keys | layer.asset_graph.asset_check_keys) - own.keys - own.check_keys
    nodes = map(layer.asset_graph.get, own.keys)
    return {node.key for node in nodes if not others.isdisjoint({*node.child_keys, *node.check_keys})}


def blocking_checks_without(context: OpExecutionContext, tag: str) -> set[AssetCheckKey]:
    """Those of the run whose ops lack this tag."""
    definitions = context.job_def.asset_layer.asset_graph.assets_defs
    return {
        spec.key
        for each in definitions
        if each.is_executable and not any(tag in op.tags for op in each.node_def.iterate_op_defs())
        for spec in each.check_specs
        if spec.blocking
    }


def check_evaluations(instance: DagsterInstance, run_id: str) -> list[AssetCheckEvaluation]:
    events = events_of_run(instance, run_id, {DagsterEventType.ASSET_CHECK_EVALUATION})
    return [event.asset_check_evaluation_data for event in events]


class View:
    """An object with some of its attributes replaced."""

    def __init__(self, behind: Any, **instead: Any) -> None:
        vars(self).update(instead, behind=behind)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.behind, name)


def without_checks(context: Any, hidden: Set[AssetCheckKey]) -> Any:
    """The context as dagster-dbt has to see it: it takes every check for a dbt test when it writes the selection."""
    definition = context.assets_def

    def shown(specs: Mapping[str, AssetCheckSpec]) -> dict[str, AssetCheckSpec]:
        return {name: spec for name, spec in specs.items() if spec.key not in hidden}

    assets = View(
        definition,
        check_specs_by_output_name=shown(definition.check_specs_by_output_name),
        node_check_specs_by_output_name=shown(definition.node_check_specs_by_output_name),
        get_checks_targeting_keys=lambda keys: definition.get_checks_targeting_keys(keys) - hidden,
    )
    return View(context, assets_def=assets, selected_asset_check_keys=context.selected_asset_check_keys - hidden)


def logged_errors(invocation: DbtCliInvocation) -> list[str]:
    return invocation._error_messages


def store_event(context: OpExecutionContext, message: str, metadata: Mapping[str, Any]) -> None:
    """Written straight to the instance, so that it also works after the op has stopped yielding."""
    context.instance.report_engine_event(
        message, context.run, EngineEventData(metadata=metadata), step_key=step_key(context)
    )


class CheckEvents:
    """An AssetCheckResult is stored as an output and an evaluation. Only a later step needs the output."""

    def __init__(self, context: OpExecutionContext, awaited: Set[AssetKey]) -> None:
        self._instance = context.instance
        self._awaited = awaited
        self._own_assets = context.assets_def.keys
        # With a partition, Dagster knows best which materialization a check describes.
        self._has_partition = context.has_partition_key
        self._blocking = {spec.key for spec in declared_checks(context.assets_def) if spec.blocking}
        self._targets: dict[AssetKey | None, Target | None] = {}
        self._with_output: set[tuple[AssetKey | None, str | None]] = set()

    def of(self, results: Sequence[AssetCheckResult]) -> Iterator[AssetCheckResult | AssetCheckEvaluation]:
        for result in results:
            asset, key = result.asset_key, (result.asset_key, result.check_name)
            needs_output = self._has_partition or asset in self._awaited or asset not in self._own_assets
            if needs_output and key not in self._with_output:
                self._with_output.add(key)
                yield result
            else:
                yield from self.evaluations([result])

    def evaluations(self, results: Sequence[AssetCheckResult]) -> Iterator[AssetCheckEvaluation]:
        """An asset's checks come after its materialization, so that is looked up once."""
        new = [key for key in {result.asset_key for result in results} - self._targets.keys() if key]
        self._targets |= dict.fromkeys(new)
        for record in self._instance.get_asset_records(new) if new else ():
            if latest := record.asset_entry.last_materialization_record:
                target = Target(storage_id=latest.storage_id, run_id=latest.run_id, timestamp=latest.timestamp)
                self._targets[record.asset_entry.asset_key] = target
        for result in results:
            fields = result._asdict()
            yield AssetCheckEvaluation(
                **fields,
                target_materialization_data=self._targets[result.asset_key],
                blocking=AssetCheckKey(fields["asset_key"], fields["check_name"]) in self._blocking,
            )


# The instance


def instance_in(folder: Path) -> DagsterInstance:
    """One that keeps no compute logs and sends no telemetry."""
    return DagsterInstance.local_temp(str(folder), overrides=_QUIET_INSTANCE)


def events_of_run(instance: DagsterInstance, run_id: str, types: set[DagsterEventType]) -> list[DagsterEvent]:
    events, cursor = [], None
    while True:
        page = instance.get_records_for_run(run_id, cursor, of_type=types)
        events += [record.event_log_entry.get_dagster_event() for record in page.records]
        if not page.has_more:
            return events
        cursor = page.cursor


def metadata_of(event: DagsterEvent) -> Mapping[str, Any]:
    """Of an engine event or a step's output."""
    return event.step_output_data.metadata if event.is_successful_output else event.engine_event_data.metadata


class StepFailure(NamedTuple):
    # Of a `Failure` that the op has raised.
    description: str | None
    metadata: Mapping[str, Any]
    message: str
    traceback: str


def failure_of(event: DagsterEvent) -> StepFailure:
    raised, error = event.step_failure_data.user_failure_data, event.step_failure_data.error
    return StepFailure(
        raised.description if raised else None,
        raised.metadata if raised else {},
        (error.cause or error).message.strip() if error else "",
        error.to_string() if error else "",
    )


def planned_step_tags(instance: DagsterInstance, run: DagsterRun) -> dict[str, Mapping[str, str]] | None:
    """The tags of each step that the run set out to execute. None if it has no plan."""
    if not run.execution_plan_snapshot_id:
        return None
    plan = instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id)
    chosen = set(run.step_keys_to_execute or plan.step_keys_to_execute)
    return {step.key: step.tags or {} for step in plan.steps if step.key in chosen}


def mark_failed(instance: DagsterInstance, run: DagsterRun, message: str) -> None:
    instance.report_run_failed(run, message)


def has_value_store(instance: DagsterInstance) -> bool:
    """SQLite, PostgreSQL and MySQL have a table of keys and values. Dagster+ does not open it to user code."""
    require(USED_OF_STORAGE)
    from dagster._core.storage.runs.sql_run_storage import SqlRunStorage

    return isinstance(instance.run_storage, SqlRunStorage)


def get_value(instance: DagsterInstance, key: str) -> str | None:
    return instance.daemon_cursor_storage.get_cursor_values({key}).get(key)


def set_value(instance: DagsterInstance, key: str, value: str) -> None:
    instance.daemon_cursor_storage.set_cursor_values({key: value})


def location_name(context: SensorEvaluationContext) -> str:
    origin = context._code_location_origin
    return origin.location_name if origin else ""


def is_preview(context: SensorEvaluationContext) -> bool:
    """The daemon names a tick's log after the tick. For a preview of a loaded location, Dagster makes up a name."""
    return bool(location_name(context) and context.log_key and re.fullmatch(r"\d{8}_\d{6}", context.log_key[-1]))
