"""gov metadata"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from gov_assets.adopt.baseline import standing
from gov_assets.cli import options
from gov_assets.cli.editing import editing_options, finish, put_baseline
from gov_assets.editing.edits import Edits
from gov_assets.editing.yaml_project import ProjectYaml
from gov_assets.engine.inspection import gather_facts
from gov_assets.metadata.exempt import report_of
from gov_assets.metadata.lake.pull import Pull
from gov_assets.metadata.lake.push import push as push_comments
from gov_assets.metadata.postgres.extras import needing_postgres
from gov_assets.metadata.propagate.propagation import PARTS, Propagation, TaggedColumn
from gov_assets.model.errors import GovError
from gov_assets.model.finding import Finding, Report
from gov_assets.model.wording import count, few
from gov_assets.report.formats import FORMATS, render
from gov_assets.report.terminal import plain
from gov_assets.settings.config_file import find_config
from gov_assets.warehouses import bigquery
from gov_assets.warehouses.base import Access
from gov_assets.warehouses.kinds import kind_of
from gov_assets.workspace.settings import load_settings
from gov_assets.workspace.workspace import Workspace

_PATH = click.Path(path_type=Path)


def _config_path(_context: click.Context, _option: click.Parameter, given: Path | None) -> Path | None:
    return given or find_config(Path.cwd()) or Workspace().config_path


_config_option = click.option(
    "--config", "config_path", type=_PATH, callback=_config_path, help="Default: governance.yml in this folder."
)


@click.group()
def metadata() -> None:
    """Carry comments and policy tags from PostgreSQL to the marts."""


@metadata.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=_PATH)
@_config_option
@click.option("--since", metavar="REF", help="Report only on files changed since this git ref.")
@options.format_option(FORMATS)
def lint(paths: tuple[Path, ...], config_path: Path | None, since: str | None, output: str) -> None:
    """Check that migrations give every text column a policy."""
    with needing_postgres():
        from gov_assets.metadata.postgres.lint import lint as lint_migrations
    config = load_settings(config_path).config
    report = report_of(lint_migrations(paths, config, since), config)
    click.echo(render(report, output))
    click.get_current_context().exit(1 if report.errors else 0)


@metadata.command()
@_config_option
@editing_options
@click.option("--allow-untag", is_flag=True, help='Remove the tag of a column whose policy is "none".')
def push(config_path: Path | None, write: bool, check: bool, allow_untag: bool) -> None:
    """Copy descriptions and tags from PostgreSQL's comments to BigQuery."""
    result = push_comments(config_path, os.environ, write=write, allow_untag=allow_untag)
    click.echo(result.diff, nl=False)
    _show(result.report)
    tables = f"{result.changed} table{'' if result.changed == 1 else 's'}"
    if result.changed:
        click.echo(f"Changed {tables}." if write else f"{tables} to change. Run again with --write to do so.", err=True)
    if result.failures:
        raise GovError("\n  ".join(["these tables were not pushed; the command can be run again:", *result.failures]))
    if not result.changed:
        click.echo("Nothing to change.", err=True)
    click.get_current_context().exit(1 if result.report.errors or (check and result.changed) else 0)


@metadata.command()
@click.argument("datasets", metavar="[[PROJECT.]DATASET]...", nargs=-1)
@options.project_options
@options.vars_option
@editing_options
def pull(workspace: Workspace, datasets: tuple[str, ...], variables: dict[str, Any], write: bool, check: bool) -> None:
    """Update the YAML of your sources from BigQuery datasets.

    Without arguments, it reads the datasets of the sources that you already have.
    """
    workspace = workspace.reloaded(variables=variables)
    target, config = workspace.target, workspace.config
    if kind_of(target.adapter) is not bigquery.KIND:
        raise GovError(f"pull reads BigQuery, and the target {target.name} is {target.adapter}. Pass --target.")
    files = ProjectYaml(workspace.parse(), Edits(workspace.root))
    default_project = str(target.settings.get("project") or target.settings.get("database") or "")
    findings = Pull(bigquery.open_api(Access(target.settings, workspace.root)), files, config, default_project).run(
        datasets
    )
    _finish(workspace, files, findings, write, check)


@metadata.command(cls=options.SelectingCommand)
@options.project_options
@options.offline_option
@options.select_option
@click.option("--manifest", type=_PATH, help="Read this compiled manifest instead of running dbt.")
@click.option("--catalog", type=_PATH, help="Take the columns that YAML lacks from this catalog.json.")
@click.option("--only", type=click.Choice(PARTS, case_sensitive=False), help="Write only tags, or only descriptions.")
@options.vars_option
@editing_options
def propagate(
    workspace: Workspace,
    select: tuple[str, ...],
    manifest: Path | None,
    catalog: Path | None,
    only: str | None,
    variables: dict[str, Any],
    write: bool,
    check: bool,
) -> None:
    """Write each column's tags and description into the YAML of the models downstream."""
    workspace = workspace.reloaded(variables=variables).beside(manifest)
    edits = Edits(workspace.root)
    project, facts = gather_facts(workspace, select=select, only={"policy_tags"}, manifest=manifest, catalog=catalog)
    if manifest and not any(node.compiled_sql for node in project.nodes.values()):
        raise GovError(f"{manifest} holds no compiled SQL. Run `dbt compile`, or leave out --manifest.")
    files = ProjectYaml(project, edits)
    propagation = Propagation(files, facts, {only} if only else set(PARTS))
    findings = propagation.run()
    _list_tagged(propagation.tagged)
    if touched := frozenset(entry for entry in workspace.baseline if entry.node in propagation.amended):
        fixed = touched & standing(propagation.project, facts, workspace.baseline, only={"policy_tags"}).fixed
        if fixed:
            put_baseline(edits, workspace, workspace.baseline - fixed)
            click.echo(f"The baseline loses {count(len(fixed), 'fixed error')}.", err=True)
    _finish(workspace, files, findings, write, check)


def _list_tagged(tagged: Sequence[TaggedColumn]) -> None:
    if copies := list(dict.fromkeys(item.column for item in tagged if not item.is_derived)):
        click.echo(plain(f"Plain copies of a tagged column, {len(copies):,} in all: {few(copies, 5)}."), err=True)
    if derived := {item.column: item.origin for item in tagged if item.is_derived}:
        advice = "Where the value cannot be told from one, give it meta.declassified in place of the tag:"
        click.echo(f"Derived from a tagged column, {len(derived):,} in all, and tagged too. {advice}", err=True)
    for column, origin in derived.items():
        click.echo(plain(f"  {column}, from {origin}"), err=True)


def _finish(workspace: Workspace, files: ProjectYaml, findings: Sequence[Finding], write: bool, check: bool) -> None:
    report = workspace.located(report_of(findings, workspace.config, files.project), files.project)
    _show(report)
    finish(files.finish(), write=write, check=check, failed=bool(report.errors))


def _show(report: Report) -> None:
    """Standard output is for the diff."""
    if report.findings or report.waived:
        click.echo(render(report, "text"), err=True)
