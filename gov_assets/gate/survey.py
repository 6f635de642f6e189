"""The project and its facts without a build, as `gov check` and the review commands see them."""

import os
import re
from collections.abc import Mapping, Sequence, Set
from pathlib import Path

from gov_assets.checks.facts import Facts
from gov_assets.dbt.manifest import read_manifest
from gov_assets.dbt.project_file import PROJECT_FILE
from gov_assets.gate.evidence import Evidence, upstream
from gov_assets.gate.judge import ALL_GROUPS
from gov_assets.gate.workspace import Workspace
from gov_assets.lineage.result import Lineage
from gov_assets.model.errors import GovError
from gov_assets.model.project import Project
from gov_assets.model.table import LiveTable, MissingTable, TableState


def beside(workspace: Workspace, manifest: Path | None) -> Workspace:
    """Unless a project is named or we stand in one, a manifest in a `target` folder belongs to the project there."""
    is_chosen = workspace.project_dir or os.environ.get("DBT_PROJECT_DIR") or Path(PROJECT_FILE).is_file()
    if manifest is None or is_chosen:
        return workspace
    root = manifest.resolve().parent.parent
    return workspace.reloaded(project_dir=root) if (root / PROJECT_FILE).is_file() else workspace


def survey(
    workspace: Workspace,
    *,
    select: Sequence[str] = (),
    only: Set[str] = ALL_GROUPS,
    manifest: Path | None = None,
    catalog: Path | None = None,
    live: bool = False,
) -> tuple[Project, Facts]:
    """With `manifest`, dbt is not run, and the warehouse is asked only if `live`."""
    config = workspace.config
    needs_columns = bool(only & {"contract", "policy_tags"} or workspace.state_path)
    if manifest:
        project = read_manifest(manifest, workspace.found_root, columns=needs_columns)
        target = workspace.target.name if live else _likely_target(workspace, project)
    else:
        project, target = workspace.parse(), workspace.target.name
    evidence = Evidence(workspace, project, offline=manifest is not None)
    if "policy_tags" in only:
        evidence.read_dropped_tags()
    selected, readers = _selection(evidence, select)
    sight = _Sight(evidence, catalog, live)
    scope, lineage = project.with_ancestors(selected), None
    if only != {"destination"}:
        lineage = sight.lineage(scope if needs_columns or not manifest else _with_code(project, scope), readers)
        scope = upstream(evidence.project, lineage, scope) if select else scope
    if live and "contract" in only:
        sight.dry_run(scope)
    facts = Facts(
        scope,
        config,
        target=target,
        lineage=lineage,
        tables=sight.tables,
        shapes={node_id: shape for node_id, shape in evidence.shapes.items() if isinstance(shape, LiveTable)},
        state=evidence.state,
        readers=readers - scope,
        events=sight.live.repairs if sight.live else (),
    )
    return evidence.project, facts


def _likely_target(workspace: Workspace, project: Project) -> str | None:
    """A manifest does not say which target it is of. Unless one is named, it is the one that dbt would have taken."""
    named = workspace.target_name or os.environ.get("DBT_TARGET")
    if named or not (project.root and workspace.config.destinations):
        return named
    try:
        return workspace.target.name
    except GovError:
        return None


def _with_code(project: Project, scope: set[str]) -> set[str]:
    """The part of the scope that can hide a read, which is little of a parsed manifest."""
    nodes = map(project.nodes.__getitem__, scope)
    return project.with_ancestors(n.id for n in nodes if n.compiled_sql or n.raw_hooks or n.kind == "source")


def _selection(evidence: Evidence, selectors: Sequence[str]) -> tuple[set[str], set[str]]:
    """The selected nodes, and all that may read them: a tightened rule puts its readers at fault."""
    project = evidence.project
    if not selectors:
        return set(project.nodes), set()
    from gov_assets.gate.choosing import choose

    selected = choose(evidence.workspace, project, selectors, evidence.offline)
    tables = {project.nodes[node_id].relation.table.lower() for node_id in selected}
    twins = [source.id for source in project.of_kind("source") if source.relation.table.lower() in tables]
    readers = {child for node_id in (*selected, *twins) for child in project.children[node_id]}
    for node in project.of_kind("model", "snapshot"):
        if not tables.isdisjoint(
            re.findall(r"\w+", " ".join([node.compiled_sql or node.raw_sql, *node.raw_hooks]).lower())
        ):
            readers.add(node.id)
    return selected, readers


class _Sight:
    def __init__(self, evidence: Evidence, catalog: Path | None, live: bool) -> None:
        self.evidence = evidence
        self.catalog: Mapping[str, TableState] = {}
        self.live = None
        if catalog:
            from gov_assets.warehouses.catalog import read_catalog

            self.catalog = read_catalog(catalog)
            if self.catalog and self.catalog.keys().isdisjoint(evidence.project.nodes):
                raise GovError(f"{catalog} is no catalog of the project {evidence.project.name}.")
        if live:
            from gov_assets.gate.live import LiveTables

            if evidence.workspace.warehouse is None:
                adapter = evidence.workspace.target.adapter
                raise GovError(f"--live reads BigQuery and DuckDB. For {adapter}, pass --catalog.")
            self.live = LiveTables(evidence.workspace)

    @property
    def tables(self) -> Mapping[str, TableState]:
        return {**self.catalog, **(self.live.tables if self.live else {})}

    def lineage(self, scope: Set[str], readers: set[str]) -> Lineage:
        outside = self.evidence.project.with_ancestors(readers)
        while True:
            if not self.evidence.offline:
                self._compile({*scope, *readers})
            if self.live:
                self.live.read(self.evidence.project, scope)
            lineage = self.evidence.lineage({*scope, *outside}, self.tables)
            if lineage.scope <= scope or (wider := upstream(self.evidence.project, lineage, scope)) <= scope:
                return lineage
            scope = wider

    def dry_run(self, scope: Set[str]) -> None:
        for node in self.evidence.project.of_kind("model"):
            if node.id in scope and node.columns and (node.is_public or node.contracted):
                self.evidence.dry_run(node.id)

    def _compile(self, scope: Set[str]) -> None:
        """SQL that depends on data stays missing where the data does. Any other failure is an error."""
        from gov_assets.dbt.introspection import data_dependent

        evidence, project = self.evidence, self.evidence.project
        dependent = data_dependent(project, evidence.lacks_sql(scope)) & scope
        unbuilt = self._unbuilt({parent for node_id in dependent for parent in project.inlined_parents(node_id)})
        evidence.compile(scope - {node_id for node_id in dependent if unbuilt & project.inlined_parents(node_id)})
        for node_id, message in sorted(evidence.compiler.failures.items()):
            if node_id not in dependent:
                raise GovError(message)

    def _unbuilt(self, node_ids: set[str]) -> set[str]:
        workspace = self.evidence.workspace
        if not node_ids or workspace.defer or workspace.warehouse is None:
            return set()
        nodes = (node for node in map(self.evidence.project.nodes.__getitem__, node_ids) if node.is_buildable)
        tables = workspace.warehouse.read_tables(nodes)
        return {node_id for node_id, table in tables.items() if isinstance(table, MissingTable)}
