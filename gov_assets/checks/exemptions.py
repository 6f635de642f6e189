"""What governance.yml and the baseline make of the findings: severities, waivers, known faults."""

from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import asdict, replace

from gov_assets.checks.facts import Facts
from gov_assets.model.baseline import Baseline
from gov_assets.model.config import Waiver
from gov_assets.model.finding import GOVERNANCE, Finding, Waived, finding
from gov_assets.model.project import Project

# Whether a code was fully evaluated for a node, or (None) at all. Only then does its absence mean something.
Evaluated = Callable[[str, str | None], bool]

CODES = {
    "expired-waiver": "A waiver is past its expiry date.",
    "unused-waiver": "A waiver matches no finding.",
    "fixed-baseline-entry": "A baseline entry matches no finding.",
}


class Exemptions:
    """It remembers which waivers and baseline entries were used, so that the others can be reported."""

    def __init__(self, project: Project, facts: Facts, baseline: Baseline) -> None:
        self._project = project
        self._facts = facts
        self._baseline = baseline
        self._unmatched = set(baseline)
        self._used: set[Waiver] = set()

    def apply(self, item: Finding) -> Finding | None:
        """The finding with its set severity, a Waived one, or None if its code is turned off."""
        facts = self._facts
        matching = [waiver for waiver in facts.config.waivers if _matches(waiver, item, self._project, facts)]
        self._used.update(matching)
        self._unmatched.discard(item.identity)
        rated = next(_rated([item], facts), None)
        if rated and (valid := next((waiver for waiver in matching if waiver.expires >= facts.today), None)):
            return Waived(**asdict(rated), reason=valid.reason, expires=valid.expires.isoformat())
        if rated and rated.identity in self._baseline:
            return Waived(**asdict(rated), reason="in the baseline")
        return rated

    def upkeep(self, evaluated: Evaluated) -> list[Finding]:
        project, facts = self._project, self._facts
        found = [
            *(i for w in facts.config.waivers for i in _waiver_upkeep(w, w in self._used, project, facts, evaluated)),
            *_fixed_entries(frozenset(self._unmatched), project, evaluated),
        ]
        return [replace(item, check=GOVERNANCE) for item in _rated(found, facts)]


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
