"""How two lists of columns differ, down into structs and arrays."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from gov_assets.model.type_names import DECIMALS
from gov_assets.model.types import UNDECLARED, Field, SqlType

# Decimal digits that each integer type needs, by warehouse-neutral name.
_SIGNED = {"tinyint": 3, "smallint": 5, "integer": 10, "bigint": 19, "int64": 19, "hugeint": 39}
_UNSIGNED = {"utinyint": 3, "usmallint": 5, "uinteger": 10, "ubigint": 20, "uhugeint": 39}
_BARE_DECIMALS = {"numeric": (29, 9), "bignumeric": (38, 38), "decimal": (131072, 16383)}
_WIDER = {("real", "double"), ("char", "varchar")}
_SIZED = {"varchar", "char", "string", "bytes", "blob", "timestamp", "timestamptz", "time"}


class Change(NamedTuple):
    kind: Literal["missing", "extra", "retyped", "reordered"]
    # The dotted path. For `reordered` it is the struct's, and empty for the table itself.
    path: str
    before: SqlType = UNDECLARED
    after: SqlType = UNDECLARED


def changes(before: Sequence[Field], after: Sequence[Field], parent: str = "") -> Iterator[Change]:
    """A type that one side does not state matches any."""
    prefix = f"{parent}." if parent else ""
    old, new = _by_name(before), _by_name(after)
    for key, field in old.items():
        if key not in new:
            yield Change("missing", prefix + field.name, before=field.type)
        elif field.type != new[key].type:
            yield from _type_changes(field.type, new[key].type, prefix + field.name)
    for key, field in new.items():
        if key not in old:
            yield Change("extra", prefix + field.name, after=field.type)
    if [key for key in old if key in new] != [key for key in new if key in old]:
        yield Change("reordered", parent, SqlType("struct", (), tuple(before)), SqlType("struct", (), tuple(after)))


def _by_name(fields: Sequence[Field]) -> dict[str | int, Field]:
    return {field.name.casefold() or position: field for position, field in enumerate(fields)}


def _type_changes(before: SqlType, after: SqlType, path: str) -> Iterator[Change]:
    if not before.name or not after.name:
        return
    if before.name != after.name or before.parameters != after.parameters:
        yield Change("retyped", path, before, after)
    elif before.fields and after.fields and before.name == "array":
        for change in _type_changes(before.fields[0].type, after.fields[0].type, path):
            yield change._replace(before=before, after=after) if change[:2] == ("retyped", path) else change
    elif before.fields and after.fields and before.name == "struct":
        yield from changes(before.fields, after.fields, path)
    elif before.fields and after.fields and any(changes(before.fields, after.fields)):
        yield Change("retyped", path, before, after)


def without_parameters(kind: SqlType) -> SqlType:
    return SqlType(kind.name, (), tuple(Field(name, without_parameters(inner)) for name, inner in kind.fields))


def widens(before: SqlType, after: SqlType) -> bool:
    """Whether every value of the old type is the same value in the new one."""
    if before.name == after.name == "array" and before.fields and after.fields:
        return not after.parameters and widens(before.fields[0].type, after.fields[0].type)
    if before.name in _SIGNED | _UNSIGNED and after.name in _SIGNED | _UNSIGNED:
        digits = _SIGNED | _UNSIGNED
        return digits[after.name] > digits[before.name] and not (before.name in _SIGNED and after.name in _UNSIGNED)
    if (old := _digits(before)) and after.name in DECIMALS and (new := _digits(after)):
        return new[0] >= old[0] and new[1] >= old[1]
    if (before.name, after.name) in _WIDER or (before.name == after.name and before.name in _SIZED):
        return _size(after) >= _size(before)
    return before == after


def _digits(kind: SqlType) -> tuple[int, int] | None:
    """Before and after the point."""
    if kind.name in DECIMALS and all(parameter.isdigit() for parameter in kind.parameters):
        if not kind.parameters:
            return _BARE_DECIMALS[kind.name]
        return int(kind.parameters[0]) - int(kind.parameters[1]), int(kind.parameters[1])
    whole = (_SIGNED | _UNSIGNED).get(kind.name)
    return (whole, 0) if whole else None


def _size(kind: SqlType) -> float:
    return int(kind.parameters[0]) if kind.parameters and kind.parameters[0].isdigit() else float("inf")
