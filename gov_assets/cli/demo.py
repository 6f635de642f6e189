"""gov demo"""

import shlex
from pathlib import Path

import click

from gov_assets.cli.example import FAULTS, copy_example


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--break", "faults", multiple=True, type=click.Choice(list(FAULTS)), help="Plant this fault in the example."
)
def demo(folder: Path, faults: tuple[str, ...]) -> None:
    """Copy the example project, a small shop, to DIR."""
    copy_example(folder, faults)
    click.echo(f"The example is in {folder}.")
    for name in faults:
        click.echo(f"Planted in {FAULTS[name].path}: {FAULTS[name].summary}.")
    click.echo(f"Next: gov build --project-dir {shlex.quote(str(folder))}")
