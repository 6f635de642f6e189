"""A script as the steps that the warehouse would take, each known to be harmless or else to be looked into.

The lists here name only what is harmless. A statement that is on none of them has to be followed, or is a finding.
"""

import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from gov_assets.lineage.effects import text_run, word_set
from gov_assets.lineage.text import Token, name_parts, tokens, unquoted
from gov_assets.model.table import Definition


class Role(Enum):
    # It reads no rows, like a grant.
    HARMLESS = auto()
    # It reads rows only to decide something, like the condition of an `if` or of a row policy.
    DECIDES = auto()
    # It puts what it reads into a variable, a cursor or a function's result.
    REMEMBERS = auto()
    # It defines a function or a procedure, which does nothing until it is called.
    DEFINES = auto()
    OTHER = auto()


class Step(NamedTuple):
    sql: str
    role: Role
    # For the `update` that stands for a renamed column: the column's old name.
    renames: str | None = None
    in_block: bool = False


_HARMLESS = word_set(
    """grant revoke deny drop undrop truncate comment security vacuum analyze analyse optimize msck reindex cluster
    checkpoint force refresh show describe desc list use reset unset discard deallocate close commit rollback abort
    start savepoint release lock unlock listen unlisten notify cache uncache generate
    install attach detach null exit continue break leave"""
)
# What `create` and `alter` may be about without moving a row.
_HOLD_NO_ROWS = word_set(
    """schema database index sequence type domain extension role user group secret statistics tag stage format
    session warehouse privileges integration collation"""
)
_ROUTINES = word_set("function macro procedure")
_DECIDING = word_set("policy stream")
_OBJECTS = _HOLD_NO_ROWS | _ROUTINES | _DECIDING | word_set("table view task")
_TABLE_SETTINGS = word_set(
    """add alter modify change rename swap drop set unset reset owner cluster recluster replica enable disable force
    no validate suspend resume refresh execute compact truncate recover"""
)
_BLOCK_WORDS = word_set("begin end else loop do repeat exception atomic try catch")
_CONDITIONS = word_set("if elsif elseif while when until assert")
_REMEMBERING = word_set("for foreach let open fetch get raise print")
_QUERIES = word_set("select with from values table (")
_MOVING_PRAGMA = re.compile(r"copy|export|import|fts")


def steps(sql: str, dialect: str, in_block: bool = False) -> Iterator[Step]:
    """`in_block` says that it is the body of a routine or of `do`, where a query can fill variables."""
    for statement in split_at(";", tokens(sql, dialect)):
        for step in _steps(sql, statement, dialect, in_block):
            yield step._replace(in_block=True) if in_block else step


def split_at(separator: str, found: Sequence[Token]) -> list[Sequence[Token]]:
    """Outside parentheses only. Empty parts are left out."""
    ends = [-1, *(position for position, word in _outermost(found) if word == separator), len(found)]
    return [found[start + 1 : end] for start, end in pairwise(ends) if end > start + 1]


def _outermost(found: Sequence[Token]) -> Iterator[tuple[int, str]]:
    depth = 0
    for position, token in enumerate(found):
        depth = max(depth - (token.text in (")", "]")), 0)
        if depth == 0:
            yield position, token.text.lower()
        depth += token.text in ("(", "[")


def position_of(found: Sequence[Token], *words: str) -> int:
    """Of the first of these words outside parentheses, or else the end."""
    return next((position for position, word in _outermost(found) if word in words), len(found))


def _text(sql: str, found: Sequence[Token]) -> str:
    return sql[found[0].start : found[-1].end] if found else ""


def _steps(sql: str, found: Sequence[Token], dialect: str, in_block: bool) -> Iterator[Step]:
    while found:
        words = [*(token.text.lower() for token in found), "", ""]
        first, text = words[0], _text(sql, found)
        # PostgreSQL's `do` is followed by a string, and BigQuery's by a statement.
        if first in ("execute", "exec") or (first == "do" and words[1].startswith(("$", "'", "language"))):
            yield from _text_steps(sql, found, dialect, in_block)
            return
        if first in _BLOCK_WORDS:
            skipped = 1 + (first == "end" and words[1] in ("if", "for", "while", "case"))
        elif first in _CONDITIONS or first in ("for", "foreach"):
            skipped = position_of(found, "then", "loop", "do", "begin") + 1
            role = Role.DECIDES if first in _CONDITIONS else Role.REMEMBERS
            is_loop = first == "for" and words[2] == "in" and words[3] in _QUERIES
            yield Step(_text(sql, found[3 * is_loop : skipped - 1]), role)
        elif first in ("return", "perform") and words[1]:
            rest = _text(sql, found[1 + (words[1] in ("query", "next")) :])
            yield from steps(rest if words[1] == "query" else f"select {rest}", dialect, in_block)
            return
        elif first == "explain" and not {"analyze", "analyse"}.isdisjoint(words[:6]):
            skipped = 1 + position_of(found[1:], "insert", "update", "merge", "create", "select", "with", "delete")
        elif (first == "prepare" or _object(words) == "task") and "as" in words:
            skipped = position_of(found, "as") + 1
            if words[skipped] in _QUERIES:
                yield Step(text, Role.REMEMBERS)
                return
        elif first == "alter" and _object(words) in ("table", "view"):
            yield from _alterations(sql, found, words)
            return
        else:
            role = _role(found, words, in_block)
            yield Step(_remembered(sql, found) if role is Role.REMEMBERS else text, role)
            if in_block and "into" in words[position_of(found, "returning") :]:
                yield Step(_text(sql, found[1:]), Role.REMEMBERS)
            return
        found = found[skipped:]


def _remembered(sql: str, found: Sequence[Token]) -> str:
    """The query whose result `select ... into v` or `v := ...` keeps, or else the whole statement."""
    into, colon = position_of(found, "into"), position_of(found, ":")
    if found[0].text.lower() in _QUERIES:
        return f"{_text(sql, found[:into])} {_text(sql, found[into + position_of(found[into:], 'from') :])}"
    is_assignment = [token.text for token in found[colon : colon + 2]] == [":", "="]
    return f"select {_text(sql, found[colon + 2 :])}" if is_assignment else _text(sql, found)


def _text_steps(sql: str, found: Sequence[Token], dialect: str, in_block: bool) -> Iterator[Step]:
    text = _text(sql, found)
    run = text_run(text, dialect, in_block, is_deep=False)
    if not run.texts:
        yield Step(text, Role.HARMLESS if run.only_maintains else Role.OTHER)
        return
    if bound := found[position_of(found, "using") + 1 :]:
        yield Step(f"select {_text(sql, bound)}", Role.REMEMBERS)
    has_into = position_of(found, "into") < len(found)
    for step in (step for inner in run.texts for step in steps(inner, dialect, in_block=True)):
        yield step._replace(role=Role.REMEMBERS) if has_into and step.role is Role.OTHER else step


def _object(words: Sequence[str]) -> str:
    """What `create` or `alter` is about, such as `index` in `create unique index`."""
    start = words[1:7] if words[0] in ("create", "alter") else ()
    return next((word for word in start if word in _OBJECTS or word in ("on", "for", "as", "(", "add", "set")), "")


def _role(found: Sequence[Token], words: Sequence[str], in_block: bool) -> Role:
    first, about = words[0], _object(words)
    is_setting = (first == "pragma" and not _MOVING_PRAGMA.search(words[1])) or (first == "load" and len(found) == 2)
    if first in _HARMLESS or is_setting or first == "explain" or "statistics" in (about, words[1]):
        return Role.HARMLESS
    if about in _HOLD_NO_ROWS:
        return Role.HARMLESS if first == "alter" or {"clone", "from"}.isdisjoint(words) else Role.OTHER
    if about in _ROUTINES:
        return Role.DEFINES if first == "create" else Role.HARMLESS
    if about in _DECIDING:
        return Role.DECIDES
    assigns = (":", "=") in pairwise(words)
    fills_variables = first == "declare" or (first in _QUERIES and position_of(found, "into") < len(found))
    is_assignment = assigns and first not in _QUERIES and position_of(found, ":") < 6 and first != "call"
    if first in _REMEMBERING or is_assignment or "set_config" in words or (in_block and fills_variables):
        return Role.REMEMBERS
    return Role.OTHER


def _alterations(sql: str, found: Sequence[Token], words: Sequence[str]) -> Iterator[Step]:
    """An `alter table` that gives a column values becomes the `update` that would do the same."""
    at = words.index(_object(words)) + 1
    while words[at] in ("if", "exists", "only"):
        at += 1
    action = words[at + 1 : at + 3]
    moves_table = action in (["rename", "to"], ["swap", "with"], ["set", "schema"])
    if moves_table or not action or action[0] not in _TABLE_SETTINGS:
        yield Step(_text(sql, found), Role.OTHER)
        return
    verb = ""
    for clause in split_at(",", found[at + 1 :]):
        # `add a int, b int` and `add (a int, b int)` say the verb once.
        if clause[0].text.lower() in _TABLE_SETTINGS:
            verb, clause = clause[0].text.lower(), clause[1:]
        while clause and clause[0].text.lower() in ("column", "columns", "if", "not", "exists"):
            clause = clause[1:]
        for column in split_at(",", clause[1:-1]) if clause and clause[0].text == "(" else [clause]:
            if len(column) > 1 and (change := _new_value(sql, verb, column)):
                name, value, old = change
                yield Step(f"update {found[at].text} set {name} = {value}", Role.OTHER, old)
    yield Step(_text(sql, found), Role.DECIDES if "from" in words else Role.HARMLESS)


def _new_value(sql: str, verb: str, column: Sequence[Token]) -> tuple[str, str, str | None] | None:
    """The column that gets values, their SQL, and the column's old name if it is renamed."""
    name, words = column[0].text, [token.text.lower() for token in column]
    if words[0] in ("constraint", "primary", "foreign", "unique", "check", "exclude", "row", "search", "partition"):
        return None
    if verb == "rename" or (verb == "change" and words[1] not in ("comment", "type", "set", "drop", "first", "after")):
        new = column[-1 if verb == "rename" else 1].text
        return (new, name, name_parts(name)[-1].text) if column[0].kind == "name" and new != name else None
    start = position_of(column, "as", "default", "using", "materialized", "alias") + 1
    if verb not in ("add", "alter", "modify") or "policy" in words:
        return None
    if start >= len(column) or words[start] == "identity":
        return (name, "null", None) if verb == "add" else None
    end = start + position_of(column[start:], "stored", "virtual", "persisted", "comment", "options", "constraint")
    return name, re.sub(r"(?i)\s+not\s+null$", "", _text(sql, column[start:end])), None


def definitions_in(sql: str, dialect: str) -> Iterator[Definition]:
    """The views, streams, functions and procedures that a script makes."""
    if not re.search(r"(?i)\b(view|function|macro|procedure|stream)\b", sql):
        return
    for step in steps(sql, dialect):
        found = tokens(step.sql, dialect)
        words = [*(token.text.lower() for token in found), "", ""]
        about = _object(words)
        if about == "stream" and (base := found[position_of(found, "on") + 1 :][1:2]):
            name = tuple(part.text for part in name_parts(found[position_of(found, "on", "copy") - 1].text))
            yield Definition(name, f"select * from {base[0].text}")
        if words[0] != "create" or about not in (*_ROUTINES, "view", "table"):
            continue
        at = words.index(about) + 1
        if about == "table" and words[at] != "function":
            continue
        while words[at] in ("function", "if", "not", "exists"):
            at += 1
        if at < len(found) and found[at].kind == "name":
            name = tuple(part.text for part in name_parts(found[at].text))
            body = step.sql if about == "view" else _body(step.sql, found[at + 1 :])
            yield Definition(name, body, about != "view", not {"temp", "temporary"}.isdisjoint(words[:at]))


def _body(sql: str, found: Sequence[Token]) -> str:
    body = found[position_of(found, "as", "return", "begin") + 1 :]
    if body and body[0].kind == "string":
        return unquoted(body[0].text).replace("''", "'") if body[0].text[0] == "'" else unquoted(body[0].text)
    return _text(sql, body[1:] if body and body[0].text.lower() in ("table", "atomic") else body)
