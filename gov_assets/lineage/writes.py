"""What INSERT, UPDATE, MERGE and CREATE TABLE AS put into their table, and what an export puts into a file."""

from collections.abc import Iterator

from sqlglot import exp

from gov_assets.lineage.expressions import evaluate
from gov_assets.lineage.no_rows import is_made_empty
from gov_assets.lineage.queries import query, select_scope, with_ctes
from gov_assets.lineage.relations import add_from_item
from gov_assets.lineage.scope import Scope
from gov_assets.lineage.values import CLEAN, Row, Value, emptied_row, merge_by_name, nested, row_of, sources, stack


def target_of(statement: exp.Expr) -> exp.Table | None:
    """The table that a statement writes values into."""
    is_table = isinstance(statement, exp.Create) and statement.kind in ("TABLE", "VIEW")
    is_filled = is_table and isinstance(statement.expression, exp.Query)
    if not is_filled and not isinstance(statement, exp.Insert | exp.Update | exp.Merge):
        return None
    target = statement.this.this if isinstance(statement.this, exp.Schema) else statement.this
    return target if isinstance(target, exp.Table) else None


def written(statement: exp.Expr, target: exp.Table, existing: Row, outer: Scope) -> Row:
    """The new values, by the name of the column that gets them."""
    outer = with_ctes(statement, outer)
    if isinstance(statement, exp.Create | exp.Insert):
        row = _inserted(statement, existing, outer)
        if not updates_on_conflict(statement):
            return row
        both = outer.child()
        both.rows, both.ranges = [existing], {target.alias_or_name.lower(): existing, "excluded": row}
        return merge_by_name(row, _assigned(statement.args["conflict"].expressions, both), structs_by_name=True)
    scope = select_scope(statement, outer)
    if isinstance(statement, exp.Merge):
        add_from_item(statement.args["using"], scope)
    incoming = scope.star() if scope.rows else Row()
    own = scope.child()
    own.rows, own.ranges = [existing, incoming], {target.alias_or_name.lower(): existing}
    if isinstance(statement, exp.Update):
        return _assigned(statement.expressions, own)
    row = Row()
    for branch in statement.args["whens"].expressions:
        row = merge_by_name(row, _merged(branch.args["then"], existing, incoming, own, scope), structs_by_name=True)
    return row


def updates_on_conflict(statement: exp.Expr) -> bool:
    return bool(statement.args.get("conflict") and statement.args["conflict"].expressions)


def is_by_position(statement: exp.Expr) -> bool:
    is_named = isinstance(statement.this, exp.Schema) or statement.args.get("by_name") or updates_on_conflict(statement)
    return isinstance(statement, exp.Insert) and bool(statement.expression) and not is_named


def exported(statement: exp.Expr) -> exp.Expr | None:
    """The query, or the table, whose rows a statement writes to a file."""
    if isinstance(statement, exp.Export):
        return statement.this  # type: ignore[no-any-return]
    if isinstance(statement, exp.Copy) and not statement.args.get("kind"):
        return statement.this if isinstance(statement.this, exp.Query | exp.Table) else None
    return None


def _inserted(statement: exp.Expr, existing: Row, scope: Scope) -> Row:
    row = query(statement.expression, scope) if statement.expression else Row()
    row = emptied_row(row) if is_made_empty(statement) else row
    # A table's constraints stand among its columns.
    items = statement.this.expressions if isinstance(statement.this, exp.Schema) else ()
    if listed := [item for item in items if isinstance(item, exp.ColumnDef | exp.Identifier | exp.Column)]:
        return _by_position(row, [column.name for column in listed])
    is_named = isinstance(statement, exp.Create) or statement.args.get("by_name")
    return row if is_named else stack(emptied_row(existing), row, structs_by_name=False)


def variables_set(statement: exp.Expr, scope: Scope) -> Iterator[tuple[str, Value]]:
    """`declare a, b default x` and `set (a, b) = x`."""
    for item in statement.expressions:
        if isinstance(item, exp.DeclareItem):
            names, value = item.this, item.args.get("default")
        elif isinstance(item.this, exp.EQ):
            names, value = list(item.this.this.find_all(exp.Identifier)), item.this.expression
        else:
            continue
        for name in names if isinstance(names, list) else [names]:
            found = evaluate(value, scope) if value else CLEAN
            yield name.name.lower(), found if isinstance(item, exp.DeclareItem) or len(names) == 1 else sources(found)


def _merged(action: exp.Expr, existing: Row, incoming: Row, both: Scope, source: Scope) -> Row:
    if isinstance(action, exp.Update) and isinstance(action.expressions, list) and action.expressions:
        is_star = isinstance(action.expressions[0], exp.Star)
        return incoming if is_star else _assigned(action.expressions, both)
    if not isinstance(action, exp.Insert | exp.Update):
        return Row()
    if not isinstance(action.expression, exp.Tuple):
        # The whole row, which one warehouse matches by position and another by name.
        return merge_by_name(stack(emptied_row(existing), incoming, False), incoming, structs_by_name=True)
    row = row_of([("", evaluate(value, source)) for value in action.expression.expressions])
    if isinstance(action.this, exp.Tuple):
        return _by_position(row, [column.name for column in action.this.expressions])
    return stack(emptied_row(existing), row, structs_by_name=False)


def _assigned(assignments: list[exp.Expr], scope: Scope) -> Row:
    row = Row()
    for assignment in assignments:
        value = evaluate(assignment.expression, scope)
        columns = list(assignment.this.find_all(exp.Column))
        for column in columns:
            path = [part.name for part in column.parts]
            path = path[1:] if len(path) > 1 and path[0].lower() in scope.ranges else path
            row = merge_by_name(row, nested(path, value if len(columns) == 1 else sources(value)), True)
    return row


def _by_position(row: Row, names: list[str]) -> Row:
    return stack(Row(names, [CLEAN] * len(names)), row, structs_by_name=False)
