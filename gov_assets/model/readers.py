"""What a warehouse says about who can read a table. Names of people and roles are spelled as it stores them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from gov_assets.model.project import Relation
from gov_assets.model.table import MissingTable, UnreadableTable

GrantKind = Literal[
    "table", "column", "dataset", "view", "all-data", "owner", "administrator", "default", "tag", "authorized"
]


class Grant(Struct, frozen=True, kw_only=True):
    """One way to read a table."""

    grantee: str
    kind: GrantKind
    privilege: str
    # What it is granted on.
    on: str
    # Who can really use it: the grantee and its members, less those who are kept out in another way.
    readers: tuple[str, ...]
    # Those of them whom the table's row policies do not limit. Only PostgreSQL tells.
    unlimited: tuple[str, ...] = ()
    # None for all of them.
    columns: tuple[str, ...] | None = None
    # The views between the table and the grant, nearest first.
    views: tuple[Relation, ...] = ()
    # A condition, or a doubt.
    note: str = ""

    @property
    def is_privileged(self) -> bool:
        return self.kind in ("owner", "administrator")

    def covers(self, other: "Grant") -> bool:
        return self.columns is None or (other.columns is not None and all(map(self.opens, other.columns)))

    def opens(self, path: str) -> bool:
        """Whether it covers the column, or the column that the field is in."""
        path = path.strip('"').lower()
        return self.columns is None or any(f"{path}.".startswith(f"{name.lower()}.") for name in self.columns)


class Readers(Struct, frozen=True):
    grants: tuple[Grant, ...] = ()
    # The roles that each user or role has been given directly.
    roles: Mapping[str, tuple[str, ...]] = {}
    # Why there may be more grants, or more members, with the permission that would show them.
    hidden_grants: str | None = None
    hidden_members: str | None = None


class Authorized(Struct, frozen=True):
    """What may read every table of a dataset, on behalf of its own readers."""

    kind: Literal["view", "routine", "dataset"]
    # A dataset has no table part.
    relation: Relation
    # None if that could not be told.
    exists: bool | None = None
    # A view that is authorized because its whole dataset is.
    is_by_dataset: bool = False


class RowPolicy(Struct, frozen=True):
    """A policy or a switch that limits who sees which rows, and that is lost with its table."""

    label: str
    # A regular expression for the statement that puts it back.
    restored_by: str


class Mask(Struct, frozen=True):
    column: str
    policy: Relation
    status: str
    is_by_tag: bool = False
    # That tag is the schema's or the database's, and so outlasts the table.
    is_inherited: bool = False

    @property
    def is_active(self) -> bool:
        return self.status == "ACTIVE"


class Protections(Struct, frozen=True):
    """What keeps rows or values from those who can read a table."""

    row_policies: tuple[RowPolicy, ...] = ()
    masks: tuple[Mask, ...] = ()
    # Why there may be more, with the permission that would show them.
    hidden_row_policies: str | None = None
    hidden_masks: str | None = None


class TagAccess(Struct, frozen=True):
    exists: bool = True
    is_enforced: bool | UnreadableTable = True
    # Those of the tags above it and of its taxonomy too.
    readers: Readers = Readers()


class DependentView(Struct, frozen=True):
    """A view that the warehouse drops together with a table."""

    relation: Relation
    definition: str
    why_lost: str


ReadersState = Readers | MissingTable | UnreadableTable
ProtectionsState = Protections | MissingTable | UnreadableTable
# A database or project, and a schema in it.
Dataset = tuple[str, str]


@dataclass(frozen=True)
class LiveAccess:
    """All that was asked, by node id unless it says otherwise. What is not in here was not asked."""

    readers: dict[str, ReadersState] = field(default_factory=dict)
    protections: dict[str, ProtectionsState] = field(default_factory=dict)
    authorized: dict[Dataset, tuple[Authorized, ...] | UnreadableTable] = field(default_factory=dict)
    tags: dict[str, TagAccess | UnreadableTable] = field(default_factory=dict)
    # Before a rebuild: what the table has, and who gets to read a new one as soon as it is made.
    old_protections: dict[str, ProtectionsState] = field(default_factory=dict)
    default_readers: dict[str, Readers | UnreadableTable] = field(default_factory=dict)
    # The nodes that are judged by their tables as they stand. One that is about to be rebuilt is not among them.
    standing: set[str] = field(default_factory=set)
