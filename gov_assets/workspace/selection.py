"""`--select`, with the methods that need dbt or production's manifest."""

import json
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from gov_assets.dbt.profile import dbt_variable
from gov_assets.dbt.project_file import SELECTORS_FILE, read_project_file
from gov_assets.dbt.selection import select, tests_reading
from gov_assets.model.errors import GovError
from gov_assets.model.project import Node, Project
from gov_assets.model.table import MissingTable
from gov_assets.model.tags import declared_marks, declared_tags
from gov_assets.workspace.workspace import Workspace


def choose(
    workspace: Workspace,
    project: Project,
    selectors: Iterable[str],
    offline: bool = False,
    with_tests: bool = False,
    strict: bool = True,
) -> set[str]:
    def fallback(term: str) -> set[str]:
        state = workspace.read_state(project) if term.startswith("state:") else None
        if term.startswith("state:") and state is None:
            raise GovError(f"--select {term} needs production's manifest. Pass --state DIR.")
        if offline and not (state and term in ("state:new", "state:modified")):
            raise GovError(f"--select {term} needs dbt, which --manifest does not run.")
        found = _compared(project, state, term) if offline and state else _matching(workspace, project, term)
        if state and term == "state:modified":
            # dbt does not count a changed policy tag as a change.
            kept = (node for node in project.nodes.values() if node.id in state.nodes)
            keys = workspace.config.policy_tags.from_meta
            found |= {node.id for node in kept if _tagging(node, keys) != _tagging(state.nodes[node.id], keys)}
        return found

    return select(project, selectors, fallback, strict, with_tests)


def of_command(
    workspace: Workspace, project: Project, selectors: Sequence[str], exclude: Sequence[str]
) -> tuple[set[str], set[str]]:
    """What `gov build` is to run, and what it must leave out."""
    # A job may still exclude a model that has been deleted.
    excluded = choose(workspace, project, exclude, with_tests=True, strict=False)
    chosen = choose(workspace, project, selectors, with_tests=True) if selectors else set(project.nodes)
    if _has_own_way_to_select(workspace, bool(selectors or exclude)):
        given = [f"--select={each}" for each in selectors] + [f"--exclude={each}" for each in exclude]
        listed = _listed(workspace, given) & project.nodes.keys()
        # dbt does not count a changed policy tag as a change.
        retagged = {key for key in chosen - excluded - listed if given and project.nodes[key].is_buildable}
        chosen = listed | retagged | tests_reading(project, retagged) - excluded
        return chosen, project.nodes.keys() - chosen
    # As in dbt, a node takes its tests along. The run itself adds those of a selected model.
    excluded |= tests_reading(project, excluded)
    chosen |= tests_reading(project, {key for key in chosen if not project.nodes[key].is_buildable})
    chosen -= excluded
    return chosen | _others_tests(workspace, project, chosen, excluded), excluded


def _has_own_way_to_select(workspace: Workspace, has_arguments: bool) -> bool:
    """A default selector, or an `indirect_selection`. Only then is dbt asked, which takes seconds."""
    if has_arguments:
        written = read_project_file(workspace.root).flags.get("indirect_selection")
        return str(dbt_variable("INDIRECT_SELECTION") or written or "eager").lower() != "eager"
    # The manifest's copy of the selectors is stale after a partial parse.
    path = workspace.root / SELECTORS_FILE
    return path.is_file() and b"default" in path.read_bytes()


def _others_tests(workspace: Workspace, project: Project, chosen: set[str], excluded: set[str]) -> set[str]:
    """The tests of unselected models that read a selected one, as `relationships` does. dbt runs those too.

    One whose own model has no table yet is left out, since it could only fail.
    """
    reading = (project.nodes[key] for key in tests_reading(project, chosen) - chosen - excluded)
    owners = {test.id: test.test.attached_to for test in reading if test.test and test.test.attached_to}
    others = {key: project.nodes[key] for key in owners.values() if key in project.nodes and key not in chosen}
    others = {key: node for key, node in others.items() if node.is_buildable}
    warehouse = workspace.warehouse if others and not workspace.defer else None
    tables = warehouse.read_tables(others.values()) if warehouse else {}
    return {test for test, key in owners.items() if key in others and not isinstance(tables.get(key), MissingTable)}


def _tagging(node: Node, mark_keys: tuple[str, ...]) -> object:
    declassified = {column.name for column in node.columns if column.meta_value("declassified")}
    return declared_tags(node), declared_marks(node, mark_keys), declassified


def _matching(workspace: Workspace, project: Project, term: str) -> set[str]:
    try:
        return _listed(workspace, ["--select", term, "--indirect-selection", "empty"])
    except GovError as error:
        # Another dbt ends over a breaking change, waived or not.
        production = workspace.read_state(project) if "reaking change" in str(error) else None
        if production and term == "state:modified":
            return _compared(project, production, term)
        raise


def _listed(workspace: Workspace, selection: Sequence[str]) -> set[str]:
    state = ["--state", str(workspace.state_folder)] if workspace.state_path else []
    with workspace.dbt.run("ls", *selection, "--output", "json", "--output-keys", "unique_id", *state) as listing:
        # dbt scrubs its secrets from the message, and one can be part of a name.
        lines = [str(event.data.get("msg", event.message)) for event in listing.events()]
        if listing.finish() != 0:
            raise listing.failure()
    return {json.loads(line)["unique_id"] for line in lines if line.startswith('{"unique_id"')}


def _compared(project: Project, state: Project, term: str) -> set[str]:
    """Without dbt: a node differs in anything but its place and its SQL as compiled, or uses a macro that does."""
    new = project.nodes.keys() - state.nodes.keys()
    if term == "state:new":
        return set(new)
    from gov_assets.dbt.introspection import MacroGraph

    graph = MacroGraph(project)
    edited = {
        key for key, macro in project.macros.items() if key not in state.macros or state.macros[key].sql != macro.sql
    }

    def essence(node: Node) -> Node:
        return replace(node, database="", schema="", relation_name=None, deferred_relation=None, compiled_sql=None)

    return set(new) | {
        node.id
        for node in project.nodes.values()
        if node.id not in new
        and (
            essence(node) != essence(state.nodes[node.id])
            or (edited and any(macro.id in edited for macro in graph.used_by(node.raw_sql)))
        )
    }
