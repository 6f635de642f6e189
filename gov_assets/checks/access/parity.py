"""Who can read each table, or could after its build, against what the project declares. It changes no grant."""

from collections.abc import Iterator, Set

from gov_assets.checks.access import exposure, masks
from gov_assets.checks.access.authorized import AuthorizedViews
from gov_assets.checks.access.columns import TaggedColumns
from gov_assets.checks.access.declared import Declared
from gov_assets.checks.access.grants import missing_readers, undeclared_readers
from gov_assets.checks.authorization.access import Authorizer
from gov_assets.checks.check import Check, Need, Unknown
from gov_assets.checks.facts import Facts
from gov_assets.model.finding import ACCESS_PARITY, Finding
from gov_assets.model.graph import Graph
from gov_assets.model.project import Node
from gov_assets.model.readers import Protections, Readers, TagAccess
from gov_assets.model.table import LiveTable, MissingTable, UnreadableTable

Results = Iterator[Finding | Unknown]

_EXPOSED = frozenset({"exposed-column"})
_OF_READERS = _EXPOSED | {"undeclared-reader", "missing-reader"}


class _AccessParity:
    def __init__(self, graph: Graph, facts: Facts) -> None:
        self.graph = graph
        self.facts = facts
        self.live = facts.access
        self.declared = Declared(graph.project, facts.config)
        self.kind = self.declared.kind
        self.columns = TaggedColumns(graph.project, facts)
        self.authorizer = Authorizer(graph.project, facts.config)
        self.views = AuthorizedViews(graph.project, self.declared, self.authorizer)

    def __call__(self, node: Node) -> Results:
        if not node.has_table:
            return
        if self.columns.flow.has_tags and self.graph.lacks_sql_above(node.id):
            yield Unknown("readers of inherited tags", "some SQL is not known", _EXPOSED, True, is_listed=False)
        yield from exposure.by_declared_grants(node, self.columns.unguarded(node), self.declared)
        if not self.kind.has_grants:
            reason = f"{self.kind.title} has no grants, so only declared readers were compared"
            yield Unknown("live readers", reason, _OF_READERS, is_listed=self.columns.needs_readers(node))
            return
        yield from self.of_tags(node)
        yield from self.of_rebuild(node) if node.is_buildable else ()
        yield from self.of_readers(node) if self.columns.needs_readers(node) else ()
        yield from self.of_protections(node)
        yield from self.of_authorized_views(node) if self.kind.grants.has_authorized_views else ()

    def of_tags(self, node: Node) -> Results:
        for path, tag in self.columns.policy_tags(node).items():
            state = self.live.tags.get(tag)
            if isinstance(state, TagAccess):
                yield from exposure.by_live_grants(node, {path: (tag,)}, state.readers, self.declared)
                yield from self.limits_of(state.readers, "readers of policy tags", _EXPOSED)
            else:
                yield _not_read("readers of policy tags", state, _EXPOSED)

    def of_readers(self, node: Node) -> Results:
        state = self.live.readers.get(node.id)
        if not isinstance(state, Readers):
            yield _not_read("live readers", state, _OF_READERS)
            return
        columns, table = self.columns.unguarded(node), self.facts.tables.get(node.id)
        if isinstance(table, LiveTable):
            # A table that is older than its model may not have the column yet.
            names = {column.name.lower() for column in table.columns}
            columns = {path: tags for path, tags in columns.items() if _top(path) in names or path.lower() in names}
        yield from exposure.by_live_grants(node, columns, state, self.declared)
        if node.is_buildable and node.grants:
            is_sensitive = self.authorizer.is_protected(node) or self.columns.tags(node) or self.columns.masks(node)
            yield from undeclared_readers(node, state, self.declared, "error" if is_sensitive else "warn")
            yield from () if state.hidden_grants else missing_readers(node, state, self.declared)
        yield from self.limits_of(state, "live readers", _OF_READERS)

    def limits_of(self, state: Readers, what: str, codes: Set[str]) -> Iterator[Unknown]:
        if state.hidden_grants:
            yield Unknown(what, state.hidden_grants, codes, withholds_result=True)
        # Whoever is in a role that may read, may read, so unseen members hide no finding.
        if state.hidden_members:
            yield Unknown("the members of roles", state.hidden_members, set())
        yield from (Unknown(unseen, reason, set()) for unseen, reason in self.kind.grants.unseen)

    def of_rebuild(self, node: Node) -> Results:
        """Whom the next build would let in. That is judged only where the node is about to be built, or nothing is."""
        facts, old = self.facts, self.live.old_protections.get(node.id)
        is_replaced = self.kind.replaces(node, node.id in facts.full_refreshes)
        if old is None or (node.raw_hooks and node.id not in facts.starting):
            yield Unknown("readers of new tables", "no rebuild was looked at", _EXPOSED, is_listed=False)
        elif isinstance(old, MissingTable) or (is_replaced and isinstance(old, Protections)):
            yield from self.of_new_table(node, old)

    def of_new_table(self, node: Node, old: Protections | MissingTable) -> Results:
        declared, columns, masked = self.declared, self.columns.unguarded(node), self.columns.masks(node)
        keeps_grants = node.copies_grants and isinstance(old, Protections)
        defaults = Readers() if keeps_grants else self.live.default_readers.get(node.id, Readers())
        if isinstance(defaults, UnreadableTable):
            yield from [_not_read("readers of new tables", defaults, _EXPOSED)] if columns or masked else ()
            defaults = Readers()
        yield from exposure.by_default_grants(node, columns, defaults, declared)
        if masked and not (isinstance(old, Protections) and old.hidden_masks):
            grants = (*declared.grants(node), *defaults.grants)
            readers = [declared.rules.spelled(g.grantee) for g in grants if declared.outsiders(g, set(), defaults)]
            yield from masks.never_masked(node, masked, old.masks if isinstance(old, Protections) else (), readers)

    def of_protections(self, node: Node) -> Results:
        new, wanted = self.live.protections.get(node.id), self.columns.masks(node)
        if isinstance(new, Protections):
            yield from masks.unmasked(node, wanted, new)
        elif wanted:
            yield _not_read("live masks and row security", new, _EXPOSED)

    def of_authorized_views(self, node: Node) -> Results:
        yield from self.views.by_config(node)
        # A stray authorization holds what is built from the table, and not the table's own rebuild.
        entries = self.live.authorized.get(self.kind.relation_of(node)[:2]) if node.id in self.live.standing else None
        if isinstance(entries, tuple):
            yield from self.views.live(node, entries)
        else:
            yield _not_read("authorized views", entries, {"unauthorized-view"})


def _not_read(what: str, state: MissingTable | UnreadableTable | None, codes: Set[str]) -> Unknown:
    reason = "there is no table yet" if state else "the warehouse was not asked"
    return Unknown(what, state.reason if isinstance(state, UnreadableTable) else reason, codes, withholds_result=True)


def _top(path: str) -> str:
    return path.partition(".")[0].strip('"').lower()


CHECK = Check(
    name=ACCESS_PARITY,
    word="access",
    description="Only those whom the project names can read it, and a rebuild keeps its row security.",
    codes={
        "undeclared-reader": "Somebody can read a table, and is not in its grants.",
        "missing-reader": "Somebody in a node's grants cannot read its table.",
        "exposed-column": "A tagged column is, or would be, readable by somebody outside access.tags.",
        "unauthorized-view": "A view is, or would be, authorized on a dataset in which a node does not admit it.",
    },
    needs={Need.SQL, Need.COLUMNS, Need.ACCESS},
    is_used=lambda config: config.access is not None,
    declared_on=lambda graph, _config: (node.id for node in graph.project.nodes.values() if node.is_buildable),
    prepare=_AccessParity,
)
