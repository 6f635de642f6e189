"""What a hook does to a model's table, to its session and to the rest of the warehouse."""

import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto

from gov_assets.model.project import Relation
from gov_assets.sql.definitions import Definitions
from gov_assets.sql.statement import CHANGING_ROWS, Name, Statement, is_same_table, statements
from gov_assets.sql.tokens import word_set


class Effect(Enum):
    # A setting or a temporary object that lasts as long as the connection.
    SESSION = auto()
    # A setting that ends with the transaction, as `set local` does.
    LOCAL_SETTING = auto()
    # A temporary table that ends with the transaction.
    LOCAL_TABLE = auto()
    ROLE = auto()
    LOCK = auto()
    # These three are about the model's own table: its rows or columns; an index, a grant or a comment; a mask or a
    # row policy.
    ROWS = auto()
    DEFINITION = auto()
    PROTECTION = auto()
    ELSEWHERE = auto()
    # It may change the model's table, and there is no telling how.
    UNKNOWN = auto()


_COMMITTING = word_set("commit end")
_CONTROL = _COMMITTING | word_set("begin start rollback abort")
# With the words of blocks, which only matter for what they call.
_READING = _CONTROL | word_set(
    "select with from ( values table show describe desc explain summarize savepoint release declare if elsif elseif "
    "else for while loop case when exception raise return assert perform null let"
)
_SETTING = word_set("set reset unset use pragma load install prepare deallocate")
_DESCRIBING = word_set("grant revoke comment analyze analyse vacuum cluster reindex")
_EXPORTING = word_set("copy export unload")
_TEMPORARY = word_set("temp temporary volatile")
_PROTECTING = word_set("policy policies masking security tag data_policies")
_NO_COLUMN = word_set("constraint primary unique foreign check exclude search default not identity clustering")
_BEFORE_COLUMN = word_set("column alter modify exists and or not case when then else")
_HARMLESS_WHEN_COMPUTED = _DESCRIBING | word_set("select create refresh")
_CHANGING_FUNCTION = re.compile(r"nextval|setval|dblink\w*|pg_notify|lo_\w+|http_\w+|system\$\w+|\w+_execute")
_DEEPEST_CALL = 5


def effects_of(given: Iterable[Statement], own: Relation, definitions: Definitions, depth: int = 0) -> set[Effect]:
    """`own` is the model's table."""
    found: set[Effect] = set()
    for statement in given:
        found.update(_direct(statement, own))
        if statement.verb not in ("create", "drop", "grant", "revoke", "comment") or statement.writes:
            found.update(_indirect(statement, own, definitions, depth))
    return found


def commits(given: Iterable[Statement]) -> bool:
    return any(each.verb in _COMMITTING and is_control(each) for each in given)


def is_control(statement: Statement) -> bool:
    """Whether it begins or ends a transaction."""
    return statement.verb in _CONTROL and statement.keywords[1] not in ("if", "loop", "case", "while", "for", "to")


def is_repeatable(statement: Statement) -> bool:
    """Whether a session may get it twice, and end the same."""
    is_anew = statement.says("or", "replace") or statement.says("if", "not", "exists")
    return statement.verb != "create" or is_anew or statement.dialect == "bigquery"


def policies_made_by(given: Iterable[Statement]) -> set[str]:
    """The names of the row policies that they create, also in blocks."""
    found = (re.findall(r'(?i)\bcreate\s+policy\s+("[^"]+"|\w+)', each.text) for each in given)
    return {name.strip('"') if name.startswith('"') else name.lower() for names in found for name in names}


def _direct(statement: Statement, own: Relation) -> Iterator[Effect]:
    verb, words = statement.verb, statement.keywords
    # A BigQuery job has no session that outlasts it.
    has_session = statement.dialect != "bigquery"
    names_own = any(_is_about(name, own) for name in statement.names[1:])
    if not statement.tokens:
        yield Effect.UNKNOWN
    elif verb == "discard" or (verb in _SETTING and not {"role", "roles", "authorization"}.isdisjoint(words[1:4])):
        yield Effect.ROLE
    elif (verb in _SETTING and words[1] != "data") or words[:2] == ["alter", "session"]:
        is_local = words[1] in ("local", "transaction", "constraints")
        yield from [Effect.LOCAL_SETTING if is_local else Effect.SESSION] if has_session else []
    elif verb == "lock":
        yield Effect.LOCK
    elif verb == "create" and not _TEMPORARY.isdisjoint(words[1:5]):
        yield from [Effect.LOCAL_TABLE if statement.says("on", "commit") else Effect.SESSION] if has_session else []
    elif statement.writes:
        for name in statement.writes:
            if is_same_table(name, own):
                yield _change_of_table(statement)
            elif has_session or len(name) > 1:
                yield Effect.ELSEWHERE
    elif verb in ("create", "alter", "drop") and names_own:
        yield Effect.DEFINITION if _PROTECTING.isdisjoint(words[:8]) else Effect.PROTECTION
    elif (verb in _DESCRIBING and names_own) or (verb in ("alter", "drop") and words[1] == "index"):
        yield Effect.DEFINITION
    elif verb not in _READING | {"do", "execute"} and words[1] not in (":", "="):
        is_understood = verb in _DESCRIBING | _EXPORTING | {"call"} or not names_own
        yield Effect.ELSEWHERE if is_understood else Effect.UNKNOWN


def _is_about(name: Name, own: Relation) -> bool:
    """The table, or one of its columns."""
    return is_same_table(name, own) or (len(name) > 2 and is_same_table(name[:-1], own))


def _change_of_table(statement: Statement) -> Effect:
    words, says = statement.keywords, statement.says
    if statement.verb == "drop" or says("rename", "to") or says("swap", "with") or says("set", "schema"):
        return Effect.UNKNOWN
    if statement.verb != "alter":
        return Effect.ROWS
    actions = (n for n, word in enumerate(words) if word in ("add", "drop", "rename"))
    if any(words[n + 1] not in _NO_COLUMN | {"row", "all"} for n in actions) or _changes_type(statement):
        return Effect.ROWS
    return Effect.DEFINITION if _PROTECTING.isdisjoint(words) else Effect.PROTECTION


def _changes_type(statement: Statement) -> bool:
    """True for `alter column id type text`, and false for `alter column type set not null`, where it is a name."""
    words = statement.keywords
    before = (n - 1 for n, word in enumerate(words) if word == "type")
    return any(statement.name_at(n) and words[n] not in _BEFORE_COLUMN for n in before)


def _indirect(statement: Statement, own: Relation, definitions: Definitions, depth: int) -> Iterator[Effect]:
    """Through the text that it runs, and the routines that it calls."""
    dialect, words = statement.dialect, statement.keywords
    if depth > _DEEPEST_CALL:
        yield Effect.UNKNOWN
        return
    if statement.verb == "do" or "execute" in words or any(name[-1] == "execute" for name in statement.names):
        inner = statement.inner
        if statement.verb == "do" or (len(statement.strings) == 1 and statement.tokens[-1].kind == "string"):
            yield from effects_of(inner, own, definitions, depth + 1)
        else:
            is_harmless = inner and inner[0].verb in _HARMLESS_WHEN_COMPUTED
            yield (
                Effect.ELSEWHERE if is_harmless and CHANGING_ROWS.isdisjoint(e.verb for e in inner) else Effect.UNKNOWN
            )
    for name in statement.calls:
        function = name[-1].lower()
        if function == "set_config":
            is_role = "role" in statement.strings
            yield Effect.ROLE if is_role else Effect.LOCAL_SETTING if "true" in words else Effect.SESSION
        elif "advisory" in function:
            yield Effect.LOCK
        elif _CHANGING_FUNCTION.fullmatch(function):
            yield Effect.ELSEWHERE
        elif body := definitions.of_routine(name, dialect):
            inside = effects_of(body, own, definitions, depth + 1)
            # A routine cannot be pointed at another table.
            instead = {Effect.ROWS: Effect.UNKNOWN} | dict.fromkeys(
                (Effect.DEFINITION, Effect.PROTECTION), Effect.ELSEWHERE
            )
            yield from (instead.get(effect, effect) for effect in inside)
        elif statement.verb == "call" and name == statement.name_at(1) and definitions.can_ask:
            yield Effect.UNKNOWN


def changes_session(given: Iterable[Statement], definitions: Definitions) -> bool:
    """Whether a later statement on the same connection might be treated otherwise for them."""
    effects = effects_of(given, Relation("", "", ""), definitions)
    return not effects.isdisjoint({Effect.SESSION, Effect.ROLE, Effect.LOCK, Effect.UNKNOWN})


def replaces_table(script: str, table: Relation, dialect: str) -> bool:
    """Whether it makes the table anew, which then has nothing of the old one."""
    sent = statements(script, dialect) if "replace" in script.lower() else ()
    replacing = (each for each in sent if each.keywords[:3] == ["create", "or", "replace"])
    return any(is_same_table(name, table) for each in replacing for name in each.writes)


def without_transaction_control(script: str, dialect: str) -> str:
    sent = statements(script, dialect)
    kept = [each.text for each in sent if not is_control(each)]
    return script if len(kept) == len(sent) else "\n;".join(kept) or "select 1"
