"""The reports of past runs, and who started each."""

import contextlib
import getpass
import os
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from operator import attrgetter

import msgspec
from dagster import DagsterInstance, RunsFilter

from gov_assets.checks import failed_tests
from gov_assets.checks.facts import Facts
from gov_assets.model.errors import GovError
from gov_assets.model.finding import SOURCE_FRESHNESS, Finding
from gov_assets.model.graph import Graph
from gov_assets.model.project import Node, Project
from gov_assets.model.run import StoredRun
from gov_assets.orchestration.instances import cause_of, named_instance, own_folder, own_instance
from gov_assets.orchestration.memory import Failures
from gov_assets.orchestration.partitions import Span, names_of
from gov_assets.orchestration.run_log import GOVERNED_TAG, stored_reports
from gov_assets.workspace.workspace import Workspace

# Dagster+ sets this tag to whoever launched a run.
_USER_TAG = "user"
_STARTERS = {
    _USER_TAG: "{}",
    "dagster/schedule_name": "the schedule {}",
    "dagster/sensor_name": "the sensor {}",
    "dagster/backfill": "the backfill {}",
    "dagster/auto_materialize": "an automation condition",
}
# In CI the account is the runner's, and these name the person.
_CI_USERS = ("GITHUB_TRIGGERING_ACTOR", "GITHUB_ACTOR", "GITLAB_USER_LOGIN")


def user_tags() -> dict[str, str]:
    """For a run that this process starts. A container's user may have no name."""
    with contextlib.suppress(KeyError, OSError):
        return {_USER_TAG: next(filter(None, map(os.environ.get, _CI_USERS)), None) or getpass.getuser()}
    return {}


def stored_runs(workspace: Workspace, project: str | None, since: datetime | None) -> list[StoredRun]:
    """From the instance of DAGSTER_HOME, and from the one that `gov build` uses without it."""
    runs: dict[str, StoredRun] = {}
    for instance in _instances(workspace):
        with instance:
            try:
                run_ids = instance.get_run_ids(RunsFilter(updated_after=since))
            except Exception as error:
                raise GovError(f"the runs in {instance.root_directory} cannot be listed: {cause_of(error)}.") from None
            runs |= {run_id: run for run_id in reversed(run_ids) if (run := _stored(instance, run_id, project))}
    return [run for run in runs.values() if not (since and run.time and run.time < since)]


def standing_findings(workspace: Workspace, project: Project, node: Node, code: str) -> list[Finding]:
    """Of a code that only a run finds: what the node had in its latest run, or would have in the next."""
    target = workspace.resolved_target_name
    if code in failed_tests.CHECK.codes:
        failed: dict[str, list[Span]] = {}
        for instance in _instances(workspace):
            with instance:
                failed |= Failures(instance, project.name, target).recall()
        partitions = {key: names_of(spans) for key, spans in failed.items() if spans}
        tests = failed.keys() & project.nodes.keys()
        facts = Facts({node.id}, failed_tests=tests, failed_partitions=partitions, unbuilt={node.id})
        found = failed_tests.CHECK.prepare(Graph(project), facts)(node)
        return [item for item in found if isinstance(item, Finding) and item.code == code]
    runs = sorted((run for run in stored_runs(workspace, project.name, None) if run.time), key=attrgetter("time"))
    for report in reversed([report for run in runs for report in run.reports if report.target == target]):
        own = [item for item in (*report.findings, *report.waived) if (item.node, item.code) == (node.id, code)]
        if own or node.id in (*report.built, *report.evaluated.get(SOURCE_FRESHNESS, ())):
            # Its waiver may have been removed since.
            return [msgspec.convert(item, Finding, from_attributes=True) for item in own]
    return []


def _instances(workspace: Workspace) -> Iterator[DagsterInstance]:
    if named := named_instance():
        yield named
    if workspace.found_root and own_folder(workspace).is_dir():
        yield own_instance(workspace)


def _stored(instance: DagsterInstance, run_id: str, project: str | None) -> StoredRun | None:
    """None for a run that has nothing to do with the project."""
    time = None
    # Each storage raises errors of its own, and one damaged run must not hide the others.
    try:
        record = instance.get_run_record_by_id(run_id)
        if record is None:
            return None
        run = record.dagster_run
        time = datetime.fromtimestamp(int(record.end_time or record.update_timestamp.timestamp()), UTC)
        reports, problems = stored_reports(instance, run_id, project)
    except Exception as error:
        return StoredRun(id=run_id, time=time, problems=(cause_of(error),))
    is_governed = GOVERNED_TAG in run.tags and project in (None, run.tags[GOVERNED_TAG])
    if is_governed and run.is_finished and not reports and not problems and not instance.all_logs(run_id):
        problems = ["the run's event log is gone"]
    if not reports and not problems:
        return None
    return StoredRun(
        id=run_id,
        time=time,
        job=run.job_name,
        by=_starter(run.tags),
        reports=tuple(report for _, report in reports),
        problems=tuple(problems),
    )


def _starter(tags: Mapping[str, str]) -> str | None:
    return next((words.format(tags[key]) for key, words in _STARTERS.items() if tags.get(key)), None)
