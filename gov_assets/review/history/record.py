"""The folder in which `gov build` keeps its runs and failed tests when DAGSTER_HOME is not set."""

import errno
import os
import shutil
import uuid
from pathlib import Path

from filelock import FileLock, Timeout

from gov_assets.model.errors import GovError
from gov_assets.workspace.workspace import Workspace

INSTANCE = "dagster"
# Holds a lock file for each run that has not ended.
RUNNING = "running"


def record_folder(workspace: Workspace, *, create: bool = False) -> Path:
    """`.gov` in the project, which `dbt clean` leaves alone. A record that is still under `target` is moved there."""
    cache, folder = workspace.state_dir, workspace.root / ".gov"
    # GOV_CACHE_DIR may name the only place that outlasts the checkout, and a read-only project has no other.
    if os.environ.get("GOV_CACHE_DIR") or not os.access(folder if folder.exists() else workspace.root, os.W_OK):
        return cache
    if not create and not (cache / INSTANCE).is_dir():
        return folder
    try:
        folder.mkdir(exist_ok=True)
        if not (folder / ".gitignore").exists():
            (folder / ".gitignore").write_text("*\n", encoding="utf-8")
        with FileLock(folder / "move.lock"):
            if (cache / INSTANCE).is_dir() and not _is_in_use(cache):
                _take_along(cache, folder)
    except OSError as error:
        raise GovError(
            f"the record of runs cannot be kept in {folder}: {error}. Make room there, or set DAGSTER_HOME."
        ) from None
    return cache if (cache / INSTANCE).is_dir() and not (folder / INSTANCE).is_dir() else folder


def other_records(folder: Path) -> list[Path]:
    """Instances that were found under `target` when the folder already had one, as after restoring a CI cache."""
    return sorted(folder.glob(f"{INSTANCE}-*"))


def has_record(workspace: Workspace) -> bool:
    """Tells without importing Dagster, which takes seconds."""
    return bool(os.environ.get("DAGSTER_HOME")) or (record_folder(workspace) / INSTANCE).is_dir()


def _is_in_use(cache: Path) -> bool:
    try:
        for lock in (cache / RUNNING).glob("*.lock"):
            with FileLock(lock, timeout=0):
                pass
            # Some versions of filelock remove the file, which is all that tells of a killed run.
            lock.touch()
    except Timeout:
        return True
    return False


def _take_along(cache: Path, folder: Path) -> None:
    for lock in (cache / RUNNING).glob("*.lock"):
        (folder / RUNNING).mkdir(exist_ok=True)
        shutil.move(lock, folder / RUNNING / lock.name)
    old, new = cache / INSTANCE, folder / INSTANCE
    if new.exists():
        new = folder / f"{INSTANCE}-{uuid.uuid4().hex[:8]}"
    try:
        old.rename(new)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        # `target` is on another disk. A kill leaves no half of a record under a name that is read.
        shutil.rmtree(folder / "arriving", ignore_errors=True)
        shutil.copytree(old, folder / "arriving").rename(new)
        shutil.rmtree(old.rename(cache / f"moved-{uuid.uuid4().hex[:8]}"), ignore_errors=True)
