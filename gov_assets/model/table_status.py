"""What readers see of a table, and why. `record.state` works it out, and a run stores it in its report."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

State = Literal["current", "held", "waiting", "failing", "rolled-back", "missing", "unknown"]


class Cause(Struct, frozen=True, kw_only=True):
    """One fault that holds a table or shows in its rows. It has no row of data, and none of dbt's error text."""

    # `build`: dbt failed to build the node.
    kind: Literal["test", "finding", "build"]
    # The test, or else the same as `node`.
    id: str
    # The model or source on which the fault shows.
    node: str
    code: str = ""
    message: str
    # For a test: where the rows that it has rejected are kept.
    detail: str = ""
    help: str = ""
    path: str | None = None
    line: int | None = None
    failing_rows: int | None = None

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}" if self.path and self.line else self.path or ""

    @property
    def sentence(self) -> str:
        first = self.message.partition("\n")[0]
        return f"{first.rstrip('.')} ({self.place})." if self.place else first


class ReadersSee(Struct, frozen=True, kw_only=True):
    state: State
    # When the run that built the live table ended. None if no known run has built it.
    built_at: datetime | None = None
    # The state in a few sentences.
    why: str
    # The faults that hold the table now, and the tests that its live rows fail.
    causes: tuple[Cause, ...] = ()
    # A run has stopped it, and a cause of that stands. It may also be `failing`, `rolled-back` or `missing`.
    is_held: bool = False
    # The tables that a fault of this one keeps from being built.
    holds: tuple[str, ...] = ()
    # The sources above it that are stale, or were when it was built.
    stale_sources: tuple[str, ...] = ()
    # The exposures below it, if anything is wrong with it.
    exposures: tuple[str, ...] = ()
