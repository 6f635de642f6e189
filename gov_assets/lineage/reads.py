"""The tables that a parsed statement reads."""

from collections.abc import Iterator

from sqlglot import exp

from gov_assets.lineage.calls import CALLS, call_of
from gov_assets.sql.mentions import Mention, Part, mentions

_WRITES = (exp.Insert, exp.Update, exp.Delete, exp.Merge, exp.Create, exp.Alter, exp.Index)


def reads_in(statement: exp.Expr, dialect: str) -> Iterator[exp.Expr]:
    """Each FROM item that names a table, and each call of a function that could read one."""
    ctes: dict[int, dict[str, int]] = {}
    for node in _find_all(statement, (exp.Table, exp.TableFromRows, *CALLS)):
        if isinstance(node, exp.TableFromRows):
            # Snowflake's `table('a.b')`.
            yield from [node] if isinstance(node.this, exp.Literal) else ()
        elif not isinstance(node, exp.Table) or (_is_named(node) and _is_read(node, dialect, ctes)):
            yield node


def _find_all(tree: exp.Expr, kinds: tuple[type[exp.Expr], ...]) -> list[exp.Expr]:
    """The same as sqlglot's `find_all`, but a third faster, because it skips identifiers."""
    nodes = [tree]
    for node in nodes:
        for value in node.args.values():
            if isinstance(value, list):
                nodes += [each for each in value if isinstance(each, exp.Expr)]
            elif type(value) is not exp.Identifier and isinstance(value, exp.Expr):
                nodes.append(value)
    return [node for node in nodes if isinstance(node, kinds)]


def named_tables(statement: exp.Expr, dialect: str) -> Iterator[Mention]:
    """Those in FROM, and those in the strings that it hands to a function."""
    for item in reads_in(statement, dialect):
        if isinstance(item, exp.Table):
            yield mention_of(item, dialect)
        else:
            call = call_of(item, dialect)
            yield from (*call.tables, *(name for sql in call.queries for name in mentions(sql, dialect)))


def _is_named(table: exp.Table) -> bool:
    return isinstance(table.this, exp.Identifier | exp.Dot)


def mention_of(table: exp.Table, dialect: str) -> Mention:
    parts = tuple([Part(part.name, bool(part.args.get("quoted"))) for part in table.parts])
    if dialect == "bigquery" and len(parts) == 2 and ":" in parts[0].text:
        parts = (*(Part(text, True) for text in parts[0].text.rsplit(":", 1)), parts[1])
    if dialect == "bigquery" and parts and parts[-1].text.lower().startswith("information_schema."):
        # sqlglot takes the two for one name.
        parts = (*parts[:-1], *(Part(text, True) for text in parts[-1].text.split(".")))
    if len(parts) == 2 and table.args.get("catalog") and not table.args.get("db"):
        # Snowflake's `database..table`.
        parts = (parts[0], Part("public", False), parts[1])
    return Mention(".".join([part.text for part in parts]), parts)


def _is_read(table: exp.Table, dialect: str, ctes: dict[int, dict[str, int]]) -> bool:
    if _is_target(table) or table.find_ancestor(exp.Describe):
        return False
    if not table.args.get("db") and not table.args.get("catalog"):
        return not _is_cte(table, table.name.lower(), dialect, ctes)
    if dialect == "bigquery":
        return not _is_array_path(table)
    return not (table.db.lower() == "recurring" and _is_cte(table, table.name.lower(), dialect, ctes))


def _is_target(table: exp.Table) -> bool:
    node: exp.Expr = table.parent if isinstance(table.parent, exp.Schema) else table
    if isinstance(node.parent, exp.Copy):
        return bool(node.parent.args.get("kind"))
    if isinstance(node.parent, _WRITES):
        return node.arg_key in ("this", "tables", "table") and not node.parent.args.get("returning")
    return isinstance(node.parent, exp.UserDefinedFunction | exp.Reference | exp.AlterRename | exp.Into | exp.Lock)


def _is_cte(table: exp.Expr, name: str, dialect: str, ctes: dict[int, dict[str, int]]) -> bool:
    """A CTE sees those before it, or all in a recursive WITH."""
    inside: exp.Expr | None = None
    node = table
    while parent := node.parent:
        clause = parent.args.get("with_")
        if clause:
            if id(clause) not in ctes:
                ctes[id(clause)] = {cte.alias.lower(): i for i, cte in reversed(list(enumerate(clause.expressions)))}
            position = ctes[id(clause)].get(name)
            if position is not None and (node is not clause or _sees(inside, position, clause, dialect)):
                return True
        inside, node = node, parent
    return False


def _sees(cte: exp.Expr | None, position: int, clause: exp.Expr, dialect: str) -> bool:
    if cte is None or cte.index is None or position < cte.index:
        return True
    if position == cte.index:
        may_recurse = bool(clause.args.get("recursive")) or dialect == "snowflake"
        return may_recurse and isinstance(cte.this.unnest(), exp.SetOperation)
    return bool(clause.args.get("recursive")) and dialect != "duckdb"


def _is_array_path(table: exp.Table) -> bool:
    """`from u.aliases`, where `u` is a table of a query around it."""
    first = table.parts[0]
    if table.meta.get("quoted_table") or (first.args.get("quoted") and table.args.get("catalog")):
        return False
    node: exp.Expr = table
    is_sealed = False
    while parent := node.parent:
        # A CTE, or a subquery in FROM, does not see the tables beside it.
        is_sealed |= isinstance(node, exp.With) or (isinstance(node, exp.Subquery) and _is_from_item(node))
        if isinstance(parent, exp.Select | exp.Update | exp.Delete | exp.Merge):
            if not is_sealed and first.name.lower() in _range_names(parent, before=node):
                return True
            is_sealed = False
        node = parent
    return False


def _is_from_item(node: exp.Expr) -> bool:
    return node.arg_key == "this" and isinstance(node.parent, exp.From | exp.Join)


def _range_names(query: exp.Expr, before: exp.Expr) -> Iterator[str]:
    if not isinstance(query, exp.Select) and isinstance(query.this, exp.Table):
        yield query.this.alias.lower()
    for clause in (query.args.get("from_"), *(query.args.get("joins") or ())):
        if clause is before:
            return
        if clause:
            item = clause.this
            yield from (name.lower() for name in item.alias_column_names if isinstance(item, exp.Unnest))
            yield item.alias_or_name.lower()
