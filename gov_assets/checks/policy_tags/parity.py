"""The tags that lineage requires, that YAML declares and that are live must agree."""

from collections.abc import Iterator

from gov_assets.checks.check import Check, Need, NodeJudge, Unknown
from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.application import unapplied_tags
from gov_assets.checks.policy_tags.drift import drift
from gov_assets.checks.policy_tags.flow import TagFlow, Tags
from gov_assets.lineage.result import Lineage
from gov_assets.model.config import Config
from gov_assets.model.finding import POLICY_TAG_PARITY, Finding, finding
from gov_assets.model.graph import Graph
from gov_assets.model.project import BUILT_KINDS, READABLE_KINDS, Node, Project
from gov_assets.model.tags import column_path, declared_tags, tag_label
from gov_assets.warehouses.kinds import kind_of

_LONGEST_CHAIN = 8


def _prepare(graph: Graph, facts: Facts) -> NodeJudge:
    project, kind = graph.project, kind_of(graph.project.adapter)
    flow, below_tags = TagFlow(project, facts, facts.lineage or Lineage({})), _below_tags(graph)

    def judge(node: Node) -> Iterator[Finding | Unknown]:
        if node.kind not in READABLE_KINDS:
            return
        flow.catch_up()
        is_blind = graph.lacks_sql_above(node.id)
        is_early = is_blind and facts.awaits_sql(graph, node.id)
        if is_blind:
            codes = {"missing-policy-tag", "unresolved-lineage"}
            reason = "its SQL is not known, or that of a model above it"
            yield Unknown(
                "inherited policy tags", reason, codes, withholds_result=True, is_listed=node.id in below_tags
            )
        if node.is_stored and flow.required(node.id):
            yield from _missing_tags(node, project, facts, flow)
        if not is_early and (reason_unresolved := flow.why_unresolved(node)):
            yield _unresolved(node, facts.why_no_sql.get(node.id, reason_unresolved))
        if kind.has_policy_tags:
            yield from unapplied_tags(node, facts, flow, may_inherit_more=is_early)
        # What a view or a source may leave undeclared depends on what it inherits.
        if node.is_stored or not is_early:
            yield from drift(node, kind, facts, flow)

    return judge


def _below_tags(graph: Graph) -> set[str]:
    nodes = graph.project.nodes.values()
    return graph.below(node.id for node in nodes if any(column.policy_tags for column in node.columns))


def _declared_on(graph: Graph, _config: Config) -> set[str]:
    return {node_id for node_id in _below_tags(graph) if graph.project.nodes[node_id].kind in BUILT_KINDS}


def _missing_tags(node: Node, project: Project, facts: Facts, flow: TagFlow) -> Iterator[Finding]:
    declared = {path.lower(): tag for path, tag in declared_tags(node).items()}
    for path, inherited in flow.required(node.id).items():
        tag = declared.get(path.lower())
        if flow.ranking.satisfies(tag, inherited):
            continue
        has = "has no policy tag" if tag is None else f"is tagged {_labels((tag,), facts)}, which does not cover that"
        steps = [f"{project.label(ref.node)}.{ref.path}" for ref in flow.chain(node.id, path)]
        if len(steps) > _LONGEST_CHAIN:
            steps[_LONGEST_CHAIN // 2 : -_LONGEST_CHAIN // 2] = ["..."]
        message = f"{node.label}.{path} holds {_labels(inherited, facts)} and {has}.\n{' -> '.join(steps)}"
        yield finding("missing-policy-tag", node.id, message, _help(node, path, is_tagged=tag is not None), column=path)


def _labels(tags: Tags, facts: Facts) -> str:
    return " and ".join(tag_label(tag, facts.config.policy_tags) for tag in tags)


def _help(node: Node, path: str, is_tagged: bool) -> str:
    marked = [column for column in node.columns if column.meta_value("declassified") is not None]
    if any(column_path(column).lower() == path.lower() for column in marked):
        return "meta.declassified only counts with a reason: write it as text."
    if is_tagged:
        return "declare the inherited tag, or rank this one above it under policy_tags.precedence in governance.yml."
    return "run `gov metadata propagate --write`, or give the column meta.declassified with a reason."


def _unresolved(node: Node, reason: str) -> Finding:
    sentence = reason if reason.endswith((".", "?")) else f"{reason}."
    stating = "state where its columns come from in meta.lineage, such as `contact: [stg_users.email]`."
    if node.language == "python":
        help_text = stating
    elif node.compiled_sql is None:
        help_text = f"check a compiled manifest, or {stating}"
    else:
        help_text = f"write that part in plainer SQL, with its columns named, or {stating}"
    message = f"{node.label} reads tagged columns and cannot be analysed: {sentence}"
    return finding("unresolved-lineage", node.id, message, help_text)


CHECK = Check(
    name=POLICY_TAG_PARITY,
    word="policy_tags",
    description="Each column that holds a tagged value has the tag.",
    codes={
        "missing-policy-tag": "A column holds a tagged value and lacks the tag.",
        "unapplied-policy-tag": "A tag is declared in a way that dbt or BigQuery drops.",
        "policy-tag-drift": "The declared and the live tag differ.",
        "unresolved-lineage": "A model reads tagged columns and cannot be analysed.",
        "repaired-policy-tag": "A missing live tag was put back.",
    },
    needs={Need.SQL, Need.COLUMNS, Need.TAGS},
    declared_on=_declared_on,
    prepare=_prepare,
)
