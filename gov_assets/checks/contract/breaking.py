"""What production's contracts promise, the project still has to give."""

import re
from collections.abc import Iterator
from datetime import date

from msgspec.structs import replace

from gov_assets.checks.check import Check, Need, NodeJudge
from gov_assets.checks.contract.type_changes import changes, widens
from gov_assets.checks.facts import Facts
from gov_assets.model.finding import CONTRACT_DRIFT, Finding, finding
from gov_assets.model.graph import Graph
from gov_assets.model.project import READABLE_KINDS, Node, Project, reachable
from gov_assets.model.types import declared_fields

_REMEDY = "add a new version of the model, or a waiver if the break is deliberate."
_STAR = re.compile(r"(?i)(?:select|distinct|from\b[^;]*\bselect|[,.])\s*\*|\bstar\s*\(")
_LISTED = 12


def _prepare(graph: Graph, facts: Facts) -> NodeJudge:
    earlier = predecessors(graph.project, facts.state)

    def judge(new: Node) -> Iterator[Finding]:
        for old in earlier.get(new.id, ()):
            if facts.state and old.kind == "model" and old.contracted:
                for column, problems in _breaks(old, new, graph.project.adapter).items():
                    message = f"{new.label} {' and '.join(problems)}.{_used_by(old, column, facts.state, facts)}"
                    yield finding("breaking-change", new.id, message, _REMEDY, column=column)

    return judge


def _removed(graph: Graph, facts: Facts) -> Iterator[Finding]:
    project, state = graph.project, facts.state
    for old in state.of_kind("model") if state else ():
        if state and old.contracted and successor(old, project) is None and not _past_deprecation(old, facts.today):
            fate = "disabled" if old.id in project.disabled else "deleted"
            when = f"before its deprecation date, {old.deprecation_date[:10]}" if old.deprecation_date else None
            message = (
                f"{old.label} is {fate} {when or 'without a deprecation date'}.{_used_by(old, None, state, facts)}"
            )
            found = finding("breaking-change", old.id, message, "set a deprecation_date, and remove it after that day.")
            yield replace(found, path=old.path)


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


def _used_by(old: Node, column: str | None, state: Project, facts: Facts) -> str:
    """Readers in production, where the column is still there to be used."""
    name = column and column.rpartition(".")[2]
    word = re.compile(rf"(?i)\b{re.escape(name or '')}\b")

    def uses(reader: Node) -> bool:
        sql = reader.compiled_sql or reader.raw_sql
        if not name or reader.kind == "exposure" or word.search(sql):
            return True
        if reader.columns and reader.contracted:
            return any(word.fullmatch(entry.name) for entry in reader.columns)
        return bool(_STAR.search(sql)) and not _narrows(reader, old, facts)

    def users(node_id: str) -> list[str]:
        readers = (state.nodes[child] for child in state.children[node_id])
        return [reader.id for reader in readers if reader.kind in ("model", "snapshot", "exposure") and uses(reader)]

    found = [state.nodes[node_id] for node_id in reachable([old.id], users) - {old.id}]
    labels = sorted(f"the exposure {node.label}" if node.kind == "exposure" else node.label for node in found)
    if not labels:
        return " Nothing in the project uses it."
    more = f" and {len(labels) - _LISTED} more" if len(labels) > _LISTED else ""
    return f" It is used by {', '.join(labels[:_LISTED])}{more}."


def _narrows(reader: Node, parent: Node, facts: Facts) -> bool:
    """Whether the reader's `*` only feeds a later list of named columns, as in an import CTE."""
    if facts.lineage is None or parent.id not in facts.lineage.reads(reader.id):
        return False
    offered = facts.lineage.inputs(parent.id).keys()
    passed = {ref.path for ref in facts.lineage.copies(reader.id).values() if ref.node == parent.id}
    return facts.lineage.shape(reader.id) is not None and not passed >= offered


CHECK = Check(
    name=CONTRACT_DRIFT,
    word="contract",
    codes={"breaking-change": "A change breaks the contract that production has."},
    needs={Need.STATE, Need.COLUMNS, Need.SQL},
    prepare=_prepare,
    of_project=_removed,
)
