"""Jobs and schedules."""

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Any

from dagster import (
    AssetCheckKey,
    AssetKey,
    AssetsDefinition,
    AssetSelection,
    DagsterInvalidDefinitionError,
    Definitions,
    RunRequest,
    ScheduleDefinition,
    ScheduleEvaluationContext,
    SkipReason,
    define_asset_job,
)

from gov_assets.model.config import ScheduleConfig
from gov_assets.model.errors import GovError
from gov_assets.model.finding import PUBLISHING
from gov_assets.orchestration.defining.private import Job
from gov_assets.orchestration.defining.specs import comes_with, is_gate_check
from gov_assets.orchestration.jobs.audit import audit_job
from gov_assets.orchestration.jobs.metadata import metadata_push_definitions
from gov_assets.orchestration.jobs.rollback import rollback_job
from gov_assets.orchestration.storage.run_log import GOVERNED_TAG
from gov_assets.workspace.workspace import Workspace


@dataclass(frozen=True)
class _OfDefinitions(AssetSelection):
    """Looks the checks up when the job is resolved, since one may have been renamed by then."""

    asset_keys: Sequence[AssetKey]
    builds: bool

    def resolve_inner(self, asset_graph: Any, allow_missing: bool) -> Set[AssetKey]:
        return set(self.asset_keys) if self.builds else set()

    def resolve_checks_inner(self, asset_graph: Any, allow_missing: bool) -> Set[AssetCheckKey]:
        specs = [spec for each in asset_graph.assets_defs_for_keys(self.asset_keys) for spec in each.check_specs]
        if self.builds:
            built, nodes = set(self.asset_keys), map(asset_graph.get, self.asset_keys)
            every = {*(spec.key for spec in specs), *(key for node in nodes for key in node.check_keys)}
            return every - {spec.key for spec in specs if comes_with(spec, built)}
        return {spec.key for spec in specs if is_gate_check(spec) and spec.name != PUBLISHING}


def selection(assets: Iterable[AssetsDefinition], builds: bool) -> AssetSelection:
    """The assets with their tests and their sources' checks. Without `builds`, the gate's checks alone."""
    return _OfDefinitions(asset_keys=[key for definition in assets for key in definition.keys], builds=builds)


def job(name: str, chosen: AssetSelection, project: str, description: str | None = None) -> Job:
    return define_asset_job(name, chosen, description=description, tags={GOVERNED_TAG: project})


def schedules(build: Job, checks: Job, assets: AssetsDefinition, config: ScheduleConfig) -> list[ScheduleDefinition]:
    def request(context: ScheduleEvaluationContext) -> RunRequest | SkipReason:
        partitions = next((spec.partitions_def for spec in assets.specs if spec.partitions_def), None)
        if partitions is None:
            return RunRequest()
        keys = partitions.get_partition_keys(context.scheduled_execution_time, context.instance)
        return RunRequest(partition_key=keys[-1]) if keys else SkipReason("There is no partition yet.")

    def schedule(name: str, scheduled: Job, cron: str, **options: Any) -> ScheduleDefinition:
        try:
            return ScheduleDefinition(
                name=name, job=scheduled, cron_schedule=cron, execution_timezone=config.timezone, **options
            )
        except DagsterInvalidDefinitionError as error:
            raise GovError(f"governance.yml: schedule: {error}") from None

    return [
        schedule("governed_build_schedule", build, config.cron, execution_fn=request),
        schedule("governance_checks_schedule", checks, config.checks_cron),
    ]


def companions(workspace: Workspace, project: str) -> Iterator[Definitions]:
    """The jobs that build nothing in dbt."""
    yield Definitions(jobs=[audit_job(workspace), rollback_job(workspace, project)])
    if workspace.config.metadata.can_push:
        yield metadata_push_definitions(workspace.config_path)
