"""What the gate asks of a warehouse."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from gov_assets.model.errors import GovError
from gov_assets.model.project import Node, Relation
from gov_assets.model.readers import (
    Authorized,
    Dataset,
    DependentView,
    ProtectionsState,
    Readers,
    ReadersState,
    TagAccess,
)
from gov_assets.model.table import Definition, LiveColumn, MissingTable, TableState, UnreadableTable
from gov_assets.warehouses.definitions import Names
from gov_assets.warehouses.grants import GrantRules
from gov_assets.warehouses.names import stored_relation

if TYPE_CHECKING:
    from gov_assets.warehouses.store import Store

Answer = TypeVar("Answer")

_KEEP_THEIR_TABLES = ("incremental", "materialized_view", "dynamic_table")


class NotFoundError(GovError):
    """The warehouse answered that there is no such table or dataset."""


class DeniedError(GovError):
    """The warehouse answered that this account may not do that."""


class UnansweredError(GovError):
    """The warehouse gave no answer, and may have done what was asked all the same."""


class NotInstalledError(GovError):
    """The extra for this warehouse is missing."""


@contextmanager
def needing_extra(title: str, extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        remedy = f"Install gov-assets[{extra}] or gov-assets-slim[{extra}], whichever package you use"
        raise NotInstalledError(f"{title} needs an extra. {remedy} ({error})") from None


def attempt(read: Callable[[], Answer], permission: str = "") -> Answer | MissingTable | UnreadableTable:
    """Trouble as a state, with the permission that the question needs."""
    try:
        return read()
    except NotFoundError:
        return MissingTable()
    except GovError as error:
        return UnreadableTable(f"{str(error).rstrip('.')}. This needs {permission}" if permission else str(error))


class Warehouse(Protocol):
    """A subclass needs only the first two methods. What it does not answer is reported as not evaluated."""

    def read_tables(self, nodes: Iterable[Node]) -> dict[str, TableState]:
        """The state of each node's table, by node id. Trouble with a table is a state, never an exception.

        A node that has no lasting table to look at (an in-memory database, a source that is a file) is left out.
        """

    def describe(self, sql: str) -> tuple[LiveColumn, ...]:
        """The columns that a query would give, without running it. Raises GovError."""

    def list_tables(self, schemas: Set[Relation]) -> list[Relation]:
        """Every table and view in these schemas. A schema that does not exist has none. Raises GovError."""
        raise GovError("the tables of this warehouse cannot be listed")

    def read_definitions(self, tables: Names, routines: Names) -> Sequence[Definition]:
        """Of the views and routines among these, which are no nodes. Raises GovError."""
        return ()

    def locations(self, nodes: Iterable[Node]) -> dict[str, str]:
        """Where each node's table is or would be made, by node id, if the warehouse has locations and tells."""
        return {}

    def restore_tags(self, node: Node, tags: Mapping[str, str]) -> tuple[str, ...]:
        """Sets each tag whose leaf field has none, and returns those fields' paths. Raises GovError."""
        raise GovError("this warehouse has no policy tags")

    def read_readers(self, nodes: Iterable[Node], named: Set[str]) -> Mapping[str, ReadersState]:
        """Who can read each node's table. The members of the `named` roles are wanted too."""
        return {}

    def read_default_readers(self, nodes: Iterable[Node], named: Set[str]) -> Mapping[str, Readers | UnreadableTable]:
        """Who could read each node's table if it were made now, before any grant of dbt's."""
        return {}

    def read_protections(self, nodes: Iterable[Node]) -> Mapping[str, ProtectionsState]:
        """The row security and the masking policies of each node's table."""
        return {}

    def read_authorized(self, datasets: Set[Dataset]) -> Mapping[Dataset, tuple[Authorized, ...] | UnreadableTable]:
        """The views and routines that are authorized on each dataset."""
        return {}

    def read_tags(self, tags: Iterable[str]) -> Mapping[str, TagAccess | UnreadableTable]:
        """Whether each policy tag restricts anybody, and who may read it."""
        return {}

    def dependent_views(self, node: Node) -> Sequence[DependentView]:
        """The views that would be dropped with the node's table. Raises GovError."""
        return ()

    def store(self, connection: Callable[[], Any]) -> Store:
        """For a kind that `tests_first`, inside dbt. `connection` gives dbt's connection of the calling thread."""
        raise GovError("nothing is staged in this warehouse")


@dataclass(frozen=True)
class Access:
    """How to reach a warehouse."""

    # The rendered output of a dbt profile. It holds credentials.
    settings: Mapping[str, Any]
    # What a relative path in it is relative to.
    folder: Path
    # Inside dbt: lends a cursor on the calling thread's connection, which may be in a node's transaction.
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
    # Its models can be staged, and tested before they go live.
    tests_first: bool = False
    stages_python: bool = False
    # Ends the transaction on one of dbt's connections, and starts one in which the warehouse refuses every write.
    begin_read_only: Callable[[Any], None] | None = None
    has_policy_tags: bool = False
    has_grants: bool = True
    grants: GrantRules = field(default_factory=GrantRules)
    # dbt drops a table with CASCADE when it replaces it.
    drops_views_with_table: bool = False
    # Elsewhere dbt empties a seed's table, and replaces it only with a full refresh.
    replaces_seeds: bool = False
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

    def relation_of(self, node: Node) -> Relation:
        """As the warehouse stores it."""
        fold = self.fold_column_name
        return stored_relation(node, fold) if fold else Relation(*(part.strip('`"') for part in node.relation))

    def replaces(self, node: Node, is_full_refresh: bool) -> bool:
        """Whether a build makes the node's table anew. A materialization that is not dbt's own is taken to."""
        if node.kind == "snapshot":
            return False
        keeps = node.materialized in _KEEP_THEIR_TABLES or (node.kind == "seed" and not self.replaces_seeds)
        return not keeps or is_full_refresh or bool(node.full_refresh)
