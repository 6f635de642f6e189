"""Every column that holds a tagged value, or may, and whether the warehouse keeps people from reading it."""

from collections.abc import Iterator, Mapping, Set
from typing import Literal

from msgspec import Struct

from gov_assets.audit.labels import Labels, is_restricted
from gov_assets.checks.facts import Facts
from gov_assets.explain.access.people import People
from gov_assets.explain.flow import COLUMN_NAMES, FlowField
from gov_assets.explain.tagged import Tagged, TaggedField, TagState
from gov_assets.model.finding import Finding, Report
from gov_assets.model.project import Node, Project
from gov_assets.model.readers import Protections
from gov_assets.model.table import LiveTable, MissingTable
from gov_assets.model.tags import mark_key
from gov_assets.warehouses.kinds import kind_of

Protected = Literal["no", "unknown", "yes"]
Answer = tuple[Protected, str]

# The worst first.
_OF_A_VIEW: dict[Protected, str] = {
    "no": "It is a view of a column that is not protected.",
    "unknown": "It is a view of a column that is not known to be protected.",
    "yes": "It is a view, and the protection of the table below it applies.",
}


class Holding(Struct, frozen=True):
    node: str
    # None where any column of the node may hold the value.
    column: str | None
    tag: str
    state: TagState | Literal["declassified", "unknown"]
    protected: Protected
    why: str
    inputs: tuple[FlowField, ...]
    origins: tuple[FlowField, ...]
    # A build would put the value here, and none is known to have done so.
    is_planned: bool = False

    @property
    def is_unprotected(self) -> bool:
        return self.protected == "no" and self.state != "declassified" and not self.is_planned


class Inventory:
    def __init__(
        self,
        project: Project,
        facts: Facts,
        report: Report,
        tags: Tagged,
        labels: Labels,
        people: Mapping[str, People],
        stopped: Set[str],
    ) -> None:
        """`stopped` are the nodes that the next run would hold, or that a past run has stopped."""
        self._stopped = stopped
        self._project = project
        self._facts = facts
        self._tags = tags
        self._labels = labels
        self._people = people
        self._kind = kind_of(project.adapter)
        self._exposed = {
            (item.node, (item.column or "").lower()): item
            for item in (*report.waived, *report.findings)
            if item.code in ("exposed-column", "unenforced-policy-tag")
        }
        self._unapplied: dict[str, dict[str, Finding]] = {}
        self._answers: dict[tuple[str, str, str], Answer] = {}

    def of(self, node: Node) -> Iterator[Holding]:
        for held in self._tags.fields(node.id):
            (protected, why), planned = self._answer(held), self._why_planned(held, node)
            yield Holding(
                node.id,
                held.column,
                held.tag,
                held.state,
                protected,
                planned or why,
                held.inputs,
                held.origins,
                bool(planned),
            )
        for ended in self._tags.declassified(node.id):
            why = f"Declassified: {ended.reason}"
            for tag in ended.tags or ("",):
                yield Holding(node.id, ended.column, tag, "declassified", "no", why, ended.inputs, ended.origins)
        if lost := self._tags.untraced(node.id):
            why = f"Any of its columns may hold the value: {lost.reason.rstrip('.')}."
            for tag in lost.tags or ("",):
                yield Holding(node.id, None, tag, "unknown", "unknown", why, lost.inputs, lost.origins)

    def _why_planned(self, held: TaggedField, node: Node) -> str | None:
        """None if the value is in the live table, or has to be taken to be."""
        table, is_stopped = self._facts.tables.get(node.id), node.id in self._stopped
        if not node.is_buildable or held.column == COLUMN_NAMES or not (is_stopped or held.state == "missing"):
            return None
        copied = f"The value would be {'copied' if held.inputs else 'stored'} here"
        copied += " without its tag" * (held.state == "missing")
        if not isinstance(table, LiveTable | MissingTable):
            unknown = "The warehouse did not say whether an earlier build has copied it."
            return f"{copied}; the build is stopped. {unknown}" if is_stopped and held.state == "missing" else None
        names = [column.name.lower() for column in table.columns] if isinstance(table, LiveTable) else None
        if names is not None and held.column.lower().partition(".")[0] in names:
            return None
        absent = "The table does not exist." if names is None else "The live table has no such column."
        return f"{copied}{'; the build is stopped' if is_stopped else ' by the next build'}. {absent}"

    def _answer(self, held: TaggedField) -> Answer:
        key = held.node, held.column, held.tag
        if key not in self._answers:
            # Views can form a cycle through hidden reads.
            self._answers[key] = "unknown", ""
            self._answers[key] = self._protection(held, self._project.nodes[held.node])
        return self._answers[key]

    def _protection(self, held: TaggedField, node: Node) -> Answer:
        column, table, title = held.column.lower(), self._facts.tables.get(node.id), self._kind.title
        if node.is_ephemeral:
            return "yes", "It is ephemeral, so it has no table to read."
        if held.column == COLUMN_NAMES:
            return "no", "Its columns are named after the values, and no tag can cover a name."
        if exposed := self._exposed.get((node.id, column)) or self._exposed.get((node.id, "")):
            return "no", exposed.message.partition("\n")[0]
        guards = self._facts.access.protections.get(node.id)
        masks = guards.masks if isinstance(guards, Protections) else ()
        if is_restricted(table, column) or any(mask.is_active and mask.column.lower() == column for mask in masks):
            return "yes", f"The column has a policy tag or a mask in {title}."
        if held.state == "missing":
            # A column of that name is live, but the SQL that fills it from a tagged one may never have run.
            if node.id in self._stopped:
                return "no", (
                    "The value would be copied here without its tag; the build is stopped. "
                    "The live table has this column, so an earlier build may have copied it."
                )
            return "no", "The value was copied here without its tag."
        if self._has_checked_readers(held):
            return "yes", "Only those whom access.tags names can read it."
        if not self._tags.flow.needs_tags(node) and held.inputs and self._may_restrict(held):
            below = set(self._below_views(held)) or {"unknown"}
            return next(answer for answer in _OF_A_VIEW.items() if answer[0] in below)
        if not self._may_restrict(held):
            return "no", f"{title} has no policy tags, so whoever can read the table can read the column."
        if node.id not in self._unapplied:
            self._unapplied[node.id] = self._labels.unapplied(node)
        if fault := self._unapplied[node.id].get(column) or self._unapplied[node.id].get(""):
            return "no", fault.message
        knows_tags = isinstance(table, LiveTable) and table.tags is not None
        if knows_tags or (isinstance(guards, Protections) and not guards.hidden_masks):
            return "no", f"The column has no policy tag and no mask in {title}."
        return "unknown", f"It is declared, and {title} has not confirmed that anything protects the column."

    def _may_restrict(self, held: TaggedField) -> bool:
        """A mark may stand for a mask that a hook applies."""
        is_mark = bool(mark_key(self._tags.resource_name(held.tag)))
        return self._kind.has_policy_tags or (is_mark and self._kind.has_grants)

    def _has_checked_readers(self, held: TaggedField) -> bool:
        """Without policy tags, a column's readers are those of its table, and any stray one is a finding."""
        people = self._people.get(held.node)
        is_checked = not self._kind.has_policy_tags and self._facts.config.severity.get("exposed-column") != "off"
        return is_checked and people is not None and people.is_live

    def _below_views(self, held: TaggedField) -> Iterator[Protected]:
        for source in held.inputs:
            for other in (found for found in self._tags.of(source) if found.tag == held.tag):
                if not self._project.nodes[source.node].is_ephemeral:
                    yield self._answer(other)[0]
                elif other.inputs:
                    yield from self._below_views(other)
                else:
                    yield "no"
