"""What a query hands to Jinja."""

from datetime import datetime, time
from typing import Any

from gov_assets.model.project import Fetched


def fetched_by(sql: str, result: Any) -> tuple[Fetched, ...]:
    """`result` is what the adapter's `execute` returns. Nothing, unless it has rows."""
    table = result[1] if isinstance(result, tuple) and len(result) == 2 else None
    if not hasattr(table, "column_names") or table is None or not table.rows:
        return ()
    columns = (dict.fromkeys(_text(value) for value in column if value is not None) for column in table.columns)
    return (Fetched(sql.strip(), tuple(table.column_names), tuple(map(tuple, columns))),)


def _text(value: Any) -> str:
    """agate reads a date as its midnight."""
    return str(value.date() if isinstance(value, datetime) and value.time() == time() else value)
