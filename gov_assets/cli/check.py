"""gov check"""

import gc
from pathlib import Path
from typing import Any

import click

from gov_assets.checks.catalog import ALL_WORDS, WORDS
from gov_assets.cli import options
from gov_assets.model.errors import GovError, suggestion
from gov_assets.report import brief
from gov_assets.report.formats import FORMATS, render
from gov_assets.workspace.last_verdict import LastVerdict, Verdict
from gov_assets.workspace.workspace import Workspace


def _groups(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> frozenset[str]:
    names = frozenset(name.strip().lower() for listed in given for name in listed.split(","))
    for name in sorted(names - ALL_WORDS):
        raise click.BadParameter(f"'{name}' is not one of {', '.join(WORDS)}.{suggestion(name, WORDS)}")
    return names or ALL_WORDS


@click.command(cls=options.SelectingCommand)
@options.project_options
@options.offline_option
@options.select_option
@options.evidence_options
@options.vars_option
@click.option(
    "--only",
    multiple=True,
    metavar="RULES",
    callback=_groups,
    help=f"Apply only some of these rules: {','.join(WORDS)}.",
)
@click.option("--no-cache", is_flag=True, help="Neither read nor write the cache.")
@click.option("--verbose", "-v", is_flag=True, help="List every warning, and all that is waived or not evaluated.")
@options.format_option(FORMATS)
def check(
    workspace: Workspace,
    select: tuple[str, ...],
    manifest: Path | None,
    catalog: Path | None,
    live: bool,
    state: Path | None,
    defer: bool,
    variables: dict[str, Any],
    only: frozenset[str],
    no_cache: bool,
    verbose: bool,
    output: str,
) -> None:
    """Apply the rules without building anything."""
    workspace = workspace.reloaded(state_path=state, defer=defer, variables=variables, use_cache=not no_cache)
    workspace = workspace.beside(manifest).with_dbts_state()
    asks_warehouse = live or not (manifest or workspace.offline)
    asked = repr((workspace, select, sorted(only), manifest, catalog, verbose, output))
    last = None if asks_warehouse else LastVerdict(workspace, asked, [path for path in (manifest, catalog) if path])
    if verdict := last and last.recall():
        click.echo(verdict.text)
        click.get_current_context().exit(verdict.status)
    # Here, so that repeating the last answer does not pay for them.
    from gov_assets.engine.inspection import gather_facts
    from gov_assets.gate.judge import judge

    # Nearly all that a check allocates lives to its end, so frequent collections only cost time.
    gc.set_threshold(1_000_000)
    project, facts = gather_facts(workspace, select=select, only=only, manifest=manifest, catalog=catalog, live=live)
    report = workspace.located(judge(project, facts, only=only, baseline=workspace.baseline), project)
    text = brief.render(report, project) if output == "text" and not verbose else render(report, output)
    click.echo(text)
    # A cycle is never freed, since `main` freezes the collector. Freeing it would be a tenth of a short check.
    kept: list[object] = [project, facts]
    kept.append(kept)
    # Offline, Jinja may fail only for want of the warehouse.
    if facts.broken and not workspace.offline:
        raise GovError(f"dbt compile failed: {facts.broken[min(facts.broken)]}")
    verdict = Verdict(text, 1 if report.errors else 0)
    if last:
        last.keep(verdict)
    click.get_current_context().exit(verdict.status)
