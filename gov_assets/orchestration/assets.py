"""The ops as one subsettable assets definition."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from dagster import (
    AssetCheckSpec,
    AssetExecutionContext,
    AssetKey,
    AssetsDefinition,
    BackfillPolicy,
    ConfigMapping,
    DependencyDefinition,
    In,
    InputMapping,
    NodeInvocation,
    Nothing,
    OpExecutionContext,
    Out,
    OutputMapping,
    PartitionsDefinition,
    RetryPolicy,
    op,
)

from gov_assets.gate.freshness import with_thresholds
from gov_assets.orchestration import private
from gov_assets.orchestration.run_log import GOVERNED_TAG
from gov_assets.orchestration.steps import CONFIG_SCHEMA, Steps

FRESHNESS_OP = "source_freshness"
BUILD_OP = "governed_build"

Item = TypeVar("Item")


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
    assets = (
        [spec.replace_attributes(partitions_def=options.partitions_def) for spec in specs.assets]
        if options.partitions_def
        else specs.assets
    )
    taken: set[str] = set()
    keys_by_output = _named(((private.identifier(spec.key), spec.key) for spec in assets), taken)
    checks_by_output: dict[str, AssetCheckSpec] = _named(((private.identifier(c), c) for c in specs.checks), taken)
    keys_by_input = _named(((private.identifier(key), key) for key in sorted(_inputs(steps))), set())
    shared: dict[str, Any] = {"tags": _tags(steps, options), "pool": options.pool, "retry_policy": options.retry_policy}

    # A step costs seconds, so there is none for freshness where no source above has thresholds.
    project = specs.project
    measures = bool(with_thresholds(project, project.with_ancestors(specs.node_by_asset.values())))
    inputs = dict.fromkeys(keys_by_input, In(Nothing))

    # Every value is Nothing, so that no IO manager is needed. The verdict travels in the event log.
    @op(name=f"{options.name}_{FRESHNESS_OP}", ins=inputs, out=Out(Nothing), **shared)
    def source_freshness(context: OpExecutionContext) -> Iterator[Any]:
        """Measures the sources above the selection. It gives a verdict, and does not fail on staleness."""
        yield from steps.measure(context)

    @op(
        name=f"{options.name}_{BUILD_OP}",
        ins={"verdict": In(Nothing)} if measures else inputs,
        out=dict.fromkeys((*keys_by_output, *checks_by_output), Out(Nothing, is_required=False)),
        config_schema=CONFIG_SCHEMA,
        **shared,
    )
    def governed_build(context: OpExecutionContext) -> Iterator[Any]:
        """Builds every selected model that breaks no rule and is not below one that does."""
        yield from steps.build(context)

    after_verdict = {"verdict": DependencyDefinition(FRESHNESS_OP)} if measures else {}
    first_op = FRESHNESS_OP if measures else BUILD_OP
    graph = private.IndexedGraph(
        name=options.name,
        node_defs=[source_freshness, governed_build] if measures else [governed_build],
        dependencies={
            **({NodeInvocation(source_freshness.name, FRESHNESS_OP): {}} if measures else {}),
            NodeInvocation(governed_build.name, BUILD_OP): after_verdict,
        },
        input_mappings=[
            InputMapping(graph_input_name=name, mapped_node_name=first_op, mapped_node_input_name=name)
            for name in keys_by_input
        ],
        output_mappings=[
            OutputMapping(graph_output_name=name, mapped_node_name=BUILD_OP, mapped_node_output_name=name)
            for name in governed_build.outs
        ],
        config=ConfigMapping(lambda config: {BUILD_OP: {"config": config}}, CONFIG_SCHEMA),
    )
    return private.assets_of_graph(
        graph, assets, keys_by_input, keys_by_output, checks_by_output, options.backfill_policy
    )


def one_op(steps: Steps, options: OpOptions) -> AssetsDefinition:
    """Dagster can run one op on both sides of a Python asset, and cannot do that with a graph."""

    @private.multi_asset_with_source_checks(
        name=options.name,
        specs=steps.specs.assets,
        check_specs=steps.specs.checks,
        can_subset=True,
        config_schema=CONFIG_SCHEMA,
        partitions_def=options.partitions_def,
        backfill_policy=options.backfill_policy,
        retry_policy=options.retry_policy,
        pool=options.pool,
        op_tags=_tags(steps, options),
    )
    def governed_build(context: AssetExecutionContext) -> Iterator[Any]:
        yield from steps.build(context.op_execution_context)

    return governed_build


def _tags(steps: Steps, options: OpOptions) -> dict[str, Any]:
    return {**options.tags, GOVERNED_TAG: steps.specs.project.name}


def _inputs(steps: Steps) -> set[AssetKey]:
    specs = steps.specs
    read = {dep.asset_key for spec in specs.assets for dep in spec.deps}
    read |= {key for check in specs.checks for key in (check.asset_key, *(d.asset_key for d in check.additional_deps))}
    own_past = {spec.key for spec in specs.assets if any(dep.asset_key == spec.key for dep in spec.deps)}
    return (read - specs.node_by_asset.keys()) | own_past


def _named(items: Iterable[tuple[str, Item]], taken: set[str]) -> dict[str, Item]:
    """Keys that differ only in punctuation have one identifier, and each needs its own."""
    named = {}
    for identifier, item in items:
        name = re.sub(r"\W", "_", identifier, flags=re.ASCII)
        while name in taken:
            name += "_"
        taken.add(name)
        named[name] = item
    return named
