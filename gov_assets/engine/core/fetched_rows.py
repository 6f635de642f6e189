"""The rows that a query gives to Jinja: which it gets, and whether it reads them or only takes the columns' names."""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from agate import Column, MappedSequence, Table
from dbt_common.utils.dict import AttrDict
from msgspec.structs import replace

from gov_assets.engine.core.rehearsal import fetched_by
from gov_assets.model.project import Fetched
from gov_assets.sql.tokens import words_in
from gov_assets.warehouses.candidates import CANDIDATE

_ASKS_CATALOG = re.compile(r"(?i)\b(?:information_schema|pg_(?:class|namespace|tables|views)|duckdb_\w+|show\s)")
_CANDIDATE_SCHEMA = re.compile(rf"(?i){CANDIDATE}\b")


def watch_rows(sql: str, result: Any, learn: Callable[[tuple[Fetched, ...]], object]) -> None:
    """`learn` hears of the query at once, and of its values when Jinja first reads one.

    `result` is what the adapter's `execute` returns.
    """
    for fetched in fetched_by(sql, result):
        if "pivot" in words_in(sql):
            # The column names are values too.
            learn((fetched,))
            return
        learn((replace(fetched, columns=((),) * len(fetched.columns)),))
        table = result[1]
        rows = table._rows = _WatchedRows(table.rows, cache(partial(learn, (fetched,))))
        columns = [Column(column.index, column.name, column.data_type, rows) for column in table.columns]
        table._columns = MappedSequence(columns, table.column_names)


def with_unread_results(builtins: dict[str, Any]) -> dict[str, Any]:
    """dbt's `store_result` copies the rows into the result's `data`. They count as read only if Jinja uses that."""
    if "store_result" in builtins:
        builtins["store_result"] = partial(_store_unread, builtins["store_result"], builtins["_sql_results"])
    return builtins


def _store_unread(
    store: Callable[..., str], results: dict[str, Any], name: str, response: Any, agate_table: Any = None
) -> str:
    rows = agate_table.rows if isinstance(agate_table, Table) else None
    if not isinstance(rows, _WatchedRows):
        return store(name, response, agate_table)
    on_read, rows.on_read = rows.on_read, lambda: None
    try:
        store(name, response, agate_table)
    finally:
        rows.on_read = on_read
    results[name] = _watched_result(results[name], on_read)
    return ""


class _WatchedRows(MappedSequence):  # type: ignore[misc]
    """agate gets at every row, and at every value of a column, through `values`."""

    def __init__(self, rows: Any, on_read: Callable[[], object]) -> None:
        super().__init__(rows.values(), rows.keys())
        self.on_read = on_read

    def __len__(self) -> int:
        return len(super().values())

    def __reduce__(self) -> tuple[Any, ...]:
        return MappedSequence, (self.values(), self.keys())

    def values(self) -> Any:
        self.on_read()
        return super().values()


def _watched_result(result: Any, on_read: Callable[[], object]) -> Any:
    """Any use of it but `table` and `response` may get at `data`."""

    def note(key: object) -> None:
        if key not in ("table", "response", "__class__"):
            on_read()

    class Result(AttrDict):
        def __getattribute__(self, name: str) -> Any:
            note(name)
            return super().__getattribute__(name)

        def __getitem__(self, key: str) -> Any:
            note(key)
            return super().__getitem__(key)

        def __iter__(self) -> Iterator[Any]:
            on_read()
            return super().__iter__()

        def __repr__(self) -> str:
            on_read()
            return super().__repr__()

    return Result(result)


def without_candidates(sql: str, result: Any) -> Any:
    """A macro that looks for tables by a pattern finds what it would under plain dbt, unless it asks for candidates."""
    table = result[1] if isinstance(result, tuple) and len(result) == 2 else None
    if not (isinstance(table, Table) and _ASKS_CATALOG.search(sql)) or CANDIDATE in sql.lower():
        return result

    def is_candidate(row: Any) -> bool:
        return any(isinstance(value, str) and _CANDIDATE_SCHEMA.search(value) for value in row)

    return (result[0], table.where(lambda row: not is_candidate(row))) if any(map(is_candidate, table.rows)) else result
