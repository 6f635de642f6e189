"""What there is to know about one node, or one column."""

import dataclasses
from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from gov_assets.checks.authorization.access import Authorizer
from gov_assets.checks.facts import Facts
from gov_assets.dbt.layers import Layers
from gov_assets.dbt.locate import Locator
from gov_assets.dbt.profile import PROFILES_FILE, find_profiles_dir
from gov_assets.engine.inspection import gather_facts, outlook_of
from gov_assets.explain.audience import Audiences
from gov_assets.explain.column import ColumnStory, explain_column
from gov_assets.explain.edges import Edge, edges_of, rules_in_words
from gov_assets.explain.gathering import gather_for_review
from gov_assets.explain.outlets import Outlets
from gov_assets.explain.placement import Placement, Placer, resolved_config
from gov_assets.explain.tagged import Tagged
from gov_assets.explain.who_may_read import WhoMayRead
from gov_assets.gate.judge import judge
from gov_assets.lineage.names import TableIndex
from gov_assets.lineage.result import Lineage
from gov_assets.model.errors import GovError, suggestion
from gov_assets.model.finding import Report, finding
from gov_assets.model.graph import Graph
from gov_assets.model.project import READABLE_KINDS, TEST_KINDS, Node, Project
from gov_assets.model.wording import few
from gov_assets.report.terminal import full_label
from gov_assets.workspace.workspace import Workspace

_FOR_A_COLUMN = frozenset({"authorization", "policy_tags"})


class ReadingRules(Struct, frozen=True, kw_only=True):
    rules: tuple[str, ...]
    who_may_read: str = ""
    # Where the rules stand.
    path: str | None
    line: int | None
    # Without compiled SQL, reads that go round `ref()` are not seen.
    compiled: bool
    # dbt's own settings.
    group: str | None
    access: str | None
    # The project's nodes that may read it, whether or not they do.
    may_read: tuple[str, ...]
    read_by: tuple[Edge, ...]
    reads: tuple[Edge, ...]


class Explanation(Struct, frozen=True, kw_only=True):
    version: int = 1
    node: str
    kind: str
    target: str | None
    path: str | None
    # The other dbt project that builds it.
    project: str | None = None
    # None for a node that has no table in this project.
    lands: Placement | None
    access: ReadingRules
    # The steps by which a build publishes it.
    publishing: tuple[str, ...] = ()
    column: ColumnStory | None
    labels: Mapping[str, str]


def explain_subject(workspace: Workspace, name: str, *, compiled: bool) -> Explanation:
    """A node needs only `dbt parse`, so it can be explained for a target that cannot be reached from here."""
    project, target = workspace.with_upstream(workspace.parse()), workspace.target
    node, column = find_subject(project, name)
    facts = Facts({node.id, *project.children[node.id]}, workspace.config, target=target.name)
    if column:
        project, facts, _ = gather_for_review(workspace, only=_FOR_A_COLUMN)
    elif compiled:
        project, facts = gather_facts(workspace)
    locator = Locator(project)
    facts = dataclasses.replace(facts, baseline=workspace.baseline)
    report = judge(project, facts, only=_FOR_A_COLUMN if column else {"authorization"}, baseline=facts.baseline)
    access = _access(project, facts, report, node, locator)
    story = lands = None
    if column:
        tags = Tagged(project, facts)
        story = explain_column(tags, node, column, Outlets(project, facts, report, tags.columns))
    if node.is_buildable or node.kind == "source":
        profiles = find_profiles_dir(workspace.root, workspace.profiles_dir) / PROFILES_FILE
        placer = Placer(project, Layers(project, workspace.root), target, profiles)
        lands = placer.place(node, resolved_config(workspace.manifest, node.id))
    named = {
        node.id,
        *access.may_read,
        *(edge.reader for edge in access.read_by),
        *(edge.read for edge in access.reads),
    }
    if story:
        named |= {field.node for step in (*story.comes_from, *story.flows) for field in (step.source, step.into)}
        named |= story.unknown.keys() | {outlet.node for outlet in story.outlets}
    return Explanation(
        node=node.id,
        kind=node.kind,
        target=target.name,
        path=locator.shown(node.path),
        project=node.package if node.is_foreign else None,
        lands=lands,
        access=access,
        publishing=_publishing(workspace, project, node) if node.is_buildable and not column else (),
        column=story,
        labels={node_id: full_label(project, node_id) for node_id in sorted(named)},
    )


def _publishing(workspace: Workspace, project: Project, node: Node) -> tuple[str, ...]:
    """Its hooks are rendered without the warehouse, if they have not been yet."""
    if node.raw_hooks and not node.hooks:
        project = gather_facts(workspace.reloaded(offline=True), select=[node.label], only={"authorization"})[0]
    return tuple(outlook_of(Graph(project), TableIndex(project), workspace.config).steps(project.nodes[node.id]))


def find_subject(project: Project, name: str) -> tuple[Node, str | None]:
    """The node and column that `NODE[.COLUMN]` names. The longest node name wins: `orders.v2` before `orders`."""
    parts = name.removeprefix("source:").split(".")
    for fold in (str, str.lower):
        for length in range(len(parts), 0, -1):
            wanted = fold(".".join(parts[:length]))
            named = [node for node in project.nodes.values() if wanted in map(fold, _names(node))]
            found = [node for node in named if node.kind in READABLE_KINDS] or named
            found = [node for node in found if not node.is_unknown_to_dbt] or found
            if len(found) > 1:
                raise GovError(f"'{wanted}' names several nodes. Use one of: {few((node.id for node in found), 10)}.")
            if found:
                return found[0], ".".join(parts[length:]) or None
    if any(parts[0] == node.name for node in project.disabled.values()):
        raise GovError(f"{parts[0]} is disabled on this target.")
    labels = [node.label for node in project.nodes.values() if node.kind not in TEST_KINDS]
    tables = [node.label for node in project.of_kind("source") if node.name == parts[0]]
    hint = f" Did you mean '{tables[0]}'?" if tables else suggestion(name, labels) or suggestion(parts[0], labels)
    raise GovError(f"no node is named '{name}'.{hint}")


def _names(node: Node) -> Iterator[str]:
    yield from (node.id, node.label, f"{node.package}.{node.label}")
    if node.version and node.version == node.latest_version:
        yield node.name


def _access(project: Project, facts: Facts, report: Report, node: Node, locator: Locator) -> ReadingRules:
    authorizer = Authorizer(project, facts.config)
    nodes = sorted(project.nodes.values(), key=lambda entry: entry.id)
    everything = edges_of(nodes, project, authorizer, facts.lineage or Lineage({}), report)
    edges = [_located(edge, locator) for edge in everything if node.id in (edge.reader, edge.read)]
    # A finding about the rules would point at them.
    [rules] = locator.locate([finding("invalid-rule", node.id, "", "")])
    audiences = Audiences(project, facts, authorizer)
    may_read = audiences.of(node) if node.kind in READABLE_KINDS else ()
    return ReadingRules(
        rules=rules_in_words(node, authorizer, audiences.upstream_of(node)),
        who_may_read=WhoMayRead(project, facts, authorizer, audiences).of(node),
        path=rules.path if "authorize" in node.meta else None,
        line=rules.line if "authorize" in node.meta else None,
        compiled=facts.lineage is not None,
        group=node.group,
        access=None if node.is_unknown_to_dbt else node.access,
        may_read=tuple(reader for reader in may_read if reader != node.id),
        read_by=tuple(edge for edge in edges if edge.read == node.id),
        reads=tuple(edge for edge in edges if edge.reader == node.id),
    )


def _located(edge: Edge, locator: Locator) -> Edge:
    code = "hidden-reference" if edge.hidden else "unauthorized-reference"
    [read] = locator.locate([finding(code, edge.reader, "", "", related=edge.read)])
    return replace(edge, path=read.path, line=read.line)
