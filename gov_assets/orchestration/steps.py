"""What the two ops do."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import msgspec
from dagster import DagsterEventType, Failure, Field, MetadataValue, OpExecutionContext, Output

from gov_assets.gate.build import GovernedBuild, measured_sources
from gov_assets.gate.freshness import measure
from gov_assets.gate.request import Request
from gov_assets.gate.workspace import Workspace
from gov_assets.model.errors import GovError
from gov_assets.model.table import Measurement
from gov_assets.orchestration.memory import FailedTests
from gov_assets.orchestration.results import Results
from gov_assets.orchestration.run_log import record_report
from gov_assets.orchestration.specs import Specs
from gov_assets.orchestration.speed import event_log_kept_open
from gov_assets.report.wording import printable

DbtVars = Mapping[str, Any] | Callable[[OpExecutionContext], Mapping[str, Any]]

COULD_NOT_RUN = "could_not_run"
CONFIG_SCHEMA = {
    "allow_stale": Field(
        {str: str},
        default_value={},
        description="Stale sources to pass in this run, each with the reason. That is recorded and alerted.",
    ),
    "full_refresh": Field(bool, default_value=False, description="Rebuild incremental models and seeds from nothing."),
}
_VERDICT = "verdict"


@dataclass(frozen=True)
class Steps:
    workspace: Workspace
    specs: Specs
    dbt_vars: DbtVars | None = None
    is_partitioned: bool = False

    def measure(self, context: OpExecutionContext) -> Iterator[Output[None]]:
        measured, request = {}, self._request(self.specs.selected_in(context.assets_def))
        with _plain_failure():
            if sources := measured_sources(self.specs.project, request):
                workspace = self._workspace(context)
                with workspace.exclusive():
                    measured = measure(workspace, self.specs.project, sources, _show)
        yield Output(None, metadata={_VERDICT: MetadataValue.json(msgspec.to_builtins(measured))})

    def build(self, context: OpExecutionContext) -> Iterator[Any]:
        with event_log_kept_open(context):
            yield from self._build(context)

    def _build(self, context: OpExecutionContext) -> Iterator[Any]:
        selected = self.specs.selected_in(context.assets_def)
        with _plain_failure():
            workspace = self._workspace(context).reloaded(full_refresh=context.op_config["full_refresh"])
            with workspace.exclusive():
                memory = FailedTests(context.instance, self.specs.project.name, workspace.target.name)
                request = replace(
                    self._request(selected),
                    freshness=_verdict(context),
                    allow_stale=context.op_config["allow_stale"],
                    failed_tests=memory.recall() if workspace.config.tests.remember_failures else frozenset(),
                )
                build = GovernedBuild(workspace, request, _show)
                results = Results(context, selected, build)
                try:
                    with contextlib.closing(build.run()) as run:
                        for result in run:
                            yield from results.of_node(result)
                finally:
                    report = build.outcome.run_report()
                    record_report(context, report)
                    memory.update(report.tests, build.project)
        yield from results.of_gate(report)

    def _workspace(self, context: OpExecutionContext) -> Workspace:
        """Files are read again for each run: the gate judges the project as dbt will find it."""
        variables = self.dbt_vars
        if callable(variables):
            # A run of checks alone has no partition, which the function would ask for.
            lacks_partition = not (context.has_partition_key or context.has_partition_key_range)
            variables = None if self.is_partitioned and lacks_partition else variables(context)
        return self.workspace.reloaded(variables={**self.workspace.variables, **(variables or {})})

    def _request(self, selected: Specs) -> Request:
        tests = set(selected.test_by_check.values())
        return Request(
            models=set(selected.node_by_asset.values()),
            tests=tests,
            unwanted_tests=self.specs.excluded_tests | (set(self.specs.test_by_check.values()) - tests),
            checked={node_id for node_ids in selected.nodes_by_check.values() for node_id in node_ids},
        )


def _verdict(context: OpExecutionContext) -> dict[str, Measurement]:
    """Only from this run and its first attempt. A re-execution or a retry finds none, and measures again."""
    step = context.get_step_execution_context().step.key
    if context.retry_number or "." not in step:
        return {}
    for entry in reversed(context.instance.all_logs(context.run.run_id, of_type=DagsterEventType.STEP_OUTPUT)):
        is_sibling = (entry.step_key or "").rpartition(".")[0] == step.rpartition(".")[0]
        if is_sibling and (stored := entry.get_dagster_event().step_output_data.metadata.get(_VERDICT)):
            return msgspec.convert(stored.value, dict[str, Measurement])
    return {}


def _show(line: str) -> None:
    """To the step's captured output. A line in the event log would cost a database write."""
    if line.strip():
        print(printable(line), file=sys.stderr, flush=True)


@contextlib.contextmanager
def _plain_failure() -> Iterator[None]:
    try:
        yield
    except GovError as error:
        raise Failure(str(error), metadata={COULD_NOT_RUN: True}) from None
