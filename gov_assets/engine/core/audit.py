"""Runs a model's tests on its uncommitted table, and keeps the rejected rows if one fails."""

import contextlib
from collections.abc import Sequence
from typing import Any

from gov_assets.engine.core.session import Session
from gov_assets.gate.candidates import BATCH, Candidates, shown, window_of
from gov_assets.gate.gate import Gate
from gov_assets.lineage.purposes import reads_own_table
from gov_assets.model.errors import GovError
from gov_assets.model.finding import finding
from gov_assets.model.project import Node, Relation
from gov_assets.model.wording import count, few
from gov_assets.warehouses.kinds import kind_of
from gov_assets.warehouses.names import quoted
from gov_assets.warehouses.transaction import KeptTable, SavedRows, Transaction

_PASSED = ("pass", "warn")


class Audit:
    def __init__(
        self, session: Session, gate: Gate, node: Node, transaction: Transaction, candidates: Candidates
    ) -> None:
        self._session = session
        self._gate = gate
        self._node_id = node.id
        self._transaction = transaction
        self._candidates = candidates
        self._kind = kind_of(gate.project.adapter)
        self._live = self._kind.relation_of(node)
        self.tests = gate.plan.gating_tests.get(node.id, ())
        # dbt's result for each test that has run here. dbt reports it when the test's turn comes.
        self.results: dict[str, Any] = {}
        # Where the whole new table stands.
        self.table = self._live
        self.is_running = self.is_current = self.has_given_up = self.has_test_committed = False
        # The starts of the batches that dbt has begun, and where the rejected rows were kept.
        self.batches: list[str] = []
        self.where_rows_are = ""
        self.live_type = session.cached_type(node.relation)
        # The temporary tables of an incremental build, and all that dbt has made for the model.
        self._increments: list[str] = []
        self._made: list[Relation] = []
        self._is_whole_table = node.materialized != "incremental"
        self._has_outward_writes = self._reads_itself = False
        self._files = contextlib.ExitStack()

    @property
    def _node(self) -> Node:
        """With its SQL, once dbt has compiled it."""
        return self._gate.project.nodes[self._node_id]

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
        # Before dbt has compiled the model, a statement comes from the model's own Jinja.
        if self._node.compiled_sql is None and not changes_table:
            self._reads_itself |= reads_own_table(sql, self._node, self._kind.adapter)

    def give_up(self) -> None:
        """The tests run after the commit, as under plain dbt."""
        self.tests, self.results, self.has_given_up = (), {}, True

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
            self.is_running = True
            try:
                for test_id in tests:
                    self.has_test_committed = False
                    self.results[test_id] = self._session.run_test(test_id, self._node_id)
                    # As under dbt, a test's writes last only if it commits them.
                    if not (is_open := transaction.end_test(keeps_writes=self.has_test_committed)):
                        break
            finally:
                self.is_running = False
            if failed := [key for key, result in self.results.items() if str(result.status) not in _PASSED]:
                self._gate.reject(self._node_id, failed[0])
                self._keep_rejected(early, is_open)

    def _can_run(self, test_id: str) -> bool:
        """A test that also reads a model which was not built sees that model's old table. Without one it is skipped."""
        project, state = self._gate.project, self._gate.state
        others = project.inlined_parents(test_id) & self._gate.selected - {self._node_id}
        unbuilt = (project.nodes[key] for key in others if not state.of(key).is_live)
        return all(node.is_buildable and self._session.cached_type(node.relation) for node in unbuilt)

    def _stores_failures(self, test_id: str) -> bool:
        settings = self._gate.project.nodes[test_id].test
        return bool(settings and settings.stores_failures)

    def _leaves_gap(self) -> bool:
        """Whether the next build may not bring these rows again, as with `where day = current_date - 1`."""
        node = self._node
        if node.materialized != "incremental" or self.batches:
            return bool(self.batches)
        if node.language == "python":
            return self.live_type is not None and "dbt.this" not in node.raw_sql
        texts = (node.compiled_sql or "", *node.branch_sql)
        catches_up = self._reads_itself or any(reads_own_table(sql, node, self._kind.adapter) for sql in texts)
        # As long as there is no table, the next build takes the same branch as this one.
        return not catches_up and not (self.live_type is None and node.branch_sql)

    def _windows(self) -> Sequence[str]:
        def today() -> str:
            return str(self._transaction.rows("select current_date")[0][0])

        return [BATCH + start for start in self.batches] or window_of(self._node, self._session.config.cli_vars, today)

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
            self.where_rows_are = f"The new rows are in {shown(kept.relation)}."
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
            self.where_rows_are = f"The new rows are in {shown(kept.relation)}."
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
            message = (
                f"An increment of {node.label} was rejected, and could not be saved: {self._session.cause(error)}."
            )
            remedy = "correct the data, and build that increment again."
            self._gate.add_findings([finding("unpublished-rows", node.id, message, remedy, severity="warn")])
            return
        self._candidates.add(kept)
        self.where_rows_are = f"The new rows are in {shown(kept.relation)}." if rows else ""
        # An increment that is rejected again and again is kept once.
        self._candidates.drop_made_up(transaction, node.id, kept.relation, kept.mark.windows if rows else ())

    def drop_rows_made_up_for(self) -> None:
        """Call it once the model is published."""
        if any(kept.mark.is_unpublished for kept in self._candidates.of(self._node_id)):
            self._candidates.drop_made_up(self._transaction, self._node_id, self._live, self._windows())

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

    def failures(self) -> str:
        """The tests that did not pass, in words."""
        failed = (result for result in self.results.values() if str(result.status) not in _PASSED)
        return few(
            f"{result.node.name} could not run"
            if str(result.status) == "error"
            else f"{result.node.name} failed on {count(result.failures or 0, 'row')}"
            for result in failed
        )

    def what_readers_see(self) -> str:
        seen = {
            None: "It does not exist for readers yet.",
            "view": "Readers still see the previous view, which shows whatever its tables hold now.",
        }.get(self.live_type, "Readers still see the previous table.")
        return f"{seen} {self.where_rows_are}".strip()
