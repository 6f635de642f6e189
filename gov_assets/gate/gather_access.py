"""Asks the warehouse what protects each table, and with an `access` section also who can read it."""

from collections.abc import Iterable, Set

from msgspec.structs import replace

from gov_assets.checks.access.columns import TaggedColumns
from gov_assets.checks.access.declared import Declared
from gov_assets.checks.access.masks import outlasts_rebuild, sets_masks
from gov_assets.checks.facts import Facts
from gov_assets.model.project import Node, Project
from gov_assets.model.readers import Protections
from gov_assets.model.table import MissingTable
from gov_assets.warehouses.base import Warehouse


class AccessGatherer:
    """It fills `facts.access`. Each method that reads returns the nodes whose facts have changed."""

    def __init__(self, project: Project, facts: Facts, warehouse: Warehouse) -> None:
        self._project = project
        self._live = facts.access
        self._warehouse = warehouse
        self._columns = TaggedColumns(project, facts)
        self._declared = Declared(project, facts.config)
        self._kind = self._declared.kind
        self._has_access_section = facts.config.access is not None

    def has_news_at_start(self, node_id: str) -> bool:
        """Whether the node's verdict may depend on its hooks, which are known when its turn comes."""
        return self._has_access_section or self._had_protections(node_id)

    def _had_protections(self, node_id: str) -> bool:
        old = self._live.old_protections.get(node_id)
        return isinstance(old, Protections) and bool(old.row_policies or old.masks)

    def read_tags(self, node_ids: Set[str]) -> set[str]:
        if not self._has_access_section:
            return set()
        nodes = [node for node in self._tables(node_ids) if self._columns.policy_tags(node)]
        if tags := self._new_tags(nodes):
            self._live.tags.update(self._warehouse.read_tags(sorted(tags)))
        return {node.id for node in nodes}

    def read_before_rebuild(self, node_ids: Set[str]) -> set[str]:
        """What a build of these would drop, and whom it would let in."""
        nodes = [node for node in self._tables(node_ids) if node.is_buildable]
        self._live.old_protections.update(self._warehouse.read_protections(nodes))
        if not self._has_access_section:
            return {node.id for node in nodes if not isinstance(self._live.old_protections.get(node.id), MissingTable)}
        is_guarded = self._columns.flow.has_tags or any(map(self._columns.masks, nodes))
        if nodes and is_guarded and self._kind.grants.has_default_readers:
            self._live.default_readers.update(self._warehouse.read_default_readers(nodes, self._named(nodes)))
        return {node.id for node in nodes} | self.read_tags(node_ids)

    def read_standing(self, node_ids: Set[str], changed: Set[str] = frozenset()) -> set[str]:
        """For tables that are not about to be rebuilt. One that has `changed` may have come to hold a tag."""
        return self._read(node_ids - self._live.standing | node_ids & changed, are_rebuilt=False)

    def read_rebuilt(self, node_id: str) -> set[str]:
        self._live.protections.pop(node_id, None)
        return self._read({node_id}, are_rebuilt=True)

    def read_candidate(self, stand_in: Node) -> set[str]:
        """The masks that come with the live table's place are not on its candidate, and count all the same."""
        has_masks = self._has_access_section and self._columns.masks(stand_in) and sets_masks(stand_in)
        if not (has_masks or self._had_protections(stand_in.id)):
            return set()
        old = self._live.old_protections.get(stand_in.id)
        new = self._warehouse.read_protections([stand_in])[stand_in.id]
        if isinstance(new, Protections) and isinstance(old, Protections):
            new = replace(new, masks=(*new.masks, *(mask for mask in old.masks if outlasts_rebuild(mask, stand_in))))
        self._live.protections[stand_in.id] = new
        return {stand_in.id}

    def _read(self, node_ids: Set[str], are_rebuilt: bool) -> set[str]:
        live, columns, warehouse, nodes = self._live, self._columns, self._warehouse, self._tables(node_ids)

        def needs_protections(node: Node) -> bool:
            has_masks = self._has_access_section and bool(columns.masks(node))
            return has_masks or (are_rebuilt and self._had_protections(node.id))

        if wanted := [node for node in nodes if node.id not in live.protections and needs_protections(node)]:
            live.protections.update(warehouse.read_protections(wanted))
        if not self._has_access_section:
            return {node.id for node in wanted}
        if wanted := [node for node in nodes if node.id not in live.readers and columns.needs_readers(node)]:
            live.readers.update(warehouse.read_readers(wanted, self._named(wanted)))
        datasets = {self._kind.relation_of(node)[:2] for node in nodes if self._kind.grants.has_authorized_views}
        if datasets := datasets - live.authorized.keys():
            live.authorized.update(warehouse.read_authorized(datasets))
        if tags := self._new_tags(nodes):
            live.tags.update(warehouse.read_tags(sorted(tags)))
        live.standing.update(node.id for node in nodes)
        return {node.id for node in nodes}

    def _tables(self, node_ids: Set[str]) -> list[Node]:
        return [node for node in map(self._project.nodes.__getitem__, sorted(node_ids)) if node.has_table]

    def _new_tags(self, nodes: Iterable[Node]) -> set[str]:
        return {tag for node in nodes for tag in self._columns.policy_tags(node).values()} - self._live.tags.keys()

    def _named(self, nodes: Iterable[Node]) -> Set[str]:
        return self._declared.named | {grant.grantee for node in nodes for grant in self._declared.grants(node)}
