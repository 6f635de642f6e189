"""Assets and checks for a selection of a dbt project, and the dbt nodes behind each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dagster import AssetCheckKey, AssetCheckSpec, AssetKey, AssetSpec
from dagster_dbt import DagsterDbtTranslator, DbtProject
from dagster_dbt.asset_utils import DAGSTER_DBT_UNIQUE_ID_METADATA_KEY, build_dbt_specs

from gov_assets.dbt.selection import select as select_nodes
from gov_assets.gate.holding import build_order
from gov_assets.model.finding import AUTHORIZATION, CONTRACT_DRIFT, POLICY_TAG_PARITY, SOURCE_FRESHNESS
from gov_assets.model.project import READABLE_KINDS, Project
from gov_assets.rules import contract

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
    # Of every node that is an asset here, or that one of them reads.
    keys: Mapping[str, AssetKey]
    node_by_asset: Mapping[AssetKey, str]
    test_by_check: Mapping[AssetCheckKey, str]
    # Several sources may share one asset key.
    nodes_by_check: Mapping[AssetCheckKey, Sequence[str]]
    excluded_tests: frozenset[str]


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
    node_by_asset = {spec.key: spec.metadata[DAGSTER_DBT_UNIQUE_ID_METADATA_KEY] for spec in assets}
    own = set(node_by_asset.values())
    known = (node_id for node_id in project.with_ancestors(own) if project.nodes[node_id].kind in READABLE_KINDS)
    keys = {node_id: translator.get_asset_spec(manifest, node_id, dbt_project).key for node_id in known}
    nodes_by_check: dict[AssetCheckKey, list[str]] = {}
    for node_id, name in sorted(_governance_checks(project, own, source_checks)):
        nodes_by_check.setdefault(AssetCheckKey(keys[node_id], name), []).append(node_id)
    # A dbt test that has the name of one of these still runs, but is no check.
    tests = [spec for spec in tests if spec.key not in nodes_by_check]
    checks = [
        AssetCheckSpec(key.name, asset=key.asset_key, description=_DESCRIPTIONS[key.name], blocking=True)
        for key in nodes_by_check
    ]
    excluded = select_nodes(project, [selection["exclude"]], lambda _term: set(), strict=False)
    return Specs(
        project=project,
        assets=assets,
        checks=[*checks, *tests],
        keys=keys,
        node_by_asset=node_by_asset,
        test_by_check={spec.key: spec.metadata[DAGSTER_DBT_UNIQUE_ID_METADATA_KEY] for spec in tests},
        nodes_by_check=nodes_by_check,
        excluded_tests=frozenset(node_id for node_id in excluded if project.nodes[node_id].test),
    )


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
