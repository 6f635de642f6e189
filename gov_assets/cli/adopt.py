"""gov adopt"""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import click

from gov_assets.adopt.baseline import prune_rules, standing
from gov_assets.adopt.by_folder import adopt_by_folder
from gov_assets.adopt.known_failures import read_results, waivers_for, why_not_waived
from gov_assets.adopt.new_rules import Adopted, plan_rules, write_rules
from gov_assets.adopt.renaming import Renaming
from gov_assets.adopt.rules.lists import RuleLists
from gov_assets.adopt.rules.readers import NodeReaders
from gov_assets.adopt.waiving import add_waivers
from gov_assets.checks.authorization.access import Authorizer
from gov_assets.checks.catalog import CHECKS, WORDS
from gov_assets.checks.exemptions import tolerating
from gov_assets.checks.facts import Facts
from gov_assets.cli import options
from gov_assets.cli.editing import editing_options, finish, put_baseline, tell
from gov_assets.dbt.layers import Layers
from gov_assets.editing.edits import Edits
from gov_assets.editing.yaml_project import ProjectYaml
from gov_assets.engine.inspection import gather_facts
from gov_assets.metadata.propagate.descriptions import rename_in_record
from gov_assets.model.baseline import Baseline
from gov_assets.model.errors import suggestion
from gov_assets.model.finding import PROJECT_RULES
from gov_assets.model.wording import count
from gov_assets.report.terminal import plain
from gov_assets.settings.config_file import CONFIG_NAME
from gov_assets.workspace.selection import choose
from gov_assets.workspace.workspace import Workspace

_DAYS_TO_REPAIR = 90
# Options that contradict each other.
_APART = {
    "--by folder": ("--open", "--baseline-only", "--prune-rules"),
    "--open": ("--baseline-only", "--prune-rules"),
    "--renamed": ("--by folder", "--open", "--baseline-only", "--prune-rules", "--prune", "--grow", "--select"),
    "--run-results": (
        "--by folder",
        "--open",
        "--baseline-only",
        "--prune-rules",
        "--prune",
        "--grow",
        "--select",
        "--renamed",
    ),
}


def _pairs(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> list[tuple[str, str]]:
    pairs = [(old.strip(), new.strip()) for old, _, new in (text.partition("=") for text in given)]
    if not all(old and new and old != new for old, new in pairs):
        raise click.BadParameter("write the old name and the new one, such as orders=fct_orders.")
    return pairs


@click.command(cls=options.SelectingCommand)
@options.project_options
@options.offline_option
@options.select_option
@options.vars_option
@editing_options
@click.option(
    "--by",
    type=click.Choice(("node", "folder"), case_sensitive=False),
    default="node",
    show_default=True,
    help="node writes one rule for each reader of each model. folder writes a few rules in dbt_project.yml.",
)
@click.option("--replace", is_flag=True, help="With --by folder, first remove the rules of an earlier adoption.")
@click.option("--open", "open_to_all", is_flag=True, help='Write "*" as each rule, so that every model may read.')
@click.option("--baseline-only", is_flag=True, help="Write only the baseline, and no rules.")
@click.option("--prune", is_flag=True, help="Remove the errors that you have fixed from the baseline.")
@click.option("--prune-rules", "drop_unused", is_flag=True, help="Remove the rules that match no model.")
@click.option("--grow", is_flag=True, help="Add today's errors to the existing baseline.")
@click.option(
    "--only",
    multiple=True,
    metavar="CODES",
    help="With --grow, add only these finding codes, or the codes of these checks.",
)
@click.option(
    "--renamed",
    multiple=True,
    metavar="OLD=NEW",
    callback=_pairs,
    help="Update the rules, waivers and baseline after renaming a model.",
)
@click.option(
    "--run-results",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help=f"Waive the tests that failed in this run of dbt, for {_DAYS_TO_REPAIR} days and up to the rows that failed.",
)
def adopt(
    workspace: Workspace,
    select: tuple[str, ...],
    variables: dict[str, Any],
    write: bool,
    check: bool,
    by: str,
    replace: bool,
    open_to_all: bool,
    baseline_only: bool,
    prune: bool,
    drop_unused: bool,
    grow: bool,
    only: tuple[str, ...],
    renamed: list[tuple[str, str]],
    run_results: Path | None,
) -> None:
    """Write rules that allow today's reads, and a baseline of the errors that remain."""
    flags = {"--by folder": by == "folder", "--open": open_to_all, "--baseline-only": baseline_only, "--grow": grow}
    flags |= {"--prune": prune, "--prune-rules": drop_unused, "--renamed": bool(renamed), "--select": bool(select)}
    flags["--run-results"] = bool(run_results)
    for flag, other in ((flag, other) for flag, others in _APART.items() for other in others):
        if flags[flag] and flags[other]:
            raise click.UsageError(f"{flag} and {other} do not go together. Run them one after the other.")
    if replace and by != "folder":
        raise click.UsageError("--replace needs --by folder.")
    if only and not grow:
        raise click.UsageError("--only needs --grow.")
    workspace = workspace.reloaded(variables=variables)
    accepted = _codes(only, workspace.settings.checks_by_code)
    if renamed:
        finish(_renamed(workspace.reloaded(offline=True), renamed), write=write, check=check)
        return
    if run_results:
        finish(_known_failures(workspace.reloaded(offline=True), run_results), write=write, check=check)
        return

    is_first = not workspace.baseline_path.exists() and not drop_unused
    project, facts = gather_facts(workspace, trusting=True)
    scope = choose(workspace, project, select) if select else facts.scope
    lists = RuleLists(ProjectYaml(project, Edits(workspace.root)))
    # Pruning is upkeep, and must not hand out rules along the way.
    is_upkeep = prune and not (is_first or open_to_all or select or by == "folder")
    if drop_unused:
        adopted = prune_rules(lists, facts.config, scope)
    elif baseline_only or is_upkeep:
        adopted = Adopted(project)
    else:
        readers = NodeReaders(project, Authorizer(project, facts.config), Layers(project, workspace.root))
        if by == "folder":
            adopted = adopt_by_folder(lists, readers, facts.config, scope, replacing=replace)
        else:
            adopted = write_rules(lists, plan_rules(readers, facts.config, scope, open_to_all=open_to_all))
    edits = lists.files.finish()
    tell("not edited" if drop_unused else "no rules", adopted.refused)
    for line in adopted.summary:
        click.echo(plain(line), err=True)

    baseline = workspace.baseline
    now = standing(adopted.project, facts, baseline, is_growing=(is_first or grow) and "unresolved-lineage" in accepted)
    added = now.caused_by(adopted.rare_edges, project) - baseline
    added |= now.new_entries if is_first or grow else Baseline()
    added = frozenset(entry for entry in added if entry.code in accepted)
    removed = now.fixed if prune else Baseline()
    if is_first or added or removed:
        put_baseline(edits, workspace, (baseline | added) - removed)
    for verb, entries in (("gains", added), ("loses", removed)):
        if entries:
            counts = sorted(Counter(entry.code for entry in entries).items())
            click.echo(f"The baseline {verb} {', '.join(f'{number} {code}' for code, number in counts)}.", err=True)
    if grow and not only and len(codes := {entry.code for entry in added}) > 1:
        click.echo(f"To accept only some of these, name their codes, as in --only {max(codes)}.", err=True)
    if now.fixed - removed:
        click.echo(f"The baseline lists {count(len(now.fixed), 'fixed error')}, which --prune removes.", err=True)
    remaining = [item for item in now.errors if item.identity not in added]
    tell("error", [f"[{item.code}] {item.message}" for item in remaining])
    if now.new_entries - added:
        click.echo("These errors are not in the baseline. Fix them, or add them with --grow.", err=True)
    finish(edits, write=write, check=check, failed=bool(remaining))


def _codes(only: Sequence[str], checks_by_code: Mapping[str, str]) -> set[str]:
    """What `--only` names, by code or by the words of `gov check --only`. Without it, every code."""
    known = {code: {code} for code in checks_by_code}
    for check in CHECKS:
        if check.word in WORDS:
            own = (code for code, name in checks_by_code.items() if name == check.name == PROJECT_RULES)
            known.setdefault(check.word, set()).update(check.codes, own)
    names = [name.strip().lower() for listed in only for name in listed.split(",")]
    for name in (name for name in names if name not in known):
        problem = f"'{name}' is no finding code, and not one of {', '.join(WORDS)}.{suggestion(name, known)}"
        raise click.BadParameter(problem, param_hint="--only")
    return {code for name in names or known for code in known[name]}


def _known_failures(workspace: Workspace, path: Path) -> Edits:
    project, today = workspace.parse(), date.today()
    results, facts = read_results(path, project), Facts(set(), workspace.config)
    found = waivers_for(results, project, today + timedelta(_DAYS_TO_REPAIR))
    new = [waiver for test, waiver in found if not tolerating(project, facts, test.unique_id, test.failures or 0)]
    files = ProjectYaml(project, Edits(workspace.root))
    if new:
        add_waivers(files.file(workspace.config_path or CONFIG_NAME), workspace.config, new, today)
    not_waived: dict[str, list[str]] = {}
    for result in results:
        if (test := project.nodes.get(result.unique_id)) and test.test and (why := why_not_waived(test, result)):
            not_waived.setdefault(why, []).append(test.label)
    for why, labels in not_waived.items():
        tell(why, labels)
    return files.finish()


def _renamed(workspace: Workspace, pairs: Sequence[tuple[str, str]]) -> Edits:
    project, baseline = workspace.parse(), workspace.baseline
    lists = RuleLists(ProjectYaml(project, Edits(workspace.root)))
    renamings = [Renaming(project, old, new) for old, new in pairs]
    rename_in_record(lists.files.edits, {old: new for each in renamings for old, new in each.ids.items()})
    for renaming in renamings:
        tell("not edited", renaming.in_rules(lists))
        baseline = renaming.in_baseline(baseline)
        if workspace.config_path:
            renaming.in_waivers(lists.files.file(workspace.config_path))
    edits = lists.files.finish()
    if baseline != workspace.baseline:
        put_baseline(edits, workspace, baseline)
    return edits
