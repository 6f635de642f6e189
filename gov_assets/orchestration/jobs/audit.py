"""The summary of `gov audit` in Dagster. It is a job, so that "materialize all" does not run it."""

from functools import partial

from dagster import Failure, JobDefinition, MetadataValue, OpExecutionContext, job, op

from gov_assets.model.errors import GovError
from gov_assets.workspace.workspace import Workspace


def audit_job(workspace: Workspace) -> JobDefinition:
    @op(description="For each declared safeguard: does it block, alert someone, or do nothing?")
    def audit_safeguards(context: OpExecutionContext) -> None:
        # Here, so that loading the code location does not pay for them.
        from gov_assets.audit.audit import audit_workspace
        from gov_assets.audit.text import as_markdown
        from gov_assets.orchestration.storage.history import past_runs

        try:
            with workspace.exclusive():
                audit = audit_workspace(workspace.reloaded(), partial(past_runs, workspace, instance=context.instance))
        except GovError as error:
            raise Failure(str(error), allow_retries=False) from None
        context.add_output_metadata(
            {
                "audit": MetadataValue.md(as_markdown(audit)),
                "errors": sum(problem.level == "error" for problem in audit.problems),
                "flags": len(audit.flags),
                "denied_edges": len(audit.denied),
            }
        )

    @job(description="Reports what is held or broken, and which safeguards would stop nothing. It builds nothing.")
    def governance_audit() -> None:
        audit_safeguards()

    return governance_audit
