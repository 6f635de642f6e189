"""gov rollback"""

import click

from gov_assets.cli import options
from gov_assets.model.errors import GovError
from gov_assets.report.terminal import plain
from gov_assets.workspace.workspace import Workspace


@click.command()
@click.argument("names", metavar="MODEL...", nargs=-1, required=True)
@click.option("--reason", required=True, metavar="TEXT", help="Why. That is recorded and alerted.")
@click.option("--to", "time", default="", metavar="TIME", help="Go back to the version that was live then, in UTC.")
@options.project_options
@options.vars_option
@click.option("--alert", is_flag=True, help="Send the alert, without Dagster's daemon.")
def rollback(
    workspace: Workspace, names: tuple[str, ...], reason: str, time: str, variables: dict[str, object], alert: bool
) -> None:
    """Publish the previous version of these tables again.

    The tables that it replaces are kept, so another rollback undoes it.
    """
    from gov_assets.orchestration.jobs.rollback import RollbackConfig
    from gov_assets.orchestration.launch import launch_rollback

    config = RollbackConfig(models=list(names), reason=reason, to=time)
    finished = launch_rollback(workspace.reloaded(variables=variables), config, alert)
    for done in finished.report.rollbacks.values() if finished.report else ():
        click.echo(plain(done.message))
    for problem in finished.alert_problems:
        click.echo(f"warning: {problem}", err=True)
    if finished.problem:
        raise GovError(finished.problem)
