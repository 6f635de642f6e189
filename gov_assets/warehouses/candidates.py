"""The candidate schemas, in which new rows are tested, and the mark on the tables that are kept there."""

import hashlib
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

import msgspec

from gov_assets.model.project import Relation

CANDIDATE = "__candidate"
# PostgreSQL cuts a longer name without a word.
_NAME_BYTES = 63


class Mark(msgspec.Struct, frozen=True, omit_defaults=True, tag_field="gov_assets", tag=1):
    """The comment on a table that the gate keeps. Without a flag or a time, it is a rejected table."""

    # The project and its target's schema, since several developers may share a database.
    owner: str
    node: str
    # The rows of an increment that was not applied, which outlast the model's next build.
    is_unpublished: bool = False
    # The batches of a microbatch model that it stands for.
    windows: tuple[str, ...] = ()
    # False if the rows could not be kept, and the table only marks the gap.
    has_rows: bool = True
    # It has the rows that were live at the time, too.
    is_whole_table: bool = False
    # The model had no table and has got none since, so these rows are all that its query gave.
    is_first_build: bool = False
    # The columns that had a tag or a mark when these rows were saved.
    tagged: tuple[str, ...] = ()
    # A build was stopped, perhaps after it had applied these rows.
    may_be_live: bool = False
    # For an earlier version: when another table took its place, in UTC.
    replaced_at: str | None = None
    # For a version: it was a rollback that replaced it.
    was_rolled_back: bool = False
    # For a version that is a copy: the `last_change` of the live table when it was copied.
    copied_at_change: str | None = None
    # For such a copy: the live table had not been replaced when another run looked. No rollback uses the copy, unless
    # the run that made it finishes and gives it a version's name.
    is_set_aside: bool = False
    # For the copy of a rollback that has not finished: the `replaced_at` of the version that it is restoring.
    restoring: str | None = None
    # For a rollback's copy: a build has worked on the live table since.
    is_outdated: bool = False
    # For a version: when the one before it was replaced, if there was one. It was not live before that.
    not_before: str | None = None
    # For a version: when the last table after it that was not kept, such as an empty one, was replaced.
    gap_until: str | None = None
    # For a version: its declassified columns if those are known, and those of the table that took its place.
    declassified: tuple[str, ...] | None = None
    declassified_next: tuple[str, ...] | None = None
    # Which table took its place, by its oid or its creation time. `declassified_next` holds only for that table.
    next_table: str | None = None
    # For a version on PostgreSQL: the name that each of its indexes and sequences has here, and the one that it had.
    renamed: tuple[tuple[str, str], ...] = ()
    # For a version on DuckDB: the statements that make its table anew, each as the text before and after the name.
    definition: tuple[tuple[str, str], ...] = ()

    def as_comment(self) -> str:
        return msgspec.json.encode(self).decode()


class KeptTable(NamedTuple):
    relation: Relation
    is_view: bool
    mark: Mark

    @property
    def live_until(self) -> datetime:
        """Only for an earlier version."""
        return datetime.fromisoformat(self.mark.replaced_at or "")


class Listed(NamedTuple):
    """Anything in a candidate schema."""

    relation: Relation
    is_view: bool
    comment: str | None = None

    @property
    def mark(self) -> Mark | None:
        return mark_in(self.comment)


def mark_in(comment: str | None) -> Mark | None:
    """None for a table's comment that gov_assets did not write."""
    try:
        return msgspec.json.decode(comment, type=Mark) if comment and comment.startswith('{"gov_assets"') else None
    except msgspec.DecodeError:
        return None


def candidate_of(live: Relation, fold: Callable[[str], str] | None = None) -> Relation:
    """`fold` is what the warehouse makes of a name without quotes."""
    return live._replace(schema=with_suffix(live.schema, (fold or str)(CANDIDATE)))


def with_suffix(name: str, suffix: str) -> str:
    if len((name + suffix).encode()) <= _NAME_BYTES:
        return name + suffix
    suffix = f"_{hashlib.sha256(name.encode()).hexdigest()[:8]}{suffix}"
    return name.encode()[: _NAME_BYTES - len(suffix)].decode(errors="ignore") + suffix
