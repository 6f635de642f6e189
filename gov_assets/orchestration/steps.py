"""What the ops do."""

import contextlib
import sys
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
from dagster import DagsterEventType, Failure, Field, MetadataValue, OpExecutionContext, Output

from gov_assets.gate import freshness
from gov_assets.gate.build import governed_build
from gov_assets.gate.news import Ran
from gov_assets.gate.request import Request
from gov_assets.gate.sights import sight_of
from gov_assets.gate.workspace import Workspace
from gov_assets.model.errors import GovError
from gov_assets.model.table import Measurement
from gov_assets.orchestration import private
from gov_assets.orchestration.recording import Recording
from gov_assets.orchestration.results import Results
from gov_assets.orchestration.specs import Specs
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
        project, request = self.specs.project, self._request(self.specs.selected_in(context.assets_def))
        measured: dict[str, Measurement] = {}
        if sources := freshness.with_thresholds(project, project.with_ancestors(request.models) | request.checked):
            try:
                workspace = self._workspace(context)
                with workspace.exclusive():
                    measured = freshness.measure(sight_of(workspace, project), project, sources)
            except GovError as error:
                Recording(context, project.name).close(error)
                raise could_not_run(error) from None
        for source_id, found in measured.items():
            _show(f"{project.label(source_id)}: {found.status}. {found.reason or f'Loaded at {found.loaded_at}.'}")
        yield Output(None, metadata={_VERDICT: MetadataValue.json(msgspec.to_builtins(measured))})

    def build(self, context: OpExecutionContext) -> Iterator[Any]:
        selected = self.specs.selected_in(context.assets_def)
        recording, results = Recording(context, self.specs.project.name), Results(context, selected)
        with private.event_log_kept_open(context):
            try:
                with contextlib.closing(self._run(context, selected, recording)) as run:
                    for ran in run:
                        yield from results.of_node(ran)
            except BaseException as error:
                recording.close(error)
                if isinstance(error, GovError):
                    raise could_not_run(error) from None
                raise
            recording.close(None)
            assert recording.ended
            yield from results.of_end(recording.ended)

    def _run(self, context: OpExecutionContext, selected: Specs, recording: Recording) -> Generator[Ran]:
        workspace = self._workspace(context).reloaded(full_refresh=context.op_config["full_refresh"])
        remembers = workspace.config.tests.remember_failures

        def request_for(target: str) -> Request:
            failed_tests = recording.failed_tests(target)
            return msgspec.structs.replace(
                self._request(selected),
                freshness=_verdict(context),
                allow_stale=dict(context.op_config["allow_stale"]),
                failed_tests=failed_tests if remembers else frozenset(),
            )

        with workspace.exclusive(), contextlib.closing(governed_build(workspace, request_for, _show)) as build:
            for news in build:
                recording.take(news)
                if isinstance(news, Ran):
                    yield news

    def _workspace(self, context: OpExecutionContext) -> Workspace:
        """Files are read again for each run: the gate judges the project as dbt will find it."""
        variables = self.dbt_vars
        if callable(variables):
            # A run of checks alone has no partition, which the function would ask for.
            lacks_partition = not (context.has_partition_key or context.has_partition_key_range)
            variables = None if self.is_partitioned and lacks_partition else variables(context)
        return self.workspace.reloaded(variables={**self.workspace.variables, **(variables or {})})

    def _request(self, selected: Specs) -> Request:
        tests = frozenset(selected.test_by_check.values())
        return Request(
            models=frozenset(selected.node_by_asset.values()),
            tests=tests,
            unwanted_tests=self.specs.excluded_tests | (set(self.specs.test_by_check.values()) - tests),
            checked=frozenset(node_id for node_ids in selected.nodes_by_check.values() for node_id in node_ids),
        )


def _verdict(context: OpExecutionContext) -> dict[str, Measurement]:
    """Only from this run and its first attempt. A re-execution or a retry finds none, and measures again."""
    step = private.step_key(context)
    if context.retry_number or "." not in step:
        return {}
    for event in reversed(private.events_of_run(context.instance, context.run.run_id, {DagsterEventType.STEP_OUTPUT})):
        is_sibling = (event.step_key or "").rpartition(".")[0] == step.rpartition(".")[0]
        if is_sibling and (stored := private.metadata_of(event).get(_VERDICT)):
            return msgspec.convert(stored.value, dict[str, Measurement])
    return {}


def _show(line: str) -> None:
    """To the step's captured output. A line in the event log would cost a database write."""
    if line.strip():
        print(printable(line), file=sys.stderr, flush=True)


def could_not_run(error: GovError) -> Failure:
    return Failure(str(error), metadata={COULD_NOT_RUN: True})
