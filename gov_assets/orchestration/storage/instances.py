"""The Dagster instances that the command line writes to and reads from."""

import os
from collections.abc import Iterator
from pathlib import Path

from dagster import DagsterInstance
from filelock import FileLock

from gov_assets.model.errors import GovError
from gov_assets.orchestration.storage import private
from gov_assets.orchestration.storage.memory import Failures
from gov_assets.orchestration.storage.run_log import stored_reports
from gov_assets.record.folder import INSTANCE, other_records, record_folder, require_intact, unusable
from gov_assets.workspace.workspace import Workspace


def named_instance() -> DagsterInstance | None:
    """That of DAGSTER_HOME, if it is set."""
    if not (home := os.environ.get("DAGSTER_HOME")):
        return None
    try:
        return DagsterInstance.get()
    except Exception as error:
        raise GovError(f"the Dagster instance in DAGSTER_HOME ({home}) cannot be opened: {cause_of(error)}.") from None


def own_instance(workspace: Workspace) -> DagsterInstance:
    """The project's own, so that failed tests, sent alerts and past runs are remembered without a deployment."""
    folder = record_folder(workspace, create=True)
    instance = _open(folder / INSTANCE)
    for home in other_records(folder):
        _take_failures(home, instance)
    return instance


def all_instances(workspace: Workspace) -> Iterator[DagsterInstance]:
    """That of DAGSTER_HOME, and those in which `gov build` has stored runs without it."""
    if named := named_instance():
        yield named
    if workspace.found_root and ((folder := record_folder(workspace)) / INSTANCE).is_dir():
        yield own_instance(workspace)
        yield from map(_open, other_records(folder))


def _take_failures(home: Path, instance: DagsterInstance) -> None:
    """Once, since a test that passes later must stay forgotten."""
    done = home / "failures-taken"
    if done.exists():
        return
    with _open(home) as other:
        reports = (report for run_id in other.get_run_ids() for _, report in stored_reports(other, run_id, None)[0])
        for project, target in {(report.project, report.target) for report in reports}:
            Failures(instance, project, target).add_those_of(Failures(other, project, target))
    done.touch()


def _open(home: Path) -> DagsterInstance:
    try:
        require_intact(home)
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(home / "setup.lock"):
            return private.instance_in(home)
    except Exception as error:
        raise unusable(home, cause_of(error)) from None


def cause_of(error: Exception) -> str:
    """Its first line. The others hold SQL, or the instance's settings."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
