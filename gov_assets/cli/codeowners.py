"""`gov codeowners`."""

import click

from gov_assets.adopt.owners.block import problems, warnings, with_block
from gov_assets.adopt.owners.ownership import CODEOWNERS_PLACES, ownership
from gov_assets.cli.editing import editing_options, finish
from gov_assets.cli.options import project_options
from gov_assets.dbt.locate import git_root
from gov_assets.editing.edits import Edits
from gov_assets.report.terminal import plain
from gov_assets.workspace.workspace import Workspace


@click.command()
@project_options
@editing_options
def codeowners(workspace: Workspace, write: bool, check: bool) -> None:
    """Write CODEOWNERS from your dbt groups, and check that no other line overrides them."""
    root = workspace.root
    repository = git_root(root) or root
    project = workspace.parse()
    owned = ownership(project, workspace.config, root, repository, workspace.config_path)
    name = next((place for place in CODEOWNERS_PLACES if (repository / place).is_file()), CODEOWNERS_PLACES[0])
    edits = Edits(root)
    text = with_block(edits.read(repository / name), name, project.name, root.relative_to(repository).as_posix(), owned)
    edits.put(repository / name, text)
    for warning in warnings(text, name, owned):
        click.echo(f"warning: {plain(warning)}", err=True)
    errors = problems(text, name, repository, owned)
    for error in errors:
        click.echo(f"error: {plain(error)}", err=True)
    finish(edits, write=write, check=check, failed=bool(errors))
