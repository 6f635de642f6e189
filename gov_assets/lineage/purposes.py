"""What a statement of a model means for publishing: whether it has to run before the tests, or must not."""

import re
from collections.abc import Iterator, Sequence, Set
from enum import Enum, auto
from itertools import pairwise

from gov_assets.lineage.effects import Write, exports, only_reads, text_run, writes_of
from gov_assets.lineage.names import is_catalog, is_own_table, is_staging
from gov_assets.lineage.text import Part, Token, name_parts, tokens
from gov_assets.model.project import Node, Relation


class Purpose(Enum):
    READS = auto()
    BEGINS = auto()
    COMMITS = auto()
    ROLLS_BACK = auto()
    # It fills one of dbt's staging tables for the model.
    STAGES = auto()
    # It changes the rows, the columns or the row policies of the model's own table.
    CHANGES = auto()
    # It calls a procedure or a function, which could do anything.
    CALLS = auto()
    # It is about the model's own table and changes no row, like a grant, an index or a comment.
    DESCRIBES = auto()
    # It writes somewhere else in the warehouse, so a rollback undoes it.
    WRITES_ELSEWHERE = auto()
    # It writes outside the warehouse, so no rollback undoes it.
    EXPORTS = auto()
    # It cannot run inside a transaction, like VACUUM.
    MAINTAINS = auto()


_CONTROL = {
    "begin": Purpose.BEGINS,
    "start": Purpose.BEGINS,
    "commit": Purpose.COMMITS,
    "end": Purpose.COMMITS,
    "rollback": Purpose.ROLLS_BACK,
    "abort": Purpose.ROLLS_BACK,
}
_EXPORTING_FUNCTION = re.compile(r"(?i)(?:\w+\.)?(?:dblink\w*|\w*export\w*|http_\w+|pg_file_write|postgres_execute)")
_BEFORE_TABLE = frozenset({"from", "join", "update", "into", "table", "using", "on", "truncate", "only", "analyze"})
# After these, ALTER TABLE changes no row and no column.
_SETTINGS = frozenset({"owner", "set", "reset", "cluster", "replica"})


def split(sql: str, dialect: str) -> list[str]:
    """The statements of a script. Each keeps the comments before it."""
    found = tokens(sql, dialect)
    # The body of such a function has semicolons of its own.
    if any(token.text.lower() == "atomic" for token in found):
        return [sql]
    statements, start, depth, is_empty = [], 0, 0, True
    for token in found:
        depth += (token.text == "(") - (token.text == ")")
        if token.text == ";" and depth <= 0:
            statements += [] if is_empty else [sql[start : token.start]]
            start = token.end
        is_empty = token.text == ";" and depth <= 0
    return statements if is_empty else [*statements, sql[start:]]


def purpose_of(statement: str, node: Node, dialect: str) -> Purpose:
    found = tokens(statement, dialect)
    words = [*(token.text.lower() for token in found), "", ""]
    if words[0] in _CONTROL and "to" not in words and "prepared" not in words:
        return _CONTROL[words[0]]
    if words[0] in ("vacuum", "checkpoint", "force") or (words[0] != "refresh" and "concurrently" in words[:4]):
        return Purpose.MAINTAINS
    calls = (name for name, following in pairwise(words) if following == "(")
    is_call = words[0] in ("select", "call", "from")
    if exports(statement, dialect) or (is_call and any(map(_EXPORTING_FUNCTION.fullmatch, calls))):
        return Purpose.EXPORTS
    writes = list(writes_of(statement, dialect))
    own = [write for write in writes if is_on_own_table(write, node) and not is_staging(write.table.parts, node)]
    names_own = any(token.kind == "name" and _is_own(name_parts(token.text), node) for token in found)
    if own:
        is_setting = words[0] == "alter" and not _SETTINGS.isdisjoint(words[3:5]) and "column" not in words
        return Purpose.DESCRIBES if is_setting else Purpose.CHANGES
    if words[1] == "policy" and names_own:
        return Purpose.CHANGES
    if staged := [write for write in writes if is_staging(write.table.parts, node)]:
        return Purpose.DESCRIBES if all(write.verb == "drop" for write in staged) else Purpose.STAGES
    if words[0] == "call" or _only_calls(words) or (words[0] == "do" and _may_call(statement, dialect)):
        return Purpose.CALLS
    if only_reads(statement, dialect):
        return Purpose.READS
    return Purpose.DESCRIBES if names_own and not writes else Purpose.WRITES_ELSEWHERE


def is_on_own_table(write: Write, node: Node) -> bool:
    return _is_own(write.table.parts, node)


def _is_own(parts: Sequence[Part], node: Node) -> bool:
    """A bare name counts too, since the profile's search path may lead to the model's schema."""
    is_bare = len(parts) == 1 and parts[0].text.lower() == node.relation.table.lower()
    return is_bare or (bool(parts) and is_own_table(parts, node))


def _only_calls(words: Sequence[str]) -> bool:
    """`select mask_emails()` and `select * from mask_emails()` are sent for what the function does."""
    if words[0] != "select" or "(" not in words:
        return False
    return all(words[position + 2] == "(" for position, word in enumerate(words[:-2]) if word == "from")


def _may_call(block: str, dialect: str) -> bool:
    run = text_run(block, dialect)
    return run.is_computed or any(re.search(r"(?i)\b(perform|call|policy)\b", text) for text in run.texts)


def reads_own_table(sql: str, node: Node, dialect: str) -> bool:
    found = tokens(sql, dialect)
    words = ["", "", *(token.text.lower() for token in found)]
    return any(
        before in ("from", "join") and earlier != "delete" and len(parts) > 1 and _is_own(parts, node)
        for earlier, before, token in zip(words, words[1:], found, strict=False)
        for parts in [name_parts(token.text)]
    )


def redirected(sql: str, live: Relation, schema: str, views: Set[str], dialect: str) -> str | None:
    """The SQL with the quoted `schema` in place of the live table's. The name as a value, in a string, stays.

    None if the SQL could still reach the live table: by a bare name, through a view in `views`, or by a look-up.
    """
    found = tokens(sql, dialect)
    words = ["", *(token.text.lower() for token in found), "", ""]
    if not {"owner", "tables"}.isdisjoint(words) and words[1] in ("alter", "grant", "revoke"):
        return None
    ctes = {words[i].strip('"') for i in range(len(words) - 2) if words[i + 1 : i + 3] == ["as", "("]}
    pieces, end = [], 0
    for before, token in zip(words, found, strict=False):
        parts = name_parts(token.text) if token.kind == "name" else ()
        names = [part.text if part.is_quoted else part.text.lower() for part in parts]
        if names and before in _BEFORE_TABLE and names[-1] in views and not (len(names) == 1 and names[0] in ctes):
            return None
        if names == [live.table] and before in _BEFORE_TABLE and live.table not in ctes:
            return None
        start = next((i for i in (0, 1) if names[i : i + 2] == [live.schema, live.table]), None)
        if start is not None:
            rest = ".".join('"' + name.replace('"', '""') + '"' for name in names[start + 1 :])
            pieces += [sql[end : token.start], f"{schema}.{rest}"]
            end = token.end
    return None if any(_look_ups(found, live)) else "".join([*pieces, sql[end:]])


def _look_ups(found: Sequence[Token], live: Relation) -> Iterator[bool]:
    """For each string that has the table's name in it, whether the statement may look the table up by that string."""
    words = [token.text.lower() for token in found]
    asks_catalog = any(
        "regclass" in token.text.lower() or is_catalog(parts)
        for token in found
        if token.kind == "name" and (parts := name_parts(token.text))
    )
    for position, token in enumerate(found):
        if token.kind == "string" and re.search(rf"(?i)(?<!\w){re.escape(live.table)}(?!\w)", token.text):
            is_argument = words[position - 1] == "(" and words[position - 2] not in ("in", "values")
            is_code = words[position - 1] in ("do", "as", "execute")
            yield asks_catalog or is_code or (is_argument and live.schema.lower() in token.text.lower())


def without_transaction_control(sql: str, dialect: str) -> str:
    statements = split(sql, dialect)
    kept = [each for each in statements if tokens(each, dialect)[0].text.lower() not in _CONTROL.keys() - {"end"}]
    return sql if kept == statements else "\n;".join(kept) or "select 1"
