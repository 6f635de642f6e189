"""What a target's runs add up to. A run may build only a part of the project, so no single run tells."""

from collections import defaultdict
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gov_assets.checks import publishing
from gov_assets.model.finding import Finding
from gov_assets.model.project import BUILT_KINDS
from gov_assets.model.run import RunReport, StoredRun, TestResult
from gov_assets.review.history.history import Event, Unreadable, events_of


class RunSummary(Struct, frozen=True, kw_only=True):
    id: str
    time: datetime
    job: str
    by: str | None
    outcome: Literal["succeeded", "failed", "broke-off", "not-ended"]
    # Numbers of nodes.
    published: int
    held: int
    failed: int


class Stop(NamedTuple):
    """The last time that a run held a node, or dbt failed to build it."""

    state: Literal["held", "failed"]
    cause: str
    why: str
    # If dbt failed to build the cause. It can quote data.
    dbt_message: str | None
    # The first of the runs in a row that stopped it, and the place of the last in `Past.runs`.
    since: datetime
    run: int


class Past:
    """Takes the runs oldest first, and keeps none of their reports."""

    def __init__(self, target: str | None) -> None:
        self.target = target
        self.runs: list[RunSummary] = []
        self.other_targets: set[str] = set()
        self.unreadable: list[Unreadable] = []
        # Why the runs cannot be read at all.
        self.problem: str | None = None
        # By model or test: the partitions for which it is still not published, or still fails.
        self.partitions: dict[str, str] = {}
        # Each distinct event, with the places of its runs.
        self.events: dict[Event, list[int]] = defaultdict(list)
        # The holds of one cause are one event, without a node. By event and held nodes.
        self.holds: dict[tuple[Event, tuple[str, ...]], list[int]] = defaultdict(list)
        # By node: the place of the last run that published it, or in which the test passed.
        self.last_good: dict[str, int] = {}
        self.stops: dict[str, Stop] = {}
        # By test: its last result that was no pass, and the place of that run.
        self.bad_tests: dict[str, tuple[TestResult, int]] = {}
        # By node: the warnings that only a build can give, from the last run that built it or gave any.
        self.warnings: dict[str, list[Finding]] = {}
        # The last run that did not finish, and why, unless a later one has made up for it.
        self.unfinished: tuple[RunSummary, str | None] | None = None

    def add(self, run: StoredRun) -> None:
        self.unreadable += [Unreadable(run.id, run.time, problem) for problem in run.problems]
        # A run that broke off before it knew its target may have been for this one.
        reports = [report for report in run.reports if report.target in (self.target, "")]
        self.other_targets |= {report.target for report in run.reports} - {self.target or "", ""}
        if not reports or run.time is None:
            return
        summary = _summary(run, run.time, reports)
        self.runs.append(summary)
        for report in reports:
            self._add_report(report, summary, len(self.runs) - 1)
        if summary.outcome in ("broke-off", "not-ended"):
            self.unfinished = summary, next((report.problem for report in reports if report.problem), None)
        elif self.unfinished and (summary.published or summary.held or summary.job == self.unfinished[0].job):
            self.unfinished = None

    def is_stopped(self, node_id: str) -> bool:
        stop = self.stops.get(node_id)
        return stop is not None and self.still_stands(node_id, stop.run)

    def still_stands(self, node_id: str, run: int) -> bool:
        """Whether nothing has cured, since that run, what was wrong with the model or the test."""
        return node_id in self.partitions or self.last_good.get(node_id, -1) <= run

    def _add_report(self, report: RunReport, run: RunSummary, place: int) -> None:
        # A step that is retried may cure what it has reported earlier in the same run.
        for node_id in self.stops.keys() & report.built:
            if self.stops[node_id].run == place:
                del self.stops[node_id]
        # A model whose test failed in an earlier run holds its descendants, and the test is the cause.
        earlier_tests = {
            item.node: item.related for item in report.findings if item.related and item.related in self.bad_tests
        }
        held: dict[Event, list[str]] = defaultdict(list)
        for event in dict.fromkeys(events_of(report)):
            if event.kind in ("held", "would-hold") and event.node:
                held[replace(event, node=None, name="")].append(event.node)
            elif event.kind != "warning":
                _note(self.events[event], place)
            if event.node and (event.kind == "held" or event.kind == "failed"):
                cause = event.related or event.node
                cause = earlier_tests.get(cause, cause) if event.code == "failed-test" else cause
                since = self.stops[event.node].since if self.is_stopped(event.node) else run.time
                self.stops[event.node] = Stop(event.kind, cause, event.message, report.failed.get(cause), since, place)
        for event, node_ids in held.items():
            _note(self.holds[event, tuple(node_ids)], place)

        self.last_good |= dict.fromkeys(report.built, place)
        if report.complete and report.built:
            # A hook that works, or an ephemeral model that compiles, leaves no trace in a report.
            unseen = (key for key in self.stops if key.partition(".")[0] not in BUILT_KINDS)
            self.last_good |= dict.fromkeys(unseen, place)
        for test in report.tests:
            if test.status == "pass":
                self.last_good[test.id] = place
                if test.id in self.bad_tests and self.bad_tests[test.id][1] == place:
                    del self.bad_tests[test.id]
            else:
                self.bad_tests[test.id] = test, place
        warnings: dict[str, list[Finding]] = {node_id: [] for node_id in self.warnings.keys() & report.built}
        for item in report.findings:
            if item.code in publishing.CODES and item.node not in report.held:
                warnings.setdefault(item.node, []).append(item)
        self.warnings |= warnings


def _note(places: list[int], place: int) -> None:
    if place not in places[-1:]:
        places.append(place)


def _summary(run: StoredRun, time: datetime, reports: list[RunReport]) -> RunSummary:
    held = {key for report in reports for key in report.held}
    failed = {key for report in reports for key in report.failed}
    has_errors = any(item.severity == "error" for report in reports for item in report.findings)
    has_errors |= any(test.status in ("fail", "error") for report in reports for test in report.tests)
    outcome: Literal["succeeded", "failed", "broke-off", "not-ended"]
    # A step that is retried stores a second report.
    if not reports[-1].complete:
        outcome = "broke-off" if run.has_ended else "not-ended"
    else:
        outcome = "failed" if held or failed or has_errors else "succeeded"
    published = len({key for report in reports for key in report.built})
    return RunSummary(
        id=run.id,
        time=time,
        job=run.job,
        by=run.by,
        outcome=outcome,
        published=published,
        held=len(held),
        failed=len(failed),
    )
