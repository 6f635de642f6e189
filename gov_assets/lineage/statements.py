"""Which of the statements that dbt sends for a node say something that its own SQL does not."""

import re
from itertools import pairwise

from gov_assets.lineage.effects import text_run, writes_of
from gov_assets.lineage.names import TableIndex, is_catalog, is_own_table
from gov_assets.lineage.text import mentions, mentions_in_template, name_parts, tokens
from gov_assets.model.project import Node, Project, Rendered

# A seed's rows, which are bound and so hold no SQL.
_PLACEHOLDERS = re.compile(r"(?:\(\s*+(?:(?:\?|%s)\s*+,?\s*+)++\)\s*+,?\s*+)++")


def unjudged_part(sql: str, node: Node, index: TableIndex) -> str | None:
    """The statement, with the node's own SQL cut out, if that is still to be judged. None for dbt's usual steps."""
    sql = sql.strip()
    if sql in node.setup_sql or sql in node.hook_sql or sql == (node.compiled_sql or "").strip():
        return None
    rest = without_own_sql(sql, node)
    wraps_own_sql = rest != sql
    for header in node.setup_sql if wraps_own_sql else ():
        rest = _replaced(rest, header, "") if header.endswith(";") else rest
    writes = list(writes_of(rest, index.adapter))
    if any(not is_own_table(write.table.parts, node) for write in writes) or names_others(rest, node, index):
        return rest
    # A statement on its own table can still move a value from one column to another.
    is_usual = wraps_own_sql or "__dbt_" in rest.lower() or node.kind == "seed"
    return rest if any(write.stores for write in writes) and not is_usual else None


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
    return any(parts and name != "(" and not is_catalog(parts) for name in tables for parts in [name_parts(name)])
