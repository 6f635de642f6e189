"""Every column that holds a policy tag, and where it got it."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.flow import TagFlow, lookup
from gov_assets.lineage.result import Lineage
from gov_assets.model.project import Node, Project
from gov_assets.model.tags import declared_tags, same_tag, tag_label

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
        declared = {path.lower(): tag for path, tag in declared_tags(node).items()} if carried else {}
        for path, tags in carried.items():
            state = self._state(node, path, lookup(declared, path))
            for tag in tags:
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

    def _state(self, node: Node, path: str, declared: str | None) -> TagState:
        if declared and self.flow.ranking.satisfies(declared, self.flow.required(node.id).get(path) or (declared,)):
            return "declared"
        return "missing" if node.is_stored else "carried"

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
