"""A governed run in this process, for `gov build`."""

import contextlib
import os
import signal
import sqlite3
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
from dagster import (
    AssetCheckSpec,
    AssetSelection,
    DagsterInstance,
    Definitions,
    ExecuteInProcessResult,
    JobDefinition,
    OpExecutionContext,
    job,
    op,
)
from dagster_dbt import DagsterDbtTranslatorSettings, DbtProject
from filelock import FileLock, Timeout
from sqlalchemy.exc import DBAPIError

from gov_assets.dbt.profile import UnknownTargetError
from gov_assets.dbt.project_file import read_project_file
from gov_assets.gate.request import Request, nodes_without_model
from gov_assets.model.errors import GovError
from gov_assets.model.project import TEST_KINDS, Project
from gov_assets.model.run import RunReport
from gov_assets.orchestration.alerting.delivery import deliver_run
from gov_assets.orchestration.defining.assets import OpOptions, one_op
from gov_assets.orchestration.defining.sharing import share_code_location
from gov_assets.orchestration.defining.sources import KeepingSourcesApart
from gov_assets.orchestration.defining.specs import Specs, build_specs
from gov_assets.orchestration.jobs import builds
from gov_assets.orchestration.jobs.rollback import ROLLBACK_OP, RollbackConfig, rollback_job, rollback_request
from gov_assets.orchestration.running.recording import Recording
from gov_assets.orchestration.running.steps import COULD_NOT_RUN, Steps, could_not_run
from gov_assets.orchestration.storage import private
from gov_assets.orchestration.storage.history import user_tags
from gov_assets.orchestration.storage.instances import cause_of, named_instance, own_instance
from gov_assets.orchestration.storage.run_log import COMMAND_JOB, GOVERNED_TAG, read_reports
from gov_assets.record.folder import RUNNING, record_folder, unusable
from gov_assets.workspace.settings import load_for_alerts
from gov_assets.workspace.workspace import Workspace

# The command prints its own summary.
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@dataclass(frozen=True)
class Finished:
    success: bool
    report: RunReport | None
    # Why the run broke off, if it did.
    problem: str | None
    alert_problems: Sequence[str]


def launch(
    workspace: Workspace,
    project: Project,
    node_ids: set[str],
    excluded: set[str],
    allowed: Request,
    alert: bool,
) -> Finished | None:
    """None where the selection holds nothing to build or check."""
    share_code_location()
    everything = {"select": "fqn:*", "exclude": "", "selector": ""}
    manifest = msgspec.json.decode(workspace.manifest)
    translator = KeepingSourcesApart(manifest, DagsterDbtTranslatorSettings(enable_duplicate_source_asset_keys=True))
    specs = build_specs(manifest, project, workspace.config, DbtProject(workspace.root), translator, everything, True)
    unchosen = nodes_without_model(project) - node_ids
    specs = replace(specs, excluded_tests=frozenset(excluded | unchosen))
    others = frozenset(node.id for node in project.of_kind(*TEST_KINDS, "function") if node.id in node_ids)
    others -= specs.check_by_test.keys()
    name, selection = f"{project.name}_dbt", _selection(specs, node_ids)
    if selection is None and others:
        # Dagster runs no op without an asset or a check, so this check is a placeholder.
        check = AssetCheckSpec("dbt_tests", asset=name)
        specs, selection = replace(specs, checks=[*specs.checks, check]), AssetSelection.checks(check.key)
    if selection is None:
        return None
    workspace = workspace.reloaded(table_facts=("column_metadata",))
    steps = Steps(workspace, specs, replays=allowed.replays, other_nodes=others)
    # The build measures the sources itself. A step of its own for that would start dbt once more.
    assets = one_op(steps, OpOptions(name, None, None, None, None, {}))
    definitions = Definitions(assets=[assets], jobs=[builds.job(COMMAND_JOB, selection, project.name)])
    config = {
        "allow_stale": allowed.allow_stale,
        "allow_failed": allowed.allow_failed,
        "full_refresh": workspace.full_refresh,
    }
    return _execute(
        workspace, project.name, definitions.resolve_job_def(COMMAND_JOB), {"ops": {name: {"config": config}}}, alert
    )


def launch_rollback(workspace: Workspace, config: RollbackConfig, alert: bool) -> Finished:
    """A mistyped name starts no run."""
    project = workspace.parse()
    rollback_request(project, config)
    run_config = {"ops": {ROLLBACK_OP: {"config": config.model_dump()}}}
    return _execute(workspace, project.name, rollback_job(workspace, project.name), run_config, alert)


def alert_failed_start(workspace: Workspace, error: GovError) -> Sequence[str]:
    """A run that only fails, since alerts are about runs. Returns the problems of alerting."""
    project = read_project_file(workspace.root).name
    try:
        target = workspace.resolved_target_name
    except GovError as problem:
        # No run of a mistyped target would ever resolve its alert.
        target = "" if isinstance(problem, UnknownTargetError) else workspace.target_name or ""

    @op(tags={GOVERNED_TAG: project})
    def read_project(context: OpExecutionContext) -> None:
        Recording(context, project, target=target).close(error)
        raise could_not_run(error)

    @job(name=COMMAND_JOB, tags={GOVERNED_TAG: project})
    def failed_start() -> None:
        read_project()

    return _execute(workspace, project, failed_start, {}, alert=True).alert_problems


def _execute(
    workspace: Workspace, project: str, runnable: JobDefinition, config: Mapping[str, Any], alert: bool
) -> Finished:
    run_id = str(uuid.uuid4())
    with named_instance() or own_instance(workspace) as instance, _storing_in(instance):
        signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
        killed = _end_killed_runs(workspace, instance)
        with _running(workspace, run_id):
            result = runnable.execute_in_process(
                _QUIET | dict(config), instance, raise_on_error=False, run_id=run_id, tags=user_tags()
            )
        report = next(iter(read_reports(instance, run_id)), None)
        alerted = (*killed, run_id) if alert else ()
        settings = load_for_alerts(workspace.config_path)
        problems = [problem for each in alerted for problem in deliver_run(instance, each, settings, project)]
    problem = None if report and report.complete else _problem(result)
    return Finished(result.success, report, problem, list(dict.fromkeys(problems)))


@contextlib.contextmanager
def _storing_in(instance: DagsterInstance) -> Iterator[None]:
    """A full disk, or a database that is read-only, only shows when something is stored."""
    try:
        yield
    except (DBAPIError, sqlite3.Error) as error:
        raise unusable(instance.root_directory, cause_of(error)) from None


@contextlib.contextmanager
def _running(workspace: Workspace, run_id: str) -> Iterator[None]:
    """A file that is locked for as long as this process lives, and that stays if the process is killed."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, GovError):
            path = record_folder(workspace) / RUNNING / f"{run_id}.lock"
            # It goes after its lock is released, since Windows deletes no open file.
            stack.callback(_remove, path)
            stack.enter_context(FileLock(path))
        yield


def _end_killed_runs(workspace: Workspace, instance: DagsterInstance) -> list[str]:
    """No daemon watches these runs, so one that was killed would never end, and its warnings would reach nobody."""
    killed, locks = [], []
    # With DAGSTER_HOME, the folder holds nothing but these locks.
    with contextlib.suppress(GovError):
        locks = sorted((record_folder(workspace, create=True) / RUNNING).glob("*.lock"))
    for lock in locks:
        with contextlib.suppress(Timeout, OSError):
            with FileLock(lock, timeout=0):
                run = instance.get_run_by_id(lock.stem)
                if run and not run.is_finished:
                    private.mark_failed(instance, run, "The process of `gov build` was killed.")
                    killed.append(run.run_id)
            _remove(lock)
    return killed


def _remove(lock: Path) -> None:
    with contextlib.suppress(OSError):
        lock.unlink()


def _selection(specs: Specs, node_ids: set[str]) -> AssetSelection | None:
    models = node_ids & set(specs.node_by_asset.values())
    above = specs.project.with_ancestors(models) | node_ids
    keys = {specs.keys[node_id] for node_id in models}
    tests = ((key, test) for test, key in specs.check_by_test.items() if test not in specs.excluded_tests)
    checks = [key for key, test in tests if test in node_ids or key.asset_key in keys]
    # Those of the sources. A model's gate checks get their results without being selected.
    checks += [
        key
        for key, owners in specs.nodes_by_check.items()
        if key.asset_key not in specs.node_by_asset and above.intersection(owners)
    ]
    if not keys and not checks:
        return None
    return AssetSelection.assets(*keys).without_checks() | AssetSelection.checks(*checks)


def _problem(result: ExecuteInProcessResult) -> str:
    for failure in map(private.failure_of, result.get_step_failure_events()):
        if COULD_NOT_RUN in failure.metadata:
            return failure.description or ""
        if failure.traceback and os.environ.get("GOV_DEBUG"):
            return failure.traceback
        if failure.traceback and "DagsterExecutionInterruptedError" not in failure.traceback:
            return failure.message
    return "interrupted"
