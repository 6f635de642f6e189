"""The project and its facts without a build, as `gov check` and the review commands see them."""

import re
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import TYPE_CHECKING

from gov_assets.checks.catalog import ALL_WORDS, chosen
from gov_assets.checks.check import Need
from gov_assets.checks.facts import Facts
from gov_assets.dbt.manifest import read_manifest
from gov_assets.dbt.profile import dbt_variable
from gov_assets.gate.gather import Gatherer
from gov_assets.gate.plan import RunOrder, gated_models
from gov_assets.gate.repair import repair
from gov_assets.lineage.names import TableIndex
from gov_assets.lineage.statements import literal_reads
from gov_assets.model.config import Config
from gov_assets.model.errors import GovError
from gov_assets.model.graph import Graph
from gov_assets.model.project import Project
from gov_assets.model.table import TableState
from gov_assets.rendering.renderer import ManifestRenderer, SqlRenderer
from gov_assets.warehouses.kinds import KINDS
from gov_assets.workspace.workspace import Workspace

if TYPE_CHECKING:
    from gov_assets.publish.outlook import Outlook


def gather_facts(
    workspace: Workspace,
    *,
    select: Sequence[str] = (),
    only: Set[str] = ALL_WORDS,
    manifest: Path | None = None,
    catalog: Path | None = None,
    live: bool = False,
    trusting: bool = False,
    may_repair: bool = True,
) -> tuple[Project, Facts]:
    """With `manifest`, dbt is not run, and the warehouse is asked only if `live`.

    `trusting` also sends the queries that read what their model may not, for a project that has no rules yet.
    """
    checks = chosen(only, workspace.config, has_state=bool(workspace.state_path), is_run=False)
    needs = {need for check in checks for need in check.needs}
    if live and workspace.offline:
        raise GovError("--live reads the warehouse, and --offline opens no connection. Leave one out.")
    renderer: SqlRenderer
    if manifest:
        project = read_manifest(manifest, workspace.found_root, columns=Need.COLUMNS in needs)
        target = workspace.target.name if live else _likely_target(workspace, project)
        renderer = ManifestRenderer(project, workspace.variables)
    else:
        from gov_assets.engine.renderers import GovDbtRenderer

        parsed = None if workspace.offline else workspace.parse()
        renderer = asking = GovDbtRenderer(workspace, parsed, trusting)
        project, target = (parsed, workspace.resolved_target_name) if parsed else asking.parse_offline()
    if live and workspace.warehouse is None:
        readable = " and ".join(kind.title for kind in KINDS if kind.open)
        raise GovError(f"--live reads {readable}. For {workspace.target.adapter}, pass --catalog.")
    setup = workspace.setup(project, target, workspace.warehouse if live else None)
    gatherer = Gatherer(project, setup, renderer, _catalog(catalog, project))
    if Need.TAGS in needs:
        gatherer.read_dropped_tags()
    selected, readers = _selection(workspace, project, select, offline=manifest is not None)
    scope = gatherer.graph.above(selected)
    if Need.SQL in needs:
        traced = scope if Need.COLUMNS in needs or not manifest else _with_code(gatherer.graph, scope)
        gatherer.render(traced | readers)
        scope |= gatherer.gather(traced)
        gatherer.trace(readers)
        gatherer.save_cache()
        repair(gatherer, scope if may_repair else ())
    broken = {key: text for key, text in gatherer.errors.items() if project.nodes[key].kind in ("model", "snapshot")}
    gatherer.read_live(scope, needs)
    if only == ALL_WORDS:
        outlook = outlook_of(gatherer.graph, gatherer.index, workspace.config)
        obstacle = None if manifest else asking.obstacle
        gatherer.events.extend(outlook.not_entered(obstacle, scope) if obstacle else outlook.findings(scope))
    return gatherer.project, gatherer.facts(scope, readers=readers - scope, broken=broken)


def outlook_of(graph: Graph, index: TableIndex, config: Config) -> "Outlook":
    """How the models would be published by a run that selects all their error tests."""
    # Here, so that a check of authorization alone does not pay for sqlglot.
    from gov_assets.publish.outlook import Outlook

    gated = gated_models(graph, lambda node: literal_reads(node, index))
    tests = (graph.project.nodes[key] for key in gated)
    return Outlook(RunOrder(graph, {n.id: gated[n.id] for n in tests if n.test and n.test.severity == "error"}), config)


def _catalog(path: Path | None, project: Project) -> Mapping[str, TableState]:
    if path is None:
        return {}
    from gov_assets.warehouses.catalog import read_catalog

    tables = read_catalog(path)
    if tables and tables.keys().isdisjoint(project.nodes):
        raise GovError(f"{path} is no catalog of the project {project.name}.")
    return tables


def _likely_target(workspace: Workspace, project: Project) -> str | None:
    """A manifest does not say which target it is of. Unless one is named, it is the one that dbt would have taken."""
    named = workspace.target_name or dbt_variable("TARGET")
    if named or not (project.root and workspace.config.destinations):
        return named
    try:
        return workspace.target.name
    except GovError:
        return None


def _with_code(graph: Graph, scope: set[str]) -> set[str]:
    """The part of the scope that can hide a read, which is little of a parsed manifest."""
    nodes = map(graph.project.nodes.__getitem__, scope)
    return graph.project.with_ancestors(n.id for n in nodes if n.compiled_sql or n.raw_hooks or graph.twins(n.id))


def _selection(
    workspace: Workspace, project: Project, selectors: Sequence[str], offline: bool
) -> tuple[set[str], set[str]]:
    """The selected nodes, and all that may read them: a tightened rule puts its readers at fault."""
    if not selectors:
        return set(project.nodes), set()
    from gov_assets.workspace.selection import choose

    selected = choose(workspace, project, selectors, offline)
    tables = {project.nodes[node_id].relation.table.lower() for node_id in selected}
    twins = [source.id for source in project.of_kind("source") if source.relation.table.lower() in tables]
    readers = {child for node_id in (*selected, *twins) for child in project.children[node_id]}
    for node in project.of_kind("model", "snapshot"):
        if not tables.isdisjoint(
            re.findall(r"\w+", " ".join([node.compiled_sql or node.raw_sql, *node.raw_hooks]).lower())
        ):
            readers.add(node.id)
    return selected, readers
