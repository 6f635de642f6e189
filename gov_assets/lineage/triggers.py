"""What a PostgreSQL trigger does with the rows of its table, as ordinary steps that lineage can follow."""

import re
from typing import NamedTuple

from gov_assets.sql.mentions import Mention, name_parts
from gov_assets.sql.steps import Role, Step, position_of, steps
from gov_assets.sql.tokens import tokens, word_set, words_in

# PostgreSQL's own. They are written in C, and copy no value.
HARMLESS_FUNCTIONS = frozenset({"moddatetime", "insert_username", "autoinc", "suppress_redundant_updates_trigger"})
_ROWS = frozenset({"new", "old"})
_PLAIN_RESULTS = _ROWS | word_set("select null coalesce case when then else end tg_op insert update delete")


class Trigger(NamedTuple):
    # As it is written.
    table: str
    function: Mention
    # The names that `referencing new table as ...` gives to the changed rows.
    changed_rows: tuple[str, ...]


def trigger_in(sql: str, dialect: str) -> Trigger | None:
    """`create trigger t before update on a for each row execute function f()`."""
    found = tokens(sql, dialect)
    words = [token.text.lower() for token in found]
    on, execute = position_of(found, "on"), position_of(found, "execute")
    if words[:1] != ["create"] or "trigger" not in words[1:5] or not on < execute < len(found) - 2:
        return None
    aliases = (words[at + 1 + (words[at + 1] == "as")] for at in range(on + 2, execute) if words[at] == "table")
    function = found[execute + 2].text
    return Trigger(found[on + 1].text, Mention(function, name_parts(function)), tuple(aliases))


def steps_when_fired(trigger: Trigger, body: str, dialect: str) -> list[Step] | None:
    """`new` and `old` become variables that hold the table's rows, and `new.a := b` becomes an `update`.

    None if the function is no PL/pgSQL, or replaces the whole row, which could move any value to any column.
    """
    code = " ".join(token.text.lower() for token in tokens(body, dialect))
    results = re.findall(r"(?:;|\b(?:begin|then|else|loop)) return\b([^;]*)", code)
    if not code.startswith(("begin ", "declare ")) or not words_in(" ".join(results)) <= _PLAIN_RESULTS:
        return None
    fired: list[Step] = []
    for step in steps(body, dialect, in_block=True):
        columns = [name.removeprefix("new.") for name in step.into if name.startswith("new.")]
        if step.role is Role.OTHER and step.sql.startswith("select ") and words_in(step.sql) <= _PLAIN_RESULTS:
            continue
        changes_row = any(name == "new" or name.partition(".")[0] == "old" for name in step.into)
        if changes_row or (columns and step.role is not Role.REMEMBERS):
            return None
        updates = (f"update {trigger.table} set {column} = ({step.sql})" for column in columns)
        fired += (step._replace(sql=sql, role=Role.OTHER, into=()) for sql in updates)
        fired += [step] if len(columns) < len(step.into) or not columns else []
    used = {word for step in fired if step.role is not Role.DECIDES for word in words_in(step.sql)}
    rows = f"select * from {trigger.table}"
    variables = [Step(rows, Role.REMEMBERS, into=(name,), declares="record") for name in sorted(_ROWS & used)]
    tables = [Step(f"create temp view {name} as {rows}", Role.OTHER) for name in trigger.changed_rows]
    return [*variables, *tables, *fired]
