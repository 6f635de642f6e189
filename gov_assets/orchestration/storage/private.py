"""The parts of Dagster that are not public, and that we use to open an instance and to work with its storage."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dagster import (
    DagsterEvent,
    DagsterEventType,
    DagsterInstance,
    DagsterRun,
    SensorEvaluationContext,
)

from gov_assets.orchestration.compatibility import USED_OF_STORAGE, require

_QUIET_INSTANCE = {
    "telemetry": {"enabled": False},
    "compute_logs": {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"},
}


def instance_in(folder: Path) -> DagsterInstance:
    """One that keeps no compute logs and sends no telemetry."""
    return DagsterInstance.local_temp(str(folder), overrides=_QUIET_INSTANCE)


def events_of_run(instance: DagsterInstance, run_id: str, types: set[DagsterEventType]) -> list[DagsterEvent]:
    events, cursor = [], None
    while True:
        page = instance.get_records_for_run(run_id, cursor, of_type=types)
        events += [record.event_log_entry.get_dagster_event() for record in page.records]
        if not page.has_more:
            return events
        cursor = page.cursor


def metadata_of(event: DagsterEvent) -> Mapping[str, Any]:
    """Of an engine event or a step's output."""
    return event.step_output_data.metadata if event.is_successful_output else event.engine_event_data.metadata


class StepFailure(NamedTuple):
    # Of a `Failure` that the op has raised.
    description: str | None
    metadata: Mapping[str, Any]
    message: str
    traceback: str


def failure_of(event: DagsterEvent) -> StepFailure:
    raised, error = event.step_failure_data.user_failure_data, event.step_failure_data.error
    return StepFailure(
        raised.description if raised else None,
        raised.metadata if raised else {},
        (error.cause or error).message.strip() if error else "",
        error.to_string() if error else "",
    )


def planned_step_tags(instance: DagsterInstance, run: DagsterRun) -> dict[str, Mapping[str, str]] | None:
    """The tags of each step that the run set out to execute. None if it has no plan."""
    if not run.execution_plan_snapshot_id:
        return None
    plan = instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id)
    chosen = set(run.step_keys_to_execute or plan.step_keys_to_execute)
    return {step.key: step.tags or {} for step in plan.steps if step.key in chosen}


def mark_failed(instance: DagsterInstance, run: DagsterRun, message: str) -> None:
    instance.report_run_failed(run, message)


def has_value_store(instance: DagsterInstance) -> bool:
    """SQLite, PostgreSQL and MySQL have a table of keys and values. Dagster+ does not open it to user code."""
    require(USED_OF_STORAGE)
    from dagster._core.storage.runs.sql_run_storage import SqlRunStorage

    return isinstance(instance.run_storage, SqlRunStorage)


def get_value(instance: DagsterInstance, key: str) -> str | None:
    return instance.daemon_cursor_storage.get_cursor_values({key}).get(key)


def set_value(instance: DagsterInstance, key: str, value: str) -> None:
    instance.daemon_cursor_storage.set_cursor_values({key: value})


def location_name(context: SensorEvaluationContext) -> str:
    origin = context._code_location_origin
    return origin.location_name if origin else ""


def is_preview(context: SensorEvaluationContext) -> bool:
    """The daemon names a tick's log after the tick. For a preview of a loaded location, Dagster makes up a name."""
    return bool(location_name(context) and context.log_key and re.fullmatch(r"\d{8}_\d{6}", context.log_key[-1]))
