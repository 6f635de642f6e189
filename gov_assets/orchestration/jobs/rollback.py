"""`gov rollback` as a Dagster job. Its run is the record of the rollback, and what the alert is about."""

from datetime import UTC, datetime

from dagster import Config, JobDefinition, MetadataValue, OpExecutionContext, job, op
from msgspec.structs import replace
from pydantic import Field

from gov_assets.engine.client import work_on_tables
from gov_assets.gate.reporter import summary_of
from gov_assets.model.errors import GovError
from gov_assets.model.graph import Graph
from gov_assets.model.project import Node, Project
from gov_assets.model.run import RunReport
from gov_assets.orchestration.running.steps import could_not_run
from gov_assets.orchestration.storage.run_log import GOVERNED_TAG, record_progress, record_report
from gov_assets.report.markdown import escape
from gov_assets.workspace.workspace import Workspace

ROLLBACK_OP = "roll_back"


class RollbackConfig(Config):
    models: list[str] = Field(description="The models whose earlier version is to be published again.")
    reason: str = Field(description="Why. That is recorded and alerted.")
    to: str = Field(default="", description="A time in UTC at which the version was live. Without it, the newest.")


def rollback_request(project: Project, config: RollbackConfig) -> tuple[list[Node], datetime | None]:
    """Raises GovError for what can be told to be wrong without the warehouse."""
    # Here, so that loading the code location does not pay for them.
    from gov_assets.adopt.rules.subjects import node_named
    from gov_assets.record.periods import parse_since

    if not (config.reason.strip() and config.models):
        raise GovError("a rollback needs a model and a reason.")
    nodes = {node.id: node for node in (node_named(project, name) for name in config.models)}
    for node in (node for node in nodes.values() if not node.is_stored):
        raise GovError(f"{node.label} has no rows of its own. Roll back the tables that it reads.")
    return list(nodes.values()), parse_since(config.to, datetime.now(UTC), "--to") if config.to.strip() else None


def rollback_job(workspace: Workspace, project_name: str) -> JobDefinition:
    @op(name=ROLLBACK_OP, tags={GOVERNED_TAG: project_name})
    def roll_back(context: OpExecutionContext, config: RollbackConfig) -> None:
        current, report = workspace.reloaded(), RunReport(project=project_name, target="", complete=False)
        try:
            project = current.parse()
            nodes, time = rollback_request(project, config)
            with current.exclusive():
                for answer in work_on_tables(current, "roll_back", nodes=tuple(n.id for n in nodes), time=time):
                    done = {key: replace(each, reason=config.reason.strip()) for key, each in answer.rollbacks.items()}
                    named = {key: summary_of(Graph(project), key) for key in done}
                    report = replace(
                        report,
                        target=answer.target,
                        rollbacks={**report.rollbacks, **done},
                        nodes={**report.nodes, **named},
                    )
                    record_progress(context, report)
        except GovError as error:
            record_report(context, replace(report, problem=str(error)))
            raise could_not_run(error) from None
        record_report(context, replace(report, complete=True))
        said = "\n\n".join(escape(each.message) for each in report.rollbacks.values())
        context.add_output_metadata({"rolled_back": MetadataValue.md(said)})

    @job(description="Publishes an earlier version of a table again.", tags={GOVERNED_TAG: project_name})
    def governance_rollback() -> None:
        roll_back()

    return governance_rollback
