"""What past runs found, held and let through, from their stored reports."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gov_assets.model.finding import Finding, Waived
from gov_assets.model.run import RowCounts, RunReport, StoredRun, TestResult, tested_nodes
from gov_assets.model.table_status import ReadersSee
from gov_assets.model.wording import count, label_of
from gov_assets.report.failures import failure_in_words, without_warehouse_error

Kind = Literal[
    "held",
    "would-hold",
    "override",
    "rollback",
    "waiver",
    "baseline",
    "error",
    "warning",
    "failed",
    "unfinished",
    "published",
]


class PastEvent(Struct, frozen=True, kw_only=True):
    kind: Kind
    # None for what concerns the whole run.
    node: str | None = None
    name: str = ""
    column: str | None = None
    code: str | None = None
    # What held it, or the other node of a finding.
    related: str | None = None
    message: str
    # What a person gave as the reason for a waiver or an override.
    reason: str | None = None
    expires: str | None = None
    # For a table that was held or failed: what readers saw when the run ended.
    readers_see: str | None = None
    # For a test that did not pass, if a node is asked about.
    sql: str | None = None


# It concerns every node, since the run may have changed a table without saying so.
_UNFINISHED = PastEvent(kind="unfinished", message="The run did not finish, so its report may be incomplete.")


class PastRun(Struct, frozen=True, kw_only=True):
    id: str
    time: datetime
    project: str
    target: str
    job: str
    by: str | None
    events: tuple[PastEvent, ...]


class Unreadable(Struct, frozen=True):
    run: str
    time: datetime | None
    problem: str


class History(Struct, frozen=True, kw_only=True):
    version: int = 1
    since: datetime | None
    until: datetime | None = None
    node: str | None
    # Oldest first, also those in which nothing happened.
    runs: tuple[PastRun, ...]
    unreadable: tuple[Unreadable, ...]
    # By id, for the tables that are asked about: what readers see after the latest run of the target.
    readers_see: Mapping[str, ReadersSee] = {}


def history_of(
    stored: Sequence[StoredRun],
    since: datetime | None,
    name: str | None,
    target: str | None,
    until: datetime | None = None,
) -> History:
    """The period starts at `since`, and ends just before `until`."""
    runs = []
    # An override is listed on its test, which may have run only before the period.
    own_tests = _failed_tests_of(stored, name) if name is not None else set()
    stored = [
        run for run in stored if not run.time or ((since or run.time) <= run.time and not (until and run.time >= until))
    ]
    for run in stored:
        reports = [report for report in run.reports if target is None or report.target in (target, "")]
        if not reports or run.time is None:
            continue
        events = dict.fromkeys(event for report in reports for event in events_of(report))
        if name is not None:
            wanted = {node_id for node_id in nodes_in([run]) if is_named(node_id, name)}
            sql = {test.id: test.sql for report in reports for test in report.tests}
            events = {
                replace(event, sql=sql.get(event.related or ""))
                if event.code == "test-result" and event.kind in ("error", "warning")
                else event: None
                for event in events
                if not wanted.isdisjoint((event.node, event.related)) or event.node in own_tests or event == _UNFINISHED
            }
            events |= {_published(report, key): None for report in reports for key in report.built if key in wanted}
        last = reports[-1]
        place = {"project": last.project, "target": last.target}
        runs.append(PastRun(id=run.id, time=run.time, job=run.job, by=run.by, events=tuple(events), **place))
    return History(
        since=since,
        until=until,
        node=name,
        runs=tuple(sorted(runs, key=lambda run: run.time)),
        unreadable=tuple(Unreadable(run.id, run.time, problem) for run in stored for problem in run.problems),
    )


def _failed_tests_of(stored: Iterable[StoredRun], name: str) -> set[str]:
    failed = (test for run in stored for report in run.reports for test in report.tests if test.status != "pass")
    return {
        test.id for test in failed if any(is_named(key, name) for key in tested_nodes(test.id, test.nodes, test.column))
    }


def nodes_in(stored: Iterable[StoredRun]) -> set[str]:
    """Every node that the runs name, whether or not the project still has it."""
    found: set[str] = set()
    for report in (report for run in stored for report in run.reports):
        found.update(report.built, report.held, report.held.values(), report.would_hold, report.nodes)
        found.update(report.failed, report.overrides, report.rollbacks, *report.evaluated.values())
        found.update(key for item in (*report.findings, *report.waived) for key in (item.node, item.related) if key)
        found.update(key for test in report.tests for key in (test.id, *test.nodes))
    return found


def is_named(node_id: str, name: str) -> bool:
    """By its id, by its label with or without the package, or as one version of a model."""
    label, package = label_of(node_id), node_id.partition(".")[2].partition(".")[0]
    unversioned = label.partition(".")[0] if node_id.startswith("model.") else label
    names = (node_id, label, f"{package}.{label}", unversioned)
    return name.strip().removeprefix("source:").casefold() in map(str.casefold, names)


def events_of(report: RunReport) -> Iterator[PastEvent]:
    unpassed = (test for test in report.tests if test.status != "pass")
    found = [*map(_of_finding, report.findings), *(e for test in unpassed for e in events_of_test(test))]
    seen = {node_id: table.why for node_id, table in report.readers_see.items()}
    for node_id, message in report.failed.items():
        found.append(replace(_event("failed", node_id, failure_in_words(message)), readers_see=seen.get(node_id)))
    # In warn mode the errors are stored as warnings.
    faults = [event for event in found if event.kind != "warning" or report.would_hold]
    by_cause: dict[str | None, list[PastEvent]] = {}
    for event in faults:
        by_cause.setdefault(event.related if event.code == "test-result" else event.node, []).append(event)

    if not report.complete:
        yield replace(_UNFINISHED, message=report.problem or _UNFINISHED.message)
    yield from _holds("held", report.held, by_cause, seen)
    yield from _holds("would-hold", report.would_hold, by_cause, {})
    for node_id, reason in report.overrides.items():
        if node_id.startswith("test."):
            code, told = "failed-test", f"go on although the test {node_id.split('.')[2]} had failed"
        else:
            code, told = "stale-source", f"use {label_of(node_id)}, although it was not fresh"
        yield replace(_event("override", node_id, f"The run was told to {told}."), code=code, reason=reason)
    for node_id, done in report.rollbacks.items():
        yield replace(_event("rollback", node_id, done.message), reason=done.reason)
    yield from map(_of_finding, report.waived)
    yield from found


def _published(report: RunReport, node_id: str) -> PastEvent:
    """Only listed for a node that is asked about, since every run has many."""
    rows = report.row_counts.get(node_id, RowCounts())
    after = "" if rows.after is None else f" with {count(rows.after, 'row')}"
    before = "" if rows.before is None else f" It had {count(rows.before, 'row')} before."
    return _event("published", node_id, f"It was published{after}.{before}")


def _event(kind: Kind, node_id: str, message: str) -> PastEvent:
    return PastEvent(kind=kind, node=node_id, name=label_of(node_id), message=message)


def _of_finding(item: Finding) -> PastEvent:
    event = _event("error" if item.severity == "error" else "warning", item.node, without_warehouse_error(item.message))
    event = replace(event, column=item.column, code=item.code, related=item.related)
    if isinstance(item, Waived):
        return replace(event, kind="waiver" if item.expires else "baseline", reason=item.reason, expires=item.expires)
    return event


def events_of_test(test: TestResult) -> Iterator[PastEvent]:
    rows = f" on {count(test.failures, 'row')}" if test.failures else ""
    message = f"The test {test.name} {'could not run' if test.status == 'error' else f'failed{rows}'}."
    for node_id in tested_nodes(test.id, test.nodes, test.column) or (test.id,):
        event = _event("warning" if test.status == "warn" else "error", node_id, message)
        yield replace(event, column=test.column, code="test-result", related=test.id)


def _holds(
    kind: Kind, held: Mapping[str, str], by_cause: Mapping[str | None, Sequence[PastEvent]], seen: Mapping[str, str]
) -> Iterator[PastEvent]:
    reasons = {cause: _reason(by_cause.get(cause, ())) for cause in set(held.values())}
    for node_id, cause in held.items():
        code, why = reasons[cause]
        message = why if cause == node_id else f"Because of {label_of(cause)}: {why}"
        name, readers_see = label_of(node_id), seen.get(node_id)
        yield PastEvent(
            kind=kind, node=node_id, name=name, code=code, related=cause, message=message, readers_see=readers_see
        )


def _reason(faults: Sequence[PastEvent]) -> tuple[str | None, str]:
    """The code and the words for a hold with these faults."""
    if not faults:
        return None, "The report does not say what was wrong."
    others = len({fault.message for fault in faults}) - 1
    return faults[0].code, faults[0].message.partition("\n")[0] + f" ({count(others, 'more fault')})" * (others > 0)
