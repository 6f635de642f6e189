"""Carries out one model's plan: stage, test, apply."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from gov_assets.checks.publishing import max_row_loss
from gov_assets.gate.lifecycle import Phase
from gov_assets.model.errors import GovError
from gov_assets.model.project import Node, Relation
from gov_assets.model.run import PREVIOUS_TABLE
from gov_assets.model.tags import declared_tags, declassified_paths
from gov_assets.publish import replay, seeds
from gov_assets.publish.aftermath import Aftermath, save_left_increments
from gov_assets.publish.apply import Apply, Shortcut
from gov_assets.publish.late_members import require_only_new_rows_read
from gov_assets.publish.names import TableRole
from gov_assets.publish.outlook import (
    built_in_place,
    is_worth_staging,
    late_tests_finding,
    no_version_kept,
    not_looked_at,
)
from gov_assets.publish.plan import InPlace, Plan, Situation, make_plan
from gov_assets.publish.preview import hook_obstacle, make_preview
from gov_assets.publish.router import Router
from gov_assets.publish.row_counts import RowCounter
from gov_assets.publish.steps import Build
from gov_assets.publish.testing import EarlyTests
from gov_assets.publish.together import Member
from gov_assets.publish.trial import A_BATCH_HAS_FAILED, BadBatchError, try_on_stand_in
from gov_assets.publish.workbench import Staged, Workbench
from gov_assets.sql.statement import depends_on_schema
from gov_assets.warehouses.store import Standing, Turn

_DENIED = re.compile(
    r"(?i)access ?denied|permission (?:\S+ )?denied|insufficient privileges|not authorized|\b403 [a-z]+ https?:"
)
_MEND_BATCH = "correct that batch and build it again"
_SEE_THE_DOCS = "see that cause in docs/publishing.md"


class Job:
    """One model's way from Stage to Apply. It runs on the model's thread."""

    def __init__(self, bench: Workbench, member: Member | None = None) -> None:
        self.bench = bench
        self.tests = EarlyTests(bench)
        self.router = Router(bench, self.tests, member)
        self.plan = Plan()
        # Whether the gate has checked the table that readers see.
        self.is_checked = False
        self._run, self._gate, self._store, self._dbt = bench.run, bench.run.gate, bench.store, bench.dbt
        self._member = member
        self._staged = bench.staged
        self._untested: InPlace | None = None
        self._rows = RowCounter(bench)
        self.aftermath = Aftermath(bench, self._rows)

    @contextlib.contextmanager
    def open(self, turn: Turn | None = None) -> Iterator[None]:
        """Wraps the model's build, and cleans up after it. It locks the model, unless its group passes the `turn`."""
        bench = self.bench
        try:
            self._start(turn or self._store.take_turn(bench.live))
        except GovError as error:
            self._dbt.warn(not_looked_at(bench.node, self._dbt.cause(error)))
        bench.live_type = self._dbt.cached_type(bench.node.relation)
        is_incremental = bench.node.materialized == "incremental"
        bench.is_increment = is_incremental and bench.live_type == "table" and not self._dbt.is_full_refresh
        has_failed = True
        try:
            yield
            has_failed = not all(each.is_applied for each in self._staged)
        finally:
            self._dbt.read_as({})
            self.aftermath.clean_up(has_failed)
            if bench.is_live:
                self._warn_of_untested_rows()

    def _start(self, turn: Turn) -> None:
        bench, kept = self.bench, self._run.kept
        bench.is_alone, bench.standing = turn.is_alone, turn.live
        if turn.listed is not None:
            # Another run may have built the model since dbt looked.
            kept.note_listing(turn.listed, bench.node)
            self._dbt.set_cached(bench.node.relation, turn.live.kind if turn.live else None)
        self._dbt.read_as(self._others)
        save_left_increments(bench, kept.clear(self._store, bench.node, turn.is_alone))
        kept.set_aside_needless_copies(self._store, bench.node.id, turn.live)
        kept.note_build_after_stopped_rollback(self._store, bench.node.id)

    @property
    def _others(self) -> Mapping[str, Relation]:
        """The new rows of the other models in its group."""
        return self._member.others if self._member else {}

    def decide(self, batch_count: int = 1) -> bool:
        """Makes the plan, once the model's SQL and hooks are known. Returns whether it is staged."""
        bench, node = self.bench, self.bench.node
        plan = self._make_plan(node, batch_count, self.router.sent_by_jinja)
        is_wanted = bool(self._member or self._run.kept.saved(node.id)) or is_worth_staging(node, plan, self.tests.ids)
        obstacle = self._run.obstacles.get(node.id) or plan.in_place
        if is_wanted and not obstacle:
            obstacle = seeds.obstacle(bench, plan) or hook_obstacle(bench, plan)
        if self._member and obstacle:
            raise self._dbt.refusal(self._member.step_aside(obstacle))
        bench.is_staged, self._untested = is_wanted and not obstacle, obstacle
        if node.is_stored:
            self._rows.count_before()
        return bench.is_staged

    def _make_plan(self, node: Node, batch_count: int, sent: Sequence[str]) -> Plan:
        bench = self.bench
        situation = Situation(bench.live, bench.dialect, bench.is_increment, batch_count, sent, self._run.definitions)
        self.plan, self.router.is_planned = make_plan(node, situation), True
        return self.plan

    def execute(self, build: Build) -> Any:
        """A model that dbt has compiled. Returns dbt's result."""
        if not self.decide():
            return self.build_directly(build)
        if refusal := self.stage(build):
            return self._build_instead(build, refusal)
        return self.publish()[0]

    def replay(self, build: Build) -> Any:
        """Publishes the model's saved rows. `build` only adds rows, and has no pre-hook."""
        bench, node = self.bench, self.bench.node
        save_left_increments(bench, self._run.kept.left_increments(node.id))
        tables = bench.replayed = replay.saved_rows(bench)
        if obstacle := self._run.obstacles.get(node.id):
            raise GovError(f"{node.label} cannot be replayed, because {obstacle.reason}.")
        after = replace(node, hooks=tuple(hook for hook in node.hooks if hook.when == "post"))
        self._make_plan(after, 1, ())
        replay.require_harmless_hooks(bench, self.plan)
        bench.is_staged, self._untested = True, self.plan.in_place or hook_obstacle(bench, self.plan)
        self._rows.count_before()
        replay.stage_saved(bench, tables, table := bench.new(TableRole.NEW_TABLE))
        self._staged.append(Staged(build, table))
        return self.publish()[0]

    def build_directly(self, build: Build, is_last: bool = True, pre_hooks: Sequence[int] | None = None) -> Any:
        """As dbt would, from the model's own query."""
        self._gate.expect_untested_rows(self.bench.node.id)
        self.bench.is_built_directly = True
        sql = self._note_sql(build)
        return self._apply(build, sql if sql != build.sql else None, pre_hooks, None, is_last)

    def _note_sql(self, build: Build) -> str | None:
        """Records and returns the model's SQL, with each staged table's name changed back to the real table's."""
        self.router.sql = build.sql and self.bench.disguises.removed_from(build.sql)
        return self.router.sql

    def _build_instead(self, build: Build, refusal: InPlace) -> Any:
        plan, hooks = self.plan, [hook for hook in self.bench.node.hooks if hook.when == "pre"]
        self.bench.is_staged, self._untested = False, refusal
        self._wait_for_group(None)
        # A rollback has undone the pre-hooks that ran in Stage's transaction.
        again = [n for n in plan.pre_in_stage if hooks[n].in_transaction and self._store.has_transactions]
        return self.build_directly(build, pre_hooks=sorted({*again, *plan.pre_in_apply}))

    def stage(self, build: Build) -> InPlace | None:
        """Stores the query's result. Returns a reason to build in place if that is denied, or if a view fails."""
        bench, store, node = self.bench, self._store, self.bench.node
        require_only_new_rows_read(bench, self._member, self.plan, build.sql or "")
        self._note_sql(build)
        is_view = node.materialized == "view"
        is_saved = node.materialized == "incremental" and not (self._dbt.is_full_refresh or self._dbt.is_partial)
        table = bench.new(TableRole.INCREMENT if is_saved else TableRole.NEW_TABLE, is_view)
        is_whole = not (bench.is_increment or self._staged)
        may_go_live = is_whole and self._has_shortcut(build)
        build.run_pre_hooks(self.plan.pre_in_stage, outside_too=store.has_transactions)
        bench.is_trying = True
        try:
            leave_out = store.settings_to_leave_out(self._dbt.settings, may_go_live)
            seeds.copy_table(bench, table)
            build.stage(table, leave_out, is_whole, has_constraints=may_go_live)
        except Exception as error:
            cause = self._dbt.cause(error)
            if self._member and self._others and store.may_lack_key(cause):
                why = InPlace("its SQL may rely on the primary key of another member", "group by all that it selects")
                raise self._dbt.refusal(self._member.step_aside(why)) from None
            # Building in place lets the rest of a group go live first, so a view whose own SQL is wrong fails here.
            may_work_in_place = is_view and (not self._member or depends_on_schema(build.sql or "", bench.dialect))
            if self._gate.is_held(node.id) or build.window or not (may_work_in_place or _DENIED.search(cause)):
                raise
            store.rollback()
            return InPlace(f"it could not be made in {table.schema} ({bench.cause(error)})", _SEE_THE_DOCS)
        finally:
            bench.is_trying = False
        store.close_off(table)
        store.commit()
        self._staged.append(Staged(build, table))
        return None

    def _has_shortcut(self, build: Build) -> bool:
        """Whether the staged table can take the live one's place, where dbt would make a new one."""
        bench, dbt, node = self.bench, self._dbt, self.bench.node
        is_plain = not (dbt.has_own_table_macros or build.window or bench.replayed)
        if node.materialized not in ("table", "incremental") or not is_plain:
            return False
        # Saved rows are compared with the staged ones afterwards, and a copy counts against a table's daily quota.
        is_needed = bool(self._run.kept.saved(node.id)) and self._store.has_transactions
        is_costly = node.materialized == "incremental" and bench.live_type and not self._store.has_transactions
        if is_needed or (is_costly and not declared_tags(node)):
            return False
        return self._store.can_put_in_place(bench.live, dbt.settings, dbt.has_constraints)

    def publish(self) -> list[Any]:
        """Tests what is staged, and applies it. Returns dbt's result for each part that it has tried to apply."""
        bench, node = self.bench, self.bench.node
        self._dbt.raise_if_held(Phase.AUDITING)
        table, rest = (None, None) if self._untested else self._make_table_to_test()
        shortcut = self._shortcut(table)
        tested = self._check_and_test(table, rest, shortcut) if table else None
        self._wait_for_group(tested)
        if shortcut and self._store.has_transactions:
            # The view would follow the staged table into the live schema.
            bench.drop(*{tested or shortcut.table} - {shortcut.table, table or shortcut.table})
        self._note_other_writer()
        if self._untested or self.tests.late:
            self._gate.expect_untested_rows(node.id, but=self.tests.outcomes.keys())
        return self._apply_staged(shortcut)

    def _apply_staged(self, shortcut: Shortcut | None) -> list[Any]:
        """As under dbt, a failed batch stops the later ones only if it is the first."""
        first, last, node_id = self._staged[0], self._staged[-1], self.bench.node.id
        results = []
        for each in self._staged:
            result = self._apply(each.build, self._query_of(each), self.plan.pre_in_apply, shortcut, each is last)
            each.is_applied = str(result.status) == "success"
            results.append(result)
            if each.is_applied:
                continue
            if each is first:
                break
            self._rows.forget_preview()
            self._discard_test_results(
                InPlace("a batch has failed, so the table differs from the tested one", _MEND_BATCH)
            )
            self._gate.expect_untested_rows(node_id)
            if self._dbt.is_cancelled() or self._gate.is_held(node_id):
                break
            self._store.rollback()
        return results

    def _discard_test_results(self, why: InPlace) -> None:
        """Forgets that the tests have passed, because the live table is not the one that they saw."""
        self.tests.forget(self.tests.ids)
        self._untested = why

    def _query_of(self, staged: Staged) -> str | None:
        """A view holds no rows, and a seed is loaded again."""
        sql = self._note_sql(staged.build)
        if self.bench.node.materialized in ("view", "seed"):
            return sql
        self.router.staged_query = f"select * from {self._store.name(staged.table)}"
        return self.router.staged_query

    def _make_table_to_test(self) -> tuple[Relation | None, str | None]:
        """The table that has the rows as they would be, and the condition for the live rows that it lacks."""
        bench, plan, settings = self.bench, self.plan, self._dbt.settings
        is_changed = plan.post_in_preview or len(self._staged) > 1 or self._store.changes_columns(settings)
        if not (bench.is_increment or (is_changed and bench.node.is_stored)):
            bench.previewed = self._staged[0].table
            return bench.previewed, None
        if not (self._member or is_worth_staging(bench.node, plan, self.tests.ids)):
            return None, None
        stand_in = bench.new(TableRole.STAND_IN)
        bench.is_trying = self.router.is_previewing = True
        try:
            rest = try_on_stand_in(bench, plan, stand_in, self._query_of)
        except Exception as error:
            self._store.rollback()
            self._dbt.raise_if_held(Phase.AUDITING)
            if isinstance(error, BadBatchError):
                raise self._dbt.refusal(A_BATCH_HAS_FAILED) from None
            self._untested = InPlace(f"its rows could not be tried on a copy: {bench.cause(error)}", _SEE_THE_DOCS)
            bench.drop_what_dbt_left()
            return None, None
        finally:
            bench.is_trying = self.router.is_previewing = False
        bench.previewed = stand_in
        return stand_in, rest

    def _shortcut(self, tested: Relation | None) -> Shortcut | None:
        """Also gives the new rows their policy tags, so that the checks see them and a copy brings them along."""
        bench, first = self.bench, self._staged[0]
        has_shortcut = not bench.is_increment and self._has_shortcut(first.build)
        if self._store.has_policy_tags and declared_tags(bench.node) and bench.node.is_stored:
            bench.is_trying = True
            try:
                for table in filter(None, {tested, first.table if has_shortcut else None}):
                    self._staged[-1].build.document(table)
            finally:
                bench.is_trying = False
        if not has_shortcut or self._store.has_transactions:
            return Shortcut(first.table, Standing("table")) if has_shortcut else None
        try:
            standing = self._store.look(first.table)
        except GovError:
            # dbt's own statement makes the table, and has to be able to read the rows.
            self._store.remove_tags(first.table)
            return None
        return Shortcut(first.table, standing) if standing else None

    def _check_and_test(self, table: Relation, rest: str | None, shortcut: Shortcut | None) -> Relation:
        """Runs the gate's checks, which cost less, and then the tests. Returns what `ref()` gives for the model."""
        node, first = self.bench.node, self._staged[0]
        tested = make_preview(self.bench, table, rest, is_read=bool(self.tests.ids or self._member))
        self._gate.check_candidate(node.id, table)
        self._dbt.raise_if_held(Phase.AUDITING)
        if node.is_stored and not self._dbt.is_partial:
            known = first.build.row_count if self._store.has_transactions else shortcut and shortcut.standing.row_count
            self._rows.judge(tested if rest else table, known if table == first.table else None)
            self._dbt.raise_if_held(Phase.AUDITING)
        tables = {**self._others, node.id: tested}
        self._dbt.read_as(tables)
        self.tests.run([self.plan, *(self._member.plans.values() if self._member else ())], tables)
        self._dbt.raise_if_held(Phase.AUDITING)
        return tested

    def _wait_for_group(self, tested: Relation | None) -> None:
        self._dbt.read_as({})
        if self._member:
            if not self.tests.is_session_changed:
                self._dbt.close_connection()
            self._member.wait(tested, self.plan)
            self._dbt.raise_if_held(Phase.AUDITING)

    def _note_other_writer(self) -> None:
        """Where runs take no turns, another may have changed the live table during the tests. Then they run again."""
        bench, before = self.bench, self.bench.standing
        if bench.is_increment and self.tests.outcomes and not bench.is_alone:
            now = None
            with contextlib.suppress(GovError):
                # PostgreSQL's catalog has only an estimate, which would not show the change.
                now = None if self._store.has_transactions else self._store.look(bench.live)
            if not (now and before and now.row_count == before.row_count and not now.is_streaming):
                self.tests.forget(self.tests.ids)
                self._gate.expect_untested_rows(bench.node.id)

    def _apply(
        self, build: Build, query: str | None, pre_hooks: Sequence[int] | None, shortcut: Shortcut | None, is_last: bool
    ) -> Any:
        bench, kept, node = self.bench, self._run.kept, self.bench.node
        is_whole_table = not (bench.is_increment or bench.is_live)
        has_versions = node.id in self._run.versions and kept.names.schema(node) in self._run.schemas
        is_worth_keeping = is_whole_table and has_versions and bench.live_type == "table" and self._rows.before != 0
        version = kept.new_version(self._store, node, bench.standing) if is_worth_keeping else None
        if bench.is_increment:
            kept.narrow_declassified(self._store, node.id, declassified_paths(node))
        apply = self.router.apply = Apply(bench, self.plan, build, shortcut, version, is_last and not bench.is_live)
        try:
            return apply.run(query, pre_hooks)
        finally:
            self.router.apply, self.is_checked = None, apply.is_checked
            bench.is_live |= apply.is_live
            self.aftermath.what_became_of_live = apply.what_became_of_live
            if apply.version:
                kept.add(apply.version)
            elif is_whole_table and apply.is_live:
                kept.note_table_not_kept(self._store, node.id)
                if version and self._store.without_versions and node.meta.get("keep_versions"):
                    self._dbt.warn(no_version_kept(node, self._store.without_versions))
            if apply.has_untried_change:
                self._discard_test_results(InPlace("a post-hook changed its rows after the tests", _SEE_THE_DOCS))

    def _warn_of_untested_rows(self) -> None:
        node, label = self.bench.node, self._gate.project.label
        if self._untested and (self.tests.ids or self._member or max_row_loss(node) is not None):
            self._gate.add_findings([built_in_place(node, self._untested)])
        elif late := self.tests.not_run_first():
            self._gate.add_findings([late_tests_finding(node, {label(key): why for key, why in late.items()})])
        # Failures that are stored as a view have to read the live table.
        nodes = self._gate.project.nodes
        self.tests.forget([key for key in self.tests.ids if (test := nodes[key].test) and test.stores_as_view])

    def what_readers_see(self, bad_rows: str = "") -> str:
        """`bad_rows` says which tests the live table fails, if any."""
        if self.bench.is_live:
            return "The batches that succeeded are live."
        live_type = self.bench.live_type
        seen = {
            None: "It does not exist for readers yet.",
            "view": "Readers still see the previous view, which shows whatever its tables hold now.",
        }.get(live_type, f"{PREVIOUS_TABLE}.")
        is_alone = live_type == self.bench.node.materialized == "view" and self.tests.failed() and not self._member
        advice = " With `meta: {publish: together}` on the view, those would wait for its tests." * bool(is_alone)
        return f"{self.aftermath.what_became_of_live or bad_rows or seen}{advice}"
