"""The statements of a migration, by PostgreSQL's own parser."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

# The package's type stubs hold a syntax error, which would stop mypy.
postgast: Any = import_module("postgast")
pg: Any = postgast.pg_query_pb2
DecodeError: type[Exception] = import_module("google.protobuf.message").DecodeError

# The parser's library overflows the stack on a far longer chain of operators.
_MAX_TOKENS = 20_000
_CHANGES_ROWS = re.compile(r"(insert|update|delete|merge)\b", re.IGNORECASE)
_COPY_DATA = re.compile(r"^copy\s[^;]*\sfrom\s+stdin[^;]*;.*?^\\\.$", re.IGNORECASE | re.MULTILINE | re.DOTALL)
_PSQL_COMMAND = re.compile(r"^[ \t]*\\[a-z!].*$", re.MULTILINE)
_PLACEHOLDER = re.compile(r"\$\{(?:\w+[:.])*(\w+)\}")
_COMMENTS = frozenset({pg.SQL_COMMENT, pg.C_COMMENT})
_MAKES_COLUMNS = re.compile(r"\bcreate\s+(unlogged\s+)?table\b(?!.*\bpartition\s+of\b)|\badd\s+column\b", re.I | re.S)


class Place(NamedTuple):
    file: Path
    line: int


class Unresolved(NamedTuple):
    place: Place
    reason: str
    is_error: bool = False


class Text:
    """SQL that starts at some line of a file."""

    def __init__(self, sql: str, start: Place) -> None:
        self.sql = sql
        self.start = start
        self._breaks = [match.end() for match in re.finditer(b"\n", sql.encode())]

    def place(self, byte: int) -> Place:
        return Place(self.start.file, self.start.line + bisect_right(self._breaks, byte))


class MigrationStatement(NamedTuple):
    # A field name of the parser's Node, such as `create_stmt`, and that field.
    kind: str
    node: Any
    place: Place
    text: Text


def read_statements(sql: str, file: Path) -> list[MigrationStatement | Unresolved]:
    """In order, with the statements of a DO block in its place."""
    if "\0" in sql:
        return [Unresolved(Place(file, 1), "It holds a NUL character", is_error=True)]
    found = _parse(Text(sql, Place(file, 1)))
    if any(isinstance(item, Unresolved) and item.is_error for item in found):
        # Only now, because these patterns can also match inside a string.
        sql = _COPY_DATA.sub(lambda match: "\n" * match[0].count("\n"), sql)
        return _parse(Text(_PLACEHOLDER.sub(r"\1", _PSQL_COMMAND.sub("", sql)), Place(file, 1)))
    return found


def unwrap(node: Any) -> tuple[str, Any]:
    kind = node.WhichOneof("node") or ""
    return kind, getattr(node, kind, None)


def names(nodes: Any) -> list[str]:
    return [node.string.sval for node in nodes]


def _parse(text: Text) -> list[MigrationStatement | Unresolved]:
    try:
        pieces = postgast.split(text.sql)
        starts = [token.start for token in postgast.scan(text.sql).tokens if token.token not in _COMMENTS]
    except postgast.PgQueryError as error:
        place = text.place(len(text.sql[: max(error.cursorpos - 1, 0)].encode()))
        return [Unresolved(place, f"PostgreSQL cannot parse it: {error.message.splitlines()[0][:200]}", is_error=True)]
    found: list[MigrationStatement | Unresolved] = []
    data, end = text.sql.encode(), 0
    for piece in pieces:
        # From the next token on, because a comment before it may hold the same text.
        start = data.index(piece.encode(), starts[bisect_left(starts, end + bool(end))])
        end = start + len(piece.encode())
        if not _CHANGES_ROWS.match(piece):
            found += _statement(Text(piece, text.place(start)), bisect_left(starts, end) - bisect_left(starts, start))
    return found


def _statement(text: Text, tokens: int) -> Iterator[MigrationStatement | Unresolved]:
    try:
        tree = postgast.parse(text.sql) if tokens <= _MAX_TOKENS else None
    except DecodeError:
        # Protocol buffers nest 100 deep, which is a chain of about 45 operators or unions.
        tree = None
    if tree is None:
        if re.match(r"(create|alter)\s+(\w+\s+)?table\b", text.sql, re.IGNORECASE):
            yield Unresolved(text.start, "A statement is too long or too deeply nested", is_error=True)
        return
    kind, node = unwrap(tree.stmts[0].stmt)
    yield from _do_block(node, text) if kind == "do_stmt" else [MigrationStatement(kind, node, text.start, text)]


def _do_block(node: Any, text: Text) -> Iterator[MigrationStatement | Unresolved]:
    """Every branch counts as taken."""
    options = {option.def_elem.defname: option.def_elem for option in node.args}
    if "as" not in options:
        return
    body, start = options["as"].arg.string.sval, text.place(options["as"].location)
    try:
        tree = postgast.parse_plpgsql("do '" + body.replace("'", "''") + "'")
    except postgast.PgQueryError as error:
        if _MAKES_COLUMNS.search(body):
            yield Unresolved(start, f"the DO block cannot be parsed: {error.message}")
        return
    for kind, statement in _embedded(tree):
        place = Place(start.file, start.line + statement.get("lineno", 1) - 1)
        source = statement["sqlstmt" if kind == "PLpgSQL_stmt_execsql" else "query"]["PLpgSQL_expr"]["query"]
        sql = source if kind == "PLpgSQL_stmt_execsql" else _constant(source)
        if sql is not None:
            yield from _parse(Text(sql, place))
        elif _MAKES_COLUMNS.search(source if "'" in source or "$" in source else body):
            yield Unresolved(place, "EXECUTE puts its statement together at run time")


def _embedded(tree: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree if isinstance(tree, list) else ()):
        if key in ("PLpgSQL_stmt_execsql", "PLpgSQL_stmt_dynexecute"):
            yield str(key), child
        else:
            yield from _embedded(child)


def _constant(expression: str) -> str | None:
    value = postgast.parse(f"select {expression}").stmts[0].stmt.select_stmt.target_list[0].res_target.val
    return value.a_const.sval.sval if value.HasField("a_const") else None
