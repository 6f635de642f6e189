"""What governance.yml and the baseline make of the findings: severities, waivers, known faults."""

import json
import shlex
from collections.abc import Callable, Iterable, Iterator
from datetime import date, timedelta
from functools import cached_property

from msgspec.structs import asdict, replace

from gov_assets.checks.facts import Facts
from gov_assets.checks.failed_tests import is_cut_off, tolerated
from gov_assets.checks.freshness import is_passed
from gov_assets.model.baseline import Baseline
from gov_assets.model.config import Waiver
from gov_assets.model.finding import GOVERNANCE, IN_BASELINE, Finding, Identity, Waived, finding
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
        # Nobody knows on how many rows a remembered test has failed, so a waiver with a bound does not cover that.
        covering = (waiver for waiver in matching if waiver.max_rows is None or item.severity == "warn")
        if rated and (valid := next((waiver for waiver in covering if waiver.expires >= facts.today), None)):
            return Waived(**asdict(rated), reason=valid.reason, expires=valid.expires.isoformat())
        if rated and rated.identity in self._baseline:
            return Waived(**asdict(rated), reason=IN_BASELINE)
        return rated and self._with_rename_hint(rated)

    def _with_rename_hint(self, item: Finding) -> Finding:
        """Where the baseline has the same fault, but with a node that no longer exists in place of one of its two."""
        code, node, column, related = item.identity
        for key, new_id in ((Identity(code, "", column, related), node), (Identity(code, node, column, ""), related)):
            old_id, new = self._gone.get(key), self._project.nodes.get(new_id)
            if old_id and new and old_id.startswith(f"{new.kind}.") and item.severity == "error":
                old, now = (node_id.split(".")[3 if new.source_name else 2] for node_id in (old_id, new_id))
                command = f"gov adopt --renamed {shlex.quote(f'{old}={now}')} --write"
                hint = f"The baseline lists this for {old}, which is gone. If that is now {now}, run `{command}`."
                return replace(item, message=f"{item.message}\n{hint}")
        return item

    @cached_property
    def _gone(self) -> dict[Identity, str]:
        """The nodes that only the baseline knows, each by an entry in which it is left blank."""
        known = self._project.nodes.keys() | self._project.disabled.keys()
        entries = sorted(self._baseline)
        own = {e._replace(node=""): e.node for e in entries if e.node not in known}
        return own | {e._replace(related=""): e.related for e in entries if e.related not in known and e.related}

    def upkeep(self, evaluated: Evaluated) -> list[Finding]:
        project, facts = self._project, self._facts
        found = [
            *(i for w in facts.config.waivers for i in _waiver_upkeep(w, w in self._used, project, facts, evaluated)),
            *_fixed_entries(frozenset(self._unmatched), project, evaluated),
        ]
        return [replace(item, check=GOVERNANCE) for item in _rated(found, facts)]


def tolerating(project: Project, facts: Facts, test_id: str, failures: int) -> tuple[Waiver, Finding] | None:
    """The waiver under which a test that fails on this many rows counts as a warning, and what it waives."""
    bounded = [w for w in facts.config.waivers if w.max_rows and failures <= w.max_rows and w.expires >= facts.today]
    test = project.nodes[test_id]
    found = tolerated(project, test, failures) if bounded and not is_cut_off(test, failures) else ()
    return next(((w, item) for item in found for w in bounded if _matches(w, item, project, facts)), None)


def _rated(findings: Iterable[Finding], facts: Facts) -> Iterator[Finding]:
    for item in findings:
        severity = facts.config.severity.get(item.code, item.severity)
        # A stale source that the run passed must not come back as an error.
        if item.code == "stale-source" and is_passed(facts, item.node) and severity == "error":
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
        and (waiver.only is None or gist(item, project).casefold() in map(str.casefold, waiver.only))
    )


def waiver_line(item: Finding, project: Project, reason: str, today: date) -> str:
    """An entry for `waivers` in governance.yml that lets this finding through for a year, and no other."""
    node, only = json.dumps(item.node, ensure_ascii=False), json.dumps(gist(item, project), ensure_ascii=False)
    expires = today + timedelta(days=365)
    return f'- {{code: {item.code}, node: {node}, only: [{only}], reason: "{reason}", expires: {expires}}}'


def gist(item: Finding, project: Project) -> str:
    """What tells a finding from the others of its code and node. Waivers store it, so the wording has to stay."""
    if item.code == "breaking-change":
        # The first sentence, without the model's name.
        return item.message.partition(". ")[0].partition(" ")[2]
    return ", ".join(filter(None, (item.column, item.related and project.label(item.related)))) or "the node itself"


def _waiver_upkeep(
    waiver: Waiver, used: bool, project: Project, facts: Facts, evaluated: Evaluated
) -> Iterator[Finding]:
    named = sorted(node.id for node in project.nodes.values() if waiver.node in (node.id, node.label, node.name))
    if named and not used and facts.scope.isdisjoint(named):
        return
    # It waits for the day on which the test fails.
    used |= bool(named and waiver.max_rows and _has_test(waiver, project))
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


def _has_test(waiver: Waiver, project: Project) -> bool:
    """Whether one of the tests that a `failed-test` waiver names exists, on any target."""
    tests = (node for node in (*project.nodes.values(), *project.disabled.values()) if node.test)
    known = {name.casefold() for test in tests for name in (test.id, test.label)}
    named = [each.rpartition(", ")[2] for each in waiver.only or filter(None, [waiver.related])]
    return not named or any(name.casefold() in known for name in named)


def _fixed_entries(unmatched: Baseline, project: Project, evaluated: Evaluated) -> Iterator[Finding]:
    for entry in sorted(unmatched):
        # Another target may enable it again.
        is_disabled = any(key in project.disabled and key not in project.nodes for key in (entry.node, entry.related))
        if not is_disabled and evaluated(entry.code, entry.node if entry.node in project.nodes else None):
            yield finding(
                "fixed-baseline-entry",
                entry.node,
                f"The baseline lists {entry.code} for {project.label(entry.node)}, which is fixed.",
                "run `gov adopt --prune --write`, so that it cannot come back unseen."
                + ("" if entry.node in project.nodes else " If it was renamed, use `--renamed OLD=NEW` instead."),
                severity="warn",
                related=entry.related or None,
                column=entry.column or None,
            )
