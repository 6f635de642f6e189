"""Which rows of a table an increment replaces, by the model's incremental strategy."""

import re
from datetime import datetime
from typing import Any, NamedTuple

_COLUMN = re.compile(r'\w+|"[^"]+"|`[^`]+`')


class Strategy(NamedTuple):
    """With none of its fields set, it only adds rows."""

    # The `unique_key`, as SQL.
    keys: tuple[str, ...] = ()
    # A row is replaced by its key only if it meets all of these, in which it is called `DBT_INTERNAL_DEST`.
    predicates: tuple[str, ...] = ()
    # It replaces the window of each batch, by this column.
    event_time: str | None = None
    # It replaces the partitions of this expression that the increment has rows in, or else those that are listed.
    partition: str | None = None
    partitions: tuple[str, ...] = ()
    replaces_all: bool = False
    # It may touch other rows too.
    is_open: bool = False
    # The merge may add a new row's values to the old row, or skip it. So a later row does not replace a saved one.
    combines_rows: bool = False

    @property
    def has_plain_keys(self) -> bool:
        return all(_COLUMN.fullmatch(key) for key in self.keys)

    @property
    def replaces_periods(self) -> bool:
        return bool(self.event_time or self.partition or self.replaces_all)

    def replaced(self, increment: str, alias: str, window: tuple[datetime, datetime] | None) -> str | None:
        """The condition that the rows of the query `increment` replace a row of the table called `alias`."""
        source = f"({increment}) as gov_new"
        if self.replaces_all:
            return "true"
        if self.partition:
            return f"{self.partition} in ({', '.join(self.partitions) or f'select {self.partition} from {source}'})"
        if self.event_time:
            return window and f"{self.event_time} >= '{window[0]}' and {self.event_time} < '{window[1]}'"
        if self.keys and self.has_plain_keys:
            same = " and ".join(f"gov_new.{key} = {alias}.{key}" for key in self.keys)
            return f"exists (select 1 from {source} where {same})"
        return f"({', '.join(self.keys)}) in (select {', '.join(self.keys)} from {source})" if self.keys else None


def sql_list(setting: Any) -> tuple[str, ...]:
    """dbt takes one string or a list for settings such as `unique_key`. This gives a tuple for both."""
    return tuple(str(sql).strip() for sql in ([setting] if isinstance(setting, str) else setting or ()) if sql)
