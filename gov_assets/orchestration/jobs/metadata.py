"""`gov metadata push` as a Dagster job with a schedule."""

import os
from pathlib import Path

from dagster import Config, Definitions, Failure, OpExecutionContext, ScheduleDefinition, job, op

from gov_assets.metadata.lake.push import push
from gov_assets.model.errors import GovError
from gov_assets.workspace.settings import load_settings


class MetadataPushConfig(Config):
    write: bool = True


def metadata_push_definitions(config_path: Path | None) -> Definitions:
    """The job `metadata_push` and its schedule. The job never removes a tag."""
    schedule = load_settings(config_path).config.metadata.schedule

    @op(description="Sets descriptions and policy tags in the lake from PostgreSQL's comments.")
    def push_comments(context: OpExecutionContext, config: MetadataPushConfig) -> None:
        try:
            result = push(config_path, os.environ, write=config.write, allow_untag=False)
        except GovError as error:
            raise Failure(str(error)) from None
        context.log.info(result.diff or "Nothing to change.")
        for item in result.report.findings:
            log = context.log.error if item.severity == "error" else context.log.warning
            log(f"[{item.code}] {item.message} Help: {item.help}")
        if problems := [*result.failures, *(item.message for item in result.report.errors)]:
            raise Failure("\n".join(problems), allow_retries=bool(result.failures))
        context.add_output_metadata({"changed_tables": result.changed, "warnings": len(result.report.findings)})

    @job
    def metadata_push() -> None:
        push_comments()

    timer = ScheduleDefinition(job=metadata_push, cron_schedule=schedule.cron, execution_timezone=schedule.timezone)
    return Definitions(jobs=[metadata_push], schedules=[timer])
