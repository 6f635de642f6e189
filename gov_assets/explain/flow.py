"""Which column's value goes into which. `gov explain` and the audit page both draw their paths from here."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.concealing import Concealer
from gov_assets.checks.policy_tags.flow import TagFlow
from gov_assets.lineage.result import NAMED_BY_PIVOT, FieldRef, Lineage, NodeLineage
from gov_assets.model.project import Project, reachable

# A pivot puts values into the names of a table's columns. This stands for those names.
COLUMN_NAMES = "<column names>"
_UNNAMED = "<unnamed columns>"


class FlowField(Struct, frozen=True, order=True, gc=False):
    node: str
    column: str


class FlowStep(Struct, frozen=True):
    """One field's value goes into another."""

    source: FlowField
    into: FlowField
    # False where it is computed from the source, not copied.
    copied: bool


class FlowGap(Struct, frozen=True, kw_only=True):
    """A place in a node where values cannot be followed."""

    node: str
    reason: str
    # The field that they may end up in. None: any.
    into: FlowField | None = None
    # What may go in: these fields, and any field of these nodes.
    fields: frozenset[FlowField] = frozenset()
    reads: tuple[str, ...] = ()


class ColumnFlow:
    """A column that is named after a tagged value appears under a stand-in, since its name is data."""

    def __init__(self, project: Project, facts: Facts) -> None:
        self._lineage = lineage = facts.lineage or Lineage({})
        self.tags = TagFlow(project, facts, lineage)
        self._concealer = Concealer(project, facts)
        # By node: each field under its own spelling, and in lower case.
        self._fields: dict[str, dict[str, FlowField]] = defaultdict(dict)
        self._inputs: dict[FlowField, dict[FlowField, bool]] = defaultdict(dict)
        self._outputs: dict[FlowField, list[FlowField]] = defaultdict(list)
        # For a field that is read out of a column whose fields are not known, that column.
        self.enclosing: dict[FlowField, FlowField] = {}
        self.gaps: list[FlowGap] = []
        # By node and path: the values that Jinja has fetched into it, or that have become the names of columns.
        self._pasted: dict[str, dict[str, set[FieldRef]]] = defaultdict(lambda: defaultdict(set))
        node_ids = sorted(lineage.scope)
        for node_id in node_ids:
            for path in lineage.inputs(node_id):
                self._add_field(node_id, path)
            for path in (*self.tags.carried(node_id), *self.tags.declassifications(node_id)):
                self.field(node_id, path)
        for node_id in node_ids:
            self._add_steps(node_id)
            self._add_fetched(node_id)
            self.gaps += self._gaps_of(node_id)
        wider = {node_id: self._with_pasted(node_id) for node_id in lineage.scope}
        self._all_tags = TagFlow(project, facts, Lineage(wider, lineage.twins, lineage.traced), keeps_weaker=True)

    def _with_pasted(self, node_id: str) -> NodeLineage:
        traced, pasted = self._lineage.of(node_id), self._pasted.get(node_id, {})
        more = {path: frozenset({*traced.inputs.get(path, ()), *refs}) for path, refs in pasted.items()}
        return replace(traced, inputs={**traced.inputs, **more}) if more else traced

    def tagged_fields(self) -> Iterator[tuple[FlowField, str]]:
        """Each field with each tag whose value it holds, weaker tags included."""
        for node_id in sorted(self._fields):
            for path, field in self._fields[node_id].items() if self._all_tags.carried(node_id) else ():
                yield from ((field, tag) for tag in self._all_tags.tags_of(FieldRef(node_id, path)))

    def field(self, node_id: str, path: str) -> FlowField:
        """In the spelling of the node itself."""
        known = self._fields[node_id]
        if found := known.get(path) or known.get(path.lower()):
            return found
        found, outer = self._add_field(node_id, path), path.lower()
        while "." in outer:
            outer = outer.rpartition(".")[0]
            if outer in known:
                self.enclosing[found] = self.enclosing.get(known[outer], known[outer])
                self._link(known[outer], found, copied=False)
                break
        return found

    def fields(self, node_id: str) -> list[FlowField]:
        return list(dict.fromkeys(self._fields.get(node_id, {}).values()))

    def inputs(self, field: FlowField) -> list[FlowField]:
        return sorted(self._inputs.get(field, ()))

    def outputs(self, field: FlowField) -> list[FlowField]:
        return self._outputs.get(field, [])

    def step(self, source: FlowField, into: FlowField) -> FlowStep:
        return FlowStep(source, into, self._inputs[into][source])

    def above(self, start: Iterable[FlowField]) -> set[FlowField]:
        return reachable(start, lambda field: self._inputs.get(field, ()))

    def below(self, start: Iterable[FlowField]) -> set[FlowField]:
        return reachable(start, self.outputs)

    def gaps_around(self, above: set[FlowField], below: set[FlowField]) -> Mapping[str, str]:
        """By node, why a value may come from more than `above`, or go further than `below`."""
        givers, holders = {field.node for field in above}, {field.node for field in below}
        found: dict[str, str] = {}
        for gap in self.gaps:
            gives = gap.into in above if gap.into else gap.node in givers
            if gives or not gap.fields.isdisjoint(below) or not holders.isdisjoint(gap.reads):
                found.setdefault(gap.node, gap.reason)
        return found

    def _add_field(self, node_id: str, path: str) -> FlowField:
        known = self._fields[node_id]
        known[path] = found = FlowField(node_id, self._concealer.in_text(path))
        known.setdefault(path.lower(), found)
        return found

    def _link(self, source: FlowField, into: FlowField, copied: bool) -> None:
        if source != into and source not in self._inputs[into]:
            self._inputs[into][source] = copied
            self._outputs[source].append(into)

    def _add_steps(self, node_id: str) -> None:
        traced = self._lineage.of(node_id)
        for path, refs in traced.inputs.items():
            into = self.field(node_id, path)
            for ref in sorted(refs):
                source = self.field(*ref)
                self._link(source, into, copied=path not in traced.computed)
                if into.column != path and source.column == into.column:
                    self._link(self.field(ref.node, COLUMN_NAMES), self.field(node_id, COLUMN_NAMES), copied=True)
                    self._pasted[node_id][COLUMN_NAMES].add(FieldRef(ref.node, COLUMN_NAMES))

    def _add_fetched(self, node_id: str) -> None:
        traced = self._lineage.of(node_id)
        pivots = [doubt.fields for doubt in traced.doubts.get("", ()) if doubt.reason == NAMED_BY_PIVOT]
        names = frozenset[FieldRef]().union(*traced.pasted_names.values(), *pivots)
        for path, refs in (*traced.pasted.items(), (COLUMN_NAMES, names)):
            for ref in sorted(refs):
                self._link(self.field(*ref), self.field(node_id, path or _UNNAMED), copied=False)
                self._pasted[node_id][path or _UNNAMED].add(ref)

    def _gaps_of(self, node_id: str) -> Iterator[FlowGap]:
        traced = self._lineage.of(node_id)
        if traced.problem:
            yield FlowGap(node=node_id, reason=self._concealer.in_text(traced.problem), reads=traced.reads)
        for path, doubts in traced.doubts.items():
            for reason, refs in doubts:
                fields, into = frozenset(self.field(*ref) for ref in refs), self.field(node_id, path) if path else None
                yield FlowGap(node=node_id, reason=self._concealer.in_text(reason), into=into, fields=fields)
