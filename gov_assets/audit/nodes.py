"""What the audit says of each node: its owner, its table and who may read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec import Struct

from gov_assets.checks.authorization.access import Authorizer
from gov_assets.dbt.locate import Locator
from gov_assets.explain.access.people import People
from gov_assets.explain.audience import Audiences
from gov_assets.explain.edges import rules_in_words
from gov_assets.explain.who_may_read import WhoMayRead
from gov_assets.model.project import READABLE_KINDS, Node, Project
from gov_assets.report.terminal import full_label


class GraphNode(Struct, frozen=True, kw_only=True):
    id: str
    label: str
    kind: str
    group: str | None
    owner: str | None
    relation: str | None
    description: str
    path: str | None
    rules: tuple[str, ...]
    who_may_read: str
    # Its place in `Audit.audiences`. None for a node that cannot be read.
    audience: int | None
    people: People | None


@dataclass
class NodeDescriber:
    project: Project
    readers: Audiences
    words: WhoMayRead
    authorizer: Authorizer
    locator: Locator
    people: Mapping[str, People]
    # Each distinct list of readers so far, with its number.
    audiences: dict[tuple[str, ...], int] = field(default_factory=dict)

    def graph_node(self, node: Node) -> GraphNode:
        is_readable = node.kind in READABLE_KINDS
        return GraphNode(
            id=node.id,
            label=full_label(self.project, node.id),
            kind=node.kind,
            group=node.group,
            owner=self._owner(node),
            relation=str(node.relation) if node.has_table or node.is_foreign else None,
            description=node.description,
            path=self.locator.shown(node.path),
            rules=rules_in_words(node, self.authorizer, self.readers.upstream_of(node)),
            who_may_read=self.words.of(node),
            audience=self.audiences.setdefault(self.readers.of(node), len(self.audiences)) if is_readable else None,
            people=self.people.get(node.id),
        )

    def _owner(self, node: Node) -> str | None:
        if node.is_foreign:
            return f"the project {node.package}"
        group = self.project.group_of(node)
        names = node.owner or ((group.owner_name or "", *group.owner_emails) if group else ())
        named = ", ".join(name for name in names if name)
        return named or str(node.meta.get("owner") or "") or (group.name if group else None)
