"""Who reads whom, and what the gate makes of it."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from gov_assets.checks.authorization.access import Authorizer
from gov_assets.lineage.result import Lineage
from gov_assets.model.finding import Finding, Report, Waived
from gov_assets.model.project import READABLE_KINDS, TEST_KINDS, Node, Project

# All but the first are reads that no rule admits.
EdgeState = Literal["admitted", "denied", "warned", "waived", "ignored"]


class Edge(Struct, frozen=True, omit_defaults=True):
    reader: str
    read: str
    state: EdgeState
    # It goes round `ref()` and `source()`.
    hidden: bool = False
    message: str | None = None
    path: str | None = None
    line: int | None = None


def edges_of(
    readers: Iterable[Node], project: Project, authorizer: Authorizer, lineage: Lineage, report: Report
) -> Iterator[Edge]:
    """Tests are left out, unless they are denied."""
    about_reads = ("unauthorized-reference", "hidden-reference")
    findings = {
        (item.node, item.related): item for item in (*report.waived, *report.findings) if item.code in about_reads
    }
    by_reader: dict[str, list[str]] = {}
    for reader_id, read_id in findings:
        by_reader.setdefault(reader_id, []).append(read_id or "")
    for reader in readers:
        hidden = [read.target for read in lineage.of(reader.id).hidden_reads]
        for read_id in dict.fromkeys((*reader.parents, *hidden, *by_reader.get(reader.id, ()))):
            read = project.nodes.get(read_id)
            if read is None or read.kind not in READABLE_KINDS:
                continue
            item = findings.get((reader.id, read_id))
            state = "admitted" if authorizer.admits(reader, read) else _state(item)
            if state != "admitted" or reader.kind not in TEST_KINDS:
                why = (item.message, item.path, item.line) if item else (None, None, None)
                yield Edge(reader.id, read_id, state, read_id not in reader.parents, *why)


def rules_in_words(node: Node, authorizer: Authorizer) -> tuple[str, ...]:
    if node.kind not in READABLE_KINDS:
        return ()
    policy = authorizer.policy(node)
    if policy.is_open:
        return ("everybody" if policy.is_declared else "everybody: it has no rules, and the default is allow",)
    if not policy.rules:
        return (f"nobody: it has {'an empty' if policy.is_declared else 'no'} meta.authorize",)
    return tuple(f"invalid, and admits nobody: {rule.problem}" if rule.problem else str(rule) for rule in policy.rules)


def _state(item: Finding | None) -> EdgeState:
    if item is None:
        return "ignored"
    if isinstance(item, Waived):
        return "waived"
    return "denied" if item.severity == "error" else "warned"
