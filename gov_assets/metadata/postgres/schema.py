"""The tables and types that migrations have made so far."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from gov_assets.metadata.postgres.migration_sql import Place

TEMPORARY = "pg_temp"
_TEXT = frozenset({"text", "varchar", "bpchar", "citext", "json", "jsonb"})
_OTHER = frozenset(
    """
    bool int2 int4 int8 smallserial serial bigserial serial2 serial4 serial8 float4 float8 numeric money
    date time timetz timestamp timestamptz interval uuid bytea bit varbit char name xml jsonpath tsvector tsquery
    inet cidr macaddr macaddr8 point line lseg box path polygon circle
    int4range int8range numrange daterange tsrange tstzrange
    int4multirange int8multirange nummultirange datemultirange tsmultirange tstzmultirange
    oid xid xid8 cid tid pg_lsn pg_snapshot txid_snapshot regclass regconfig regproc regprocedure regrole regtype
    hstore ltree cube lo geometry geography raster vector halfvec sparsevec
    """.split()  # noqa: SIM905
)


@dataclass(eq=False)
class ColumnDefinition:
    """A table, view or type. They share one namespace, because every table is a type too."""

    schema: str
    name: str
    # A stub is a table that the files change and do not create.
    kind: Literal["table", "stub", "other"]
    # What a domain is based on.
    base: Type = None
    columns: dict[str, AppColumn] = field(default_factory=dict)
    # The tables that it is a partition of, or inherits from.
    parents: list[ColumnDefinition] = field(default_factory=list)
    # The composite type of a typed table.
    row_type: ColumnDefinition | None = None
    comment: str | None = None
    commented_at: Place | None = None

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}"


# A definition, the name of a type that the files do not define, or None when even that is not known.
Type = ColumnDefinition | str | None


@dataclass
class AppColumn:
    type: Type
    # The last statement that set its type or its comment, and the files of all such statements.
    place: Place
    files: set[Path]
    comment: str | None = None
    commented_at: Place | None = None
    # False for a column that is only inherited.
    is_local: bool = True
    # False for a column that the files only comment on.
    is_made: bool = True

    @classmethod
    def at(cls, place: Place, kind: Type, is_local: bool = True) -> AppColumn:
        return cls(kind, place, {place.file}, is_local=is_local)

    def touch(self, place: Place) -> None:
        self.place = place
        self.files.add(place.file)


def bases(kind: Type) -> Iterator[ColumnDefinition | str]:
    """A type, and those that it is a domain of."""
    while kind is not None:
        yield kind
        kind = kind.base if isinstance(kind, ColumnDefinition) else None


def holds_text(kind: Type) -> bool | None:
    """None when that cannot be told."""
    root = [None, *bases(kind)][-1]
    if isinstance(root, str):
        return is_text_like(root)
    return None if root is None else False


class Schema:
    def __init__(self) -> None:
        self.definitions: dict[tuple[str, str], ColumnDefinition] = {}
        self.search_path: Sequence[str] = ()
        # Every name that has been in use. One of these that cannot be found is gone, not made elsewhere.
        self.seen: set[str] = set()

    def home(self, schema: str) -> str:
        """Where a new definition lands."""
        return schema or next((name for name in self.search_path if name and name != "$user"), "public")

    def find(self, schema: str, name: str) -> ColumnDefinition | None:
        places = [schema] if schema else [TEMPORARY, *self.search_path, self.home("")]
        return next((self.definitions[place, name] for place in places if (place, name) in self.definitions), None)

    def find_or_stub(self, schema: str, name: str) -> ColumnDefinition:
        return self.find(schema, name) or self.add(ColumnDefinition(self.home(schema), name, "stub"))

    def find_type(self, schema: str, name: str) -> ColumnDefinition | str:
        if schema == "pg_catalog" or (not schema and is_text_like(name) is not None and not self._is_domain(name)):
            return name
        return self.find(schema, name) or self.find(schema, name.removeprefix("_")) or name

    def add(self, definition: ColumnDefinition) -> ColumnDefinition:
        self.definitions[definition.schema, definition.name] = definition
        self.seen.add(definition.name)
        return definition

    def remove(self, definition: ColumnDefinition) -> None:
        del self.definitions[definition.schema, definition.name]

    def move(self, definition: ColumnDefinition, schema: str, name: str) -> None:
        self.remove(definition)
        definition.schema, definition.name = schema, name
        self.add(definition)

    def within(self, schema: str) -> list[ColumnDefinition]:
        return [definition for definition in self.definitions.values() if definition.schema == schema]

    def children(self, table: ColumnDefinition) -> list[ColumnDefinition]:
        return [other for other in self.definitions.values() if table in other.parents or other.row_type is table]

    def family(self, table: ColumnDefinition) -> list[ColumnDefinition]:
        """The table and all that take their columns from it."""
        found = [table]
        for member in found:
            found += [child for child in self.children(member) if child not in found]
        return found

    def drop(self, definition: ColumnDefinition) -> None:
        """With all that depends on it: without CASCADE there is nothing, or the migration would fail."""
        gone = {*self.family(definition)}
        gone |= {other for other in self.definitions.values() if other.base and gone.intersection(bases(other))}
        self.definitions = {key: other for key, other in self.definitions.items() if other not in gone}
        for other in self.definitions.values():
            for name in [name for name, column in other.columns.items() if column.type in gone]:
                del other.columns[name]

    def _is_domain(self, name: str) -> bool:
        found = self.find("", name)
        return bool(found and found.base)


def is_text_like(name: str) -> bool | None:
    """None for a name that is not built in. `char` is the one-byte "char": the parser turns CHAR into `bpchar`."""
    element = name.removeprefix("_")
    return True if element in _TEXT else False if element in _OTHER else None
