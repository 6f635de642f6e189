"""A target's runs as the audit lists them: each run, its events, and the ledger that they add up to."""

from collections import defaultdict
from datetime import datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gov_assets.checks import publishing
from gov_assets.model.finding import Finding
from gov_assets.model.run import RunReport, StoredRun, TestResult
from gov_assets.record.history import PastEvent, Unreadable, events_of
from gov_assets.record.ledger import Ledger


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
        # The tests that have failed, or never finished.
        self.remembered: set[str] = set()
        # Each distinct event, with the places of its runs.
        self.events: dict[PastEvent, list[int]] = defaultdict(list)
        # The holds of one cause are one event, without a node. By event and held nodes.
        self.holds: dict[tuple[PastEvent, tuple[str, ...]], list[int]] = defaultdict(list)
        self.ledger = Ledger()
        # The tests that have run, and the last result of each that only warned.
        self.tests_run: set[str] = set()
        self.warned_tests: dict[str, TestResult] = {}
        # By node: dbt's message when it last failed to build it. It can quote data.
        self.dbt_messages: dict[str, str] = {}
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
            self.ledger.add(report, run.last_active or run.time)
            self._add_report(report, len(self.runs) - 1)
        if summary.outcome in ("broke-off", "not-ended"):
            self.unfinished = summary, next((report.problem for report in reports if report.problem), None)
        elif self.unfinished and (summary.published or summary.held or summary.job == self.unfinished[0].job):
            self.unfinished = None

    def _add_report(self, report: RunReport, place: int) -> None:
        self.dbt_messages |= report.failed
        held: dict[PastEvent, list[str]] = defaultdict(list)
        for event in dict.fromkeys(events_of(report)):
            if event.kind in ("held", "would-hold") and event.node:
                held[replace(event, node=None, name="", readers_see=None)].append(event.node)
            else:
                _note(self.events[replace(event, readers_see=None)], place)
        for event, node_ids in held.items():
            _note(self.holds[event, tuple(node_ids)], place)

        ran = {test.id for test in report.tests}
        self.tests_run |= ran
        self.warned_tests = {key: test for key, test in self.warned_tests.items() if key not in ran}
        self.warned_tests |= {test.id: test for test in report.tests if test.status == "warn"}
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
