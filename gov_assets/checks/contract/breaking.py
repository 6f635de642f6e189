"""What production's contracts promise, the project still has to give."""

import shlex
from collections.abc import Iterator
from datetime import date

from msgspec.structs import replace

from gov_assets.checks.check import Check, Need, NodeJudge
from gov_assets.checks.contract.type_changes import changes, widens
from gov_assets.checks.contract.users import users_of, users_of_removed
from gov_assets.checks.facts import Facts
from gov_assets.model.finding import CONTRACT_DRIFT, Finding, finding
from gov_assets.model.graph import Graph
from gov_assets.model.project import READABLE_KINDS, Node, Project
from gov_assets.model.types import declared_fields
from gov_assets.model.wording import few
from gov_assets.warehouses.kinds import kind_of

_LISTED = 12


def _prepare(graph: Graph, facts: Facts) -> NodeJudge:
    earlier = predecessors(graph.project, facts.state)

    def judge(new: Node) -> Iterator[Finding]:
        for old in earlier.get(new.id, ()):
            if facts.state and old.kind == "model" and old.contracted:
                for column, problems in _breaks(old, new, graph.project.adapter).items():
                    remedy = f"add a new version of the model. {_waiving(new)}"
                    users = users_of(new, column, graph, facts)
                    yield _break(new, " and ".join(problems), remedy, users, facts, column)

    return judge


def _removed(graph: Graph, facts: Facts) -> Iterator[Finding]:
    project, state = graph.project, facts.state
    for old in state.of_kind("model") if state else ():
        if state and old.contracted and successor(old, project) is None and not _past_deprecation(old, facts.today):
            fate = "disabled" if old.id in project.disabled else "deleted"
            when = f"before its deprecation date, {old.deprecation_date[:10]}" if old.deprecation_date else None
            problem = f"is {fate} {when or 'without a deprecation date'}"
            remedy = f"set a deprecation_date, and remove it after that day. {_waiving(old)}"
            yield replace(_break(old, problem, remedy, users_of_removed(old, project), facts), path=old.path)


def _break(
    node: Node, problem: str, remedy: str, users: list[Node], facts: Facts, column: str | None = None
) -> Finding:
    labels = sorted(f"the exposure {user.label}" if user.kind == "exposure" else user.label for user in users)
    use = f"It is used by {few(labels, _LISTED)}." if users else "Nothing in the project uses it."
    severity = "error" if users else facts.config.contracts.unused_breaks
    return finding(
        "breaking-change", node.id, f"{node.label} {problem}. {use}", remedy, severity=severity, column=column
    )


def _waiving(node: Node) -> str:
    command = f"gov waive breaking-change {shlex.quote(node.label)} --state DIR --reason TEXT --expires DATE --write"
    return f"If the break is deliberate, run `{command}`."


def predecessors(project: Project, state: Project | None) -> dict[str, list[Node]]:
    """For each node, what it is in production."""
    found: dict[str, list[Node]] = {}
    for old in state.of_kind(*READABLE_KINDS) if state else ():
        if new := successor(old, project):
            found.setdefault(new.id, []).append(old)
    return found


def successor(old: Node, project: Project) -> Node | None:
    """The same node now. A model that has become versioned lives on in its first version."""
    if old.id in project.nodes or old.version or old.kind != "model":
        return project.nodes.get(old.id)
    versions = [node for node in project.of_kind("model") if (node.package, node.name) == (old.package, old.name)]
    return min(versions, key=lambda node: (node.alias != old.alias, len(node.id), node.id), default=None)


def _past_deprecation(node: Node, today: date) -> bool:
    return node.deprecation_date is not None and node.deprecation_date[:10] <= today.isoformat()


def _breaks(old: Node, new: Node, adapter: str) -> dict[str | None, list[str]]:
    found: dict[str | None, list[str]] = {}
    if not new.contracted:
        found[None] = ["loses its enforced contract"]
    lost = set()
    for change in changes(declared_fields(old.columns, adapter), declared_fields(new.columns, adapter)):
        if change.kind == "missing":
            lost.add(change.path.casefold())
            found[change.path] = [f"loses the column {change.path}"]
        elif change.kind == "retyped" and not widens(change.before, change.after):
            found[change.path] = [f"changes {change.path} from {change.before} to {change.after}"]
    kept = _constraints(new)
    for key in [columns for kind, columns, _ in kept if kind == "primary_key"]:
        kept.add(("unique", key, ""))
        kept.update(("not_null", (name,), "") for name in key if kind_of(adapter).enforces_all_constraints)
    for kind, columns, _ in sorted(_constraints(old) - kept if new.contracted else ()):
        if not lost.intersection(columns):
            names = (column.name for column in old.columns if (column.name.casefold(),) == columns)
            on = f" on {', '.join(columns)}" if columns else ""
            found.setdefault(next(names, None), []).append(f"loses its {kind} constraint{on}")
    return found


def _constraints(node: Node) -> set[tuple[str, tuple[str, ...], str]]:
    """A constraint is the same on a column as on the model. A view has none."""
    if node.materialized in ("view", "ephemeral"):
        return set()
    declared = [(constraint, constraint.columns or ()) for constraint in node.constraints]
    declared += [(constraint, (column.name,)) for column in node.columns for constraint in column.constraints]
    return {
        # A foreign key names its table, which differs by target.
        (
            entry.type,
            tuple(sorted(map(str.casefold, columns))),
            "" if entry.type == "foreign_key" else _bare(entry.expression),
        )
        for entry, columns in declared
    }


def _bare(expression: str | None) -> str:
    return "".join((expression or "").casefold().split())


CHECK = Check(
    name=CONTRACT_DRIFT,
    word="contract",
    codes={"breaking-change": "A change breaks the contract that production has."},
    needs={Need.STATE, Need.COLUMNS, Need.SQL},
    prepare=_prepare,
    of_project=_removed,
)
