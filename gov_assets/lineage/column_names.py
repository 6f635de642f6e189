"""What a warehouse calls a column that has no alias."""

from sqlglot import exp

from gov_assets.lineage.scope import Scope
from gov_assets.lineage.values import Row

# What becomes of a name without quotes, where one with quotes keeps its letter case.
FOLDS = {"snowflake": str.upper, "postgres": str.lower}


def column_name(item: exp.Expr, scope: Scope) -> str:
    """DuckDB spells a column as its table does, the others as the query does."""
    name = implicit_name(item, scope.context.dialect)
    if scope.context.dialect != "duckdb" or any(name in row.names for row in scope.rows):
        return name
    rows = [row for row in scope.rows if name.lower() in row.index]
    return next((known for row in rows for known in row.names if known.lower() == name.lower()), name)


def implicit_name(node: exp.Expr, dialect: str) -> str:
    """The name of a column or a struct's field that has no alias. Empty where it gets none."""
    if isinstance(node, exp.Column | exp.Identifier):
        return node.name
    if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier):
        return node.expression.name
    if isinstance(node, exp.Paren):
        return implicit_name(node.this, dialect)
    if dialect == "postgres" and isinstance(node, exp.Cast | exp.Window | exp.Filter | exp.Bracket):
        return implicit_name(node.this, dialect)
    if dialect == "postgres" and isinstance(node, exp.Func):
        call = node.sql(dialect="postgres").partition("(")[0]
        return call.lower() if call.isidentifier() else ""
    return ""


def with_twins_apart(row: Row, items: list[exp.Expr], dialect: str) -> Row:
    """`a as "contact", b as contact` are two columns. The one that can only be named with quotes keeps them."""
    if len(row.index) == len(row.names):
        return row
    fold, names = FOLDS[dialect], list(row.names)
    for item in items:
        name = item.args.get("alias") if isinstance(item, exp.Alias) else item.this
        if not isinstance(name, exp.Identifier) or not name.quoted or name.name == fold(name.name):
            continue
        # Behind a `*`, its place is counted from the end.
        places = [place for place, other in enumerate(row.names) if other == name.name]
        is_placed = not any(other.is_star for other in items[: item.index])
        place = item.index if is_placed else len(row.names) - len(items) + (item.index or 0)
        if place in places and sum(other.lower() == name.name.lower() for other in row.names) > 1:
            names[place] = f'"{name.name}"'
    kept = {name.strip('"').lower() for name in names if name.startswith('"')}
    return Row([fold(name) if name.lower() in kept else name for name in names], row.values, row.rests)


def numbered_twins(row: Row) -> Row:
    """DuckDB calls a second `id` `id_1`."""
    if len(row.index) == len(row.names):
        return row
    names: dict[str, str] = {}
    for position, name in enumerate(row.names):
        unique, number = name, 0
        while name and unique.lower() in names:
            number += 1
            unique = f"{name}_{number}"
        names[unique.lower() or f" {position}"] = unique
    return Row(list(names.values()), row.values, row.rests)
