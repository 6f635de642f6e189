"""The candidate schemas, in which new tables are tested and rejected rows are kept."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec

from gov_assets.model.project import Relation

CANDIDATE = "__candidate"
# PostgreSQL cuts a longer name without a word.
_NAME_BYTES = 63


class Mark(msgspec.Struct, frozen=True, tag_field="gov_assets", tag=1):
    """The comment on a table that the gate keeps. The gate drops no table without its own project's mark."""

    # The project and its target's schema, since several developers may share a database.
    owner: str
    node: str
    # The rows of a rejected increment, which outlast the model's next build.
    is_unpublished: bool = False
    # What the increment covered. It is made up for when all of these have been published.
    windows: tuple[str, ...] = ()
    # False if the rows were lost with the transaction, and the table only marks the gap.
    has_rows: bool = True
    # It is the whole table as it would have been, so it also has the rows that are live.
    is_whole_table: bool = False

    def as_comment(self) -> str:
        return msgspec.json.encode(self).decode()


class KeptTable(NamedTuple):
    relation: Relation
    is_view: bool
    mark: Mark


class CandidateSchemas(ABC):
    """What every way of publishing can do with the tables that it keeps. Every method raises GovError."""

    @abstractmethod
    def rows(self, sql: str) -> list[Any]:
        """Sends one or more statements, and returns the rows of the last."""

    @abstractmethod
    def drop_kept(self, kept: KeptTable) -> None: ...

    @abstractmethod
    def mark(self, kept: KeptTable) -> None: ...

    @abstractmethod
    def holds_all_rows(self, table: Relation, of: Relation) -> bool:
        """Whether `of` has rows, and each of them is in `table` too."""

    def commit(self) -> None:  # noqa: B027
        """Only where the warehouse has a transaction for it."""

    def rollback(self) -> None:  # noqa: B027
        """Likewise."""


def candidate_of(live: Relation, fold: Callable[[str], str] | None = None) -> Relation:
    """`fold` is what the warehouse makes of a name without quotes."""
    return live._replace(schema=with_suffix(live.schema, (fold or str)(CANDIDATE)))


def with_suffix(name: str, suffix: str) -> str:
    if len((name + suffix).encode()) <= _NAME_BYTES:
        return name + suffix
    suffix = f"_{hashlib.sha256(name.encode()).hexdigest()[:8]}{suffix}"
    return name.encode()[: _NAME_BYTES - len(suffix)].decode(errors="ignore") + suffix


def kept_among(found: Sequence[Any]) -> list[KeptTable]:
    """From rows of database, schema, name, whether it is a view, and comment."""
    kept = []
    for *names, is_view, comment in found:
        try:
            if (comment or "").startswith('{"gov_assets"'):
                kept.append(KeptTable(Relation(*names), is_view, msgspec.json.decode(comment, type=Mark)))
        except msgspec.DecodeError:
            continue
    return kept
