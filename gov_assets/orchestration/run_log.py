"""Reports in a run's event log. Every call to a part of Dagster that is not public is in this file."""

from collections.abc import Set
from typing import Any

from dagster import (
    AssetKey,
    DagsterEventType,
    DagsterInstance,
    DagsterRun,
    MetadataValue,
    OpExecutionContext,
    SensorEvaluationContext,
)
from dagster._core.events import DagsterEvent, EngineEventData
from dagster._core.storage.runs.sql_run_storage import SqlRunStorage

from gov_assets.alerts.packing import pack, unpack
from gov_assets.model.run import RunReport

# The key of a tag on the governed ops and jobs. Its value is the dbt project's name.
GOVERNED_TAG = "gov_assets/project"

_REPORT = "governance_report"
_REPORT_VERSION = 1
_STARTED = {DagsterEventType.STEP_START, DagsterEventType.STEP_FAILURE}


def record_report(context: OpExecutionContext, report: RunReport) -> None:
    """Written straight to the instance, so that it also works after the op has stopped yielding."""
    # As JSON, which the UI keeps folded.
    stored = MetadataValue.json({"project": report.project, "report": pack(report)})
    context.instance.report_engine_event(
        "Recorded the governance report.",
        context.run,
        EngineEventData(metadata={_REPORT: stored}),
        step_key=context.get_step_execution_context().step.key,
    )


def read_reports(instance: DagsterInstance, run_id: str) -> list[RunReport]:
    """Oldest first. Raises GovError if one cannot be read."""
    return [report for _, report in reports_with_builds(instance, run_id)]


def reports_with_builds(
    instance: DagsterInstance, run_id: str, project: str | None = None
) -> list[tuple[str, RunReport]]:
    """Each report, after the name of the assets definition that made it."""
    reports = []
    for event in _events(instance, run_id, {DagsterEventType.ENGINE_EVENT}):
        if entry := event.engine_event_data.metadata.get(_REPORT):
            stored: Any = entry.value
            if project in (None, stored["project"]):
                reports.append((_build(event.step_key), unpack(stored["report"], RunReport, _REPORT_VERSION)))
    return reports


def planned_builds(instance: DagsterInstance, run: DagsterRun, project: str, asset_keys: Set[AssetKey]) -> set[str]:
    """The project's assets definitions that a run set out to execute.

    Ad hoc runs, backfills and automation use Dagster's implicit job, which has no tags. The ops' tags are in the plan.
    """
    if not run.execution_plan_snapshot_id:
        governed = run.tags.get(GOVERNED_TAG) == project or asset_keys & (run.asset_selection or set())
        return {run.job_name} if governed else set()
    plan = instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id)
    chosen = set(run.step_keys_to_execute or plan.step_keys_to_execute)
    projects = {
        _build(step.key): step.tags[GOVERNED_TAG]
        for step in plan.steps
        if step.key in chosen and step.tags and GOVERNED_TAG in step.tags
    }
    return {build for build, name in projects.items() if name == project}


def started_builds(instance: DagsterInstance, run_id: str) -> set[str]:
    return {_build(event.step_key) for event in _events(instance, run_id, _STARTED)}


def _events(instance: DagsterInstance, run_id: str, types: set[DagsterEventType]) -> list[DagsterEvent]:
    events, cursor = [], None
    while True:
        page = instance.get_records_for_run(run_id, cursor, of_type=types)
        events += [record.event_log_entry.get_dagster_event() for record in page.records]
        if not page.has_more:
            return events
        cursor = page.cursor


def _build(step_key: str | None) -> str:
    """`shop.source_freshness` and `shop.governed_build` are steps of one build, `shop`."""
    return (step_key or "").partition(".")[0]


def has_value_store(instance: DagsterInstance) -> bool:
    """SQLite, PostgreSQL and MySQL have a table of keys and values. Dagster+ does not open it to user code."""
    return isinstance(instance.run_storage, SqlRunStorage)


def get_value(instance: DagsterInstance, key: str) -> str | None:
    return instance.daemon_cursor_storage.get_cursor_values({key}).get(key)


def set_value(instance: DagsterInstance, key: str, value: str) -> None:
    instance.daemon_cursor_storage.set_cursor_values({key: value})


def location_name(context: SensorEvaluationContext) -> str:
    origin = context._code_location_origin
    return origin.location_name if origin else ""
