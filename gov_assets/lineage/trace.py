"""The lineage of a project, node by node, upstream first."""

import gc
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path
from types import MappingProxyType

import msgspec
from msgspec.structs import replace

from gov_assets.lineage.cache import Cache, CachedLineage, Lookup, digest
from gov_assets.lineage.ephemerals import borrowed_sql, injected
from gov_assets.lineage.layouts import layout_of, table_row
from gov_assets.lineage.names import Question, TableIndex
from gov_assets.lineage.pasted import code_of
from gov_assets.lineage.result import HiddenRead, Layout, Lineage, NodeLineage
from gov_assets.lineage.summary import summary
from gov_assets.lineage.tables import completed, own_row, shared_row
from gov_assets.lineage.values import Row
from gov_assets.model.project import BUILT_KINDS, Node, Project
from gov_assets.model.table import Definition, LiveTable, TableState
from gov_assets.model.tags import sources_with_shared_tags, with_marks_as_tags
from gov_assets.sql.steps import definitions_in

# Nodes to parse, from which a second process pays for itself.
WORTH_SHARING = 300

# Models differ in size and cores in speed, so a worker takes several small shares of a level, each when it is free.
_SHARES_PER_PROCESS = 6
_MAX_ROUNDS = 6
_NO_COLUMNS = digest(Layout())

# Yields the nodes that must be traced before it can go on.
Visit = Iterator[Iterable[str]]


def trace(
    project: Project,
    scope: Set[str],
    tables: Mapping[str, TableState] = MappingProxyType({}),
    cache_dir: Path | None = None,
    mark_keys: Sequence[str] = (),
) -> Lineage:
    """Trace the nodes in scope and all that they read. `tables` are live or catalog columns, by node."""
    tracer = Tracer(project, tables, cache_dir, mark_keys)
    tracer.trace(scope)
    tracer.save()
    return tracer.lineage


@contextmanager
def _collecting_by_hand() -> Iterator[None]:
    """Python's collector would walk the whole project again and again. Only syntax trees need it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _keeps_rows(node: Node) -> bool:
    return node.kind in BUILT_KINDS or bool(node.test and node.test.stores_failures)


def _columns_only(entry: CachedLineage) -> CachedLineage:
    return replace(entry, lineage=NodeLineage(entry.lineage.layout), lookups=())


def _by_depth(project: Project, scope: Set[str]) -> list[list[str]]:
    sorter = TopologicalSorter({node_id: project.nodes[node_id].parents for node_id in scope})
    sorter.prepare()
    depths = []
    while ready := sorter.get_ready():
        depths.append(sorted(ready))
        sorter.done(*ready)
    return depths


class Tracer:
    """`project.nodes` and `tables` may change between calls. `forget` is told of each node that has."""

    def __init__(
        self, project: Project, tables: Mapping[str, TableState], cache_dir: Path | None, mark_keys: Sequence[str] = ()
    ) -> None:
        self.mark_keys = mark_keys
        self.project = project
        self.tables = tables
        self.cache = Cache(cache_dir)
        self.index = TableIndex(project)
        self._published: dict[str, NodeLineage] = {}
        self._order: list[str] = []
        self.lineage = Lineage(self._published, self.index.twins(), self._order)
        self.twins = sources_with_shared_tags(project, mark_keys)
        self.round = 1
        self.done: dict[str, CachedLineage] = {}
        self.earlier: dict[str, CachedLineage] = {}
        self.assumed: dict[str, CachedLineage] = {}
        self.rows: dict[str, Row] = {}
        self.keys: dict[str, bytes] = {}
        self.met_cycle = False
        self._last_depth: Sequence[bytes] = ()
        for node in project.nodes.values():
            if node.setup_sql or node.hook_sql or node.kind == "operation":
                self.define_from(node)

    def define_from(self, node: Node) -> set[str]:
        """Takes the lasting views and routines that the node's statements make. Returns what `define` does."""
        own = (node.compiled_sql or "",) if node.kind == "operation" else ()
        made = (d for sql in (*node.setup_sql, *own, *node.hook_sql) for d in definitions_in(sql, self.project.adapter))
        return self.define(definition for definition in made if not definition.is_temporary)

    def define(self, definitions: Iterable[Definition]) -> set[str]:
        """Returns the nodes that were traced without knowing one of these."""
        new = self.index.definitions.add(definitions)
        traced = ((node_id, entry.lineage) for node_id, entry in (self.done.items() if new else ()))
        return {key for key, t in traced if any(n[-1].lower() in new for n in t.outside_tables + t.outside_routines)}

    def trace(self, node_ids: Set[str]) -> list[str]:
        """Brings `lineage` up to date for these nodes and all that they read. Returns the nodes that it traced."""
        wanted = {node_id for node_id in node_ids if node_id not in self.done}
        if not wanted:
            return []
        with _collecting_by_hand():
            if not self.done:
                self.share_the_parsing(wanted)
            # Hidden reads can form a cycle. Its first node is then read before it is traced; a later round knows more.
            while not self.run(sorted(wanted)) and self.round < _MAX_ROUNDS:
                wanted |= self.done.keys()
                self.next_round()
        self.round, self.earlier, self.assumed = 1, {}, {}
        traced = {key: e.lineage for key, e in self.done.items() if self._published.get(key) is not e.lineage}
        self._published |= traced
        self._order += traced
        return list(traced)

    def forget(self, node_ids: Iterable[str]) -> None:
        for node_id in node_ids:
            self.done.pop(node_id, None)
            self.rows.pop(node_id, None)

    def save(self) -> None:
        self.cache.save(len(self.project.nodes))

    def run(self, node_ids: Iterable[str]) -> bool:
        """Whether all that was assumed of nodes in a cycle turned out true."""
        started = set(self.done)
        stack: list[Iterator[str]] = [iter(node_ids)]
        while stack:
            node_id = next(stack[-1], None)
            if node_id is None:
                stack.pop()
            elif node_id not in started:
                started.add(node_id)
                stack.append(needed for group in self._visit(self.project.nodes[node_id]) for needed in group)
        return all(entry.digest == self.done[node_id].digest for node_id, entry in self.assumed.items())

    def share_the_parsing(self, scope: Set[str]) -> None:
        """Traces a large, cold scope on several cores, depth by depth. `run` then finds little or nothing to do."""
        nodes = map(self.project.nodes.__getitem__, scope)
        coded = sum(node.kind in BUILT_KINDS and node.compiled_sql is not None for node in nodes)
        if coded - len(self.cache.stored) < WORTH_SHARING:
            return
        from gov_assets.lineage import cores

        if (processes := cores.process_count()) == 1:
            return
        # Before the fork, so that each is imported once.
        import_module("gov_assets.lineage.analysis")
        import_module("gov_assets.sql.dialects").dialect_of(self.project.adapter)
        # To trace a level, the workers need only the columns of the one before.
        columns: list[bytes] = []
        with suppress(*cores.FAILURES), cores.forks(processes, self._trace_share) as submit:
            # This process parses nothing itself, because that would hold up the threads that send the forks their work.
            for node_ids in _by_depth(self.project, scope):
                count = min(processes * _SHARES_PER_PROCESS, max(len(node_ids), processes))
                shares = [submit(node_ids[rank::count], columns) for rank in range(count)]
                columns = []
                for their_columns, traced in (share.result() for share in shares):
                    columns.append(their_columns)
                    self._take_share(traced)
        if self.assumed or self.met_cycle:
            # What was assumed in a cycle depends on where it was entered.
            self.done, self.assumed, self.rows = {}, {}, {}

    def _trace_share(self, node_ids: Sequence[str], last_depth: Sequence[bytes]) -> tuple[bytes, bytes]:
        """Traces some nodes in a worker process. Returns their columns, and their whole lineage, both encoded.

        `last_depth` has the columns of the nodes one level upstream. A worker that lacks an ancestor traces it again.
        """
        if last_depth != self._last_depth:
            self._last_depth = last_depth
            for packed in last_depth:
                self.done |= msgspec.msgpack.decode(packed, type=dict[str, CachedLineage])
        self.run(node_ids)
        entries = {node_id: self.done[node_id] for node_id in node_ids}
        keys = {node_id: self.keys[node_id] for node_id in node_ids if node_id in self.keys}
        columns = {node_id: _columns_only(entry) for node_id, entry in entries.items()}
        return msgspec.msgpack.encode(columns), msgspec.msgpack.encode((entries, keys, bool(self.assumed)))

    def _take_share(self, packed: bytes) -> None:
        entries, keys, met_cycle = msgspec.msgpack.decode(
            packed, type=tuple[dict[str, CachedLineage], dict[str, bytes], bool]
        )
        self.met_cycle |= met_cycle
        self.done |= entries
        for node_id, key in keys.items():
            self.cache.put(key, entries[node_id])

    def next_round(self) -> None:
        self.round += 1
        self.earlier, self.done, self.assumed, self.rows = self.done, {}, {}, {}

    def _visit(self, node: Node) -> Visit:
        yield node.parents
        node = with_marks_as_tags(self.twins.get(node.id, node), self.mark_keys)
        if node.kind not in BUILT_KINDS and node.kind != "source" and not self._may_hide_reads(node):
            self.done[node.id] = CachedLineage(NodeLineage(reads=node.parents), _NO_COLUMNS, (), ())
            return
        if node.is_ephemeral and node.compiled_sql is None and node.language == "sql":
            node = replace(node, compiled_sql=borrowed_sql(node, self.project))
        ephemerals = injected(node, self.project)
        key = self.keys[node.id] = self._key(node, ephemerals)
        for entry in self._candidates(node, key):
            yield entry.lineage.reads
            if entry.upstream == self._upstream(entry.lineage.reads):
                self.done[node.id] = entry
                return
        yield from (
            self._trace_source(node) if node.kind == "source" or node.is_foreign else self._trace_sql(node, ephemerals)
        )
        self.cache.put(key, self.done[node.id])

    def _may_hide_reads(self, node: Node) -> bool:
        if node.setup_sql or node.hook_sql or node.opaque_hooks or node.fetched:
            return True
        if node.compiled_sql is None:
            return False
        return node.test is None or _keeps_rows(node) or self.index.may_name_others(node.compiled_sql, node)

    def _key(self, node: Node, ephemerals: Mapping[str, str]) -> bytes:
        """All that a node's result depends on, but for the names that it looks up and the layouts that it reads."""
        columns = [(column.name, column.data_type, bool(column.policy_tags)) for column in node.columns]
        code = (node.compiled_sql, node.branch_sql, node.setup_sql, node.hook_sql, node.opaque_hooks, node.language)
        parents = [self.project.nodes[parent] for parent in node.parents]
        return digest(
            (
                (self.round, self.project.adapter, node.id, node.name, node.relation, node.relation_name),
                (code, node.raw_sql if node.language == "python" else "", ephemerals, repr(node.meta.get("lineage"))),
                (
                    columns,
                    self._live(node),
                    node.snapshot_columns,
                    node.snapshot_key,
                    node.snapshot_time,
                    node.is_foreign,
                    node.is_approximate,
                    node.contracted,
                    node.materialized,
                    node.keeps_old_columns,
                    node.staging_tables,
                    _keeps_rows(node),
                ),
                [(parent.id, parent.label, parent.relation, parent.relation_name) for parent in parents],
                self._builders(node) if node.kind == "source" else (),
                (node.fetched, code_of(node, self.project)) if node.fetched else (),
            )
        )

    def _candidates(self, node: Node, key: bytes) -> Iterator[CachedLineage]:
        if node.id in self.earlier:
            yield self.earlier[node.id]
        entry = self.cache.get(key)
        if entry and all(self.index.answer(*asked, node) == answer for asked, answer in entry.lookups):
            yield entry

    def _trace_source(self, source: Node) -> Visit:
        builders, adapter = self._builders(source), self.project.adapter
        yield builders
        if builders:
            row = shared_row([self._row(node_id) for node_id in builders], is_whole=not source.alias.endswith("*"))
            row = completed(row, replace(source, contracted=False), self._live(source), adapter)
        else:
            row = own_row(source, self._live(source), adapter)
        hidden = tuple(HiddenRead(node_id, "source", str(source.relation)) for node_id in builders)
        self._finish(source, replace(summary(source.id, row), reads=builders, hidden_reads=hidden))

    def _builders(self, source: Node) -> tuple[str, ...]:
        """The models, seeds and snapshots whose tables a source points at."""
        return tuple(n for n in self.lineage.twins.get(source.id, ()) if self.project.nodes[n].kind != "source")

    def _trace_sql(self, node: Node, ephemerals: Mapping[str, str]) -> Visit:
        # sqlglot is slow to import, and a warm cache does without it.
        from gov_assets.lineage.analysis import analyse
        from gov_assets.lineage.script import Script

        # Frees the last syntax tree while it is still in the processor's cache, which halves the cost.
        gc.collect(0)
        script = Script(node, ephemerals, self.project, self.index)
        reads = tuple(script.names.reads)
        yield reads
        lineage = analyse(script, self._live(node), self._row, _keeps_rows(node))
        lineage = replace(
            lineage,
            reads=reads,
            hidden_reads=tuple(script.names.hidden.values()),
            stored_reads=tuple(script.uses.stored_reads),
            how_computed=script.uses.how_computed,
            stores_computed_name=script.uses.stores_computed_name,
            writes=tuple(script.uses.writes),
            undeclared=script.uses.undeclared,
            outside_tables=script.names.asked(Question.VIEW),
            outside_routines=script.names.asked(Question.ROUTINE),
            disabled_reads=tuple(script.names.disabled_reads.values()),
        )
        self._finish(node, lineage, script.names.lookups.items())

    def _finish(self, node: Node, lineage: NodeLineage, lookups: Iterable[Lookup] = ()) -> None:
        self.done[node.id] = CachedLineage(
            lineage, digest(lineage.layout), self._upstream(lineage.reads), tuple(lookups)
        )

    def _live(self, node: Node) -> LiveTable | None:
        table = self.tables.get(node.id)
        return table if isinstance(table, LiveTable) else None

    def _upstream(self, reads: Iterable[str]) -> tuple[bytes, ...]:
        return tuple([self._entry(node_id).digest for node_id in reads])

    def _entry(self, node_id: str) -> CachedLineage:
        if node_id in self.done:
            return self.done[node_id]
        if node_id not in self.assumed:
            node = self.project.nodes[node_id]
            layout = layout_of(own_row(node, self._live(node), self.project.adapter))
            self.assumed[node_id] = self.earlier.get(node_id) or CachedLineage(
                NodeLineage(layout), digest(layout), (), ()
            )
        return self.assumed[node_id]

    def _row(self, node_id: str) -> Row:
        row = self.rows.get(node_id)
        if row is None:
            # Only SQL that was analysed tells for certain that a column does not exist.
            may_be_stale = self.project.nodes[node_id].kind in ("source", "seed")
            row = table_row(self._entry(node_id).lineage.layout, node_id, may_be_stale)
            if node_id in self.done:
                self.rows[node_id] = row
        return row
