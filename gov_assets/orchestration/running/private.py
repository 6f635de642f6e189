"""The parts of Dagster that are not public, and that we use within a running op."""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

from dagster import (
    AssetCheckEvaluation,
    AssetCheckKey,
    AssetCheckResult,
    AssetCheckSpec,
    AssetKey,
    DagsterEventType,
    DagsterInstance,
    OpExecutionContext,
    PartitionsDefinition,
    RetryPolicy,
)
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as Target,
)
from dagster._core.definitions.dependency import NodeHandle
from dagster._core.definitions.partitions.context import partition_loading_context
from dagster._core.events import EngineEventData
from dagster_dbt import DbtCliInvocation

from gov_assets.orchestration.defining.private import declared_checks
from gov_assets.orchestration.storage.private import events_of_run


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
    """The dbt assets that something else in the run waits for, such as a Python asset or a check of the team's."""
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
