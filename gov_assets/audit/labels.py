"""Safeguards that would work as they are declared, and that the project's present faults have made labels."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gov_assets.checks.facts import Facts
from gov_assets.checks.ignored_keys import misplaced_tags
from gov_assets.checks.policy_tags.application import unapplied_tags
from gov_assets.checks.policy_tags.flow import lookup
from gov_assets.checks.project_rules.safeguards import Safeguard
from gov_assets.explain.tagged import Tagged
from gov_assets.model.finding import Finding, Report, Waived
from gov_assets.model.project import Node, Project
from gov_assets.model.table import LiveTable, TableState
from gov_assets.model.tags import declared_tags
from gov_assets.model.wording import count, few
from gov_assets.report.wording import waived_because
from gov_assets.warehouses.kinds import kind_of

_END_THE_EXCEPTION = "Correct the fault, then remove its waiver or run `gov adopt --prune --write`."
# The code by which a kind of safeguard is broken.
_CODES = {"freshness": "stale-source", "column types": "contract-drift"}


class Labels:
    def __init__(self, project: Project, facts: Facts, report: Report, tags: Tagged) -> None:
        self._project = project
        self._facts = facts
        self._tags = tags
        self._waived: dict[tuple[str, str], list[Waived]] = defaultdict(list)
        # By each field that holds a tag, the untagged copies of it that are let through.
        self._copies: dict[tuple[str, str], list[Waived]] = defaultdict(list)
        self._unenforced = {
            (item.node, (item.column or "").lower()): item
            for item in (*report.findings, *report.waived)
            if item.code == "unenforced-policy-tag"
        }
        for item in report.waived:
            is_read = item.code in ("unauthorized-reference", "hidden-reference") and item.severity == "error"
            self._waived[("read", item.related or "") if is_read else (item.code, item.node)].append(item)
            if item.code == "missing-policy-tag" and item.column:
                for field in tags.givers(tags.columns.field(item.node, item.column)):
                    self._copies[field.node, field.column.lower()].append(item)

    def unapplied(self, node: Node) -> dict[str, Finding]:
        """By column in lower case, whatever severity the fault is given. No name stands for all its columns."""
        found = list(misplaced_tags(node, self._facts.config.policy_tags.from_meta))
        # Where the warehouse has no tags, one still flows, unless it stands where dbt does not read it.
        if kind_of(self._project.adapter).has_policy_tags:
            found += unapplied_tags(node, self._facts, self._tags.flow, may_inherit_more=False)
        return {(item.column or "").lower(): item for item in found}

    def as_they_are(self, node: Node, declared: Sequence[Safeguard]) -> Iterator[Safeguard]:
        unapplied = self.unapplied(node)
        for item in declared:
            yield self._tag(item, node, unapplied) if item.kind == "policy tag" else self._other(item, node)
        listed = {column.lower() for column in declared_tags(node)}
        for key, fault in unapplied.items():
            if key and key not in listed:
                item = Safeguard(kind="policy tag", node=node.id, name="misplaced", outcome="nothing", detail="")
                yield self._never_applied(replace(item, column=fault.column), fault)

    def _tag(self, item: Safeguard, node: Node, unapplied: dict[str, Finding]) -> Safeguard:
        column, table = (item.column or "").lower(), self._facts.tables.get(node.id)
        if fault := unapplied.get(column) or unapplied.get("") or self._unenforced.get((node.id, column)):
            return self._never_applied(item, fault)
        is_read = node.kind == "source" and isinstance(table, LiveTable) and table.tags is not None
        if is_read and not is_restricted(table, column):
            why = "dbt never tags a source, and the column has no tag in the warehouse."
            return _label(item, why, "Set the tag on the source's table in the warehouse.")
        if copies := self._copies.get((node.id, column)):
            names = few(f"{self._project.label(copy.node)}.{copy.column}" for copy in copies)
            why = f"The value is copied without its tag to {names}, and that is let through: {_reasons(copies)}."
            return _label(item, f"{why} A new untagged copy is still found.", _END_THE_EXCEPTION)
        return item

    def _never_applied(self, item: Safeguard, fault: Finding) -> Safeguard:
        waived = [w for w in self._waived.get((fault.code, fault.node), ()) if w.identity == fault.identity]
        why = fault.message + (f" That is let through: {_reasons(waived)}." if waived else "")
        return _label(item, why, fault.help[0].upper() + fault.help[1:])

    def _other(self, item: Safeguard, node: Node) -> Safeguard:
        if item.kind == "authorization" and item.outcome == "blocks" and (reads := self._waived.get(("read", node.id))):
            names = few(sorted({self._project.label(read.node) for read in reads}))
            return replace(item, detail=f"{item.detail} Let through all the same: {names}.", remedy=_END_THE_EXCEPTION)
        if waived := self._waived.get((_CODES.get(item.kind, ""), node.id)):
            why = f"It is broken now, with {count(len(waived), 'fault')} let through: {_reasons(waived)}."
            return _label(item, why, _END_THE_EXCEPTION)
        return item


def is_restricted(table: TableState | None, column: str) -> bool:
    """Whether the live column, or a struct around it, has a policy tag or a mask."""
    paths = (*(table.tags or ()), *table.protected) if isinstance(table, LiveTable) else ()
    return bool(lookup(dict.fromkeys(map(str.lower, paths), True), column))


def _label(item: Safeguard, why: str, remedy: str) -> Safeguard:
    return replace(item, outcome="nothing", detail=f"It is only a label. {why}", remedy=remedy, receivers=())


def _reasons(waived: Sequence[Waived]) -> str:
    return few(dict.fromkeys(waived_because(item).rstrip(".") for item in waived))
