"""Where a column's value and tag come from, and where they go."""

from collections.abc import Mapping

from msgspec import Struct

from gov_assets.explain.flow import FlowField, FlowStep
from gov_assets.explain.outlets import Outlet, Outlets
from gov_assets.explain.tagged import Declassified, Tagged, TaggedField, TagState
from gov_assets.model.errors import GovError, suggestion
from gov_assets.model.project import Node
from gov_assets.model.tags import column_path
from gov_assets.model.wording import few


class Tag(Struct, frozen=True):
    tag: str
    state: TagState
    # The first of `chains`.
    chain: tuple[FlowField, ...]
    # From each column where the tag starts to the column itself.
    chains: tuple[tuple[FlowField, ...], ...]


class ColumnStory(Struct, frozen=True, kw_only=True):
    name: str
    tags: tuple[Tag, ...]
    comes_from: tuple[FlowStep, ...]
    flows: tuple[FlowStep, ...]
    # Of every field in the steps: its tags, and the reason where it ends their flow.
    tagged: tuple[TaggedField, ...]
    declassified: tuple[Declassified, ...]
    # By node, why the flow cannot be followed through it.
    unknown: Mapping[str, str]
    # It may hold tags that are not listed, because its node or one above cannot be analysed.
    may_hold: tuple[str, ...] = ()
    outlets: tuple[Outlet, ...] = ()


def explain_column(tags: Tagged, node: Node, name: str, outlets: Outlets | None = None) -> ColumnStory:
    columns = tags.columns
    start = _named_fields(tags, node, name)
    above, below = columns.above(start), columns.below(start)
    involved = above | below
    tagged = [held for field in sorted(involved) for held in tags.of(field)]
    own = [(held, tags.chains(held)) for field in start for held in tags.of(field)]
    ended = (item for node_id in sorted({field.node for field in involved}) for item in tags.declassified(node_id))
    unknown, untraced = columns.gaps_around(above, below), tags.untraced(node.id)
    return ColumnStory(
        name=name if len(start) > 1 else start[0].column,
        tags=tuple(Tag(held.tag, held.state, chains[0], chains) for held, chains in own),
        comes_from=tuple(columns.step(source, field) for field in sorted(above) for source in columns.inputs(field)),
        flows=tuple(columns.step(field, into) for field in sorted(below) for into in columns.outputs(field)),
        tagged=tuple(tagged),
        declassified=tuple(
            item for item in ended if not involved.isdisjoint(tags.parts(FlowField(item.node, item.column)))
        ),
        unknown=unknown,
        may_hold=untraced.tags if untraced and columns.gaps_around(above, set()) else (),
        outlets=tuple(outlets.of(below)) if outlets else (),
    )


def _named_fields(tags: Tagged, node: Node, name: str) -> list[FlowField]:
    """The field of that name, with the fields inside it."""
    if found := tags.parts(FlowField(node.id, name)):
        return found
    declared = {path.lower(): path for path in map(column_path, node.columns)}
    if name.lower() in declared:
        return [FlowField(node.id, declared[name.lower()])]
    spelled = declared | {field.column.lower(): field.column for field in tags.columns.fields(node.id)}
    hint = suggestion(name, spelled) or (f" It has {few(spelled.values(), 10)}." if spelled else "")
    raise GovError(f"{node.label} has no column '{name}' in its SQL or YAML.{hint}")
