"""Where a column's value leaves the project's tables: into a copy that no node stands for, or to an exposure."""

from collections.abc import Iterator, Mapping, Set
from typing import Literal

from msgspec import Struct

from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.concealing import Concealer
from gov_assets.explain.flow import ColumnFlow, FlowField
from gov_assets.lineage.result import Copy, Lineage
from gov_assets.model.finding import Finding, Report, Waived
from gov_assets.model.project import READABLE_KINDS, Node, Project
from gov_assets.report.wording import waived_because


class Outlet(Struct, frozen=True, kw_only=True):
    kind: Literal["copy", "exposure"]
    # The node whose statement makes the copy, or the exposure.
    node: str
    # A table as the statement names it, "a file", or the exposure's name.
    place: str
    # None for a column whose name is not known.
    column: str | None
    sources: tuple[FlowField, ...]
    # The gate stops the statement, so the copy is not made.
    is_stopped: bool = False
    # `no` for a copy that no tag covers. How an exposure protects what it shows is not known.
    protected: Literal["no", "unknown"] = "unknown"
    why: str


class Outlets:
    def __init__(self, project: Project, facts: Facts, report: Report, columns: ColumnFlow) -> None:
        self._project = project
        self._lineage = facts.lineage or Lineage({})
        self._columns = columns
        self._concealer = Concealer(project, facts)
        self._is_enforced = facts.config.mode == "enforce"
        self._findings: Mapping[tuple[str, str | None], Finding] = {
            (item.node, item.related): item
            for item in (*report.waived, *report.findings)
            if item.code == "untagged-copy"
        }

    def of(self, fields: Set[FlowField]) -> Iterator[Outlet]:
        """Those that take any of these fields. dbt knows an exposure's tables, and not its columns."""
        nodes = self._project.nodes
        for node in map(nodes.__getitem__, sorted(self._lineage.scope)):
            for copy in self._lineage.of(node.id).copies:
                yield from self._copied(node, copy, fields)
            if node.test and node.test.stores_failures and not node.test.stores_as_view:
                yield from self._stored_failures(node, fields)
        for field in sorted(field for field in fields if nodes[field.node].kind in READABLE_KINDS):
            for reader in map(nodes.__getitem__, self._project.children[field.node]):
                if reader.kind == "exposure":
                    why = f"This exposure reads {nodes[field.node].label}, so it can show the column."
                    yield Outlet(
                        kind="exposure", node=reader.id, place=reader.label, column=None, sources=(field,), why=why
                    )

    def _copied(self, node: Node, copy: Copy, fields: Set[FlowField]) -> Iterator[Outlet]:
        taken = {path: {self._columns.field(*ref) for ref in refs} for path, refs in copy.fields.items()}
        taken.setdefault("", set()).update(field for read in copy.whole for field in self._columns.fields(read))
        place = self._concealer.in_text(copy.table) or ("an unknown place" if copy.unknown_statement else "a file")
        item = self._findings.get((node.id, copy.unknown_statement or copy.table or None))
        is_stopped = item is not None and item.severity == "error" and not isinstance(item, Waived)
        verb = "would copy" if is_stopped else "may copy" if copy.unknown_statement else "copies"
        ending = " The build is stopped." if is_stopped else _let_through(item)
        for path, sources in taken.items():
            if found := sources & fields:
                yield Outlet(
                    kind="copy",
                    node=node.id,
                    place=place,
                    column=self._concealer.in_text(path) or None,
                    sources=tuple(sorted(found)),
                    is_stopped=is_stopped,
                    protected="no" if item else "unknown",
                    why=f"A hook or another statement of {node.label} {verb} the value here.{ending}",
                )

    def _stored_failures(self, test: Node, fields: Set[FlowField]) -> Iterator[Outlet]:
        item = self._findings.get((test.id, None))
        if item and self._is_enforced and not isinstance(item, Waived):
            return
        for field in self._columns.fields(test.id):
            if found := set(self._columns.inputs(field)) & fields:
                yield Outlet(
                    kind="copy",
                    node=test.id,
                    place=str(test.relation),
                    column=field.column,
                    sources=tuple(sorted(found)),
                    protected="no" if item else "unknown",
                    why=f"The test {test.label} stores its failing rows here.{_let_through(item)}",
                )


def _let_through(item: Finding | None) -> str:
    if isinstance(item, Waived):
        how = f"A waiver allows it: {waived_because(item).rstrip('.')}" if item.expires else "The baseline allows it"
        return f" No tag covers the copy. {how}."
    return " No tag covers the copy, and that is only a warning." if item else ""
