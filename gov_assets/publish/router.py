"""Shows each statement that dbt sends for a model to the step that is running."""

from typing import Any

from gov_assets.publish.apply import Apply
from gov_assets.publish.late_members import require_only_new_rows_read
from gov_assets.publish.plan import Plan
from gov_assets.publish.preview import require_only_stand_in
from gov_assets.publish.steps import Send
from gov_assets.publish.testing import EarlyTests
from gov_assets.publish.together import Member
from gov_assets.publish.workbench import Workbench
from gov_assets.sql.effects import Effect, changes_session, effects_of, is_control
from gov_assets.sql.statement import statements


class Router:
    """Checks and sends one model's statements. How depends on whether it is being staged, tested or published."""

    def __init__(self, bench: Workbench, tests: EarlyTests, member: Member | None) -> None:
        self._bench, self._tests, self._member = bench, tests, member
        # Until the plan is made, statements come from the model's Jinja, and are collected for it.
        self.is_planned = False
        self.sent_by_jinja: list[str] = []
        self.is_previewing = False
        # The Apply step that is running, if any.
        self.apply: Apply | None = None
        # The model's SQL with the live names, and the select from the staged table that takes its place in Apply.
        self.sql: str | None = None
        self.staged_query: str | None = None

    def as_judged(self, sql: str) -> str:
        """The statement that plain dbt would send in its place."""
        if self.staged_query and self.sql and not self._tests.is_running:
            sql = sql.replace(self.staged_query, self.sql)
        return self._bench.disguises.removed_from(sql)

    def send(self, sql: str, send: Send) -> Any:
        bench = self._bench
        if self._tests.is_running:
            self._tests.check(sql)
        elif self.is_previewing or (self.apply and bench.is_trying):
            require_only_stand_in(bench, sql)
            bench.tried.add(bench.disguises.removed_from(sql))
        elif self.apply:
            return self.apply.send(sql, send)
        elif not bench.is_trying:
            self._before_stage(sql)
        elif bench.dbt.settings.get("sql_header"):
            self._tests.is_session_changed = bench.store.has_session
        return send(sql)

    def _before_stage(self, sql: str) -> None:
        """A statement of the model's Jinja, or of a pre-hook."""
        bench, definitions = self._bench, self._bench.run.definitions
        sent = statements(sql, bench.dialect)
        self._tests.is_session_changed |= changes_session(sent, definitions)
        if not self.is_planned:
            require_only_new_rows_read(bench, self._member, Plan(), sql)
            self.sent_by_jinja.append(sql)
            # In a transaction, so that this write is undone if the gate refuses the model later.
            may_begin = not any(map(is_control, sent)) and all(hook.in_transaction for hook in bench.node.hooks)
            if may_begin and Effect.ROWS in effects_of(sent, bench.live, definitions):
                bench.store.begin()
