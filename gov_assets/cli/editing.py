"""What every command that edits files shares: a diff, edits only with --write, and --check for CI."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from gov_assets.editing.diff import line_end
from gov_assets.editing.edits import Edits
from gov_assets.model.baseline import Baseline
from gov_assets.model.wording import count
from gov_assets.report.terminal import plain
from gov_assets.settings.baseline_file import render_baseline
from gov_assets.workspace.workspace import Workspace

_Command = TypeVar("_Command", bound=Callable[..., Any])
_LISTED = 10


def editing_options(command: _Command) -> _Command:
    """Adds --write and --check, and passes `write` and `check`."""
    check = click.option("--check", is_flag=True, help="Exit with status 1 if there is something to edit.")
    write = click.option("--write", is_flag=True, help="Make the edits. Without it, they are only shown.")
    return write(check(command))


def finish(edits: Edits, *, write: bool, check: bool, failed: bool = False) -> None:
    """Ends the command. `failed` asks for exit status 1 whatever there is to edit."""
    click.echo(edits.diff().encode("utf-8", "surrogateescape"), nl=False)
    files = count(len(edits), "file")
    if not edits:
        click.echo("Nothing to edit.", err=True)
    elif write:
        edits.write()
        click.echo(f"Edited {files}.", err=True)
    else:
        click.echo(f"{files} to edit. Run again with --write to do so.", err=True)
    if failed or (check and edits):
        click.get_current_context().exit(1)


def tell(heading: str, messages: Sequence[str]) -> None:
    for message in messages[:_LISTED]:
        click.echo(plain(f"{heading}: {message}"), err=True)
    if len(messages) > _LISTED:
        click.echo(f"{heading}: and {len(messages) - _LISTED} more", err=True)


def put_baseline(edits: Edits, workspace: Workspace, baseline: Baseline) -> None:
    newline = line_end(edits.read(workspace.baseline_path))
    edits.put(workspace.baseline_path, render_baseline(baseline).replace("\n", newline))
