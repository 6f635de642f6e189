"""gov access"""

from typing import Any

import click
import msgspec

from gov_assets.cli import options
from gov_assets.explain.access.formats import as_rows, as_text, gaps
from gov_assets.explain.access.survey import Surveyor
from gov_assets.explain.explain import find_subject
from gov_assets.model.errors import GovError
from gov_assets.model.project import Node, Project
from gov_assets.warehouses.kinds import KINDS, kind_of
from gov_assets.workspace.workspace import Workspace, require_connection


@click.command()
@click.argument("name", metavar="[NODE]", required=False)
@options.project_options
@options.vars_option
@click.option("--reader", metavar="WHO", help="Only what this user, role or group can read.")
@options.format_option(("text", "json", "csv"))
def access(workspace: Workspace, name: str | None, variables: dict[str, Any], reader: str | None, output: str) -> None:
    """Show which people can read each table, and through which grant."""
    if reader is not None and not reader.strip():
        raise GovError("--reader needs the name of a user, a role or a group.")
    workspace = workspace.reloaded(variables=variables)
    project, target = workspace.parse(), workspace.target
    nodes = [_table(project, name)] if name else [node for node in project.nodes.values() if node.has_table]
    kind = kind_of(target.adapter)
    if not kind.has_grants or workspace.warehouse is None:
        known = ", ".join(other.title for other in KINDS if other.has_grants)
        raise GovError(f"the target {target.name} is on {kind.title}. gov access reads the grants of {known}.")
    survey = Surveyor(project, workspace.config, workspace.warehouse).survey(nodes, target.name, reader)
    is_incomplete = any(gap.failed for gap in survey.not_seen)
    if is_incomplete and not survey.grants and not kind.dbt_keeps_retrying:
        require_connection(workspace.warehouse, target.name)
    if output == "json":
        click.echo(msgspec.json.format(msgspec.json.encode(survey)))
    elif output == "csv":
        click.echo(as_rows(survey).encode(), nl=False)
        click.echo("\n".join(gaps(survey)), err=True)
    else:
        click.echo(as_text(survey))
    if is_incomplete:
        raise GovError("the answer is incomplete, so there may be more readers. It says what was not seen.")


def _table(project: Project, name: str) -> Node:
    node, column = find_subject(project, name)
    if column:
        raise GovError(f"gov access takes a node, and '{name}' names a column. Ask about {node.label}.")
    if not node.has_table:
        raise GovError(f"{node.label} has no table or view in this project, so it has no readers.")
    return node
