"""Assets and checks for a selection of a dbt project, and the dbt nodes behind each."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from dagster import (
    AssetCheckKey,
    AssetCheckSpec,
    AssetDep,
    AssetKey,
    AssetsDefinition,
    AssetSpec,
    DagsterInvalidDefinitionError,
)
from dagster_dbt import DagsterDbtTranslator, DbtProject

from gov_assets.checks.catalog import CHECKS
from gov_assets.gate.request import nodes_without_model
from gov_assets.lineage.names import TableIndex
from gov_assets.lineage.statements import literal_reads
from gov_assets.model.config import Config
from gov_assets.model.errors import GovError
from gov_assets.model.finding import PUBLISHING, SOURCE_FRESHNESS
from gov_assets.model.graph import Graph, build_order
from gov_assets.model.project import BUILT_KINDS, READABLE_KINDS, Project
from gov_assets.orchestration.defining import private
from gov_assets.orchestration.defining.columns import with_column_tags
from gov_assets.orchestration.defining.private import NODE_ID_KEY

_CHECKED = "gov_assets/nodes"
TABLE_NAME = "dagster/table_name"
_NAME = re.compile(r"\w+", re.ASCII)
_DESCRIPTIONS = {check.name: check.description for check in CHECKS if check.description} | {
    PUBLISHING: "Fails while the asset is held, and says why."
}


def gate_check(key: AssetCheckKey) -> str:
    """Which of the gate's checks it is. Where two definitions check one source, the second name has a suffix."""
    return SOURCE_FRESHNESS if key.name.startswith(SOURCE_FRESHNESS) else key.name


def is_gate_check(spec: AssetCheckSpec) -> bool:
    return _CHECKED in spec.metadata


def comes_with(spec: AssetCheckSpec, built: Set[AssetKey]) -> bool:
    """Whether a run that builds these assets gives the check a result, even if it has not selected the check.

    Our own jobs leave such checks out. Dagster stores an event for each selected check before a run can start, which
    takes minutes in a large project.
    """
    return spec.asset_key in built and is_gate_check(spec)


def is_source_check(spec: AssetCheckSpec) -> bool:
    return is_gate_check(spec) and gate_check(spec.key) == SOURCE_FRESHNESS


@dataclass(frozen=True)
class Specs:
    project: Project
    assets: Sequence[AssetSpec]
    checks: Sequence[AssetCheckSpec]
    # Of every node above the assets.
    upstream_keys: Mapping[str, AssetKey]
    excluded_tests: frozenset[str]
    # For a test that is a check, the others whose names give the same check.
    namesakes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # What the translator makes of each source above the assets.
    sources: Mapping[str, AssetSpec] = field(default_factory=dict)
    # For each node that shares its table, the other nodes on it.
    twins: Mapping[str, Sequence[str]] = field(default_factory=dict)
    microbatch_models: frozenset[str] = frozenset()
    unselected_source_checks: Mapping[AssetCheckKey, Sequence[str]] = field(default_factory=dict)

    @cached_property
    def node_by_asset(self) -> dict[AssetKey, str]:
        return {spec.key: spec.metadata[NODE_ID_KEY] for spec in self.assets}

    @cached_property
    def keys(self) -> dict[str, AssetKey]:
        return {**self.upstream_keys, **{node_id: key for key, node_id in self.node_by_asset.items()}}

    @cached_property
    def check_by_test(self) -> dict[str, AssetCheckKey]:
        tests = ((spec.metadata[NODE_ID_KEY], spec.key) for spec in self.checks if NODE_ID_KEY in spec.metadata)
        return {each: key for test, key in tests for each in (test, *self.namesakes.get(test, ()))}

    @cached_property
    def nodes_by_check(self) -> dict[AssetCheckKey, list[str]]:
        """Several sources may share one asset key."""
        return {spec.key: spec.metadata[_CHECKED].splitlines() for spec in self.checks if _CHECKED in spec.metadata}

    @cached_property
    def source_checks(self) -> dict[AssetCheckKey, list[str]]:
        return {key: node_ids for key, node_ids in self.nodes_by_check.items() if gate_check(key) == SOURCE_FRESHNESS}

    def declared_in(self, definition: AssetsDefinition) -> "Specs":
        """With the checks that a run has not selected, too."""
        return replace(self, checks=private.declared_checks(definition))

    def selected_in(self, definition: AssetsDefinition) -> "Specs":
        """What a run has selected, under the keys that it has by then: Dagster and users may rename them.

        A model's gate checks come with the model, since its build evaluates them anyway.
        """
        assets = [definition.specs_by_key[key] for key in definition.keys]
        selected, declared = definition.check_keys, self.declared_in(definition)
        checks = [spec for spec in declared.checks if spec.key in selected or comes_with(spec, definition.keys)]
        others = {key: node_ids for key, node_ids in declared.source_checks.items() if key not in selected}
        return replace(self, assets=assets, checks=checks, unselected_source_checks=others)


def build_specs(
    manifest: Mapping[str, Any],
    project: Project,
    config: Config,
    dbt_project: DbtProject | None,
    translator: DagsterDbtTranslator,
    selection: Mapping[str, str],
    source_checks: bool | None,
) -> Specs:
    """`selection` has dagster-dbt's `select`, `exclude` and `selector`."""
    for node in manifest["nodes"].values():
        # dbt 2.0 gives a project's hooks no config, and dbt-core's selection trips over that.
        node["config"] = node.get("config") or {"enabled": True}
    try:
        assets, tests = private.dbt_specs(manifest, translator, dbt_project, selection)
    except DagsterInvalidDefinitionError as error:
        raise GovError(str(error)) from None
    specs = with_governance(manifest, project, config, dbt_project, translator, assets, tests, source_checks)
    tables = {str(node.relation) for node in project.of_kind(*BUILT_KINDS)}
    batched = (
        key for key, node in manifest["nodes"].items() if node["config"].get("incremental_strategy") == "microbatch"
    )
    return replace(
        specs,
        assets=[_keeping_sources_apart(spec, tables) for spec in specs.assets],
        excluded_tests=_excluded_tests(manifest, project, dbt_project, selection),
        microbatch_models=frozenset(batched),
    )


def with_governance(
    manifest: Mapping[str, Any],
    project: Project,
    config: Config,
    dbt_project: DbtProject | None,
    translator: DagsterDbtTranslator,
    assets: Sequence[AssetSpec],
    tests: Sequence[AssetCheckSpec],
    source_checks: bool | None,
) -> Specs:
    """dagster-dbt's specs, and the gate's checks beside them."""
    own = {spec.metadata[NODE_ID_KEY] for spec in assets}
    index = TableIndex(project)
    twins = index.twins()
    graph = Graph(project, twins)
    above = map(project.nodes.__getitem__, graph.above(own))
    known = (node.id for node in above if node.kind in READABLE_KINDS and not node.is_unknown_to_dbt)
    translated = {node_id: translator.get_asset_spec(manifest, node_id, dbt_project) for node_id in known}
    keys = {node_id: spec.key for node_id, spec in translated.items()}
    nodes, tags = project.nodes, config.policy_tags
    assets = [with_column_tags(spec, nodes[spec.metadata[NODE_ID_KEY]], tags) for spec in assets]
    read = (node for node in project.of_kind("source") if node.id in translated)
    sources = {source.id: with_column_tags(translated[source.id], source, tags) for source in read}
    checked: dict[AssetCheckKey, list[str]] = {}
    for node_id, name in sorted(_governance_checks(graph, index, config, own, source_checks)):
        checked.setdefault(AssetCheckKey(keys[node_id], name), []).append(node_id)
    # A dbt test that has the name of one of these, or one that Dagster refuses, still runs but is no check.
    tests = [spec for spec in tests if spec.key not in checked and _NAME.fullmatch(private.identifier(spec))]
    checks = [
        AssetCheckSpec(
            key.name,
            asset=key.asset_key,
            description=_DESCRIPTIONS[key.name],
            blocking=True,
            metadata={_CHECKED: "\n".join(node_ids)},
        )
        for key, node_ids in checked.items()
    ]
    by_name: dict[str, list[str]] = {}
    for test in project.of_kind("test"):
        by_name.setdefault(test.name, []).append(test.id)
    namesakes = {
        test_id: [
            other
            for other in by_name[project.nodes[test_id].name]
            if other != test_id and private.check_of_test(manifest, translator, dbt_project, other) == spec.key
        ]
        for spec in tests
        if (test_id := spec.metadata.get(NODE_ID_KEY, "")) in project.nodes
    }
    return Specs(project, assets, [*checks, *tests], keys, frozenset(), namesakes, sources, twins)


def _excluded_tests(
    manifest: Mapping[str, Any], project: Project, dbt_project: DbtProject | None, selection: Mapping[str, str]
) -> frozenset[str]:
    """Tests that are no checks run with their models, unless the selection rules them out."""
    excluded: set[str] = set()
    if selection["exclude"]:
        only_excluded = {"select": selection["exclude"], "exclude": "", "selector": ""}
        excluded |= private.selected_ids(manifest, dbt_project, only_excluded)
    # A test or a function that no model brings runs only if the selection has it. With a selector, so does a unit test.
    unattached = nodes_without_model(project)
    unattached |= {test.id for test in project.of_kind("unit_test") if selection["selector"]}
    if unattached:
        excluded |= unattached - private.selected_ids(manifest, dbt_project, selection)
    return frozenset(excluded)


def _keeping_sources_apart(spec: AssetSpec, tables: set[str]) -> AssetSpec:
    """Dagster takes a source with a model's table name for that model, which can make a cycle that does not load."""
    if not any(dep.metadata.get(TABLE_NAME) in tables for dep in spec.deps):
        return spec
    deps = [
        AssetDep(dep.asset_key, partition_mapping=dep.partition_mapping)
        if dep.metadata.get(TABLE_NAME) in tables
        else dep
        for dep in spec.deps
    ]
    return spec.replace_attributes(deps=deps)


def _governance_checks(
    graph: Graph, index: TableIndex, config: Config, own: set[str], source_checks: bool | None
) -> Iterator[tuple[str, str]]:
    project = graph.project
    owned = own | _sources_checked_here(project, own, source_checks)
    yield from ((node_id, PUBLISHING) for node_id in own if project.nodes[node_id].is_buildable)
    # No SQL is compiled yet, so of the hidden reads these are the ones that stand in the code itself.
    for node in project.of_kind(*BUILT_KINDS):
        graph.add_reads(node.id, literal_reads(node, index))
    for check in CHECKS:
        if check.is_used(config):
            yield from ((node_id, check.name) for node_id in check.declared_on(graph, config) if node_id in owned)


def _sources_checked_here(project: Project, own: set[str], source_checks: bool | None) -> set[str]:
    """By default a source is checked once, by the selection that has its first reader."""
    if source_checks is False:
        return set()
    readers = own if source_checks else {node.id for node in project.nodes.values() if node.is_buildable}
    first_reader: dict[str, str] = {}
    for reader in build_order(project, readers):
        for parent in project.inlined_parents(reader):
            first_reader.setdefault(parent, reader)
    return {key for key, reader in first_reader.items() if reader in own and project.nodes[key].kind == "source"}


Item = TypeVar("Item")


def named(items: Iterable[tuple[str, Item]], taken: set[str]) -> dict[str, Item]:
    """Names for outputs. Keys that differ only in punctuation have one identifier, and each needs its own."""
    found = {}
    for identifier, item in items:
        name = re.sub(r"\W", "_", identifier, flags=re.ASCII)
        while name in taken:
            name += "_"
        taken.add(name)
        found[name] = item
    return found
