"""Has the dbt in this process render nodes that it is not running."""

import contextlib
import dataclasses
import threading
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from gov_assets.checks.authorization.derived import has_guarded_values
from gov_assets.checks.facts import Facts
from gov_assets.dbt.render import PlainJinja
from gov_assets.engine.core import freshness, offline
from gov_assets.engine.core.project_tables import ProjectTables
from gov_assets.engine.core.read_only import ConnectedRehearsal, OnlyReading
from gov_assets.engine.core.rehearsal import Rehearsal
from gov_assets.engine.core.session import READ_AS, Session
from gov_assets.gate.gather import Gatherer
from gov_assets.gate.judge import Judge
from gov_assets.lineage.result import Lineage, NodeLineage
from gov_assets.lineage.script import Script
from gov_assets.lineage.statements import names_others
from gov_assets.model.errors import GovError
from gov_assets.model.graph import Graph, build_order
from gov_assets.model.project import UNKNOWN_WORD, Node, Project, Rendered
from gov_assets.model.table import Measurement
from gov_assets.rendering.cache import Inputs, SqlCache
from gov_assets.rendering.merging import merged, with_guessed_branches
from gov_assets.report.failures import without_values
from gov_assets.workspace.workspace import Setup, require_connection


@contextlib.contextmanager
def _live_names() -> Iterator[None]:
    """Makes `ref()` give the live tables, also on a thread where it gives staged ones. The gate judges live names."""
    reading = READ_AS.set({})
    try:
        yield
    finally:
        READ_AS.reset(reading)


class DbtRenderer:
    """In a build it has no connection, so the project's Jinja reaches the warehouse only when dbt runs it."""

    def __init__(
        self,
        session: Session,
        project: Project,
        setup: Setup,
        *,
        may_query: bool,
        selected: Set[str] | None = None,
        cache: SqlCache | None = None,
        trusting: bool = False,
    ) -> None:
        """`selected` is None unless this is a run. With `may_query`, queries go out on read-only connections."""
        # Offline, what Jinja asks about a table is answered from this gatherer's lineage.
        self.gatherer = Gatherer(project, setup, self)
        self._session = session
        self._project = project
        self._setup = setup
        self._may_query = may_query
        self._selected = selected
        self._cache = cache
        self._trusting = trusting
        self._is_connected = False
        self._connecting = threading.Lock()

    def render(self, nodes: Sequence[Node]) -> Iterator[tuple[str, Rendered]]:
        if self._may_query:
            yield from zip((node.id for node in nodes), self._session.in_parallel(self._cached, nodes), strict=True)
            return
        by_id = {node.id: node for node in nodes}
        for node_id in build_order(self._project, by_id.keys()):
            is_selected = node_id in (self._selected or ())
            yield node_id, self.look_ahead(by_id[node_id]) if is_selected else self._cached(by_id[node_id])

    def look_ahead(self, node: Node, compiled: Any = None) -> Rendered:
        """What is certain about a node that this run builds. The rest is judged when dbt sends it.

        With the node as dbt has `compiled` it, only its hooks and its other branches are rendered.
        """
        if compiled and not node.raw_hooks and node.materialized != "incremental":
            return Rendered()
        rehearsal = Rehearsal(self._session)
        with _live_names():
            if compiled:
                rendered = rehearsal.companions(compiled, getattr(compiled, "compiled_code", None))
            else:
                rendered = rehearsal.everything(self._session.dbt_node(node.id))
        return replace(self._with_macros(rendered, node), opaque=())

    def _with_macros(self, rendered: Rendered, node: Node) -> Rendered:
        hooks = (replace(h, unrendered=h.unrendered and self._jinja.searchable(h.raw, node)) for h in rendered.by_hook)
        return replace(rendered, by_hook=tuple(hooks))

    def custom_statements(self, compiled: Any, sql: str) -> list[str]:
        """What the node's materialization would send, if code of the project takes part in it."""
        return Rehearsal(self._session).materialization(compiled, sql) if self.is_custom(compiled.unique_id) else []

    def is_custom(self, node_id: str) -> bool:
        return Rehearsal(self._session).is_custom(self._session.dbt_node(node_id))

    def _cached(self, node: Node) -> Rendered:
        def still_holds(inputs: Inputs) -> bool:
            tables = ProjectTables(self.gatherer, node, inputs.own_sql)
            return all(tables.answer(table, with_columns) == answer for table, with_columns, answer in inputs.tables)

        if self._cache and (known := self._cache.recall(node, still_holds)):
            return known
        with _live_names():
            rendered, inputs = self._connected(node) if self._may_query else self._offline(node)
        # A run judges an unfinished hook when it is sent. Otherwise its text and that of its macros are searched.
        opaque = rendered.opaque if self._selected is None else ()
        rendered = replace(
            self._with_macros(rendered, node), opaque=tuple(self._jinja.searchable(text, node) for text in opaque)
        )
        if self._cache and not (self._may_query and (rendered.asked or rendered.error)):
            self._cache.add(node, rendered, inputs)
        return rendered

    def _connected(self, node: Node) -> tuple[Rendered, Inputs]:
        rehearsal = ConnectedRehearsal(self._session, self.connect, lambda sql: self._is_denied(node, sql))
        rendered = rehearsal.everything(self._session.dbt_node(node.id))
        if rehearsal.has_guessed or rendered.asked:
            rendered = with_guessed_branches(replace(rendered, branches=()), rendered.branches, self._project.adapter)
        return rendered, Inputs(reads_graph=rehearsal.reads_graph)

    def _offline(self, node: Node) -> tuple[Rendered, Inputs]:
        tables = ProjectTables(self.gatherer, node)
        ways = offline.render_every_way(self._session, node.id, tables)
        if tables.was_asked_for_own and (own_sql := ways.renderings[0].sql):
            tables = ProjectTables(self.gatherer, node, own_sql)
            ways = offline.render_every_way(self._session, node.id, tables)
        renderings = ways.renderings if self._selected is None else list(map(_without_guesses, ways.renderings))
        found = merged(renderings, ways.is_exhausted, self._project.adapter)
        if found.error and self._selected is not None and ways.has_guessed:
            # The error may come from an answer that the warehouse would not have given, so it must not hold a run.
            found = replace(found, error=None, unknown="its Jinja needs the warehouse")
        rendered = replace(
            found,
            opaque=(*found.opaque, *([node.raw_sql] if found.error else [])),
            is_approximate=found.is_approximate or tables.has_guessed,
        )
        answers = tuple((*question, answer) for question, answer in tables.answers.items())
        return rendered, Inputs(answers, tables.own_sql, ways.reads_graph)

    @cached_property
    def _jinja(self) -> PlainJinja:
        return PlainJinja(self._project, None, self._session.config.cli_vars)

    def measure(self, sources: Sequence[Node]) -> Mapping[str, Measurement]:
        self.connect()

        def measure_one(source: Node) -> Measurement:
            with self._session.guarded_by(OnlyReading(self._session)):
                measured = freshness.measure(self._session, source.id)
            if measured.reason and has_guarded_values(self._project, self._setup.config, source):
                self._session.say(measured.reason, "warn")
                return replace(measured, reason=without_values(measured.reason))
            return measured

        return dict(zip((node.id for node in sources), self._session.in_parallel(measure_one, sources), strict=True))

    def connect(self) -> None:
        """Tells a warehouse that is down from a query that is wrong."""

        def try_it(_: None) -> None:
            try:
                _ = self._session.connection().handle
            except Exception as error:
                cause = self._session.cause(error)
                raise GovError(f"the warehouse of the target {self._setup.target} cannot be reached: {cause}") from None
            require_connection(self._setup.warehouse, self._setup.target)

        with self._connecting:
            if not self._is_connected:
                self._session.in_parallel(try_it, [None])
                self._is_connected = True

    def _is_denied(self, node: Node, sql: str) -> bool:
        """By the checks themselves, so that a waiver and the baseline count."""
        index = self.gatherer.index
        if self._trusting or self._setup.config.mode == "warn" or not names_others(sql, node, index):
            return False
        asking = replace(node, compiled_sql=None, branch_sql=(), setup_sql=(sql,), hook_sql=(), opaque_hooks=())
        script = Script(asking, {}, self._project, index)
        if not script.names.hidden and not script.uses.how_computed:
            return False
        traced = NodeLineage(hidden_reads=tuple(script.names.hidden.values()), how_computed=script.uses.how_computed)
        project = dataclasses.replace(self._project, nodes=ChainMap({node.id: asking}, self._project.nodes))  # type: ignore[arg-type]
        facts = Facts({node.id}, self._setup.config, lineage=Lineage({node.id: traced}))
        judge = Judge(Graph(project, index.twins()), facts, {"authorization"}, self._setup.baseline)
        judge.judge(node.id)
        return node.id in judge.at_fault


def _without_guesses(rendered: Rendered) -> Rendered:
    """A run is not held for a statement of an unselected node of which a part is unknown."""
    setup, hooks = (tuple(sql for sql in sent if UNKNOWN_WORD not in sql) for sent in (rendered.setup, rendered.hooks))
    return replace(rendered, setup=setup, hooks=hooks)
