"""The public Python interface: one dbt project as Dagster definitions, whole or in parts."""

import logging
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from dagster import (
    AssetsDefinition,
    BackfillPolicy,
    Definitions,
    PartitionsDefinition,
    RetryPolicy,
    SensorDefinition,
    TimeWindowPartitionsDefinition,
)
from dagster_dbt import DagsterDbtTranslator, DbtProject

from gov_assets.dbt.manifest import MANIFEST, MAX_MANIFEST_BYTES, as_utf8_json, decode_manifest
from gov_assets.dbt.project_file import project_files
from gov_assets.model.errors import GovError
from gov_assets.model.project import Project
from gov_assets.orchestration.alerting.sensor import project_sensor
from gov_assets.orchestration.defining.assets import OpOptions, graph_of_ops, one_op
from gov_assets.orchestration.defining.private import Job
from gov_assets.orchestration.defining.private_speed import without_garbage_collection
from gov_assets.orchestration.defining.sharing import share_code_location
from gov_assets.orchestration.defining.sources import KeepingSourcesApart, source_assets
from gov_assets.orchestration.defining.specs import Specs, build_specs
from gov_assets.orchestration.jobs import builds
from gov_assets.orchestration.running.run_options import CliArgs, with_cli_args
from gov_assets.orchestration.running.steps import DbtVars, Steps
from gov_assets.settings import cache
from gov_assets.settings.files import read_bytes
from gov_assets.workspace.workspace import Workspace

PathLike = str | os.PathLike[str]

_METADATA = ("row_count", "column_metadata")


class GovernedProject:
    """A dbt project behind the gate. Its methods give the parts for a code location that has definitions already.

    `manifest` is a packaged manifest.json, with which the definitions load without dbt.
    `state_path` is the folder with production's manifest, and `defer` reads unbuilt parents from there.
    """

    def __init__(
        self,
        project_dir: PathLike | DbtProject,
        *,
        profiles_dir: PathLike | None = None,
        target: str | None = None,
        config: PathLike | None = None,
        manifest: PathLike | None = None,
        dbt_executable: PathLike | None = None,
        state_path: PathLike | None = None,
        defer: bool = False,
    ) -> None:
        given = project_dir if isinstance(project_dir, DbtProject) else None
        self._workspace = Workspace(
            project_dir=_path(project_dir.project_dir if isinstance(project_dir, DbtProject) else project_dir),
            profiles_dir=_path(profiles_dir or (_own_profiles_dir(given) if given else None)),
            target_name=target or (given.target if given else None),
            profile_name=given.profile if given else None,
            config_file=_path(config),
            dbt_executable=os.fspath(dbt_executable) if dbt_executable else None,
            state_path=_path(state_path or (given.state_path if given else None)),
            defer=defer,
        )
        self._dbt_project = given or DbtProject(self._workspace.root)
        self._manifest_path = _path(manifest)
        self._selections: list[Specs] = []
        share_code_location()

    @without_garbage_collection()
    def assets(
        self,
        *,
        name: str | None = None,
        select: str = "fqn:*",
        exclude: str = "",
        selector: str = "",
        translator: DagsterDbtTranslator | None = None,
        partitions_def: PartitionsDefinition[str] | None = None,
        dbt_vars: DbtVars | None = None,
        backfill_policy: BackfillPolicy | None = None,
        retry_policy: RetryPolicy | None = None,
        pool: str | None = None,
        op_tags: Mapping[str, Any] | None = None,
        source_checks: bool | None = None,
        single_op: bool = False,
        cli_args: CliArgs = (),
        include_metadata: Sequence[str] = (),
    ) -> AssetsDefinition:
        """The selected models as gated assets. Each further selection of one project needs a `name` of its own.

        `dbt_vars` is a mapping, or a function of the op's context. `single_op` measures freshness inside the build op,
        which lets a Python asset stand between two of these models. `cli_args` go to `dbt build`, and may be a function
        too. `include_metadata` may have `row_count`; `column_metadata` is always on.
        """
        if unknown := set(include_metadata) - set(_METADATA):
            raise GovError(f"include_metadata takes {' and '.join(_METADATA)}, and not {min(unknown)!r}.")
        if not callable(cli_args):
            with_cli_args(self._workspace, cli_args)
        manifest, project = self._loaded
        selection = {"select": select, "exclude": exclude, "selector": selector}
        translator = translator or KeepingSourcesApart(manifest)
        specs = build_specs(
            manifest, project, self._workspace.config, self._dbt_project, translator, selection, source_checks
        )
        self._selections.append(specs)
        if backfill_policy is None and isinstance(partitions_def, TimeWindowPartitionsDefinition):
            backfill_policy = BackfillPolicy.single_run()
        name = name or f"{project.name}_dbt"
        options = OpOptions(name, partitions_def, backfill_policy, retry_policy, pool, op_tags or {})
        is_partitioned = any(partitions_def or spec.partitions_def for spec in specs.assets)
        workspace = self._workspace.reloaded(table_facts=("column_metadata", *include_metadata))
        steps = Steps(workspace, specs, dbt_vars, is_partitioned, cli_args)
        return (one_op if single_op else graph_of_ops)(steps, options)

    def job(self, *assets: AssetsDefinition, name: str = "governed_build_job", build: bool = True) -> Job:
        """Builds the assets, and gives results for all their checks. Without `build`, only the gate's checks run."""
        does = "Builds every model that breaks no rule." if build else "Checks the live tables, and builds nothing."
        return builds.job(name, builds.selection(assets, build), self._loaded[1].name, does)

    def sources(self) -> list[AssetsDefinition]:
        """The sources that the selections so far read. One that the code location defines itself is left out."""
        return list(filter(None, [source_assets(self._selections)]))

    def alerts_sensor(self, *assets: AssetsDefinition, name: str = "governance_alerts") -> SensorDefinition:
        """One for the project, whatever the number of selections."""
        keys = {key for definition in assets for key in definition.keys}
        return project_sensor(self._workspace, self._loaded[1].name, keys, name)

    def definitions(self, **options: Any) -> Definitions:
        """Assets, sources, jobs, schedules and the sensor. `options` are those of `assets`."""
        assets = self.assets(**{"source_checks": True, **options})
        build, checks = self.job(assets), self.job(assets, name="governance_checks_job", build=False)
        schedules = builds.schedules(build, checks, assets, self._workspace.config.schedule)
        own = Definitions(
            assets=[assets, *self.sources()],
            jobs=[build, checks],
            schedules=schedules,
            sensors=[self.alerts_sensor(assets)],
        )
        return Definitions.merge(own, *builds.companions(self._workspace, self._loaded[1].name))

    @cached_property
    def _loaded(self) -> tuple[Mapping[str, Any], Project]:
        """Only the graph comes from here. Each run parses the project again, so an old manifest opens no door."""
        root = self._workspace.root
        path = self._manifest_path or root / "target" / MANIFEST
        data = read_bytes(path, MAX_MANIFEST_BYTES) if self._manifest_path else self._current_manifest(path)
        data = as_utf8_json(data, path)
        project = self._workspace.with_upstream_if_readable(decode_manifest(data, path, root))
        return msgspec.json.decode(data), project

    def _current_manifest(self, packaged: Path) -> bytes:
        workspace = self._workspace
        if packaged.is_file():
            written = packaged.stat().st_mtime
            files = list(project_files(workspace.root))
            # A folder changes when a file is taken out of it.
            folders = {path.parent for path in files} - {workspace.root}
            if all(path.stat().st_mtime <= written for path in (*files, *folders)):
                return read_bytes(packaged, MAX_MANIFEST_BYTES)
        try:
            return workspace.manifest
        except GovError as error:
            # A location that does not load tells nobody. With the last graph, each run fails and alerts dbt's message.
            last = cache.load_newest(workspace.state_dir, "manifest")
            if last is None and not packaged.is_file():
                raise
            logging.getLogger("gov_assets").warning("The assets are those of the last manifest, since %s", error)
            return last or read_bytes(packaged, MAX_MANIFEST_BYTES)


def build_definitions(
    project_dir: PathLike | DbtProject,
    *,
    profiles_dir: PathLike | None = None,
    target: str | None = None,
    config: PathLike | None = None,
    manifest: PathLike | None = None,
    dbt_executable: PathLike | None = None,
    state_path: PathLike | None = None,
    defer: bool = False,
    **options: Any,
) -> Definitions:
    """A dbt project as gated assets, with jobs, schedules and the sensor `governance_alerts`.

    The named arguments are those of `GovernedProject`, and `options` those of `GovernedProject.assets`.
    """
    project = GovernedProject(
        project_dir,
        profiles_dir=profiles_dir,
        target=target,
        config=config,
        manifest=manifest,
        dbt_executable=dbt_executable,
        state_path=state_path,
        defer=defer,
    )
    return project.definitions(**options)


def _path(path: PathLike | None) -> Path | None:
    return Path(path).expanduser().resolve() if path else None


def _own_profiles_dir(project: DbtProject) -> Path | None:
    """A DbtProject names its own folder when it was given none."""
    return project.profiles_dir if (project.profiles_dir / "profiles.yml").is_file() else None
