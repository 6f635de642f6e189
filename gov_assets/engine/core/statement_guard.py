"""Shows the gate each statement at the last moment before dbt sends it."""

import contextlib
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from gov_assets.engine.core.fetched_rows import watch_rows, without_candidates
from gov_assets.engine.core.publishing import Publishing
from gov_assets.engine.core.refusals import refusal
from gov_assets.engine.core.rehearsal import fetched_by
from gov_assets.engine.core.renderer import DbtRenderer
from gov_assets.engine.core.session import Refusal, Send, Session
from gov_assets.engine.core.staging_tables import StagingTables
from gov_assets.gate.gate import Gate
from gov_assets.gate.lifecycle import Phase, Refuse, Wait
from gov_assets.lineage.names import TableIndex, is_own_table, is_staging
from gov_assets.lineage.statements import (
    names_others,
    reads_rows,
    staging_tables_in,
    tables_made_by,
    unjudged_part,
    without_own_sql,
)
from gov_assets.model.finding import finding
from gov_assets.model.project import Node, Rendered
from gov_assets.sql.effects import replaces_table
from gov_assets.sql.writing import only_reads, writes_of

_SECONDS_BETWEEN_LOOKS = 0.2


@dataclass
class Sent:
    """What dbt has sent for one node."""

    # The node's SQL and hooks have been judged, so a write of its Jinja needs no rendering ahead.
    is_sql_known: bool = False
    has_own_sql: bool = False
    # It is built in place, and its table has been replaced or added to. No rollback can undo that.
    has_changed_table: bool = False
    # The staging tables that its materialization is known to remove, so that the gate may do so in its place.
    removable: tuple[tuple[str, ...], ...] = ()


class _NodeOnThread(threading.local):
    node_id: str | None = None
    # The batches of a microbatch model each have their own.
    sql: str | None = None
    # The statements come from a materialization of dbt's or of the adapter's, and not from a hook.
    is_dbts_code = False
    # What the open transaction holds.
    has_unsaved_write = False
    has_unsaved_table = False
    staging_tables: StagingTables | None = None


class StatementGuard:
    """Every statement that dbt sends passes here. With `hooks_only`, one that belongs to no node is let through."""

    def __init__(
        self,
        session: Session,
        gate: Gate,
        renderer: DbtRenderer,
        publishing: Publishing,
        index: TableIndex,
        hooks_only: bool,
    ) -> None:
        self._session = session
        self._gate = gate
        self._renderer = renderer
        self._publishing = publishing
        self._index = index
        self._hooks_only = hooks_only
        self.sent: dict[str, Sent] = defaultdict(Sent)
        self._thread = _NodeOnThread()

    @contextlib.contextmanager
    def dropping_staging_tables(self, node_id: str) -> Iterator[None]:
        """dbt drops them only when all goes well."""
        node, session, before = self._node(node_id), self._session, self._thread.staging_tables
        tables = self._thread.staging_tables = (
            StagingTables(replace(node, staging_tables=self.sent[node_id].removable), self._index.adapter)
            if node.is_stored
            else None
        )
        try:
            yield
        finally:
            self._thread.staging_tables = before
            names = tables.names(session.adapter.quote, self.sent[node_id].has_changed_table) if tables else []
            for name in names if names and self._gate.holds_tagged_values(node_id) else ():
                try:
                    session.drop_table(name)
                except Exception as error:
                    cause = session.cause(error)
                    message = f"{name} may hold tagged values of {node.label}, and could not be dropped: {cause}"
                    self._gate.add_findings([finding("untagged-copy", node_id, message, "drop it.", related=name)])

    @contextlib.contextmanager
    def sent_by_dbt(self, is_dbts_code: bool) -> Iterator[None]:
        before, self._thread.is_dbts_code = self._thread.is_dbts_code, is_dbts_code
        try:
            yield
        finally:
            self._thread.is_dbts_code = before

    def expect(self, sql: str | None) -> None:
        """Notes the node's compiled SQL, so that it is not judged again inside dbt's `create table` or `insert`."""
        self._thread.sql = sql

    def learn_materialization(self, node: Node, statements: Sequence[str]) -> None:
        """Takes what a custom materialization is going to send."""
        self._note_staging(node.id, staging_tables_in(statements, node, self._index.adapter), are_removable=True)
        for statement in statements:
            with self.sent_by_dbt(self._session.has_dbts_materialization(node.id)):
                self._note_tables_made(statement)
            self._learn_statement(node.id, statement, is_setup=False)

    def _note_staging(self, node_id: str, tables: tuple[tuple[str, ...], ...], are_removable: bool) -> None:
        if not tables:
            return
        self._gate.learn(node_id, Rendered(staging_tables=tables))
        sent, node = self.sent[node_id], self._node(node_id)
        sent.removable += tuple(name for name in tables if are_removable or "__dbt_" in name[-1])
        if self._thread.staging_tables:
            self._thread.staging_tables.node = replace(node, staging_tables=sent.removable)

    def _note_tables_made(self, sql: str) -> None:
        """Whatever dbt's own code makes for a node serves to build it. A project's macro can only choose the place."""
        if self._thread.is_dbts_code and (node_id := self._thread.node_id) and self._node(node_id).is_buildable:
            made = tables_made_by(sql, self._as_running(node_id), self._index.adapter)
            if made and self._renderer.is_custom(node_id):
                made = tuple(name for name in made if "__dbt_" in name[-1])
            self._note_staging(node_id, made, are_removable=False)

    def call(self, method: str, amounts_to: str | None, send: partial[Any]) -> Any:
        def proceed(_sql: str = "") -> Any:
            return self._publishing.call(method, send)

        amounts_to = amounts_to and self._publishing.as_judged(amounts_to)
        self._note_tables_made(amounts_to or "")
        return self._judged(amounts_to, proceed) if amounts_to else proceed()

    def statement(self, sql: str, send: Send) -> Any:
        """One that is about staged rows is judged as if it named the live table, and sent as it is."""
        judged = self._publishing.as_judged(sql)
        self._note_tables_made(judged)
        return self._judged(judged, lambda _judged: without_candidates(sql, self._publishing.send(sql, send)))

    def _judged(self, sql: str, send: Send) -> Any:
        node_id = self._thread.node_id or self._session.running_hook()
        if node_id is None:
            self._refuse_if_stray(sql)
            return send(sql)
        if self._node(node_id).kind == "unit_test":
            # It only fills a table of its own with no rows. But dbt would go on to build its model.
            self.judge_sql_ahead(self._node(node_id).parents[0])
            self.raise_if_held(node_id)
            return send(sql)
        node, sent, adapter = self._as_running(node_id), self.sent[node_id], self._index.adapter
        self.note_commit(node_id)
        rest = without_own_sql(sql, node)
        writes, is_new = not only_reads(rest, adapter), True
        with self._gate.failing_closed(node_id):
            is_new = self._learn_statement(node_id, sql, is_setup=not sent.has_own_sql and rest == sql)
        if is_new or self._gate.state.of(node_id).cause:
            self.raise_if_held(node_id)
        if writes:
            self.judge_sql_ahead(node_id)
        job = self._publishing.current
        is_on_live = writes and not (job and job.bench.is_trying)
        if is_on_live and node.materialized == "incremental" and replaces_table(rest, node.relation, adapter):
            # dbt-bigquery changes a column's type by replacing the table.
            self._gate.expect_full_refresh(node_id)
            self.raise_if_held(node_id)
        staging_tables = self._thread.staging_tables if is_on_live else None
        if staging_tables:
            staging_tables.sending(rest)
        result = send(sql)
        if staging_tables:
            staging_tables.sent(rest)
        if not writes and rest == sql and (not node.test or node.compiled_sql is None):
            with self._gate.failing_closed(node_id):
                if reads_rows(sql, adapter):
                    watch_rows(sql, result, lambda fetched: self._gate.learn(node_id, Rendered(fetched=fetched)))
        elif not writes and node.test:
            result = self._without_withheld_rows(node_id, sql, result)
        sent.has_own_sql |= rest != sql or (sent.is_sql_known and node.compiled_sql is None and "__dbt_" in sql)
        self._thread.has_unsaved_write |= writes
        self._thread.has_unsaved_table |= writes and not job and self._fills_table(node, rest, sent)
        self.note_commit(node_id)
        return result

    def _without_withheld_rows(self, test_id: str, sql: str, result: Any) -> Any:
        """Packages such as Elementary store samples of failing rows. If those hold protected values, they get none."""
        for fetched in fetched_by(sql, result):
            if "should_error" in map(str.lower, fetched.names) or not reads_rows(sql, self._index.adapter):
                return result
            self._gate.learn(test_id, Rendered(fetched=(replace(fetched, columns=(), is_sample=True),)))
            self.raise_if_held(test_id)
            if self._gate.withholds_sample(test_id, fetched.sql):
                return result[0], result[1].limit(0)
        return result

    def _fills_table(self, node: Node, sql: str, sent: Sent) -> bool:
        filled = (write.table.parts for write in writes_of(sql, self._index.adapter) if write.stores)
        is_past_pre_hooks = sent.has_own_sql or (node.compiled_sql is None and sql.strip() not in node.setup_sql)
        return is_past_pre_hooks and any(is_own_table(parts, node) and not is_staging(parts, node) for parts in filled)

    def note_commit(self, node_id: str, is_rolling_back: bool = False) -> None:
        """dbt releases a node's connection when it ends, which rolls back what was not committed."""
        if is_rolling_back or not self._session.in_transaction:
            self.sent[node_id].has_changed_table |= self._thread.has_unsaved_table and not is_rolling_back
            self._thread.has_unsaved_write = self._thread.has_unsaved_table = False

    def judge_sql_ahead(self, node_id: str) -> None:
        """A model's Jinja may write before its SQL is known. So that SQL is rendered before the first write."""
        node, sent = self._node(node_id), self.sent[node_id]
        if sent.is_sql_known or node.kind not in ("model", "snapshot"):
            return
        sent.is_sql_known = True
        if not self._gate.is_held(node_id):
            with self._gate.failing_closed(node_id):
                self._gate.learn(node_id, self._renderer.look_ahead(node))
        self.raise_if_held(node_id)

    def _learn_statement(self, node_id: str, sql: str, is_setup: bool) -> bool:
        unjudged = unjudged_part(sql, self._as_running(node_id), self._index)
        if unjudged is not None:
            self._gate.learn(node_id, Rendered(setup=(unjudged,)) if is_setup else Rendered(hooks=(unjudged,)))
        return unjudged is not None

    def _refuse_if_stray(self, sql: str) -> None:
        """dbt's own statements outside any node make schemas, list tables and cancel queries."""
        nobody = Node(id="", kind="", name="", package="")
        if not self._hooks_only and (
            any(writes_of(sql, self._index.adapter)) or names_others(sql, nobody, self._index)
        ):
            raise Refusal("A statement that belongs to no node reads or writes a table, so it cannot be judged.")

    def raise_if_held(self, node_id: str, phase: Phase = Phase.WAITING, may_wait: bool = True) -> None:
        """Returns when the node may go on, which may mean waiting for a node that it reads without `ref()`."""
        scheduling = self._session.scheduling
        while True:
            if scheduling.is_cancelled and self._node(node_id).kind != "operation":
                raise Refusal("The run has been cancelled.")
            is_free = may_wait and scheduling.can_wait and not self._thread.has_unsaved_write
            answer = self._gate.ask(node_id, phase, may_wait=is_free)
            if isinstance(answer, Refuse):
                raise self.refusal(node_id, answer.cause)
            if not isinstance(answer, Wait):
                return
            with scheduling.waiting(self._session.in_transaction):
                while not (scheduling.is_cancelled or self._gate.wait_for(answer.nodes, _SECONDS_BETWEEN_LOOKS)):
                    pass

    def refusal(self, node_id: str, cause: str | None) -> Refusal:
        return refusal(self._session, self._gate, self._publishing, node_id, cause, self.sent[node_id].has_own_sql)

    @contextlib.contextmanager
    def working_on(self, node_id: str) -> Iterator[None]:
        before = self._thread.node_id, self._thread.sql
        self._thread.node_id, self._thread.sql = node_id, self._thread.sql if before[0] == node_id else None
        try:
            yield
        finally:
            self._thread.node_id, self._thread.sql = before

    def _node(self, node_id: str) -> Node:
        return self._gate.project.nodes[node_id]

    def _as_running(self, node_id: str) -> Node:
        node = self._node(node_id)
        job = self._publishing.current
        # The batches of a microbatch model are applied after all of them have been compiled.
        sql = job.router.sql if job and job.bench.node.id == node_id and self._thread.sql is None else self._thread.sql
        return node if node.kind == "operation" else replace(node, compiled_sql=sql)
