"""Assets and checks for a selection of a dbt project, and the dbt nodes behind each."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from dagster import AssetCheckKey, AssetCheckSpec, AssetDep, AssetKey, AssetsDefinition, AssetSpec
from dagster_dbt import DagsterDbtTranslator, DbtProject
from dagster_dbt.asset_utils import DAGSTER_DBT_UNIQUE_ID_METADATA_KEY, build_dbt_specs

from gov_assets.checks.contract import drift as contract
from gov_assets.dbt.selection import select as select_nodes
from gov_assets.gate.holding import build_order
from gov_assets.model.finding import AUTHORIZATION, CONTRACT_DRIFT, POLICY_TAG_PARITY, SOURCE_FRESHNESS
from gov_assets.model.project import BUILT_KINDS, READABLE_KINDS, Project

_NODE = DAGSTER_DBT_UNIQUE_ID_METADATA_KEY
_CHECKED = "gov_assets/nodes"
_TABLE_NAME = "dagster/table_name"
_NAME = re.compile(r"\w+", re.ASCII)
_DESCRIPTIONS = {
    AUTHORIZATION: "Everything that it reads admits it, and it lands where this target may write.",
    CONTRACT_DRIFT: "Its columns and types are those in its YAML.",
    POLICY_TAG_PARITY: "Each column that holds a tagged value has the tag.",
    SOURCE_FRESHNESS: "It was loaded within its thresholds.",
}


@dataclass(frozen=True)
class Specs:
    project: Project
    assets: Sequence[AssetSpec]
    checks: Sequence[AssetCheckSpec]
    # Of every node above the assets.
    upstream_keys: Mapping[str, AssetKey]
    excluded_tests: frozenset[str]
    unselected_source_checks: Mapping[AssetCheckKey, Sequence[str]] = field(default_factory=dict)

    @cached_property
    def node_by_asset(self) -> dict[AssetKey, str]:
        return {spec.key: spec.metadata[_NODE] for spec in self.assets}

    @cached_property
    def keys(self) -> dict[str, AssetKey]:
        return {**self.upstream_keys, **{node_id: key for key, node_id in self.node_by_asset.items()}}

    @cached_property
    def test_by_check(self) -> dict[AssetCheckKey, str]:
        return {spec.key: spec.metadata[_NODE] for spec in self.checks if _NODE in spec.metadata}

    @cached_property
    def nodes_by_check(self) -> dict[AssetCheckKey, list[str]]:
        """Several sources may share one asset key."""
        return {spec.key: spec.metadata[_CHECKED].splitlines() for spec in self.checks if _CHECKED in spec.metadata}

    def selected_in(self, definition: AssetsDefinition) -> "Specs":
        """What a run has selected, under the keys that it has by then: Dagster and users may rename them."""
        assets = [definition.specs_by_key[key] for key in definition.keys]
        selected = definition.check_keys
        declared = replace(self, checks=list(definition.node_check_specs_by_output_name.values())).nodes_by_check
        others = {key: ids for key, ids in declared.items() if key.name == SOURCE_FRESHNESS and key not in selected}
        return replace(self, assets=assets, checks=list(definition.check_specs), unselected_source_checks=others)


def build_specs(
    manifest: Mapping[str, Any],
    project: Project,
    dbt_project: DbtProject,
    translator: DagsterDbtTranslator,
    selection: Mapping[str, str],
    source_checks: bool | None,
) -> Specs:
    """`selection` has dagster-dbt's `select`, `exclude` and `selector`."""
    assets, tests = build_dbt_specs(
        translator=translator, manifest=manifest, io_manager_key=None, project=dbt_project, **selection
    )
    own = {spec.metadata[_NODE] for spec in assets}
    known = (node_id for node_id in project.with_ancestors(own) if project.nodes[node_id].kind in READABLE_KINDS)
    keys = {node_id: translator.get_asset_spec(manifest, node_id, dbt_project).key for node_id in known}
    checked: dict[AssetCheckKey, list[str]] = {}
    for node_id, name in sorted(_governance_checks(project, own, source_checks)):
        checked.setdefault(AssetCheckKey(keys[node_id], name), []).append(node_id)
    # A dbt test that has the name of one of these, or one that Dagster refuses, still runs but is no check.
    tests = [spec for spec in tests if spec.key not in checked and _NAME.fullmatch(spec.get_python_identifier())]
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
    excluded = select_nodes(project, [selection["exclude"]], lambda _term: set(), strict=False)
    tables = {str(node.relation) for node in project.of_kind(*BUILT_KINDS)}
    assets = [_keeping_sources_apart(spec, tables) for spec in assets]
    return Specs(project, assets, [*checks, *tests], keys, frozenset(excluded))


def _keeping_sources_apart(spec: AssetSpec, tables: set[str]) -> AssetSpec:
    """Dagster takes a source with a model's table name for that model, which can make a cycle that does not load."""
    if not any(dep.metadata.get(_TABLE_NAME) in tables for dep in spec.deps):
        return spec
    deps = [
        AssetDep(dep.asset_key, partition_mapping=dep.partition_mapping)
        if dep.metadata.get(_TABLE_NAME) in tables
        else dep
        for dep in spec.deps
    ]
    return spec.replace_attributes(deps=deps)


def _governance_checks(project: Project, own: set[str], source_checks: bool | None) -> Iterator[tuple[str, str]]:
    declaring = (node.id for node in project.nodes.values() if any(column.policy_tags for column in node.columns))
    tagged = project.with_descendants(declaring)
    for node in map(project.nodes.__getitem__, own):
        if node.kind != "seed":
            yield node.id, AUTHORIZATION
        if contract.applies_to(node):
            yield node.id, CONTRACT_DRIFT
        if node.id in tagged:
            yield node.id, POLICY_TAG_PARITY
    if source_checks is False:
        return
    # Dagster refuses a check that two definitions declare, so by default it goes with the source's first reader.
    readers = own if source_checks else {node.id for node in project.nodes.values() if node.is_buildable}
    first_reader: dict[str, str] = {}
    for reader in build_order(project, readers):
        for parent in project.inlined_parents(reader):
            first_reader.setdefault(parent, reader)
    for node_id, reader in first_reader.items():
        if reader in own and project.nodes[node_id].freshness:
            yield node_id, SOURCE_FRESHNESS
