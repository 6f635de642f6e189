"""The tags that lineage requires, that YAML declares and that are live must agree."""

from collections.abc import Iterator

from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.application import unapplied_tags
from gov_assets.checks.policy_tags.drift import drift
from gov_assets.checks.policy_tags.flow import TagFlow, Tags, tag_flow
from gov_assets.model.finding import Finding, Skipped, finding
from gov_assets.model.project import READABLE_KINDS, Node, Project
from gov_assets.model.tags import column_path, declared_tags, tag_label

_LONGEST_CHAIN = 8


def check(project: Project, facts: Facts) -> Iterator[Finding | Skipped]:
    flow = tag_flow(project, facts)
    nodes = _nodes(project, facts)
    for node in nodes:
        if node.is_stored and flow.required(node.id):
            yield from _missing_tags(node, project, facts, flow)
        if node.id in flow.unresolved:
            yield _unresolved(node, flow.unresolved[node.id])
        if project.adapter == "bigquery":
            yield from unapplied_tags(node, facts, flow)
    yield from drift(nodes, project, facts, flow)


def live_findings(project: Project, facts: Facts) -> Iterator[Finding | Skipped]:
    """Declared tags against those in `facts.tables`. `check` includes these."""
    return drift(_nodes(project, facts), project, facts, tag_flow(project, facts) if facts.lineage else None)


def _nodes(project: Project, facts: Facts) -> list[Node]:
    nodes = (project.nodes[node_id] for node_id in sorted(facts.scope))
    return [node for node in nodes if node.kind in READABLE_KINDS]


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
