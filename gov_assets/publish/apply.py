"""Apply: dbt's own materialization runs on the live table. A warehouse adds a few things to it, and no others."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gov_assets.gate.lifecycle import Phase
from gov_assets.model.errors import GovError
from gov_assets.model.finding import Finding, finding
from gov_assets.model.project import Node, Relation
from gov_assets.model.tags import declared_tags
from gov_assets.publish.names import TableRole
from gov_assets.publish.plan import Plan
from gov_assets.publish.steps import Build, Send
from gov_assets.publish.workbench import Workbench
from gov_assets.sql.effects import Effect, commits, effects_of
from gov_assets.sql.statement import is_same_table, statements
from gov_assets.warehouses.base import UnansweredError
from gov_assets.warehouses.candidates import KeptTable
from gov_assets.warehouses.store import Standing

_UNCONFIRMED = (
    "The warehouse has not confirmed the copy. Readers still see the previous table, unless the copy goes through "
    "after all: then they see the whole new one, which has passed its tests."
)

_MAY_BE_LIVE = "The live table has changed all the same, so readers may see the new rows."
_POLICY_USES_NAME = "a hook that sets a policy depends on the table's name or its schema"


class Shortcut(NamedTuple):
    """A staged table that can take the place of the one that dbt would make of it."""

    table: Relation
    standing: Standing


class Apply:
    """Of one model or batch, staged or not. It is dbt's `Watcher`, and gets each statement and call that dbt sends."""

    def __init__(
        self,
        bench: Workbench,
        plan: Plan,
        build: Build,
        shortcut: Shortcut | None = None,
        version: KeptTable | None = None,
        is_last: bool = True,
    ) -> None:
        """With a `version`, the table that it replaces is kept as that."""
        self.hooks_done: Sequence[int] = ()
        # Readers see the new rows. The gate's checks have seen the table as they will.
        self.is_live = self.is_checked = False
        self.has_kept_version = False
        # A post-hook that was not tried first has changed the rows.
        self.has_untried_change = False
        # What to say in place of "readers still see the previous table", where that is not so.
        self.what_became_of_live = ""
        self.is_in_hook = False
        self._bench, self._store, self._gate, self._dbt = bench, bench.store, bench.run.gate, bench.dbt
        self._node, self._live = bench.node, bench.live
        self._plan, self._build, self._shortcut, self._version, self._is_last = plan, build, shortcut, version, is_last
        self._carrier = self._store.carrier(self._live, plan.policies_of_hooks, plan.written_afterwards)
        self._making: tuple[str, Relation] | None = None
        self._backup: Relation | None = None
        self._refused_copy: str | None = None
        self._unmarked_copy: KeptTable | None = None
        self._has_written = self._is_carrying = self._is_past_main = False
        self._dropped_views: list[Relation] = []

    def run(self, query: str | None, pre_hooks: Sequence[int] | None) -> Any:
        bench = self._bench
        if self._version and not self._carrier:
            self._copy_version(self._version)
        hides = query is not None and self._store.has_lasting_temporary_tables
        try:
            result = self._build.apply(query, pre_hooks, self, bench.temporary_name() if hides else None)
        except BaseException:
            self._undo()
            raise
        if str(result.status) != "success":
            self._undo()
            return result
        self.is_live = True
        for view in self._dropped_views:
            self._dbt.set_cached(view, None)
        return result

    def _undo(self) -> None:
        is_known = self._store.has_transactions or self.is_live or self._bench.is_live or self.what_became_of_live
        if not is_known and self._has_changed():
            self.what_became_of_live, self._bench.may_be_live = _MAY_BE_LIVE, True
        # A copy stays if the live table may be gone.
        if self._version and self.has_kept_version and not (self.is_live or self.what_became_of_live):
            self.has_kept_version = False
            with contextlib.suppress(GovError):
                self._store.rollback()
                self._store.drop(self._version)

    def _has_changed(self) -> bool:
        """A statement may have run although its answer was lost."""
        with contextlib.suppress(GovError):
            now, before = self._store.look(self._live), self._bench.standing
            return bool(now and now.kind == "table" and (before is None or now.details != before.details))
        return False

    def _copy_version(self, version: KeptTable) -> None:
        """Copies the live table for a later rollback. The copy has a temporary name until the table is replaced.

        It counts as a version once it is marked. With transactions, that is done in the one that replaces the table.
        """
        try:
            if standing := self._bench.standing or self._store.look(self._live):
                copy = version._replace(relation=self._bench.new(TableRole.READY))
                self._store.copy(self._live, standing, copy.relation)
                if self._store.has_transactions:
                    self._unmarked_copy = copy
                else:
                    self._store.mark(copy)
                self._bench.spare(copy.relation)
                self._version, self.has_kept_version = copy, True
        except GovError as error:
            self._dbt.warn(f"The old table of {self._node.label} could not be kept: {self._dbt.cause(error)}")

    @property
    def version(self) -> KeptTable | None:
        return self._version if self.has_kept_version and self.is_live else None

    def making_table(self, statement: str, table: Relation) -> None:
        self._making = statement.strip(), table

    def send(self, sql: str, send: Send) -> Any:
        if self._shortcut and self._making and sql.strip() == self._making[0] and not self.is_in_hook:
            return self._put_in_place(self._shortcut, self._making[1], lambda: send(sql))
        self._note_commit()
        if self.is_in_hook and self._is_past_main:
            sent = statements(sql, self._bench.dialect)
            is_untried = self._plan.has_unread_hooks and sql not in self._bench.tried
            definitions = self._bench.run.definitions
            self.has_untried_change |= is_untried and Effect.ROWS in effects_of(sent, self._live, definitions)
            self.is_live |= commits(sent)
        elif self._carrier and not self.is_in_hook and "cascade" in sql.lower() and self._drops_dependents(sql):
            self._dbt.forget_views()
            self._carrier.before_cascade()
            self._is_carrying = True
        return send(sql)

    def _drops_dependents(self, sql: str) -> bool:
        """dbt widens a column by dropping it, and drops a seed's table for a full refresh."""
        changing = (each for each in statements(sql, self._bench.dialect) if each.says("cascade"))
        return any(is_same_table(name, self._live) for each in changing for name in each.writes)

    def renaming(self, old: Relation, new: Relation, rename: Callable[[], Any]) -> Any:
        if self._carrier and old == self._live and not self.is_in_hook:
            self._dbt.forget_views()
            self._refuse_lost(self._carrier.before_rename())
            self._backup, self._is_carrying = new, True
        result = rename()
        if new == self._live and not self.is_in_hook:
            self._has_written = True
            self._carry_if_commit_is_near()
        return result

    def dropping_live(self, drop: Callable[[], Any]) -> Any:
        """Where no transaction can bring the table back, it is first made sure that its successor can be made."""
        if self._store.has_transactions or self.is_in_hook:
            if self._carrier and not self.is_in_hook:
                self._dbt.forget_views()
            return drop()
        if self._shortcut:
            try:
                self._store.put_in_place(*self._shortcut, self._bench.new(TableRole.READY), self._dbt.settings)
            except GovError as error:
                self._give_up_copy(self._shortcut, error)
        result = drop()
        self.what_became_of_live = "dbt has dropped the old table, which it could not replace in one step."
        return result

    def _put_in_place(self, shortcut: Shortcut, to: Relation, own_statement: Callable[[], Any]) -> Any:
        store, node = self._store, self._node
        try:
            if self._plan.post_protecting and store.copies_protections:
                shortcut = self._protected(shortcut)
            repaired = store.put_in_place(*shortcut, to, self._dbt.settings)
        except UnansweredError:
            self.what_became_of_live = self.what_became_of_live or _UNCONFIRMED
            raise
        except GovError as error:
            self._give_up_copy(self._shortcut or shortcut, error)
            return own_statement()
        self.hooks_done = self._plan.post_protecting if store.copies_protections else ()
        self._gate.add_findings(_repaired(node, column) for column in repaired)
        return self._build.answer()

    def _protected(self, shortcut: Shortcut) -> Shortcut:
        """A clone with the masks and row policies of the post-hooks. The staged rows stay readable without them."""
        if self._bench.hooks_act_on_names((), self._plan.post_protecting):
            raise GovError(_POLICY_USES_NAME)
        table = self._bench.new(TableRole.READY)
        self._store.copy(*shortcut, table)
        self._bench.is_trying = True
        try:
            self._build.run_post_hooks(table, self._plan.post_protecting)
        finally:
            self._bench.is_trying = False
        self._gate.check_candidate(self._node.id, table, with_protections=True)
        self._dbt.raise_if_held(Phase.PUBLISHED)
        return shortcut._replace(table=table)

    def _give_up_copy(self, shortcut: Shortcut, error: GovError) -> None:
        self._shortcut, self._refused_copy = None, self._dbt.cause(error)
        if declared_tags(self._node):
            self._store.remove_tags(shortcut.table)

    def sent_main(self) -> None:
        store, node = self._store, self._node
        self._is_past_main = True
        self._has_written |= not store.has_transactions or self._bench.is_increment
        self._note_commit()
        if self._bench.is_staged and node.is_stored and not (self._shortcut or self._bench.is_increment):
            # dbt would set them only after the post-hooks.
            with contextlib.suppress(GovError):
                store.add_tags(self._live, declared_tags(node) if node.persists_column_docs else {})
        if self._refused_copy and not store.has_transactions:
            self._gate.add_findings([_not_copied(node, self._refused_copy)])

    def starting_post_hooks(self) -> None:
        self._has_written = True
        # A post-hook may commit.
        if self._unmarked_copy:
            self._store.mark(self._unmarked_copy)
            self._unmarked_copy = None
        self._carry_if_commit_is_near()
        self._note_commit()

    def _carry_if_commit_is_near(self) -> None:
        if self._carrier and self._is_carrying and (self._plan.hooks_commit or self._carrier.is_outside_transaction):
            self._carry()
            if self._carrier.is_outside_transaction:
                self._carrier.end_transaction()

    def committing(self, commit: Callable[[], Any]) -> None:
        """The gate's checks read the table before anybody else can, grants and all."""
        if self._store.has_transactions and not self.is_in_hook:
            self._note_commit()
            self._carry()
            if self._carrier:
                self._carrier.mark_policies_of_hooks()
            if self._is_last and not self.is_live:
                self._gate.check_table(self._node.id)
                self._dbt.raise_if_held(Phase.PUBLISHED)
                self.is_checked = all(hook.in_transaction for hook in self._node.hooks if hook.when == "post")
        commit()
        self.is_live |= self._has_written

    def _carry(self) -> None:
        if self._carrier and self._is_carrying:
            self._is_carrying = False
            losses, self.has_kept_version = self._carrier.finish(self._backup, self._version)
            self._refuse_lost(losses.policies)
            self._gate.losing_views(self._node.id, losses.views)
            self._dbt.raise_if_held(Phase.PUBLISHED)
            self._dropped_views = [*(view.relation for view in losses.views), *losses.remade]

    def _refuse_lost(self, policies: Sequence[str]) -> None:
        if policies:
            self._gate.add_findings(_lost_policy(self._node, policy) for policy in policies)
            self._dbt.raise_if_held(Phase.PUBLISHED)

    def _note_commit(self) -> None:
        self.is_live = self.is_live or (self._has_written and not self._store.is_in_transaction)


def _lost_policy(node: Node, policy: str) -> Finding:
    message = f"A rebuild of {node.label} would drop {policy}."
    remedy = "create it in a post-hook of the model. If it is no longer wanted, drop it in the warehouse first."
    return finding("lost-row-policy", node.id, message, remedy, related=policy)


def _repaired(node: Node, column: str) -> Finding:
    message = f"{node.label}.{column} lost its tag when the tested table was copied, and it was put back."
    remedy = "run `gov doctor`: the column was unprotected for a moment."
    return finding("repaired-policy-tag", node.id, message, remedy, severity="warn", column=column)


def _not_copied(node: Node, cause: str) -> Finding:
    message = (
        f"{node.label} has passed its tests, and could not be copied into place: {cause.rstrip('.')}. dbt has made it "
        "with its own statement, so any tags and policies were set a moment after its rows."
    )
    remedy = "give dbt's account the permissions in docs/publishing.md. `gov doctor` tries them."
    if cause == _POLICY_USES_NAME:
        remedy = "use `this` only as a whole in that hook, and write out the policy's name."
    return finding("built-in-place", node.id, message, remedy, severity="warn", related="copy")
