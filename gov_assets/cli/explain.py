"""gov explain"""

from typing import Any

import click
import msgspec

from gov_assets.cli import options
from gov_assets.explain.explain import explain_subject
from gov_assets.explain.text import as_mermaid, as_text
from gov_assets.workspace.workspace import Workspace


@click.command()
@click.argument("name", metavar="NODE[.COLUMN]")
@options.project_options
@options.offline_option
@options.vars_option
@click.option(
    "--compile",
    "compiled",
    is_flag=True,
    help="Compile the project, to also find models that read the table without ref(). Always on for a column.",
)
@options.format_option(("text", "json", "mermaid"), "mermaid is a graph for Markdown.")
def explain(workspace: Workspace, name: str, variables: dict[str, Any], compiled: bool, output: str) -> None:
    """Explain one model, source or column.

    For a model or a source: which table it is and which setting decided that, who may read it, and who does.
    For a column: its policy tags, where its value comes from, and everywhere that the value goes.
    """
    explanation = explain_subject(workspace.reloaded(variables=variables), name, compiled=compiled)
    if output == "json":
        click.echo(msgspec.json.format(msgspec.json.encode(explanation)))
    else:
        click.echo((as_mermaid if output == "mermaid" else as_text)(explanation), nl=False)
