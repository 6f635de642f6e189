"""Gathers what the checks need, for a check and a build alike: SQL, live tables and lineage. It never writes."""

import contextlib
import dataclasses
import threading
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from gov_assets.checks.authorization.access import Authorizer
from gov_assets.checks.check import Need
from gov_assets.checks.contract.drift import has_fixed_columns
from gov_assets.checks.facts import Facts
from gov_assets.dbt.stray_keys import with_stray_keys
from gov_assets.gate import earlier_tags
from gov_assets.gate.gather_access import AccessGatherer
from gov_assets.gate.judge import add_hidden_reads
from gov_assets.lineage.names import Name
from gov_assets.lineage.statements import shared_setup
from gov_assets.lineage.trace import Tracer
from gov_assets.model.errors import GovError
from gov_assets.model.finding import Finding
from gov_assets.model.graph import Graph
from gov_assets.model.project import Node, Project, Rendered, reachable
from gov_assets.model.readers import LiveAccess
from gov_assets.model.table import LiveTable, MissingTable, TableState, UnreadableTable
from gov_assets.model.tags import declared_marks, declared_tags
from gov_assets.rendering.renderer import SqlRenderer
from gov_assets.warehouses.base import Warehouse
from gov_assets.warehouses.kinds import kind_of
from gov_assets.workspace.workspace import Setup

Answer = TypeVar("Answer")


class FactsLock:
    """Guards the facts of a build. A thread gives it up while it waits for the warehouse."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holder: int | None = None

    def __enter__(self) -> None:
        self._lock.acquire()
        self._holder = threading.get_ident()

    def __exit__(self, *_: object) -> None:
        self._holder = None
        self._lock.release()

    def released_in(self, slow: Callable[..., Answer]) -> Callable[..., Answer]:
        def call(*arguments: Any) -> Answer:
            if self._holder != threading.get_ident():
                return slow(*arguments)
            self.__exit__()
            try:
                return slow(*arguments)
            finally:
                self.__enter__()

        return call


class _AskedWithoutLock:
    def __init__(self, warehouse: Warehouse, lock: FactsLock) -> None:
        self._warehouse = warehouse
        self._lock = lock

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return self._lock.released_in(getattr(self._warehouse, name))


class Gatherer:
    """`project`, `graph` and the facts grow in place. `changed` names the nodes that have to be judged again.

    In a build, hold `lock`. Other threads go on while one asks the warehouse, so nothing counts as read until its
    answer is in. Two threads may therefore ask the same question.
    """

    def __init__(
        self, project: Project, setup: Setup, renderer: SqlRenderer, catalog: Mapping[str, TableState] = {}
    ) -> None:
        project = setup.with_upstream(project)
        self.setup = setup
        self.renderer = renderer
        self.lock = FactsLock()
        self.warehouse = setup.warehouse and cast(Warehouse, _AskedWithoutLock(setup.warehouse, self.lock))
        self._nodes = {node.id: _with_production_table(node, setup.state) for node in project.nodes.values()}
        self.project = dataclasses.replace(project, nodes=self._nodes)
        self.tables: dict[str, TableState] = dict(catalog)
        self.dry_run_columns: dict[str, TableState] = {}
        self.old_tables: dict[str, TableState] = {}
        self.full_refreshes: set[str] = set()
        self.locations: dict[str, str] = {}
        self.starting: set[str] = set()
        self.in_place: set[str] = set()
        self.sql_to_dry_run: dict[str, str] = {}
        self.written: set[str] = set()
        self.events: list[Finding] = []
        self.why_no_sql: dict[str, str] = {}
        # dbt's message for each node whose Jinja is wrong.
        self.errors: dict[str, str] = {}
        self.rendered: set[str] = set()
        self.changed: set[str] = set()
        self._seeds: dict[str, TableState] = {}
        self._looked_up: set[str] = set()
        # The names that lineage has met and that are no nodes, each with whether it is a routine's.
        self._outside: set[tuple[Name, bool]] = set()
        self._asked_about: set[tuple[Name, bool]] = set()
        marks, kind = setup.config.policy_tags.from_meta, kind_of(project.adapter)
        is_declared = any(declared_tags(node) or declared_marks(node, marks) for node in self._nodes.values())
        self._may_have_tags = is_declared or kind.has_policy_tags or bool(kind.grants.mask_key)
        self._tracer = Tracer(self.project, ChainMap(self._seeds, self.tables), setup.cache_dir, marks)
        self.index, self.lineage = self._tracer.index, self._tracer.lineage
        self.graph = Graph(self.project, self.lineage.twins)
        self._excluded_kinds = Authorizer(project, setup.config).excluded_kinds
        self._live_access = LiveAccess()
        # None where nobody can be asked.
        self.access: AccessGatherer | None = None
        if self.warehouse and kind_of(project.adapter).has_grants:
            self.access = AccessGatherer(self.project, self.facts(set()), self.warehouse)

    def facts(self, scope: Set[str], **more: Any) -> Facts:
        setup = self.setup
        facts = Facts(
            scope,
            setup.config,
            target=setup.target,
            lineage=self.lineage,
            tables=self.tables,
            dry_run_columns=self.dry_run_columns,
            old_tables=self.old_tables,
            full_refreshes=self.full_refreshes,
            locations=self.locations,
            access=self._live_access,
            starting=self.starting,
            in_place=self.in_place,
            written=self.written,
            earlier_tags=earlier_tags.recall(setup.cache_dir),
            state=setup.state,
            why_no_sql=self.why_no_sql,
            rules=setup.rules,
            events=self.events,
        )
        return dataclasses.replace(facts, **more)

    def read_dropped_tags(self) -> None:
        """Looks in the YAML for tags and rules that dbt has left out of the manifest."""
        found = with_stray_keys(self.project, self.setup.config.policy_tags.from_meta)
        self._nodes |= {node.id: node for node in found}

    def gather(self, node_ids: Set[str], *, rebuilt: Set[str] = frozenset()) -> set[str]:
        """Everything about the nodes and all that they read, which is returned.

        The tables of `rebuilt` nodes are not read: a fault in one must not hold the rebuild that cures it.
        """
        above = self.graph.above(node_ids)
        while True:
            self.render(above)
            self.read_tables(above - rebuilt)
            self.trace(above)
            if (wider := self.graph.above(node_ids)) == above:
                return above
            above = wider

    def render(self, node_ids: Set[str]) -> dict[str, Rendered]:
        """Each node is rendered once. Returns what is new."""
        nodes = [self._nodes[node_id] for node_id in sorted(node_ids - self.rendered)]
        self._read_seeds(nodes)
        coded = [node for node in nodes if self.has_code(node)]
        self.rendered |= node_ids - {node.id for node in coded}
        new = {}
        for node_id, rendered in self.renderer.render(coded) if coded else ():
            new[node_id] = rendered
            self.rendered.add(node_id)
            self.learn(node_id, rendered)
            self.errors |= {node_id: rendered.error} if rendered.error else {}
        self.rendered |= node_ids
        return new

    def learn(self, node_id: str, rendered: Rendered) -> None:
        """Statements add up. The node's own SQL is the latest."""
        old = self._nodes[node_id]
        sql = old.compiled_sql if rendered.sql is None else rendered.sql
        shared = shared_setup(old, rendered, self.project) if old.kind == "operation" else ()
        new = replace(
            old,
            compiled_sql=sql,
            branch_sql=_joined(old.branch_sql, rendered.branches),
            setup_sql=_joined(old.setup_sql, (*shared, *rendered.setup)),
            hook_sql=_joined(old.hook_sql, rendered.hooks),
            opaque_hooks=_joined(old.opaque_hooks, rendered.opaque),
            hooks=rendered.by_hook or old.hooks,
            fetched=tuple(dict.fromkeys((*old.fetched, *rendered.fetched))),
            staging_tables=tuple(dict.fromkeys((*old.staging_tables, *rendered.staging_tables))),
            is_approximate=rendered.is_approximate,
        )
        if sql is not None:
            self.why_no_sql.pop(node_id, None)
        elif why := rendered.unknown or rendered.error:
            self.why_no_sql[node_id] = f"no compiled SQL: {' '.join(why.split())}"
        if new != old:
            self._nodes[node_id] = new
            for outdated in (node_id, *self._tracer.define_from(new)):
                self._outdate(outdated)

    @contextlib.contextmanager
    def supposing(self, node_id: str, sql: str) -> Iterator[None]:
        """The node has this SQL until the block is left."""
        old = self._nodes[node_id]
        self.learn(node_id, Rendered(sql=sql))
        try:
            yield
        finally:
            self._nodes[node_id] = old
            self._outdate(node_id)

    def take_as_rendered(self, node_id: str) -> None:
        """For a node that dbt is running, so that it is not rendered a second time."""
        self.rendered.add(node_id)
        self._read_seeds([self._nodes[node_id]])

    def trace(self, node_ids: Set[str]) -> None:
        """A view or a routine outside the project is followed through its definition, which may name more of them."""
        while True:
            traced = self._tracer.trace(node_ids)
            self.changed.update(traced)
            add_hidden_reads(self.graph, self.lineage, traced)
            for lineage in map(self.lineage.of, traced):
                self._outside.update((name, False) for name in lineage.outside_tables)
                self._outside.update((name, True) for name in lineage.outside_routines)
            if not (self.warehouse and (unasked := self._outside - self._asked_about)):
                return
            tables, routines = ({name for name, kind in unasked if kind is is_routine} for is_routine in (False, True))
            # A table about which the warehouse does not tell stays an `undeclared-table`.
            with contextlib.suppress(GovError):
                for outdated in self._tracer.define(self.warehouse.read_definitions(tables, routines)):
                    self._outdate(outdated)
            self._asked_about |= unasked

    def trace_named(self, node_id: str, rebuilt: Set[str], may_read_tables: bool) -> None:
        """A project's hook or a test makes no edge of what it names. Its copies need the tags of that all the same."""
        traced, node = self.lineage.of(node_id), self._nodes[node_id]
        keeps_rows = traced.samples or (node.test and node.test.stores_failures)
        if not traced.reads or not (traced.copies or (keeps_rows and traced.hidden_reads)):
            return
        above: set[str] = set()
        while (wider := self.graph.above(traced.reads)) != above:
            above = wider
            # What this run builds is rendered when its turn comes, and until then only for its columns.
            unrendered = above - self.rendered
            self.render(above)
            self.rendered -= unrendered
            self.read_tables(above - rebuilt if may_read_tables else set(), may_be_missing=True)
            self.trace(above)
        self._tracer.forget([node_id])
        self.trace({node_id})

    def read_live(self, node_ids: Set[str], needs: Set[Need]) -> None:
        """What a look at the project asks the warehouse once the SQL is known."""
        if Need.TAGS in needs:
            self.read_destinations(node_ids, with_old_tables=False)
        if self.access and Need.TAGS in needs:
            self.access.read_tags(node_ids)
        if Need.ACCESS in needs:
            self.suppose_rebuilt(node_ids)
            self.read_access(node_ids)
        if Need.DRY_RUNS in needs:
            fixed = (node for node in self.project.of_kind("model") if node.columns and has_fixed_columns(node))
            self.dry_run_if_it_works(node.id for node in fixed if node.id in node_ids)

    def read_destinations(self, node_ids: Set[str], with_old_tables: bool) -> set[str]:
        """What decides whether a build would leave a table less protected. Returns the nodes whose facts changed."""
        warehouse = self.warehouse
        if warehouse is None or not kind_of(self.project.adapter).has_policy_tags:
            return set()
        nodes = [node for node in map(self._nodes.__getitem__, sorted(node_ids)) if node.is_buildable]
        self.locations |= warehouse.locations(filter(declared_tags, nodes))
        self.old_tables |= warehouse.read_tables(node for node in nodes if with_old_tables and node.is_stored)
        return self.locations.keys() | self.old_tables.keys()

    def suppose_rebuilt(self, node_ids: Set[str]) -> None:
        """Where nothing is built, the next build of these rendered nodes is judged too."""
        self.starting |= node_ids
        self.changed |= self.access.read_before_rebuild(node_ids) if self.access else set()

    def read_access(self, node_ids: Set[str]) -> None:
        """Who can read these tables as they stand. Each is asked about once."""
        self.changed |= self.access.read_standing(node_ids, self.changed) if self.access else set()

    def read_tables(self, node_ids: Set[str], may_be_missing: bool = False, again: bool = False) -> None:
        """Each table is read once, unless `again`. A model that was held or failed may never have had a table."""
        if self.warehouse is None:
            return
        unread = sorted(node_ids if again else node_ids - self._looked_up)
        nodes = [node for node in map(self._nodes.__getitem__, unread) if self.is_worth_reading(node)]
        found = self.warehouse.read_tables(nodes) if nodes else {}
        if found and all(isinstance(table, UnreadableTable) for table in found.values()):
            self.lock.released_in(self.setup.require_connection)()
        missing = [node for node in nodes if isinstance(found.get(node.id), MissingTable)]
        if may_be_missing:
            found = {node_id: table for node_id, table in found.items() if not isinstance(table, MissingTable)}
        elif self.setup.defer and (elsewhere := list(filter(None, map(_in_production, missing)))):
            found |= self.warehouse.read_tables(elsewhere)
        self._looked_up.update(unread)
        self.take_tables(found)

    def is_worth_reading(self, node: Node) -> bool:
        return node.kind == "source" or (node.is_buildable and bool(node.columns)) or self.may_differ_from_sql(node)

    def may_differ_from_sql(self, node: Node) -> bool:
        """Whether its table may have a column with tagged values that its SQL does not give."""
        return self._may_have_tags and node.is_stored and (node.keeps_old_columns or bool(node.hook_sql))

    def forget_table(self, node_id: str) -> None:
        """For a new table that was read before it was rolled back."""
        live = self._live_access
        for known in (self.tables, live.readers, live.protections):
            known.pop(node_id, None)
        self._looked_up.discard(node_id)
        self.written.discard(node_id)
        live.standing.discard(node_id)

    def take_tables(self, tables: Mapping[str, TableState]) -> None:
        self.tables |= tables
        self.changed.update(tables)
        for node_id, table in tables.items():
            # Where the columns of its SQL are all known, a table can only add a protection, or keep an old column.
            adds_to_sql = isinstance(table, LiveTable) and (table.protected or self._has_old_columns(node_id, table))
            if not self.lineage.has_shape(node_id) or adds_to_sql:
                self._outdate(node_id)

    def _has_old_columns(self, node_id: str, table: LiveTable) -> bool:
        traced = self.lineage.of(node_id)
        differs = {name.lower() for name in traced.layout.names} != {column.name.lower() for column in table.columns}
        return differs and self._nodes[node_id].keeps_old_columns

    def dry_run(self, node_id: str, keeps_failure: bool = True) -> bool:
        """Asks the warehouse which columns the node's SQL would give. Returns True if that is a new fact."""
        sql = self.sql_to_dry_run.get(node_id) or self._nodes[node_id].compiled_sql
        if self.warehouse is None or sql is None:
            return False
        try:
            self.dry_run_columns[node_id] = LiveTable(self.warehouse.describe(sql))
        except GovError as error:
            if not keeps_failure:
                return False
            self.dry_run_columns[node_id] = UnreadableTable(str(error))
        self.changed.add(node_id)
        return True

    def dry_run_if_it_works(self, node_ids: Iterable[str]) -> None:
        """A failed dry run counts only for a model that is about to be built."""
        for node_id in node_ids:
            self.dry_run(node_id, keeps_failure=False)

    def save_cache(self) -> None:
        self._tracer.save()
        if self._may_have_tags:
            written = map(self._nodes.__getitem__, sorted(self.written))
            earlier_tags.remember(self.setup.cache_dir, self.project, self.facts(set()), written)

    def _outdate(self, node_id: str) -> None:
        """Its lineage, and that of all that was traced through it."""
        traced = self._tracer.done
        outdated = reachable([node_id], lambda key: (other for other in self.graph.readers(key) if other in traced))
        self._tracer.forget(outdated)
        self.changed.add(node_id)

    def has_code(self, node: Node) -> bool:
        if node.is_foreign:
            return False
        if node.kind in ("test", "analysis"):
            return node.kind not in self._excluded_kinds or bool(node.test and node.test.stores_failures)
        return node.kind in ("model", "snapshot", "function", "operation") or bool(node.raw_hooks)

    def _read_seeds(self, nodes: Iterable[Node]) -> None:
        seeds = [node for node in nodes if node.kind == "seed" and node.id not in self._seeds]
        if seeds and self.project.root:
            from gov_assets.dbt.seeds import seed_tables

            self._seeds |= seed_tables(self.project.root, seeds)
            for seed in seeds:
                self._outdate(seed.id)


def _joined(known: tuple[str, ...], more: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*known, *(text for text in more if text.strip())))) if more else known


def _with_production_table(node: Node, state: Project | None) -> Node:
    there = state.nodes.get(node.id) if state else None
    return replace(node, deferred_relation=there.relation) if there and there.relation != node.relation else node


def _in_production(node: Node) -> Node | None:
    place = node.deferred_relation
    return replace(node, database=place.database, schema=place.schema, alias=place.table) if place else None
