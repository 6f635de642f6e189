"""What a warehouse, or a catalog file, says about a table."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct


class LiveColumn(Struct, frozen=True):
    name: str
    # The whole type as SQL spells it, nested fields included: `ARRAY<STRUCT<zip STRING(5)>>`.
    type: str


class LiveTable(Struct, frozen=True):
    columns: tuple[LiveColumn, ...]
    # Policy tag by dotted leaf path. None where the warehouse or the catalog knows no tags.
    tags: Mapping[str, str] | None = None
    is_view: bool = False
    # The leaf fields under a data policy or a governance tag, which protect without a policy tag.
    protected: tuple[str, ...] = ()


class MissingTable(Struct, frozen=True):
    """The warehouse answered that there is no such table."""


class UnreadableTable(Struct, frozen=True):
    """No permission, an outage or a time-out."""

    reason: str


TableState = LiveTable | MissingTable | UnreadableTable


class Definition(Struct, frozen=True):
    """A view, a function or a procedure that is no node."""

    # Up to three parts.
    name: tuple[str, ...]
    # A view's query or its whole `create view`. A routine's body.
    sql: str
    is_routine: bool = False
    is_temporary: bool = False
    # The names that a routine gives the columns of its result, if they are known.
    columns: tuple[str, ...] = ()
    # The names of a routine's parameters, in the order of a call's arguments, if they are known.
    parameters: tuple[str, ...] = ()


class Measurement(Struct, frozen=True):
    """How fresh dbt found a source."""

    status: Literal["pass", "warn", "error", "unmeasured"]
    age_seconds: float | None = None
    loaded_at: str | None = None
    reason: str | None = None
    # Only asked where dbt has found no time.
    has_rows: bool | None = None

    @property
    def loaded_time(self) -> datetime | None:
        """None where dbt has found no time, for which it gives the year 1."""
        try:
            time = datetime.fromisoformat(self.loaded_at or "")
        except ValueError:
            return None
        return time.replace(tzinfo=time.tzinfo or UTC) if time.year > 1 else None
