"""What governance.yml and the baseline make of the findings: severities, waivers, known faults."""

from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import asdict, replace

from gov_assets.checks.facts import Facts
from gov_assets.model.baseline import Baseline
from gov_assets.model.config import Waiver
from gov_assets.model.finding import Finding, Waived, finding
from gov_assets.model.project import Project

# Whether a code was fully evaluated for a node, or (None) at all. Only then does its absence mean something.
Evaluated = Callable[[str, str | None], bool]


def apply(
    findings: Iterable[Finding], project: Project, facts: Facts, baseline: Baseline, evaluated: Evaluated
) -> tuple[list[Finding], list[Waived]]:
    found = list(findings)
    waivers = facts.config.waivers
    kept, waived, used = [], [], set()
    for item in found:
        matching = [waiver for waiver in waivers if _matches(waiver, item, project, facts)]
        used.update(matching)
        valid = next((waiver for waiver in matching if waiver.expires >= facts.today), None)
        for rated in _rated([item], facts):
            if valid:
                waived.append(Waived(**asdict(rated), reason=valid.reason, expires=valid.expires.isoformat()))
            elif rated.identity in baseline:
                waived.append(Waived(**asdict(rated), reason="in the baseline"))
            else:
                kept.append(rated)
    upkeep = [
        *(item for waiver in waivers for item in _waiver_upkeep(waiver, waiver in used, project, facts, evaluated)),
        *_fixed_entries(baseline - {item.identity for item in found}, project, evaluated),
    ]
    return kept + list(_rated(upkeep, facts)), waived


def _rated(findings: Iterable[Finding], facts: Facts) -> Iterator[Finding]:
    for item in findings:
        severity = facts.config.severity.get(item.code, item.severity)
        # A stale source that the run passed must not come back as an error.
        if item.code == "stale-source" and item.node in facts.overrides and severity == "error":
            yield replace(item, severity="warn")
        elif severity != "off":
            yield item if severity == item.severity else replace(item, severity=severity)


def _is_named(node_id: str | None, name: str, project: Project, facts: Facts) -> bool:
    known = (project.nodes, project.disabled, facts.state.nodes if facts.state else {})
    node = next((nodes[node_id] for nodes in known if node_id in nodes), None) if node_id else None
    return name == node_id or (node is not None and name in (node.label, node.name))


def _matches(waiver: Waiver, item: Finding, project: Project, facts: Facts) -> bool:
    return (
        waiver.code == item.code
        and _is_named(item.node, waiver.node, project, facts)
        and (waiver.related is None or _is_named(item.related, waiver.related, project, facts))
        and (waiver.column is None or waiver.column.casefold() == (item.column or "").casefold())
    )


def _waiver_upkeep(
    waiver: Waiver, used: bool, project: Project, facts: Facts, evaluated: Evaluated
) -> Iterator[Finding]:
    named = sorted(node.id for node in project.nodes.values() if waiver.node in (node.id, node.label, node.name))
    if named and not used and facts.scope.isdisjoint(named):
        return
    details = "".join(f", {name}" for name in (waiver.related, waiver.column) if name)
    subject = f"The waiver of {waiver.code} for {waiver.node}{details}"
    if waiver.expires < facts.today:
        code, message, remedy = "expired-waiver", f"{subject} expired on {waiver.expires}.", "remove it, or renew it."
    elif not used and evaluated(waiver.code, None) and all(evaluated(waiver.code, node_id) for node_id in named):
        unknown = "" if named else f" There is no node {waiver.node}."
        code, message, remedy = "unused-waiver", f"{subject} matches no finding.{unknown}", "remove it."
    else:
        return
    node = named[0] if named else waiver.node
    yield finding(code, node, message, remedy, severity="warn", related=waiver.related, column=waiver.column)


def _fixed_entries(unmatched: Baseline, project: Project, evaluated: Evaluated) -> Iterator[Finding]:
    for entry in sorted(unmatched):
        if evaluated(entry.code, entry.node if entry.node in project.nodes else None):
            yield finding(
                "fixed-baseline-entry",
                entry.node,
                f"The baseline lists {entry.code} for {project.label(entry.node)}, which is fixed.",
                "run `gov adopt --prune --write`, so that it cannot come back unseen.",
                severity="warn",
                related=entry.related or None,
                column=entry.column or None,
            )
