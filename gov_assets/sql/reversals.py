"""Whether later statements undo what earlier ones did, as when row security is turned off and on again."""

from collections.abc import Sequence

from gov_assets.model.project import Relation
from gov_assets.sql.definitions import Definitions
from gov_assets.sql.effects import Effect, effects_of
from gov_assets.sql.statement import Statement, is_same_table
from gov_assets.sql.tokens import word_set

_UNDONE_BY = {
    "drop": ("create",),
    "create": ("drop",),
    "alter": ("alter",),
    "revoke": ("grant",),
    "grant": ("revoke",),
    "insert": ("delete", "truncate"),
}
_NO_NAME = word_set("or replace unique concurrently if not exists role group with grant option cascade")
_ENDS_BY_ITSELF = {Effect.SESSION, Effect.LOCAL_SETTING, Effect.LOCAL_TABLE}


def is_undone(earlier: Sequence[Statement], later: Sequence[Statement], definitions: Definitions) -> bool:
    if not (earlier and later):
        return False
    lasting, undoing = _lasting(_with_bodies(earlier, definitions)), _with_bodies(later, definitions)
    return any(_undoes(other, each) for each in lasting for other in undoing)


def _with_bodies(given: Sequence[Statement], definitions: Definitions) -> list[Statement]:
    """These statements, and those inside their `do` blocks, their `execute` strings and the routines they call."""
    found: dict[str, Statement] = {}
    while given:
        found |= {each.text: each for each in given}
        running = (each for each in given if each.verb == "do" or "execute" in each.keywords)
        inner = [other for each in running for other in each.inner]
        inner += definitions.behind(each for each in given if each.calls)
        given = [each for each in inner if each.text not in found]
    return list(found.values())


def _lasting(given: Sequence[Statement]) -> list[Statement]:
    """The statements whose changes outlast the connection, unlike a setting or a write to a temporary table."""
    passing = [each for each in given if effects_of([each], Relation("", "", ""), Definitions()) <= _ENDS_BY_ITSELF]
    temporary = {name for each in passing for name in each.writes}
    return [each for each in given if each not in passing and not (each.writes and temporary.issuperset(each.writes))]


def _undoes(later: Statement, earlier: Statement) -> bool:
    if earlier.keywords == later.keywords and earlier.verb == "alter":
        return False
    is_same_written = any(is_same_table(name, other) for name in earlier.writes for other in later.writes)
    if is_same_written and earlier.verb in ("drop", "delete", "truncate"):
        return True
    # A table left by `create or replace` does not fail the next build, as one left by a plain `create` would.
    if later.verb not in _UNDONE_BY.get(earlier.verb, ()) or earlier.keywords[:3] == ["create", "or", "replace"]:
        return False
    return is_same_written if earlier.writes and later.writes else bool(_subjects(earlier) & _subjects(later))


def _subjects(statement: Statement) -> set[str]:
    """What two statements must share to be a pair: `jo` for a grant to jo, or `index i` for an index.

    Every policy gives just `policy`, since one statement can drop them all without naming any.
    """
    words = [word.rpartition(".")[2].strip('"`') for word in statement.keywords[1:] if word and word not in _NO_NAME]
    if statement.verb in ("grant", "revoke"):
        last = max((n for n, word in enumerate(words) if word in ("to", "from")), default=len(words))
        return set(words[last + 1 :]) - {","}
    return {" ".join(words[:2]) if {"policy", "policies"}.isdisjoint(words[:4]) else "policy"}
