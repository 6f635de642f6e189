"""The reports of past runs, and who started each."""

import contextlib
import getpass
import os
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime

import msgspec
from dagster import DagsterInstance, DagsterRunStatus, RunRecord, RunsFilter

from gov_assets.checks import failed_tests
from gov_assets.checks.facts import Facts
from gov_assets.model.errors import GovError
from gov_assets.model.finding import SOURCE_FRESHNESS, Finding
from gov_assets.model.graph import Graph
from gov_assets.model.project import Node, Project
from gov_assets.model.run import RunReport, StoredRun
from gov_assets.orchestration.running.partitions import Span, names_by_node
from gov_assets.orchestration.storage.instances import all_instances, cause_of
from gov_assets.orchestration.storage.memory import Failures
from gov_assets.orchestration.storage.private_speed import skip_schema_check
from gov_assets.orchestration.storage.run_log import GOVERNED_TAG, left_by_kill, stored_reports
from gov_assets.record.past import Past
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
_CUT_SHORT = (DagsterRunStatus.STARTED, DagsterRunStatus.FAILURE, DagsterRunStatus.CANCELED)
# In CI the account is the runner's, and these name the person.
_CI_USERS = ("GITHUB_TRIGGERING_ACTOR", "GITHUB_ACTOR", "GITLAB_USER_LOGIN")


def user_tags() -> dict[str, str]:
    """For a run that this process starts. A container's user may have no name."""
    with contextlib.suppress(KeyError, OSError):
        return {_USER_TAG: next(filter(None, map(os.environ.get, _CI_USERS)), None) or getpass.getuser()}
    return {}


def stored_runs(workspace: Workspace, project: str | None, since: datetime | None) -> Iterator[StoredRun]:
    """Oldest first. Each is read when it is asked for, since a year of a large project's reports fills the memory."""
    with contextlib.ExitStack() as stack:
        yield from runs_in(map(stack.enter_context, all_instances(workspace)), project, since)


def runs_in(
    instances: Iterable[DagsterInstance],
    project: str | None,
    since: datetime | None,
    limit: int | None = None,
    leave_out: str | None = None,
) -> Iterator[StoredRun]:
    """Oldest first. `limit` is how many of an instance's newest runs are looked at."""
    found: dict[str, tuple[DagsterInstance, RunRecord]] = {}
    for instance in instances:
        try:
            run_ids = instance.get_run_ids(RunsFilter(updated_after=since), limit=limit)
        except Exception as error:
            raise GovError(f"the runs in {instance.root_directory} cannot be listed: {cause_of(error)}.") from None
        for run_id in (key for key in reversed(run_ids) if key != leave_out):
            # Each storage raises errors of its own, and one damaged run must not hide the others.
            try:
                if record := instance.get_run_record_by_id(run_id):
                    found.setdefault(run_id, (instance, record))
            except Exception as error:
                yield StoredRun(id=run_id, time=None, problems=(cause_of(error),))
    for instance, record in sorted(found.values(), key=lambda entry: _ended_at(entry[1])):
        if not (since and _ended_at(record) < since.timestamp()) and (run := _stored(instance, record, project)):
            yield run


def past_runs(workspace: Workspace, project: str, target: str, instance: DagsterInstance | None = None) -> Past:
    """The stored runs of one target, from `instance` or else from every instance. An error goes into `problem`."""
    past = Past(target)
    try:
        with contextlib.ExitStack() as stack:
            instances = [instance] if instance else list(map(stack.enter_context, all_instances(workspace)))
            for run in runs_in(instances, project, None):
                past.add(run)
            for each in instances:
                failed = Failures(each, project, target).recall()
                past.partitions |= names_by_node(failed)
                # A build uses the first instance, so only its failures hold anything.
                past.remembered |= failed.keys() if each is instances[0] else set()
    except GovError as error:
        past.problem = str(error)
    return past


def standing_findings(workspace: Workspace, project: Project, node: Node, code: str) -> list[Finding]:
    """For `gov waive`: findings such as `failed-test`, which only runs make and `gov check` cannot see."""
    target = workspace.resolved_target_name
    if code in failed_tests.CHECK.codes:
        failed: dict[str, list[Span]] = {}
        for instance in all_instances(workspace):
            with instance:
                failed |= Failures(instance, project.name, target).recall()
        partitions = names_by_node(failed)
        tests = failed.keys() & project.nodes.keys()
        facts = Facts({node.id}, failed_tests=tests, failed_partitions=partitions, unbuilt={node.id})
        found = failed_tests.CHECK.prepare(Graph(project), facts)(node)
        return [item for item in found if isinstance(item, Finding) and item.code == code]
    runs = stored_runs(workspace, project.name, None)
    for report in reversed([report for run in runs for report in run.reports if report.target == target]):
        own = [item for item in (*report.findings, *report.waived) if (item.node, item.code) == (node.id, code)]
        if own or node.id in (*report.built, *report.evaluated.get(SOURCE_FRESHNESS, ())):
            # Its waiver may have been removed since.
            return [msgspec.convert(item, Finding, from_attributes=True) for item in own]
    return []


def _ended_at(record: RunRecord) -> float:
    return record.end_time or record.update_timestamp.timestamp()


def _stored(instance: DagsterInstance, record: RunRecord, project: str | None) -> StoredRun | None:
    """None for a run that has nothing to do with the project."""
    run, time = record.dagster_run, datetime.fromtimestamp(int(_ended_at(record)), UTC)
    last_active = None
    try:
        if run.is_finished:
            skip_schema_check(instance, run.run_id)
        named, problems = stored_reports(instance, run.run_id, project)
        reports = [report for _, report in named]
        if not reports and not problems and GOVERNED_TAG in run.tags and project in (None, run.tags[GOVERNED_TAG]):
            if run.is_finished and not instance.all_logs(run.run_id):
                problems = ["the run's event log is gone"]
            elif run.status in _CUT_SHORT:
                reports = [RunReport(project=run.tags[GOVERNED_TAG], target="", complete=False)]
        elif named and not (reports[-1].complete or reports[-1].built):
            built, last_active = left_by_kill(instance, run.run_id, named[-1][0])
            reports[-1] = msgspec.structs.replace(reports[-1], built=built)
    except Exception as error:
        return StoredRun(id=run.run_id, time=time, problems=(cause_of(error),))
    if not reports and not problems:
        return None
    return StoredRun(
        id=run.run_id,
        time=time,
        job=run.job_name,
        by=_starter(run.tags),
        reports=tuple(reports),
        problems=tuple(problems),
        has_ended=run.is_finished,
        last_active=last_active,
    )


def _starter(tags: Mapping[str, str]) -> str | None:
    return next((words.format(tags[key]) for key, words in _STARTERS.items() if tags.get(key)), None)
