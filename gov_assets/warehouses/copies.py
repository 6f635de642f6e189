"""What publishing asks of a warehouse that has no transactions for tables, and can copy one at no cost instead."""

import hashlib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from gov_assets.model.project import Relation
from gov_assets.warehouses.candidates import CandidateSchemas, KeptTable

# Ends the name of the small table through which runs take turns at a model.
TURN = "__turn"
# Comparing rows scans both tables, which is billed.
_MOST_BYTES_TO_COMPARE = 100 * 2**30


class Version(msgspec.Struct, frozen=True):
    """It differs after any change to a table."""

    modified: str
    row_count: int
    # A digest of its columns, options and policies.
    definition: str

    def has_other_rows_than(self, earlier: "Version") -> bool:
        """A change that shows in nothing else was one of the rows."""
        return self.modified != earlier.modified and (
            self.row_count != earlier.row_count or self.definition == earlier.definition
        )


class Standing(NamedTuple):
    """A table as it is now."""

    # `table`, `view`, or the warehouse's word for anything else.
    kind: str
    version: Version
    columns: Sequence[str]
    size: int
    # A few words on each tag, mask and row policy.
    protections: frozenset[str]
    # Why a clone could not take its place.
    obstacle: str | None = None
    # Queries see other values than it holds.
    is_masked: bool = False
    # The warehouse's own account of it.
    details: Mapping[str, Any] = {}


class Replacement(NamedTuple):
    candidate: Relation
    live: Relation
    # The candidate as it was tested, and the live table if there is one.
    new: Standing
    old: Standing | None
    # The candidate began as a clone, where plain dbt would have changed the live table and not replaced it.
    is_clone: bool
    # The model's dbt config.
    config: Mapping[str, Any]


class Listed(NamedTuple):
    relation: Relation
    is_view: bool
    comment: str | None


class Copies(CandidateSchemas):
    """Any thread may call it. What it sends is the gate's own, and is not judged."""

    # dbt's adapter reaches some tables without SQL.
    adapter_uses_api = False

    @abstractmethod
    def name(self, parts: Sequence[str]) -> str:
        """With quotes, for SQL."""

    @abstractmethod
    def prepare(self, candidates: Relation, live: Relation) -> str | None:
        """Readies the candidate schema beside the live one. Says why not, if nothing can be published through it."""

    @abstractmethod
    def listing(self, schema: Relation, starting: str = "") -> list[Listed]:
        """What the schema holds under names with this start. The comments of turns may be left out."""

    @abstractmethod
    def look(self, table: Relation) -> Standing | None: ...

    @abstractmethod
    def clone(self, table: Relation, standing: Standing, to: Relation) -> None: ...

    @abstractmethod
    def replace(self, replacement: Replacement) -> None:
        """Gives the live table the candidate's rows, columns and protections, in one step."""

    @abstractmethod
    def finish(self, replacement: Replacement) -> Sequence[str]:
        """After `replace`: what does not come along by itself. Returns the columns whose tags it had to put back."""

    @abstractmethod
    def drop(self, table: Relation, is_view: bool = False) -> None:
        """If it exists."""

    @abstractmethod
    def read_turn(self, table: Relation) -> str | None: ...

    @abstractmethod
    def swap_turn(self, table: Relation, old: str | None, new: str) -> bool:
        """Stores the new text, unless another run has changed the old one. Only one of several runs can win."""

    @abstractmethod
    def row_key(self, columns: Sequence[str]) -> str:
        """An expression that is equal for equal rows, whatever the columns' types."""

    def obstacle_of(self, config: Mapping[str, Any], sources: Sequence[Relation]) -> str | None:
        """Why a model with this dbt config, which reads these sources, cannot be built as a candidate."""
        is_iceberg = str(config.get("table_format") or "").lower() == "iceberg" or config.get("catalog_name")
        return "it is a table of an Iceberg catalog" if is_iceberg or config.get("catalog") else None

    def add_tags(self, table: Relation, tags: Mapping[str, str]) -> Sequence[str]:
        """Sets each policy tag whose column has none, and returns those columns."""
        return ()

    def drop_kept(self, kept: KeptTable) -> None:
        self.drop(kept.relation, kept.is_view)

    def holds_all_rows(self, table: Relation, of: Relation) -> bool:
        if (in_table := self._is_in(of, table)) is None:
            return False
        counts = f"select count(*), count(case when {in_table} then 1 end) from {self.name(of)}"
        ((total, found),) = self.rows(counts)
        return bool(total) and total == found

    def remove_rows(self, table: Relation, also_in: Relation) -> bool:
        """Returns False if the two cannot be compared, and the table is left whole."""
        if (in_other := self._is_in(table, also_in)) is None:
            return False
        self.rows(f"delete from {self.name(table)} where {in_other}")
        return True

    def _is_in(self, table: Relation, other: Relation) -> str | None:
        """The condition that a row of the table is in the other too."""
        own, theirs = self.look(table), self.look(other)
        if own is None or theirs is None or own.is_masked or theirs.is_masked:
            return None
        if max(own.size, theirs.size) > _MOST_BYTES_TO_COMPARE or not set(own.columns) <= set(theirs.columns):
            return None
        key = self.row_key(own.columns)
        return f"{key} in (select {key} from {self.name(other)})"


def digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, enc_hook=str, order="sorted")).hexdigest()[:16]
