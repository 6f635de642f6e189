"""Adds up the reports of a target's runs, table by table. One run is not enough, since it may build only a part."""

from collections.abc import Iterator, Set
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from gov_assets.checks import publishing
from gov_assets.checks.freshness import how_to_pass
from gov_assets.model.finding import SOURCE_FRESHNESS, Finding
from gov_assets.model.project import BUILT_KINDS
from gov_assets.model.run import PASSED_BY_RUN, Rollback, RunReport, TestResult, unpublished
from gov_assets.model.table_status import Cause
from gov_assets.model.wording import count, label_of

LEDGER_VERSION = 1
FOUND_BY_BUILDING = frozenset({*publishing.CODES, "unpublished-partition", "failed-test"})
# How far back a rollback can be followed. Beyond that, the age of the table is unknown.
_VERSIONS_KNOWN = 12


class LiveFailure(Struct, frozen=True, omit_defaults=True):
    """A test that the live rows of a table fail."""

    cause: Cause
    since: datetime
    # What let the rows through, such as "an override (Finance knows.)". Empty if the test only found them there.
    let_in_by: str = ""
    # The table has been built again since, and the test has not run on the new rows.
    is_inherited: bool = False


class Version(Struct, frozen=True, omit_defaults=True):
    """The live table from one build or rollback to the next."""

    live_from: datetime | None = None
    built_at: datetime | None = None
    failures: tuple[LiveFailure, ...] = ()
    # The stale sources that its run was told to pass. Not all of them need be above it.
    stale: tuple[Cause, ...] = ()
    rollback_reason: str | None = None


class RecordedFault(Struct, omit_defaults=True):
    cause: Cause
    # The number of the last report that had it.
    seen: int
    check: str = ""
    is_gone: bool = False


class Stop(Struct, omit_defaults=True):
    """The last time that a run held a node, or dbt failed to build it."""

    # The node at fault.
    root: str
    # The first of the runs in a row that stopped it.
    since: datetime
    has_failed: bool = False
    # dbt failed after the new rows had gone live.
    is_live: bool = False
    # It was held or failed although its rows had changed, as when only some batches went live.
    has_new_rows: bool = False
    # The node has been built since. Other partitions of it may still be held.
    is_over: bool = False


class Ledger(Struct):
    """Takes reports oldest first, and keeps none of them. It is plain data, so that a run can store it for the next."""

    version: int = LEDGER_VERSION
    reports: int = 0
    # By node, the live one last.
    versions: dict[str, list[Version]] = {}
    stops: dict[str, Stop] = {}
    # By the node at fault, and then by the test or the finding.
    faults: dict[str, dict[str, RecordedFault]] = {}
    # For a node that a run has stopped: whether it had a table then.
    has_table: dict[str, bool] = {}

    def live(self, node_id: str) -> Version:
        return self.versions[node_id][-1] if node_id in self.versions else Version()

    def ids_with_faults(self) -> set[str]:
        """The nodes and tests that are at fault, or once were."""
        return {fault.cause.id for own in self.faults.values() for fault in own.values()}

    def add(self, report: RunReport, time: datetime) -> None:
        self.reports += 1
        report = report if report.complete else self._not_outdated(report, time)
        left = unpublished(report)
        self._add_builds(report, time)
        self._add_results(report, time, left)
        self._add_faults(report, left)
        self._add_stops(report, time)
        self.has_table |= report.has_table
        for node_id, done in report.rollbacks.items():
            self._roll_back(node_id, done, time)

    def _not_outdated(self, report: RunReport, time: datetime) -> RunReport:
        """A kill may only be noticed after later runs have built the same tables."""
        newer = {key for key, versions in self.versions.items() if (versions[-1].live_from or time) > time}
        return replace(
            report,
            built=tuple(key for key in report.built if key not in newer),
            tests=tuple(test for test in report.tests if newer.isdisjoint(test.nodes[:1])),
            findings=tuple(item for item in report.findings if item.node not in newer),
        )

    def _add_builds(self, report: RunReport, time: datetime) -> None:
        passed = (item for item in report.findings if item.code == "stale-source" and item.node in report.overrides)
        new = Version(time, time, stale=tuple(map(cause_of_finding, passed)))
        for node_id in report.built:
            versions = self.versions.setdefault(node_id, [])
            if versions and versions[-1].failures:
                inherited = tuple(replace(failure, is_inherited=True) for failure in versions[-1].failures)
                versions.append(replace(new, failures=inherited))
            else:
                versions.append(new)
            if len(versions) > _VERSIONS_KNOWN:
                del versions[0]

    def _roll_back(self, node_id: str, done: Rollback, time: datetime) -> None:
        versions = self.versions.setdefault(node_id, [])
        until = done.live_until and done.live_until.replace(microsecond=0)
        # A run ends after it has replaced a table, so its own version starts later than that.
        earlier = [each for each in versions if not (until and each.live_from and each.live_from >= until)]
        chosen = next(reversed(earlier if until else versions[:-1]), Version())
        versions.append(replace(chosen, live_from=time, rollback_reason=done.reason))

    def _add_results(self, report: RunReport, time: datetime, left: Set[str]) -> None:
        """Notes which tests the live rows fail. A result on rows that were not published says nothing of those."""
        waivers = {item.related: item.reason for item in report.waived if item.code == "failed-test"}
        known = {each.cause.id for versions in self.versions.values() for each in versions[-1].failures}
        for test in report.tests:
            if (test.status == "pass" and test.id not in known) or not test.id.startswith("test."):
                continue
            let_in_by = f"an override ({test.allowed_because})" if test.allowed_because else ""
            if test.id in waivers and test.status == "warn" and not let_in_by:
                let_in_by = f"a waiver ({waivers[test.id]})"
            if _rejected_model(test, left):
                if test.live_failures is not None:
                    fails = test.live_failures != 0 or test.fails_live_at_zero
                    self._set_failure(replace(test, failures=test.live_failures), time, "", fails)
            elif test.status == "fail" or (let_in_by and test.failures):
                self._set_failure(test, time, let_in_by, fails=True)
            elif test.status != "error" and not let_in_by and test.id not in report.failing_elsewhere:
                self._set_failure(test, time, "", fails=False)

    def _set_failure(self, test: TestResult, time: datetime, let_in_by: str, fails: bool) -> None:
        for node_id in test.nodes:
            live = self.live(node_id)
            before = next((each for each in live.failures if each.cause.id == test.id), None)
            failures = [each for each in live.failures if each is not before]
            if fails:
                cause = cause_of_test(replace(test, status="fail", what_is_live=None), node_id)
                if before and not (before.is_inherited and let_in_by != before.let_in_by):
                    failures.append(LiveFailure(cause, before.since, before.let_in_by or let_in_by))
                else:
                    failures.append(LiveFailure(cause, time, let_in_by))
            if fails or before:
                self.versions.setdefault(node_id, [live])[-1] = replace(live, failures=tuple(failures))

    def _add_faults(self, report: RunReport, left: Set[str]) -> None:
        standing = [fault for own in self.faults.values() for fault in own.values() if not fault.is_gone]
        if standing:
            evidence = _Evidence(report, self.stops)
            for fault in standing:
                fault.is_gone = evidence.ends(fault)
        for key, cause, check in _faults_in(report, left):
            # A test that an earlier run saw fail says more than the reminder of it.
            if cause.code == "failed-test" and self._root_of_test(key):
                continue
            own = {name: fault for name, fault in self.faults.get(cause.node, {}).items() if not fault.is_gone}
            self.faults[cause.node] = own | {key: RecordedFault(cause, self.reports, check)}

    def _root_of_test(self, test_id: str) -> str | None:
        return next((root for root, own in self.faults.items() if test_id in own and not own[test_id].is_gone), None)

    def _add_stops(self, report: RunReport, time: datetime) -> None:
        built = set(report.built)
        for node_id, stop in self.stops.items():
            # A hook that works leaves no trace in a report.
            stop.is_over |= node_id in built or (not _is_table(node_id) and report.complete and bool(built))
        tests = {test.id for test in report.tests}
        reminders = {item.node: item.related for item in report.findings if item.code == "failed-test"}
        causes = {key: key for key in report.failed if key not in tests} | dict(report.held)
        roots = {cause: self._root_of_test(reminders.get(cause) or cause) or cause for cause in set(causes.values())}
        for node_id, cause in causes.items():
            before = self.stops.get(node_id)
            since = before.since if before and not before.is_over else time
            self.stops[node_id] = Stop(
                roots[cause], since, node_id not in report.held, node_id in built, node_id in report.row_counts
            )
        for root in roots.values():
            if all(fault.is_gone for fault in self.faults.get(root, {}).values()):
                message = f"{label_of(root)} keeps models from being built. The run's log says why."
                self.faults[root] = {
                    "": RecordedFault(Cause(kind="build", id=root, node=root, message=message), self.reports)
                }


class _Evidence:
    """What one report shows of the faults of earlier runs. A fault that the report has again is added anew."""

    def __init__(self, report: RunReport, stops: dict[str, Stop]) -> None:
        self._report = report
        self._built = set(report.built)
        self._tried = {*self._built, *report.failed, *(key for key, cause in report.held.items() if key == cause)}
        self._tried.update(test.unpublished for test in report.tests if test.unpublished)
        passed = {test.id for test in report.tests if test.status in ("pass", "warn") and not test.allowed_because}
        self._passed = passed - set(report.failing_elsewhere)
        # A source, a hook or an ephemeral model is never built itself.
        waited_for = {stops[key].root for key in self._built & stops.keys() if not stops[key].is_over}
        self._let_by = waited_for - stops.keys()
        # A backfill passes a stale source that covers its time window. The source is still stale.
        self._still_stale = {item.node for item in report.findings if PASSED_BY_RUN in item.message}

    def ends(self, fault: RecordedFault) -> bool:
        cause, report = fault.cause, self._report
        if cause.id in report.removed:
            return True
        if cause.kind == "test":
            return cause.id in self._passed
        if fault.check == SOURCE_FRESHNESS:
            return cause.node in report.evaluated.get(fault.check, ()) and cause.node not in self._still_stale
        if cause.node in self._tried or cause.node in self._let_by:
            return True
        if cause.kind == "build":
            return not _is_table(cause.node) and report.complete and bool(self._built)
        # A build judges an unselected model by its old table, and only publishing finds the faults of publishing.
        can_tell = cause.code not in FOUND_BY_BUILDING and (cause.node in report.held or not self._tried)
        return can_tell and cause.node in report.evaluated.get(fault.check, ())


def _is_table(node_id: str) -> bool:
    return node_id.partition(".")[0] in BUILT_KINDS


def _rejected_model(test: TestResult, left: Set[str]) -> str | None:
    """The model on whose unpublished rows the test ran. An earlier release's report only shows that it was held."""
    tested = test.nodes[:1] if test.column else test.nodes
    return test.unpublished or next((node_id for node_id in tested if node_id in left), None)


def _faults_in(report: RunReport, left: Set[str]) -> Iterator[tuple[str, Cause, str]]:
    """Each with its name among the faults of its node, and the check that finds it."""
    for test in report.tests:
        # An override speaks for its own run alone.
        if test.status in ("fail", "error") or test.allowed_because:
            yield test.id, cause_of_test(test, _rejected_model(test, left) or next(iter(test.nodes), test.id)), ""
    for item in report.findings:
        if item.severity == "error" or (item.code == "stale-source" and item.node in report.overrides):
            cause = cause_of_finding(item)
            yield cause.id if cause.kind == "test" else " ".join(item.identity), cause, item.check
    for node_id in sorted(report.failed.keys() - {test.id for test in report.tests}):
        name = label_of(node_id)
        remedy = f"correct what dbt says of {name} in the run's log, and build again."
        yield "", Cause(kind="build", id=node_id, node=node_id, message=f"dbt failed to build {name}.", help=remedy), ""


def cause_of_test(test: TestResult, node_id: str) -> Cause:
    rows = f" on {count(test.failures, 'row')}" if test.failures else ""
    can_pass = f", or {how_to_pass('failed', test.name)}" if test.id.startswith("test.") else "."
    return Cause(
        kind="test",
        id=test.id,
        node=node_id,
        code="test-result",
        message=f"The test {test.name} on {label_of(node_id)} "
        + ("could not run." if test.status == "error" else f"failed{rows}."),
        detail=test.where_new_rows_are and f"{label_of(node_id)} was not published. {test.where_new_rows_are}",
        help=f"correct the data or the model and build again{can_pass}",
        path=test.path,
        line=test.line,
        failing_rows=test.failures,
    )


def cause_of_finding(item: Finding) -> Cause:
    test_id = item.related if item.code == "failed-test" else None
    # The warehouse's error, which follows, can quote rows.
    start, unmeasured, _ = item.message.partition("could not be measured")
    return Cause(
        kind="test" if test_id else "finding",
        id=test_id or item.node,
        node=item.node,
        code=item.code,
        message=f"{start}{unmeasured}." if unmeasured else item.message,
        help=item.help,
        path=item.path,
        line=item.line,
    )
