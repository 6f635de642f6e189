"""Puts the audit together: the state of production, what is wrong now, where tagged data is, and the safeguards."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import replace as replace_fields
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gov_assets.audit.inventory import Holding, Inventory
from gov_assets.audit.labels import Labels
from gov_assets.audit.live import LiveFacts, ask_warehouse
from gov_assets.audit.nodes import GraphNode, NodeDescriber
from gov_assets.audit.paths import Paths, paths_through
from gov_assets.audit.problems import (
    Problem,
    WayDown,
    held_by,
    not_evaluated,
    present_causes,
    problems_of,
    verdict_of,
)
from gov_assets.audit.production import LastRun, Production, production_of
from gov_assets.audit.timeline import Timeline, timeline_of
from gov_assets.audit.unmanaged import UnmanagedTable, unmanaged_tables
from gov_assets.checks.authorization.access import Authorizer
from gov_assets.checks.facts import Facts
from gov_assets.checks.project_rules.flag_kinds import FLAGS
from gov_assets.checks.project_rules.flags import Flag, Flagger
from gov_assets.checks.project_rules.safeguards import OUTCOMES, Outcome, Safeguard, Safeguards
from gov_assets.dbt.layers import Layers
from gov_assets.dbt.locate import Locator
from gov_assets.dbt.selection import tests_reading
from gov_assets.explain.access.people import people_by_node
from gov_assets.explain.audience import Audiences
from gov_assets.explain.edges import Edge, edges_of
from gov_assets.explain.flow import FlowField
from gov_assets.explain.gathering import gather_for_review, with_freshness
from gov_assets.explain.outlets import Outlet, Outlets
from gov_assets.explain.tagged import Tagged, TaggedField
from gov_assets.explain.who_may_read import WhoMayRead
from gov_assets.gate.judge import add_hidden_reads, having_judged, judge
from gov_assets.lineage.result import Lineage
from gov_assets.model.finding import Report, Skipped
from gov_assets.model.graph import Graph
from gov_assets.model.project import READABLE_KINDS, Node, Project
from gov_assets.model.table_status import ReadersSee
from gov_assets.model.tags import declared_marks, declared_tags, tag_label
from gov_assets.model.wording import count
from gov_assets.record.past import Past
from gov_assets.record.state import Present, status_of
from gov_assets.report.failures import without_warehouse_error
from gov_assets.workspace.selection import choose
from gov_assets.workspace.workspace import Workspace


class FlagCount(Struct, frozen=True):
    count: int
    title: str
    help: str


class Summary(Struct, frozen=True):
    # What is wrong now, in a few sentences.
    verdict: str
    # The part of the verdict that is about runs and rules.
    headline: str
    # By kind of safeguard, how many have each outcome.
    safeguards: Mapping[str, Mapping[Outcome, int]]
    flags: Mapping[str, FlagCount]


class Audit(Struct, frozen=True, kw_only=True):
    version: int = 1
    project: str
    target: str | None
    made_at: datetime
    # The selectors, where it covers only a part of the project.
    selection: tuple[str, ...]
    summary: Summary
    last_run: LastRun | None
    production: Production
    # By the id of each model, seed and snapshot.
    readers_see: Mapping[str, ReadersSee]
    problems: tuple[Problem, ...]
    # What a full build would not build now.
    held: tuple[str, ...]
    held_because: Mapping[str, WayDown]
    safeguards: tuple[Safeguard, ...]
    flags: tuple[Flag, ...]
    nodes: tuple[GraphNode, ...]
    # Lists of the names that may read a node. Many nodes share one.
    audiences: tuple[tuple[str, ...], ...]
    edges: tuple[Edge, ...]
    tagged: tuple[TaggedField, ...]
    inventory: tuple[Holding, ...]
    outlets: tuple[Outlet, ...]
    # None where the warehouse was not asked, or did not tell.
    unmanaged: tuple[UnmanagedTable, ...] | None
    skipped: tuple[Skipped, ...]
    # For the page alone.
    paths: Paths
    timeline: Timeline
    # Why the project could not be read. Nothing but the timeline is known then.
    problem: str | None = None

    @property
    def denied(self) -> list[Edge]:
        return [edge for edge in self.edges if edge.state != "admitted"]

    def labels(self) -> dict[str, str]:
        return {node.id: node.label for node in self.nodes}


def audit_workspace(workspace: Workspace, read_past: Callable[[str, str], Past], select: Sequence[str] = ()) -> Audit:
    """`read_past` is given the names of the project and the target."""
    project, facts, why_not_asked = gather_for_review(workspace, select)
    if why_not_asked is None:
        facts = with_freshness(workspace, project, facts)
    why_no_sql = {node_id: without_warehouse_error(why) for node_id, why in facts.why_no_sql.items()}
    facts = replace_fields(facts, baseline=workspace.baseline, why_no_sql=why_no_sql)
    report = workspace.located(judge(project, facts, baseline=facts.baseline), project)
    chosen = choose(workspace, project, select) if select else None
    if chosen:
        chosen |= tests_reading(project, chosen)
    scope = facts.scope if chosen is None else chosen
    live = LiveFacts(why_not_asked=why_not_asked) if why_not_asked else ask_warehouse(workspace, project, facts, scope)
    live = replace_fields(live, past=read_past(project.name, facts.target or ""))
    audit = audit_project(project, facts, report, workspace.root, os.environ, chosen, live)
    return replace(audit, selection=tuple(select))


def audit_project(
    project: Project,
    facts: Facts,
    report: Report,
    root: Path,
    environ: Mapping[str, str],
    chosen: Set[str] | None = None,
    live: LiveFacts | None = None,
) -> Audit:
    """`report` is the gate's verdict on the same facts. The faults above the `chosen` nodes count too."""
    live, is_partial = live or LiveFacts(), chosen is not None
    lineage, chosen = facts.lineage or Lineage({}), facts.scope if chosen is None else chosen
    graph, past = Graph(project, lineage.twins), live.past or Past(facts.target)
    add_hidden_reads(graph, lineage, lineage.scope)
    covered = {*facts.scope, *chosen}
    problems = problems_of(project, facts, report, facts.baseline)
    held = held_by(problems, graph, chosen)
    skipped = (
        *not_evaluated(project, replace_fields(facts, scope=covered), live.why_not_asked, past.tests_run),
        *report.skipped,
    )
    made_at = datetime.now(UTC).replace(microsecond=0)
    present = Present(present_causes(problems), _test_of_cure(project, facts, report), live.has_table)
    status = status_of(past.ledger, graph, past.partitions.keys(), present, past.remembered)
    production = production_of(past, status, graph, graph.above(chosen), made_at)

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
    with_tables = replace_fields(facts, tables={**live.tables, **facts.tables})
    inventory = Inventory(project, with_tables, report, tags, labels, people, {*held, *production.stopped()})
    holdings = [holding for node in scope if node.kind in READABLE_KINDS for holding in inventory.of(node)]
    listed = {FlowField(item.node, item.column) for item in holdings if item.column}
    paths = paths_through(tags, listed)
    sensitive = {
        FlowField(item.node, item.column) for item in tagged if project.nodes[item.node].kind in READABLE_KINDS
    }
    outlets = tuple(Outlets(project, facts, report, tags.columns).of(sensitive))
    unmanaged = None
    if isinstance(live.unmanaged, Mapping):
        unmanaged = unmanaged_tables(live.unmanaged, project, facts, _tags_by_name(tags, project, facts))
    holders = {item.node for item in tagged}
    flagger = Flagger(project, facts.config, lineage, Layers(project, root))
    flags = [
        _located(flag, node, locator) for node in own for flag in flagger.of(node, by_node[node.id], node.id in holders)
    ]
    flags.sort(key=lambda flag: list(FLAGS).index(flag.code))

    if isinstance(live.unmanaged, str):
        skipped += (Skipped(check="audit", what="the tables that no node makes", reason=live.unmanaged),)
    bare = {(item.node, item.column) for item in holdings if item.is_unprotected}
    bare |= {(f"{o.node} {o.place}", o.column) for o in outlets if o.protected == "no" and not o.is_stopped}
    verdict = verdict_of(problems, len(held), bool(skipped), production.health == "broken")
    headline = f"{production.verdict} {verdict}".strip() if production.runs else verdict

    # With a selection, a read counts if its finding is listed, or if a chosen node is at either end.
    around = map(project.nodes.__getitem__, sorted({*facts.scope, *facts.readers} - chosen))
    edges = tuple(
        edge
        for edge in edges_of((*scope, *around), project, authorizer, lineage, report)
        if edge.reader in chosen or edge.read in chosen or edge.message
    )
    drawn = {node.id for node in scope if node.kind in READABLE_KINDS or by_node[node.id]}
    drawn |= {node_id for edge in edges for node_id in (edge.reader, edge.read)}
    drawn |= {problem.node for problem in problems} & project.nodes.keys()
    drawn |= {node_id for node_id, _ in paths.fields} | {start.node for item in holdings for start in item.origins}
    drawn |= {node_id for entry in skipped for node_id in entry.nodes}
    drawn |= {outlet.node for outlet in outlets} | _named_in(production, held)
    audiences = Audiences(project, facts, authorizer)
    words = WhoMayRead(project, facts, authorizer, audiences)
    access = replace_fields(facts.access, readers={**live.readers, **facts.access.readers})
    everybody = people_by_node(project, replace_fields(facts, access=access))
    describer = NodeDescriber(project, audiences, words, authorizer, locator, everybody)
    nodes = tuple(describer.graph_node(project.nodes[node_id]) for node_id in sorted(drawn & project.nodes.keys()))
    return Audit(
        project=project.name,
        target=facts.target,
        made_at=made_at,
        selection=(),
        summary=_summary(headline, len(bare), safeguards, flags),
        last_run=production.last_run(),
        production=production,
        readers_see={key: seen for key, seen in sorted(status.tables.items()) if key in chosen},
        problems=tuple(problems),
        held=tuple(held),
        held_because=held,
        safeguards=tuple(safeguards),
        flags=tuple(flags),
        nodes=nodes,
        audiences=tuple(tuple(sorted(map(project.label, readers))) for readers in describer.audiences),
        edges=edges,
        tagged=tuple(tagged),
        inventory=tuple(holdings),
        outlets=outlets,
        unmanaged=unmanaged,
        skipped=skipped,
        paths=paths,
        timeline=timeline_of(past, covered if is_partial else None),
    )


def _test_of_cure(project: Project, facts: Facts, report: Report) -> Callable[[str, str], bool]:
    """Tells whether a finding, by its code and its node, has been looked for and is no longer an error."""
    errors = {(item.code, item.node) for item in report.errors}
    # Only needed while the finding of a run still stands.
    judging = cache(partial(having_judged, project, facts))
    return lambda code, node_id: (code, node_id) not in errors and judging().was_evaluated(code, node_id)


def failed_audit(project: str, past: Past, problem: str) -> Audit:
    """For a project that cannot be read. Without its graph nothing can be said of any table."""
    empty, headline = Project(name=project, adapter="", nodes={}), "The project cannot be read, so nothing was audited."
    audit = audit_project(empty, Facts(set(), target=past.target), Report(), Path(), {}, live=LiveFacts(past))
    return replace(audit, summary=Summary(headline, headline, {}, {}), problem=problem)


def _tags_by_name(tags: Tagged, project: Project, facts: Facts) -> dict[str, set[str]]:
    """A selection's schemas may hold copies of any table, so the names that other nodes declare count too."""
    found, config = defaultdict(set), facts.config.policy_tags
    for node in map(project.nodes.__getitem__, project.nodes.keys() - facts.scope):
        for name, tag in declared_tags(node).items():
            found[name].add(tag_label(tag, config))
        for name, marks in declared_marks(node, config.from_meta).items():
            found[name].update(tag_label(mark, config) for mark in marks)
    for item in (item for node_id in facts.scope for item in tags.fields(node_id)):
        found[item.column].add(item.tag)
    return found


def _named_in(production: Production, held: Mapping[str, WayDown]) -> set[str]:
    """The nodes to which the reasons for holds link."""
    stopped = (item for incident in production.incidents for item in incident.stopped)
    return {
        *(key for item in production.exposures for key in (item.node, *item.tables)),
        *(incident.node for incident in production.incidents),
        *(key for item in stopped for key in (item.node, item.reads) if key),
        *(way.reads for way in held.values() if way.reads),
    }


def _located(flag: Flag, node: Node, locator: Locator) -> Flag:
    if flag.code == "data-dependent-columns" or not node.yaml_path:
        return replace(flag, path=locator.shown(node.path), line=1)
    return replace(flag, path=locator.shown(node.yaml_path), line=locator.yaml_line(node, flag.column))


def _summary(headline: str, unprotected: int, safeguards: Sequence[Safeguard], flags: Iterable[Flag]) -> Summary:
    counts = Counter((item.kind, item.outcome) for item in safeguards)
    kinds = sorted({item.kind for item in safeguards})
    return Summary(
        headline + f" Nothing protects {count(unprotected, 'sensitive column')}." * bool(unprotected),
        headline,
        {kind: {outcome: counts[kind, outcome] for outcome in OUTCOMES} for kind in kinds},
        {code: FlagCount(number, *FLAGS[code]) for code, number in Counter(flag.code for flag in flags).items()},
    )
