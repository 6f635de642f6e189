"""What the ops do."""

import contextlib
import sys
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
from dagster import DagsterEventType, Failure, Field, MetadataValue, OpExecutionContext, Output

from gov_assets.dbt.manifest import MANIFEST
from gov_assets.engine.client import governed_build
from gov_assets.engine.renderers import GovDbtRenderer
from gov_assets.gate import freshness
from gov_assets.gate.events import NodeRan
from gov_assets.gate.request import Request
from gov_assets.model.errors import GovError
from gov_assets.model.finding import CONTRACT_DRIFT, Skipped
from gov_assets.model.table import Measurement
from gov_assets.orchestration.defining.specs import Specs
from gov_assets.orchestration.running import private
from gov_assets.orchestration.running.outlet import FAULTS
from gov_assets.orchestration.running.recording import Recording
from gov_assets.orchestration.running.results import Results, failure_of
from gov_assets.orchestration.running.retries import require_nothing_skipped
from gov_assets.orchestration.running.run_options import CliArgs, event_times, with_cli_args
from gov_assets.orchestration.storage.connection import event_log_kept_open
from gov_assets.orchestration.storage.private import events_of_run, metadata_of
from gov_assets.report.wording import printable
from gov_assets.workspace.workspace import Workspace

DbtVars = Mapping[str, Any] | Callable[[OpExecutionContext], Mapping[str, Any]]

COULD_NOT_RUN = "could_not_run"
CONFIG_SCHEMA = {
    "allow_stale": Field(
        {str: str},
        default_value={},
        description="Stale sources to pass in this run, each with the reason. That is recorded and alerted.",
    ),
    "allow_failed": Field(
        {str: str},
        default_value={},
        description="dbt tests that may fail in this run, each with the reason. That is recorded and alerted.",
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
    cli_args: CliArgs = ()
    # False in a team's own op, whose config is theirs.
    has_config: bool = True
    # The model whose saved increments are published. How fresh its sources are makes no difference to those.
    replays: str | None = None
    # The functions that a command has selected, and its tests that are no asset checks.
    other_nodes: frozenset[str] = frozenset()

    def measure(self, context: OpExecutionContext) -> Iterator[Any]:
        private.allow_checks_without_outputs(context)
        selected = self.specs.selected_in(context.assets_def)
        if not selected.assets and len(selected.checks) == len(selected.source_checks):
            # No build follows that could give these checks their results.
            yield from self.build(context)
            return
        project, request = self.specs.project, self._request(selected, Request())
        measured: dict[str, Measurement] = {}
        if sources := freshness.with_thresholds(project, project.with_ancestors(request.models) | request.checked):
            try:
                workspace = self._workspace(context)
                with workspace.exclusive():
                    measured = freshness.measure(GovDbtRenderer(workspace, project).measure, project, sources)
            except GovError as error:
                Recording(context, project.name).close(error)
                raise could_not_run(error) from None
        for source_id, found in measured.items():
            # The build reports the reason, if `on-run-start` has not loaded the source by then.
            said = f"{found.status}, loaded at {found.loaded_at}" if found.loaded_at else "not measured yet"
            _show(f"Freshness of {project.label(source_id)}: {said}.")
        yield Output(None, "result", metadata={_VERDICT: MetadataValue.json(msgspec.to_builtins(measured))})

    def build(self, context: OpExecutionContext) -> Iterator[Any]:
        selected = self.specs.selected_in(context.assets_def)
        recording = Recording(context, self.specs.project.name, selected)
        results = Results(context, selected, self._skipped_for_state())
        with event_log_kept_open(context.instance, context.run.run_id):
            try:
                with contextlib.closing(self._run(context, selected, recording)) as run:
                    for ran in run:
                        yield from results.of_node(ran)
            except BaseException as error:
                recording.close(error)
                if not isinstance(error, GeneratorExit):
                    yield from results.of_break()
                if isinstance(error, GovError):
                    raise could_not_run(error) from None
                raise
            recording.close(None)
            assert recording.ended
            failure = failure_of(recording.ended.report, selected.project.label)
            yield from results.of_end(recording.ended, failure, fails=bool(failure))

    def fail(self, context: OpExecutionContext) -> Iterator[Any]:
        metadata = dict(_siblings_output(context, FAULTS))
        if metadata:
            raise Failure(metadata.pop(FAULTS).value, metadata=metadata, allow_retries=False)
        # Re-executed "from failure", this is the only step, since the build's has succeeded.
        yield from self.build(context)
        require_nothing_skipped(context)

    def _skipped_for_state(self) -> list[Skipped]:
        """Dagster+ puts production's manifest only into branch deployments."""
        path = self.workspace.state_path
        if path is None or path.is_file() or (path / MANIFEST).is_file():
            return []
        return [Skipped(check=CONTRACT_DRIFT, what="breaking changes", reason=f"there is no {MANIFEST} in {path}")]

    def _run(self, context: OpExecutionContext, selected: Specs, recording: Recording) -> Generator[NodeRan]:
        workspace = self._workspace(context)
        if not any(flag.startswith("--event-time-") for flag in workspace.build_flags):
            workspace = workspace.reloaded(build_flags=(*workspace.build_flags, *event_times(context, selected)))
        config = self._config(context)

        def request_for(target: str) -> Request:
            request = recording.start(target, workspace.config.tests.remember_failures)
            return msgspec.structs.replace(
                self._request(selected, request),
                freshness=None if self.replays else _verdict(context),
                replays=self.replays,
                allow_stale=request.allow_stale | config["allow_stale"],
                allow_failed=request.allow_failed | config["allow_failed"],
                wants_columns="column_metadata" in workspace.table_facts,
            )

        with workspace.exclusive(), contextlib.closing(governed_build(workspace, request_for, _show)) as build:
            for event in build:
                recording.take(event)
                if isinstance(event, NodeRan):
                    yield event

    def _workspace(self, context: OpExecutionContext) -> Workspace:
        """Files are read again for each run: the gate judges the project as dbt will find it."""
        # A run of checks alone has no partition, which a function would ask for.
        can_ask = not self.is_partitioned or private.has_partitions(context)

        def resolved(given: Any) -> Any:
            return (given(context) if can_ask else None) if callable(given) else given

        workspace = self.workspace.reloaded(
            variables={**self.workspace.variables, **(resolved(self.dbt_vars) or {})},
            full_refresh=self._config(context)["full_refresh"],
        )
        if self._skipped_for_state():
            workspace = workspace.reloaded(state_path=None, defer=False)
        return with_cli_args(workspace, resolved(self.cli_args) or ())

    def _config(self, context: OpExecutionContext) -> Mapping[str, Any]:
        return context.op_config if self.has_config else {"allow_stale": {}, "allow_failed": {}, "full_refresh": False}

    def _request(self, selected: Specs, request: Request) -> Request:
        tests = frozenset(selected.check_by_test) | self.other_nodes
        return msgspec.structs.replace(
            request,
            models=frozenset(selected.node_by_asset.values()),
            tests=tests,
            is_whole_selection=0 < len(selected.assets) == len(self.specs.assets),
            unwanted_tests=self.specs.excluded_tests | (self.specs.check_by_test.keys() - tests),
            excluded_tests=frozenset(self.specs.excluded_tests),
            checked=frozenset(node_id for node_ids in selected.nodes_by_check.values() for node_id in node_ids),
        )


def _verdict(context: OpExecutionContext) -> dict[str, Measurement]:
    """Only from this run and its first attempt. A re-execution or a retry finds none, and measures again."""
    stored = None if context.retry_number else _siblings_output(context, _VERDICT).get(_VERDICT)
    return msgspec.convert(stored.value, dict[str, Measurement]) if stored else {}


def _siblings_output(context: OpExecutionContext, key: str) -> Mapping[str, Any]:
    """The metadata with this key that another op of the graph has put on an output, in this run."""
    graph = private.step_key(context).rpartition(".")[0]
    events = events_of_run(context.instance, context.run.run_id, {DagsterEventType.STEP_OUTPUT}) if graph else []
    for event in reversed(events):
        if (event.step_key or "").rpartition(".")[0] == graph and key in (metadata := metadata_of(event)):
            return metadata
    return {}


def _show(line: str) -> None:
    """To the step's captured output. A line in the event log would cost a database write."""
    if line.strip():
        print(printable(line), file=sys.stderr, flush=True)


def could_not_run(error: GovError) -> Failure:
    return Failure(str(error), metadata={COULD_NOT_RUN: True})
