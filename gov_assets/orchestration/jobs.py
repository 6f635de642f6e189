"""Jobs and schedules."""

from collections.abc import Iterable, Iterator
from typing import Any

from dagster import (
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

from gov_assets.checks.catalog import CHECKS
from gov_assets.model.config import ScheduleConfig
from gov_assets.model.errors import GovError
from gov_assets.orchestration.audit_asset import audit_job
from gov_assets.orchestration.metadata_job import metadata_push_definitions
from gov_assets.orchestration.private import Job
from gov_assets.orchestration.run_log import GOVERNED_TAG
from gov_assets.workspace.workspace import Workspace


def with_checks(assets: Iterable[AssetsDefinition]) -> AssetSelection:
    """Selecting assets alone leaves out the checks on their sources."""
    keys = [key for definition in assets for key in definition.keys]
    checks = [key for definition in assets for key in definition.check_keys]
    return AssetSelection.assets(*keys) | AssetSelection.checks(*checks)


def governance_checks(assets: Iterable[AssetsDefinition]) -> AssetSelection:
    names = {check.name for check in CHECKS if check.description}
    return AssetSelection.checks(*(key for entry in assets for key in entry.check_keys if key.name in names))


def job(name: str, selection: AssetSelection, project: str, description: str | None = None) -> Job:
    return define_asset_job(name, selection, description=description, tags={GOVERNED_TAG: project})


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


def companions(workspace: Workspace) -> Iterator[Definitions]:
    """The jobs that build nothing in dbt."""
    yield Definitions(jobs=[audit_job(workspace)])
    if workspace.config.metadata.can_push:
        yield metadata_push_definitions(workspace.config_path)
