"""Statements to Snowflake, and their rows."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from snowflake.connector.errors import Error

from gov_assets.model.errors import GovError
from gov_assets.model.project import Relation
from gov_assets.warehouses.base import Access, DeniedError, NotFoundError, UnansweredError
from gov_assets.warehouses.connecting import cause_of
from gov_assets.warehouses.names import quoted

Item = TypeVar("Item")
Answer = TypeVar("Answer")
Row = dict[str, Any]

# "Does not exist or not authorized", in its two forms. Snowflake does not say which.
_NOT_FOUND = (2003, 2043)
_DENIED = 3001
_SECONDS = 120


class Asker:
    def __init__(self, cursor: Any, access: Access) -> None:
        self._connection = cursor.connection
        self._access = access
        self._outage: GovError | None = None

    def rows(self, sql: str, seconds: int | None = _SECONDS) -> list[Row]:
        """By column name in lower case. Raises GovError."""
        with self._cursor() as cursor:
            found = cursor.execute(sql, timeout=seconds).fetchall()
            return [{c.name.lower(): value for c, value in zip(cursor.description, row, strict=True)} for row in found]

    def entry(self, relation: Relation, of: str = "objects") -> Row | None:
        """The row of SHOW OBJECTS or SHOW TABLES for exactly this name."""
        try:
            found = self.rows(f"show {of} like {literal(relation.table)} in schema {quoted(relation[:2])}")
        except NotFoundError:
            return None
        return next((row for row in found if row["name"] == relation.table), None)

    def columns(self, sql: str) -> list[Any]:
        """Snowflake compiles the query, and does not run it."""
        with self._cursor() as cursor:
            return list(cursor.describe(sql, timeout=_SECONDS) or ())

    def each(self, work: Callable[[Item], Answer], items: Iterable[Item]) -> dict[Item, Answer]:
        """As many at a time as the profile has threads."""
        distinct = list(dict.fromkeys(items))
        with ThreadPoolExecutor(max(int(self._access.settings.get("threads") or 1), 1)) as pool:
            return dict(zip(distinct, pool.map(work, distinct), strict=True))

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        if self._outage:
            raise self._outage
        try:
            with self._connection.cursor() as cursor:
                yield cursor
        except Error as error:
            cause = f"Snowflake: {cause_of(error.raw_msg or error, self._access)}"
            if error.errno in _NOT_FOUND:
                raise NotFoundError(cause) from None
            if error.errno == _DENIED:
                raise DeniedError(cause) from None
            # An error without a query never reached the server, and the next one would wait as long.
            if error.sfqid or error.sqlstate not in (None, "n/a", "08001"):
                raise GovError(cause) from None
            self._outage = UnansweredError(cause)
            raise self._outage from None


def literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"
