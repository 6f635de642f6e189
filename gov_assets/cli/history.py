"""gov history"""

import contextlib
import os
from collections.abc import Sequence
from datetime import UTC, datetime

import click
import msgspec
from msgspec.structs import replace

from gov_assets.cli import options
from gov_assets.dbt.project_file import read_project_file
from gov_assets.model.errors import GovError, suggestion
from gov_assets.model.graph import Graph
from gov_assets.model.run import StoredRun
from gov_assets.model.wording import label_of
from gov_assets.record.history import history_of, is_named, nodes_in
from gov_assets.record.history_text import as_csv, as_text, unreadable_sentence
from gov_assets.record.periods import parse_since, parse_until
from gov_assets.record.state import Present, status_of
from gov_assets.workspace.workspace import Workspace


@click.command()
@click.argument("name", metavar="[NODE]", required=False)
@options.project_options
@click.option(
    "--since",
    "start",
    metavar="DATE",
    help="Leave out runs before this time, in UTC: 2026-03-31, '31 March 2026', 2026-Q1 or 30d.",
)
@click.option(
    "--until",
    "end",
    metavar="DATE",
    help="Leave out runs after this time, written like --since. A day, a month or a quarter counts to its end.",
)
@options.format_option(("text", "json", "csv"), "csv and json list every event of every run.")
def history(workspace: Workspace, name: str | None, start: str | None, end: str | None, output: str) -> None:
    """List what past runs held, and what waivers and overrides let through.

    Name a model, source or test as NODE to see only its events, and the models that were held because of it.
    """
    since = None if start is None else parse_since(start, datetime.now(UTC))
    until = None if end is None else parse_until(end, datetime.now(UTC))
    if since and until and until <= since:
        raise GovError(f"the period ends before it starts: --until {end} is not after --since {start}.")
    # An auditor may have the instance and no project.
    is_instance_alone = workspace.found_root is None and os.environ.get("DAGSTER_HOME")
    project = None if is_instance_alone else read_project_file(workspace.root).name

    from gov_assets.orchestration.storage.history import past_runs, stored_runs

    stored = list(stored_runs(workspace, project, since))
    if name is not None:
        _require_known(name, stored, workspace)
    if project and workspace.target_name not in {None, *(report.target for run in stored for report in run.reports)}:
        # A mistyped target must not read as a clean record either.
        _ = workspace.resolved_target_name
    found = history_of(stored, since, name, workspace.target_name, until)
    if name is not None and project and stored and until is None and output != "csv":
        # The record of a project that does not parse can still be read.
        with contextlib.suppress(GovError):
            graph, past = Graph(workspace.parse()), past_runs(workspace, project, workspace.resolved_target_name)
            tables = status_of(past.ledger, graph, past.partitions.keys(), Present(), past.remembered).tables
            found = replace(found, readers_see={key: seen for key, seen in tables.items() if is_named(key, name)})
    if output == "json":
        click.echo(msgspec.json.format(msgspec.json.encode(found)))
    elif output == "csv":
        click.echo(as_csv(found).encode(), nl=False)
    else:
        click.echo(as_text(found), nl=False)
    for entry in found.unreadable:
        click.echo(f"warning: {unreadable_sentence(entry)}", err=True)
    if not stored and not os.environ.get("DAGSTER_HOME"):
        click.echo("To see the runs of a Dagster deployment, set DAGSTER_HOME to its folder.", err=True)


def _require_known(name: str, stored: Sequence[StoredRun], workspace: Workspace) -> None:
    """A mistyped name must not read as a clean record. The runs come first: they also know what has been removed."""
    known = nodes_in(stored)
    if workspace.found_root and not any(is_named(node_id, name) for node_id in known):
        known.update(workspace.parse().nodes)
    if not any(is_named(node_id, name) for node_id in known):
        raise GovError(
            f"no node is named '{name}' in the project or in these runs.{suggestion(name, map(label_of, known))}"
        )
