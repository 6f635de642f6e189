"""Which of the statements that dbt sends for a node say something that its own SQL does not."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

from gov_assets.lineage.names import TableIndex, is_catalog, is_own_table, is_statistics
from gov_assets.lineage.session_state import search_path
from gov_assets.model.project import Node, Project, Rendered
from gov_assets.sql.mentions import Part, mentions, mentions_in_template, name_parts
from gov_assets.sql.steps import Role, Step, position_of, split_at, steps
from gov_assets.sql.tokens import Token, closing, tokens, word_set
from gov_assets.sql.writing import exports, text_run, writes_of

_PLAIN_VERBS = word_set("select with ( insert merge update delete create alter declare set")
_CHILD_BACKUP = "__dbt_fk_backup"
# A seed's rows, which are bound and so hold no SQL.
_PLACEHOLDERS = re.compile(r"(?:\(\s*+(?:(?:\?|%s)\s*+,?\s*+)++\)\s*+,?\s*+)++")


def unjudged_part(sql: str, node: Node, index: TableIndex) -> str | None:
    """The statement, with the node's own SQL cut out, if that is still to be judged. None if it is plainly safe."""
    sql = sql.strip()
    if sql in node.setup_sql or sql in node.hook_sql or sql == (node.compiled_sql or "").strip():
        return None
    if _spares_child(sql, node, index.adapter):
        return None
    rest = without_own_sql(sql, node)
    wraps_own_sql = rest != sql
    for header in node.setup_sql if wraps_own_sql else ():
        rest = _replaced(rest, header, "") if header.endswith(";") else rest
    writes = list(writes_of(rest, index.adapter))
    if any(not is_own_table(write.table.parts, node) for write in writes):
        # A test has no table that could stand in for its SQL.
        return sql if node.test and wraps_own_sql else rest
    is_dbts = wraps_own_sql or "__dbt_" in rest.lower() or node.kind == "seed"
    is_dbts |= any(name[-1] in rest.lower() for name in node.staging_tables)
    is_plain = all(_is_plain(step, node, index.adapter, is_dbts) for step in steps(rest, index.adapter))
    return None if is_plain and not names_others(rest, node, index) else rest


def _spares_child(sql: str, node: Node, dialect: str) -> bool:
    """Whether dbt-duckdb is setting aside a table whose foreign key points at the node's, or is putting it back.

    The rows return to their own table, so the node reads none of them.
    """
    if not any(name[-1].endswith(_CHILD_BACKUP) for name in node.staging_tables):
        return False
    match [name_parts(token.text.lower()) if token.kind == "name" else () for token in tokens(sql, dialect)]:
        case [_, _, backup, _, _, (), _, child] | [_, _, backup, _, _, child] if backup and child:
            is_its_backup = backup[-1].text == child[-1].text + _CHILD_BACKUP
            return is_its_backup and _lowered(backup) in node.staging_tables
    return False


def _is_plain(step: Step, node: Node, dialect: str, is_dbts: bool) -> bool:
    """Whether it is certain that the step takes no value out of its column, and changes the meaning of no name.

    `is_dbts` says that it is about the node's SQL or its staging table, and so comes from the materialization.
    """
    if search_path(step.sql, dialect) is not None:
        return False
    if step.role is not Role.OTHER:
        return step.role is Role.HARMLESS
    found = tokens(step.sql, dialect)
    if not (is_dbts or found[0].text.lower() in _PLAIN_VERBS) or exports(step.sql, dialect):
        return False
    named = [parts for _, parts in mentions(step.sql, dialect, only_tables=True) if _holds_values(parts)]
    if any(len(parts) > 1 and not is_own_table(parts, node) for parts in named):
        return False
    stores = [write for write in writes_of(step.sql, dialect) if write.stores]
    if is_dbts and (node.kind != "model" or not stores):
        # What dbt makes of a snapshot's SQL, and of a seed's file, is known without its statements.
        return True
    if stores:
        return _keeps_columns(found) and all(is_own_table(parts, node) for parts in named)
    # A query may call a routine, or read a view by its bare name. dbt's own look-ups are of a catalog.
    names = (name_parts(token.text) for token in found if token.kind == "name")
    is_look_up = any(parts and is_catalog(parts) for parts in names) and all(len(parts) == 1 for parts in named)
    return is_look_up or not (named or any(token.text == "(" for token in found))


def _keeps_columns(found: Sequence[Token]) -> bool:
    """Whether each value lands in the column of its own name, as in the statements of dbt's own strategies."""
    words = [*(token.text.lower() for token in found), ""]
    targets: list[str] | None = None
    for position, word in enumerate(words[:-1]):
        rest = found[position + 1 :]
        if word == "insert" and (opening := position_of(rest, "(", "select", "values", "row")) < len(rest):
            listed = rest[opening].text == "(" and words[position + opening + 2] != "select"
            targets = _names(rest[opening + 1 : closing(list(rest), opening)]) if listed else ["*"]
        elif word == "set" and "update" in words[:position]:
            assigned = split_at(",", rest[: position_of(rest, "when", "where", "from")])
            if any(len(each) != 3 or _names(each[:1]) != _names(each[2:]) for each in assigned):
                return False
        elif word in ("select", "values") and words[position + 1 : position + 2] != ["distinct"]:
            listed_values = rest[: position_of(rest, "from")] if word == "select" else rest[1 : closing(list(rest), 0)]
            values = _names(listed_values)
            if "" in values or (targets is not None and values != targets):
                return False
            targets = None
        elif word in ("distinct", "union", "generated", "join"):
            return False
    return True


def _names(found: Sequence[Token]) -> list[str]:
    """The last part of each name in a list. Anything but a name or `*` gives an empty one."""
    items = (each[0] if len(each) == 1 else Token("other", "", 0, 0) for each in split_at(",", found))
    return [name_parts(t.text)[-1].text.lower() if t.kind == "name" else "*" * (t.text == "*") for t in items]


def staging_tables_in(statements: Iterable[str], node: Node, dialect: str) -> tuple[tuple[str, ...], ...]:
    """The lasting tables that these statements make, and then drop or rename into the node's place."""
    made: dict[tuple[str, ...], bool] = {}
    for write in (write for sql in statements for write in writes_of(sql, dialect)):
        name = _lowered(write.table.parts)
        if write.renamed_from and _lowered(write.renamed_from.parts) in made:
            made[_lowered(write.renamed_from.parts)] = True
        if write.verb == "create" and not is_own_table(write.table.parts, node):
            made[name] = False
        elif write.verb == "drop" and name in made:
            made[name] = True
    return tuple(name for name, is_removed in made.items() if is_removed)


def tables_made_by(sql: str, node: Node, dialect: str) -> tuple[tuple[str, ...], ...]:
    """Other than the node's own, and those that are already known as its staging tables."""
    writes = writes_of(without_own_sql(sql, node), dialect) if re.search(r"(?i)\b(create|rename)\b", sql) else ()
    made = (write.table.parts for write in writes if write.verb == "create" and not write.is_temporary)
    return tuple(_lowered(parts) for parts in made if not is_own_table(parts, node))


def _lowered(parts: Sequence[Part]) -> tuple[str, ...]:
    return tuple(part.text.lower() for part in parts)


def without_own_sql(sql: str, node: Node) -> str:
    """A read of the node's own table stands in for its SQL, which has been judged."""
    if node.kind == "seed":
        return _PLACEHOLDERS.sub("(null)", sql)
    own = (node.compiled_sql or "").strip()
    return _replaced(sql, own, f"select * from {node.relation_name}" if node.is_buildable else "select 1")


def _replaced(sql: str, old: str, new: str) -> str:
    """Only where it stands whole: `from a` is no part of `from a_secret`."""
    first, *pieces = sql.split(old) if old else [sql]
    return first + "".join((old if re.match(r"""[\w.$"`]""", piece) else new) + piece for piece in pieces)


def shared_setup(hook: Node, rendered: Rendered, project: Project) -> list[str]:
    """The statements of the project's other hooks that fill a temporary table which this one names.

    They all run on one connection.
    """
    words = set(re.findall(r"\w+", " ".join((rendered.sql or "", *rendered.setup, *rendered.hooks)).lower()))
    others = (other for other in project.of_kind("operation") if other.id != hook.id)
    sent = dict.fromkeys(sql for o in others for sql in (*o.setup_sql, o.compiled_sql or "", *o.hook_sql))
    writes = {sql: list(writes_of(sql, project.adapter)) for sql in sent}
    temporary = {w.table.parts[-1].text.lower() for found in writes.values() for w in found if w.is_temporary}
    setup: list[str] = []
    for sql in reversed(sent):
        if any(write.table.parts[-1].text.lower() in temporary & words for write in writes[sql]):
            setup.insert(0, sql)
            words.update(re.findall(r"\w+", sql.lower()))
    return setup


def literal_reads(node: Node, index: TableIndex) -> set[str]:
    """The nodes whose tables its code names outright, before any Jinja has run."""
    texts = (text for text in (node.raw_sql, *node.raw_hooks) if index.may_name_others(text, node))
    names = (parts for text in texts for _, parts in mentions_in_template(text, index.adapter))
    return {node_id for parts in names for node_id in index.resolve(index.name(parts), node)} - {node.id}


def names_others(sql: str, node: Node, index: TableIndex) -> bool:
    """Whether the SQL may read another node's table. Statements that read no rows, such as a grant, are ignored."""
    sql = ";".join(step.sql for step in steps(sql, index.adapter) if step.role is not Role.HARMLESS)
    run = text_run(sql, index.adapter)
    if run.is_computed or run.texts:
        return True
    # `raw.users.email` names a table too.
    names = (parts[:length] for _, parts in mentions(sql, index.adapter) if not is_catalog(parts) for length in (2, 3))
    return any(
        node_id != node.id
        for parts in names
        if not is_own_table(parts, node)
        for node_id in index.resolve(index.name(parts), node)
    )


def reads_rows(sql: str, dialect: str) -> bool:
    """Whether it may read a table other than a catalog."""
    words = [token.text.lower() for token in tokens(sql, dialect)]
    if "select" not in words and words[:1] != ["from"]:
        return False
    ctes = {
        name for name, link, opening in zip(words, words[1:], words[2:], strict=False) if (link, opening) == ("as", "(")
    }
    tables = (name for before, name in pairwise(words) if before in ("from", "join") and name not in ctes)
    if any(parts and name != "(" and _holds_values(parts) for name in tables for parts in [name_parts(name)]):
        return True
    return any(is_statistics(parts) for _, parts in mentions(sql, dialect))


def _holds_values(table: Sequence[Part]) -> bool:
    return not is_catalog(table) or is_statistics(table)
