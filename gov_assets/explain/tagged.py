"""Every column that holds a policy tag or a mark, and where it got it."""

from collections import defaultdict, deque
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import Literal

from msgspec import Struct

from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.blind_spots import BlindSpots
from gov_assets.checks.policy_tags.flow import lookup
from gov_assets.checks.policy_tags.ranking import by_key, identity
from gov_assets.explain.flow import COLUMN_NAMES, ColumnFlow, FlowField, FlowGap
from gov_assets.model.project import READABLE_KINDS, Project, reachable
from gov_assets.model.tags import mark_key, tag_label

# A view or an ephemeral model only carries a tag; a table must declare it.
TagState = Literal["declared", "missing", "carried"]


class TaggedField(Struct, frozen=True):
    tag: str
    node: str
    column: str
    state: TagState
    # The fields from which it has this tag. Empty where the tag starts.
    inputs: tuple[FlowField, ...]
    # Every field at which the tag starts on its way here.
    origins: tuple[FlowField, ...]


class Declassified(Struct, frozen=True):
    node: str
    column: str
    reason: str
    # The tags that end here, the fields that bring them, and where they start.
    tags: tuple[str, ...]
    inputs: tuple[FlowField, ...]
    origins: tuple[FlowField, ...]


class Untraced(Struct, frozen=True):
    """A node of which any column may hold a tagged value."""

    node: str
    reason: str
    tags: tuple[str, ...]
    # The tagged fields that may go in, and where their tags start.
    inputs: tuple[FlowField, ...]
    origins: tuple[FlowField, ...]


class Tagged:
    """Describes what `TagFlow` has worked out: where each tag starts, and by which fields it comes."""

    def __init__(self, project: Project, facts: Facts) -> None:
        self._project = project
        self._facts = facts
        self.columns = ColumnFlow(project, facts)
        self.flow = self.columns.tags
        # By each tag's name, the fields that hold it, and the tag itself.
        self._holders: dict[str, set[FlowField]] = defaultdict(set)
        self._tags: dict[str, str] = {}
        self._held: dict[FlowField, list[str]] = defaultdict(list)
        self._origins: dict[tuple[FlowField, str], list[FlowField]] = defaultdict(list)
        self._ended = {
            node_id: {path.lower(): why for path, why in ended.items()}
            for node_id in (facts.lineage.scope if facts.lineage else ())
            if (ended := self.flow.declassifications(node_id))
        }
        self._find_origins()

    def _find_origins(self) -> None:
        names: dict[object, str] = {}
        for field, tag in self.columns.tagged_fields():
            name = names.setdefault(identity(tag), tag_label(tag, self._facts.config.policy_tags))
            self._tags[name] = tag
            self._holders[name].add(field)
        for name, holders in sorted(self._holders.items()):
            for field in sorted(holders):
                self._held[field].append(name)
                for reached in () if self._inputs(field, name) else reachable([field], self._takers):
                    self._origins[reached, name].append(field)

    def _takers(self, field: FlowField) -> Iterator[FlowField]:
        for into in self.columns.outputs(field):
            if self._project.nodes[into.node].kind in READABLE_KINDS and not self._why_ended(into):
                yield into

    def _why_ended(self, field: FlowField) -> str | None:
        return lookup(self._ended[field.node], field.column) if field.node in self._ended else None

    def _inputs(self, field: FlowField, tag: str) -> tuple[FlowField, ...]:
        inputs = () if self._why_ended(field) else self.columns.inputs(field)
        return tuple(source for source in inputs if source in self._holders[tag])

    def givers(self, field: FlowField) -> set[FlowField]:
        """The field, and every field from which it has a tag."""
        return reachable([field], lambda at: (f for tag in self._held.get(at, ()) for f in self._inputs(at, tag)))

    def resource_name(self, tag: str) -> str:
        return self._tags[tag]

    def fields(self, node_id: str) -> Iterator[TaggedField]:
        for field in self.columns.fields(node_id):
            yield from self.of(field)

    def of(self, field: FlowField) -> Iterator[TaggedField]:
        for tag in self._held.get(field, ()):
            origins = tuple(self._origins.get((field, tag), [field]))
            yield TaggedField(tag, field.node, field.column, self._state(field, tag), self._inputs(field, tag), origins)

    def chains(self, field: TaggedField) -> tuple[tuple[FlowField, ...], ...]:
        """From each origin, the shortest way to the field itself."""
        end = FlowField(field.node, field.column)
        onward, pending = {end: end}, deque([end])
        while pending:
            for source in self._inputs(current := pending.popleft(), field.tag):
                if source not in onward:
                    onward[source] = current
                    pending.append(source)
        ways = [[origin] for origin in field.origins]
        for way in ways:
            while way[-1] != end:
                way.append(onward[way[-1]])
        return tuple(map(tuple, ways))

    def declassified(self, node_id: str) -> Iterator[Declassified]:
        for path, reason in self.flow.declassifications(node_id).items():
            field = self.columns.field(node_id, path)
            sources = [source for part in self.parts(field) for source in self.columns.inputs(part)]
            yield Declassified(node_id, field.column, reason, *self._brought_by(sources))

    def parts(self, field: FlowField) -> list[FlowField]:
        """The field, and the fields inside it."""
        name = field.column.lower()
        return [other for other in self.columns.fields(field.node) if f"{other.column.lower()}.".startswith(f"{name}.")]

    def untraced(self, node_id: str) -> Untraced | None:
        origin, node = self._blind.origin(node_id), self._project.nodes[node_id]
        if origin is None:
            return None
        reason = self._facts.why_no_sql.get(node_id) or self.flow.why_unresolved(node) if origin == node_id else None
        blind = reachable([node_id], lambda key: self._blind.above(self._project.nodes[key]))
        gaps = [gap for key in blind for gap in self._gaps.get(key, ())]
        taken = [field for gap in gaps for field in chain(gap.fields, *map(self.columns.fields, gap.reads))]
        reason = reason or f"it takes values from {self._project.label(origin)}, whose columns cannot be followed"
        return Untraced(node_id, reason, *self._brought_by(taken))

    @cached_property
    def _blind(self) -> BlindSpots:
        blind = BlindSpots(self._project, self._facts, self.flow)
        blind.catch_up()
        return blind

    @cached_property
    def _gaps(self) -> dict[str, list[FlowGap]]:
        gaps = defaultdict(list)
        for gap in self.columns.gaps:
            gaps[gap.node].append(gap)
        return gaps

    def _brought_by(
        self, fields: list[FlowField]
    ) -> tuple[tuple[str, ...], tuple[FlowField, ...], tuple[FlowField, ...]]:
        """Their tags, those of them that have any, and where the tags start."""
        held = [(field, tag) for field in fields for tag in self._held.get(field, ())]
        origins = {origin for key in held for origin in self._origins.get(key, key[:1])}
        tags, holders = {tag for _, tag in held}, {field for field, _ in held}
        return tuple(sorted(tags)), tuple(sorted(holders)), tuple(sorted(origins))

    def _state(self, field: FlowField, name: str) -> TagState:
        if field.column == COLUMN_NAMES:
            return "missing"
        node, tag, flow = self._project.nodes[field.node], self._tags[name], self.flow
        declared = {path.lower(): tags for path, tags in flow.declared(node.id).items()}
        own = (*flow.declared_on(node.id, field.column), *(lookup(declared, field.column) or ()))
        whole = self.columns.enclosing.get(field, field)
        inherited = by_key(flow.required(node.id).get(whole.column, ())).get(mark_key(tag), ())
        inherited = inherited or ((tag,) if self._inputs(whole, name) else ())
        if mark_key(tag) in by_key(own) and not flow.ranking.unmet(own, inherited):
            return "declared"
        return "missing" if inherited and flow.needs_tags(node) else "carried"
