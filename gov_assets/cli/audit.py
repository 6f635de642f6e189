"""gov audit"""

import contextlib
from functools import partial
from typing import Any

import click
from rich.console import Console

from gov_assets.audit.audit import Audit, audit_workspace, failed_audit
from gov_assets.audit.export import as_csv, as_json
from gov_assets.audit.page import as_html
from gov_assets.audit.text import coverage, for_terminal
from gov_assets.cli import options
from gov_assets.dbt.project_file import read_project_file
from gov_assets.model.errors import GovError
from gov_assets.record.folder import has_record
from gov_assets.record.past import Past
from gov_assets.report.terminal import plain
from gov_assets.workspace.workspace import Workspace

# A file or a log has no width to fit.
_UNWRAPPED = 200


@click.command(cls=options.SelectingCommand)
@options.project_options
@options.offline_option
@options.select_option
@options.vars_option
@click.option(
    "--all", "everything", is_flag=True, help="In the text, list everything instead of the first five of each list."
)
@options.format_option(
    ("text", "json", "html", "csv"), "html is a page for data owners and auditors. csv lists the tagged columns."
)
def audit(
    workspace: Workspace, select: tuple[str, ...], variables: dict[str, Any], everything: bool, output: str
) -> None:
    """Report what is held or broken, where tagged data is, and who may read what.

    The audit also names the safeguards that would stop nothing. It changes nothing in the warehouse, and exits with 0
    whatever it finds.
    """
    try:
        result = audit_workspace(workspace.reloaded(variables=variables), partial(_read_past, workspace), select)
    except GovError as error:
        if output == "html":
            # The page may be published by a job, and an empty file would tell its readers nothing.
            click.echo(as_html(_failed(workspace, error)).encode(), nl=False)
        raise
    if output == "json":
        click.echo(as_json(result))
    elif output == "csv":
        click.echo(as_csv(result).encode(), nl=False)
        if select:
            click.echo(plain(coverage(result)), err=True)
    elif output == "html":
        click.echo(as_html(result).encode(), nl=False)
    else:
        console = Console(width=None if Console().is_terminal else _UNWRAPPED)
        console.print(for_terminal(result, everything=everything))


def _failed(workspace: Workspace, error: GovError) -> Audit:
    project, past = "the project", Past("an unknown target")
    with contextlib.suppress(GovError):
        project = read_project_file(workspace.root).name
        past = _read_past(workspace, project, workspace.resolved_target_name)
    return failed_audit(project, past, str(error))


def _read_past(workspace: Workspace, project: str, target: str) -> Past:
    if not has_record(workspace):
        return Past(target)
    from gov_assets.orchestration.storage.history import past_runs

    return past_runs(workspace, project, target)
