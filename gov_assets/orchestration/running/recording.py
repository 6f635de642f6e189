"""Stores what a build finds as it happens, so that a kill loses no failed test and no warning."""

from collections.abc import Sequence
from datetime import UTC, datetime

from dagster import OpExecutionContext
from msgspec.structs import replace

from gov_assets.checks.failed_tests import tested_by
from gov_assets.gate.events import BuildEnded, BuildEvent, FindingsFound, TestsDue
from gov_assets.gate.request import Request
from gov_assets.model.errors import GovError
from gov_assets.model.graph import Graph
from gov_assets.model.run import RunReport, TestResult, merged, unpublished
from gov_assets.orchestration.defining.specs import Specs
from gov_assets.orchestration.running.partitions import RunPartitions, names_by_node
from gov_assets.orchestration.running.run_options import allowed
from gov_assets.orchestration.storage.ledger import ledger_so_far
from gov_assets.orchestration.storage.memory import Failures
from gov_assets.orchestration.storage.run_log import COMMAND_JOB, record_progress, record_report
from gov_assets.record.state import status_of


class Recording:
    def __init__(
        self, context: OpExecutionContext, project: str, selected: Specs | None = None, target: str = ""
    ) -> None:
        self._context = context
        self._project = selected.project if selected else None
        self._nodes = selected.project.nodes if selected else {}
        self._partitions = RunPartitions.of(context, selected) if selected else RunPartitions()
        # `gov build` does not know which models have partitions in a deployment that shares its instance.
        self._unpartitioned = frozenset() if context.job_name == COMMAND_JOB else self._partitions.whole
        self._pieces = [RunReport(project=project, target=target)]
        self._memory: Failures | None = None
        self._remembered: set[str] = set()
        self._due: set[str] = set()
        self.ended: BuildEnded | None = None

    def start(self, target: str, remembers: bool) -> Request:
        """What the run's tags, its partitions and earlier runs add to a request. Failures are kept for this target."""
        context, partitions = self._context, self._partitions
        self._pieces[0] = replace(self._pieces[0], target=target)
        # If the run is killed, this says whose tables it has built.
        record_progress(context, self._pieces[0])
        self._memory = Failures(context.instance, self._pieces[0].project, target, partitions)
        failed = self._memory.recall()
        self._remembered = set(failed)
        tests = frozenset(key for key in failed if remembers and key.startswith("test."))
        # A run without partitions is not held for a partition that is only missing.
        holding = failed.keys() if remembers and partitions.spans and not partitions.whole else tests
        return Request(
            freshness={},
            allow_stale=allowed(context, "stale"),
            allow_failed=allowed(context, "failed"),
            failed_tests=tests,
            failed_partitions=names_by_node({key: failed[key] for key in holding}),
            window_end=partitions.window[1] if partitions.window and not partitions.whole else None,
        )

    def take(self, event: BuildEvent) -> None:
        if isinstance(event, BuildEnded):
            self.ended = event
        elif isinstance(event, FindingsFound):
            self._pieces.append(event.report)
            record_progress(self._context, event.report)
        elif isinstance(event, TestsDue):
            self._expect(event)
        elif event.test is None:
            self._pieces.append(replace(self._pieces[0], built=(event.result.unique_id,)))
        else:
            self._pieces.append(replace(self._pieces[0], tests=(event.test,)))
            if event.test.status == "pass" and event.test.id in self._remembered:
                record_progress(self._context, self._pieces[-1])
            if event.test.status != "pass" or event.test.id in self._remembered | self._due:
                self._remember([event.test])

    def _remember(self, results: Sequence[TestResult]) -> None:
        """A test that passes on rejected rows may still fail on the live table, so its earlier failure stands."""
        kept = self._remembered & {test.id for test in results if test.status in ("pass", "warn") and test.unpublished}
        if self._memory:
            self._memory.update([test for test in results if test.id not in kept], self._unpartitioned)

    def _expect(self, event: TestsDue) -> None:
        if self._memory and event.is_withdrawn:
            self._memory.forget(self._due.intersection(event.tests) - self._remembered)
        elif self._memory:
            test = self._nodes.get(event.tests[0])
            self._memory.remember(event.tests, tested_by(test)[0] if test else "")
            self._due.update(event.tests)

    def close(self, error: BaseException | None) -> RunReport:
        report = self.ended.report if self.ended else merged(self._pieces)
        # Once dbt has sent statements, its errors can quote rows, which no alert may hold.
        has_started = bool(self.ended or report.built or report.tests) and str(error).startswith("dbt ")
        problem = str(error) if isinstance(error, GovError) and not has_started else None
        report = replace(report, problem=problem)
        if self._memory:
            # Another run may have remembered a failure of a test that has passed here since.
            self._remember(report.tests)
            self._memory.remember_unpublished(unpublished(report))
            self._memory.forget(set(report.built), self._unpartitioned)
            passed = {test.id for test in report.tests if test.status == "pass"}
            report = replace(report, failing_elsewhere=tuple(sorted(passed & self._memory.in_any_partition())))
            report = self._with_past_runs(report, self._memory)
        record_report(self._context, report)
        self.ended = self.ended and replace(self.ended, report=report)
        return report

    def _with_past_runs(self, report: RunReport, memory: Failures) -> RunReport:
        """Adds what readers see now, and which nodes with a fault have left the project."""
        if (project := self._project) is None:
            return report
        ledger = ledger_so_far(self._context.instance, report.project, report.target, self._context.run.run_id)
        removed = ledger.ids_with_faults() - self.ended.node_ids if self.ended else ()
        ledger.add(report, datetime.now(UTC).replace(microsecond=0))
        tables = status_of(ledger, Graph(project), memory.in_any_partition(), None, memory.recall().keys()).tables
        troubled = {
            key: seen
            for key, seen in tables.items()
            if seen.state not in ("current", "unknown") or seen.causes or seen.stale_sources or seen.holds
        }
        return replace(report, readers_see=troubled, removed=tuple(sorted(removed)))
