"""Publishing on DuckDB. Readers of the last commit are never blocked, so dbt's own transaction is simply kept open."""

import contextlib
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb

from gov_assets.model.errors import GovError
from gov_assets.model.project import Relation
from gov_assets.warehouses.candidates import KeptTable, kept_among
from gov_assets.warehouses.duckdb.tables import cause_of
from gov_assets.warehouses.names import quoted
from gov_assets.warehouses.transaction import SavedRows, Transaction, literal

_KEPT = """
select database_name, schema_name, table_name, false, comment from duckdb_tables() where schema_name like '%candidate'
union all
select database_name, schema_name, view_name, true, comment from duckdb_views() where schema_name like '%candidate'
"""
# Two transactions that create one schema conflict, even with IF NOT EXISTS.
_creating_schema = threading.Lock()


class DuckDbTransaction(Transaction):
    python_writes_outside = True

    def rows(self, sql: str) -> list[Any]:
        try:
            cursor = self._connection.handle.cursor()
            cursor.execute(sql)
            return list(cursor.fetchall())
        except duckdb.Error as error:
            raise GovError(cause_of(error)) from None

    def begin(self) -> None:
        if not self._connection.transaction_open:
            self.rows("begin")
            self._connection.transaction_open = True

    def commit(self) -> None:
        if self._connection.transaction_open:
            # Committing an aborted transaction rolls it back without an error.
            self.rows("select 1")
            self._connection.transaction_open = False
            self.rows("commit")

    def rollback(self) -> None:
        if self._connection.transaction_open:
            self._connection.transaction_open = False
            self.rows("rollback")

    def begin_read_only(self) -> None:
        with contextlib.suppress(GovError):
            self.rows("rollback")
        self.rows("begin transaction read only")
        self._connection.transaction_open = True

    def obstacles(self, schemas: set[Relation]) -> dict[Relation, str]:
        if self._connection.credentials.disable_transactions:
            return dict.fromkeys(schemas, "the profile sets disable_transactions")
        types = {name.lower(): kind for name, kind in self.rows("select database_name, type from duckdb_databases()")}
        other = {schema: types.get(schema.database.lower(), "duckdb") for schema in schemas}
        return {key: f"its database is of the type {kind}" for key, kind in other.items() if kind != "duckdb"}

    def kept_tables(self) -> list[KeptTable]:
        return kept_among(self.rows(_KEPT))

    def end_test(self, keeps_writes: bool) -> bool:
        try:
            return bool(self.rows("select 1"))
        except GovError:
            return False

    @contextlib.contextmanager
    def saved_rows(self, query: str) -> Iterator[SavedRows]:
        columns = ", ".join(f"{quoted([name])} {kind}" for name, kind, *_ in self.rows(f"describe {query}"))
        with tempfile.TemporaryDirectory(prefix="gov-rows-") as folder:
            file = literal(str(Path(folder, "rows.parquet")))
            # As text, since Parquet would round a HUGEINT.
            self.rows(f"copy (select columns(*)::varchar from ({query})) to {file}")

            def insert_into(table: Relation) -> None:
                self.rows(f"insert into {quoted(table)} select * from read_parquet({file})")

            yield SavedRows(f"({columns})", insert_into)

    def drop(self, relation: Relation) -> None:
        names = zip(("table_catalog", "table_schema", "table_name"), relation, strict=True)
        where = " and ".join(f"lower({column}) = lower({literal(name)})" for column, name in names if name)
        for (kind,) in self.rows(f"select table_type from information_schema.tables where {where}"):
            self.rows(f"drop {'view' if kind == 'VIEW' else 'table'} if exists {quoted(relation)}")

    @contextlib.contextmanager
    def keeping(self, kept: KeptTable) -> Iterator[None]:
        with _creating_schema:
            self.rows(f"create schema if not exists {quoted(kept.relation[:2])}")
        self.begin()
        yield
        self.mark(kept)
        self.commit()
