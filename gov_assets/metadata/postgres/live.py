"""Reads table and column comments from PostgreSQL, in a read-only transaction."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from gov_assets.model.errors import GovError
from gov_assets.model.secrets import scrubbed

_TABLES = """
    select c.oid, n.nspname, c.relname, obj_description(c.oid, 'pg_class'), c.relispartition
    from pg_catalog.pg_class c join pg_catalog.pg_namespace n on n.oid = c.relnamespace
    where c.relkind in ('r', 'p') and n.nspname !~ '^pg_' and n.nspname <> 'information_schema'
    order by 2, 3
"""
_COLUMNS = """
    select attrelid, attname, col_description(attrelid, attnum) from pg_catalog.pg_attribute
    where attrelid = any(%s::oid[]) and attnum > 0 and not attisdropped order by attrelid, attnum
"""
_PARENTS = "select inhrelid, inhparent from pg_catalog.pg_inherits order by inhseqno"


@dataclass
class CommentedTable:
    schema: str
    name: str
    comment: str | None
    is_partition: bool = False
    columns: dict[str, str | None] = field(default_factory=dict)
    parents: list["CommentedTable"] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}"

    def comments_on(self, column: str) -> Iterator[str]:
        """Its own comment, then those of the tables that it is a partition of or inherits from."""
        if comment := self.columns.get(column):
            yield comment
        for parent in self.parents:
            yield from parent.comments_on(column)


def read_tables(address: str) -> list[CommentedTable]:
    settings = {"connect_timeout": "15", "application_name": "gov-assets"} | _settings(address)
    try:
        with psycopg.connect(make_conninfo(**settings | {"client_encoding": "utf8"})) as connection:
            connection.read_only = True
            connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            connection.execute("set local statement_timeout = '120s'")
            tables = {row[0]: CommentedTable(*row[1:]) for row in connection.execute(_TABLES)}
            for oid, name, comment in connection.execute(_COLUMNS, [list(tables)]):
                tables[oid].columns[name] = comment
            for child, parent in connection.execute(_PARENTS):
                if child in tables and parent in tables:
                    tables[child].parents.append(tables[parent])
    except psycopg.Error as error:
        cause = scrubbed(str(error), settings)
        raise GovError(f"cannot read PostgreSQL: {' '.join(cause.split())}") from None
    return list(tables.values())


def _settings(address: str) -> dict[str, str]:
    """No error here quotes the address: in a malformed one, any part may be the password."""
    malformed = GovError(
        "metadata.postgres is no PostgreSQL URL or connection string. "
        "In a URL, write @, / and % in the password as %40, %2F and %25"
    )
    try:
        settings = {key: str(value) for key, value in conninfo_to_dict(address).items()}
    except (psycopg.Error, UnicodeError):
        raise malformed from None
    if "@" in settings.get("host", "")[1:] + settings.get("dbname", "") or settings.get("port", "").strip(
        "0123456789,"
    ):
        raise malformed
    return settings
