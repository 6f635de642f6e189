"""What past runs found, held and let through, from their stored reports."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gov_assets.model.finding import Finding, Waived
from gov_assets.model.run import RowCounts, RunReport, StoredRun, TestResult
from gov_assets.model.wording import count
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


class Event(Struct, frozen=True, kw_only=True):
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


class Run(Struct, frozen=True, kw_only=True):
    id: str
    time: datetime
    project: str
    target: str
    job: str
    by: str | None
    events: tuple[Event, ...]


class Unreadable(Struct, frozen=True):
    run: str
    time: datetime | None
    problem: str


class History(Struct, frozen=True, kw_only=True):
    version: int = 1
    since: datetime | None
    node: str | None
    # Oldest first, also those in which nothing happened.
    runs: tuple[Run, ...]
    unreadable: tuple[Unreadable, ...]


def history_of(stored: Sequence[StoredRun], since: datetime | None, name: str | None, target: str | None) -> History:
    runs = []
    for run in stored:
        reports = [report for report in run.reports if target is None or report.target in (target, "")]
        if not reports or run.time is None:
            continue
        events = dict.fromkeys(event for report in reports for event in events_of(report))
        if name is not None:
            wanted = {node_id for node_id in nodes_in([run]) if is_named(node_id, name)}
            events = {event: None for event in events if not wanted.isdisjoint((event.node, event.related))}
            events |= {_published(report, key): None for report in reports for key in report.built if key in wanted}
        last = reports[-1]
        place = {"project": last.project, "target": last.target}
        runs.append(Run(id=run.id, time=run.time, job=run.job, by=run.by, events=tuple(events), **place))
    return History(
        since=since,
        node=name,
        runs=tuple(sorted(runs, key=lambda run: run.time)),
        unreadable=tuple(Unreadable(run.id, run.time, problem) for run in stored for problem in run.problems),
    )


def nodes_in(stored: Iterable[StoredRun]) -> set[str]:
    """Every node that the runs name, whether or not the project still has it."""
    found: set[str] = set()
    for report in (report for run in stored for report in run.reports):
        found.update(report.built, report.held, report.held.values(), report.would_hold, report.nodes)
        found.update(report.failed, report.overrides, report.rollbacks, *report.evaluated.values())
        found.update(key for item in (*report.findings, *report.waived) for key in (item.node, item.related) if key)
        found.update(key for test in report.tests for key in (test.id, *test.nodes))
    return found


def label_of(node_id: str) -> str:
    """`source.shop.raw.users` is `raw.users`. The id of a generic test ends in a hash."""
    kind, *parts = node_id.split(".")
    if len(parts) < 2:
        return node_id
    return parts[1] if kind == "test" else ".".join(parts[1:])


def is_named(node_id: str, name: str) -> bool:
    """By its id, by its label with or without the package, or as one version of a model."""
    label, package = label_of(node_id), node_id.partition(".")[2].partition(".")[0]
    unversioned = label.partition(".")[0] if node_id.startswith("model.") else label
    names = (node_id, label, f"{package}.{label}", unversioned)
    return name.strip().removeprefix("source:").casefold() in map(str.casefold, names)


def events_of(report: RunReport) -> Iterator[Event]:
    found = [*map(_of_finding, report.findings), *(e for test in report.tests for e in events_of_test(test))]
    found += [_event("failed", node_id, failure_in_words(message)) for node_id, message in report.failed.items()]
    # In warn mode the errors are stored as warnings.
    faults = [event for event in found if event.kind != "warning" or report.would_hold]
    by_cause: dict[str | None, list[Event]] = {}
    for event in faults:
        by_cause.setdefault(event.related if event.code == "test-result" else event.node, []).append(event)

    if not report.complete:
        yield Event(
            kind="unfinished", message=report.problem or "The run did not finish, so its report may be incomplete."
        )
    for node_id, cause in report.held.items():
        yield _hold("held", node_id, cause, by_cause.get(cause, []))
    for node_id, cause in report.would_hold.items():
        yield _hold("would-hold", node_id, cause, by_cause.get(cause, []))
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


def _published(report: RunReport, node_id: str) -> Event:
    """Only listed for a node that is asked about, since every run has many."""
    rows = report.row_counts.get(node_id, RowCounts())
    after = "" if rows.after is None else f" with {count(rows.after, 'row')}"
    before = "" if rows.before is None else f" It had {count(rows.before, 'row')} before."
    return _event("published", node_id, f"It was published{after}.{before}")


def _event(kind: Kind, node_id: str, message: str) -> Event:
    return Event(kind=kind, node=node_id, name=label_of(node_id), message=message)


def _of_finding(item: Finding) -> Event:
    event = _event("error" if item.severity == "error" else "warning", item.node, without_warehouse_error(item.message))
    event = replace(event, column=item.column, code=item.code, related=item.related)
    if isinstance(item, Waived):
        return replace(event, kind="waiver" if item.expires else "baseline", reason=item.reason, expires=item.expires)
    return event


def events_of_test(test: TestResult) -> Iterator[Event]:
    rows = f" on {count(test.failures, 'row')}" if test.failures else ""
    message = f"The test {test.name} {'could not run' if test.status == 'error' else f'failed{rows}'}."
    for node_id in (test.nodes or (test.id,)) if test.status != "pass" else ():
        event = _event("warning" if test.status == "warn" else "error", node_id, message)
        yield replace(event, column=test.column, code="test-result", related=test.id)


def _hold(kind: Kind, node_id: str, cause: str, faults: Sequence[Event]) -> Event:
    why = faults[0].message.partition("\n")[0] if faults else "The report does not say what was wrong."
    others = len({fault.message for fault in faults}) - 1
    why += f" ({count(others, 'more fault')})" if others > 0 else ""
    message = why if cause == node_id else f"Because of {label_of(cause)}: {why}"
    return replace(_event(kind, node_id, message), code=faults[0].code if faults else None, related=cause)
