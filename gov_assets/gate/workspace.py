"""One dbt project with its target and settings: where every command and every run starts."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gov_assets.dbt.manifest import MANIFEST, decode_manifest, read_manifest
from gov_assets.dbt.profile import Target, find_profiles_dir, load_target
from gov_assets.dbt.project_file import PROJECT_FILE
from gov_assets.model.baseline import BASELINE_NAME, Baseline
from gov_assets.model.config import Config
from gov_assets.model.errors import GovError
from gov_assets.model.project import Project
from gov_assets.settings.baseline_file import read_baseline
from gov_assets.settings.config_file import find_config, load_config
from gov_assets.settings.files import replace_file
from gov_assets.warehouses.connect import open_warehouse

if TYPE_CHECKING:
    from gov_assets.dbt.invoke import Dbt
    from gov_assets.warehouses.base import Warehouse

_KEPT_PER_KIND = 4


@dataclass(frozen=True)
class Workspace:
    """Files are read once per Workspace. `reloaded()` gives one that reads them again."""

    project_dir: Path | None = None
    profiles_dir: Path | None = None
    target_name: str | None = None
    config_file: Path | None = None
    dbt_executable: str | None = None
    # Production's artifacts, and whether unbuilt parents are read from there.
    state_path: Path | None = None
    defer: bool = False
    variables: Mapping[str, Any] = field(default_factory=dict)
    full_refresh: bool = False
    use_cache: bool = True

    def reloaded(self, **changes: Any) -> Workspace:
        return replace(self, **changes)

    @cached_property
    def found_root(self) -> Path | None:
        """None where no folder was named and none of the usual ones holds a project."""
        if named := self.project_dir or os.environ.get("DBT_PROJECT_DIR"):
            folder = Path(named).expanduser().resolve()
            if not (folder / PROJECT_FILE).is_file():
                raise GovError(f"{folder} is no dbt project: it has no {PROJECT_FILE}.")
            return folder
        return next(
            (folder for folder in (Path.cwd(), Path.cwd() / "dbt_project") if (folder / PROJECT_FILE).is_file()), None
        )

    @property
    def root(self) -> Path:
        if self.found_root is None:
            raise GovError(f"there is no {PROJECT_FILE} in {Path.cwd()} or in ./dbt_project. Pass --project-dir.")
        return self.found_root

    @cached_property
    def config_path(self) -> Path | None:
        return self.config_file.resolve() if self.config_file else find_config(self.found_root or Path.cwd())

    @cached_property
    def config(self) -> Config:
        return load_config(self.config_path)

    @property
    def baseline_path(self) -> Path:
        return (self.found_root or Path.cwd()) / BASELINE_NAME

    @cached_property
    def baseline(self) -> Baseline:
        return read_baseline(self.baseline_path)

    @cached_property
    def target(self) -> Target:
        name = self.target_name or os.environ.get("DBT_TARGET")
        return load_target(self.root, find_profiles_dir(self.root, self.profiles_dir), name, self.variables)

    @cached_property
    def warehouse(self) -> Warehouse | None:
        return open_warehouse(self.target.adapter, self.target.settings, self.root)

    @cached_property
    def state_dir(self) -> Path:
        """For caches: in the project's `target` folder, or the user's cache where that cannot be written."""
        if named := os.environ.get("GOV_CACHE_DIR"):
            return Path(named).resolve() / _digest(self.found_root or Path.cwd())
        if self.found_root:
            folder = self.found_root / "target" / "gov"
            if os.access(next(path for path in (folder, *folder.parents) if path.exists()), os.W_OK):
                return folder
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        return cache / "gov-assets" / _digest(self.found_root or Path.cwd())

    @cached_property
    def dbt(self) -> Dbt:
        from gov_assets.dbt.invoke import Dbt, find_executable

        profiles_dir = find_profiles_dir(self.root, self.profiles_dir)
        executable = find_executable(self.dbt_executable)
        return Dbt(executable, self.root, profiles_dir, self.target, self.variables, self.state_dir)

    @cached_property
    def connected_dbt(self) -> Dbt:
        """For commands that reach the warehouse. dbt would retry an unreachable BigQuery for many minutes."""
        if self.target.adapter == "bigquery":
            self.require_connection()
        return self.dbt

    def require_connection(self) -> None:
        try:
            if self.warehouse:
                self.warehouse.describe("select 1 as one")
        except GovError as error:
            raise GovError(f"the warehouse of the target {self.target.name} cannot be reached: {error}") from None

    @property
    def dbt_flags(self) -> list[str]:
        """Those that change the SQL, and so go to both `compile` and `build`."""
        deferral = ["--defer", "--state", str(self.state_folder)] if self.defer else []
        return deferral + (["--full-refresh"] if self.full_refresh else [])

    @cached_property
    def fingerprint(self) -> str:
        from gov_assets.dbt.fingerprint import fingerprint

        return fingerprint(self.dbt)

    @cached_property
    def manifest(self) -> bytes:
        """From `dbt parse`, unless nothing that it reads has changed since the last one."""
        before = self.fingerprint
        if (cached := self.cached("manifest")) is not None:
            return cached
        manifest = self.dbt.parse()
        if self.reloaded().fingerprint == before:
            self.keep("manifest", manifest)
        return manifest

    def parse(self) -> Project:
        return decode_manifest(self.manifest, self.root / "target" / MANIFEST, self.root)

    def cached(self, kind: str) -> bytes | None:
        """What `keep` stored for the project as it is now, unless it is damaged."""
        try:
            stored = (self.state_dir / f"{kind}-{self.fingerprint}").read_bytes() if self.use_cache else b""
        except OSError:
            return None
        return stored[32:] if stored[:32] == hashlib.sha256(stored[32:]).digest() else None

    def keep(self, kind: str, data: bytes) -> None:
        """A full disk loses the cache and nothing else."""
        if not self.use_cache:
            return
        with contextlib.suppress(OSError):
            replace_file(self.state_dir / f"{kind}-{self.fingerprint}", hashlib.sha256(data).digest() + data)
            by_age = sorted(self.state_dir.glob(f"{kind}-*"), key=lambda path: path.stat().st_mtime_ns)
            for path in by_age[:-_KEPT_PER_KIND]:
                path.unlink()

    @property
    def state_folder(self) -> Path:
        if self.state_path is None:
            raise GovError("this needs production's manifest. Pass --state DIR.")
        path = self.state_path.resolve()
        return path.parent if path.is_file() else path

    def read_state(self, project: Project) -> Project | None:
        """Production's project. Trouble with it is an error, never "no changes"."""
        if self.state_path is None:
            return None
        path = self.state_path if self.state_path.is_file() else self.state_path / MANIFEST
        if not path.is_file():
            raise GovError(f"{path} does not exist. The state folder needs production's {MANIFEST}.")
        state = read_manifest(path)
        if state.name != project.name:
            raise GovError(f"{path} is a manifest of the project {state.name}, not of {project.name}.")
        return state

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Only one process can have a DuckDB file open, so runs on one file take turns."""
        path = str(self.target.settings.get("path") or ":memory:")
        if self.target.adapter != "duckdb" or path.startswith((":memory:", "md:", "motherduck:")):
            yield
            return
        import tempfile

        from filelock import FileLock

        with FileLock(Path(tempfile.gettempdir()) / f"gov-{_digest((self.root / path).resolve())}.lock", mode=0o666):
            yield


def _digest(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
