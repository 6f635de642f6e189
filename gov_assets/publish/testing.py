"""Runs a model's error tests on its new rows, which nobody else can read yet."""

from collections.abc import Mapping, Sequence

from gov_assets.model.project import Relation
from gov_assets.model.wording import count, few
from gov_assets.publish.late_tests import USES_NAME, NewRows, tests_through_others, why_late
from gov_assets.publish.plan import Plan
from gov_assets.publish.steps import TestOutcome
from gov_assets.publish.workbench import Workbench
from gov_assets.sql.effects import changes_session
from gov_assets.sql.statement import CHANGING_ROWS, statements


class EarlyTests:
    def __init__(self, bench: Workbench) -> None:
        self.ids = bench.run.gate.plan.gating_tests.get(bench.node.id, ())
        self.outcomes: dict[str, TestOutcome] = {}
        # The tests that have to wait until the model is live, each with the reason.
        self.late: dict[str, str] = {}
        # The model has changed its session, so the tests cannot share its connection.
        self.is_session_changed = bench.dbt.has_own_test_macros
        self._bench = bench
        self._skipped: set[str] = set()
        self._running: str | None = None
        self._models: Sequence[NewRows] = ()
        self._plans: Sequence[Plan] = ()
        self._needs_own_connection = False

    @property
    def is_running(self) -> bool:
        return self._running is not None

    def run(self, plans: Sequence[Plan], tested: Mapping[str, Relation]) -> None:
        """Runs the model's error tests, and holds the model if one fails.

        `plans` and `tested` are of this model and the others in its group. `tested` has what `ref()` gives for each.
        """
        bench, gate = self._bench, self._bench.run.gate
        names = bench.run.kept.names
        self._models = [NewRows(names.live(gate.project.nodes[key]), table) for key, table in tested.items()]
        self._plans = plans
        self._skipped = {key for key in self.ids if not self._can_run(key, tested)}
        for test_id in (key for key in self.ids if key not in self._skipped):
            reason = USES_NAME if bench.dbt.test_acts_on_names(test_id) else self._why_twice(test_id)
            if reason:
                self.late[test_id] = reason
                continue
            self._running, self._needs_own_connection = test_id, False
            try:
                outcome = bench.dbt.run_test(test_id, self.is_session_changed)
                if self._needs_own_connection:
                    bench.dbt.forget_test(test_id)
                    outcome = bench.dbt.run_test(test_id, on_own_connection=True)
            finally:
                self._running = None
            if bench.store.may_lack_key(outcome.error):
                self.late.setdefault(test_id, "may rely on the table's primary key")
            if test_id in self.late:
                bench.dbt.forget_test(test_id)
            else:
                self.outcomes[test_id] = outcome
        if failed := self.failed():
            gate.reject(bench.node.id, failed[0])

    def _why_twice(self, test_id: str) -> str | None:
        """Why a test whose Jinja changes rows would have to run again after Apply, and so would change them twice."""
        bench, run = self._bench, self._bench.run
        sent = [each for sql in bench.dbt.sent_by_test(test_id) for each in statements(sql, bench.dialect)]
        if not any(each.verb in CHANGING_ROWS for each in sent):
            return None
        if (test := run.gate.project.nodes[test_id].test) and test.stores_as_view:
            return "writes rows, and stores its failures as a view"
        return why_late(sent, self._models, self._plans, run.definitions, run.is_in_project)

    def _can_run(self, test_id: str, tested: Mapping[str, Relation]) -> bool:
        """A test that also reads a model which was not built sees that model's old table. Without one it is skipped."""
        gate = self._bench.run.gate
        others = gate.project.inlined_parents(test_id) & gate.selected - tested.keys()
        unbuilt = (gate.project.nodes[key] for key in others if not gate.state.of(key).is_live)
        return all(node.is_buildable and self._bench.dbt.cached_type(node.relation) for node in unbuilt)

    def not_run_first(self) -> dict[str, str]:
        """The model's error tests that had not run when it went live, each with the reason."""
        gate = self._bench.run.gate
        below = tests_through_others(gate.graph, self._bench.node, gate.plan.gated_model.keys())
        skipped = dict.fromkeys(sorted(self._skipped), "reads a model that was not built, and has no table")
        return {**self.late, **skipped, **{key: why for key, why in below.items() if key in gate.selected}}

    def check(self, sql: str) -> None:
        """Stops the running test before a statement that it must not send yet."""
        bench, run = self._bench, self._bench.run
        sent = statements(sql, bench.dialect)
        if reason := why_late(sent, self._models, self._plans, run.definitions, run.is_in_project):
            self.put_off(reason)
        if not (self.is_session_changed or self._needs_own_connection) and changes_session(sent, run.definitions):
            self._needs_own_connection = True
            raise bench.dbt.refusal("It starts again, on a connection of its own.")

    def put_off(self, reason: str) -> None:
        self.late.setdefault(self._running or "", reason)
        raise self._bench.dbt.refusal("It runs once the model is live.")

    def forget(self, test_ids: Sequence[str]) -> None:
        """dbt runs them again in their turn, on the live table."""
        for test_id in test_ids:
            if self.outcomes.pop(test_id, None):
                self._bench.dbt.forget_test(test_id)

    def failed(self) -> list[str]:
        gate = self._bench.run.gate
        ended = ((key, outcome) for key, outcome in self.outcomes.items() if outcome.status not in ("pass", "warn"))
        return [key for key, outcome in ended if not gate.tolerance_of(key, outcome.status, outcome.failures)]

    def failures(self) -> str:
        """The tests that did not pass, in words."""
        label = self._bench.run.gate.project.label
        return few(
            f"{label(key)} could not run"
            if self.outcomes[key].status == "error"
            else f"{label(key)} failed on {count(self.outcomes[key].failures or 0, 'row')}"
            for key in self.failed()
        )
