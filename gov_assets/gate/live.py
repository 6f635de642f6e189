"""Reading tables from the warehouse, and putting back tags that they have lost."""

from collections.abc import Iterable

from msgspec.structs import replace

from gov_assets.checks.authorization import destination
from gov_assets.checks.contract import drift as contract
from gov_assets.checks.facts import Facts
from gov_assets.gate.workspace import Workspace
from gov_assets.model.errors import GovError
from gov_assets.model.finding import Finding, finding
from gov_assets.model.project import Node, Project
from gov_assets.model.table import LiveTable, MissingTable, TableState, UnreadableTable
from gov_assets.model.tags import declared_tags, tag_key, tag_label
from gov_assets.warehouses.base import Warehouse


class LiveTables:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._asked: set[str] = set()
        self.tables: dict[str, TableState] = {}
        self.repairs: list[Finding] = []

    def read(self, project: Project, node_ids: Iterable[str], may_be_missing: bool = False) -> None:
        """Each table is read once. A model that was held or failed may never have had one."""
        nodes = [project.nodes[node_id] for node_id in sorted(set(node_ids) - self._asked)]
        nodes = [node for node in nodes if node.kind == "source" or (node.is_buildable and node.columns)]
        self._asked.update(node.id for node in nodes)
        warehouse = self._workspace.warehouse if nodes else None
        if warehouse is None:
            return
        found = warehouse.read_tables(nodes)
        if found and all(isinstance(table, UnreadableTable) for table in found.values()):
            self._workspace.require_connection()
        if self._workspace.config.policy_tags.repair and warehouse.has_policy_tags:
            found |= warehouse.read_tables(self._repair(project, found, warehouse))
        missing = [node for node in nodes if isinstance(found.get(node.id), MissingTable)]
        if may_be_missing:
            found = {node_id: table for node_id, table in found.items() if not isinstance(table, MissingTable)}
        elif self._workspace.defer:
            found |= warehouse.read_tables(filter(None, map(_in_production, missing)))
        self.tables |= found

    def _repair(self, project: Project, found: dict[str, TableState], warehouse: Warehouse) -> list[Node]:
        config = self._workspace.config
        # A repair is a write, so it stays inside the target's destinations too.
        facts = Facts(found.keys(), config, target=self._workspace.target.name)
        misplaced = {item.node for item in destination.check(project, facts) if isinstance(item, Finding)}
        repaired = []
        for node_id, table in found.items():
            node = project.nodes[node_id]
            if not isinstance(table, LiveTable) or not node.is_stored or node_id in misplaced:
                continue
            live = {path.casefold() for path in table.tags or {}}
            lost = {
                path: tag for path, tag in declared_tags(node).items() if path.casefold() not in live and tag_key(tag)
            }
            try:
                restored = warehouse.restore_tags(node, lost) if lost else ()
            except GovError as error:
                # The drift itself is found in the table, which stays as it was read.
                message = f"The tags of {node.label} could not be put back: {error}"
                self.repairs.append(
                    finding("policy-tag-drift", node_id, message, "check the IAM roles of this target.")
                )
                continue
            repaired += [node] if restored else []
            by_path = {path.casefold(): tag for path, tag in lost.items()}
            for path in restored:
                label = tag_label(by_path[path.casefold()], config.policy_tags)
                message = f"{node.label}.{path} had lost its tag {label}, which was put back."
                remedy = "find out what removed it: the column was unprotected until now."
                self.repairs.append(
                    finding("repaired-policy-tag", node_id, message, remedy, severity="warn", column=path)
                )
        return repaired


def drifted_increments(workspace: Workspace, project: Project, node_ids: Iterable[str]) -> set[str]:
    """Promised incremental tables that differ from their YAML now. Adding rows may not cure that."""
    nodes = map(project.nodes.__getitem__, () if workspace.full_refresh else node_ids)
    kept = [node for node in nodes if node.materialized == "incremental" and contract.is_promised(node)]
    tables = workspace.warehouse.read_tables(kept) if kept and workspace.warehouse else {}
    tables = {node_id: table for node_id, table in tables.items() if isinstance(table, LiveTable)}
    found = contract.check(project, Facts(tables.keys(), tables=tables))
    return {item.node for item in found if isinstance(item, Finding) and item.severity == "error"}


def _in_production(node: Node) -> Node | None:
    place = node.deferred_relation
    return replace(node, database=place.database, schema=place.schema, alias=place.table) if place else None
