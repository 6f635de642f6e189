"""Live tables in DuckDB. No connection outlives a call, because dbt needs the file's lock."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import duckdb

from gov_assets.model.errors import GovError
from gov_assets.model.project import Node, Relation
from gov_assets.model.secrets import scrubbed
from gov_assets.model.table import Definition, LiveColumn, LiveTable, MissingTable, TableState, UnreadableTable
from gov_assets.model.types import unquote
from gov_assets.warehouses.base import Warehouse
from gov_assets.warehouses.definitions import Names, in_duckdb
from gov_assets.warehouses.store import Store

T = TypeVar("T")
Connection = duckdb.DuckDBPyConnection

_MEMORY = ":memory:"
# `md:shop`, `s3://...`, `ducklake:...`; a Windows drive has one letter.
_URL = re.compile(r"[A-Za-z][\w+]+:")
_TABLES = "select table_catalog, table_schema, table_name from information_schema.tables"


class DuckDbWarehouse(Warehouse):
    def __init__(
        self,
        settings: Mapping[str, Any],
        project_dir: Path,
        lock_wait: float = 10,
        borrow_cursor: Callable[[], AbstractContextManager[Any]] | None = None,
    ) -> None:
        self._borrow_cursor = borrow_cursor
        self._settings = settings
        self._project_dir = project_dir
        self._lock_wait = lock_wait
        self._path = str(settings.get("path") or _MEMORY)
        self._attachments: list[dict[str, Any]] = list(settings.get("attach") or ())

    def read_tables(self, nodes: Iterable[Node]) -> dict[str, TableState]:
        lasting = [node for node in nodes if not _is_external(node) and not self._is_in_memory(node.database)]
        if not lasting:
            return {}
        try:
            with self._connect() as (connection, unattached):
                return {node.id: unattached.get(node.database.lower()) or _read(connection, node) for node in lasting}
        except GovError as error:
            return {node.id: UnreadableTable(str(error)) for node in lasting}

    def describe(self, sql: str) -> tuple[LiveColumn, ...]:
        with self._connect() as (connection, _):
            return _columns(connection, f"select * from (\n{sql.rstrip().rstrip(';')}\n)")

    def list_tables(self, schemas: Set[Relation]) -> list[Relation]:
        wanted = {_key(schema[:2]) for schema in schemas}
        with self._connect() as (connection, _):
            return [Relation(*row) for row in connection.execute(_TABLES).fetchall() if _key(row[:2]) in wanted]

    def store(self, connection: Callable[[], Any]) -> Store:
        from gov_assets.warehouses.duckdb.store import DuckDbStore

        return DuckDbStore(connection)

    def read_definitions(self, tables: Names, routines: Names) -> Sequence[Definition]:
        with self._connect() as (connection, _):
            return in_duckdb(lambda sql, values: connection.execute(sql, values).fetchall(), tables, routines)

    def _is_in_memory(self, database: str) -> bool:
        for attachment in self._attachments:
            if _name(attachment) == database.lower():
                return str(attachment.get("path")).startswith(_MEMORY)
        return self._path.startswith(_MEMORY)

    def _file(self, path: str) -> Path | None:
        return None if _URL.match(path) or path.startswith(_MEMORY) else self._project_dir / Path(path).expanduser()

    @contextmanager
    def _connect(self) -> Iterator[tuple[Connection, dict[str, UnreadableTable]]]:
        """A read-only connection, and by name the databases that could not be attached."""
        try:
            if self._borrow_cursor:
                # A process that has the file open for writing cannot open it a second time for reading.
                with self._borrow_cursor() as cursor:
                    yield cursor, {}
                return
            with self._when_unlocked(self._open) as connection:
                self._configure(connection)
                failures = {_name(entry): self._attach(connection, entry) for entry in self._attachments}
                yield connection, {name: failure for name, failure in failures.items() if failure}
        except duckdb.Error as error:
            raise GovError(cause_of(error)) from None

    def _open(self) -> Connection:
        config = dict(self._settings.get("config_options") or {})
        file = self._file(self._path)
        if self._path.startswith(_MEMORY) or (file and not file.exists()):
            return duckdb.connect(config=config)
        if token := self._settings.get("motherduck_token"):
            config["motherduck_token"] = token
        return duckdb.connect(file or self._path, read_only=True, config=config)

    def _configure(self, connection: Connection) -> None:
        statements = [f"set file_search_path = {_literal(self._project_dir)}"]
        for extension in self._settings.get("extensions") or ():
            statements.append(f"load {_literal(extension['name'] if isinstance(extension, dict) else extension)}")
        statements += [
            f"set {key} = {_literal(value)}" for key, value in (self._settings.get("settings") or {}).items()
        ]
        if secrets := self._settings.get("secrets"):
            from dbt.adapters.duckdb.credentials import DuckDBCredentials

            statements += DuckDBCredentials(secrets=[entry | {"persistent": False} for entry in secrets]).secrets_sql()
        for statement in statements:
            # Most tables need none of these. One that does fails with its own error, which quotes no secret.
            with suppress(duckdb.Error):
                connection.execute(statement)

    def _attach(self, connection: Connection, entry: dict[str, Any]) -> UnreadableTable | None:
        from dbt.adapters.duckdb.credentials import Attachment

        options = {key: value for key, value in (entry.get("options") or {}).items() if key != "read_only"}
        path = str(entry.get("path"))
        is_local = str(entry.get("type") or options.get("type") or "duckdb").lower() in ("duckdb", "sqlite")
        file = self._file(path) if is_local else None
        if path.startswith(_MEMORY) or (file and not file.exists()):
            return None
        attachment = Attachment.from_dict(entry | {"path": str(file or path), "read_only": True, "options": options})
        try:
            self._when_unlocked(lambda: connection.execute(attachment.to_sql()))
        except duckdb.Error as error:
            # The message about a remote database quotes its address, password included.
            return UnreadableTable(cause_of(error) if file else f"DuckDB cannot attach it ({type(error).__name__})")
        return None

    def _when_unlocked(self, action: Callable[[], T]) -> T:
        deadline = time.monotonic() + self._lock_wait
        while True:
            try:
                return action()
            except duckdb.IOException as error:
                if not re.search(r"set lock|already open", str(error)) or time.monotonic() > deadline:
                    raise
                time.sleep(0.1)


def _read(connection: Connection, node: Node) -> TableState:
    name = ".".join('"' + unquote(part).replace('"', '""') + '"' for part in node.relation)
    try:
        # The catalog keeps a view's columns as they were when it was made, so the view itself is asked.
        return LiveTable(_columns(connection, f"select * from {name}"), is_view=not _has_row_ids(connection, name))
    except duckdb.Error as error:
        # Listing the tables is slow, so it is only done to tell a missing table from a broken view.
        tables = connection.execute(_TABLES).fetchall()
        return UnreadableTable(cause_of(error)) if _key(node.relation) in map(_key, tables) else MissingTable()


def _has_row_ids(connection: Connection, name: str) -> bool:
    """A view has none, so the name means the outer column. An error would end the transaction of the view's build."""
    (column,) = _columns(connection, f"select (select rowid from {name}) from (select true as rowid)")
    return column.type != "BOOLEAN"


def _columns(connection: Connection, query: str) -> tuple[LiveColumn, ...]:
    return tuple(LiveColumn(row[0], row[1]) for row in connection.execute(f"describe {query}").fetchall())


def _is_external(node: Node) -> bool:
    """dbt-duckdb writes an external source's location, and not its name, into SQL."""
    if node.kind != "source":
        return False
    written = (node.relation_name or node.relation.table).replace('"', "")
    names_table = written.rpartition(".")[2] == node.relation.table.replace('"', "").rpartition(".")[2]
    return not names_table or "external_location" in node.meta or "plugin" in node.meta


def _name(attachment: Mapping[str, Any]) -> str:
    return unquote(str(attachment.get("alias") or Path(str(attachment.get("path"))).stem)).lower()


def _key(parts: Iterable[str]) -> tuple[str, ...]:
    return tuple(unquote(part).lower() for part in parts)


def _literal(value: object) -> str:
    return "'" + str(value).replace("'", "''") + "'"


def cause_of(error: duckdb.Error) -> str:
    return "DuckDB: " + " ".join(scrubbed(str(error), {}).partition("\n\n")[0].split())
