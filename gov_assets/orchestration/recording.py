"""Stores what a build finds as it happens, so that a kill loses no failed test and no warning."""

from dagster import OpExecutionContext
from msgspec.structs import replace

from gov_assets.gate.events import BuildEnded, BuildEvent, FindingsFound, TestsDue
from gov_assets.model.errors import GovError
from gov_assets.model.run import RunReport, merged
from gov_assets.orchestration.memory import FailedTests
from gov_assets.orchestration.run_log import record_progress, record_report


class Recording:
    def __init__(self, context: OpExecutionContext, project: str) -> None:
        self._context = context
        self._pieces = [RunReport(project=project, target="")]
        self._memory: FailedTests | None = None
        self._remembered: frozenset[str] = frozenset()
        self._due: set[str] = set()
        self.ended: BuildEnded | None = None

    def failed_tests(self, target: str) -> frozenset[str]:
        """Those of earlier runs. This run's are remembered for the same target."""
        self._pieces[0] = replace(self._pieces[0], target=target)
        self._memory = FailedTests(self._context.instance, self._pieces[0].project, target)
        self._remembered = self._memory.recall()
        return self._remembered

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
            if self._memory and (event.test.status != "pass" or event.test.id in self._remembered | self._due):
                self._memory.update([event.test])

    def _expect(self, event: TestsDue) -> None:
        tests = set(event.tests) - self._remembered
        if self._memory and event.is_withdrawn:
            self._memory.forget(tests & self._due)
        elif self._memory:
            self._memory.remember(tests)
            self._due |= tests

    def close(self, error: BaseException | None) -> RunReport:
        report = self.ended.report if self.ended else merged(self._pieces)
        # Once dbt has sent statements, its errors can quote rows, which no alert may hold.
        has_started = bool(self.ended or report.built or report.tests) and str(error).startswith("dbt ")
        problem = str(error) if isinstance(error, GovError) and not has_started else None
        report = replace(report, problem=problem)
        record_report(self._context, report)
        if self._memory:
            # Another run may have remembered a failure of a test that has passed here since.
            self._memory.update(report.tests)
        return report
