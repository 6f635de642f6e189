"""The `gov` command. Subcommands load on use, because most of start-up is imports."""

import gc
import io
import os
import sys
from importlib import import_module
from typing import Any

import click

from gov_assets import __version__
from gov_assets.model.errors import GovError

# Each is the click command of that name in the module of that name.
_COMMANDS = (
    "access adopt alerts allow audit build check codeowners demo doctor explain history metadata rollback unpublished "
    "waive"
)


class _Gov(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS.split()

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = getattr(import_module(f"gov_assets.cli.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except GovError as error:
            problem = str(error)
        except ModuleNotFoundError as error:
            problem = f"this command needs the Python package {error.name}, which is not installed."
        except OSError as error:
            problem = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        except KeyboardInterrupt:
            problem = "interrupted"
        click.echo(f"error: {problem}", err=True)
        ctx.exit(2)


@click.group(cls=_Gov, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="gov")
def gov() -> None:
    """Gates for a dbt project: a model that breaks a rule or fails a test never goes live.

    The exit status is 0 if there is no error, 1 if there is an error or the run failed, and 2 if the command could
    not run.
    """


def main() -> None:
    # Nearly all that a command allocates lives to its end.
    gc.set_threshold(50_000, 20, 100)
    for stream in (sys.stdout, sys.stderr):
        # Names and reasons may be in any script, whatever the locale.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    try:
        gov(prog_name="gov")
    except Exception as error:
        # Python would exit with 1, which here means that the rules ran.
        if os.environ.get("GOV_DEBUG"):
            raise
        click.echo(f"error: internal {type(error).__name__}: {error}\nSet GOV_DEBUG=1 for the traceback.", err=True)
        sys.exit(2)
    finally:
        # Python would otherwise walk every object once more on its way out.
        gc.freeze()
