"""gov waive"""

from dataclasses import replace
from datetime import date, datetime
from pathlib import Path
from typing import Any

import click

from gov_assets.adopt.rules.subjects import node_named
from gov_assets.adopt.waiving import add_waivers, waiver_for
from gov_assets.checks import failed_tests, freshness, publishing
from gov_assets.checks.exemptions import CODES as UPKEEP_CODES
from gov_assets.checks.exemptions import Exemptions
from gov_assets.cli import options
from gov_assets.cli.editing import editing_options, finish
from gov_assets.editing.edits import Edits
from gov_assets.editing.yaml_project import ProjectYaml
from gov_assets.engine.inspection import gather_facts
from gov_assets.gate.judge import judge
from gov_assets.model.errors import GovError, suggestion
from gov_assets.model.finding import Waived
from gov_assets.model.section import names_variable
from gov_assets.model.wording import count, few
from gov_assets.report.terminal import plain
from gov_assets.settings.config_file import CONFIG_NAME
from gov_assets.workspace.workspace import Workspace

_NEEDS = {"breaking-change": " It is found by comparing with production, so pass --state DIR."}
_FOUND_BY_RUNS = {*failed_tests.CHECK.codes, *freshness.CHECK.codes, *publishing.CODES}
_ASK_RUNS = " Only a run finds it. For the runs of a Dagster deployment, set DAGSTER_HOME, and pass their --target."


def _reason(_context: click.Context, _option: click.Parameter, text: str) -> str:
    if not text.strip():
        raise click.BadParameter("say why, for whoever reads the waiver later.")
    if names_variable(text):
        raise click.BadParameter("governance.yml reads ${NAME} as an environment variable. Leave the braces out.")
    # Under an ASCII locale, Python has left the accents of an argument undecoded.
    return text.encode(errors="surrogateescape").decode(errors="replace").strip()


def _expiry(_context: click.Context, _option: click.Parameter, moment: datetime) -> date:
    if moment.date() < date.today():
        raise click.BadParameter(f"{moment.date()} has passed.")
    return moment.date()


@click.command()
@click.argument("code")
@click.argument("name", metavar="NODE")
@click.option("--reason", required=True, metavar="TEXT", callback=_reason, help="Why this is accepted.")
@click.option(
    "--expires",
    required=True,
    type=click.DateTime(["%Y-%m-%d"]),
    metavar="DATE",
    callback=_expiry,
    help="The last day of the waiver, as YYYY-MM-DD.",
)
@click.option(
    "--max-rows",
    type=click.IntRange(min=1),
    metavar="N",
    help="With failed-test: the test counts as a warning while it fails on at most N rows.",
)
@options.project_options
@options.offline_option
@options.evidence_options
@options.vars_option
@editing_options
def waive(
    workspace: Workspace,
    code: str,
    name: str,
    reason: str,
    expires: date,
    max_rows: int | None,
    manifest: Path | None,
    catalog: Path | None,
    live: bool,
    state: Path | None,
    defer: bool,
    variables: dict[str, Any],
    write: bool,
    check: bool,
) -> None:
    """Accept the findings with this CODE that NODE has now.

    The waiver goes into governance.yml, and covers no later finding. This command takes the options of `gov check`.
    """
    workspace = workspace.reloaded(state_path=state, defer=defer, variables=variables).beside(manifest)
    workspace, code = workspace.with_dbts_state(), code.lower()
    codes = workspace.settings.checks_by_code.keys() - UPKEEP_CODES.keys()
    if code not in codes:
        raise GovError(f"'{code}' is no code that can be waived.{suggestion(code, codes)}")
    if max_rows is not None and code != "failed-test":
        raise click.UsageError("--max-rows is only for failed-test.")
    project, facts = gather_facts(workspace, manifest=manifest, catalog=catalog, live=live)
    report = judge(project, facts, baseline=workspace.baseline)
    # A model that the change removes is known to production only.
    known = replace(project, nodes={**facts.state.nodes, **project.nodes}) if facts.state else project
    node = node_named(known, name)
    judged = [*report.findings, *report.waived]
    if code in _FOUND_BY_RUNS:
        from gov_assets.orchestration.storage.history import standing_findings

        exemptions = Exemptions(project, facts, workspace.baseline)
        judged += filter(None, map(exemptions.apply, standing_findings(workspace, project, node, code)))
    # A waiver without a bound only lets the children be built, so one with a bound adds something to it.
    own = [item for item in judged if item.node == node.id and (max_rows or not isinstance(item, Waived))]
    files = ProjectYaml(project, Edits(workspace.root))
    if found := [item for item in own if item.code == code]:
        for test in (project.nodes[item.related or ""] for item in found if max_rows):
            if failed_tests.is_cut_off(test, max_rows or 0):
                raise GovError(
                    f"the test {test.label} stops counting failed rows at its `limit`, so --max-rows {max_rows} "
                    "could not be checked. Raise the `limit` above that number first."
                )
        waiver = waiver_for(project, node, found, reason, expires, max_rows)
        add_waivers(files.file(workspace.config_path or CONFIG_NAME), facts.config, [waiver], facts.today)
        click.echo(plain(f"A waiver for {count(len(found), 'finding')} of {node.label}, until {expires}."), err=True)
        if max_rows is not None:
            better = f'If that many are normal, `error_if: ">{max_rows}"` in the test\'s YAML is the better tool'
            click.echo(f"{better}: it does not expire, and plain dbt follows it too.", err=True)
    elif not any((item.code, item.node) == (code, node.id) for item in judged):
        others = f" It has {few(item.code for item in own)}." if own else ""
        hint = _ASK_RUNS if code in _FOUND_BY_RUNS else "" if facts.state else _NEEDS.get(code, "")
        raise GovError(f"{node.label} has no {code}.{hint}{others}")
    finish(files.finish(), write=write, check=check)
