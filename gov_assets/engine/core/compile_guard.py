"""Judges what a node sends under a command that builds nothing: `compile`, `show`, `docs generate`, `source freshness`.

dbt runs the queries of a node's Jinja whenever it compiles the node. A node that sends nothing is never refused.
"""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator, Set
from functools import partial
from typing import Any

from gov_assets.dbt.locate import Locator
from gov_assets.engine.core.fetched_rows import watch_rows
from gov_assets.engine.core.renderer import DbtRenderer
from gov_assets.engine.core.session import Refusal, Send, Session
from gov_assets.gate.judge import Judge, in_order
from gov_assets.lineage.statements import reads_rows, unjudged_part
from gov_assets.model.errors import GovError
from gov_assets.model.finding import Finding, Waived
from gov_assets.model.project import Fetched, Node, Project, Rendered
from gov_assets.report.text import describe
from gov_assets.sql.writing import only_reads
from gov_assets.workspace.workspace import Setup

_JUDGED_AS_THEY_ARE = ("model", "snapshot", "seed", "function", "test", "analysis")


class CompileGuard:
    def __init__(self, session: Session, node_ids: Set[str], prepare: Callable[[bytes], tuple[Project, Setup]]) -> None:
        """`prepare` turns the manifest into a project. It is only called if a node sends a statement."""
        self._session = session
        self._node_ids = node_ids
        # Taken now, since dbt's threads change the manifest as they compile.
        self._prepare = partial(prepare, session.manifest_json())
        self._compiled: dict[str, str] = {}
        self._judge: _StatementJudge | None = None
        self._starting = threading.Lock()

    def judges(self, dbt_node: Any) -> bool:
        """The project's hooks are judged as in a build, and what the gate renders itself has a guard of its own."""
        return not (self._session.is_own_work or dbt_node.unique_id.startswith("operation."))

    @contextlib.contextmanager
    def guarding(self, dbt_node: Any, is_compiled: bool) -> Iterator[None]:
        """While dbt compiles the node, and again while it shows or measures the node."""
        self._note_sql(dbt_node if is_compiled else None)
        with self._session.guarded_by(_NodeGuard(dbt_node.unique_id, is_compiled, self._session, self._started)):
            yield
        self._note_sql(None if is_compiled else dbt_node)

    def _note_sql(self, dbt_node: Any) -> None:
        if (sql := getattr(dbt_node, "compiled_code", None)) and dbt_node.language == "sql":
            self._compiled[dbt_node.unique_id] = sql

    def _started(self) -> "_StatementJudge":
        with self._starting:
            if self._judge is None:
                self._judge = _StatementJudge(self._session, *self._prepare(), self._node_ids, self._compiled)
            return self._judge


@dataclasses.dataclass(frozen=True)
class _NodeGuard:
    node_id: str
    is_compiled: bool
    session: Session
    judge: Callable[[], "_StatementJudge"]

    def statement(self, sql: str, send: Send) -> Any:
        self._raise_if_refused(sql)
        result = send(sql)
        if not self.is_compiled and reads_rows(sql, self.session.target.adapter):
            watch_rows(sql, result, partial(self.judge().note_fetched, self.node_id))
        return result

    def call(self, method: str, amounts_to: str | None, send: partial[Any]) -> Any:
        if amounts_to:
            self._raise_if_refused(amounts_to)
        return send()

    def _raise_if_refused(self, sql: str) -> None:
        try:
            errors = self.judge().errors(self.node_id, sql, self.is_compiled)
        except GovError as error:
            raise Refusal(self.session.cause(error)) from None
        if errors:
            lines = ["It breaks a rule, so its statement was not sent.", *map(describe, errors)]
            raise Refusal(self.session.scrubbed("\n".join(lines)))


class _StatementJudge:
    """A query is refused if its node breaks a rule about reading. A write is refused if a build would hold its node."""

    def __init__(
        self, session: Session, project: Project, setup: Setup, node_ids: Set[str], compiled: dict[str, str]
    ) -> None:
        """`compiled` grows, as dbt compiles the nodes."""
        others = (project.nodes[key] for key in node_ids & project.nodes.keys() if not key.startswith("operation."))
        self._stand_ins = {node.id: _as_hook(node, session) for node in others if node.kind not in _JUDGED_AS_THEY_ARE}
        nodes = {**project.nodes, **{node.id: node for node in self._stand_ins.values()}}
        project = dataclasses.replace(project, nodes=nodes)
        self._gatherer = gatherer = DbtRenderer(session, project, setup, may_query=False, selected=set()).gatherer
        gatherer.read_dropped_tags()
        gatherer.rendered.update(node.id for node in self._stand_ins.values())
        self._compiled = compiled
        self._scope: set[str] = set()
        facts = gatherer.facts(self._scope, unbuilt=node_ids)
        self._of_reads = Judge(gatherer.graph, facts, {"authorization"}, setup.baseline)
        self._of_writes = Judge(gatherer.graph, facts, {"authorization", "policy_tags", "destination"}, setup.baseline)
        self._locator = Locator(gatherer.project, setup.config_path, setup.baseline_path)

    def note_fetched(self, node_id: str, fetched: tuple[Fetched, ...]) -> None:
        with self._gatherer.lock:
            self._gatherer.learn(self._judged_id(node_id), Rendered(fetched=fetched))

    def errors(self, node_id: str, sql: str, is_compiled: bool) -> list[Finding]:
        """The findings for which the statement must not be sent."""
        gatherer, node_id = self._gatherer, self._judged_id(node_id)
        with gatherer.lock:
            # An ephemeral model's reads are part of the node's query.
            inlined = (key for key in gatherer.project.inlined_parents(node_id) if self._node(key).is_ephemeral)
            own = {node_id, *inlined}
            self._learn_sql(own)
            unjudged = unjudged_part(sql, self._node(node_id), gatherer.index)
            is_query = only_reads(sql, gatherer.project.adapter)
            if unjudged is None and is_query and not (is_compiled and node_id in self._compiled):
                return []
            gatherer.learn(node_id, Rendered(setup=(unjudged or "",)))
            gatherer.trace(own)
            traced = gatherer.lineage.of(node_id)
            # A query can write by calling a function.
            if is_query and not (traced.writes or traced.copies):
                return self._errors(self._of_reads, own)
            above = gatherer.graph.above([node_id, *traced.reads])
            gatherer.render(above)
            self._learn_sql(above)
            gatherer.read_tables(above - {node_id}, may_be_missing=True)
            gatherer.trace(above)
            gatherer.trace_named(node_id, {node_id}, may_read_tables=True)
            return self._errors(self._of_writes, gatherer.gather({node_id}, rebuilt={node_id}))

    def _learn_sql(self, node_ids: Set[str]) -> None:
        for node_id in node_ids:
            if sql := self._compiled.get(node_id):
                self._gatherer.learn(node_id, Rendered(sql=sql))

    def _errors(self, judge: Judge, node_ids: Set[str]) -> list[Finding]:
        self._scope |= node_ids
        for node_id in node_ids:
            judge.judge(node_id)
        found = (item for node_id in node_ids for item in judge.findings(node_id))
        errors = (item for item in found if item.severity == "error" and not isinstance(item, Waived))
        return list(self._locator.locate(sorted(errors, key=in_order)))

    def _judged_id(self, node_id: str) -> str:
        return self._stand_ins[node_id].id if node_id in self._stand_ins else node_id

    def _node(self, node_id: str) -> Node:
        return self._gatherer.project.nodes[node_id]


def _as_hook(node: Node, session: Session) -> Node:
    """The SQL of `--inline`, and a source's `loaded_at_query`, may do what a project's hook may."""
    credentials = session.config.credentials
    return Node(
        id=f"operation.{node.id}",
        kind="operation",
        name=node.label,
        package=node.package,
        database=credentials.database or "",
        schema=credentials.schema or "",
        path=node.path,
        parents=node.parents,
    )
