"""Finished runs, in the order in which they ended, and what they mean for alerts."""

from collections.abc import Iterator, Set
from heapq import merge
from itertools import repeat

from dagster import (
    AssetKey,
    DagsterEventType,
    DagsterInstance,
    DagsterRun,
    DagsterRunStatus,
    EventLogRecord,
    RunStatusChangeRecordsFilter,
)

from gov_assets.alerts.alert import Outcome
from gov_assets.alerts.collect import alerting_problem, collect, finished, unfinished_run
from gov_assets.alerts.memory import Position
from gov_assets.model.errors import GovError
from gov_assets.model.run import RunReport
from gov_assets.orchestration.storage.run_log import planned_builds, reports_with_builds, started_builds

_PAGE = 100
# A database can show an event later than one with a higher id. So the newest are read again on the next tick.
_SETTLED_AFTER = 60


def ended_runs(instance: DagsterInstance, position: Position, now: float) -> Iterator[tuple[str, float]]:
    """Each run's id and end. `position` moves past a run once the caller has come back for the next."""
    endings = (DagsterEventType.RUN_SUCCESS, DagsterEventType.RUN_FAILURE, DagsterEventType.RUN_CANCELED)
    settled = True
    streams = (zip(repeat(ending), _records(instance, ending, position)) for ending in endings)
    for ending, record in merge(*streams, key=lambda pair: pair[1].storage_id):
        yield record.run_id, record.timestamp
        settled = settled and abs(now - record.timestamp) >= _SETTLED_AFTER
        if settled:
            position.after[ending.value] = record.storage_id


def _records(instance: DagsterInstance, ending: DagsterEventType, position: Position) -> Iterator[EventLogRecord]:
    after = position.after.get(ending.value)
    while True:
        wanted = RunStatusChangeRecordsFilter(
            ending,  # type: ignore[arg-type]
            after_timestamp=position.since if after is None else None,
            after_storage_id=after,
        )
        page = instance.fetch_run_status_changes(wanted, limit=_PAGE, ascending=True)
        yield from page.records
        if not (page.has_more and page.records):
            return
        after = page.records[-1].storage_id


def outcome_of(
    instance: DagsterInstance, run_id: str, ended_at: float, project: str, asset_keys: Set[AssetKey]
) -> Outcome | None:
    """None for a run that has nothing to do with the project, or that was deleted."""
    run = instance.get_run_by_id(run_id)
    if run is None:
        return None
    try:
        reports = reports_with_builds(instance, run_id, project)
    except GovError as error:
        problem = alerting_problem(project, f"The report of run {run_id} cannot be read: {error}. Look at the run.")
        return Outcome(run_id, ended_at, (problem,))
    alerts, evaluated = collect([report for _, report in reports])
    last = list(dict(reports).values())
    if _broke_off(instance, run, dict(reports), project, asset_keys):
        alerts.append(unfinished_run(project, run.job_name, last, cancelled=run.status == DagsterRunStatus.CANCELED))
    elif reports:
        evaluated |= finished(run.job_name, last)
    else:
        return None
    return Outcome(run_id, ended_at, tuple(alerts), evaluated)


def _broke_off(
    instance: DagsterInstance,
    run: DagsterRun,
    last_reports: dict[str, RunReport],
    project: str,
    asset_keys: Set[AssetKey],
) -> bool:
    if run.is_success:
        return False
    if not all(report.complete for report in last_reports.values()):
        return True
    silent = planned_builds(instance, run, project, asset_keys) - last_reports.keys()
    if silent and last_reports:
        # A build that never began, because the gate failed the one before it, is no second fault.
        silent &= started_builds(instance, run.run_id)
    return bool(silent)
