"""Reports in a run's event log."""

from collections.abc import Iterator, Set
from datetime import UTC, datetime

from dagster import AssetKey, DagsterEventType, DagsterInstance, DagsterRun, MetadataValue, OpExecutionContext

from gov_assets.alerts.packing import pack, unpack
from gov_assets.model.errors import GovError
from gov_assets.model.run import RunReport, merged
from gov_assets.orchestration.running.private import store_event
from gov_assets.orchestration.storage import private

# The key of a tag on the governed ops and jobs. Its value is the dbt project's name.
GOVERNED_TAG = "gov_assets/project"
# The job of `gov build`.
COMMAND_JOB = "gov_build"

_REPORT = "governance_report"
_PROGRESS = "governance_progress"
_REPORT_VERSION = 1
_STARTED = {DagsterEventType.STEP_START, DagsterEventType.STEP_FAILURE}


def record_report(context: OpExecutionContext, report: RunReport) -> None:
    _record(context, "Recorded the governance report.", _REPORT, report)


def record_progress(context: OpExecutionContext, found: RunReport) -> None:
    """What has just been found. These pieces stand in for the report of a step that is killed."""
    _record(context, "Recorded the progress of the build.", _PROGRESS, found)


def _record(context: OpExecutionContext, message: str, key: str, report: RunReport) -> None:
    # As JSON, which the UI keeps folded.
    store_event(context, message, {key: MetadataValue.json({"project": report.project, "report": pack(report)})})


def read_reports(instance: DagsterInstance, run_id: str) -> list[RunReport]:
    """Oldest first. Raises GovError if one cannot be read."""
    return [report for _, report in reports_with_builds(instance, run_id)]


def reports_with_builds(
    instance: DagsterInstance, run_id: str, project: str | None = None
) -> list[tuple[str, RunReport]]:
    """Each report, after the name of the assets definition that made it. Raises GovError if one cannot be read."""
    reports, problems = stored_reports(instance, run_id, project)
    if problems:
        raise GovError(problems[0])
    return reports


def stored_reports(
    instance: DagsterInstance, run_id: str, project: str | None
) -> tuple[list[tuple[str, RunReport]], list[str]]:
    """The reports that can be read, and what is wrong with each of the others."""
    whole: list[tuple[str, list[object]]] = []
    pieces: dict[str, list[object]] = {}
    for event in private.events_of_run(instance, run_id, {DagsterEventType.ENGINE_EVENT}):
        metadata, build = private.metadata_of(event), _build(event.step_key)
        entry = metadata.get(_REPORT) or metadata.get(_PROGRESS)
        stored = entry.value if entry and isinstance(entry.value, dict) else {}
        if entry is None or project not in (None, stored.get("project", project)):
            continue
        if _REPORT in metadata:
            pieces.pop(build, None)
            whole.append((build, [stored.get("report")]))
        else:
            pieces.setdefault(build, []).append(stored.get("report"))
    problems: list[str] = []

    def readable(texts: list[object]) -> Iterator[RunReport]:
        for text in texts:
            try:
                yield unpack(str(text), RunReport, _REPORT_VERSION)
            except GovError as error:
                problems.append(str(error))

    reports = [(build, report) for build, texts in whole for report in readable(texts)]
    reports += [(build, merged(told)) for build, texts in pieces.items() if (told := list(readable(texts)))]
    return reports, problems


def left_by_kill(instance: DagsterInstance, run_id: str, build: str) -> tuple[tuple[str, ...], datetime | None]:
    """What a killed step had published, and when it last did something. Only Dagster's own events tell."""
    kinds = {DagsterEventType.ASSET_MATERIALIZATION, DagsterEventType.ENGINE_EVENT}
    entries = [entry for entry in instance.all_logs(run_id, kinds) if _build(entry.step_key) == build]
    tables = (entry.asset_materialization.metadata for entry in entries if entry.asset_materialization)
    built = dict.fromkeys(str(metadata["unique_id"].value) for metadata in tables if "unique_id" in metadata)
    return tuple(built), datetime.fromtimestamp(int(entries[-1].timestamp), UTC) if entries else None


def planned_builds(instance: DagsterInstance, run: DagsterRun, project: str, asset_keys: Set[AssetKey]) -> set[str]:
    """The project's assets definitions that a run set out to execute.

    Ad hoc runs, backfills and automation use Dagster's implicit job, which has no tags. The ops' tags are in the plan.
    """
    steps = private.planned_step_tags(instance, run)
    if steps is None:
        governed = run.tags.get(GOVERNED_TAG) == project or asset_keys & (run.asset_selection or set())
        return {run.job_name} if governed else set()
    return {_build(key) for key, tags in steps.items() if tags.get(GOVERNED_TAG) == project}


def started_builds(instance: DagsterInstance, run_id: str) -> set[str]:
    return {_build(event.step_key) for event in private.events_of_run(instance, run_id, _STARTED)}


def _build(step_key: str | None) -> str:
    """`shop.source_freshness` and `shop.governed_build` are steps of one build, `shop`."""
    return (step_key or "").partition(".")[0]
