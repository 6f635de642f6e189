"""A script as the steps that the warehouse would take, each known to be harmless or else to be looked into.

The lists here name only what is harmless. A statement that is on none of them has to be followed, or is a finding.
"""

import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from gov_assets.model.table import Definition
from gov_assets.sql.mentions import name_parts
from gov_assets.sql.tokens import Token, closing, tokens, word_set
from gov_assets.sql.writing import text_run


class Role(Enum):
    # It reads no rows, like a grant.
    HARMLESS = auto()
    # It reads rows only to decide something, like the condition of an `if` or of a row policy.
    DECIDES = auto()
    # It puts what it reads into a variable, a cursor or a function's result.
    REMEMBERS = auto()
    # It defines a function or a procedure, which does nothing until it is called.
    DEFINES = auto()
    # `begin`, `exception` or `end`. `steps` keeps these to itself.
    BRACKET = auto()
    OTHER = auto()


class Step(NamedTuple):
    sql: str
    role: Role
    # For the `update` that stands for a renamed column: the column's old name.
    renames: str | None = None
    in_block: bool = False
    # The variables that get its result, in lower case, such as `v` or `new.city`. Empty if they are not known.
    into: tuple[str, ...] = ()
    # For the declaration of the variable in `into`: its type, in lower case.
    declares: str | None = None
    # A number for each `begin` block that it stands in, and those of the blocks whose errors it handles.
    blocks: tuple[int, ...] = ()
    handles: tuple[int, ...] = ()


PLPGSQL = word_set("postgres alloydb redshift")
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
_OBJECTS = _HOLD_NO_ROWS | _ROUTINES | _DECIDING | word_set("table view task trigger")
_TABLE_SETTINGS = word_set(
    """add alter modify change rename swap drop set unset reset owner cluster recluster replica enable disable force
    no validate suspend resume refresh execute compact truncate recover"""
)
_BLOCK_WORDS = word_set("begin end else loop do repeat exception atomic try catch")
_CONDITIONS = word_set("if elsif elseif while when until assert")
_REMEMBERING = word_set("for foreach let open fetch get print")
_QUERIES = word_set("select with from values table (")
_NO_VARIABLES = _QUERIES | word_set("insert update delete merge create alter copy call execute set")
_ERROR_TEXTS = word_set("message_text pg_exception_detail pg_exception_hint pg_exception_context")
_MOVING_PRAGMA = re.compile(r"copy|export|import|fts")


def steps(sql: str, dialect: str, in_block: bool = False) -> Iterator[Step]:
    """`in_block` says that it is the body of a routine or of `do`, where a query can fill variables."""
    # Whether the `exception` of each open block has begun.
    blocks: dict[int, bool] = {}
    for number, step in enumerate(_bracketed_steps(sql, dialect, in_block)):
        if step.role is not Role.BRACKET:
            handled = (block for block, is_handling in blocks.items() if is_handling)
            inside = step._replace(blocks=(*blocks, *step.blocks), handles=(*handled, *step.handles))
            yield inside._replace(in_block=True) if in_block else inside
        elif step.sql == "begin":
            blocks[number] = False
        elif blocks and step.sql == "exception":
            blocks[max(blocks)] = True
        elif blocks:
            blocks.popitem()


def _bracketed_steps(sql: str, dialect: str, in_block: bool) -> Iterator[Step]:
    """PL/pgSQL says `declare` once, for all the variables up to the next `begin`."""
    statements = split_at(";", tokens(sql, dialect))
    firsts = [statement[0].text.lower() for statement in statements]
    is_declaring = False
    for position, found in enumerate(statements):
        start = next((at for at, token in enumerate(found) if token.text.lower() not in _BLOCK_WORDS), 0)
        if in_block and dialect in PLPGSQL and found[start].text.lower() == "declare":
            yield from _steps(sql, found[:start], dialect, in_block)
            found = found[start + 1 :]
            is_declaring = "begin" in firsts[position + 1 :]
        is_declaring &= len(found) > 1 and found[0].text.lower() not in _NO_VARIABLES | _BLOCK_WORDS
        if is_declaring:
            yield _declaration(sql, found)
        else:
            is_cursor = "cursor" in (token.text.lower() for token in found[:5])
            yield from _steps(sql, statements[position] if is_cursor else found, dialect, in_block)


def _declaration(sql: str, found: Sequence[Token]) -> Step:
    """`v text := 'a'`, `r record` or `c cursor for select ...`."""
    words, name = [token.text.lower() for token in found], _variable(found[0])
    if words[1] == "alias":
        # Under its second name, a variable would not be followed.
        return Step(_text(sql, found), Role.REMEMBERS)
    is_cursor = "cursor" in words[1:4]
    end = position_of(found, *(("for", "is") if is_cursor else ("=", "default")))
    kind = "record" if is_cursor or words[1] == "refcursor" else "".join(words[1:end]).removesuffix(":")
    if not (value := _text(sql, found[end + 1 :])):
        return Step(_text(sql, found), Role.HARMLESS, into=(name,), declares=kind)
    return Step(value if is_cursor else f"select {value}", Role.REMEMBERS, into=(name,), declares=kind)


def _variable(token: Token) -> str:
    return ".".join(part.text.lower() for part in name_parts(token.text))


def _variables(found: Sequence[Token], start: int) -> tuple[tuple[str, ...], int]:
    """The names in a list such as `strict a, b` or `:a, :b`, and the position at which the list ends."""
    words, names = [*(token.text.lower() for token in found), "", ""], list[str]()
    position = start + (words[start] == "strict")
    while (position := position + (words[position] == ":")) < len(found) and found[position].kind == "name":
        names.append(_variable(found[position]))
        if words[position + 1] != ",":
            return tuple(names), position + 1
        position += 2
    return (), start


def _into(found: Sequence[Token], start: int = 0) -> tuple[str, ...]:
    into = start + position_of(found[start:], "into")
    return _variables(found, into + 1)[0] if into < len(found) else ()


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
        if words[:2] == ["<", "<"] and "".join(words[5:6]) in ("for", "foreach", "while", "loop"):
            # A loop's label. That of a block stays, since `label.variable` would not be followed.
            skipped = 5
        elif words[:2] == ["end", "loop"]:
            return
        elif first in _BLOCK_WORDS:
            skipped = 1 + (first == "end" and words[1] in ("if", "for", "while", "case"))
            yield from [Step(first, Role.BRACKET)] if _is_bracket(first, words[1]) else ()
        elif first in _CONDITIONS:
            skipped = position_of(found, "then", "loop", "do", "begin") + 1
            yield Step(_text(sql, found[: skipped - 1]), Role.DECIDES)
        elif first in ("for", "foreach"):
            skipped = position_of(found, "loop", "do", "begin") + 1
            yield from _loop(sql, found[: skipped - 1], dialect)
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
        elif in_block and "into" in words[(returning := position_of(found, "returning")) :]:
            yield Step(_text(sql, found[:returning]), Role.OTHER)
            yield Step(_text(sql, found[1:]), Role.REMEMBERS, into=_into(found, returning))
            return
        else:
            role = _role(found, words, in_block)
            yield from _remembered(sql, found, words) if role is Role.REMEMBERS else [Step(text, role)]
            return
        found = found[skipped:]


def _is_bracket(word: str, following: str) -> bool:
    """Neither `begin transaction` nor `end if` is one."""
    if word == "begin":
        return following not in ("", "transaction", "work")
    return word == "exception" or (word == "end" and following not in ("if", "for", "while", "case", "loop", "repeat"))


def _loop(sql: str, found: Sequence[Token], dialect: str) -> Iterator[Step]:
    """`for r in <a query, a cursor or a text>`."""
    names, end = _variables(found, 1)
    rows = found[end + 1 :]
    first = rows[0].text.lower() if rows and found[0].text.lower() == "for" else ""
    if first in _QUERIES:
        # BigQuery declares the variable by itself.
        yield Step(_text(sql, rows), Role.REMEMBERS, into=names, declares="record" if dialect == "bigquery" else None)
    elif first == "execute":
        yield from _text_steps(sql, rows, dialect, in_block=True, into=names)
    elif len(rows) == 1 and first.isidentifier():
        # A loop over a cursor declares its variable by itself too.
        yield Step(f"select {first}.*", Role.REMEMBERS, into=names, declares="record")
    else:
        yield Step(_text(sql, found), Role.REMEMBERS)


def _remembered(sql: str, found: Sequence[Token], words: Sequence[str]) -> Iterator[Step]:
    """The query whose result `select ... into v`, `v := ...` or the like keeps, or else the whole statement."""
    into, equals = position_of(found, "into"), position_of(found, "=")
    names, end = _variables(found, min(into + 1, len(found)))
    if words[0] in _QUERIES:
        rest = found[end if names else into + position_of(found[into:], "from") :]
        yield Step(f"{_text(sql, found[:into])} {_text(sql, rest)}", Role.REMEMBERS, into=names)
    elif words[0] == "fetch" and names:
        yield Step(f"select {words[into - 1]}.*", Role.REMEMBERS, into=names)
    elif words[0] == "open" and words[2] == "for" and words[3] in _QUERIES:
        yield Step(_text(sql, found[3:]), Role.REMEMBERS, into=(_variable(found[1]),))
    elif words[0] == "get" and "diagnostics" in words[1:3]:
        for item in split_at(",", found[words.index("diagnostics") + 1 :]):
            name = item[-1].text.lower()
            value = f"sqlerrm as {name}" if name in _ERROR_TEXTS else "null"
            yield Step(f"select {value}", Role.REMEMBERS, into=(_variable(item[0]),))
    elif equals < len(found) and (equals == 1 or words[equals - 1] == ":"):
        names = (_variable(found[0]),) if words[1] in (":", "=", "[") else ()
        yield Step(f"select {_text(sql, found[equals + 1 :])}", Role.REMEMBERS, into=names)
    else:
        yield Step(_text(sql, found), Role.REMEMBERS)


def _text_steps(
    sql: str, found: Sequence[Token], dialect: str, in_block: bool, into: tuple[str, ...] = ()
) -> Iterator[Step]:
    text, into = _text(sql, found), into or _into(found)
    run = text_run(text, dialect, in_block, is_deep=False)
    if run.texts:
        yield from steps_in_texts(run.texts, Step(text, Role.OTHER, into=into), dialect)
    else:
        yield Step(text, Role.HARMLESS if run.only_maintains else Role.OTHER, into=into)


def steps_in_texts(texts: Sequence[str], running: Step, dialect: str) -> Iterator[Step]:
    """The steps that `running`, an `execute` or a `do`, takes if these are its texts."""
    found = tokens(running.sql, dialect)
    inner = [step for text in texts for step in steps(text, dialect, in_block=True)]
    if position_of(found, "into") < len(found) or running.into:
        inner = [s._replace(role=Role.REMEMBERS, into=running.into) if s.role is Role.OTHER else s for s in inner]
    if bound := found[position_of(found, "using") + 1 :]:
        inner.insert(0, Step(f"select {_text(running.sql, bound[: position_of(bound, 'into')])}", Role.REMEMBERS))
    for step in inner:
        yield step._replace(blocks=running.blocks + step.blocks, handles=running.handles + step.handles)


def _object(words: Sequence[str]) -> str:
    """What `create` or `alter` is about, such as `index` in `create unique index`."""
    start = words[1:7] if words[0] in ("create", "alter") else ()
    return next((word for word in start if word in _OBJECTS or word in ("on", "for", "as", "(", "add", "set")), "")


def _role(found: Sequence[Token], words: Sequence[str], in_block: bool) -> Role:
    first, about = words[0], _object(words)
    is_setting = (first == "pragma" and not _MOVING_PRAGMA.search(words[1])) or (first == "load" and len(found) == 2)
    if in_block and found[0].kind == "name" and (words[1] == "=" or words[1:3] == [":", "="]):
        return Role.REMEMBERS
    is_setting |= first == "open" and len(found) == 2
    if first in _HARMLESS or is_setting or first == "explain" or "statistics" in (about, words[1]):
        return Role.HARMLESS
    if about in _HOLD_NO_ROWS:
        return Role.HARMLESS if first == "alter" or {"clone", "from"}.isdisjoint(words) else Role.OTHER
    if about in _ROUTINES:
        return Role.DEFINES if first == "create" else Role.HARMLESS
    if about in _DECIDING or first == "raise":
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
            is_temporary = not {"temp", "temporary"}.isdisjoint(words[:at])
            parameters = _parameters(found[at + 1 :], about) if about != "view" else ()
            yield Definition(name, body, about != "view", is_temporary, parameters=parameters)


def _parameters(found: list[Token], kind: str) -> tuple[str, ...]:
    """The names in `(a text, inout b int)`. A function is called without its `out` parameters."""
    listed = split_at(",", found[1 : closing(found, 0)]) if found and found[0].text == "(" else []
    words = ([token.text.lower().strip('"`') for token in item] for item in listed)
    given = (item for item in words if kind == "procedure" or "out" not in item[:2])
    return tuple(item[len(item) > 1 and item[0] in ("in", "out", "inout", "variadic")] for item in given)


def _body(sql: str, found: Sequence[Token]) -> str:
    body = found[position_of(found, "as", "return", "begin") + 1 :]
    if body and body[0].kind == "string":
        return body[0].value
    return _text(sql, body[1:] if body and body[0].text.lower() in ("table", "atomic") else body)
