"""Changes that loosen a safeguard. Each may be right; a reviewer has to see it."""

from collections.abc import Iterator
from math import inf

from gov_assets.checks.authorization.access import Authorizer
from gov_assets.checks.check import Check, Need, NodeJudge
from gov_assets.checks.contract.breaking import predecessors, successor
from gov_assets.checks.facts import Facts
from gov_assets.checks.project_rules.thresholds import fires_from
from gov_assets.checks.publishing import is_tested_first, max_row_loss
from gov_assets.model.config import Config
from gov_assets.model.finding import GOVERNANCE, Finding, finding
from gov_assets.model.graph import Graph
from gov_assets.model.project import READABLE_KINDS, TEST_KINDS, Freshness, Node, Project, TestSettings
from gov_assets.model.tags import declared_marks, declared_tags, same_tag, tag_label

_REMEDY = "have the owner approve this, or undo it."
_LISTED = 5


def _prepare(graph: Graph, facts: Facts) -> NodeJudge:
    project, state = graph.project, facts.state
    if state is None:
        return lambda _node: ()
    access, earlier = _AccessChanges(project, state, facts.config), predecessors(project, state)
    # A new version is compared with the one that `ref()` has given so far.
    latest = {(n.package, n.name): n for n in state.of_kind("model") if n.version == n.latest_version}
    tests: dict[str, list[Finding]] = {}
    for item in _tests(project, state):
        tests.setdefault(item.node, []).append(item)

    def judge(new: Node) -> Iterator[Finding]:
        by_column: dict[str | None, list[str]] = {}
        last = latest.get((new.package, new.name)) if new.version and new.id not in earlier else None
        for old in [last] if last else earlier.get(new.id, []):
            # Only its SQL tells whether a column has lost its tag or is gone.
            tags = () if new.lacks_sql and new.id in facts.unbuilt else _tags(old, new, facts)
            settings = _settings(old, new, facts.config, project.adapter)
            for column, problem in (*access.loosened(old, new), *tags, *settings):
                by_column.setdefault(column, []).append(problem)
        for column, problems in by_column.items():
            message = f"{new.label} {' and '.join(problems)}."
            yield finding("weakened-policy", new.id, message, _REMEDY, severity="warn", column=column)
        if last:
            yield from _tests_of_version(last, new, project, state)
        yield from tests.get(new.id, ())

    return judge


class _AccessChanges:
    def __init__(self, project: Project, state: Project, config: Config) -> None:
        self.authorizer = Authorizer(project, config)
        self.state = state
        self.readers = [node for node in project.nodes.values() if node.kind not in self.authorizer.excluded_kinds]
        self.readers = [n for n in self.readers if n.kind not in ("source", "seed", "operation") and not n.is_foreign]
        # A folder's rules change for all of its models at once.
        self.admitted: dict[tuple[int, int], list[Node]] = {}
        self.is_adopting = not self._rules_are_in_force(state)

    def _rules_are_in_force(self, state: Project) -> bool:
        """Until a project has adopted the gate, a node without rules is read all the same, and so protects nothing."""
        own = [node for node in state.of_kind(*READABLE_KINDS) if node.package == state.name]
        readers = (node for node in state.nodes.values() if node.kind not in self.authorizer.excluded_kinds)
        read = {parent for reader in readers for parent in reader.parents}
        has_rules = ["authorize" in node.meta for node in own if node.id in read]
        return any("authorize" in node.meta for node in own) and 2 * sum(has_rules) >= len(has_rules)

    def loosened(self, old: Node, new: Node) -> Iterator[tuple[None, str]]:
        before, after = self.authorizer.policy(old), self.authorizer.policy(new)
        if before is after or before.is_open:
            return
        if not before.is_declared and (self.is_adopting or new.is_ruled_upstream):
            return
        if new.is_ruled_upstream and not after.is_declared:
            yield None, "loses its own rules, so that only those of the project that builds its table apply"
            return
        if after.is_open:
            yield None, "is now open to every reader"
            return
        pair = id(before), id(after)
        if pair not in self.admitted:
            self.admitted[pair] = [
                reader
                for reader in self.readers
                if after.admits(reader)
                and not before.admits(reader)
                and not before.admits(self.state.nodes.get(reader.id, reader))
            ]
        # A node's first rules take nothing away by naming the readers that it has in production.
        known = {new.id, *(() if before.is_declared else self.state.children.get(old.id, ()))}
        if labels := sorted(reader.label for reader in self.admitted[pair] if reader.id not in known):
            more = f" and {len(labels) - _LISTED} more" if len(labels) > _LISTED else ""
            yield None, f"now admits {', '.join(labels[:_LISTED])}{more}, which it denied"


def _tags(old: Node, new: Node, facts: Facts) -> Iterator[tuple[str, str]]:
    settings = facts.config.policy_tags
    now = {path.casefold(): tag for path, tag in declared_tags(new).items()}
    shape = facts.lineage.shape(new.id) if facts.lineage else None
    selected = shape and {field.name.casefold() for field in shape}
    for path, tag in declared_tags(old).items():
        label, other = tag_label(tag, settings), now.get(path.casefold())
        if other is None and not (selected and path.partition(".")[0].casefold() not in selected):
            yield path, f"loses the tag {label} on {path}"
        elif other is not None and not same_tag(tag, other):
            ranked = [settings.names.get(name, name) for name in settings.precedence]
            strongest = next((entry for entry in ranked if same_tag(entry, tag) or same_tag(entry, other)), None)
            if strongest is None or same_tag(strongest, tag):
                yield path, f"changes the tag on {path} from {label} to {tag_label(other, settings)}"
    marks = {path.casefold(): found for path, found in declared_marks(new, settings.from_meta).items()}
    for path, found in declared_marks(old, settings.from_meta).items():
        if not (selected and path.partition(".")[0].casefold() not in selected):
            lost = (mark for mark in found if mark not in marks.get(path.casefold(), ()))
            yield from ((path, f"loses {mark} on {path}") for mark in lost)
    already = {column.name.casefold() for column in old.columns if column.meta_value("declassified")}
    for column in new.columns:
        if (reason := column.meta_value("declassified")) and column.name.casefold() not in already:
            yield column.name, f"declassifies {column.name} ({reason})"


def _settings(old: Node, new: Node, config: Config, adapter: str) -> Iterator[tuple[None, str]]:
    before, after = ((node.freshness or Freshness()).error_after or inf for node in (old, new))
    if after > before:
        yield None, "loses its error_after" if after == inf else "may now be older before it is stale"
    if (limit := max_row_loss(old)) is not None and (max_row_loss(new) is None or (max_row_loss(new) or 0) > limit):
        yield None, "may now lose more of its rows"
    if new.is_buildable and is_tested_first(old, config, adapter) and not is_tested_first(new, config, adapter):
        yield None, "is now built in place, before its tests"
    if new.meta.get("lineage") not in (None, old.meta.get("lineage")):
        yield None, "states its own lineage anew in meta.lineage"


def _tests(project: Project, state: Project) -> Iterator[Finding]:
    by_name = {_identity(node, node.parents[0]): node for node in project.of_kind(*TEST_KINDS) if node.parents}
    for old in state.of_kind(*TEST_KINDS):
        if old.test is None or old.test.severity != "error" or not old.parents:
            continue
        before = state.nodes.get(old.test.attached_to or old.parents[0])
        if not (before and (tested := successor(before, project))):
            continue
        new = project.nodes.get(old.id) or by_name.get(_identity(old, tested.id))
        new = new or _test_like(old.test, tested, project, state)
        if problem := _weakening(old.test, new.test) if new and new.test else "is removed":
            yield _test_finding(old, tested, f"on {tested.label} {problem}")


def _tests_of_version(last: Node, new: Node, project: Project, state: Project) -> Iterator[Finding]:
    """The generic tests of the latest version that a new one has not kept. A column that it drops needs none."""
    columns = {column.name.casefold() for column in new.columns}
    for old in (state.nodes[key] for key in state.children.get(last.id, ())):
        if not (old.test and old.test.generic_name and old.test.attached_to == last.id):
            continue
        if old.test.severity != "error" or (old.test.column and old.test.column.strip('"`').casefold() not in columns):
            continue
        like = _test_like(old.test, new, project, state)
        if problem := _weakening(old.test, like.test) if like and like.test else "is missing":
            yield _test_finding(old, new, f"on {last.label} {problem} on {new.label}")


def _test_finding(old: Node, tested: Node, what: str) -> Finding:
    message, column = f"The test {old.name} {what}.", old.test.column if old.test else None
    return finding("weakened-policy", tested.id, message, _REMEDY, severity="warn", related=old.id, column=column)


def _weakening(old: TestSettings, new: TestSettings) -> str | None:
    if new.severity != "error":
        return "is lowered from error to warn"
    if _holds_from(new) > _holds_from(old):
        return "now lets more failing rows pass"
    if new.where.split() not in ([], old.where.split()):
        return f"now looks only at the rows where {' '.join(new.where.split())}"
    changed = sorted(key for key in old.arguments | new.arguments if old.arguments.get(key) != new.arguments.get(key))
    if changed:
        return f"is changed in its {'arguments' if len(changed) > 1 else 'argument'} {', '.join(changed)}"
    return None


def _identity(test: Node, tested_id: str) -> tuple[str, str, str]:
    """The unit tests of several models, or of several versions, may share a name."""
    return test.package, test.name, tested_id if test.kind == "unit_test" else ""


def _holds_from(test: TestSettings) -> float:
    """The fewest failing rows that meet the test's `error_if`. It is 1 if only dbt can read that."""
    rows = fires_from(test.error_if, test.limit)
    return 1 if rows is None else rows or inf


def _test_like(old: TestSettings, tested: Node, project: Project, state: Project) -> Node | None:
    """A new test of the same kind on the same column. dbt renames a test when it gets other arguments, or versions."""
    if not old.generic_name:
        return None
    wanted = tested.id, old.generic_name, old.column
    added = (project.nodes[key] for key in project.children[tested.id] if key not in state.nodes)
    alike = [n for n in added if (t := n.test) and (t.attached_to, t.generic_name, t.column) == wanted]
    return min(alike, key=lambda n: bool(n.test and _weakening(old, n.test)), default=None)


CHECK = Check(
    name=GOVERNANCE,
    codes={"weakened-policy": "A change loosens a safeguard that production has."},
    needs={Need.STATE, Need.COLUMNS, Need.SQL},
    prepare=_prepare,
)
