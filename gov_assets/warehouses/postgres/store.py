"""Publishing on PostgreSQL. A staged table moves into the live schema, so its rows are written once."""

import hashlib
import secrets
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

from gov_assets.model.errors import GovError
from gov_assets.model.project import Relation
from gov_assets.model.wording import few
from gov_assets.warehouses.candidates import KeptTable, Listed, Mark, candidate_of
from gov_assets.warehouses.names import literal, quoted
from gov_assets.warehouses.postgres import dependents
from gov_assets.warehouses.postgres.carrier import PostgresCarrier
from gov_assets.warehouses.postgres.connection import Connection, for_each, oid_of
from gov_assets.warehouses.postgres.dependents import GRANTEE, moving
from gov_assets.warehouses.store import Carrier, Settings, Standing, Store, Turn
from gov_assets.warehouses.strategy import Strategy

_TYPES = {"r": "table", "p": "table", "v": "view", "m": "materialized_view"}
# It takes no lock, so the size is that of the last ANALYZE, or else follows from the number of rows.
_RELATIONS = """
select current_database()::text, nspname::text, relname::text, relkind::text, obj_description(c.oid, 'pg_class'),
  pg_stat_get_live_tuples(c.oid),
  greatest(relpages * 8192::bigint, pg_stat_get_live_tuples(c.oid) * (24 + 8 * relnatts)),
  case when relforcerowsecurity then 'it has forced row security'
    when relhasrules and relkind <> 'v' or exists (select from pg_trigger where tgrelid = c.oid and not tgisinternal)
    then 'it has a trigger or a rule'
    when exists (select from pg_constraint where (conrelid, confrelid) = (c.oid, c.oid)
      and concat(confdeltype, confupdtype) ~ '[cnd]') then 'it has a foreign key to itself that changes rows' end,
  c.oid::text
from pg_class c join pg_namespace n on n.oid = relnamespace where relkind in ('r', 'p', 'v', 'm')
"""
# A partitioned table has no rows or pages of its own.
_OF_PARTITIONS = """
select coalesce(sum(live_rows), 0)::bigint, coalesce(sum(size), 0)::bigint
from ({} and c.oid in (select relid from pg_partition_tree({}) where isleaf)) parts (a, b, c, d, e, live_rows, size)
"""
_COLUMNS = """
select attname::text, format_type(atttypid, atttypmod), attgenerated <> '',
  attidentity <> '' or coalesce(pg_get_expr(adbin, adrelid), '') like '%nextval(%'
from pg_attribute left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
where attrelid = {} and attnum > 0 and not attisdropped order by attnum
"""


class PostgresStore(Store):
    has_transactions = True
    row_id = "ctid"
    without_versions = (
        "PostgreSQL keeps no version of a seed, or of a table with a foreign key or a materialized view on it."
    )

    def __init__(self, connection: Callable[[], Any]) -> None:
        self._connection = Connection(connection)
        # Sent with the next statement or the commit, which saves a round trip each.
        self._waiting: list[str] = []

    def rows(self, sql: str) -> list[Any]:
        waiting, self._waiting = self._waiting, []
        return self._connection.rows("; ".join([*waiting, sql]))

    @property
    def is_in_transaction(self) -> bool:
        return self._connection.is_in_transaction

    def strategy(self, settings: Settings) -> Strategy:
        """Here a batch is merged by its key."""
        is_batched = settings.get("incremental_strategy") == "microbatch"
        keys = ("unique_key", "predicates", "incremental_predicates")
        return super().strategy({key: settings.get(key) for key in keys} if is_batched else settings)

    def may_lack_key(self, error: str) -> bool:
        """A query that groups by a table's key may select all its other columns."""
        return "must appear in the GROUP BY clause" in error

    def commit(self) -> None:
        if self._waiting:
            self.rows("select")
        self._connection.commit()

    def rollback(self) -> None:
        self._waiting = []
        self._connection.rollback()

    def begin_read_only(self) -> None:
        try:
            self.commit()
        except GovError:
            self.rollback()
        self._connection.rows_in_transaction("set transaction read only")

    def prepare(self, candidates: Relation, live: Relation) -> str | None:
        name, text = quoted([candidates.schema]), literal(candidates.schema)
        usable = "has_schema_privilege(oid, 'create') and has_schema_privilege(oid, 'usage')"
        if found := self.rows(f"select {usable} from pg_namespace where nspname = {text}"):
            return None if found[0][0] else f"dbt's role may not create tables in the schema {candidates.schema}"
        closing = for_each(f"""
            select distinct format('revoke all on schema %I from %s', nspname, {GRANTEE})
            from pg_namespace, aclexplode(nspacl) acl where nspname = {text} and acl.grantee <> nspowner""")
        # Two runs that create one schema conflict, even with IF NOT EXISTS.
        locking = f"select pg_advisory_xact_lock({_lock_key(name)})"
        cause = self._connection.attempt(f"{locking}; create schema if not exists {name}; {closing}")
        self.commit()
        return cause and f"the schema {candidates.schema} could not be created: {cause}"

    def listing(self, schemas: Set[Relation]) -> list[Listed]:
        return _listed(self.rows(f"{_RELATIONS} and nspname like '%candidate' and pg_has_role(relowner, 'usage')"))

    def look(self, table: Relation) -> Standing | None:
        return self._standing(self.rows(f"{_RELATIONS} and c.oid = {oid_of(table)}"))

    def _standing(self, found: Sequence[Any]) -> Standing | None:
        if not found:
            return None
        *_, kind, _, rows, size, obstacle, oid = found[0]
        if kind == "p":
            ((rows, size),) = self.rows(_OF_PARTITIONS.format(_RELATIONS, oid))
        return Standing(_TYPES[kind], rows, True, size, obstacle, identity=oid)

    def mark_of(self, kept: KeptTable) -> Mark:
        found = _listed(self.rows(f"{_RELATIONS} and c.oid = {oid_of(kept.relation)}"))
        return (found[0].mark if found else None) or kept.mark

    def take_turn(self, live: Relation) -> Turn:
        """Locks the model against other runs. Not behind a pooler, where the lock would outlast the run."""
        is_direct = f"pg_backend_pid() = {self._connection.process_id}"
        # A limit that the role has for its queries is not meant for this wait.
        locking = f"""set local lock_timeout = 0; set local statement_timeout = 0;
            select pg_advisory_lock({_lock_key(quoted(live[1:]))}) where {is_direct}"""
        schema, candidates = literal(live.schema), literal(candidate_of(live).schema)
        wanted = f"nspname = {candidates} or nspname = {schema} and relname = {literal(live.table)}"
        query = f"select {is_direct}, found.* from (select) one left join ({_RELATIONS} and ({wanted})) found on true"
        answer = self.rows(f"{locking}; {query}")
        found = [row[1:] for row in answer if row[1]]
        own, others = ([row for row in found if (row[1] == live.schema) is is_own] for is_own in (True, False))
        return Turn(answer[0][0], self._standing(own), _listed(others))

    def columns(self, table: Relation) -> Mapping[str, str]:
        return {name: kind for name, kind, *_ in self.rows(_COLUMNS.format(oid_of(table)))}

    def generated_by_sequence(self, table: Relation) -> Sequence[str]:
        return [name for name, *_, is_counted in self.rows(_COLUMNS.format(oid_of(table))) if is_counted]

    def close_off(self, table: Relation) -> None:
        self._waiting.append(dependents.revoking_all(table))

    def copy(self, table: Relation, standing: Standing, to: Relation, where: Sequence[str] = ("true",)) -> None:
        stored = (name for name, _, is_generated, _ in self.rows(_COLUMNS.format(oid_of(table))) if not is_generated)
        columns, source, name = ", ".join(quoted([column]) for column in stored), quoted(table[1:]), quoted(to[1:])
        inserting = f"insert into {name} ({columns}) overriding system value select {columns} from {source} as live"
        steps = [f"create unlogged table {name} (like {source} including all)", dependents.revoking_all(to)]
        self.rows("; ".join([*steps, *(f"{inserting} where {condition}" for condition in where), f"analyze {name}"]))

    def create_view(self, view: KeptTable, query: str) -> None:
        self._waiting += [f"create view {quoted(view.relation[1:])} as {query}", self._marking(view)]
        self.close_off(view.relation)

    def drop(self, *tables: Listed | KeptTable) -> None:
        """What somebody has built on a rejected table goes with it."""
        names = ((table.is_view, quoted(table.relation[1:])) for table in tables)
        if statements := [f"drop {'view' if is_view else 'table'} if exists {name} cascade" for is_view, name in names]:
            self.rows("; ".join(statements))

    def can_put_in_place(self, live: Relation, settings: Settings, has_constraints: bool) -> bool:
        return not (has_constraints or settings.get("sql_header"))

    def put_in_place(self, staged: Relation, standing: Standing, to: Relation, settings: Settings) -> Sequence[str]:
        steps = f"{moving(staged, to)}; {dependents.granting_defaults(to)}"
        if not self._connection.begins_by_itself:
            self.rows(steps)
            self._connection.expect_commit()
        elif cause := self._connection.attempt(steps):
            raise GovError(cause)
        return ()

    def carrier(self, live: Relation, hook_policies: Set[str], hook_views: Sequence[Sequence[str]]) -> Carrier:
        return PostgresCarrier(self._connection, live, hook_policies, hook_views)

    def restore(self, version: KeptTable, live: Relation, replaced: KeptTable) -> None:
        carrier, backup = self.carrier(live, set(), ()), live._replace(table=f"gov_old_{secrets.token_hex(6)}")
        carrier.before_rename()
        steps = (moving(live, backup), moving(version.relation, live), dependents.taking_over(backup, live))
        self.rows("; ".join(steps))
        losses, is_kept = carrier.finish(backup, replaced)
        if lost := [*losses.policies, *(f"the view {'.'.join(view.relation[1:])}" for view in losses.views)]:
            raise GovError(f"it would drop {few(lost)}. Drop that first, and make it again afterwards")
        if not is_kept:
            raise GovError("the live table could not be kept, because a foreign key or another object depends on it")
        for name, earlier in version.mark.renamed:
            # It fails only if something else has taken that name, or the index has gone.
            self._connection.attempt(f"alter table {quoted([live.schema, name])} rename to {quoted([earlier])}")


def _listed(found: Sequence[Any]) -> list[Listed]:
    return [Listed(Relation(*row[:3]), row[3] == "v", row[4]) for row in found]


def _lock_key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])
