"""The facts for a review, with the warehouse's answers where it gives any."""

from collections.abc import Sequence, Set
from dataclasses import replace

from gov_assets.checks.catalog import ALL_WORDS
from gov_assets.checks.facts import Facts
from gov_assets.engine.inspection import gather_facts
from gov_assets.engine.renderers import GovDbtRenderer
from gov_assets.gate import freshness
from gov_assets.model.errors import GovError
from gov_assets.model.project import Project
from gov_assets.model.table import MissingTable
from gov_assets.workspace.workspace import Workspace, require_connection


def gather_for_review(
    workspace: Workspace, select: Sequence[str] = (), only: Set[str] = ALL_WORDS
) -> tuple[Project, Facts, str | None]:
    """The last is why the warehouse was not asked, if it was not."""
    why_not = _why_not_asked(workspace)
    if why_not:
        # Its Jinja could not be compiled online either.
        workspace = workspace.reloaded(offline=True)
    live = workspace.warehouse is not None
    project, facts = gather_facts(workspace, select=select, only=only, live=live, may_repair=False)
    # A model that has not been built yet is not at fault.
    tables = {
        node_id: table
        for node_id, table in facts.tables.items()
        if project.nodes[node_id].kind == "source" or not isinstance(table, MissingTable)
    }
    # Offline, Jinja may fail only for want of the warehouse.
    return project, replace(facts, tables=tables, broken={} if why_not else facts.broken), why_not


def with_freshness(workspace: Workspace, project: Project, facts: Facts) -> Facts:
    sources = freshness.with_thresholds(project, facts.scope)
    if any("on-run-start" in hook.tags for hook in project.of_kind("operation")):
        # A build measures after its hooks, which may make these tables.
        sources = {node_id for node_id in sources if not isinstance(facts.tables.get(node_id), MissingTable)}
    return replace(facts, freshness=freshness.measure(GovDbtRenderer(workspace, project).measure, project, sources))


def _why_not_asked(workspace: Workspace) -> str | None:
    if workspace.offline:
        return "--offline opens no connection"
    # A project that does not parse is an error, and no trouble with the warehouse.
    workspace.parse()
    try:
        require_connection(workspace.warehouse, workspace.target.name)
    except GovError as error:
        return workspace.dbt.scrubbed(str(error)).rstrip(".")
    return None
