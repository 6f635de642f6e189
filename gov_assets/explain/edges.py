"""Who reads whom, and what the gate makes of it."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from gov_assets.checks.authorization.access import Authorizer
from gov_assets.lineage.names import TableIndex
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
    upstream = _upstream_of_sources(project)
    for reader in readers:
        hidden = [read.target for read in lineage.of(reader.id).hidden_reads]
        # Another project's rules judge the edge to the source on its table.
        behind = {model for parent in reader.parents for model in upstream.get(parent, ())}
        denied = (read_id for read_id in by_reader.get(reader.id, ()) if read_id not in behind)
        for read_id in dict.fromkeys((*reader.parents, *hidden, *denied, *upstream.get(reader.id, ()))):
            read = project.nodes.get(read_id)
            if read is None or read.kind not in READABLE_KINDS:
                continue
            if read_id in upstream.get(reader.id, ()):
                yield Edge(reader.id, read_id, "admitted")
                continue
            ruling = (project.nodes[key] for key in upstream.get(read_id, ()) if "authorize" in project.nodes[key].meta)
            refusing = next((node for node in (read, *ruling) if not authorizer.admits(reader, node)), None)
            item = findings.get((reader.id, (refusing or read).id))
            state = _state(item) if refusing else "admitted"
            if state != "admitted" or reader.kind not in TEST_KINDS:
                why = (item.message, item.path, item.line) if item else (None, None, None)
                yield Edge(reader.id, read_id, state, read_id not in reader.parents, *why)


def _upstream_of_sources(project: Project) -> dict[str, list[str]]:
    """The other projects' models on whose table each source stands."""
    nodes = project.nodes
    twins = TableIndex(project).twins() if any(node.upstream for node in nodes.values()) else {}
    sources = (node_id for node_id in twins if nodes[node_id].kind == "source")
    return {source: [other for other in twins[source] if nodes[other].is_unknown_to_dbt] for source in sources}


def rules_in_words(node: Node, authorizer: Authorizer, upstream: Iterable[Node] = ()) -> tuple[str, ...]:
    """`upstream` are the other projects' models on whose table it stands."""
    if node.kind not in READABLE_KINDS:
        return ()
    lines = [] if node.is_ruled_upstream and "authorize" not in node.meta else list(_own_rules(node, authorizer))
    for model in upstream:
        start = f"it is the table of {model.label} in the project {model.package}"
        if "authorize" in model.meta:
            also = "also " if "authorize" in node.meta else ""
            lines += [f"{start}, whose rules {also}have to admit the reader:"]
            lines += (f"  {rule}" for rule in _own_rules(model, authorizer))
        else:
            lines += [f"{start}, which has no rules"]
    return tuple(lines)


def _own_rules(node: Node, authorizer: Authorizer) -> tuple[str, ...]:
    policy = authorizer.policy(node)
    if node.is_foreign and not policy.is_declared:
        who = "whoever the source on its table admits" if node.is_unknown_to_dbt else "everybody"
        return (f"{who if policy.is_open else 'nobody'}: it has no rules in the project {node.package}",)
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
