"""What is wrong now, what that keeps from being built, and what the audit could not look at."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import Literal, TypeVar

from msgspec import Struct, structs

from gov_assets.audit.syntax import line_of_syntax_error
from gov_assets.checks.facts import Facts
from gov_assets.dbt.introspection import data_dependent
from gov_assets.dbt.locate import Locator
from gov_assets.gate.judge import judge
from gov_assets.lineage.result import Lineage
from gov_assets.model.baseline import Baseline
from gov_assets.model.finding import (
    CONTRACT_DRIFT,
    DBT_TEST,
    SOURCE_FRESHNESS,
    Finding,
    Identity,
    Report,
    Skipped,
    Waived,
    finding,
)
from gov_assets.model.graph import Graph
from gov_assets.model.project import Project
from gov_assets.model.table_status import Cause
from gov_assets.model.wording import count
from gov_assets.report.failures import failure_in_words, without_warehouse_error
from gov_assets.report.wording import waived_because

_T = TypeVar("_T")

_BROKEN = "compile-error"
# In a data owner's words. Any other code stands for itself.
_TITLES = {
    _BROKEN: "A model's code is broken",
    "unauthorized-reference": "Data is read without permission",
    "hidden-reference": "A table is read without dbt knowing",
    "invalid-rule": "A rule cannot be understood",
    "wrong-destination": "A table would land in the wrong place",
    "contract-drift": "The columns are not those promised",
    "missing-contract": "A public table promises no columns",
    "stale-source": "A source is out of date, or may be",
    "missing-policy-tag": "Sensitive data is copied without its tag",
    "unapplied-policy-tag": "A tag never reaches the warehouse",
    "policy-tag-drift": "The warehouse does not have the declared tags",
    "unresolved-lineage": "Sensitive data cannot be followed",
    "untagged-copy": "Sensitive data goes where no tag can follow",
    "unenforced-policy-tag": "A tag restricts nobody",
    "undeclared-reader": "Somebody can read a table without being named",
    "exposed-column": "The wrong people can read sensitive data",
    "expired-waiver": "An exception has run out",
}


class Problem(Struct, frozen=True, kw_only=True):
    code: str
    title: str
    level: Literal["error", "warning", "waived"]
    node: str
    column: str | None
    message: str
    help: str
    path: str | None
    line: int | None
    # Why it is let through.
    reason: str | None
    # Whether a full build would hold the node and all below it. A fault in a live table does not.
    holds: bool


class WayDown(Struct, frozen=True):
    cause: str
    # The parent through which the fault arrives. None for the node at fault.
    reads: str | None


def problems_of(project: Project, facts: Facts, report: Report, baseline: Baseline) -> list[Problem]:
    """Those that hold something come first."""
    broken = list(_compile_errors(project, facts.broken))
    holding = {item.identity for item in broken} | _errors_of_a_rebuild(project, facts, report, baseline)
    found = (*broken, *report.findings, *report.waived)
    problems = [_as_syntax_error(_problem(item, item.identity in holding), project) for item in found]
    return sorted(problems, key=lambda problem: not problem.holds)


def _compile_errors(project: Project, messages: Mapping[str, str]) -> Iterator[Finding]:
    # The error of Jinja that queries the warehouse can quote a row.
    querying = data_dependent(project) if messages else set()
    for node_id, message in sorted(messages.items()):
        node = project.nodes[node_id]
        if node_id in querying or node.fetched or node.raw_hooks:
            message = failure_in_words(message, node.raw_sql, where="`gov check` shows dbt's message")
        yield finding(_BROKEN, node_id, f"dbt cannot compile {node.label}: {message}", "correct its Jinja.")


def _errors_of_a_rebuild(project: Project, facts: Facts, report: Report, baseline: Baseline) -> set[Identity]:
    nodes, live = project.nodes, facts.access

    def kept(by_node: Mapping[str, _T]) -> dict[str, _T]:
        return {node_id: state for node_id, state in by_node.items() if not nodes[node_id].is_buildable}

    if report.errors and (facts.tables or live.readers):
        access = replace(live, readers=kept(live.readers), protections=kept(live.protections))
        report = judge(project, replace(facts, tables=kept(facts.tables), access=access), baseline=baseline)
    return {item.identity for item in report.errors if item.node in nodes and nodes[item.node].kind != "exposure"}


def _problem(item: Finding, holds: bool) -> Problem:
    return Problem(
        code=item.code,
        title=_TITLES.get(item.code, item.code.replace("-", " ").capitalize()),
        level="waived" if isinstance(item, Waived) else "error" if item.severity == "error" else "warning",
        node=item.node,
        column=item.column,
        message=without_warehouse_error(item.message),
        help=item.help,
        path=item.path,
        line=item.line,
        reason=waived_because(item) if isinstance(item, Waived) else None,
        holds=holds,
    )


def _as_syntax_error(problem: Problem, project: Project) -> Problem:
    """The gate reports SQL that does not parse as a gap in the flow of tags, but a slip is the likelier cause."""
    _, words, near = problem.message.partition("its SQL does not parse")
    if problem.code != "unresolved-lineage" or not words or problem.node not in project.nodes:
        return problem
    node = project.nodes[problem.node]
    line = line_of_syntax_error(node, project)
    place = f", at or before line {line}" if line else ""
    return structs.replace(
        problem,
        title="A model's SQL does not parse",
        message=f"The SQL of {node.label} does not parse{near.rstrip('.')}{place}.",
        help=f"correct the SQL. If the warehouse accepts it as it is, {problem.help}",
        path=Locator(project).shown(node.path),
        line=line,
    )


def present_causes(problems: Iterable[Problem]) -> list[Cause]:
    """The problems that would hold a build now."""
    return [
        Cause(
            kind="finding",
            id=item.node,
            node=item.node,
            code=item.code,
            message=item.message,
            help=item.help,
            path=item.path,
            line=item.line,
        )
        for item in problems
        if item.holds
    ]


def ways_down(graph: Graph, at_fault: Iterable[str]) -> dict[str, WayDown]:
    """For the nodes at fault and each node below them, how the nearest fault reaches it."""
    ways = {node_id: WayDown(node_id, None) for node_id in at_fault}
    pending = deque(ways)
    while pending:
        parent = pending.popleft()
        for reader in graph.readers(parent):
            if reader not in ways:
                ways[reader] = WayDown(ways[parent].cause, parent)
                pending.append(reader)
    return ways


def held_by(problems: Sequence[Problem], graph: Graph, scope: Set[str]) -> dict[str, WayDown]:
    ways = ways_down(graph, (problem.node for problem in problems if problem.holds))
    return {key: ways[key] for key in sorted(ways.keys() & scope) if graph.project.nodes[key].is_buildable}


def verdict_of(problems: Sequence[Problem], held: int, has_gaps: bool, is_broken: bool) -> str:
    """`is_broken`: a run has failed, and "No rule is broken" beside that would read as all being well."""
    levels: list[str] = [problem.level for problem in problems]
    found = " and ".join(count(levels.count(level), level) for level in ("error", "warning") if level in levels)
    sentences = [f"{found}."] if found else []
    if not found and not is_broken:
        sentences.append(f"No rule is broken{' in what was evaluated' * has_gaps}.")
    if held:
        sentences.append(f"{count(held, 'table')} would not be built.")
    if waived := levels.count("waived"):
        sentences.append(f"{count(waived, 'known fault')} {'is' if waived == 1 else 'are'} let through.")
    return " ".join(sentences)


def not_evaluated(project: Project, facts: Facts, why_not_asked: str | None, have_run: Set[str]) -> Iterator[Skipped]:
    """What a build would look at, beyond what the checks themselves name. Of `have_run`, a result is known."""
    nodes = [project.nodes[node_id] for node_id in sorted(facts.scope)]
    lineage, not_asked = facts.lineage or Lineage({}), why_not_asked or "their tables are not there yet"
    unmeasured = [node.id for node in nodes if node.freshness and node.id not in (facts.freshness or {})]
    untried = [node.id for node in nodes if node.contracted and node.id not in facts.dry_run_columns]
    tested = {parent for node in nodes if node.test and node.id not in have_run for parent in node.parents}
    unanalysed = [node.id for node in nodes if lineage.problem(node.id)]
    no_dry_run = why_not_asked or "the warehouse could not try their SQL, as happens before their parents are built"
    for check, what, reason, node_ids in (
        (SOURCE_FRESHNESS, "whether the sources are fresh", not_asked, unmeasured),
        (CONTRACT_DRIFT, "whether contracts get the types that they promise", no_dry_run, untried),
        (DBT_TEST, "whether dbt's tests pass", "only a build runs tests, and no known run has run these", tested),
        ("audit", "join keys and tag flow", "the code cannot be analysed", unanalysed),
    ):
        if node_ids:
            yield Skipped(check=check, what=what, reason=reason, nodes=tuple(sorted(node_ids)))
    if why_not_asked:
        yield Skipped(check="audit", what="the tables in the warehouse", reason=why_not_asked)
