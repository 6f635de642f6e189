"""Publishing on PostgreSQL. The new table is uncommitted while it is tested, so a kill leaves nothing behind."""

import contextlib
import hashlib
import random
import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from typing import Any

import psycopg2
from psycopg2.extensions import STATUS_READY, TRANSACTION_STATUS_IDLE, TRANSACTION_STATUS_INERROR

from gov_assets.model.errors import GovError
from gov_assets.model.project import Relation
from gov_assets.model.readers import DependentView
from gov_assets.warehouses.candidates import KeptTable, candidate_of, kept_among
from gov_assets.warehouses.names import quoted
from gov_assets.warehouses.postgres import dependents
from gov_assets.warehouses.postgres.dependents import GRANTEE, Dependent, for_each
from gov_assets.warehouses.transaction import Losses, SavedRows, Transaction, Turn, literal

# Every new reader queues behind a swap that waits for a long one. So the swap gives up soon, and tries again.
_FIRST_LOCK_TIMEOUT_MS = 200
# The timeout grows by that much in this time, so that a table that is never idle is published in the end.
_SECONDS_PER_STEP = 30
_TYPES = {"r": "table", "p": "table", "v": "view", "m": "materialized_view"}
_RELATIONS = """
select current_database()::text, nspname::text, relname::text, relkind::text, obj_description(c.oid, 'pg_class')
from pg_class c join pg_namespace n on n.oid = relnamespace where relkind in ('r', 'p', 'v', 'm')
"""
_WRITTEN = """
select relation from pg_locks
where pid = pg_backend_pid() and locktype = 'relation' and mode not in ('AccessShareLock', 'RowShareLock')
"""


class _LockTimeoutError(GovError):
    pass


class PostgresTransaction(Transaction):
    renaming_blocks_readers = True
    has_savepoints = True

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self._has_begun = False
        self._old: list[Dependent] = []
        self._is_noted = self._is_replaced = False
        self._lost_views: list[DependentView] = []

    @property
    def _status(self) -> int:
        return int(self._connection.handle.get_transaction_status())

    @contextlib.contextmanager
    def _cursor(self) -> Iterator[Any]:
        try:
            yield self._connection.handle.cursor()
        except psycopg2.Error as error:
            # The lines after the first quote the statement, or rows.
            cause = error.diag.message_primary or " ".join(str(error).split())
            raise (_LockTimeoutError if error.pgcode == "55P03" else GovError)(cause) from None

    def rows(self, sql: str) -> list[Any]:
        with self._cursor() as cursor:
            cursor.execute(sql)
            return list(cursor.fetchall()) if cursor.description else []

    def _opening(self, mode: str = "") -> str:
        """What the next statement has to start with, so that it runs in a transaction."""
        handle = self._connection.handle
        if not self._has_begun and self._connection.credentials.role and not self._connection.transaction_open:
            # dbt's SET ROLE is not committed yet, and a rollback would undo it.
            handle.commit()
        self._has_begun = self._connection.transaction_open = True
        # psycopg2 sends BEGIN itself, but not once a statement has ended the transaction behind its back.
        if self._status == TRANSACTION_STATUS_IDLE and (handle.autocommit or handle.status != STATUS_READY):
            return f"begin {mode};"
        return f"set transaction {mode};" if mode else ""

    def begin(self) -> None:
        if opening := self._opening():
            self.rows(opening)

    def commit(self) -> None:
        if self._status == TRANSACTION_STATUS_INERROR:
            raise GovError("a statement has failed, which has ended the transaction")
        self._end("commit")

    def rollback(self) -> None:
        self._end("rollback")

    def _end(self, command: str) -> None:
        self._connection.transaction_open = False
        if self._status != TRANSACTION_STATUS_IDLE:
            self.rows(command)

    def begin_read_only(self) -> None:
        self._end("rollback" if self._status == TRANSACTION_STATUS_INERROR else "commit")
        self.rows(self._opening("read only"))

    def _attempt(self, sql: str) -> str | None:
        """Runs it, or undoes all of it and returns the cause."""
        try:
            self.rows(f"savepoint gov_attempt; {sql}; release gov_attempt")
        except _LockTimeoutError:
            raise
        except GovError as error:
            self.rows("rollback to gov_attempt; release gov_attempt")
            return str(error)
        return None

    def obstacles(self, schemas: set[Relation]) -> dict[Relation, str]:
        query = "select nspname::text, has_schema_privilege(oid, 'create') and has_schema_privilege(oid, 'usage')"
        usable, found = dict(self.rows(f"{self._opening()} {query} from pg_namespace")), {}
        for schema in sorted(schemas):
            name = quoted([schema.schema])
            if usable.get(schema.schema) is False:
                found[schema] = f"dbt's role may not create tables in the schema {schema.schema}"
            elif schema.schema not in usable:
                closing = for_each(f"""
                    select distinct format('revoke all on schema %I from %s', nspname, {GRANTEE})
                    from pg_namespace, aclexplode(nspacl) acl
                    where nspname = {literal(schema.schema)} and acl.grantee <> nspowner""")
                # Two runs that create one schema conflict, even with IF NOT EXISTS.
                if cause := self._attempt(f"{_lock(name)}; create schema if not exists {name}; {closing}"):
                    found[schema] = f"the schema {schema.schema} could not be created: {cause}"
        self.commit()
        return found

    def kept_tables(self) -> list[KeptTable]:
        return _kept(self.rows(f"{_RELATIONS} and nspname like '%candidate' and pg_has_role(relowner, 'usage')"))

    def take_turn(self, live: Relation) -> Turn:
        schema, table, candidates = literal(live.schema), literal(live.table), literal(candidate_of(live).schema)
        wanted = f"(nspname = {candidates} or nspname = {schema} and relname = {table})"
        found = self.rows(f"{self._opening()} {_lock(quoted(live[1:]))}; {_RELATIONS} and {wanted}")
        live_type = next((_TYPES[kind] for _, name, _, kind, _ in found if name == live.schema), None)
        return Turn(live_type, _kept([row for row in found if row[1] != live.schema]))

    def has_written(self, live: Relation) -> bool:
        is_open = self._status != TRANSACTION_STATUS_IDLE
        return is_open and bool(self.rows(f"{_WRITTEN} and relation = {_oid(live)}"))

    def may_call_change(self, sql: str, live: Relation) -> bool:
        if live.table.lower() in sql.lower():
            return True
        called = ", ".join(literal(word) for word in re.findall(r"\w+", sql.lower()))
        names_table = (
            f"strpos(lower(prosrc || coalesce(to_jsonb(p) ->> 'prosqlbody', '')), {literal(live.table.lower())})"
        )
        return bool(self.rows(f"select 1 from pg_proc p where lower(proname) in ({called}) and {names_table} > 0"))

    def row_changes(self, live: Relation) -> object:
        counts = (f"pg_stat_get_xact_tuples_{how}({_oid(live)})" for how in ("inserted", "updated", "deleted"))
        return self.rows(f"select pg_relation_filenode({_oid(live)}), {', '.join(counts)}")

    def start_tests(self) -> None:
        self.rows("savepoint gov_test")

    def end_test(self, keeps_writes: bool) -> bool:
        # Rolling back also gives up the locks that the test has taken on other tables.
        keeps_writes = keeps_writes and self._status != TRANSACTION_STATUS_INERROR
        self.rows("release gov_test; savepoint gov_test" if keeps_writes else "rollback to gov_test")
        return True

    def move(self, table: Relation, to: Relation) -> None:
        self.rows(_moving(table, to))

    def swap(self, new: Relation, live: Relation) -> None:
        started, noted = time.monotonic(), list(self._old)
        while True:
            timeout = int(_FIRST_LOCK_TIMEOUT_MS * (1 + (time.monotonic() - started) / _SECONDS_PER_STEP))
            try:
                self._swap(new, live, f"savepoint gov_swap; set local lock_timeout = {timeout};")
                self._is_replaced = True
                return
            except _LockTimeoutError:
                self.rows("rollback to gov_swap; release gov_swap")
                self._old, self._lost_views = list(noted), []
                time.sleep(random.uniform(0.5, 1.5) * timeout / 1000)

    def _swap(self, new: Relation, live: Relation, start: str) -> None:
        # The definitions are read under the lock, or the view that another run has just replaced would come back.
        direct = dependents.read(lambda sql: self.rows(f"{start} {dependents.locking(live)}; {sql}"), live, True)
        old = live._replace(table=f"gov_old_{random.getrandbits(48):x}")
        # The new table's indexes and sequences may have the same names as those of the old one.
        clearing = for_each(f"""
            select format('alter table %s rename to %I', oid::regclass, 'gov_old_' || oid) from pg_class
            where oid in (select indexrelid from pg_index where indrelid = {_oid(live)}) or relkind = 'S'
              and oid in (select objid from pg_depend where refobjid = {_oid(live)} and deptype in ('a', 'i'))""")
        exchanging = f"{clearing}; {_moving(live, old)}; {_moving(new, live)}"
        dropping, end = _dropping(old), "set local lock_timeout to default; release gov_swap"
        views = [each for each in direct if each.is_view]
        self._remember([each for each in direct if not each.is_view])
        if not views:
            self.rows(f"{exchanging}; {dropping}; {end}")
            return
        pointing = "; ".join(view.statements[0] for view in views)
        if any(view.kind == "m" for view in views) or self._attempt(f"{exchanging}; {pointing}; {dropping}"):
            # Some view cannot simply follow, and takes the views on it along when it is dropped.
            self._remember(dependents.read(self.rows, live))
            self.rows(exchanging)
            for view in (view for view in views if view.kind == "v"):
                self._attempt(view.statements[0])
            self.rows(dropping)
            self._recreate_views(live)
        else:
            self._remember(views)
        self.rows(end)

    def _remember(self, found: Sequence[Dependent]) -> None:
        known = {(each.oid, *each.statements) for each in self._old}
        self._old += [each for each in found if (each.oid, *each.statements) not in known]

    def note_dependents(self, live: Relation) -> None:
        if not self._is_noted:
            self._is_noted = True
            self._remember(dependents.read(self.rows, live))

    def dependent_names(self, live: Relation) -> set[str]:
        return {each.table for each in dependents.read(self.rows, live) if each.is_view}

    def forget_view(self, name: Sequence[str]) -> None:
        for view in [each for each in self._old if each.is_view and [each.schema, each.table][-len(name) :] == name]:
            self._old.remove(view)
            self.drop(Relation("", view.schema, view.table))

    def _missing(self, candidates: Sequence[Dependent], query: str) -> list[Dependent]:
        oids = ", ".join(str(each.oid) for each in candidates)
        standing = {oid for (oid,) in self.rows(f"{query} where oid in ({oids})")} if candidates else set()
        return sorted((each for each in candidates if each.oid not in standing), key=lambda each: each.position)

    def _recreate_views(self, live: Relation) -> None:
        for view in self._missing([each for each in self._old if each.is_view], "select oid from pg_class"):
            create, *others = view.statements
            closing = dependents.revoking_all(Relation("", view.schema, view.table))
            # Filling a materialized view may take hours, for which every reader would wait.
            why = "it is materialized" if view.kind == "m" else self._attempt("; ".join([create, closing, *others]))
            self._lost_views += [view.as_lost(live, why)] if why else []

    def carry_over(self, live: Relation, hooks_name_policies: bool) -> Losses:
        if self._is_noted:
            self._old = [each for each in self._old if each.statements[0] not in _definitions(self._lost_views)]
            self._recreate_views(live)
        policies = [each for each in self._old if each.kind.startswith("policy ")]
        missing, lost = self._missing(policies, "select oid from pg_policy"), []
        listing = f"select oid, 'policy ' || polname from pg_policy where polrelid = {_oid(live)}"
        standing = dict(self.rows(listing)) if missing or hooks_name_policies else {}
        created = standing.keys() - {policy.oid for policy in policies} if self._is_replaced or self._is_noted else ()
        for policy in (each for each in missing if not (each.is_direct and each.kind in standing.values())):
            name = f"the {policy.kind} on {policy.schema}.{policy.table}"
            if policy.is_direct and created:
                # Policies widen each other, so one that the hooks do not know cannot be added to theirs.
                lost += [] if policy.is_made_by_hook else [f"{name}, which its hooks do not create"]
            elif cause := self._attempt("; ".join(policy.statements)):
                lost.append(f"{name}, which cannot be made again: {cause}")
        for switch in (each for each in self._old if each.kind == "switch" and (self._is_replaced or missing)):
            lost += [f"row level security: {cause}"] if (cause := self._attempt(switch.statements[0])) else []
        if standing:
            self._mark_new_policies(live, standing.keys())
        return Losses(self._lost_views, lost)

    def _mark_new_policies(self, live: Relation, oids: Any) -> None:
        """So that a later build can tell a policy that the hooks no longer create from one that was set by hand."""
        # A row that this transaction has written is not older than the transaction.
        self.rows(
            for_each(f"""
                select format('comment on policy %I on %s is %L', polname, polrelid::regclass,
                  {literal(dependents.MADE_BY_HOOK)})
                from pg_policy where oid in ({", ".join(map(str, oids))}) and obj_description(oid, 'pg_policy') is null
                  and age(xmin) <= 0""")
        )

    def keep_as_it_is(self, table: Relation, kept: KeptTable) -> bool:
        others = f"""
            select 1 from pg_class where oid in ({_WRITTEN}) and oid <> {_oid(table)}
              and relkind in ('r', 'p', 'v', 'm', 'f') and relnamespace <> 'pg_catalog'::regnamespace"""
        if self._is_replaced or self.rows(others):
            return False
        with self.keeping(kept):
            self.rows(_moving(table, kept.relation) or "select")
            # A foreign key would keep rows from being deleted in the table that it points at.
            keys = f"from pg_constraint where conrelid = {_oid(kept.relation)} and contype = 'f'"
            self.rows(
                for_each(f"select format('alter table %s drop constraint %I', conrelid::regclass, conname) {keys}")
            )
        return True

    @contextlib.contextmanager
    def saved_rows(self, query: str) -> Iterator[SavedRows]:
        with tempfile.TemporaryFile() as file:
            with self._cursor() as cursor:
                cursor.execute(f"select * from ({query}) q limit 0")
                described = cursor.description
                cursor.copy_expert(f"copy ({query}) to stdout", file)
            (types,) = self.rows("select " + ", ".join(f"format_type({c.type_code}, -1)" for c in described))

            def insert_into(table: Relation) -> None:
                file.seek(0)
                with self._cursor() as cursor:
                    cursor.copy_expert(f"copy {quoted(table[1:])} from stdin", file)

            columns = ", ".join(f"{quoted([c.name])} {kind}" for c, kind in zip(described, types, strict=True))
            yield SavedRows(f"({columns})", insert_into)

    def drop(self, relation: Relation) -> None:
        self.rows(_dropping(relation))

    @contextlib.contextmanager
    def keeping(self, kept: KeptTable) -> Iterator[None]:
        self.begin()
        yield
        self.mark(kept)
        self.rows(dependents.revoking_all(kept.relation))
        self.commit()


def _definitions(views: Sequence[DependentView]) -> set[str]:
    return {view.definition for view in views}


def _kept(found: Sequence[Any]) -> list[KeptTable]:
    return kept_among([(*names, kind == "v", comment) for *names, kind, comment in found])


def _oid(table: Relation) -> str:
    return f"to_regclass({literal(quoted(table[1:]))})"


def _lock(name: str) -> str:
    """It lasts as long as the transaction, so a killed run gives it up, and a connection pool does not keep it."""
    return f"select pg_advisory_xact_lock({int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])})"


def _moving(table: Relation, to: Relation) -> str:
    """A name that ends in `__dbt_tmp` is free in both schemas, and the model's own name may be taken in the first."""
    steps = [f"alter table {quoted(table[1:])} set schema {quoted([to.schema])}"] if table.schema != to.schema else []
    if table.table != to.table:
        steps.append(f"alter table {quoted([to.schema, table.table])} rename to {quoted([to.table])}")
    return "; ".join(steps)


def _dropping(relation: Relation) -> str:
    kind = "case relkind when 'v' then 'view' when 'm' then 'materialized view' else 'table' end"
    found = f"from pg_class where oid = {_oid(relation)}"
    return for_each(f"select format('drop %s %s cascade', {kind}, oid::regclass) {found}")
