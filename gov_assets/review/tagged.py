"""Every column that holds a policy tag or a mark, and where it got it."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.flow import TagFlow, lookup
from gov_assets.checks.policy_tags.ranking import Tags, by_key
from gov_assets.lineage.result import Lineage
from gov_assets.model.project import Node, Project
from gov_assets.model.tags import mark_key, same_tag, tag_label

# A view or an ephemeral model only carries a tag; a table must declare it.
TagState = Literal["declared", "missing", "carried"]


class Field(Struct, frozen=True):
    node: str
    column: str


class TaggedField(Struct, frozen=True):
    tag: str
    node: str
    column: str
    state: TagState
    # The fields from which it has this tag. Empty where the tag starts.
    inputs: tuple[Field, ...]


class Tagged:
    def __init__(self, project: Project, facts: Facts) -> None:
        self._project = project
        self._names = facts.config.policy_tags
        self._lineage = facts.lineage or Lineage({})
        self.flow = TagFlow(project, facts, self._lineage)

    def fields(self, node_id: str) -> Iterator[TaggedField]:
        node = self._project.nodes[node_id]
        carried = self.flow.carried(node_id)
        declared = {path.lower(): tags for path, tags in self.flow.declared(node_id).items()} if carried else {}
        for path, tags in carried.items():
            own = (*self.flow.declared_on(node_id, path), *(lookup(declared, path) or ()))
            for tag in tags:
                state = self._state(node, path, own, mark_key(tag))
                yield TaggedField(tag_label(tag, self._names), node_id, path, state, self._inputs(node_id, path, tag))

    def chain(self, field: TaggedField) -> tuple[Field, ...]:
        """From where the tag starts to the field itself."""
        chain = [Field(field.node, field.column)]
        inputs = field.inputs
        while origin := next((found for found in inputs if found not in chain), None):
            chain.append(origin)
            above = {other.column.lower(): other for other in self.fields(origin.node) if other.tag == field.tag}
            inputs = found.inputs if (found := lookup(above, origin.column)) else ()
        return tuple(reversed(chain))

    def _state(self, node: Node, path: str, own: Tags, key: str) -> TagState:
        inherited = by_key(self.flow.required(node.id).get(path, ())).get(key, ())
        if key in by_key(own) and not self.flow.ranking.unmet(own, inherited):
            return "declared"
        return "missing" if inherited and self.flow.needs_tags(node) else "carried"

    def _inputs(self, node_id: str, path: str, tag: str) -> tuple[Field, ...]:
        if path not in self.flow.required(node_id):
            return ()
        inputs = []
        for ref in sorted(self._lineage.inputs(node_id).get(path, ())):
            carried = self.flow.carried(ref.node)
            tags = carried.get(ref.path) or lookup({key.lower(): found for key, found in carried.items()}, ref.path)
            if any(same_tag(tag, other) for other in tags or ()):
                inputs.append(Field(*ref))
        return tuple(inputs)
