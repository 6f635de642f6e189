"""FROM items and joins: what each adds to a query's scope."""

from sqlglot import exp

from gov_assets.lineage.column_names import implicit_name
from gov_assets.lineage.expressions import computed, evaluate
from gov_assets.lineage.pipes import STEP_ALIAS
from gov_assets.lineage.pivots import pivoted
from gov_assets.lineage.result import Known
from gov_assets.lineage.scope import Scope
from gov_assets.lineage.values import (
    CLEAN,
    FOREIGN,
    Rest,
    Row,
    Unsupported,
    Value,
    as_row,
    doubt,
    element_of,
    field,
    merge,
    row_of,
    side_by_side,
    sources,
    stack,
    tainted_row,
)

_NO_STRUCTS = (
    exp.Split,
    exp.GenerateSeries,
    exp.GenerateDateArray,
    exp.GenerateTimestampArray,
    exp.RegexpExtractAll,
    exp.JSONExtractArray,
    exp.JSONValueArray,
)
_FLATTEN_COLUMNS = ("seq", "key", "path", "index", "value", "this")


def add_from_item(node: exp.Expr, scope: Scope) -> None:
    if pivots := node.args.get("pivots"):
        inner = Scope(scope.context, scope.beside())
        _add_item(node, inner)
        for pivot in pivots:
            row = pivoted(pivot, inner)
            inner = Scope(scope.context, scope.beside())
            _add(row, pivot, inner, node.alias_or_name)
        _adopt(inner, scope)
    else:
        _add_item(node, scope)
    add_joins(node, scope)


def add_joins(node: exp.Expr, scope: Scope) -> None:
    for join in node.args.get("joins") or ():
        _add_join(join, scope)
    for lateral in node.args.get("laterals") or ():
        add_from_item(lateral, scope)


def values_row(node: exp.Expr, scope: Scope) -> Row:
    merged: Row | None = None
    for line in node.expressions:
        cells = line.expressions if isinstance(line, exp.Tuple) else [line]
        names = [f"col{i}" if scope.context.dialect == "duckdb" else f"column{i + 1}" for i in range(len(cells))]
        row = Row(names, [evaluate(cell, scope) for cell in cells])
        merged = stack(merged, row, scope.context.structs_by_name) if merged else row
    return merged or Row()


def _add_item(node: exp.Expr, scope: Scope) -> None:
    inner = node.this
    if isinstance(node, exp.Table) and isinstance(inner, exp.Identifier | exp.Dot) and not _is_call(inner):
        _add_table(node, scope)
    elif isinstance(node, exp.Subquery):
        _add_subquery(node, scope)
    elif isinstance(node, exp.Values):
        _add(values_row(node, scope), node, scope)
    elif isinstance(node, exp.Unnest):
        _add_unnest(node, node, scope)
    elif isinstance(node, exp.Lateral) and isinstance(inner, exp.Unnest):
        _add_unnest(inner, node if node.args.get("alias") else inner, scope)
    elif isinstance(node, exp.Lateral) and isinstance(inner, exp.Subquery):
        _add(scope.context.query(inner, scope), node if node.args.get("alias") else inner, scope)
    elif isinstance(node, exp.Table | exp.Lateral | exp.TableFromRows) and isinstance(inner, exp.Expr):
        _add_function(node, scope)
    elif isinstance(node, exp.Query | exp.Pivot):
        _add(scope.context.query(node, scope.beside()), node, scope)
    else:
        raise Unsupported(f"{node.key.upper()} is not understood in FROM")


def _is_call(node: exp.Expr) -> bool:
    return isinstance(node, exp.Dot) and not isinstance(node.expression, exp.Identifier)


def _add(row: Row, node: exp.Expr, scope: Scope, name: str = "") -> None:
    """Add a row under the node's alias, else under the name."""
    row = row.renamed(node.alias_column_names)
    scope.rows.append(row)
    if name := node.alias or name:
        scope.add_range(name, row if row.element is None else row.element)


def _adopt(inner: Scope, scope: Scope) -> None:
    scope.rows += inner.rows
    for name, value in inner.ranges.items():
        scope.add_range(name, value)


def _add_table(node: exp.Table, scope: Scope) -> None:
    parts = [part.name for part in node.parts]
    row = _table_row(node, parts, scope)
    if row is None:
        # BigQuery's `from t.items`.
        _add_elements(scope.resolve(parts), node.alias or parts[-1], None, scope)
        return
    _add(row, node, scope, parts[-1])
    if not node.alias:
        for start in range(len(parts) - 1):
            scope.add_range(".".join(parts[start:]), row)


def _table_row(node: exp.Table, parts: list[str], scope: Scope) -> Row | None:
    row = scope.context.table(node)
    name = ".".join(parts).lower().removeprefix("recurring.")
    if row is not FOREIGN:
        return row or scope.cte(name)
    # No node has this name, so try what else it could be: a path to an array, or a CTE further down.
    if scope.context.dialect == "bigquery" and len(parts) > 1 and scope.knows(parts[0]):
        return None
    return scope.cte(name, even_later=True) or row


def _add_subquery(node: exp.Expr, scope: Scope) -> None:
    inner = node.this
    is_join = isinstance(inner, exp.Table | exp.Subquery | exp.Unnest | exp.TableFromRows)
    if is_join and not node.alias:
        grouped = Scope(scope.context, scope.beside())
        add_from_item(inner, grouped)
        _adopt(grouped, scope)
    elif node.alias == STEP_ALIAS:
        # A pipe step that keeps the table aliases of the step before it.
        scope.rows.append(scope.context.query(inner, scope.beside()))
        scope.ranges.update(scope.context.last_ranges)
    else:
        _add(scope.context.query(inner, scope.beside()), node, scope)


def _add_unnest(node: exp.Expr, named: exp.Expr, scope: Scope) -> None:
    arrays = [array for array in node.expressions if not isinstance(array, exp.PropertyEQ | exp.Kwarg)]
    values = [evaluate(array, scope) for array in arrays]
    columns, offset = named.alias_column_names, node.args.get("offset")
    if scope.context.dialect == "bigquery":
        _add_elements(values[0], columns[0] if columns else named.alias, arrays[0], scope)
    else:
        row = row_of([(named.alias or "unnest", element_of(value)) for value in values])
        if len(arrays) < len(node.expressions):
            row = side_by_side([as_row(value) for value in values])
        # The elements may be structs, whose fields some warehouses make columns.
        _add(Row(row.names, row.values, (*row.rests, Rest(extra=row.sources, unlikely=True))), named, scope)
    if offset:
        name = offset.name if isinstance(offset, exp.Expr) else "ordinality"
        scope.rows.append(row_of([(name, CLEAN)]))
        if named.alias and scope.context.dialect != "bigquery":
            scope.ranges[named.alias.lower()] = side_by_side(scope.rows[-2:])


def _add_elements(array: Value, alias: str, written: exp.Expr | None, scope: Scope) -> None:
    """In BigQuery the alias is the element itself, and a struct's fields are columns."""
    element = element_of(array)
    if isinstance(element, Row):
        scope.rows.append(element)
    elif isinstance(written, _NO_STRUCTS) or _is_list_of_scalars(written):
        scope.rows.append(row_of([(alias, element)]))
    elif alias:
        is_opaque = isinstance(written, exp.Anonymous | exp.Dot) and not implicit_name(written, "bigquery")
        fields = doubt("it unnests what a function returns, which may be structs", element)
        rest = Rest(extra=fields) if is_opaque else Rest(extra=sources(element), unlikely=True)
        scope.rows.append(row_of([(alias, element)], (rest,)))
    else:
        scope.rows.append(as_row(element))
    if alias:
        scope.add_range(alias, element)


def _is_list_of_scalars(written: exp.Expr | None) -> bool:
    return isinstance(written, exp.Array) and any(
        isinstance(item, exp.Literal | exp.Cast) for item in written.expressions
    )


def _add_function(node: exp.Expr, scope: Scope) -> None:
    """Every column of a table function is computed from all its arguments."""
    call = node.this
    columns = node.alias_column_names
    if (read := scope.context.table(call) or scope.context.table(node)) is not None:
        # A file, or a function whose definition or whose SQL is known.
        arguments = call.expressions if isinstance(call, exp.Anonymous) else ()
        _add(tainted_row(read, computed(arguments, scope)), node, scope, call.name)
        return
    given = computed([call], scope)
    if isinstance(call, exp.Explode) and scope.context.dialect == "snowflake":
        row = row_of([(name, CLEAN if name in ("seq", "index") else given) for name in _FLATTEN_COLUMNS])
    elif call.find(exp.Query, exp.Table):
        unsure = doubt("it passes a table to a function, whose columns are not known", given)
        row = Row(columns, [unsure] * len(columns), (Rest(extra=unsure),))
    elif isinstance(call, exp.GenerateSeries | exp.ExplodingGenerateSeries):
        row = Row(columns or [node.alias or "generate_series"], [given] * (len(columns) or 1), (_unlikely(given),))
    else:
        columns = columns or _usual_columns(call.name.lower(), node.alias)
        row = Row(columns, [given] * len(columns), (_unlikely(given) if columns else Rest(extra=given),))
    if node.args.get("ordinality") and not columns:
        row = side_by_side([row, row_of([("ordinality", CLEAN)])])
    scope.rows.append(row)
    scope.add_range(
        node.alias or call.name or call.key, row if len(row.names) > 1 or node.alias_column_names else given
    )


def _usual_columns(function: str, alias: str) -> list[str]:
    """Without these, any name that is not known could be one of the function's columns."""
    if function in ("json_each", "jsonb_each", "json_each_text", "jsonb_each_text", "json_tree"):
        return ["key", "value"]
    if "_array_elements" in function or function in ("split_to_table", "strtok_split_to_table"):
        return ["value"]
    return [alias or function] if function.endswith(("_to_table", "_object_keys", "regexp_matches")) else []


def _unlikely(value: Value) -> Rest:
    return Rest(extra=sources(value), unlikely=True)


def _add_join(join: exp.Expr, scope: Scope) -> None:
    start = len(scope.rows)
    add_from_item(join.this, scope)
    if condition := join.args.get("on"):
        scope.context.keys.append(computed([condition], scope))
    added = len(scope.rows)
    if join.text("kind").upper() in ("SEMI", "ANTI"):
        del scope.rows[start:added]
    elif join.args.get("using") or join.text("method").upper() == "NATURAL":
        scope.rows[:] = [_joined_using(join, side_by_side(scope.rows[:start]), side_by_side(scope.rows[start:]), scope)]


def _joined_using(join: exp.Expr, left: Row, right: Row, scope: Scope) -> Row:
    names = [column.name for column in join.args.get("using") or ()]
    names = names or [name for name in left.names if name.lower() in right.index]
    side = join.text("side").upper()
    shared: dict[str, tuple[str, Value]] = {}
    for name in names:
        a, b = field(left, name), field(right, name)
        scope.context.keys.append(sources(a) | sources(b))
        # After an inner join the column equals both sides.
        shared[name.lower()] = (name, a if side == "LEFT" else b if side == "RIGHT" else merge(a, b, by_name=True))
    others = side_by_side([left.without(shared.keys()), right.without(shared.keys())])
    if scope.context.dialect == "duckdb" and left.known is Known.FULLY:
        # DuckDB leaves the shared columns where the left table has them.
        kept = [shared.get(item[0].lower(), item) for item in left.items()]
        return row_of([*kept, *right.without(shared.keys()).items()], others.rests)
    return row_of([*shared.values(), *others.items()], others.rests)
