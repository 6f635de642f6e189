"""The folder in which `gov build` keeps its runs and failed tests when DAGSTER_HOME is not set."""

import errno
import os
import shutil
import uuid
from pathlib import Path

from filelock import FileLock, Timeout

from gov_assets.model.errors import GovError
from gov_assets.settings.cache import user_cache_folder
from gov_assets.workspace.workspace import Workspace

INSTANCE = "dagster"
# Holds a lock file for each run that has not ended.
RUNNING = "running"


def record_folder(workspace: Workspace, *, create: bool = False) -> Path:
    """`.gov` in the project, which `dbt clean` leaves alone. A record that is still in a cache folder is moved there.

    Where a record exists, this is its folder even if that cannot be used. An empty one would forget the failed tests.
    """
    root, folder = workspace.root, workspace.root / ".gov"
    if os.environ.get("GOV_CACHE_DIR"):
        # It may name the only place that outlasts the checkout.
        return workspace.state_dir
    try:
        caches = (root / "target" / "gov", user_cache_folder(root))
        old = next((cache for cache in caches if os.path.isdir(cache / INSTANCE)), None)  # noqa: PTH112
        if not os.path.lexists(folder) and not os.access(root, os.W_OK):
            return old or workspace.state_dir
        if create or old:
            _prepare(folder, old)
        return old if not (folder / INSTANCE).is_dir() and old else folder
    except OSError as error:
        raise unusable(folder, error) from None


def _prepare(folder: Path, old: Path | None) -> None:
    folder.mkdir(exist_ok=True)
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_text("*\n", encoding="utf-8")
    with FileLock(folder / "move.lock"):
        if old and (old / INSTANCE).is_dir() and not _is_in_use(old):
            _take_along(old, folder)


def require_intact(home: Path) -> None:
    """Raises OSError unless the instance in this folder can be read and written. Dagster would notice too late."""
    runs, events = home / "history" / "runs.db", home / "history" / "runs"
    for path in (home.parent, home, runs.parent, events, runs, events / "index.db"):
        if path.exists() and not os.access(path, os.R_OK | os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    if not (runs.exists() and runs.stat().st_size) and any(events.glob("*-*.db")):
        raise OSError(f"{runs} is missing or empty, although runs were stored")


def unusable(place: Path | str, cause: object) -> GovError:
    return GovError(
        f"the record of runs in {place} cannot be read or written: {cause}. It says which tests have failed, "
        "so nothing is built without it. Make it writable, or restore it. To start an empty one, delete it."
    )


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
