"""Where a column's value and tag come from, and where they go."""

from collections import defaultdict
from collections.abc import Mapping

from msgspec import Struct

from gov_assets.checks.facts import Facts
from gov_assets.lineage.result import FieldRef, Lineage
from gov_assets.model.errors import GovError, suggestion
from gov_assets.model.project import Node, Project, reachable
from gov_assets.model.tags import column_path
from gov_assets.model.wording import few
from gov_assets.review.tagged import Field, Tagged, TaggedField, TagState


class Step(Struct, frozen=True):
    """One field's value goes into another."""

    source: Field
    into: Field
    # False where it is computed from the source, not copied.
    copied: bool


class Tag(Struct, frozen=True):
    tag: str
    state: TagState
    # From where the tag starts to the column itself.
    chain: tuple[Field, ...]


class Declassified(Struct, frozen=True):
    node: str
    column: str
    reason: str


class ColumnStory(Struct, frozen=True, kw_only=True):
    name: str
    tags: tuple[Tag, ...]
    comes_from: tuple[Step, ...]
    flows: tuple[Step, ...]
    # Of every field in the steps: its tags, and the reason where it ends their flow.
    tagged: tuple[TaggedField, ...]
    declassified: tuple[Declassified, ...]
    # By node, why the flow cannot be followed through it.
    unknown: Mapping[str, str]


def explain_column(project: Project, facts: Facts, node: Node, name: str) -> ColumnStory:
    lineage = facts.lineage or Lineage({})
    outputs: dict[FieldRef, list[FieldRef]] = defaultdict(list)
    for node_id in sorted(lineage.scope):
        for path, inputs in lineage.inputs(node_id).items():
            for field in inputs:
                outputs[field].append(FieldRef(node_id, path))
    known = [*(field.path for field in outputs if field.node == node.id), *lineage.inputs(node.id)]
    start = [FieldRef(node.id, path) for path in _matching_paths(node, name, known)]

    def inputs_of(field: FieldRef) -> list[FieldRef]:
        return sorted(lineage.inputs(field.node).get(field.path, ()))

    def step(source: FieldRef, into: FieldRef) -> Step:
        return Step(Field(*source), Field(*into), lineage.copies(into.node).get(into.path) == source)

    above, below = reachable(start, inputs_of), reachable(start, lambda field: outputs.get(field, ()))
    involved = {Field(field.node, field.path.lower()) for field in above | below}
    nodes = sorted({field.node for field in involved})
    tags = Tagged(project, facts)
    tagged = [
        field
        for node_id in nodes
        for field in tags.fields(node_id)
        if Field(field.node, field.column.lower()) in involved
    ]
    own = {field.path.lower() for field in start}
    return ColumnStory(
        name=name if len(start) > 1 else start[0].path,
        tags=tuple(
            Tag(field.tag, field.state, tags.chain(field))
            for field in tagged
            if field.node == node.id and field.column.lower() in own
        ),
        comes_from=tuple(step(source, field) for field in sorted(above) for source in inputs_of(field)),
        flows=tuple(step(field, into) for field in sorted(below) for into in outputs.get(field, ())),
        tagged=tuple(tagged),
        declassified=tuple(
            Declassified(node_id, column, reason)
            for node_id in nodes
            for column, reason in tags.flow.declassifications(node_id).items()
            if Field(node_id, column.lower()) in involved
        ),
        unknown=_unknown(lineage, node, below),
    )


def _matching_paths(node: Node, name: str, traced: list[str]) -> list[str]:
    """The field of that name, or the leaves of a struct."""
    spelled = {path.lower(): path for path in (*map(column_path, node.columns), *traced)}
    leaves = [path for folded, path in spelled.items() if folded.startswith(f"{name.lower()}.")]
    if not leaves and name.lower() not in spelled:
        hint = suggestion(name, spelled) or (f" It has {few(spelled.values(), 10)}." if spelled else "")
        raise GovError(f"{node.label} has no column '{name}' in its SQL or YAML.{hint}")
    return leaves or [spelled[name.lower()]]


def _unknown(lineage: Lineage, node: Node, reached: set[FieldRef]) -> dict[str, str]:
    holders = {field.node for field in reached}
    unknown = {}
    for node_id in sorted(lineage.scope):
        doubts = (doubt for doubts in lineage.doubts(node_id).values() for doubt in doubts)
        reason = next((doubt.reason for doubt in doubts if doubt.fields & reached), None)
        if node_id == node.id or not holders.isdisjoint(lineage.reads(node_id)):
            reason = lineage.problem(node_id) or reason
        if reason:
            unknown[node_id] = reason
    return unknown
