"""Options that commands share."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from gov_assets.workspace.workspace import Workspace

Command = Callable[..., Any]

_PATH = click.Path(path_type=Path)
_PROJECT_OPTIONS = (
    click.option(
        "--project-dir", type=_PATH, help="The dbt project. Default: DBT_PROJECT_DIR, then . or ./dbt_project."
    ),
    click.option("--profiles-dir", type=_PATH, help="The folder with profiles.yml."),
    click.option("--target", "-t", "target_name", metavar="NAME", help="The dbt target."),
    click.option("--config", "config_file", type=_PATH, help="Another governance.yml."),
)


def project_options(command: Command) -> Command:
    """Passes them on as `workspace`."""

    @functools.wraps(command)
    def with_workspace(**options: Any) -> Any:
        names = ("project_dir", "profiles_dir", "target_name", "config_file")
        return command(workspace=Workspace(**{name: options.pop(name) for name in names}), **options)

    wrapped: Command = with_workspace
    for option in reversed(_PROJECT_OPTIONS):
        wrapped = option(wrapped)
    return wrapped


def offline_option(command: Command) -> Command:
    """Goes below `project_options`, whose `workspace` it changes."""

    @functools.wraps(command)
    def with_offline(workspace: Workspace, offline: bool, **options: Any) -> Any:
        return command(workspace=workspace.reloaded(offline=offline), **options)

    return click.option("--offline", is_flag=True, help="Do not connect to the warehouse. No credentials are needed.")(
        with_offline
    )


def _variables(_context: click.Context, _option: click.Parameter, text: str | None) -> dict[str, Any]:
    if text is None:
        return {}
    from gov_assets.settings.files import compose_yaml, construct_yaml

    variables = construct_yaml(compose_yaml(text, Path("--vars")), Path("--vars"))
    if not isinstance(variables, dict):
        raise click.BadParameter("write a YAML mapping, such as '{day: 2026-01-31}'.")
    return variables


class SelectingCommand(click.Command):
    """Takes `--select a b`, as dbt does. For commands without arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        joined: list[str] = []
        for argument in args:
            if len(joined) > 1 and joined[-2] in ("--select", "-s", "--exclude") and not argument.startswith("-"):
                joined[-1] += f" {argument}"
            else:
                joined.append(argument)
        return super().parse_args(ctx, joined)


select_option = click.option(
    "--select", "-s", multiple=True, metavar="SELECTOR", help="Only these models, in dbt's selection syntax."
)
state_option = click.option("--state", type=_PATH, help="The folder with production's manifest.json.")
defer_option = click.option("--defer", is_flag=True, help="Read unbuilt parents from production. Needs --state.")
vars_option = click.option(
    "--vars", "variables", metavar="YAML", callback=_variables, help="dbt variables, as for dbt's own --vars."
)


def format_option(formats: Sequence[str], help_text: str | None = None) -> Callable[[Command], Command]:
    """Passes `--format` on as `output`."""
    choice = click.Choice(formats, case_sensitive=False)
    return click.option("--format", "output", type=choice, default="text", show_default=True, help=help_text)


def evidence_options(command: Command) -> Command:
    """What a check compares the project with. Passes `manifest`, `catalog`, `live`, `state` and `defer`."""
    manifest = click.option("--manifest", type=_PATH, help="Read this manifest instead of running dbt.")
    catalog = click.option("--catalog", type=_PATH, help="Compare columns with this catalog.json.")
    live = click.option("--live", is_flag=True, help="Compare columns and policy tags with the warehouse.")
    return manifest(catalog(live(state_option(defer_option(command)))))
