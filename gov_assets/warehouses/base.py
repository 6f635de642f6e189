"""What the gate asks of a warehouse."""

from collections.abc import Iterable, Mapping
from typing import Protocol

from gov_assets.model.errors import GovError
from gov_assets.model.project import Node
from gov_assets.model.table import LiveColumn, TableState


class NotFoundError(GovError):
    """The warehouse answered that there is no such table or dataset."""


class Warehouse(Protocol):
    has_policy_tags: bool

    def read_tables(self, nodes: Iterable[Node]) -> dict[str, TableState]:
        """The state of each node's table, by node id. Trouble with a table is a state, never an exception.

        A node that has no lasting table to look at (an in-memory database, a source that is a file) is left out.
        """

    def describe(self, sql: str) -> tuple[LiveColumn, ...]:
        """The columns that a query would give, without running it. Raises GovError."""

    def restore_tags(self, node: Node, tags: Mapping[str, str]) -> tuple[str, ...]:
        """Sets each tag whose leaf field has none, and returns those fields' paths. Raises GovError."""
