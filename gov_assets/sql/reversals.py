"""Whether later statements undo what earlier ones did, as when row security is turned off and on again."""

from collections.abc import Sequence
from itertools import pairwise

from gov_assets.model.project import Relation
from gov_assets.sql.definitions import Definitions
from gov_assets.sql.effects import Effect, effects_of
from gov_assets.sql.statement import Statement, is_same_table, statements
from gov_assets.sql.tokens import word_set

_UNDONE_BY = {"drop": "create", "create": "drop", "alter": "alter", "revoke": "grant", "grant": "revoke"}
_BEFORE_NAME = word_set("or replace unique concurrently if not exists")
_ENDS_BY_ITSELF = {Effect.SESSION, Effect.LOCAL_SETTING, Effect.LOCAL_TABLE}


def is_undone(earlier: Sequence[Statement], later: Sequence[Statement], definitions: Definitions) -> bool:
    if not (earlier and later):
        return False
    undoing = _with_bodies(later, definitions)
    return any(_undoes(other, each) for each in _with_bodies(earlier, definitions) for other in undoing)


def _with_bodies(given: Sequence[Statement], definitions: Definitions) -> list[Statement]:
    """With the statements of their `do` blocks, and of the routines that they call."""
    blocks = (statements(text, each.dialect) for each in given if each.verb == "do" for text in each.strings)
    direct = [*given, *(each for block in blocks for each in block)]
    return [*direct, *definitions.behind(each for each in direct if each.calls)]


def _undoes(later: Statement, earlier: Statement) -> bool:
    is_same_written = any(is_same_table(name, other) for name in earlier.writes for other in later.writes)
    if is_same_written and earlier.verb in ("drop", "delete", "truncate"):
        return True
    # What is made with `or replace` does no harm if it stays until the next build.
    if _UNDONE_BY.get(earlier.verb) != later.verb or earlier.keywords[:3] == ["create", "or", "replace"]:
        return False
    if effects_of([earlier], Relation("", "", ""), Definitions()) <= _ENDS_BY_ITSELF:
        return False
    return is_same_written if earlier.writes and later.writes else _subject(earlier) == _subject(later)


def _subject(statement: Statement) -> list[str]:
    """The kind of object and its own name, as for an index or a policy. For a grant, the name before `to` or `from`."""
    words = [word for word in statement.keywords[1:] if word not in _BEFORE_NAME]
    is_grant = statement.verb in ("grant", "revoke")
    named = [word for word, after in pairwise(words) if after in ("to", "from")] if is_grant else words[:2]
    return [word.rpartition(".")[2].strip('"`') for word in named]
