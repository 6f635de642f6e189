"""Follows each node through dbt, and asks the gate at the last moment before anything is sent for it."""

import contextlib
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from gov_assets.dbt.results import BUILT
from gov_assets.engine.core.fetched_rows import watch_rows, without_candidates
from gov_assets.engine.core.publishing import Publishing
from gov_assets.engine.core.refusals import refusal
from gov_assets.engine.core.rehearsal import fetched_by
from gov_assets.engine.core.renderer import DbtRenderer
from gov_assets.engine.core.session import Refusal, Send, Session, is_batch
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
from gov_assets.model.errors import GovError
from gov_assets.model.finding import finding
from gov_assets.model.project import Node, Rendered
from gov_assets.sql.effects import replaces_table
from gov_assets.sql.writing import only_reads, writes_of

_SECONDS_BETWEEN_LOOKS = 0.2


@dataclass
class _Sent:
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
    """Every statement that dbt sends passes here. With `hooks_only`, it stops nothing but the project's hooks."""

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
        self._sent: dict[str, _Sent] = defaultdict(_Sent)
        self._thread = _NodeOnThread()

    def run_node(self, runner: Any, proceed: Callable[[], Any]) -> Any:
        """`proceed` compiles and executes the node, or one batch of it."""
        node_id = runner.node.unique_id
        if not self._judges(node_id):
            return proceed()
        self._raise_if_held(node_id, Phase.COMPILING)
        try:
            with self._working_on(node_id):
                result = self._run(runner, proceed)
        except Exception as error:
            # `try_or_compiler_error` puts its own message in place of a refusal.
            self._after_node(runner, has_failed=True)
            if isinstance(error, GovError):
                raise Refusal(self._session.cause(error)) from None
            raise
        has_failed = result is not None and str(result.status) not in BUILT
        # dbt swallows some errors, so it is the gate's record that counts.
        self._after_node(runner, has_failed)
        return result

    def _run(self, runner: Any, proceed: Callable[[], Any]) -> Any:
        node_id, publishing = runner.node.unique_id, self._publishing
        with self._dropping_staging_tables(node_id):
            if is_batch(runner) or not publishing.has_job(node_id):
                return proceed()
            with publishing.job(runner, partial(self._raise_if_held, node_id, may_wait=False)) as job:
                try:
                    return proceed()
                finally:
                    self._sent[node_id].has_changed_table |= job.bench.is_live

    @contextlib.contextmanager
    def _dropping_staging_tables(self, node_id: str) -> Iterator[None]:
        """dbt drops them only when all goes well."""
        node, session, before = self._node(node_id), self._session, self._thread.staging_tables
        tables = self._thread.staging_tables = (
            StagingTables(replace(node, staging_tables=self._sent[node_id].removable), self._index.adapter)
            if node.is_stored
            else None
        )
        try:
            yield
        finally:
            self._thread.staging_tables = before
            names = tables.names(session.adapter.quote, self._sent[node_id].has_changed_table) if tables else []
            for name in names if names and self._gate.holds_tagged_values(node_id) else ():
                try:
                    session.drop_table(name)
                except Exception as error:
                    cause = session.cause(error)
                    message = f"{name} may hold tagged values of {node.label}, and could not be dropped: {cause}"
                    self._gate.add_findings([finding("untagged-copy", node_id, message, "drop it.", related=name)])

    def _after_node(self, runner: Any, has_failed: bool) -> None:
        """The live table is checked here, before its children start, unless that was done before the commit."""
        node_id, gate = runner.node.unique_id, self._gate
        self._note_commit(node_id, is_rolling_back=True)
        is_stopped, has_changed = has_failed or gate.is_held(node_id), self._sent[node_id].has_changed_table
        job = self._publishing.jobs.get(node_id)
        if self._node(node_id).is_buildable and not is_batch(runner) and (has_changed or not is_stopped):
            if not (job and job.is_checked):
                gate.check_table(node_id, lacks_tags=is_stopped)
            # Some batches may be missing.
            if not (is_stopped and self._session.is_microbatch(node_id)):
                gate.went_live(node_id)
        if gate.is_held(node_id) or not has_failed:
            answer = gate.ask(node_id, may_wait=False)
            if isinstance(answer, Refuse):
                raise self._refusal(node_id, answer.cause) from None

    @contextlib.contextmanager
    def compiling(self, dbt_node: Any) -> Iterator[None]:
        """An ephemeral model may be compiled within its reader, and a unit test runs the Jinja of its model."""
        node_id = getattr(dbt_node, "tested_node_unique_id", None) or dbt_node.unique_id
        if self._session.is_own_work or not self._judges(node_id):
            yield
            return
        with self._working_on(node_id):
            yield
        if node_id == dbt_node.unique_id and self._node(node_id).is_ephemeral:
            self._gate.learn(node_id, Rendered(sql=self._publishing.with_live_names(dbt_node.compiled_code)))
            self._raise_if_held(node_id)

    def execute(self, runner: Any, dbt_node: Any, proceed: Callable[[], Any]) -> Any:
        """dbt has compiled it, and may drop its old table next, so all that can be known is judged now."""
        node_id = dbt_node.unique_id
        if self._judges(node_id) and self._node(node_id).kind not in ("unit_test", "exposure", "saved_query"):
            self._before_writing(self._node(node_id), dbt_node, is_batch(runner))
        is_dbts = (
            self._judges(node_id)
            and self._node(node_id).is_buildable
            and self._session.has_dbts_materialization(node_id)
        )
        with self._sent_by_dbt(is_dbts):
            return self._publishing.execute(runner, dbt_node, proceed)

    @contextlib.contextmanager
    def _sent_by_dbt(self, is_dbts_code: bool) -> Iterator[None]:
        before, self._thread.is_dbts_code = self._thread.is_dbts_code, is_dbts_code
        try:
            yield
        finally:
            self._thread.is_dbts_code = before

    def add_to_context(self, context: dict[str, Any]) -> None:
        """Tells the statements of the hooks from those of the materialization."""
        run_hooks = context["run_hooks"]

        def as_hooks(*arguments: Any, **keywords: Any) -> Any:
            with self._sent_by_dbt(False):
                return run_hooks(*arguments, **keywords)

        context["run_hooks"] = as_hooks

    def _note_staging(self, node_id: str, tables: tuple[tuple[str, ...], ...], are_removable: bool) -> None:
        if not tables:
            return
        self._gate.learn(node_id, Rendered(staging_tables=tables))
        sent, node = self._sent[node_id], self._node(node_id)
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

    def _before_writing(self, node: Node, dbt_node: Any, is_batch: bool) -> None:
        gate, session, sent = self._gate, self._session, self._sent[node.id]
        if session.clones:
            # dbt compiles nothing for a clone. It is judged as the model that it stands in for.
            self._judge_sql_ahead(node.id)
            return
        compiled = getattr(dbt_node, "compiled_code", None) if node.language == "sql" else None
        sql = self._thread.sql = compiled and self._publishing.with_live_names(compiled)
        if compiled and sql != compiled:
            gate.dry_run_as(node.id, compiled)
        # dbt has not compiled it, so it is judged as it is rendered ahead.
        is_uncompiled = (session.is_microbatch(node.id) and not is_batch) or node.id == self._publishing.replays
        with gate.failing_closed(node.id):
            if node.kind in ("model", "seed") and session.is_full_refresh(dbt_node):
                gate.expect_full_refresh(node.id)
            if is_batch:
                gate.learn(node.id, Rendered(sql=sql))
            else:
                # The first batch of a microbatch model does not know of the post-hooks, which belong to the last.
                rendered = self._renderer.look_ahead(node, None if is_uncompiled else dbt_node)
                gate.learn(node.id, rendered if is_uncompiled else replace(rendered, sql=sql))
        self._raise_if_held(node.id, Phase.COMPILING if is_uncompiled else Phase.WRITING)
        if sql and node.is_buildable and not sent.has_own_sql:
            with gate.failing_closed(node.id):
                statements = self._renderer.custom_statements(dbt_node, sql)
                self._note_staging(
                    node.id, staging_tables_in(statements, node, self._index.adapter), are_removable=True
                )
                for statement in statements:
                    with self._sent_by_dbt(session.has_dbts_materialization(node.id)):
                        self._note_tables_made(statement)
                    self._learn_statement(node.id, statement, is_setup=False)
            self._raise_if_held(node.id)
        sent.is_sql_known = True
        if node.test and gate.withholds_rows(node.id):
            session.keep_failures_out(dbt_node)
        if node.is_buildable and not is_batch and not self._publishing.has_job(node.id):
            gate.spare_held_views(node.id)
            self._raise_if_held(node.id)
            gate.expect_untested_rows(node.id)
            self._publishing.warn_if_untested(node)

    def hook_rendered(self, node_id: str, sql: str) -> None:
        self._gate.learn(node_id, Rendered(sql=sql))
        self._gate.ask(node_id)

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
            self._judge_sql_ahead(self._node(node_id).parents[0])
            self._raise_if_held(node_id)
            return send(sql)
        node, sent, adapter = self._as_running(node_id), self._sent[node_id], self._index.adapter
        self._note_commit(node_id)
        rest = without_own_sql(sql, node)
        writes, is_new = not only_reads(rest, adapter), True
        with self._gate.failing_closed(node_id):
            is_new = self._learn_statement(node_id, sql, is_setup=not sent.has_own_sql and rest == sql)
        if is_new or self._gate.state.of(node_id).cause:
            self._raise_if_held(node_id)
        if writes:
            self._judge_sql_ahead(node_id)
        job = self._publishing.current
        is_on_live = writes and not (job and job.bench.is_trying)
        if is_on_live and node.materialized == "incremental" and replaces_table(rest, node.relation, adapter):
            # dbt-bigquery changes a column's type by replacing the table.
            self._gate.expect_full_refresh(node_id)
            self._raise_if_held(node_id)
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
        self._note_commit(node_id)
        return result

    def _without_withheld_rows(self, test_id: str, sql: str, result: Any) -> Any:
        """Packages such as Elementary store samples of failing rows. If those hold protected values, they get none."""
        for fetched in fetched_by(sql, result):
            if "should_error" in map(str.lower, fetched.names) or not reads_rows(sql, self._index.adapter):
                return result
            self._gate.learn(test_id, Rendered(fetched=(replace(fetched, columns=(), is_sample=True),)))
            self._raise_if_held(test_id)
            if self._gate.withholds_sample(test_id, fetched.sql):
                return result[0], result[1].limit(0)
        return result

    def _fills_table(self, node: Node, sql: str, sent: _Sent) -> bool:
        filled = (write.table.parts for write in writes_of(sql, self._index.adapter) if write.stores)
        is_past_pre_hooks = sent.has_own_sql or (node.compiled_sql is None and sql.strip() not in node.setup_sql)
        return is_past_pre_hooks and any(is_own_table(parts, node) and not is_staging(parts, node) for parts in filled)

    def _note_commit(self, node_id: str, is_rolling_back: bool = False) -> None:
        """dbt releases a node's connection when it ends, which rolls back what was not committed."""
        if is_rolling_back or not self._session.in_transaction:
            self._sent[node_id].has_changed_table |= self._thread.has_unsaved_table and not is_rolling_back
            self._thread.has_unsaved_write = self._thread.has_unsaved_table = False

    def _judge_sql_ahead(self, node_id: str) -> None:
        """A model's Jinja may write before its SQL is known. So that SQL is rendered before the first write."""
        node, sent = self._node(node_id), self._sent[node_id]
        if sent.is_sql_known or node.kind not in ("model", "snapshot"):
            return
        sent.is_sql_known = True
        if not self._gate.is_held(node_id):
            with self._gate.failing_closed(node_id):
                self._gate.learn(node_id, self._renderer.look_ahead(node))
        self._raise_if_held(node_id)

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

    def _raise_if_held(self, node_id: str, phase: Phase = Phase.WAITING, may_wait: bool = True) -> None:
        """Returns when the node may go on, which may mean waiting for a node that it reads without `ref()`."""
        scheduling = self._session.scheduling
        while True:
            if scheduling.is_cancelled and self._node(node_id).kind != "operation":
                raise Refusal("The run has been cancelled.")
            is_free = may_wait and scheduling.can_wait and not self._thread.has_unsaved_write
            answer = self._gate.ask(node_id, phase, may_wait=is_free)
            if isinstance(answer, Refuse):
                raise self._refusal(node_id, answer.cause)
            if not isinstance(answer, Wait):
                return
            with scheduling.waiting(self._session.in_transaction):
                while not (scheduling.is_cancelled or self._gate.wait_for(answer.nodes, _SECONDS_BETWEEN_LOOKS)):
                    pass

    def _refusal(self, node_id: str, cause: str | None) -> Refusal:
        return refusal(self._session, self._gate, self._publishing, node_id, cause, self._sent[node_id].has_own_sql)

    @contextlib.contextmanager
    def _working_on(self, node_id: str) -> Iterator[None]:
        before = self._thread.node_id, self._thread.sql
        self._thread.node_id, self._thread.sql = node_id, self._thread.sql if before[0] == node_id else None
        try:
            yield
        finally:
            self._thread.node_id, self._thread.sql = before

    def _judges(self, node_id: str) -> bool:
        return node_id in self._gate.project.nodes and (not self._hooks_only or node_id.startswith("operation."))

    def _node(self, node_id: str) -> Node:
        return self._gate.project.nodes[node_id]

    def _as_running(self, node_id: str) -> Node:
        node = self._node(node_id)
        job = self._publishing.current
        # The batches of a microbatch model are applied after all of them have been compiled.
        sql = job.sql if job and job.bench.node.id == node_id and self._thread.sql is None else self._thread.sql
        return node if node.kind == "operation" else replace(node, compiled_sql=sql)
