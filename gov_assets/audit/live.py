"""What the audit reads beyond the facts that the checks judge. It only reads the warehouse's catalog."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field

from gov_assets.audit.unmanaged import read_unmanaged
from gov_assets.checks.access.declared import Declared
from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.flow import tag_flow
from gov_assets.model.errors import GovError
from gov_assets.model.project import Project, Relation
from gov_assets.model.readers import ReadersState
from gov_assets.model.table import TableState
from gov_assets.record.past import Past
from gov_assets.workspace.workspace import Workspace


@dataclass(frozen=True)
class LiveFacts:
    past: Past | None = None
    why_not_asked: str | None = None
    # The models' tables, also those that are missing.
    tables: Mapping[str, TableState] = field(default_factory=dict)
    # Who can read the tables about which no check has asked.
    readers: Mapping[str, ReadersState] = field(default_factory=dict)
    # The tables that no node makes, or why the warehouse did not list them.
    unmanaged: Mapping[Relation, TableState] | str | None = None
    # Whether each model in the scope has a table, if the warehouse listed its tables.
    has_table: Mapping[str, bool] = field(default_factory=dict)


def ask_warehouse(workspace: Workspace, project: Project, facts: Facts, scope: Set[str]) -> LiveFacts:
    if (warehouse := workspace.warehouse) is None:
        return LiveFacts(unmanaged=f"the tables of {project.adapter} cannot be listed")
    nodes, flow = [project.nodes[key] for key in sorted(scope)], tag_flow(project, facts)
    holders = (node for node in nodes if node.is_buildable and flow.carried(node.id))
    tables = warehouse.read_tables(node for node in holders if node.id not in facts.tables)
    readers: Mapping[str, ReadersState] = {}
    if facts.config.access is not None:
        unasked = [node for node in nodes if node.has_table and node.id not in facts.access.readers]
        readers = warehouse.read_readers(unasked, Declared(project, facts.config).named)
    settings = workspace.target.settings
    # A profile may name no schema only where the database has one called `main`.
    default = str(settings.get("schema") or settings.get("dataset") or "main")
    try:
        found, has_table = read_unmanaged(warehouse, project, scope, default)
    except GovError as error:
        return LiveFacts(tables=tables, readers=readers, unmanaged=workspace.dbt.scrubbed(str(error)).rstrip("."))
    return LiveFacts(tables=tables, readers=readers, unmanaged=found, has_table=has_table)
