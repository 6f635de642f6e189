"""gov unpublished"""

from collections.abc import Sequence
from typing import Any

import click

from gov_assets.adopt.rules.subjects import node_named
from gov_assets.cli import options
from gov_assets.engine.client import work_on_tables
from gov_assets.gate.request import Request
from gov_assets.model.errors import GovError
from gov_assets.model.project import Node, Project
from gov_assets.model.run import SavedIncrement
from gov_assets.model.wording import count, label_of
from gov_assets.record.history import is_named
from gov_assets.report.run_table import print_run
from gov_assets.report.terminal import plain
from gov_assets.workspace.workspace import Workspace


@click.command()
@click.argument("name", metavar="[MODEL]", required=False)
@click.option("--replay", is_flag=True, help="Test the model's saved rows, and add those that are not live.")
@click.option("--discard", is_flag=True, help="Drop the model's saved rows.")
@options.project_options
@options.vars_option
def unpublished(workspace: Workspace, name: str | None, replay: bool, discard: bool, variables: dict[str, Any]) -> None:
    """List the increments that were saved, and not published."""
    if replay and discard:
        raise click.UsageError("--replay and --discard do not go together.")
    if (replay or discard) and name is None:
        raise click.UsageError(f"--{'replay' if replay else 'discard'} needs a model.")
    workspace = workspace.reloaded(variables=variables)
    project, saved = workspace.parse(), _saved(workspace, "list_saved")
    # The rows of a model that has been deleted stay saved.
    gone = (each.node for each in saved if name and each.node not in project.nodes and is_named(each.node, name))
    node_id = name and (next(gone, None) or node_named(project, name).id)
    saved = [each for each in saved if node_id in (None, each.node)]
    if not (node_id and (replay or discard)):
        _show(saved, "")
    elif not saved or (replay and all(each.rows is None for each in saved)):
        raise GovError(f"{label_of(node_id)} has no saved rows.")
    elif discard:
        _show(_saved(workspace, "discard_saved", node_id), "Dropped ")
    elif refusal := next(filter(None, (each.refusal for each in saved)), None):
        raise GovError(refusal)
    else:
        _replay(workspace, project, node_named(project, node_id))


def _saved(workspace: Workspace, work: Any, *node_ids: str) -> Sequence[SavedIncrement]:
    with workspace.exclusive():
        return [each for answer in work_on_tables(workspace, work, nodes=node_ids) for each in answer.saved]


def _show(saved: Sequence[SavedIncrement], verb: str) -> None:
    for each in saved:
        facts = ["no rows, it only marks a gap" if each.rows is None else count(each.rows, "row")]
        facts += [f"batches from {each.batches[0]} to {each.batches[-1]}"] if each.batches else []
        facts += ["its build was stopped, so they may be live"] if each.may_be_live else []
        click.echo(plain(f"{verb}{label_of(each.node)}: {each.table} ({'; '.join(facts)})"))
    if not saved:
        click.echo("No increment is saved.")


def _replay(workspace: Workspace, project: Project, node: Node) -> None:
    from gov_assets.orchestration.launch import launch

    tests = {key for key in project.children[node.id] if (test := project.nodes[key].test) and not test.attached_to}
    finished = launch(
        workspace, workspace.with_upstream(project), {node.id, *tests}, set(), Request(replays=node.id), alert=False
    )
    assert finished
    if finished.problem:
        raise GovError(finished.problem)
    if finished.report:
        print_run(finished.report, project.label)
    click.get_current_context().exit(0 if finished.success else 1)
