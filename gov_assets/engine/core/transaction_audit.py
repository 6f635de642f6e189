"""Runs a model's tests in its open transaction, and keeps the rejected rows beyond the rollback."""

import contextlib
from typing import Any

from gov_assets.engine.core.audit import Audit
from gov_assets.engine.core.session import Session
from gov_assets.gate.candidates import Candidates
from gov_assets.gate.gate import Gate
from gov_assets.model.errors import GovError
from gov_assets.model.project import Node, Relation
from gov_assets.warehouses.candidates import KeptTable
from gov_assets.warehouses.names import quoted
from gov_assets.warehouses.transaction import SavedRows, Transaction


class TransactionAudit(Audit):
    def __init__(
        self, session: Session, gate: Gate, node: Node, transaction: Transaction, candidates: Candidates
    ) -> None:
        super().__init__(session, gate, node, transaction, candidates)
        self._transaction = transaction
        # Where the whole new table stands.
        self.table = self._live
        self.is_current = self.has_test_committed = False
        # The temporary tables of an incremental build, and all that dbt has made for the model.
        self._increments: list[str] = []
        self._made: list[Relation] = []
        self._is_whole_table = node.materialized != "incremental"
        self._has_outward_writes = False
        self._files = contextlib.ExitStack()

    def take_turn(self) -> None:
        if turn := self._transaction.take_turn(self._live):
            self._candidates.take(turn.kept, self._node_id)
        self._session.set_cached(self._node.relation, turn.live_type if turn else self.live_type)
        self.live_type = self._session.cached_type(self._node.relation)

    def drop_earlier_candidate(self) -> None:
        self._candidates.drop_candidate(self._transaction, self._node_id)

    def note_table(self, relation: Any, is_temporary: bool) -> None:
        self._increments += [relation.render()] if is_temporary else []
        self._is_whole_table |= not is_temporary
        self._made.append(Relation(relation.database or "", relation.schema or "", relation.identifier))

    def note_statement(self, sql: str, is_outward: bool, changes_table: bool) -> None:
        self._has_outward_writes |= is_outward
        self.is_current &= not changes_table
        if not changes_table:
            self.note_read(sql)

    def run(self) -> None:
        """If a test fails, the model is held, and its transaction is rolled back."""
        self.results, self.is_current = {}, True
        if not (tests := list(filter(self._can_run, self.tests))):
            return
        transaction, is_open = self._transaction, True
        with self._files:
            # Without savepoints, an error in a test would take the increment along.
            early = self._save(self._new_rows()) if self._leaves_gap() and not transaction.has_savepoints else None
            transaction.start_tests()
            self.has_test_committed = False
            for _ in self._run_tests(tests):
                # As under dbt, a test's writes last only if it commits them.
                is_open, self.has_test_committed = transaction.end_test(keeps_writes=self.has_test_committed), False
                if not is_open:
                    break
            self.is_running = False
            if self._reject_if_failed():
                self._keep_rejected(early, is_open)

    def _stores_failures(self, test_id: str) -> bool:
        settings = self._gate.project.nodes[test_id].test
        return bool(settings and settings.stores_failures)

    def _new_rows(self) -> str:
        tables = [quoted(self.table)] if self._is_whole_table else self._increments
        return " union all ".join(f"select * from {table}" for table in tables)

    def _save(self, query: str) -> SavedRows | None:
        try:
            return self._files.enter_context(self._transaction.saved_rows(query))
        except (GovError, OSError) as error:
            self._session.say(f"Rows of {self._node.label} could not be saved: {self._session.cause(error)}", "warn")
            return None

    def _keep_rejected(self, early: SavedRows | None, is_open: bool) -> None:
        transaction, node, leaves_gap = self._transaction, self._node, self._leaves_gap()
        kept = self._candidates.new(node, self._live)
        may_commit = is_open and self._is_whole_table and not (leaves_gap or self._has_outward_writes)
        if may_commit and transaction.keep_as_it_is(self.table, kept):
            self.where_rows_are = self._rows_are_in(kept)
            return
        storing = [key for key in self.results if self._stores_failures(key)]
        stored = {key: self._save_failures(key) if is_open else None for key in storing}
        rows = early or (self._save(self._new_rows()) if is_open and not kept.is_view else None)
        transaction.rollback()
        if leaves_gap:
            self._keep_increment(rows)
        elif rows or kept.is_view:
            self._keep_candidate(kept, rows)
        for test_id, failures in stored.items():
            self._store_failures(self._gate.project.nodes[test_id], failures)

    def _save_failures(self, test_id: str) -> SavedRows | None:
        if str(self.results[test_id].status) == "error" or self._gate.withholds_rows(test_id):
            return None
        return self._save(f"select * from {quoted(self._kind.relation_of(self._gate.project.nodes[test_id]))}")

    def _store_failures(self, test: Node, rows: SavedRows | None) -> None:
        """Always as a table: a view would read the old rows, which have no failures."""
        table = self._kind.relation_of(test)
        self._transaction.begin()
        self._transaction.drop(table)
        if rows:
            self._create(table, rows)
        self._transaction.commit()

    def _create(self, table: Relation, rows: SavedRows | None) -> None:
        self._transaction.rows(f"create table {quoted(table)} {rows.columns if rows else '(no_rows integer)'}")
        if rows:
            rows.insert_into(table)

    def _keep_candidate(self, kept: KeptTable, rows: SavedRows | None) -> None:
        transaction = self._transaction
        try:
            self.take_turn()
            with transaction.keeping(kept):
                self.drop_earlier_candidate()
                if kept.is_view:
                    transaction.rows(f"create view {quoted(kept.relation)} as (\n{self._node.compiled_sql}\n)")
                else:
                    self._create(kept.relation, rows)
            self.where_rows_are = self._rows_are_in(kept)
        except GovError as error:
            transaction.rollback()
            self.where_rows_are = f"The new rows could not be kept: {self._session.cause(error)}."

    def _keep_increment(self, rows: SavedRows | None) -> None:
        """Without rows an empty table is kept, so that the warning of the gap stays."""
        transaction, node = self._transaction, self._node
        try:
            kept = self._candidates.new(node, self._live, self._windows(), has_rows=rows is not None)
            transaction.commit()
            if rows is None and self._candidates.covers(kept):
                return
            # A model without tests has had no need of the schema so far.
            transaction.obstacles({kept.relation._replace(table="")})
            with transaction.keeping(kept):
                self._create(kept.relation, rows)
        except GovError as error:
            transaction.rollback()
            self._warn_of_unsaved_increment(error)
        else:
            self._note_saved(kept)

    def discard(self) -> None:
        """Leaves the warehouse, and what dbt knows of it, as before the build."""
        self._gate.rolled_back(self._node_id)
        self._session.set_cached(self._node.relation, self.live_type)
        # The connection may be gone, and the warehouse has then rolled back by itself.
        with contextlib.suppress(GovError):
            self._transaction.rollback()
            if self._node.language == "python" and self._transaction.python_writes_outside:
                for table in (made for made in self._made if "__dbt_tmp" in made.table):
                    self._transaction.drop(table)
            # Plain dbt would have kept an increment with a finding, and the batches before one that failed.
            cause = self._gate.state.of(self._node_id).cause
            is_lost = bool(self._made) and cause == self._node_id if cause else len(self.batches) > 1
            if is_lost and self._leaves_gap() and not self._session.is_cancelled:
                self._keep_increment(None)
