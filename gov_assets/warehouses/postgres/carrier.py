"""Points the views on a table at its successor, and gives that the old one's row security, before dbt commits."""

import random
import time
from collections.abc import Sequence, Set

from gov_assets.model.project import Relation
from gov_assets.model.readers import DependentView
from gov_assets.warehouses.candidates import KeptTable
from gov_assets.warehouses.names import literal
from gov_assets.warehouses.postgres import dependents
from gov_assets.warehouses.postgres.connection import Connection, LockError, for_each, oid_of
from gov_assets.warehouses.postgres.dependents import Dependent
from gov_assets.warehouses.store import Losses

# Every new reader queues behind a wait for a long one. So the first waits are short, and later ones are dbt's own.
_SHORT_WAIT_MS = 200
_SECONDS_OF_SHORT_WAITS = 2
_MOST_DEADLOCKS = 10


class PostgresCarrier:
    def __init__(
        self, connection: Connection, live: Relation, hook_policies: Set[str], hook_views: Sequence[Sequence[str]]
    ) -> None:
        self.is_outside_transaction = False
        self._connection = connection
        self._live = live
        self._hook_policies = hook_policies
        self._hook_views = hook_views
        self._old: list[Dependent] = []
        self._lost_views: list[DependentView] = []

    def before_rename(self) -> Sequence[str]:
        self._lock_and_read(only_direct=True)
        return [f"{_called(each)}, which its hooks do not create" for each in self._old if self._is_foreign(each)]

    def before_cascade(self) -> None:
        self._lock_and_read(only_direct=False)

    def _is_foreign(self, each: Dependent) -> bool:
        """Policies widen each other, so one that the hooks do not know cannot be added to theirs."""
        return bool(self._hook_policies) and each.is_own_policy and not self._is_of_hooks(each)

    def _is_of_hooks(self, each: Dependent) -> bool:
        if each.is_view:
            return any([each.schema, each.table][-len(name) :] == list(name[-2:]) for name in self._hook_views)
        is_named = each.kind.removeprefix("policy ") in self._hook_policies
        return each.is_own_policy and bool(self._hook_policies) and (is_named or each.is_made_by_hook)

    def _lock_and_read(self, only_direct: bool) -> None:
        """The definitions are read under the lock, or a view that another run has just replaced would come back."""
        connection, started, deadlocks = self._connection, time.monotonic(), 0
        self.is_outside_transaction |= not connection.begins_by_itself
        while True:
            is_short = time.monotonic() - started < _SECONDS_OF_SHORT_WAITS
            locking = dependents.locking(self._live, _SHORT_WAIT_MS if is_short else None)
            try:
                query = f"savepoint gov_lock; {locking}; {dependents.reading(self._live, only_direct)}"
                self._remember([Dependent(*row) for row in connection.rows_in_transaction(query)])
                return
            except LockError:
                connection.rows("rollback to gov_lock; release gov_lock")
                deadlocks += not is_short
                if deadlocks > _MOST_DEADLOCKS:
                    raise
                time.sleep(random.uniform(0.5, 1.5) * _SHORT_WAIT_MS / 1000)

    def _remember(self, found: Sequence[Dependent]) -> None:
        known = {(each.oid, each.statements[0] * (each.kind == "switch")) for each in self._old}
        self._old += [each for each in found if (each.oid, each.statements[0] * (each.kind == "switch")) not in known]

    def finish(self, backup: Relation | None, version: KeptTable | None) -> tuple[Losses, bool]:
        connection, is_kept = self._connection, False
        remade = [each for each in self._old if each.is_view and self._is_of_hooks(each)]
        if backup:
            is_kept = self._leave(backup, remade, version)
        else:
            self._recreate_views()
        policies = [each for each in self._old if each.kind.startswith("policy ") and not self._is_of_hooks(each)]
        gone = self._missing([each for each in policies if not (backup and each.is_own_policy)], "pg_policy")
        due = [each for each in policies if each in gone or (backup and each.is_own_policy)]
        lost = [f"{_called(each)}, which its hooks do not create" for each in due if self._is_foreign(each)]
        for policy in (each for each in due if not self._is_foreign(each)):
            if cause := connection.attempt("; ".join(policy.statements)):
                lost.append(f"{_called(policy)}, which cannot be made again: {cause}")
        for switch in (each for each in self._old if each.kind == "switch"):
            lost += [f"row level security: {cause}"] if (cause := connection.attempt(switch.statements[0])) else []
        names = [Relation(self._live.database, each.schema, each.table) for each in remade]
        losses, self._old, self._lost_views = Losses(self._lost_views, lost, names), [], []
        return losses, is_kept

    def _leave(self, backup: Relation, remade: Sequence[Dependent], version: KeptTable | None) -> bool:
        """Takes all that can follow the new table away from the old one. Returns whether that is kept."""
        connection = self._connection
        views = [each for each in self._old if each.is_view and each not in remade]
        stuck = [
            each for each in self._old if each.kind == "m" or (each.kind.startswith("policy ") and not each.is_direct)
        ]
        pointing = [view.statements[0] for view in views if view.kind == "v"]
        if pointing and connection.attempt("; ".join(pointing)):
            stuck += [view for view in views if view.kind == "v" and connection.attempt(view.statements[0])]
        if stuck:
            # They are dropped, with the views on them, and made again. dbt would drop them a moment later.
            # Row security is known already, and under the live table's name.
            self._remember([each for each in dependents.read(connection.rows, backup) if each.kind != "switch"])
        may_keep = version is not None and all(each.kind != "m" for each in stuck)
        dropping = [each.dropping for each in (*stuck, *remade)]
        is_kept = bool(
            may_keep and version and not connection.attempt("; ".join([*dropping, _keeping(backup, version)]))
        )
        if stuck and not is_kept:
            connection.rows(dependents.dropping(backup))
        if stuck:
            self._recreate_views()
        return is_kept

    def _missing(self, candidates: Sequence[Dependent], catalog: str) -> list[Dependent]:
        oids = ", ".join(str(each.oid) for each in candidates)
        found = self._connection.rows(f"select oid from {catalog} where oid in ({oids})") if candidates else []
        return sorted((each for each in candidates if (each.oid,) not in found), key=lambda each: each.position)

    def _recreate_views(self) -> None:
        for view in self._missing([e for e in self._old if e.is_view and not self._is_of_hooks(e)], "pg_class"):
            create, *others = view.statements
            steps = "; ".join([create, dependents.revoking_all(Relation("", view.schema, view.table)), *others])
            # Filling a materialized view may take hours, for which every reader would wait.
            why = "it is materialized" if view.kind == "m" else self._connection.attempt(steps)
            self._lost_views += [view.as_lost(self._live, why)] if why else []

    def end_transaction(self) -> None:
        self._connection.rows("commit")

    def mark_policies_of_hooks(self) -> None:
        """So that a later build can tell a policy that the hooks no longer create from one that was set by hand."""
        if names := ", ".join(map(literal, sorted(self._hook_policies))):
            comment = literal(dependents.MADE_BY_HOOK)
            self._connection.rows(
                for_each(f"""
                    select format('comment on policy %I on %s is %L', polname, polrelid::regclass, {comment})
                    from pg_policy where polrelid = {oid_of(self._live)} and polname in ({names})
                      and obj_description(oid, 'pg_policy') is null""")
            )


def _called(policy: Dependent) -> str:
    return f"the {policy.kind} on {policy.schema}.{policy.table}"


def _keeping(table: Relation, version: KeptTable) -> str:
    """It fails if anything would follow the table into the candidate schema."""
    oid = oid_of(table)
    refusing = for_each(f"""
        select 'select 1 / 0' where (select relkind <> 'r' from pg_class where oid = {oid})
          or exists (select from pg_constraint where contype = 'f' and {oid} in (conrelid, confrelid))
          or exists (select from pg_inherits where {oid} in (inhrelid, inhparent))
          or exists (select from pg_publication_rel where prrelid = {oid})
          or exists (select from pg_depend where deptype = 'n' and classid <> 'pg_constraint'::regclass
            and classid <> 'pg_attrdef'::regclass
            and refobjid in ({oid}, (select reltype from pg_class where oid = {oid})))""")
    # A policy would tie the version to the tables that it reads. A rollback takes those of the live table.
    unguarding = for_each(f"""
        select format('drop policy %I on %s', polname, polrelid::regclass) from pg_policy where polrelid = {oid}
        union all select format('alter table %s no force row level security, disable row level security', {oid})""")
    # The next version's indexes and sequences will have the same names. The mark keeps them for a rollback.
    owned = f"""pg_class
        where relname <> 'gov_' || oid and (oid in (select indexrelid from pg_index where indrelid = {oid})
          or relkind = 'S'
            and oid in (select objid from pg_depend where refobjid = {oid} and deptype in ('a', 'i')))"""
    marking = for_each(f"""
        select format('comment on table %s is %L', {oid}, {literal(version.mark.as_comment().removesuffix("}"))}
          || ',"renamed":' || coalesce(json_agg(json_build_array('gov_' || oid, relname)), '[]') || '}}')
        from {owned}""")
    renaming = for_each(f"select format('alter table %s rename to %I', oid::regclass, 'gov_' || oid) from {owned}")
    moving = dependents.moving(table, version.relation)
    return "; ".join([unguarding, refusing, marking, renaming, dependents.revoking_all(table), moving])
