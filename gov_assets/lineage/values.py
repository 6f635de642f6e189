"""What an expression holds, as far as lineage cares.

A value is a FieldRef (that field, unchanged), a set of sources (computed from them) or a Row (a struct or a table).
An array is the same value as its elements, because it adds nothing to a field's path.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from typing import NamedTuple, TypeAlias

from gov_assets.lineage.result import Doubt, FieldRef, Known

Sources: TypeAlias = frozenset[FieldRef | Doubt]
Value: TypeAlias = "FieldRef | Sources | Row"

CLEAN: Sources = frozenset()
MAX_FIELDS = 50_000


class Unsupported(Exception):
    """SQL that cannot be analysed. The message completes "The model cannot be analysed: ..."."""


# A tree of a form that no rule expects. That is a finding, not the end of the whole check.
SURPRISES = (AttributeError, LookupError, TypeError, ValueError)
NOT_UNDERSTOOD = (Unsupported, RecursionError, *SURPRISES)


class Rest(NamedTuple):
    """The fields of a row that are not known by name."""

    # Where a field that is asked for by name would come from.
    node: str | None = None
    prefix: str = ""
    known: Known = Known.PARTLY
    excluded: frozenset[str] = frozenset()
    # What any of them may be computed from.
    extra: Sources = CLEAN
    # The fields of something that is probably no struct: tried only for a name that nothing else explains.
    unlikely: bool = False


class Row:
    """Named values in order. A name is empty where SQL gives none. Never changed once it is built."""

    __slots__ = ("_index", "_size", "_sources", "element", "names", "repeated", "rests", "values")

    def __init__(
        self,
        names: Sequence[str] = (),
        values: Sequence[Value] = (),
        rests: tuple[Rest, ...] = (),
        repeated: bool = False,
        element: Value | None = None,
    ) -> None:
        self.names = names
        self.values = values
        self.rests = rests
        self.repeated = repeated
        # Of `select as struct` and `select as value`: the one value that each row is.
        self.element = element
        self._index: dict[str, Value] | None = None
        self._sources: Sources | None = None
        self._size: int | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Row) and (list(self.items()), self.rests) == (list(other.items()), other.rests)

    def items(self) -> Iterable[tuple[str, Value]]:
        return zip(self.names, self.values, strict=True)

    @property
    def index(self) -> dict[str, Value]:
        """The known fields by name in lower case. A name that stands twice holds both values."""
        if self._index is None:
            self._index = dict(zip(map(str.lower, self.names), self.values, strict=True))
            if len(self._index) < len(self.names):
                for name, value in self.items():
                    self._index[name.lower()] = merge(self._index[name.lower()], value, by_name=True)
        return self._index

    @property
    def known(self) -> Known:
        return min((rest.known for rest in self.rests if not rest.unlikely), default=Known.FULLY)

    @property
    def sources(self) -> Sources:
        if self._sources is None:
            self._sources = sources_of([*self.values, *(rest.extra for rest in self.rests)])
        return self._sources

    @property
    def size(self) -> int:
        """How many fields it has at all levels. Nesting can double that with each line of SQL."""
        if self._size is None:
            self._size = len(self.values) + sum([value.size for value in self.values if isinstance(value, Row)])
        return self._size

    def guesses(self, name: str, unlikely: bool = False) -> list[Value]:
        """What a name that is not known would be, for each rest that could hold it."""
        found: list[Value] = []
        for rest in self.rests:
            if rest.unlikely == unlikely and name.lower() not in rest.excluded:
                ref = FieldRef(rest.node, rest.prefix + name) if rest.node else None
                found.append(rest.extra if ref is None else rest.extra | {ref} if rest.extra else ref)
        return found

    def find(self, name: str) -> Value | None:
        value = self.index.get(name.lower())
        if value is not None:
            return value
        guesses = self.guesses(name) or self.guesses(name, unlikely=True)
        return merge_all(guesses) if guesses else None

    def might_hold(self, name: str) -> Value | None:
        """Like `find`, for a name that SQL does not say is here."""
        return self.index.get(name.lower()) if self.known is Known.FULLY else self.find(name)

    def without(self, names: Set[str]) -> Row:
        """The row less some fields, named in lower case."""
        kept = [item for item in self.items() if item[0].lower() not in names]
        return row_of(kept, tuple(rest._replace(excluded=rest.excluded.union(names)) for rest in self.rests))

    def renamed(self, names: Sequence[str]) -> Row:
        """New names for the first fields, as in `t(a, b)`."""
        if not names:
            return self
        if self.known is Known.FULLY or (self.known is Known.PROBABLY and len(names) == len(self.names)):
            names = names[: len(self.names)]
            return Row([*names, *self.names[len(names) :]], self.values, self.rests, self.repeated)
        unsure = doubt("it names by position the columns of a table whose columns are not all known", self)
        return Row(names, [unsure] * len(names), (Rest(extra=unsure),), self.repeated)


# A table that is no node.
FOREIGN = Row(rests=(Rest(),))


def row_of(items: Sequence[tuple[str, Value]], rests: tuple[Rest, ...] = ()) -> Row:
    return Row([name for name, _ in items], [value for _, value in items], rests)


def nested(path: Sequence[str], value: Value) -> Row:
    """A row with one leaf."""
    for name in reversed(path[1:]):
        value = row_of([(name, value)])
    return row_of([(path[0], value)])


def side_by_side(rows: Sequence[Row]) -> Row:
    if len(rows) == 1:
        return rows[0]
    rests = tuple(dict.fromkeys(rest for row in rows for rest in row.rests))
    return Row([name for row in rows for name in row.names], [value for row in rows for value in row.values], rests)


def sources(value: Value) -> Sources:
    if isinstance(value, frozenset):
        return value
    return value.sources if isinstance(value, Row) else frozenset((value,))


def sources_of(values: Iterable[Value]) -> Sources:
    return CLEAN.union(*map(sources, values))


def fields_in(found: Sources) -> frozenset[FieldRef]:
    """The fields among some sources, the doubtful ones too."""
    return frozenset(ref for item in found for ref in (item.fields if isinstance(item, Doubt) else (item,)))


def doubt(reason: str, *values: Value) -> Sources:
    """A value that may hold any of some values. It travels like a source, so it only counts if it is selected."""
    fields = fields_in(sources_of(values))
    return frozenset((Doubt(reason, fields),)) if fields else CLEAN


def field(value: Value, name: str) -> Value:
    """`value.name`"""
    if isinstance(value, FieldRef):
        return FieldRef(value.node, f"{value.path}.{name}")
    if not isinstance(value, Row):
        return value
    found = value.find(name)
    return doubt(f"it reads the field {name}, which was not found", value) if found is None else found


def as_row(value: Value) -> Row:
    """`value.*`"""
    return with_repeated(value, False) if isinstance(value, Row) else Row(rests=(Rest(extra=sources(value)),))


def with_repeated(row: Row, repeated: bool) -> Row:
    return row if row.repeated == repeated and row.element is None else Row(row.names, row.values, row.rests, repeated)


def array_of(value: Value) -> Value:
    return with_repeated(value, True) if isinstance(value, Row) else sources(value)


def element_of(value: Value) -> Value:
    return with_repeated(value, False) if isinstance(value, Row) else sources(value)


def tainted(value: Value, extra: Sources) -> Value:
    """The value, with every field of it computed from `extra` too."""
    return tainted_row(value, extra) if isinstance(value, Row) else sources(value) | extra


def tainted_row(row: Row, extra: Sources) -> Row:
    if not extra:
        return row
    rests = tuple(rest._replace(extra=rest.extra | extra) for rest in row.rests)
    return Row(row.names, [tainted(value, extra) for value in row.values], rests, row.repeated)


def emptied(value: Value) -> Value:
    """The same shape, holding nothing."""
    return emptied_row(value) if isinstance(value, Row) else CLEAN


def emptied_row(row: Row) -> Row:
    rests = tuple(rest._replace(node=None, extra=CLEAN) for rest in row.rests)
    return Row(row.names, list(map(emptied, row.values)), rests, row.repeated)


def merge(a: Value, b: Value, by_name: bool) -> Value:
    """Either of two values. BigQuery matches the fields of structs by position, DuckDB by name."""
    if a is b:
        return a
    if isinstance(a, Row):
        if not isinstance(b, Row):
            return tainted_row(a, sources(b))
        return merge_by_name(a, b, by_name) if by_name and all(a.names) and all(b.names) else stack(a, b, by_name)
    if isinstance(b, Row):
        return tainted_row(b, sources(a))
    return a if a == b else sources(a) | sources(b)


def merge_all(values: Sequence[Value], by_name: bool = True) -> Value:
    if len(values) == 1:
        return values[0]
    rows = [value for value in values if isinstance(value, Row)]
    scalars = sources_of(value for value in values if not isinstance(value, Row))
    if not rows:
        return scalars
    merged: Value = rows[0]
    for row in rows[1:]:
        merged = merge(merged, row, by_name)
    return tainted(merged, scalars)


def merge_by_name(a: Row, b: Row, structs_by_name: bool) -> Row:
    items: list[tuple[str, Value]] = []
    for name, value in a.items():
        other = b.might_hold(name)
        items.append((name, value if other is None else merge(value, other, structs_by_name)))
    for name, value in b.items():
        if name.lower() not in a.index:
            other = a.might_hold(name)
            items.append((name, value if other is None else merge(other, value, structs_by_name)))
    is_ordered = a.known is Known.FULLY or len(items) == len(a.names)
    rests = _both_rests(a, b)
    return with_repeated(row_of(items, rests if is_ordered else out_of_order(rests)), a.repeated)


def out_of_order(rests: tuple[Rest, ...]) -> tuple[Rest, ...]:
    """For a row that got names which may belong anywhere among its unknown ones."""
    return tuple(rest._replace(known=Known.PARTLY) for rest in rests)


def stack(a: Row, b: Row, structs_by_name: bool) -> Row:
    """One row under another, as in `union all`: by position, with the names of the first."""
    if _positions_agree(a, b):
        values = [merge(left, right, structs_by_name) for left, right in zip(a.values, b.values, strict=True)]
        # One side that is known in full shows that the other lacks nothing.
        is_whole = Known.FULLY in (a.known, b.known) and a.known is not b.known
        rests = (a.rests if a.known is Known.FULLY else ()) if is_whole else _both_rests(a, b)
        return Row(a.names, values, rests, a.repeated)
    unsure = doubt("it matches columns by position, and a `*` there covers columns that are not all known", b)
    if a.known is b.known is Known.FULLY:
        unsure = doubt("it matches by position two lists of columns that differ in length", b)
    return tainted_row(a, unsure)


def _positions_agree(a: Row, b: Row) -> bool:
    if len(a.names) != len(b.names):
        return False
    least, most = sorted((a.known, b.known))
    if least is Known.FULLY or (most is Known.FULLY and least is Known.PROBABLY):
        return True
    pairs = [(left.lower(), right.lower()) for left, right in zip(a.names, b.names, strict=True)]
    if _unknown_columns(a) == _unknown_columns(b):
        # The same `*` on both sides, so it is enough that no shared name has moved.
        kept = {left for left, right in pairs if left == right}
        return all(not right or right in kept or right not in a.index for _, right in pairs)
    same_names = all(left == right or not right for left, right in pairs)
    return same_names and (most is Known.FULLY or least is Known.PROBABLY)


def _unknown_columns(row: Row) -> set[tuple[str | None, str, frozenset[str]]]:
    return {(rest.node, rest.prefix, rest.excluded) for rest in row.rests if rest.known is not Known.FULLY}


def _both_rests(a: Row, b: Row) -> tuple[Rest, ...]:
    return a.rests if a.rests == b.rests else tuple(dict.fromkeys(a.rests + b.rests))
