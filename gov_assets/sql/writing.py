"""What a statement does besides reading. This goes by its words, so it also works on scripts that no parser takes."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gov_assets.sql.mentions import TSQL, Mention, name_parts
from gov_assets.sql.tokens import Token, closing, tokens, word_set

_VERBS = word_set("insert update delete merge truncate create drop alter copy")
_BEFORE_STATEMENT = word_set("; ( ) begin then else do loop analyze") | {""}
_OBJECTS = word_set("table view function macro procedure")
_TEMPORARY = word_set("temp temporary volatile")
_BEFORE_NAME = _OBJECTS | _TEMPORARY | word_set("or replace if not exists into from only overwrite ignore schema")
_ENDS_KIND = word_set("( ; on for as from add set in with") | {""}
_NO_NAME = word_set("set values row by when as is in and end")
_READING = word_set("select with from ( values table show describe desc explain summarize pivot unpivot")
_SESSION_ONLY = word_set("set use declare commit rollback load")
_CHANGING_FUNCTIONS = word_set("nextval setval dblink_exec lo_export lo_import lo_unlink")
_MAINTENANCE = word_set("grant revoke drop alter truncate comment vacuum analyze refresh reindex cluster set")
_HOLD_NO_ROWS = word_set("index role user schema policy sequence")
_MOVES_VALUES = re.compile(
    r"(?s)\b(?:select|rename|swap|generated|clone|set\s+schema|type\b.*\busing|(?:add|set)\b.*\bdefault)\b"
)
# Quick ways to rule most SQL out, once it is in lower case.
_MAY_EXPORT = re.compile(r"copy|export|unload")
_MAY_RUN_TEXT = re.compile(r"query\s*\(|identifier\s*\(|table\s*\(|unload\s*\(|exec(?:ute)?\b|do\s*(?:[$']|language)")
_DO = (("do", ""), ("do", ";"))
_PREPARES = word_set("postgres alloydb redshift duckdb trino athena")


class Write(NamedTuple):
    table: Mention
    verb: str
    # It puts values there, as `insert` does and `drop` does not.
    stores: bool = False
    is_temporary: bool = False
    # The table whose rows it gets by a rename.
    renamed_from: Mention | None = None
    # It makes a view or a routine, which holds no rows of its own.
    only_defines: bool = False
    # It is about a routine or a whole schema, and not about a table or a view.
    is_other_object: bool = False

    @property
    def copies_rows(self) -> bool:
        return self.stores and not self.only_defines


class TextRun(NamedTuple):
    """What a statement hands to the warehouse as text, as in `execute immediate` or `query_table(...)`."""

    texts: tuple[str, ...] = ()
    # Some of it is computed, so it could name any table.
    is_computed: bool = False
    # It is computed, and whatever it comes to reads no rows.
    only_maintains: bool = False


def writes_of(sql: str, dialect: str) -> Iterator[Write]:
    """The tables that the SQL writes, also through a string that it runs, as with `execute immediate`."""
    yield from writes_in(tokens(sql, dialect))
    for text in text_run(sql, dialect).texts:
        yield from writes_of(text, dialect)


def writes_in(found: Sequence[Token]) -> Iterator[Write]:
    words = [*(token.text.lower() for token in found), "", "", ""]
    verb = ""
    for position, word in enumerate(words[: len(found)]):
        # `prepare p as insert`, `create task t as insert`.
        is_body = words[position - 1] == "as" and words[position + 1] in ("into", "from", "overwrite")
        if (words[position - 1] in _BEFORE_STATEMENT or is_body) and (word in _VERBS or word == "select"):
            verb = word
            yield from _writes_at(found, words, position) if word in _VERBS else ()
        elif word == "into" and verb == "select":
            yield from _writes_at(found, words, position)


def _writes_at(found: Sequence[Token], words: Sequence[str], start: int) -> Iterator[Write]:
    verb, position = words[start], start + 1
    while words[position] in _BEFORE_NAME or (verb in ("create", "drop", "alter") and _is_kind(words, position)):
        position += 1
    between = set(words[start + 1 : position])
    is_about_table = not between.isdisjoint(_OBJECTS) or (verb == "drop" and "schema" in between)
    table = _name_at(found, position)
    if table is None or (verb in ("create", "drop", "alter") and not is_about_table):
        return
    rest = words[position + 1 : words.index(";", position) if ";" in words[position:] else None]
    if verb == "copy" and "into" not in between and "from" not in rest:
        return
    if "schema" in between:
        table = Mention(table.written, (*table.parts, *name_parts("*")))
    stores = verb in ("insert", "update", "merge", "copy", "into") or (verb == "create" and _fills(rest))
    only_defines = not between.isdisjoint(_OBJECTS - {"table"}) and "materialized" not in between
    is_other = not between.isdisjoint(("function", "macro", "procedure", "schema"))
    yield Write(table, verb, stores, not between.isdisjoint(_TEMPORARY), None, only_defines, is_other)
    is_rename = verb == "alter" and tuple(rest[:2]) in (("rename", "to"), ("swap", "with"))
    if is_rename and (new := _name_at(found, position + 3)):
        parts = (*table.parts[: -len(new.parts)], *new.parts)
        yield Write(Mention(new.written, parts), "create", stores=True, renamed_from=table, only_defines=only_defines)
        if rest[0] == "swap":
            yield Write(table, "create", stores=True, renamed_from=new, only_defines=only_defines)
    while verb in ("drop", "truncate") and words[position + 1] == "," and (table := _name_at(found, position + 2)):
        position += 2
        yield Write(table, verb, is_other_object=is_other)


def _is_kind(words: Sequence[str], position: int) -> bool:
    """`snapshot` is a kind in `create snapshot table t`, and a name in `create table snapshot`."""
    ahead = next((word for word in words[position : position + 3] if word in _OBJECTS | _ENDS_KIND), "")
    return ahead in _OBJECTS and words[position - 1] not in _OBJECTS | {"exists", "schema"}


def _fills(rest: Sequence[str]) -> bool:
    return not {"as", "clone", "copy"}.isdisjoint(rest)


def _name_at(found: Sequence[Token], position: int) -> Mention | None:
    if position >= len(found) or found[position].kind != "name" or found[position].text.lower() in _NO_NAME:
        return None
    parts = name_parts(found[position].text)
    return Mention(found[position].text, parts) if parts else None


def exports(sql: str, dialect: str) -> bool:
    """Whether it writes rows to a file: `copy ... to`, `copy into @stage`, `export data` or `unload`."""
    if not _MAY_EXPORT.search(sql.lower()):
        return False
    found = tokens(sql, dialect)
    words = [*(token.text.lower() for token in found), ";", ";"]
    for position, word in enumerate(words[: len(found)]):
        rest = words[position + 1 : words.index(";", position)] if word in ("copy", "export", "unload") else []
        if rest and words[position - 1] in _BEFORE_STATEMENT - {"(", ")"}:
            is_to_file = rest[0] == "into" and "".join(rest[1:2]).startswith(("@", "'"))
            if word != "copy" or "to" in rest or is_to_file:
                return True
    return False


def only_reads(sql: str, dialect: str) -> bool:
    """Whether it is certain that sending it changes nothing that outlasts the connection."""
    words = [token.text.lower() for token in tokens(sql, dialect)]
    for position, word in enumerate(words):
        following = words[position + 1] if position + 1 < len(words) else ";"
        if word in _CHANGING_FUNCTIONS or word.endswith(".nextval") or word.startswith("system$"):
            return False
        is_first = word != ";" and (position == 0 or words[position - 1] == ";")
        opens_transaction = word == "begin" and following in (";", "transaction")
        is_lookup = word == "pragma" and following.startswith(("show", "table_info", "database_", "version"))
        if is_first and not (word in _READING or word in _SESSION_ONLY or opens_transaction or is_lookup):
            return False
    return not any(writes_of(sql, dialect))


def text_run(sql: str, dialect: str, in_block: bool = False, is_deep: bool = True) -> TextRun:
    """`in_block` says that the SQL is itself such a text. With `is_deep`, the texts within those texts count too."""
    if not _MAY_RUN_TEXT.search(sql.lower()):
        return TextRun()
    found = tokens(sql, dialect)
    texts, is_computed, maintains = [], False, False
    for argument in _text_arguments(found, dialect, in_block):
        for part in _alternatives(argument):
            literals = [token.value for token in part if token.kind == "string"]
            if literals and all(token.kind == "string" or token.text in ("|", "+", "(", ")") for token in part):
                text = "".join(literals)
                inner = text_run(text, dialect, in_block=True) if is_deep else TextRun()
                texts += [text, *inner.texts]
                is_computed |= inner.is_computed
            elif only_maintains(literals):
                maintains = True
            else:
                is_computed = True
    return TextRun(tuple(texts), is_computed, maintains and not is_computed)


def _text_arguments(found: list[Token], dialect: str, in_block: bool) -> Iterator[list[Token]]:
    words = [*(token.text.lower() for token in found), "", ""]
    functions = {"duckdb": ("query", "query_table"), "snowflake": ("identifier", "table")}.get(dialect, ("identifier",))
    for position, word in enumerate(words[: len(found)]):
        before, after = words[position - 1], words[position + 1]
        if word in functions and after == "(" and before in ("from", "join", ",", "using"):
            inside = found[position + 2 : closing(found, position + 1)]
            # `table(flatten(...))` calls a function, and after a comma `identifier(...)` mostly names a column.
            is_call = word == "table" and len(inside) > 1 and inside[1].text == "("
            if not is_call and not (word == "identifier" and before == ","):
                yield _first_argument(inside)
        elif word == "unload" and after == "(" and words[position + 2].startswith(("'", "$")):
            yield found[position + 2 : closing(found, position + 1)]
        elif word in ("exec", "execute") and dialect in TSQL:
            if after == "(":
                yield _first_argument(found[position + 2 : closing(found, position + 1)])
            elif after.endswith("sp_executesql"):
                yield found[position + 2 : position + 3]
        elif (word == "execute" and before in _BEFORE_STATEMENT | {"in", "query"}) or (word, before) in _DO:
            start = position + 1 + (after == "immediate") + 2 * (after == "language")
            ends = (end for end in range(start, len(found)) if words[end] in (";", "into", "using", "language", "loop"))
            # Outside a block, `execute p` runs what `prepare p` has spelled out.
            is_prepared = dialect in _PREPARES and not in_block and word == "execute" and after.isidentifier()
            if not (is_prepared and after != "immediate") and after != "task":
                yield found[start : next(ends, None)]


def _first_argument(inside: list[Token]) -> list[Token]:
    depth = 0
    for position, token in enumerate(inside):
        depth += (token.text in ("(", "[")) - (token.text in (")", "]"))
        if depth == 0 and token.text == ",":
            return inside[:position]
    return inside


def _alternatives(argument: list[Token]) -> Iterator[list[Token]]:
    """The members of a list, as in `query_table(['a', 'b'])`, or else the one argument."""
    if not argument or argument[0].text != "[" or argument[-1].text != "]":
        yield argument
        return
    members = argument[1:-1]
    while members:
        first = _first_argument(members)
        yield first
        members = members[len(first) + 1 :]


def only_maintains(literals: Sequence[str]) -> bool:
    """`execute immediate 'drop table ' || name` reads no rows, whatever the name."""
    text = " ".join(literals).lower()
    words = text.replace(";", " ; ").split()
    starts = [words[position : position + 3] for position, before in enumerate([";", *words[:-1]]) if before == ";"]
    is_grant = all(start[0] in ("grant", "revoke") for start in starts if start)
    is_harmless = all(s and (s[0] in _MAINTENANCE or (s[0] == "create" and _HOLD_NO_ROWS & set(s))) for s in starts)
    return is_harmless and (is_grant or not _MOVES_VALUES.search(text))
