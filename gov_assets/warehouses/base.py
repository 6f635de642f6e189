"""What the gate asks of a warehouse."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from gov_assets.model.errors import GovError
from gov_assets.model.project import Node
from gov_assets.model.table import LiveColumn, TableState


class NotFoundError(GovError):
    """The warehouse answered that there is no such table or dataset."""


class Warehouse(Protocol):
    def read_tables(self, nodes: Iterable[Node]) -> dict[str, TableState]:
        """The state of each node's table, by node id. Trouble with a table is a state, never an exception.

        A node that has no lasting table to look at (an in-memory database, a source that is a file) is left out.
        """

    def describe(self, sql: str) -> tuple[LiveColumn, ...]:
        """The columns that a query would give, without running it. Raises GovError."""

    def locations(self, nodes: Iterable[Node]) -> dict[str, str]:
        """Where each node's table is or would be made, by node id, if the warehouse has locations and tells."""

    def restore_tags(self, node: Node, tags: Mapping[str, str]) -> tuple[str, ...]:
        """Sets each tag whose leaf field has none, and returns those fields' paths. Raises GovError."""


@dataclass(frozen=True)
class Access:
    """How to reach a warehouse."""

    # The rendered output of a dbt profile. It holds credentials.
    settings: Mapping[str, Any]
    # What a relative path in it is relative to.
    folder: Path
    # Inside dbt: lends a cursor on one of dbt's own connections.
    borrow_cursor: Callable[[], AbstractContextManager[Any]] | None = None


@dataclass(frozen=True)
class WarehouseKind:
    """What is particular to one kind of warehouse. The defaults suit one about which nothing is known."""

    # As `type` in profiles.yml, and as people write it.
    adapter: str
    title: str
    # None where its tables cannot be read. Nothing connects before the first question.
    open: Callable[[Access], Warehouse] | None = None
    # The file that only one process can have open, if there is one.
    locked_file: Callable[[Access], Path | None] = lambda _access: None
    has_policy_tags: bool = False
    has_grants: bool = True
    # Most warehouses enforce `not_null` alone, and take the other constraints as hints.
    enforces_all_constraints: bool = False
    # Others' catalogs leave precision and length out, or fill them in.
    reports_exact_types: bool = False
    # Whether `numeric(10, 2)` is still that after a query.
    queries_keep_type_parameters: bool = True
    folds_case: bool = True
    # What becomes of a column's name that has no quotes. None: it stays as it is written.
    fold_column_name: Callable[[str], str] | None = None
    # `select id` gives `ID` if the table spells it so.
    spells_columns_as_table: bool = False
    knows_modification_time: bool = True
    # dbt would retry it for many minutes when it is down, so it is tried first.
    dbt_keeps_retrying: bool = False
    # Where a table lands that is named without a schema. None: in the target's.
    default_schema: str | None = None
    column_description_limit: int | None = None
