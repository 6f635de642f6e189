"""gov build"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from gov_assets.checks.publishing import require_known_publish
from gov_assets.cli import options
from gov_assets.gate.request import Request
from gov_assets.model.errors import GovError
from gov_assets.report.run_table import print_run
from gov_assets.workspace.selection import of_command
from gov_assets.workspace.settings import load_for_alerts
from gov_assets.workspace.workspace import Workspace


def _reasons(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    return {name.strip(): reason for name, _, reason in (entry.partition("=") for entry in given)}


@click.command(cls=options.SelectingCommand)
@options.project_options
@options.select_option
@click.option("--exclude", multiple=True, metavar="SELECTOR", help="Leave these models out.")
@options.state_option
@options.defer_option
@options.vars_option
@click.option("--full-refresh", is_flag=True, help="Rebuild incremental models and seeds from scratch.")
@click.option(
    "--allow-stale",
    multiple=True,
    metavar="SOURCE=REASON",
    callback=_reasons,
    help="Build although this source is stale.",
)
@click.option(
    "--allow-failed", multiple=True, metavar="TEST=REASON", callback=_reasons, help="Publish although this test fails."
)
@click.option("--alert", is_flag=True, help="Send the run's alerts, without Dagster's daemon.")
def build(
    workspace: Workspace,
    select: tuple[str, ...],
    exclude: tuple[str, ...],
    state: Path | None,
    defer: bool,
    variables: dict[str, Any],
    full_refresh: bool,
    allow_stale: dict[str, str],
    allow_failed: dict[str, str],
    alert: bool,
) -> None:
    """Build the selected models through Dagster, and publish those that break no rule and pass their tests."""
    workspace = workspace.reloaded(state_path=state, defer=defer, variables=variables, full_refresh=full_refresh)
    workspace = workspace.with_dbts_state()
    try:
        # Bad input is refused before Dagster is imported, which takes seconds.
        _ = workspace.config, workspace.baseline, workspace.dbt_flags
        click.echo(f"Reading {workspace.root}, target {workspace.resolved_target_name}.", err=True)
        project = workspace.parse()
        workspace.read_state(project)
        with_upstream = workspace.with_upstream(project)
        require_known_publish(project)
        allowed = Request(allow_stale=allow_stale, allow_failed=allow_failed)
        allowed.overrides(project)
        allowed.allowed_tests(project)
        chosen, excluded = of_command(workspace, project, select, exclude)
    except GovError as error:
        if alert:
            _alert(workspace, error)
        raise

    from gov_assets.orchestration.launch import launch

    finished = launch(workspace, with_upstream, chosen, excluded, allowed, alert)
    if finished is None:
        click.echo("Nothing to build.")
        return
    if finished.report and (finished.report.complete or finished.report.built):
        print_run(finished.report, with_upstream.label)
    _warn(finished.alert_problems)
    if finished.problem:
        raise GovError(finished.problem)
    click.get_current_context().exit(0 if finished.success else 1)


def _alert(workspace: Workspace, error: GovError) -> None:
    from gov_assets.orchestration.launch import alert_failed_start

    try:
        load_for_alerts(workspace.config_path)
        _warn(alert_failed_start(workspace, error))
    except GovError:
        _warn(["no alert was sent, since the project or its governance.yml cannot be read."])


def _warn(problems: Iterable[str]) -> None:
    for problem in problems:
        click.echo(f"warning: {problem}", err=True)
