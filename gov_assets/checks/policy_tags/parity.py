"""The tags that lineage requires, that YAML declares and that are live must agree."""

from collections.abc import Iterator

from gov_assets.checks.check import Check, Need, Unknown
from gov_assets.checks.facts import Facts
from gov_assets.checks.ignored_keys import misplaced_tags
from gov_assets.checks.policy_tags.application import misshapen_marks, tags_without_column, unapplied_tags
from gov_assets.checks.policy_tags.blind_spots import BlindSpots
from gov_assets.checks.policy_tags.copies import KEEP_CODE, Copies
from gov_assets.checks.policy_tags.drift import drift
from gov_assets.checks.policy_tags.flow import TagFlow
from gov_assets.checks.policy_tags.ranking import Tags, by_key
from gov_assets.checks.policy_tags.rebuild import failing_patch, lost_protection
from gov_assets.lineage.result import ERROR_TEXT, INSTEAD, Known, Lineage
from gov_assets.model.config import Config
from gov_assets.model.finding import POLICY_TAG_PARITY, Finding, finding
from gov_assets.model.graph import Graph
from gov_assets.model.project import BUILT_KINDS, READABLE_KINDS, Node, Project
from gov_assets.model.table import LiveTable
from gov_assets.model.tags import LIVE_PROTECTION, column_path, declared_marks, mark_key, tag_label
from gov_assets.model.types import unquote
from gov_assets.warehouses.kinds import kind_of

_LONGEST_CHAIN = 8
_INHERITED = "inherited policy tags"
_NEED_SQL = frozenset({"missing-policy-tag", "unresolved-lineage", "untagged-copy"})


class _TagParity:
    def __init__(self, graph: Graph, facts: Facts) -> None:
        self.graph = graph
        self.project = graph.project
        self.facts = facts
        self.kind = kind_of(graph.project.adapter)
        self.flow = TagFlow(graph.project, facts, facts.lineage or Lineage({}))
        self.blind = BlindSpots(graph.project, facts, self.flow)
        self.copies = Copies(graph.project, facts, self.flow, self.blind)
        self.below_tags = _below_tags(graph, facts.config)
        self.below_guesses = graph.below(node.id for node in self.project.nodes.values() if node.is_approximate)

    def __call__(self, node: Node) -> Iterator[Finding | Unknown]:
        graph, facts, flow = self.graph, self.facts, self.flow
        flow.catch_up()
        self.blind.catch_up()
        yield from self.copies(node)
        if node.kind not in READABLE_KINDS:
            return
        lacks_sql = graph.lacks_sql_above(node.id)
        is_early = lacks_sql and facts.awaits_sql(graph, node.id)
        if lacks_sql:
            reason = "its SQL is not known, or that of a model above it"
            yield Unknown(_INHERITED, reason, _NEED_SQL, withholds_result=True, is_listed=node.id in self.below_tags)
        elif node.id in self.below_guesses:
            # Where that leaves a tagged value unaccounted for, there is a finding too.
            is_listed = bool(flow.why_unresolved(node))
            yield Unknown(_INHERITED, "its columns depend on the warehouse", _NEED_SQL, is_listed=is_listed)
        yield from _missing_tags(node, self.project, facts, flow)
        yield from () if is_early else self.unresolved(node, is_told=lacks_sql)
        yield from self.unexplained_columns(node)
        yield from misshapen_marks(node, facts.config.policy_tags.from_meta)
        yield from misplaced_tags(node, facts.config.policy_tags.from_meta)
        # Where the warehouse has policy tags, the next checks find one that has no column.
        declared = flow.declared(node.id).items()
        unchecked = [path for path, tags in declared if not self.kind.has_policy_tags or all(map(mark_key, tags))]
        yield from tags_without_column(node, facts, unchecked) if unchecked and not is_early else ()
        if self.kind.has_policy_tags:
            yield from unapplied_tags(node, facts, flow, may_inherit_more=is_early)
            yield from failing_patch(node, self.kind, facts)
            yield from lost_protection(node, facts, flow)
        # What a view or a source may leave undeclared depends on what it inherits.
        if flow.needs_tags(node) or not is_early:
            yield from drift(node, self.kind, facts, flow)

    def unexplained_columns(self, node: Node) -> Iterator[Finding]:
        """The table as it really is, against all that its statements and its YAML say."""
        table, lineage = self.facts.tables.get(node.id), self.facts.lineage or Lineage({})
        if node.id not in self.facts.written or not isinstance(table, LiveTable) or not self.flow.needs_tags(node):
            return
        traced = lineage.of(node.id)
        if traced.layout.known is not Known.FULLY or not any(map(self.flow.carried, (node.id, *traced.reads))):
            return
        known = {unquote(name).lower() for name in (*traced.layout.names, *map(column_path, node.columns))}
        for column in table.columns:
            if known.isdisjoint((column.name.lower(), column.name.lower().strip())):
                message = (
                    f"{node.label} reads tagged columns, and its table has got the column {column.name} "
                    "in a way that is not understood."
                )
                remedy = "list the column in its YAML, with a tag if it holds a tagged value."
                yield finding("unresolved-lineage", node.id, message, remedy, column=column.name)

    def unresolved(self, node: Node, is_told: bool) -> Iterator[Finding | Unknown]:
        """`is_told` says that it is already named as not evaluated."""
        if reason := self.flow.why_unresolved(node):
            yield self._cannot_be_analysed(node, self.facts.why_no_sql.get(node.id, reason))
            return
        above, label = self.blind.above(node) if node.kind != "source" else [], self.project.label
        if parent := next(filter(self.blind.is_let_through, above), None):
            origin = label(self.blind.origin(parent) or parent)
            message = (
                f"{node.label} reads {label(parent)}, any column of which may be tagged: {origin} cannot be analysed."
            )
            remedy = f"state where the columns of {origin} come from in its meta.lineage, or those of {node.label}."
            if (lost := self.project.nodes[self.blind.origin(parent) or parent]).upstream:
                message += f" It is a view of the project {lost.package}, and {lost.upstream.untraced}."
                remedy = (
                    f"use a manifest that `dbt compile` or `dbt build` has written for {lost.package}, "
                    f"or state where the columns of {node.label} come from in its meta.lineage."
                )
            yield finding("unresolved-lineage", node.id, message, remedy)
        elif above and not is_told:
            yield Unknown(_INHERITED, "a model above it cannot be analysed", _NEED_SQL, withholds_result=True)

    def _cannot_be_analysed(self, node: Node, reason: str) -> Finding:
        traced = (self.facts.lineage or Lineage({})).of(node.id)
        # An example with its own tagged input, which can be pasted as it is.
        inputs = ((read, path) for read in traced.reads if read != node.id for path in self.flow.carried(read))
        example = next((f"{path}: [{self.project.label(read)}.{path}]" for read, path in inputs), "")
        stating = f"state which of its columns hold those values in its meta.lineage, as in `lineage: {{{example}}}`."
        if traced.how_computed and traced.how_computed in reason:
            remedy = INSTEAD[traced.how_computed]
        elif ERROR_TEXT in reason:
            remedy = KEEP_CODE
        elif node.language == "sql" and node.compiled_sql is None:
            remedy = f"check a compiled manifest, or {stating}"
        else:
            remedy = stating
        sentence = reason if reason.endswith((".", "?")) else f"{reason}."
        message = f"{node.label} reads tagged columns and cannot be analysed: {sentence}"
        return finding("unresolved-lineage", node.id, message, remedy)


def _below_tags(graph: Graph, config: Config) -> set[str]:
    keys = config.policy_tags.from_meta
    nodes = graph.project.nodes.values()
    tagged = (n.id for n in nodes if any(c.policy_tags for c in n.columns) or declared_marks(n, keys))
    return graph.below([*tagged, *(n.id for n in nodes if n.upstream and n.upstream.untraced)])


def _declared_on(graph: Graph, config: Config) -> set[str]:
    return {node_id for node_id in _below_tags(graph, config) if graph.project.nodes[node_id].kind in BUILT_KINDS}


def _missing_tags(node: Node, project: Project, facts: Facts, flow: TagFlow) -> Iterator[Finding]:
    for path, unmet in flow.missing(node).items():
        keys = by_key(unmet)
        own = tuple(tag for tag in flow.declared_on(node.id, path) if mark_key(tag) in keys)
        mask_key = kind_of(project.adapter).grants.mask_key if unmet == (LIVE_PROTECTION,) else None
        lacks = " and ".join(f"no meta.{key or mask_key}" if key or mask_key else "no policy tag" for key in keys)
        has = f"is tagged {_labels(own, facts)}, which does not cover that" if own else f"has {lacks}"
        chain = flow.chain(node.id, path, unmet)
        steps = [f"{project.label(ref.node)}.{ref.path}" for ref in chain]
        if len(steps) > _LONGEST_CHAIN:
            steps[_LONGEST_CHAIN // 2 : -_LONGEST_CHAIN // 2] = ["..."]
        message = f"{node.label}.{path} holds {_labels(unmet, facts)} and {has}.\n{' -> '.join(steps)}"
        remedy = _help(node, path, own, mask_key, unmet)
        if chain and facts.lineage and chain[0].path in facts.lineage.of(chain[0].node).old_columns:
            origin = project.label(chain[0].node)
            message += f"\nThat column has left the SQL of {origin}, and its table still has the old values."
            remedy = f"drop the old column, as a full refresh does, or list it in the YAML of {origin}. Or {remedy}"
        yield finding("missing-policy-tag", node.id, message, remedy, column=unquote(path))


def _labels(tags: Tags, facts: Facts) -> str:
    return " and ".join(tag_label(tag, facts.config.policy_tags) for tag in tags)


def _help(node: Node, path: str, own: Tags, mask_key: str | None, unmet: Tags) -> str:
    marked = [column for column in node.columns if column.meta_value("declassified") is not None]
    if any(column_path(column).lower() == path.lower() for column in marked):
        return "meta.declassified only counts with a reason: write it as text."
    if mask_key:
        return f"name the column's masking policy in its meta.{mask_key}, or give it meta.declassified with a reason."
    if unmet == (LIVE_PROTECTION,):
        return "give the column a policy tag, or meta.declassified with a reason."
    if own and mark_key(own[0]):
        return "give it the inherited value, or meta.declassified with a reason."
    if own:
        return "declare the inherited tag, or rank this one above it under policy_tags.precedence in governance.yml."
    return "run `gov metadata propagate --only tags --write`, or give the column meta.declassified with a reason."


CHECK = Check(
    name=POLICY_TAG_PARITY,
    word="policy_tags",
    description="Each column that holds a tagged value has the tag.",
    codes={
        "missing-policy-tag": "A column holds a tagged value and lacks the tag.",
        "unapplied-policy-tag": "A tag is misplaced, or declared in a way that dbt or BigQuery drops.",
        "policy-tag-drift": "The declared and the live tag differ.",
        "unresolved-lineage": "A model reads tagged columns and cannot be analysed.",
        "untagged-copy": "A stored test failure, a hook or a query would put a tagged value where no tag can follow.",
        "repaired-policy-tag": "A missing live tag was put back.",
    },
    needs={Need.SQL, Need.COLUMNS, Need.TAGS},
    declared_on=_declared_on,
    prepare=_TagParity,
)
