"""Publishing on PostgreSQL and DuckDB: dbt builds the model as always, and nothing is committed before its tests pass.

dbt's own materializations fill `<model>__dbt_tmp`, rename it into place, run the post-hooks and commit. Here

1. every commit is held back from the first write to the model's table on,
2. the rename is put off where it would block readers, and the new table waits in the candidate schema,
3. the tests run on the same connection, as soon as no post-hook is left that could change the rows,
4. the gate's checks read the new table, and the transaction is committed.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Set
from functools import partial
from typing import Any

from gov_assets.engine.core.publication import Publication, built_in_place
from gov_assets.engine.core.session import Refusal, Send, Session
from gov_assets.engine.core.transaction_audit import TransactionAudit
from gov_assets.gate.candidates import Candidates
from gov_assets.gate.gate import Gate
from gov_assets.gate.lifecycle import Phase
from gov_assets.lineage.effects import writes_of
from gov_assets.lineage.purposes import Purpose, is_on_own_table, purpose_of, split
from gov_assets.lineage.redirect import may_reach_live, redirected
from gov_assets.lineage.statements import without_own_sql
from gov_assets.model.finding import Finding, finding
from gov_assets.model.project import Node, Relation
from gov_assets.warehouses.candidates import candidate_of
from gov_assets.warehouses.transaction import Transaction

# Sent in place of a statement that is left out or put off, since dbt expects an answer.
_NOTHING = "select 1 where false"
_CONTROL = frozenset({Purpose.BEGINS, Purpose.COMMITS, Purpose.ROLLS_BACK})
_SENT_ALONE = _CONTROL | {Purpose.EXPORTS, Purpose.MAINTAINS}
_MAY_CHANGE = frozenset({Purpose.CHANGES, Purpose.CALLS})
_OUTWARD = frozenset({Purpose.WRITES_ELSEWHERE, Purpose.CALLS})


class TransactionPublication(Publication):
    audit: TransactionAudit

    def __init__(
        self,
        session: Session,
        gate: Gate,
        node: Node,
        transaction: Transaction,
        candidates: Candidates,
        raise_if_held: Callable[[Phase], None],
    ) -> None:
        super().__init__(session, gate, node, raise_if_held)
        self.audit = TransactionAudit(session, gate, node, transaction, candidates)
        self._transaction = transaction
        self._has_turn = self._is_rolled_back = self._is_commit_due = False
        # Where the new table stands while its rename is put off, and the views that still read the old one.
        self._candidate: Relation | None = None
        self._old_views: Set[str] = frozenset()
        self._has_skipped_rename = self._hooks_name_policies = self._has_export = False
        self._after_commit: list[Callable[[], Any]] = []

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        self.audit.take_turn()
        self._has_turn = True
        try:
            with self._session.controlled_by(self):
                yield
                self._hooks_ahead, self._is_last_batch = [], True
                if self.is_holding:
                    self.commit()
            self.audit.drop_rows_made_up_for()
        finally:
            if not self.is_published:
                self.audit.discard()

    def start_batch(self, start: str, is_last: bool) -> None:
        super().start_batch(start, is_last)
        self._is_commit_due = False

    @contextlib.contextmanager
    def materializing(self, dbt_node: Any) -> Iterator[None]:
        """The first build of an incremental model writes straight to the live name, which Python may commit at once.

        So that build is done as a table's, which gives the same table by way of a staging table.
        """
        configured = dbt_node.config.materialized
        if self.node.language == "python" and self._transaction.python_writes_outside and not self.audit.live_type:
            dbt_node.config.materialized = "table"
        try:
            yield
        finally:
            dbt_node.config.materialized = configured

    def add_to_context(self, context: dict[str, Any]) -> None:
        super().add_to_context(context)
        create_table_as = context["create_table_as"]

        def noting(temporary: bool, relation: Any, *arguments: Any, **keywords: Any) -> Any:
            if self._hooks_ahead is None and str(relation.identifier).startswith(self.node.alias[:20]):
                self.audit.note_table(relation, temporary)
            return create_table_as(temporary, relation, *arguments, **keywords)

        context["create_table_as"] = noting

    def _may_change_rows(self, hook: Mapping[str, Any]) -> bool:
        """A call in a hook with `transaction: false` runs after the commit, since a procedure may commit itself."""
        sent = self.post_hooks.get(hook["sql"])
        return sent is None or any(
            purpose is Purpose.CHANGES
            or (purpose is Purpose.CALLS and hook["transaction"] and self._transaction.may_call_change(sql, self._live))
            for script in sent
            for sql in split(script, self._dialect)
            for purpose in [purpose_of(sql, self.node, self._dialect)]
        )

    def call(self, method: str, send: partial[Any]) -> Any:
        given = [*send.args, *send.keywords.values()]
        if self.is_published:
            return send()
        if method == "rename_relation" and self._hooks_ahead is None and self._transaction.renaming_blocks_readers:
            return self._rename(send, *given)
        if method == "get_columns_in_relation" and self._candidate and self._is_live(given[0]):
            return send.func(given[0].incorporate(path={"schema": self._candidate.schema}))
        if method == "submit_python_job":
            if not self._transaction.python_writes_outside:
                self._hold()
            result = send()
            self._hold()
            return result
        return send()

    def _rename(self, send: Callable[[], Any], old: Any, new: Any) -> Any:
        """dbt renames the live table to its backup, and then the new table into place. The swap does both."""
        if self._is_live(old) and str(new.identifier).endswith("__dbt_backup"):
            self._has_skipped_rename = True
            self._session.forget_views_on(old)
        elif self._has_skipped_rename and self._is_live(new):
            self._has_skipped_rename = False
            built = self._live._replace(table=self._session.stored_name(old))
            if self.audit.tests or not self._is_last_batch:
                self._candidate = self.audit.table = candidate_of(self._live)
                self._transaction.move(built, self._candidate)
                self._old_views = self._transaction.dependent_names(self._live) if self.post_hooks else frozenset()
            else:
                self._transaction.swap(built, self._live)
        else:
            return send()
        return self._session.adapter.cache_renamed(old, new)

    def send(self, sql: str, running: Node, send: Send) -> Any:
        if self._is_rolled_back:
            raise Refusal("Its transaction has been rolled back.")
        purposes = self._purposes(sql, running)
        is_mixed = Purpose.CALLS in purposes and self._hooks_ahead is not None
        if purposes.isdisjoint(_SENT_ALONE) and not (self._has_export or is_mixed):
            return self._send(sql, purposes, send)
        return [self._send(each, self._purposes(each, running), send) for each in split(sql, self._dialect) or [sql]][
            -1
        ]

    def _purposes(self, sql: str, running: Node) -> set[Purpose]:
        statements = split(without_own_sql(sql, running), self._dialect)
        return {purpose_of(statement, self.node, self._dialect) for statement in statements}

    def _send(self, sql: str, purposes: Set[Purpose], send: Send) -> Any:
        is_post_hook = self._hooks_ahead is not None and not self.audit.is_running
        if self.is_published:
            self.has_untested_rows |= Purpose.CHANGES in purposes
        elif purposes & _CONTROL:
            self._control(*purposes)
            return send(_NOTHING)
        elif self._is_put_off(purposes, is_post_hook):
            self._after_commit.append(partial(send, sql))
            return send(_NOTHING)
        elif Purpose.MAINTAINS in purposes:
            self.commit()
        elif not self.audit.is_running:
            self._before_writing(sql, purposes)
        if is_post_hook and "view" in sql.lower():
            self._make_room_for_views(sql)
        sql = self._redirected(sql, purposes)
        if not (is_post_hook and Purpose.CALLS in purposes and self.audit.is_current) or self.is_published:
            return send(sql)
        # The tests have run already, and have to run again if the call turns out to change the table.
        before, result = self._transaction.row_changes(self._live), send(sql)
        self.audit.is_current = before == self._transaction.row_changes(self._live)
        return result

    def _control(self, purpose: Purpose) -> None:
        if purpose is Purpose.BEGINS:
            self._transaction.begin()
        elif purpose is Purpose.COMMITS:
            self.commit()
        elif self.rolling_back():
            self._transaction.rollback()

    def _is_put_off(self, purposes: Set[Purpose], is_post_hook: bool) -> bool:
        """An export waits for the commit. So does each outward statement after it, to keep their order."""
        if Purpose.MAINTAINS in purposes:
            return self.is_holding or self._transaction.has_written(self._live)
        is_after_commit = bool(self._hooks_ahead) and not any(
            hook.is_in_transaction for hook in self._hooks_ahead or ()
        )
        is_export = Purpose.EXPORTS in purposes or (Purpose.CALLS in purposes and is_after_commit)
        self._has_export |= is_post_hook and is_export and not self.audit.has_given_up
        return self._has_export and is_post_hook and bool(purposes & {Purpose.EXPORTS, *_OUTWARD})

    def _before_writing(self, sql: str, purposes: Set[Purpose]) -> None:
        if purposes & {Purpose.STAGES, Purpose.CHANGES}:
            self._hold()
        if Purpose.CHANGES in purposes and self._has_export:
            self._export_untested()
        if Purpose.CHANGES in purposes and "cascade" in sql.lower() and not self._candidate:
            self._transaction.note_dependents(self._live)
        self._hooks_name_policies |= bool(purposes & _MAY_CHANGE) and "policy" in sql.lower()
        self.audit.note_statement(sql, is_outward=bool(purposes & _OUTWARD), changes_table=Purpose.CHANGES in purposes)

    def _export_untested(self) -> None:
        """The export has to see the rows as they are now, and the tests have to see them after this change."""
        if self.audit.tests:
            reason = "a post-hook exports rows before another changes the table"
            self._gate.add_findings([built_in_place(self.node, reason)])
            self._gate.expect_untested_rows(self.node.id)
        self.audit.give_up()
        self._swap()
        self._has_export = False
        exports = [put_off for put_off in self._after_commit if not self._maintains(put_off)]
        self._after_commit = list(filter(self._maintains, self._after_commit))
        for export in exports:
            export()

    def _maintains(self, put_off: Any) -> bool:
        return purpose_of(put_off.args[0], self.node, self._dialect) is Purpose.MAINTAINS

    def _make_room_for_views(self, sql: str) -> None:
        for write in writes_of(sql, self._dialect):
            if write.verb == "create" and write.only_defines and "replace" not in sql.lower():
                self._swap()
                self._transaction.forget_view(
                    [p.text if p.is_quoted else p.text.lower() for p in write.table.parts[-2:]]
                )

    def _redirected(self, sql: str, purposes: Set[Purpose]) -> str:
        """A statement that cannot be pointed at the candidate needs the swap first. Readers then wait for the tests."""
        if self._candidate is None or f"'{self._candidate.schema}'" in sql:
            return sql
        own = (write for write in writes_of(sql, self._dialect) if is_on_own_table(write, self.node))
        renames = any(write.renamed_from for write in own)
        is_call = Purpose.CALLS in purposes and self._hooks_ahead is not None and not self.audit.is_running
        if renames or is_call or may_reach_live(sql, self._live, self._dialect, self._old_views):
            self._swap()
            return sql
        return redirected(sql, self._live, self._candidate.schema, self._dialect)

    def _hold(self) -> None:
        if not self.is_holding:
            if not self._has_turn:
                self._transaction.take_turn(self._live)
            self._transaction.begin()
            self.is_holding = self._has_turn = True
            self.audit.drop_earlier_candidate()

    def commit(self) -> None:
        """dbt or a hook wants to commit."""
        if self.is_published:
            self._transaction.commit()
        elif self._is_rolled_back or self.audit.is_running:
            self.audit.has_test_committed = True
        elif not self.is_holding and not self._transaction.has_written(self._live):
            # So far it holds only what plain dbt would have kept, whatever became of the model.
            self._transaction.commit()
            self._has_turn = False
        else:
            self._hold()
            # The materialization's own commit comes after the grants, and so after every hook in the transaction.
            ahead = self._hooks_ahead
            self._is_commit_due = ahead is not None and not any(hook.is_in_transaction for hook in ahead)
            self._go_on()

    def rolling_back(self) -> bool:
        """dbt or a hook wants to roll back. Returns whether it may: the error of a test must not undo the model."""
        if not (self.audit.is_running or self.is_published):
            self._is_rolled_back |= self.is_holding
            self._has_turn = False
        return not self.audit.is_running

    def batch_failed(self) -> None:
        self._is_rolled_back = True

    def _go_on(self) -> None:
        if self.is_published or not self._is_last_batch or any(h.may_change_rows for h in self._hooks_ahead or ()):
            return
        if not self.audit.is_current:
            self._raise_if_held(Phase.AUDITING)
            self.audit.run()
            self._raise_if_held(Phase.AUDITING)
        self._swap()
        if self._is_commit_due:
            self._publish()

    def _swap(self) -> None:
        if candidate := self._candidate:
            self._candidate, self.audit.table = None, self._live
            self._transaction.swap(candidate, self._live)
            if self.audit.is_running:
                # Or the end of this test would undo the swap.
                self._transaction.end_test(keeps_writes=True)

    def _publish(self) -> None:
        gate, node = self._gate, self.node
        losses = self._transaction.carry_over(self._live, self._hooks_name_policies)
        gate.check_table(node.id)
        gate.add_findings(_lost_policy(node, policy) for policy in losses.policies)
        self._raise_if_held(Phase.PUBLISHED)
        gate.losing_views(node.id, losses.views)
        self._raise_if_held(Phase.PUBLISHED)
        self._transaction.commit()
        self.is_published, self.is_holding, self._has_export = True, False, False
        gate.went_live(node.id)
        for view in losses.views:
            self._session.set_cached(view.relation, None)
        for put_off in self._after_commit:
            put_off()
            self._transaction.commit()


def _lost_policy(node: Node, policy: str) -> Finding:
    remedy = "create it in a post-hook of the model. If it is no longer wanted, drop it in the warehouse first."
    return finding(
        "lost-row-policy", node.id, f"A rebuild of {node.label} would drop {policy}.", remedy, related=policy
    )
