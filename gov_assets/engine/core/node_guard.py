"""Follows each node through dbt, and asks the gate before it is compiled, before it is built, and afterwards."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from gov_assets.dbt.results import BUILT
from gov_assets.engine.core.publishing import Publishing
from gov_assets.engine.core.renderer import DbtRenderer
from gov_assets.engine.core.session import Refusal, Session, is_batch
from gov_assets.engine.core.statement_guard import StatementGuard
from gov_assets.gate.gate import Gate
from gov_assets.gate.lifecycle import Phase, Refuse
from gov_assets.model.errors import GovError
from gov_assets.model.project import Node, Rendered


class NodeGuard:
    """With `hooks_only`, it stops nothing but the project's hooks."""

    def __init__(
        self,
        session: Session,
        gate: Gate,
        renderer: DbtRenderer,
        publishing: Publishing,
        statements: StatementGuard,
        hooks_only: bool,
    ) -> None:
        self._session = session
        self._gate = gate
        self._renderer = renderer
        self._publishing = publishing
        self._statements = statements
        self._hooks_only = hooks_only

    def run_node(self, runner: Any, proceed: Callable[[], Any]) -> Any:
        """`proceed` compiles and executes the node, or one batch of it."""
        node_id = runner.node.unique_id
        if not self._judges(node_id):
            return proceed()
        self._statements.raise_if_held(node_id, Phase.COMPILING)
        try:
            with self._statements.working_on(node_id):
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
        with self._statements.dropping_staging_tables(node_id):
            if is_batch(runner) or not publishing.has_job(node_id):
                return proceed()
            with publishing.job(runner, partial(self._statements.raise_if_held, node_id, may_wait=False)) as job:
                try:
                    return proceed()
                finally:
                    self._statements.sent[node_id].has_changed_table |= job.bench.is_live

    def _after_node(self, runner: Any, has_failed: bool) -> None:
        """The live table is checked here, before its children start, unless that was done before the commit."""
        node_id, gate = runner.node.unique_id, self._gate
        self._statements.note_commit(node_id, is_rolling_back=True)
        is_stopped, has_changed = has_failed or gate.is_held(node_id), self._statements.sent[node_id].has_changed_table
        job = self._publishing.jobs.get(node_id)
        if self._node(node_id).is_buildable and not is_batch(runner) and (has_changed or not is_stopped):
            if not (job and job.is_checked):
                gate.check_table(node_id, lacks_tags=is_stopped)
            # Some batches may be missing.
            if not (has_failed and self._session.is_microbatch(node_id)):
                gate.went_live(node_id)
        if gate.is_held(node_id) or not has_failed:
            answer = gate.ask(node_id, may_wait=False)
            if isinstance(answer, Refuse):
                raise self._statements.refusal(node_id, answer.cause) from None

    @contextlib.contextmanager
    def compiling(self, dbt_node: Any) -> Iterator[None]:
        """An ephemeral model may be compiled within its reader, and a unit test runs the Jinja of its model."""
        node_id = getattr(dbt_node, "tested_node_unique_id", None) or dbt_node.unique_id
        if self._session.is_own_work or not self._judges(node_id):
            yield
            return
        with self._statements.working_on(node_id):
            yield
        if node_id == dbt_node.unique_id and self._node(node_id).is_ephemeral:
            self._gate.learn(node_id, Rendered(sql=self._publishing.with_live_names(dbt_node.compiled_code)))
            self._statements.raise_if_held(node_id)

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
        with self._statements.sent_by_dbt(is_dbts):
            return self._publishing.execute(runner, dbt_node, proceed)

    def add_to_context(self, context: dict[str, Any]) -> None:
        """Tells the statements of the hooks from those of the materialization."""
        run_hooks = context["run_hooks"]

        def as_hooks(*arguments: Any, **keywords: Any) -> Any:
            with self._statements.sent_by_dbt(False):
                return run_hooks(*arguments, **keywords)

        context["run_hooks"] = as_hooks

    def _before_writing(self, node: Node, dbt_node: Any, is_batch: bool) -> None:
        gate, session, sent = self._gate, self._session, self._statements.sent[node.id]
        if session.clones:
            # dbt compiles nothing for a clone. It is judged as the model that it stands in for.
            self._statements.judge_sql_ahead(node.id)
            return
        compiled = getattr(dbt_node, "compiled_code", None) if node.language == "sql" else None
        sql = compiled and self._publishing.with_live_names(compiled)
        self._statements.expect(sql)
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
        self._statements.raise_if_held(node.id, Phase.COMPILING if is_uncompiled else Phase.WRITING)
        if sql and node.is_buildable and not sent.has_own_sql:
            with gate.failing_closed(node.id):
                self._statements.learn_materialization(node, self._renderer.custom_statements(dbt_node, sql))
            self._statements.raise_if_held(node.id)
        sent.is_sql_known = True
        if node.test and gate.withholds_rows(node.id):
            session.keep_failures_out(dbt_node)
        if node.is_buildable and not is_batch and not self._publishing.has_job(node.id):
            gate.spare_held_views(node.id)
            self._statements.raise_if_held(node.id)
            gate.expect_untested_rows(node.id)
            self._publishing.warn_if_untested(node)

    def hook_rendered(self, node_id: str, sql: str) -> None:
        self._gate.learn(node_id, Rendered(sql=sql))
        self._gate.ask(node_id)

    def _judges(self, node_id: str) -> bool:
        return node_id in self._gate.project.nodes and (not self._hooks_only or node_id.startswith("operation."))

    def _node(self, node_id: str) -> Node:
        return self._gate.project.nodes[node_id]
