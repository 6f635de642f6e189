"""The ops as one subsettable assets definition."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dagster import (
    AssetCheckSpec,
    AssetKey,
    AssetsDefinition,
    AssetSpec,
    BackfillPolicy,
    ConfigMapping,
    DependencyDefinition,
    In,
    InputMapping,
    NodeInvocation,
    Nothing,
    OpExecutionContext,
    PartitionsDefinition,
    RetryPolicy,
    op,
)

from gov_assets.gate.freshness import with_thresholds
from gov_assets.orchestration.defining import private
from gov_assets.orchestration.defining.private_speed import OPTIONAL, SameName
from gov_assets.orchestration.defining.specs import named
from gov_assets.orchestration.running.outlet import FAULTS
from gov_assets.orchestration.running.steps import CONFIG_SCHEMA, Steps
from gov_assets.orchestration.storage.run_log import GOVERNED_TAG

FRESHNESS_OP = "source_freshness"
BUILD_OP = "governed_build"
FAIL_OP = "fail_run"


@dataclass(frozen=True)
class OpOptions:
    name: str
    partitions_def: PartitionsDefinition[str] | None
    backfill_policy: BackfillPolicy | None
    retry_policy: RetryPolicy | None
    pool: str | None
    tags: Mapping[str, Any]


def graph_of_ops(steps: Steps, options: OpOptions) -> AssetsDefinition:
    specs = steps.specs
    keys_by_output, checks_by_output = _outputs(steps)
    keys_by_input, shared = _inputs(steps, with_own=False), _op_settings(steps, options)

    # A step costs seconds, so there is none for freshness where no source above has thresholds.
    project = specs.project
    measures = bool(with_thresholds(project, project.with_ancestors(specs.node_by_asset.values())))
    inputs = dict.fromkeys(keys_by_input, In(Nothing))

    # A job that only loads a source gets its check, and with that no more than the first op.
    of_sources = {name for name, check in checks_by_output.items() if measures and check.key in specs.source_checks}
    of_build = [name for name in (*keys_by_output, *checks_by_output) if name not in of_sources]

    # Every value is Nothing, so that no IO manager is needed. The verdict travels in the event log.
    @op(
        name=f"{options.name}_{FRESHNESS_OP}",
        ins=inputs,
        out=dict.fromkeys(("result", *sorted(of_sources)), OPTIONAL),
        **shared,
    )
    def source_freshness(context: OpExecutionContext) -> Iterator[Any]:
        """Measures the sources above the selection. Before a build it gives a verdict, and does not fail on it."""
        yield from steps.measure(context)

    @op(
        name=f"{options.name}_{BUILD_OP}",
        ins={"verdict": In(Nothing)} if measures else inputs,
        out=dict.fromkeys((*of_build, FAULTS), OPTIONAL),
        **shared,
    )
    def governed_build(context: OpExecutionContext) -> Iterator[Any]:
        """Builds every selected model that breaks no rule and is not below one that does."""
        yield from steps.build(context)

    @op(name=f"{options.name}_{FAIL_OP}", ins={FAULTS: In(Nothing)}, out=OPTIONAL, **shared)
    def fail_run(context: OpExecutionContext) -> Iterator[Any]:
        """Fails the run in place of the build, where other assets wait for its healthy models. Else it is skipped."""
        yield from steps.fail(context)

    ops = {FRESHNESS_OP: source_freshness} if measures else {}
    ops |= {BUILD_OP: governed_build, FAIL_OP: fail_run}
    upstream = {
        BUILD_OP: {"verdict": DependencyDefinition(FRESHNESS_OP)} if measures else {},
        FAIL_OP: {FAULTS: DependencyDefinition(BUILD_OP, FAULTS)},
    }
    graph = private.IndexedGraph(
        name=options.name,
        node_defs=list(ops.values()),
        dependencies={NodeInvocation(each.name, alias): upstream.get(alias, {}) for alias, each in ops.items()},
        input_mappings=[
            InputMapping(graph_input_name=name, mapped_node_name=next(iter(ops)), mapped_node_input_name=name)
            for name in keys_by_input
        ],
        output_mappings=[
            SameName(name, alias, name)
            for alias, names in ((FRESHNESS_OP, sorted(of_sources)), (BUILD_OP, of_build), (FAIL_OP, ["result"]))
            for name in names
        ],
        config=ConfigMapping(lambda config: {alias: {"config": config} for alias in ops}, CONFIG_SCHEMA),
    )
    graph.follower = FAIL_OP, BUILD_OP, FAULTS
    private.renamable(graph, lambda name: graph_of_ops(steps, replace(options, name=name)).node_def)
    return private.assets_of_node(
        graph, _assets(steps, options), keys_by_input, keys_by_output, checks_by_output, options.backfill_policy
    )


def one_op(steps: Steps, options: OpOptions) -> AssetsDefinition:
    """Dagster can run one op on both sides of a Python asset, and cannot do that with a graph."""
    keys_by_output, checks_by_output = _outputs(steps)
    keys_by_input = _inputs(steps, with_own=True)

    @op(
        name=options.name,
        ins=dict.fromkeys(keys_by_input, In(Nothing)),
        out=dict.fromkeys((*keys_by_output, *checks_by_output), OPTIONAL),
        **_op_settings(steps, options),
    )
    def governed_build(context: OpExecutionContext) -> Iterator[Any]:
        yield from steps.build(context)

    private.renamable(governed_build, lambda name: one_op(steps, replace(options, name=name)).node_def)
    return private.assets_of_node(
        governed_build,
        _assets(steps, options),
        keys_by_input,
        keys_by_output,
        checks_by_output,
        options.backfill_policy,
    )


def _op_settings(steps: Steps, options: OpOptions) -> dict[str, Any]:
    tags = {**options.tags, GOVERNED_TAG: steps.specs.project.name}
    return {"tags": tags, "pool": options.pool, "retry_policy": options.retry_policy, "config_schema": CONFIG_SCHEMA}


def _assets(steps: Steps, options: OpOptions) -> Sequence[AssetSpec]:
    assets, partitions = steps.specs.assets, options.partitions_def
    return [spec.replace_attributes(partitions_def=partitions) for spec in assets] if partitions else assets


def _outputs(steps: Steps) -> tuple[dict[str, AssetKey], dict[str, AssetCheckSpec]]:
    specs, taken = steps.specs, {FAULTS, "result"}
    keys = named(((private.identifier(spec.key), spec.key) for spec in specs.assets), taken)
    return keys, named(((private.identifier(check), check) for check in specs.checks), taken)


def _inputs(steps: Steps, with_own: bool) -> dict[str, AssetKey]:
    """The assets that the op reads. `with_own` adds those that it also builds, so Dagster can split it in two."""
    specs = steps.specs
    parents = {dep.asset_key for spec in specs.assets for dep in spec.deps}
    checked = {
        key for check in specs.checks for key in (check.asset_key, *(d.asset_key for d in check.additional_deps))
    }
    own_past = {spec.key for spec in specs.assets if any(dep.asset_key == spec.key for dep in spec.deps)}
    keys = ((parents | checked) - specs.node_by_asset.keys()) | (parents if with_own else own_past)
    return named(((private.identifier(key), key) for key in sorted(keys)), set())
