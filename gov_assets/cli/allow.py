"""gov allow"""

from typing import Any

import click

from gov_assets.adopt.rules.allowing import Allowing
from gov_assets.adopt.rules.lists import RuleLists
from gov_assets.adopt.rules.subjects import subject_named
from gov_assets.cli import options
from gov_assets.cli.editing import editing_options, finish, put_baseline
from gov_assets.editing.edits import Edits
from gov_assets.editing.yaml_project import ProjectYaml
from gov_assets.report.terminal import plain
from gov_assets.workspace.workspace import Workspace


@click.command()
@click.argument("reader")
@click.argument("node")
@options.project_options
@options.offline_option
@options.vars_option
@editing_options
def allow(workspace: Workspace, reader: str, node: str, variables: dict[str, Any], write: bool, check: bool) -> None:
    """Add the narrowest rule that lets READER read NODE. Either may be a folder."""
    # The manifest says all that is needed.
    workspace = workspace.reloaded(variables=variables, offline=True)
    project = workspace.with_upstream(workspace.parse())
    lists = RuleLists(ProjectYaml(project, Edits(workspace.root)))
    allowing = Allowing(lists, workspace.config, subject_named(project, reader))
    allowing.allow(subject_named(project, node))
    edits = lists.files.finish()
    if fixed := allowing.fixed(workspace.baseline):
        put_baseline(edits, workspace, workspace.baseline - fixed)
    for note in allowing.notes:
        click.echo(plain(note), err=True)
    finish(edits, write=write, check=check)
