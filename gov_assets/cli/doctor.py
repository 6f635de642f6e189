"""gov doctor"""

import click

from gov_assets.cli import options
from gov_assets.workspace.workspace import Workspace


@click.command()
@options.project_options
def doctor(workspace: Workspace) -> None:
    """Try everything that the gate relies on, in scratch schemas of the real warehouse.

    It builds a few made-up rows, fails a test, publishes, looks at what survived, and removes the schemas. It never
    touches the project's tables.

    The exit status is 0 if everything works, 1 if something does not, and 2 if it cannot connect.
    """
    from gov_assets.doctor.probes import probes

    has_failed = False
    for probe in probes(workspace):
        word, color = (
            ("FAILED", "red") if probe.problem else ("skipped", "yellow") if probe.not_tried else ("ok", "green")
        )
        click.echo(f"{click.style(f'{word:<8}', fg=color)}{probe.assumption}")
        if cause := (probe.problem or probe.not_tried).strip().rstrip("."):
            click.echo(f"        {cause}." + (f"\n        help: {probe.remedy}" if probe.problem else ""))
        has_failed |= bool(probe.problem)
    click.get_current_context().exit(int(has_failed))
