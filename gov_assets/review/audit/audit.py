"""Which of a project's declarations are gates, and which are only labels."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from dataclasses import replace as replace_fields
from datetime import UTC, datetime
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
from gov_assets.gate.judge import judge
from gov_assets.lineage.result import Lineage
from gov_assets.model.finding import Report, Skipped
from gov_assets.model.project import READABLE_KINDS, Node, Project
from gov_assets.review.access.people import People, people_by_node
from gov_assets.review.audience import Audiences
from gov_assets.review.audit.inventory import Holding, Inventory
from gov_assets.review.audit.labels import Labels
from gov_assets.review.audit.paths import Paths, paths_through
from gov_assets.review.audit.problems import Problem, held_by, not_evaluated, problems_of, verdict_of
from gov_assets.review.columns import Field
from gov_assets.review.edges import Edge, edges_of, rules_in_words
from gov_assets.review.gathering import gather_for_review, with_freshness
from gov_assets.review.tagged import Tagged, TaggedField
from gov_assets.review.wording import full_label
from gov_assets.workspace.selection import choose
from gov_assets.workspace.workspace import Workspace


class FlagCount(Struct, frozen=True):
    count: int
    title: str
    help: str


class Summary(Struct, frozen=True):
    # What is wrong now, in a few sentences.
    verdict: str
    # By kind of safeguard, how many have each outcome.
    safeguards: Mapping[str, Mapping[Outcome, int]]
    flags: Mapping[str, FlagCount]


class GraphNode(Struct, frozen=True, kw_only=True):
    id: str
    label: str
    kind: str
    group: str | None
    owner: str | None
    relation: str | None
    description: str
    path: str | None
    rules: tuple[str, ...]
    # Its place in `Audit.audiences`. None for a node that cannot be read.
    audience: int | None
    people: People | None


class Audit(Struct, frozen=True, kw_only=True):
    version: int = 1
    project: str
    target: str | None
    made_at: datetime
    # The selectors, where it covers only a part of the project.
    selection: tuple[str, ...]
    summary: Summary
    problems: tuple[Problem, ...]
    # What a full build would not build now.
    held: tuple[str, ...]
    safeguards: tuple[Safeguard, ...]
    flags: tuple[Flag, ...]
    nodes: tuple[GraphNode, ...]
    # Lists of the names that may read a node. Many nodes share one.
    audiences: tuple[tuple[str, ...], ...]
    edges: tuple[Edge, ...]
    tagged: tuple[TaggedField, ...]
    inventory: tuple[Holding, ...]
    skipped: tuple[Skipped, ...]
    # For the page alone.
    paths: Paths

    @property
    def denied(self) -> list[Edge]:
        return [edge for edge in self.edges if edge.state != "admitted"]

    def labels(self) -> dict[str, str]:
        return {node.id: node.label for node in self.nodes}


def audit_workspace(workspace: Workspace, select: Sequence[str] = ()) -> Audit:
    project, facts, why_not_asked = gather_for_review(workspace, select)
    if why_not_asked is None:
        facts = with_freshness(workspace, project, facts)
    facts = replace_fields(facts, baseline=workspace.baseline)
    report = workspace.located(judge(project, facts, baseline=facts.baseline), project)
    chosen = _with_tests(project, choose(workspace, project, select)) if select else None
    audit = audit_project(project, facts, report, workspace.root, os.environ, chosen, why_not_asked)
    return replace(audit, selection=tuple(select))


def _with_tests(project: Project, node_ids: Set[str]) -> set[str]:
    return {
        *node_ids,
        *(child for node_id in node_ids for child in project.children[node_id] if project.nodes[child].test),
    }


def audit_project(
    project: Project,
    facts: Facts,
    report: Report,
    root: Path,
    environ: Mapping[str, str],
    chosen: Set[str] | None = None,
    why_not_asked: str | None = None,
) -> Audit:
    """`report` is the gate's verdict on the same facts. The faults above the `chosen` nodes count too."""
    lineage, chosen = facts.lineage or Lineage({}), facts.scope if chosen is None else chosen
    authorizer, locator = Authorizer(project, facts.config), Locator(project)
    scope = sorted((project.nodes[node_id] for node_id in chosen), key=lambda node: (node.label, node.id))
    tags, people = Tagged(project, facts), people_by_node(project, facts)
    labels, declared = Labels(project, facts, report, tags), Safeguards(project, facts.config, environ)
    by_node: dict[str | None, list[Safeguard]] = defaultdict(list)
    # Another project's safeguards are for its own audit.
    own = [node for node in scope if not node.is_foreign]
    for safeguard in (*declared.of_target(facts.target), *(found for node in own for found in declared.of(node))):
        by_node[safeguard.node].append(safeguard)
    safeguards = [*by_node[None], *(item for node in own for item in labels.as_they_are(node, by_node[node.id]))]

    tagged = [item for node in scope for item in tags.fields(node.id)]
    inventory = Inventory(project, facts, report, tags, labels, people)
    holdings = [holding for node in scope if node.kind in READABLE_KINDS for holding in inventory.of(node)]
    paths = paths_through(tags, (Field(item.node, item.column) for item in holdings if item.column))
    holders = {item.node for item in tagged}
    flagger = Flagger(project, facts.config, lineage, Layers(project, root))
    flags = [
        _located(flag, node, locator) for node in own for flag in flagger.of(node, by_node[node.id], node.id in holders)
    ]
    flags.sort(key=lambda flag: list(FLAGS).index(flag.code))

    problems = problems_of(project, facts, report, facts.baseline)
    held = held_by(problems, project, lineage, chosen)
    bare = {(item.node, item.column) for item in holdings if item.protected == "no" and item.state != "declassified"}
    looked_at = replace_fields(facts, scope={*facts.scope, *chosen})
    skipped = (*not_evaluated(project, looked_at, why_not_asked), *report.skipped)

    edges = tuple(edges_of(scope, project, authorizer, lineage, report))
    drawn = {node.id for node in scope if node.kind in READABLE_KINDS or by_node[node.id]}
    drawn |= {node_id for edge in edges for node_id in (edge.reader, edge.read)}
    drawn |= {problem.node for problem in problems} & project.nodes.keys()
    drawn |= {node_id for node_id, _ in paths.fields} | {start.node for item in holdings for start in item.origins}
    drawn |= {node_id for entry in skipped for node_id in entry.nodes}
    describer = _Describer(project, Audiences(project, facts, authorizer), authorizer, locator, people)
    nodes = tuple(describer.graph_node(project.nodes[node_id]) for node_id in sorted(drawn))
    return Audit(
        project=project.name,
        target=facts.target,
        made_at=datetime.now(UTC).replace(microsecond=0),
        selection=(),
        summary=_summary(verdict_of(problems, held, bool(skipped), len(bare)), safeguards, flags),
        problems=tuple(problems),
        held=held,
        safeguards=tuple(safeguards),
        flags=tuple(flags),
        nodes=nodes,
        audiences=tuple(tuple(sorted(map(project.label, readers))) for readers in describer.audiences),
        edges=edges,
        tagged=tuple(tagged),
        inventory=tuple(holdings),
        skipped=skipped,
        paths=paths,
    )


def _located(flag: Flag, node: Node, locator: Locator) -> Flag:
    if flag.code == "data-dependent-columns" or not node.yaml_path:
        return replace(flag, path=locator.shown(node.path), line=1)
    return replace(flag, path=locator.shown(node.yaml_path), line=locator.yaml_line(node, flag.column))


def _summary(verdict: str, safeguards: Sequence[Safeguard], flags: Iterable[Flag]) -> Summary:
    counts = Counter((item.kind, item.outcome) for item in safeguards)
    kinds = sorted({item.kind for item in safeguards})
    return Summary(
        verdict,
        {kind: {outcome: counts[kind, outcome] for outcome in OUTCOMES} for kind in kinds},
        {code: FlagCount(count, *FLAGS[code]) for code, count in Counter(flag.code for flag in flags).items()},
    )


@dataclass
class _Describer:
    project: Project
    readers: Audiences
    authorizer: Authorizer
    locator: Locator
    people: Mapping[str, People]
    # Each distinct list of readers so far, with its number.
    audiences: dict[tuple[str, ...], int] = field(default_factory=dict)

    def graph_node(self, node: Node) -> GraphNode:
        is_readable = node.kind in READABLE_KINDS
        return GraphNode(
            id=node.id,
            label=full_label(self.project, node.id),
            kind=node.kind,
            group=node.group,
            owner=self._owner(node),
            relation=str(node.relation) if node.has_table or node.is_foreign else None,
            description=node.description,
            path=self.locator.shown(node.path),
            rules=rules_in_words(node, self.authorizer, self.readers.upstream_of(node)),
            audience=self.audiences.setdefault(self.readers.of(node), len(self.audiences)) if is_readable else None,
            people=self.people.get(node.id),
        )

    def _owner(self, node: Node) -> str | None:
        if node.is_foreign:
            return f"the project {node.package}"
        # A source cannot be in a group, so its meta may name one.
        group = self.project.groups.get(node.group or str(node.meta.get("group", "")))
        names = (group.owner_name, *group.owner_emails) if group else ()
        return ", ".join(filter(None, names)) or str(node.meta.get("owner") or "") or (group.name if group else None)
