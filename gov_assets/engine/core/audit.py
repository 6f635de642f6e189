"""Runs a model's tests on its new table, which nobody else can read yet."""

from collections.abc import Iterator, Sequence
from typing import Any

from gov_assets.engine.core.session import Session
from gov_assets.gate.candidates import BATCH, Candidates, window_of
from gov_assets.gate.gate import Gate
from gov_assets.lineage.purposes import reads_own_table
from gov_assets.model.errors import GovError
from gov_assets.model.finding import finding
from gov_assets.model.project import Node
from gov_assets.model.wording import count, few
from gov_assets.warehouses.candidates import CandidateSchemas, KeptTable
from gov_assets.warehouses.kinds import kind_of

_PASSED = ("pass", "warn")


class Audit:
    """Each way of publishing has a subclass, which keeps the rejected rows."""

    def __init__(
        self, session: Session, gate: Gate, node: Node, schemas: CandidateSchemas, candidates: Candidates
    ) -> None:
        self._session = session
        self._gate = gate
        self._node_id = node.id
        self._schemas = schemas
        self._candidates = candidates
        self._kind = kind_of(gate.project.adapter)
        self._live = self._kind.relation_of(node)
        self.tests = gate.plan.gating_tests.get(node.id, ())
        # dbt's result for each test that has run here. dbt reports it when the test's turn comes.
        self.results: dict[str, Any] = {}
        self.is_running = self.has_given_up = False
        # The starts of the batches that dbt has begun, and where the rejected rows were kept.
        self.batches: list[str] = []
        self.where_rows_are = ""
        self.live_type = session.cached_type(node.relation)
        # What to say in place of "readers still see the previous table", where that is not so.
        self.what_became_of_live = ""
        self._reads_itself = False

    @property
    def _node(self) -> Node:
        """With its SQL, once dbt has compiled it."""
        return self._gate.project.nodes[self._node_id]

    def note_read(self, sql: str) -> None:
        # Before dbt has compiled the model, a statement comes from the model's own Jinja.
        if self._node.compiled_sql is None:
            self._reads_itself |= reads_own_table(sql, self._node, self._kind.adapter)

    def give_up(self) -> None:
        """The tests run after the commit, as under plain dbt."""
        self.tests, self.results, self.has_given_up = (), {}, True

    def _run_tests(self, tests: Sequence[str]) -> Iterator[str]:
        """Yields each test when it has run."""
        self.is_running = True
        try:
            for test_id in tests:
                self.results[test_id] = self._session.run_test(test_id, self._node_id)
                yield test_id
        finally:
            self.is_running = False

    def _reject_if_failed(self) -> bool:
        if failed := [key for key, result in self.results.items() if str(result.status) not in _PASSED]:
            self._gate.reject(self._node_id, failed[0])
        return bool(failed)

    def _can_run(self, test_id: str) -> bool:
        """A test that also reads a model which was not built sees that model's old table. Without one it is skipped."""
        project, state = self._gate.project, self._gate.state
        others = project.inlined_parents(test_id) & self._gate.selected - {self._node_id}
        unbuilt = (project.nodes[key] for key in others if not state.of(key).is_live)
        return all(node.is_buildable and self._session.cached_type(node.relation) for node in unbuilt)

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
            return str(self._schemas.rows("select current_date")[0][0])

        return [BATCH + start for start in self.batches] or window_of(self._node, self._session.config.cli_vars, today)

    def _note_saved(self, kept: KeptTable) -> None:
        self._candidates.add(kept)
        self.where_rows_are = self._rows_are_in(kept) if kept.mark.has_rows else ""
        # An increment that is rejected again and again is kept once.
        windows = kept.mark.windows if kept.mark.has_rows else ()
        self._candidates.drop_made_up(self._schemas, self._node_id, kept.relation, windows)

    def _rows_are_in(self, kept: KeptTable) -> str:
        return f"The new rows are in {self._candidates.shown(kept.relation)}."

    def _warn_of_unsaved_increment(self, error: GovError) -> None:
        label, cause = self._node.label, self._session.cause(error)
        message = f"An increment of {label} was rejected, and could not be saved: {cause}."
        remedy = "correct the data, and build that increment again."
        self._gate.add_findings([finding("unpublished-rows", self._node_id, message, remedy, severity="warn")])

    def drop_rows_made_up_for(self) -> None:
        """Call it once the model is published."""
        if any(kept.mark.is_unpublished for kept in self._candidates.of(self._node_id)):
            self._candidates.drop_made_up(self._schemas, self._node_id, self._live, self._windows())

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
        return f"{self.what_became_of_live or seen} {self.where_rows_are}".strip()
