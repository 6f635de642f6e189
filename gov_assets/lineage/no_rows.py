"""Recognises a query or a `create table` that is certain to give no rows, and so copies no value."""

from collections.abc import Callable
from operator import eq, ge, gt, le, lt, ne

from sqlglot import exp

_COMPARISONS: dict[str, Callable[[int, int], bool]] = {"eq": eq, "neq": ne, "gt": gt, "gte": ge, "lt": lt, "lte": le}


def is_limited_to_none(query: exp.Expr) -> bool:
    """`limit 0`, `top 0` and `fetch first 0 rows only`."""
    limit = query.args.get("limit")
    count = limit and (limit.args.get("count") if isinstance(limit, exp.Fetch) else limit.expression)
    return _number(count) == 0


def is_filtered_to_none(query: exp.Expr) -> bool:
    """`where false` and `where 1 = 0`, also as one of several conditions that all have to hold."""
    return any(isinstance(part, exp.Null) or _truth(part) is False for part in conditions(query))


def is_made_empty(statement: exp.Expr) -> bool:
    """`create table ... with no data`. A materialized view is not, since a `refresh` fills it."""
    clause = statement.find(exp.WithDataProperty) if statement.args.get("kind") == "TABLE" else None
    return bool(clause and clause.args.get("no"))


def conditions(query: exp.Expr) -> list[exp.Expr]:
    """The parts of its `where` that are joined by `and`."""
    where = query.args.get("where")
    found: list[exp.Expr] = []
    pending = [where.this] if where else []
    while pending:
        part = pending.pop()
        if isinstance(part, exp.And | exp.Paren):
            pending += part.iter_expressions()
        else:
            found.append(part)
    return found


def _truth(condition: exp.Expr) -> bool | None:
    """None unless it is a constant."""
    condition = condition.unnest()
    if isinstance(condition, exp.Boolean):
        return bool(condition.this)
    if isinstance(condition, exp.Not):
        return None if (inner := _truth(condition.this)) is None else not inner
    if isinstance(condition, exp.Or):
        return False if all(_truth(part) is False for part in condition.flatten()) else None
    compare = _COMPARISONS.get(condition.key)
    left, right = _number(condition.this), _number(condition.expression)
    return None if compare is None or left is None or right is None else compare(left, right)


def _number(node: object) -> int | None:
    is_whole_number = isinstance(node, exp.Literal) and not node.is_string and node.name.isdecimal()
    return int(node.name) if isinstance(node, exp.Literal) and is_whole_number else None
