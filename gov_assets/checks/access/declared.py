"""Who the project says may read: dbt's `grants`, and the `access` section."""

from collections.abc import Iterator, Mapping, Set
from functools import cached_property

from gov_assets.checks.policy_tags.ranking import identity
from gov_assets.model.config import AccessConfig, Config
from gov_assets.model.project import Node, Project, Relation, reachable
from gov_assets.model.readers import Grant, Readers
from gov_assets.model.tags import mark_key, mark_value, tag_label
from gov_assets.warehouses.kinds import kind_of


class Declared:
    def __init__(self, project: Project, config: Config) -> None:
        self._project = project
        self._config = config
        self.kind = kind_of(project.adapter)
        self.rules = self.kind.grants
        section = config.access or AccessConfig()
        self.always = frozenset(map(self.rules.principal, section.always))
        self._by_tag: dict[object, frozenset[str]] = {}
        for name, people in section.tags.items():
            key = identity(config.policy_tags.names.get(name, name).removeprefix("meta."))
            self._by_tag[key] = self._by_tag.get(key, frozenset()) | frozenset(map(self.rules.principal, people))

    @property
    def named(self) -> frozenset[str]:
        """Everybody in the `access` section."""
        return self.always.union(*self._by_tag.values())

    def grants(self, node: Node) -> list[Grant]:
        """Those of its `grants` that let somebody read."""
        return [
            grant
            for privilege, listed in (node.grants.items() if node.is_buildable else ())
            for name in (listed if isinstance(listed, list) else [listed])
            if name
            for grant in self.grant(node, privilege.removeprefix("+"), str(name))
        ]

    def grant(self, node: Node, privilege: str, name: str) -> Iterator[Grant]:
        grantee, columns = self.rules.principal(name), self.rules.columns_opened(privilege)
        if columns != ():
            yield Grant(
                grantee=grantee,
                kind="column" if columns else "table",
                privilege=privilege,
                on=str(node.relation),
                readers=(grantee,),
                columns=columns,
            )

    def readers_of_tag(self, tag: str) -> frozenset[str]:
        """Nobody, if `access.tags` does not list it. A mark is listed by its key, by its value, or as `key=value`."""
        names = (identity(tag.removeprefix("meta.")), mark_value(tag), mark_key(tag))
        return next((self._by_tag[name] for name in names if name in self._by_tag), frozenset())

    def tag_name(self, tag: str) -> str:
        """As `access.tags` would list it."""
        return tag_label(tag, self._config.policy_tags).removeprefix("meta.")

    def groups_of(self, reader: str, roles: Mapping[str, tuple[str, ...]]) -> set[str]:
        """The reader, and every role or group that it is in."""
        return reachable([reader], lambda name: (*roles.get(name, ()), *self.rules.implied(name)))

    def can_use(self, reader: str, grant: Grant) -> bool:
        return any(name in grant.readers for name in (reader, *self.rules.implied(reader)))

    def admitted(self, node: Node, grant: Grant) -> set[str]:
        """Those to whom the node's `grants` give all that this grant gives."""
        return {own.grantee for own in self.grants(node) if own.covers(grant)}

    def outsiders(self, grant: Grant, allowed: Set[str], live: Readers) -> list[str]:
        """Those who can use the grant, and are neither allowed, in a role that is, in `always` nor privileged."""
        admitted = {*allowed, *self.always}
        if grant.is_privileged or grant.grantee in admitted:
            return []
        privileged = {reader for other in live.grants if other.is_privileged for reader in other.readers}
        others = (reader for reader in grant.readers if reader not in privileged)
        return [reader for reader in others if admitted.isdisjoint(self.groups_of(reader, live.roles))]

    def is_through_project(self, grant: Grant) -> bool:
        """A view of the project answers for its own readers, and `meta.authorize` for what that view reads."""
        return any(map(self.node_at, grant.views))

    def node_at(self, relation: Relation) -> Node | None:
        return self._by_relation.get(relation)

    @cached_property
    def _by_relation(self) -> dict[Relation, Node]:
        return {self.kind.relation_of(node): node for node in self._project.nodes.values() if node.is_buildable}
