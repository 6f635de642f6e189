"""What a statement of a model means for publishing: whether it has to run before the tests, or must not."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from itertools import pairwise

from gov_assets.lineage.effects import Write, exports, only_reads, text_run, writes_of
from gov_assets.lineage.names import is_own_table, is_staging
from gov_assets.lineage.text import Part, name_parts, tokens
from gov_assets.model.project import Node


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
_TEMPORARY = frozenset({"temp", "temporary"})
_ON_THEIR_OWN = frozenset(
    "select insert update delete merge truncate create alter drop grant revoke comment call export".split()  # noqa: SIM905
)
# The first words of statements that change nothing lasting, or only what `writes_of` finds.
_LOCAL = frozenset(
    "select with ( show describe desc use set unset declare begin start commit rollback end if else elseif while for "  # noqa: SIM905
    "loop repeat until exception assert raise return insert update delete merge".split()
)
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
    if words[0] in ("create", "alter", "drop") and not {"policy", "policies"}.isdisjoint(words[:6]) and names_own:
        return Purpose.CHANGES
    if staged := [write for write in writes if is_staging(write.table.parts, node)]:
        return Purpose.DESCRIBES if all(write.verb == "drop" for write in staged) else Purpose.STAGES
    if words[0] == "call" or _only_calls(words) or (words[0] == "do" and _may_call(statement, dialect)):
        return Purpose.CALLS
    if only_reads(statement, dialect):
        return Purpose.READS
    return Purpose.DESCRIBES if names_own and not writes else Purpose.WRITES_ELSEWHERE


class Reach(Enum):
    """What a statement changes, where no transaction can undo it."""

    # It reads, or changes only its session.
    NOTHING = auto()
    OWN_TABLE = auto()
    # A grant or an index on the model's table. A copy does not take those along.
    LIVE_TABLE_ONLY = auto()
    ELSEWHERE = auto()


def reaches_of(sql: str, node: Node, dialect: str) -> list[Reach]:
    """For each statement of a script."""
    return [_reach_of(statement, node, dialect) for statement in split(sql, dialect)]


def _reach_of(statement: str, node: Node, dialect: str) -> Reach:
    words, purpose = _words(statement, dialect), purpose_of(statement, node, dialect)
    if words[0] in ("grant", "revoke") or (words[0] in ("create", "drop") and "index" in words[:5]):
        return Reach.LIVE_TABLE_ONLY
    if purpose in (Purpose.CHANGES, Purpose.STAGES):
        return Reach.OWN_TABLE
    if purpose is Purpose.DESCRIBES:
        return Reach.OWN_TABLE if words[0] in ("alter", "comment", "drop") else Reach.ELSEWHERE
    writes = (write for write in writes_of(statement, dialect) if not write.is_temporary)
    # BigQuery has no default dataset under dbt, so a bare name is a temporary table.
    is_lasting = any(len(write.table.parts) > 1 or dialect != "bigquery" for write in writes)
    runs_code = not {"call", "execute"}.isdisjoint(words) or any(word.startswith("system$") for word in words)
    is_local = words[0] in _LOCAL or words[:2] == ["alter", "session"] or not _TEMPORARY.isdisjoint(words[1:4])
    is_outward = purpose is Purpose.EXPORTS or is_lasting or runs_code or not is_local
    return Reach.ELSEWHERE if is_outward else Reach.NOTHING


def separable(sql: str, dialect: str) -> list[str]:
    """The statements of a script, unless they share variables, temporary tables or a transaction."""
    statements = split(sql, dialect)
    starts = [_words(statement, dialect)[:4] for statement in statements]
    is_plain = all(words[0] in _ON_THEIR_OWN and _TEMPORARY.isdisjoint(words) for words in starts)
    return statements if is_plain and len(statements) > 1 else [sql]


def replaces_own_table(sql: str, node: Node, dialect: str) -> bool:
    """Whether it makes the node's table anew, which then has nothing of the old one."""
    for statement in split(sql, dialect) if "replace" in sql.lower() else ():
        writes = writes_of(statement, dialect) if _words(statement, dialect)[:3] == ["create", "or", "replace"] else ()
        if any(is_on_own_table(write, node) and not is_staging(write.table.parts, node) for write in writes):
            return True
    return False


def _words(statement: str, dialect: str) -> list[str]:
    return [*(token.text.lower() for token in tokens(statement, dialect)), "", ""]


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


def without_transaction_control(sql: str, dialect: str) -> str:
    statements = split(sql, dialect)
    kept = [each for each in statements if tokens(each, dialect)[0].text.lower() not in _CONTROL.keys() - {"end"}]
    return sql if kept == statements else "\n;".join(kept) or "select 1"
