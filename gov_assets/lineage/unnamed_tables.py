"""Whether a statement takes values from a table that the gate cannot name, or only counts or filters by them."""

from collections.abc import Callable

from sqlglot import exp

from gov_assets.lineage.queries import query
from gov_assets.lineage.result import FieldRef
from gov_assets.lineage.scope import Context, Scope
from gov_assets.lineage.values import FOREIGN, NOT_UNDERSTOOD, Rest, Row, Sources
from gov_assets.lineage.writes import exported, target_of, written

_MARK: Sources = frozenset({FieldRef("", "")})


def any_columns(values: Sources) -> Row:
    return Row(rests=(Rest(extra=values),))


def takes_values(tree: exp.Expr, item: exp.Expr, row_holding: Callable[[Sources], Row], dialect: str) -> bool:
    """`item` is a FROM item of the statement, or its target. `row_holding` gives the item's columns."""
    row = row_holding(_MARK)

    def table(node: exp.Expr) -> Row | None:
        return row if node is item else FOREIGN if isinstance(node, exp.Table) and node.name else None

    scope, target = Scope(Context(dialect, table, query, heeds_no_rows=True)), target_of(tree)
    if tree.find(exp.Returning):
        return True
    if isinstance(tree, exp.Delete):
        return False
    try:
        if target:
            result = written(tree, target, row if target is item else FOREIGN, scope)
        else:
            result = query(exported(tree) or tree, scope)
    except NOT_UNDERSTOOD:
        return True
    return bool(result.sources or any(scope.context.sent))
