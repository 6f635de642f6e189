"""One dbt project with its target and settings: where every command and every run starts."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gov_assets.checks.publishing import require_known_publish
from gov_assets.dbt.locate import Locator
from gov_assets.dbt.manifest import MANIFEST, decode_manifest, read_manifest
from gov_assets.dbt.profile import Target, dbt_variable, find_profiles_dir
from gov_assets.dbt.project_file import PROJECT_FILE
from gov_assets.model.baseline import BASELINE_NAME, Baseline
from gov_assets.model.config import Config
from gov_assets.model.errors import GovError
from gov_assets.model.finding import Report
from gov_assets.model.project import Project
from gov_assets.model.rule import Rule
from gov_assets.settings import cache
from gov_assets.settings.baseline_file import read_baseline
from gov_assets.settings.config_file import find_config
from gov_assets.warehouses.base import Access, Warehouse
from gov_assets.warehouses.kinds import kind_of
from gov_assets.workspace.settings import Settings, load_settings

if TYPE_CHECKING:
    from gov_assets.dbt.fingerprint import Fingerprint
    from gov_assets.dbt.invoke import Dbt
    from gov_assets.workspace.upstream import UpstreamProjects


@dataclass(frozen=True)
class Setup:
    """What stays the same throughout one check or one build."""

    config: Config = field(default_factory=Config)
    rules: Sequence[Rule] = ()
    baseline: Baseline = frozenset()
    target: str | None = None
    # Production's project, and whether unbuilt parents are read from there.
    state: Project | None = None
    defer: bool = False
    # None where tables are not to be read.
    warehouse: Warehouse | None = None
    # Raises GovError if the warehouse cannot be reached.
    require_connection: Callable[[], None] = lambda: None
    cache_dir: Path | None = None
    config_path: Path | None = None
    baseline_path: Path | None = None
    # Gives the nodes that stand on other dbt projects' tables the rules and tags of those.
    with_upstream: Callable[[Project], Project] = lambda project: project


@dataclass(frozen=True)
class Workspace:
    """Files are read once per Workspace. `reloaded()` gives one that reads them again."""

    project_dir: Path | None = None
    profiles_dir: Path | None = None
    target_name: str | None = None
    profile_name: str | None = None
    config_file: Path | None = None
    dbt_executable: str | None = None
    # Production's artifacts, and whether unbuilt parents are read from there.
    state_path: Path | None = None
    defer: bool = False
    variables: Mapping[str, Any] = field(default_factory=dict)
    full_refresh: bool = False
    # Further arguments of `dbt build`, and what to look up about each table that it builds.
    build_flags: tuple[str, ...] = ()
    table_facts: tuple[str, ...] = ()
    use_cache: bool = True
    # No connection is opened, and no credentials are needed.
    offline: bool = False
    # The dbt beside us is run as it is, and not as gov-dbt.
    is_plain: bool = False

    def reloaded(self, **changes: Any) -> Workspace:
        return replace(self, **changes)

    @cached_property
    def found_root(self) -> Path | None:
        """None where no folder was named and none of the usual ones holds a project."""
        if named := self.project_dir or dbt_variable("PROJECT_DIR"):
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
    def settings(self) -> Settings:
        return load_settings(self.config_path, root=self.found_root)

    @property
    def config(self) -> Config:
        return self.settings.config

    @property
    def baseline_path(self) -> Path:
        return (self.found_root or Path.cwd()) / BASELINE_NAME

    @cached_property
    def baseline(self) -> Baseline:
        return read_baseline(self.baseline_path)

    @property
    def target(self) -> Target:
        return self.dbt.target

    @cached_property
    def resolved_target_name(self) -> str:
        """Cached, since asking dbt's code takes longer than all the rest of a warm check."""
        name = self.cached("target")
        if name is None:
            self.keep("target", name := self.target.name.encode())
        return name.decode()

    @cached_property
    def warehouse(self) -> Warehouse | None:
        opener = None if self.offline else kind_of(self.target.adapter).open
        return opener(Access(self.target.settings, self.root)) if opener else None

    @cached_property
    def state_dir(self) -> Path:
        return cache.cache_folder(self.found_root)

    @cached_property
    def dbt(self) -> Dbt:
        from gov_assets.dbt.invoke import Dbt, beside_python, other_executable

        profiles_dir = find_profiles_dir(self.root, self.profiles_dir)
        executable = beside_python("dbt") if self.is_plain else other_executable(self.dbt_executable)
        chosen = self.profile_name, self.target_name, self.variables
        return Dbt(executable, self.root, profiles_dir, *chosen, self.state_dir, self.offline)

    def with_plain_dbt(self) -> Workspace:
        """For a dbt-core beside us that turns out not to let the gate in."""
        return self.reloaded(is_plain=True)

    def setup(self, project: Project, target: str | None, warehouse: Warehouse | None) -> Setup:
        require_known_publish(project)
        # An unreadable manifest is an error before anything runs.
        self.with_upstream(project)
        return Setup(
            config=self.config,
            rules=self.settings.rules,
            baseline=self.baseline,
            target=target,
            state=self.read_state(project),
            defer=self.defer,
            warehouse=warehouse,
            require_connection=partial(require_connection, warehouse, target),
            cache_dir=self.state_dir if self.use_cache else None,
            config_path=self.config_path,
            baseline_path=self.baseline_path,
            with_upstream=self.with_upstream,
        )

    def with_upstream(self, project: Project) -> Project:
        """The project with the rules and tags of the other dbt projects that it reads."""
        return self._upstream.added_to(project) if self.settings.upstream else project

    def with_upstream_if_readable(self, project: Project) -> Project:
        """For Dagster's definitions. A location that does not load alerts nobody, and a run that fails does."""
        try:
            return self.with_upstream(project)
        except GovError:
            return project

    @cached_property
    def _upstream(self) -> UpstreamProjects:
        from gov_assets.workspace.upstream import UpstreamProjects

        return UpstreamProjects(self.settings.upstream, self.config, self.state_dir if self.use_cache else None)

    def located(self, report: Report, project: Project) -> Report:
        return Locator(project, self.config_path, self.baseline_path).located(report)

    @property
    def dbt_flags(self) -> list[str]:
        """Those that change the SQL, and so go to both `compile` and `build`."""
        deferral = ["--defer", "--state", str(self.state_folder)] if self.defer else []
        return deferral + (["--full-refresh"] if self.full_refresh else [])

    @cached_property
    def fingerprint(self) -> Fingerprint:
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
        return self.decoded(self.manifest)

    def decoded(self, manifest: bytes) -> Project:
        return decode_manifest(manifest, self.root / "target" / MANIFEST, self.root)

    def cached(self, kind: str) -> bytes | None:
        """What `keep` stored for the project as it is now."""
        return cache.load(self.state_dir, kind, self.fingerprint.whole) if self.use_cache else None

    def keep(self, kind: str, data: bytes) -> None:
        if self.use_cache:
            cache.store(self.state_dir, kind, self.fingerprint.whole, data)

    def beside(self, manifest: Path | None) -> Workspace:
        """Unless a project is named or we stand in one, a manifest in `target/` belongs to the project there."""
        is_chosen = self.project_dir or dbt_variable("PROJECT_DIR") or Path(PROJECT_FILE).is_file()
        if manifest is None or is_chosen:
            return self
        root = manifest.resolve().parent.parent
        return self.reloaded(project_dir=root) if (root / PROJECT_FILE).is_file() else self

    def with_dbts_state(self) -> Workspace:
        """Without a state of its own it takes dbt's from the environment, as dbt does where that has a manifest."""
        named = dbt_variable("STATE")
        if self.state_path or not (named and self.found_root and (self.root / named / MANIFEST).is_file()):
            return self
        return self.reloaded(state_path=self.root / named)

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
        """Runs take turns where only one process can have the warehouse open."""
        path = kind_of(self.target.adapter).locked_file(Access(self.target.settings, self.root))
        if path is None:
            yield
            return
        import tempfile

        from filelock import FileLock

        with FileLock(Path(tempfile.gettempdir()) / f"gov-{cache.path_digest(path)}.lock", mode=0o666):
            yield


def require_connection(warehouse: Warehouse | None, target: str | None) -> None:
    try:
        if warehouse:
            warehouse.describe("select 1 as one")
    except GovError as error:
        raise GovError(f"the warehouse of the target {target} cannot be reached: {error}") from None
