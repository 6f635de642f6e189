"""Publishing on DuckDB. Only one process has the database open, so a run never has to wait for its turn."""

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

import duckdb

from gov_assets.model.errors import GovError
from gov_assets.model.project import Relation
from gov_assets.warehouses.candidates import KeptTable, Listed
from gov_assets.warehouses.duckdb.tables import cause_of
from gov_assets.warehouses.names import literal, quoted
from gov_assets.warehouses.store import Standing, Store, Turn

_KEPT = """
select database_name, schema_name, table_name, false, comment from duckdb_tables() where schema_name like '%candidate'
union all
select database_name, schema_name, view_name, true, comment from duckdb_views() where schema_name like '%candidate'
"""
_UP_TO_BRACKET = re.compile(r'^(?:"[^"]*"|[^("])*')
# DuckDB does not tell a table's size.
_BYTES_PER_VALUE = 8


class DuckDbStore(Store):
    has_transactions = True
    row_id = "rowid"

    def __init__(self, connection: Callable[[], Any]) -> None:
        """It gives dbt's connection of the calling thread, whose `transaction_open` has to stay true to the facts."""
        self._connection = connection

    def rows(self, sql: str) -> list[Any]:
        try:
            cursor = self._connection().handle.cursor()
            cursor.execute(sql)
            return list(cursor.fetchall())
        except duckdb.Error as error:
            raise GovError(cause_of(error)) from None

    @property
    def is_in_transaction(self) -> bool:
        """Asks DuckDB, since dbt does not notice a hook's `commit`. Outside a transaction, the two ids differ."""
        if not self._connection().transaction_open:
            return False
        with contextlib.suppress(GovError):
            return self.rows("select txid_current()") == self.rows("select txid_current()")
        return True

    def begin(self) -> None:
        if not self._connection().transaction_open:
            self.rows("begin")
            self._connection().transaction_open = True

    def commit(self) -> None:
        if self._connection().transaction_open:
            # Committing an aborted transaction rolls it back without an error.
            self.rows("select 1")
            self.rows("commit")
            self._connection().transaction_open = False

    def rollback(self) -> None:
        # A hook may have begun or ended one behind dbt's back.
        with contextlib.suppress(GovError):
            self.rows("rollback")
        self._connection().transaction_open = False

    def begin_read_only(self) -> None:
        self.rollback()
        self.rows("begin transaction read only")
        self._connection().transaction_open = True

    def prepare(self, candidates: Relation, live: Relation) -> str | None:
        types = {name.lower(): kind for name, kind in self.rows("select database_name, type from duckdb_databases()")}
        if (kind := types.get(candidates.database.lower(), "duckdb")) != "duckdb":
            return f"its database is of the type {kind}"
        self.rows(f"create schema if not exists {quoted(candidates)}")
        self.commit()
        return None

    def listing(self, schemas: Set[Relation]) -> list[Listed]:
        return [Listed(Relation(*names), is_view, comment) for *names, is_view, comment in self.rows(_KEPT)]

    def look(self, table: Relation) -> Standing | None:
        found = self.rows(f"select estimated_size * column_count, sql from duckdb_tables() where {_named(table)}")
        if not found:
            return None
        rows, size = self.count(table), int(found[0][0] or 0) * _BYTES_PER_VALUE
        obstacle = "it has a generated column" if " GENERATED ALWAYS AS(" in found[0][1] else None
        return Standing("table", rows, size=size, obstacle=obstacle)

    def take_turn(self, live: Relation) -> Turn:
        return Turn(True, self.look(live))

    def columns(self, table: Relation) -> Mapping[str, str]:
        return {name: kind for name, kind, *_ in self.rows(f"describe {quoted(table)}")}

    def fold_column(self, name: str) -> str:
        return name.lower()

    def _defaults(self, table: Relation) -> dict[str, str]:
        return {row[0]: row[4] for row in self.rows(f"describe {quoted(table)}") if row[4] is not None}

    def generated_by_sequence(self, table: Relation) -> Sequence[str]:
        return [name for name, default in self._defaults(table).items() if "nextval" in default.lower()]

    def copy(self, table: Relation, standing: Standing, to: Relation, where: Sequence[str] = ("true",)) -> None:
        rows = " union all ".join(f"select * from {quoted(table)} as live where {condition}" for condition in where)
        self.rows(f"create table {quoted(to)} as {rows}")
        for name, default in self._defaults(table).items():
            if "nextval" not in default.lower():
                self.rows(f"alter table {quoted(to)} alter {quoted([name])} set default {default}")

    def definition(self, table: Relation) -> tuple[tuple[str, str], ...]:
        """The statements that make the table anew, with its constraints, comments and indexes.

        A version is a plain copy, since a foreign key on it would keep dbt from replacing the table that it points at.
        """
        found, named = [], _named(table)
        for sql, comment in self.rows(f"select sql, comment from duckdb_tables() where {named}"):
            found.append(("create table ", _UP_TO_BRACKET.sub("", sql)))
            found += [("comment on table ", f" is {literal(comment)}")] if comment is not None else []
        for name, comment in self.rows(f"select column_name, comment from duckdb_columns() where {named}"):
            found += [("comment on column ", f".{quoted([name])} is {literal(comment)}")] if comment is not None else []
        for name, is_unique, sql in self.rows(f"select index_name, is_unique, sql from duckdb_indexes() where {named}"):
            found.append((f"create {'unique ' * is_unique}index {quoted([name])} on ", _UP_TO_BRACKET.sub("", sql)))
        return tuple(found)

    def restore(self, version: KeptTable, live: Relation, replaced: KeptTable) -> None:
        """Where the columns and constraints are the same, the table stays, with its indexes and comments."""
        name, rows = quoted(live), f"select * from {quoted(version.relation)}"
        is_alike = list(self.columns(live).items()) == list(self.columns(version.relation).items())
        is_alike &= version.mark.definition[:1] in ((), replaced.mark.definition[:1])
        self.begin()
        self.rows(f"create table {quoted(replaced.relation)} as select * from {name}")
        self.mark(replaced)
        if is_alike:
            steps = [f"delete from {name}", f"insert into {name} {rows}"]
        elif made := [f"{before}{name}{after}" for before, after in version.mark.definition]:
            steps = [f"drop table {name}", made[0], f"insert into {name} {rows}", *made[1:]]
        else:
            steps = [f"create or replace table {name} as {rows}"]
        for step in steps:
            self.rows(step)
        self.drop(version)


def _named(table: Relation) -> str:
    names = zip(("database_name", "schema_name", "table_name"), table, strict=True)
    return " and ".join(f"lower({column}) = lower({literal(name)})" for column, name in names if name)
