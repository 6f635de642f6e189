"""SQL types by meaning: every spelling of a type parses to the same value."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from gov_assets.model.project import Column
from gov_assets.model.type_names import canonical_type

_TOKEN = re.compile(r"""\s*("(?:[^"]|"")*"|`[^`]*`|'(?:[^']|'')*'|[\w$]+|\S)""")
_CLOSING = {"<": ">", "(": ")"}
_MODIFIERS = frozenset({"not", "null", "options", "collate", "default"})
_MAX_DEPTH = 40


class Field(NamedTuple):
    name: str
    type: "SqlType"


class SqlType(NamedTuple):
    """A scalar, a `struct` with fields, an `array` with one unnamed field, or a `map` with two.

    The name is empty where no type is declared. A bare `struct` or `array` has no fields.
    """

    name: str
    parameters: tuple[str, ...] = ()
    fields: tuple[Field, ...] = ()

    def __str__(self) -> str:
        inner = ", ".join(f"{field.name} {field.type}".strip() for field in self.fields)
        parameters = f"({', '.join(self.parameters)})" if self.parameters else ""
        return f"{self.name}<{inner}>" if inner else self.name + parameters


UNDECLARED = SqlType("")


def array_of(element: SqlType) -> SqlType:
    return SqlType("array", fields=(Field("", element),))


@lru_cache(maxsize=4096)
def parse_type(text: str | None, adapter: str) -> SqlType:
    """Text that is no type becomes a scalar of that name, which equals only itself."""
    if not text or not text.strip():
        return UNDECLARED
    parser = _TypeParser(_TOKEN.findall(text), adapter)
    try:
        parsed = parser.type(0)
        if not parser.peek():
            return parsed
    except ValueError:
        pass
    return SqlType(" ".join(text.lower().split()))


def declared_fields(columns: Iterable[Column], adapter: str) -> tuple[Field, ...]:
    """YAML columns as a tree: `addr.zip` becomes a field of `addr`, also where that is a bare `array`."""
    row = SqlType("struct")
    flat: list[Field] = []
    nested: list[tuple[list[str], SqlType]] = []
    for column in columns:
        name, kind = unquote(column.name), parse_type(column.data_type, adapter)
        if "." in name and not column.name.startswith('"'):
            nested.append(([unquote(part) for part in name.split(".")], kind))
        elif nested:
            nested.append(([name], kind))
        else:
            flat.append(Field(name, kind))
    row = row._replace(fields=tuple(flat))
    for path, kind in nested:
        row = _with_field(row, path, kind)
    return row.fields


def leaves(fields: Iterable[Field], prefix: str = "") -> Iterator[tuple[str, SqlType]]:
    """Dotted paths to the leaf fields. Arrays add nothing to a path, as in BigQuery."""
    for name, kind in fields:
        inner = kind
        while inner.name == "array" and inner.fields:
            inner = inner.fields[0].type
        if inner.name == "struct" and inner.fields:
            yield from leaves(inner.fields, f"{prefix}{name}.")
        else:
            yield prefix + name, kind


def unquote(name: str) -> str:
    if len(name) > 1 and name[0] == name[-1] and name[0] in '"`' and name[0] not in name[1:-1].replace('""', ""):
        return name[1:-1].replace('""', '"')
    return name


def _with_field(parent: SqlType, path: list[str], kind: SqlType) -> SqlType:
    if not path:
        if not parent.fields or kind.fields:
            return kind if kind.name else parent
        # The children were listed before their parent.
        return array_of(parent) if kind.name == "array" and parent.name != "array" else parent
    if parent.name == "array":
        return array_of(_with_field(parent.fields[0].type if parent.fields else UNDECLARED, path, kind))
    fields = list(parent.fields)
    position = next((i for i, field in enumerate(fields) if field.name.lower() == path[0].lower()), len(fields))
    name, existing = fields[position] if position < len(fields) else (path[0], UNDECLARED)
    fields[position : position + 1] = [Field(name, _with_field(existing, path[1:], kind))]
    return SqlType("struct", fields=tuple(fields))


class _TypeParser:
    def __init__(self, tokens: list[str], adapter: str) -> None:
        self.tokens = tokens
        self.adapter = adapter
        self.position = 0

    def peek(self, ahead: int = 0) -> str:
        index = self.position + ahead
        return self.tokens[index].lower() if index < len(self.tokens) else ""

    def take(self) -> str:
        if not self.peek():
            raise ValueError("the type ends early")
        self.position += 1
        return self.tokens[self.position - 1]

    def type(self, depth: int) -> SqlType:
        if depth > _MAX_DEPTH:
            raise ValueError("the type is nested too deeply")
        word = self.peek()
        if word in ("struct", "record", "row", "object", "union") and self.peek(1) in _CLOSING:
            self.take()
            parsed = SqlType("union" if word == "union" else "struct", fields=self.fields(depth, named=True))
        elif word in ("array", "list", "map", "range") and self.peek(1) in _CLOSING:
            self.take()
            parsed = SqlType("array" if word == "list" else word, fields=self.fields(depth, named=False))
        else:
            parsed = self.scalar()
        while self.peek() in ("[", "array"):
            size = self.enclosed("]") if self.take() == "[" else ()
            parsed = array_of(parsed)._replace(parameters=size)
        if self.peek() in _MODIFIERS:
            while self.peek() not in ("", ",", ">", ")"):
                if self.take() == "(":
                    self.enclosed(")")
        return parsed

    def fields(self, depth: int, named: bool) -> tuple[Field, ...]:
        closing = _CLOSING[self.take()]
        fields = []
        while self.peek() != closing:
            has_name = named and self.peek(1) not in (",", "<", "(", closing)
            name = unquote(self.take()) if has_name else ""
            if self.peek() == ":":
                self.take()
            fields.append(Field(name, self.type(depth + 1)))
            if self.peek() != closing and self.take() != ",":
                raise ValueError("fields need commas")
        self.take()
        return tuple(fields)

    def scalar(self) -> SqlType:
        words: list[str] = []
        parameters: tuple[str, ...] = ()
        # `timestamp(3) with time zone` has words on both sides of its parameters.
        while (word := self.peek()) not in ("", ",", ">", ")", "[") and word not in _MODIFIERS:
            if word == "array" and words:
                break
            if self.take() == "(":
                parameters = self.enclosed(")")
            else:
                words.append(unquote(word))
        if not words:
            raise ValueError("a type needs a name")
        return SqlType(*canonical_type(" ".join(words), parameters, self.adapter))

    def enclosed(self, closing: str) -> tuple[str, ...]:
        values = []
        while (token := self.take()) != closing:
            if token != ",":
                values.append(token if token.startswith("'") else token.lower())
        return tuple(values)
