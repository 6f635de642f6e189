"""The Dagster instances that the command line writes to and reads from."""

import os
from pathlib import Path

from dagster import DagsterInstance
from filelock import FileLock

from gov_assets.model.errors import GovError
from gov_assets.orchestration import private
from gov_assets.workspace.workspace import Workspace


def named_instance() -> DagsterInstance | None:
    """That of DAGSTER_HOME, if it is set."""
    if not (home := os.environ.get("DAGSTER_HOME")):
        return None
    try:
        return DagsterInstance.get()
    except Exception as error:
        raise _unusable(f"DAGSTER_HOME ({home})", error) from None


def own_folder(workspace: Workspace) -> Path:
    return workspace.state_dir / "dagster"


def own_instance(workspace: Workspace) -> DagsterInstance:
    """The project's own, so that failed tests, sent alerts and past runs are remembered without a deployment."""
    home = own_folder(workspace)
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / "setup.lock"):
        try:
            return private.instance_in(home)
        except Exception as error:
            raise _unusable(str(home), error) from None


def cause_of(error: Exception) -> str:
    """Its first line. The others hold SQL, or the instance's settings."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def _unusable(place: str, error: Exception) -> GovError:
    return GovError(f"the Dagster instance in {place} cannot be opened: {cause_of(error)}.")
