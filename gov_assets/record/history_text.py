"""The history for a terminal, and as CSV."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby

from gov_assets.model.wording import count, label_of, moment
from gov_assets.record.history import History, PastEvent, PastRun, Unreadable
from gov_assets.report import csv_table
from gov_assets.report.terminal import plain

_HEADER = (
    *("time", "run", "project", "target", "by", "kind", "node", "column"),
    *("code", "message", "reason", "expires", "node_id", "related_id"),
)
_TOTALS = {"held": "hold", "override": "override", "waiver": "waiver", "error": "error", "warning": "warning"}


def as_text(history: History) -> str:
    return "".join(plain(line).rstrip() + "\n" for line in _lines(history))


def as_csv(history: History) -> str:
    """What cannot be read is a row too, or the file would pass for complete."""
    rows: list[Sequence[object]] = [
        (
            *(_iso(run.time), run.id, run.project, run.target, run.by, event.kind, event.name, event.column),
            *(event.code, event.message, event.reason, event.expires, event.node, event.related),
        )
        for run in history.runs
        for event in run.events
    ]
    for entry in history.unreadable:
        cells = {"time": _iso(entry.time), "run": entry.run, "kind": "unreadable", "message": entry.problem}
        rows.append([cells.get(name) for name in _HEADER])
    return csv_table.as_csv(_HEADER, sorted(rows, key=lambda row: str(row[0])))


def unreadable_sentence(entry: Unreadable) -> str:
    when = f" ({moment(entry.time)})" if entry.time else ""
    return plain(f"the report of run {entry.run}{when} cannot be read: {entry.problem}.")


def _iso(time: datetime | None) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%SZ}" if time else ""


def _lines(history: History) -> Iterator[str]:
    # A waiver comes up in every run until it ends, so runs in a row that are alike are shown once.
    for _, alike in groupby(history.runs, lambda run: (run.project, run.target, run.job, run.by, run.events)):
        first, *others = alike
        if first.events:
            yield from _run(first, lists_baseline=history.node is not None)
            if others:
                yield f"  The same in {count(len(others), 'more run')}, the last at {moment(others[-1].time)}."
            yield ""
    for node_id, seen in history.readers_see.items():
        yield f"After the latest run, {label_of(node_id)} is {seen.state}. {seen.why}"
        yield from (f"  {cause.sentence}" for cause in seen.causes)
        yield ""
    since = f" since {moment(history.since)}" if history.since else ""
    since += f" before {moment(history.until)}" if history.until else ""
    kinds: list[str] = [event.kind for run in history.runs for event in run.events]
    totals = ", ".join(count(kinds.count(kind), noun) for kind, noun in _TOTALS.items())
    about = f" for {history.node}" if history.node else ""
    yield f"{count(len(history.runs), 'run')}{since}" + (f". In all{about}: {totals}." if history.runs else ".")
    if history.unreadable:
        yield f"This is incomplete: {count(len(history.unreadable), 'report')} could not be read."


def _run(run: PastRun, lists_baseline: bool) -> Iterator[str]:
    where = " on ".join(filter(None, (run.project, run.target)))
    yield f"{moment(run.time)}  {where}, {run.job}, started by {run.by or '(not recorded)'}, run {run.id}"
    shown = [event for event in run.events if lists_baseline or event.kind != "baseline"]
    for event in shown:
        yield from _event(event)
    if hidden := len(run.events) - len(shown):
        yield f"  {'baseline':<11}{count(hidden, 'known fault')} let through. Name a node to list its own."


def _event(event: PastEvent) -> Iterator[str]:
    subject = ".".join(filter(None, (event.name, event.column))) + (f" [{event.code}]" if event.code else "")
    details = [subject] * bool(subject) + event.message.splitlines()
    if event.reason and event.kind != "baseline":
        details.append(f"Reason: {event.reason}" + (f" (until {event.expires})" if event.expires else ""))
    details += [event.readers_see] if event.readers_see else []
    details += [f"  {line}" for line in (event.sql or "").splitlines() if line.strip()]
    for position, line in enumerate(details):
        yield f"  {'' if position else event.kind:<11}{line}"
