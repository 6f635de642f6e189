"""Which of a project's declarations are gates, and which are only labels."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace as replace_fields
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gov_assets.checks.authorization.access import Authorizer
from gov_assets.checks.facts import Facts
from gov_assets.checks.project_rules.flag_kinds import FLAGS
from gov_assets.checks.project_rules.flags import Flag, Flagger
from gov_assets.checks.project_rules.safeguards import OUTCOMES, Outcome, Safeguard, Safeguards
from gov_assets.dbt.layers import Layers
from gov_assets.dbt.locate import Locator
from gov_assets.gate.choosing import choose
from gov_assets.gate.judge import judge
from gov_assets.gate.looking import gather_facts
from gov_assets.gate.workspace import Workspace
from gov_assets.lineage.result import Lineage
from gov_assets.model.finding import Report, Skipped
from gov_assets.model.project import READABLE_KINDS, Node, Project
from gov_assets.review.edges import Edge, edges_of, rules_in_words
from gov_assets.review.tagged import Tagged, TaggedField


class FlagCount(Struct, frozen=True):
    count: int
    title: str
    help: str


class Summary(Struct, frozen=True):
    # By kind of safeguard, how many have each outcome.
    safeguards: Mapping[str, Mapping[Outcome, int]]
    flags: Mapping[str, FlagCount]


class GraphNode(Struct, frozen=True, kw_only=True):
    id: str
    label: str
    kind: str
    group: str | None
    relation: str | None
    description: str
    path: str | None
    rules: tuple[str, ...]


class Audit(Struct, frozen=True, kw_only=True):
    version: int = 1
    project: str
    target: str | None
    summary: Summary
    safeguards: tuple[Safeguard, ...]
    flags: tuple[Flag, ...]
    nodes: tuple[GraphNode, ...]
    edges: tuple[Edge, ...]
    tagged: tuple[TaggedField, ...]
    skipped: tuple[Skipped, ...]

    @property
    def denied(self) -> list[Edge]:
        return [edge for edge in self.edges if edge.state != "admitted"]

    def labels(self) -> dict[str, str]:
        return {node.id: node.label for node in self.nodes}


def audit_workspace(workspace: Workspace, select: Sequence[str] = ()) -> Audit:
    project, facts = gather_facts(workspace, select=select)
    report = workspace.located(judge(project, facts, baseline=workspace.baseline), project)
    if select:
        facts = replace_fields(facts, scope=_with_tests(project, choose(workspace, project, select)))
    return audit_project(project, facts, report, workspace.root, os.environ)


def _with_tests(project: Project, node_ids: Set[str]) -> set[str]:
    return {
        *node_ids,
        *(child for node_id in node_ids for child in project.children[node_id] if project.nodes[child].test),
    }


def audit_project(project: Project, facts: Facts, report: Report, root: Path, environ: Mapping[str, str]) -> Audit:
    """`report` is the gate's verdict on the same facts."""
    lineage = facts.lineage or Lineage({})
    authorizer, locator = Authorizer(project, facts.config), Locator(project)
    scope = sorted((project.nodes[node_id] for node_id in facts.scope), key=lambda node: (node.label, node.id))
    declared = Safeguards(project, facts.config, environ)
    by_node: dict[str | None, list[Safeguard]] = defaultdict(list)
    for safeguard in (*declared.of_target(facts.target), *(found for node in scope for found in declared.of(node))):
        by_node[safeguard.node].append(safeguard)
    safeguards = [item for key in (None, *(node.id for node in scope)) for item in by_node[key]]

    tags = Tagged(project, facts)
    tagged = [field for node in scope for field in tags.fields(node.id)]
    holders = {field.node for field in tagged}
    flagger = Flagger(project, facts.config, lineage, Layers(project, root))
    flags = [
        _located(flag, node, locator)
        for node in scope
        for flag in flagger.of(node, by_node[node.id], node.id in holders)
    ]
    flags.sort(key=lambda flag: list(FLAGS).index(flag.code))

    edges = tuple(edges_of(scope, project, authorizer, lineage, report))
    drawn = {node.id for node in scope if node.kind in READABLE_KINDS or by_node[node.id]}
    drawn |= {node_id for edge in edges for node_id in (edge.reader, edge.read)}
    return Audit(
        project=project.name,
        target=facts.target,
        summary=_summary(safeguards, flags),
        safeguards=tuple(safeguards),
        flags=tuple(flags),
        nodes=tuple(_graph_node(project.nodes[node_id], authorizer, locator) for node_id in sorted(drawn)),
        edges=edges,
        tagged=tuple(tagged),
        skipped=(*report.skipped, *_unanalysed(lineage, facts.scope)),
    )


def _located(flag: Flag, node: Node, locator: Locator) -> Flag:
    if flag.code == "data-dependent-columns" or not node.yaml_path:
        return replace(flag, path=locator.shown(node.path), line=1)
    return replace(flag, path=locator.shown(node.yaml_path), line=locator.yaml_line(node, flag.column))


def _summary(safeguards: Sequence[Safeguard], flags: Iterable[Flag]) -> Summary:
    counts = Counter((item.kind, item.outcome) for item in safeguards)
    kinds = sorted({item.kind for item in safeguards})
    return Summary(
        {kind: {outcome: counts[kind, outcome] for outcome in OUTCOMES} for kind in kinds},
        {code: FlagCount(count, *FLAGS[code]) for code, count in Counter(flag.code for flag in flags).items()},
    )


def _graph_node(node: Node, authorizer: Authorizer, locator: Locator) -> GraphNode:
    return GraphNode(
        id=node.id,
        label=node.label,
        kind=node.kind,
        group=node.group,
        relation=str(node.relation) if node.is_buildable or node.kind == "source" else None,
        description=node.description,
        path=locator.shown(node.path),
        rules=rules_in_words(node, authorizer),
    )


def _unanalysed(lineage: Lineage, scope: Set[str]) -> list[Skipped]:
    nodes = tuple(sorted(node_id for node_id in scope if lineage.problem(node_id)))
    what = "join keys and tag flow"
    return [Skipped(check="audit", what=what, reason="the code cannot be analysed", nodes=nodes)] if nodes else []
