"""The value of an expression. Whatever has no rule here is computed from all that stands inside it."""

from collections.abc import Callable, Iterable

from sqlglot import exp

from gov_assets.lineage import json_rows
from gov_assets.lineage.calls import SENDS_ARGUMENTS
from gov_assets.lineage.casts import as_type
from gov_assets.lineage.column_names import FOLDS, implicit_name
from gov_assets.lineage.result import Known
from gov_assets.lineage.scope import Scope
from gov_assets.lineage.stars import chosen_columns, modified, star_of
from gov_assets.lineage.values import (
    CLEAN,
    FOREIGN,
    Row,
    Sources,
    Value,
    array_of,
    as_row,
    doubt,
    element_of,
    field,
    merge_all,
    row_of,
    side_by_side,
    sources,
    sources_of,
    tainted,
    with_repeated,
)

Rule = Callable[[exp.Expr, Scope], Value]


def evaluate(node: exp.Expr, scope: Scope) -> Value:
    rule = _RULES.get(type(node))
    return rule(node, scope) if rule else computed(node.iter_expressions(), scope)


def computed(nodes: Iterable[exp.Expr], scope: Scope) -> Sources:
    """A loop and no recursion, because `a || b || ...` is as deep as it is long."""
    found: list[Value] = []
    pending = list(nodes)
    while pending:
        node = pending.pop()
        # `a - b - ...` is as deep as it is long, too.
        if (rule := _RULES.get(type(node))) and (type(node) is not exp.Sub or json_rows.is_of_row(node)):
            found.append(rule(node, scope))
        else:
            pending.extend(node.iter_expressions())
    return sources_of(found)


def expand_star(node: exp.Expr, scope: Scope) -> Row | None:
    """The columns of `*`, `t.*` or `f(x).*`. None for any other expression."""
    star = star_of(node)
    if star is None:
        return None
    if star is node:
        row = scope.star()
    elif isinstance(node, exp.Column):
        row = as_row(scope.whole(_parts(node)[:-1]))
    else:
        row = as_row(evaluate(node.this, scope))
    return modified(row, star, scope, evaluate)


def _parts(column: exp.Expr) -> list[str]:
    args = column.args
    return [part.name for key in ("catalog", "db", "table", "this") if (part := args.get(key))]


def _column(node: exp.Expr, scope: Scope) -> Value:
    name = node.this
    if not isinstance(name, exp.Identifier):
        return _star(node, scope) if isinstance(name, exp.Star) else _by_position(node, scope)
    if not name.args.get("quoted"):
        return scope.resolve(_parts(node) if node.args.get("table") else (name.this,))
    if scope.context.dialect in FOLDS and (twin := _quoted_twin(node, scope)) is not None:
        return twin
    *table, column = _parts(node)
    # The header `id, email` gives a seed the column `" email"`, which its YAML calls `email`.
    is_padded = column != column.strip() and not scope.knows(column) and scope.knows(column.strip())
    return scope.resolve([*table, column.strip() if is_padded else column])


def _quoted_twin(column: exp.Expr, scope: Scope) -> "Value | None":
    """`"contact"`, in a table that has `CONTACT` too."""
    key = f'"{column.name}"'
    rows = [scope.whole(_parts(column)[:-1])] if column.args.get("table") else scope.rows
    return next((row.index[key.lower()] for row in rows if isinstance(row, Row) and key in row.names), None)


def _literal(node: exp.Expr, scope: Scope) -> Value:
    return scope.context.literal(node.name) if scope.context.literal else CLEAN


def _is(node: exp.Expr, scope: Scope) -> Value:
    """Whether there is a value says no more than `count` does."""
    return CLEAN if isinstance(node.expression, exp.Null) else computed(node.iter_expressions(), scope)


def _identifier(node: exp.Expr, scope: Scope) -> Value:
    """sqlglot leaves a bare name for a lambda's parameter, and for a column before `.method()`."""
    found = scope.find([node.name])
    return CLEAN if found is None else found


def _star(node: exp.Expr, scope: Scope) -> Value:
    return expand_star(node, scope) or CLEAN


def _by_position(node: exp.Expr, scope: Scope) -> Value:
    """`#1` and `$1`. Any other parameter is a variable of the session."""
    number = (node.this if isinstance(node, exp.Column) else node).name
    if not number.isdigit():
        return _variable(number, scope)
    row = as_row(scope.whole(_parts(node)[:-1])) if isinstance(node, exp.Column) else scope.star()
    if row.known is Known.FULLY and 0 < int(number) <= len(row.values):
        return row.values[int(number) - 1]
    return doubt("it reads a column by its position in a table whose columns are not all known", row)


def _variable(name: str, scope: Scope) -> Value:
    return next((outer.variables[key] for outer in scope.outwards() if (key := name.lower()) in outer.variables), CLEAN)


def _get_variable(node: exp.Expr, scope: Scope) -> Value:
    """DuckDB's `getvariable('v')`."""
    return sources_of(_variable(name.name, scope) for name in node.expressions)


def _named_by_text(node: exp.Expr, scope: Scope) -> Value:
    """Snowflake's `identifier('t.a')`."""
    if isinstance(node.this, exp.Literal):
        return scope.resolve([part.strip('"') for part in node.this.name.split(".")])
    return doubt("it computes a column's name", scope.star())


def _dot(node: exp.Expr, scope: Scope) -> Value:
    member = node.expression
    if isinstance(member, exp.Star):
        return _star(node, scope)
    if isinstance(member, exp.Identifier):
        return field(evaluate(node.this, scope), member.name)
    # `email.lower()` in DuckDB and `(email).lower()` in BigQuery; otherwise what stands before is a dataset.
    is_path = all(isinstance(part, exp.Dot | exp.Identifier) for part in node.this.walk())
    if is_path and isinstance(member, exp.Func) and scope.context.dialect != "duckdb":
        is_count = f"{node.this.name}.{member.name}".lower() in ("hll_count.extract", "hll_count.merge")
        return CLEAN if is_count else _called(member, scope)
    return computed([node.this], scope) | _called(member, scope)


def _arguments(call: exp.Expr) -> list[exp.Expr]:
    return list(call.expressions if isinstance(call, exp.Anonymous) else call.iter_expressions())


def _bracket(node: exp.Expr, scope: Scope) -> Value:
    value = evaluate(node.this, scope)
    key = node.expressions[0] if node.expressions else None
    if isinstance(value, Row) and not value.repeated and isinstance(key, exp.Literal) and key.is_string:
        return field(value, key.name)
    if isinstance(value, Row) and not value.repeated and value.known is not Known.PARTLY:
        # A struct's field by position, or an array within an array.
        return doubt("it takes a struct's field by its position", value)
    return tainted(value if isinstance(key, exp.Slice) else element_of(value), computed(node.expressions, scope))


def _struct_field(node: exp.Expr, scope: Scope) -> Value:
    key = node.expression
    if isinstance(key, exp.Identifier) or key.is_string:
        return field(evaluate(node.this, scope), key.name)
    return computed(node.iter_expressions(), scope)


def _struct(node: exp.Expr, scope: Scope) -> Value:
    if scope.context.dialect in ("bigquery", "duckdb"):
        return _packed(node.expressions, scope)
    return _keys_and_values(node, scope)


def _packed(members: Iterable[exp.Expr], scope: Scope) -> Row:
    rows = []
    for member in members:
        item: tuple[str, Value]
        if isinstance(member, exp.PropertyEQ):
            item = (member.this.name, evaluate(member.expression, scope))
        elif isinstance(member, exp.Alias):
            item = (member.alias, evaluate(member.this, scope))
        else:
            item = (implicit_name(member, scope.context.dialect), evaluate(member, scope))
        is_spread = star_of(member) or isinstance(member, exp.Columns)
        rows.append(as_row(item[1]) if is_spread else row_of([item]))
    return side_by_side(rows)


def _tuple(node: exp.Expr, scope: Scope) -> Value:
    return row_of([("", evaluate(member, scope)) for member in node.expressions])


def _struct_with(node: exp.Expr, scope: Scope) -> Value:
    """DuckDB's `struct_insert(s, a := b)` and `struct_update`."""
    first, *others = node.expressions
    row, added = as_row(evaluate(first, scope)), _packed(others, scope)
    items = [(name, added.index.get(name.lower(), value)) for name, value in row.items()]
    return row_of(items + [item for item in added.items() if item[0].lower() not in row.index], row.rests)


def _map(node: exp.Expr, scope: Scope) -> Value:
    return _keys_and_values(node.this, scope)


def _keys_and_values(node: exp.Expr, scope: Scope) -> Value:
    """DuckDB's `map {k: v}` and Snowflake's `object_construct(k, v)`, whose keys are values too."""
    keys = [pair.this for pair in node.expressions if isinstance(pair, exp.PropertyEQ)]
    return computed([*keys, *node.expressions], scope)


def _json_row(node: exp.Expr, scope: Scope) -> Row | None:
    """The keys of `to_jsonb(u) - 'email'`, and their values. None for anything but a whole row as JSON."""
    if (inner := json_rows.wrapped(node)) is not None:
        return _json_row(inner, scope)
    if (whole := json_rows.converted(node)) is not None:
        row = evaluate(whole, scope)
        return row if isinstance(row, Row) and json_rows.has_plain_keys(row) else None
    if (removal := json_rows.removal(node)) and (left := _json_row(removal[0], scope)) is not None:
        return json_rows.without_keys(left, removal[1], scope.context.dialect)
    return None


def _json_without_keys(node: exp.Expr, scope: Scope) -> Value:
    row = _json_row(node, scope) if json_rows.is_of_row(node) else None
    return computed(_arguments(node), scope) if row is None else row.sources


def _json_member(node: exp.Expr, scope: Scope) -> Value:
    """`to_json(u) ->> 'city'`."""
    key = json_rows.first_key(node.expression) if json_rows.is_of_row(node.this) and not node.expressions else None
    row = _json_row(node.this, scope) if key else None
    return computed(node.iter_expressions(), scope) if key is None or row is None else sources(field(row, key))


def _cast(node: exp.Expr, scope: Scope) -> Value:
    value = as_type(evaluate(node.this, scope), node.args.get("to"), scope.context.structs_by_name)
    return tainted(value, computed(_some(node, "format", "default"), scope))


def _array(node: exp.Expr, scope: Scope) -> Value:
    if any(star_of(element) or isinstance(element, exp.Columns) for element in node.expressions):
        # `array_construct(*)` lists the columns, and is no array of rows.
        return computed(node.expressions, scope)
    elements = [evaluate(element, scope) for element in node.expressions]
    return array_of(merge_all(elements, scope.context.structs_by_name))


def _subquery(node: exp.Expr, scope: Scope) -> Value:
    row = scope.context.query(node, scope)
    if row.element is not None:
        return row.element
    if len(row.values) == 1 and row.known is Known.FULLY:
        return element if isinstance(element := row.values[0], Row) else sources(element)
    return row.sources


def _some(node: exp.Expr, *keys: str) -> list[exp.Expr]:
    found = [node.args.get(key) for key in keys]
    return [item for entry in found for item in (entry if isinstance(entry, list) else [entry]) if _is_node(item)]


def _is_node(item: object) -> bool:
    return isinstance(item, exp.Expr)


def _either(*results: str, decided_by: tuple[str, ...] = ()) -> Rule:
    """A function that returns one of its arguments, so a struct keeps its fields."""

    def rule(node: exp.Expr, scope: Scope) -> Value:
        value = merge_all([evaluate(item, scope) for item in _some(node, *results)], scope.context.structs_by_name)
        return tainted(value, computed(_some(node, *decided_by), scope))

    return rule


def _case(node: exp.Expr, scope: Scope) -> Value:
    branches = node.args.get("ifs") or []
    results = [*(branch.args["true"] for branch in branches), *_some(node, "default")]
    value = merge_all([evaluate(result, scope) for result in results], scope.context.structs_by_name)
    return tainted(value, computed([*_some(node, "this"), *(branch.this for branch in branches)], scope))


def _concatenated(node: exp.Expr, scope: Scope) -> Value:
    """`||` joins arrays of structs too."""
    operands = []
    while isinstance(node, exp.DPipe):
        operands.append(evaluate(node.expression, scope))
        node = node.this
    value = merge_all([evaluate(node, scope), *reversed(operands)], scope.context.structs_by_name)
    return value if isinstance(value, Row) else sources(value)


def _inner(node: exp.Expr, scope: Scope) -> Value:
    """A wrapper whose other parts only filter, order or partition."""
    return evaluate(node.this, scope) if _is_node(node.this) else CLEAN


def _same_shape(node: exp.Expr, scope: Scope) -> Value:
    """A function that picks among rows or elements. Its other arguments may say which, or be what it looks for."""
    first, *others = _arguments(node) or [exp.null()]
    if _is_node(node.this) and not isinstance(node, exp.Anonymous):
        first, others = node.this, [item for item in _arguments(node) if item is not node.this]
    return tainted(evaluate(first, scope), computed(others, scope))


def _first_argument(node: exp.Expr, scope: Scope) -> Value:
    """`max_by(a, b)` and `list_filter(a, f)`, where the rest only orders or filters."""
    first = node.expressions[0] if isinstance(node, exp.Anonymous) and node.expressions else node.this
    return tainted(evaluate(first, scope), CLEAN) if _is_node(first) else CLEAN


def _collected(node: exp.Expr, scope: Scope) -> Value:
    return array_of(_same_shape(node, scope))


def _picked(node: exp.Expr, scope: Scope) -> Value:
    return element_of(_same_shape(node, scope))


def _distinct(node: exp.Expr, scope: Scope) -> Value:
    members = node.expressions
    return evaluate(members[0], scope) if len(members) == 1 else computed(members, scope)


def _within_group(node: exp.Expr, scope: Scope) -> Value:
    """A percentile or a mode is one of the ordered values. Elsewhere the order is only an order."""
    value = evaluate(node.this, scope)
    if isinstance(node.this, exp.GroupConcat | exp.ArrayAgg | exp.Rank | exp.DenseRank):
        return value
    return tainted(value, computed(node.expression.expressions, scope))


def _with_variables(names: Iterable[str], value: Value, scope: Scope) -> Scope:
    inner = scope.child()
    inner.variables = {name.lower(): value for name in names}
    return inner


def _transform(node: exp.Expr, scope: Scope) -> Value:
    arguments = _arguments(node)
    if len(arguments) != 2 or not isinstance(function := arguments[1], exp.Lambda):
        return computed(arguments, scope)
    element = element_of(evaluate(arguments[0], scope))
    inner = _with_variables([name.name for name in function.expressions], CLEAN, scope)
    inner.variables[function.expressions[0].name.lower()] = element
    return array_of(evaluate(function.this, inner))


def _lambda(node: exp.Expr, scope: Scope) -> Value:
    """The call's other arguments flow whole. `f(payload -> 'key')` is JSON that parses as a lambda."""
    names = [name.name for name in node.expressions]
    body = computed([node.this], _with_variables(names, CLEAN, scope))
    uses_parameter = any(name.name in names for name in node.this.find_all(exp.Identifier))
    return body if uses_parameter else body | computed(node.expressions, scope)


def _comprehension(node: exp.Expr, scope: Scope) -> Value:
    inner = _with_variables([name.name for name in _some(node, "position")], CLEAN, scope)
    inner.variables[node.expression.name.lower()] = element_of(evaluate(node.args["iterator"], scope))
    return evaluate(node.this, inner)


def _columns(node: exp.Expr, scope: Scope) -> Value:
    if scope.chosen is not None and not node.args.get("unpack"):
        return scope.chosen
    return chosen_columns(node, scope, evaluate)


def _table(node: exp.Expr, scope: Scope) -> Value:
    """A table as a function's argument."""
    return scope.context.table(node) or scope.cte(node.name.lower()) or FOREIGN


def _named_argument(node: exp.Expr, scope: Scope) -> Value:
    return evaluate(node.expression, scope)


def _unnested(node: exp.Expr, scope: Scope) -> Value:
    value = evaluate(node.this, scope)
    return with_repeated(value, False) if isinstance(value, Row) else sources(value)


def _nothing(node: exp.Expr, scope: Scope) -> Value:
    return CLEAN


def _anonymous(node: exp.Expr, scope: Scope) -> Value:
    rule = _BY_NAME.get(node.name.lower())
    return rule(node, scope) if rule else _called(node, scope)


def _called(call: exp.Expr, scope: Scope) -> Sources:
    """What a function gives: something of its arguments, and of the tables that it reads itself."""
    given, row = computed(_arguments(call), scope), scope.context.table(call)
    scope.context.arguments[id(call)] = given | scope.context.arguments.get(id(call), CLEAN)
    if isinstance(call, exp.Anonymous) and SENDS_ARGUMENTS.fullmatch(call.name):
        scope.context.sent.append(given)
    return given | row.sources if row else given


def _each(rule: Rule, *kinds: type[exp.Expr]) -> dict[type[exp.Expr], Rule]:
    return dict.fromkeys(kinds, rule)


def _named(rule: Rule, names: str) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


_RULES: dict[type[exp.Expr], Rule] = {
    exp.Column: _column,
    exp.Identifier: _identifier,
    exp.Star: _star,
    exp.Dot: _dot,
    exp.Bracket: _bracket,
    exp.StructExtract: _struct_field,
    exp.Struct: _struct,
    exp.Tuple: _tuple,
    exp.ToMap: _map,
    exp.Array: _array,
    exp.Case: _case,
    exp.Is: _is,
    exp.DPipe: _concatenated,
    exp.Distinct: _distinct,
    exp.WithinGroup: _within_group,
    exp.Transform: _transform,
    exp.Lambda: _lambda,
    exp.Comprehension: _comprehension,
    exp.Columns: _columns,
    exp.Table: _table,
    exp.Explode: _unnested,
    exp.Anonymous: _anonymous,
    exp.DynamicIdentifier: _named_by_text,
    exp.ArrayAgg: _collected,
    exp.If: _either("true", "false", decided_by=("this",)),
    exp.Nullif: _either("this", decided_by=("expression",)),
    **_each(_either("this", "default", decided_by=("offset",)), exp.Lag, exp.Lead),
    **_each(_either("this", "expressions"), exp.Coalesce, exp.Greatest, exp.Least, exp.ArrayConcat),
    **_each(_either("this", "expression"), exp.ArrayAppend, exp.ArrayPrepend),
    **_each(_by_position, exp.PositionalColumn, exp.Parameter),
    **_each(_cast, exp.Cast, exp.TryCast),
    **_each(_json_without_keys, exp.Sub, exp.JSONBDeleteAtPath, exp.JSONRemove),
    **_each(_json_member, exp.JSONExtract, exp.JSONExtractScalar, exp.JSONBExtract, exp.JSONBExtractScalar),
    **_each(_subquery, exp.Subquery, exp.Select, exp.Union, exp.Intersect, exp.Except),
    **_each(_named_argument, exp.Kwarg, exp.PropertyEQ),
    **_each(_inner, exp.Paren, exp.Alias, exp.Window, exp.Filter, exp.Order, exp.Limit, exp.HavingMax),
    **_each(_inner, exp.IgnoreNulls, exp.RespectNulls, exp.SafeFunc),
    **_each(_same_shape, exp.AnyValue, exp.First, exp.Last, exp.FirstValue, exp.LastValue, exp.NthValue),
    **_each(_same_shape, exp.Min, exp.Max, exp.ArrayConcatAgg, exp.ArrayReverse, exp.ArraySlice, exp.ArraySort),
    **_each(_same_shape, exp.ArrayDistinct, exp.Flatten),
    **_each(_picked, exp.ArrayFirst, exp.ArrayLast),
    **_each(_first_argument, exp.ArgMax, exp.ArgMin, exp.ArrayFilter),
    **_each(_literal, exp.Literal, exp.RawString, exp.ByteString, exp.National, exp.UnicodeString, exp.Heredoc),
    **_each(_nothing, exp.Null, exp.DataType, exp.Typeof, exp.Exists, exp.Grouping, exp.GroupingId),
    **_each(_nothing, exp.Count, exp.CountIf, exp.ApproxDistinct, exp.RegrCount),
    **_each(_nothing, exp.Rank, exp.DenseRank, exp.PercentRank, exp.CumeDist, exp.RowNumber),
}
_BY_NAME: dict[str, Rule] = {
    "row": _tuple,
    "object_delete": _json_without_keys,
    "getvariable": _get_variable,
    "current_setting": lambda _node, scope: _variable("current_setting", scope),
    **_named(_either("expressions"), "iferror list_cat array_cat"),
    **_named(_struct_with, "struct_insert struct_update"),
    **_named(_transform, "list_apply array_apply array_transform apply"),
    **_named(_same_shape, "arbitrary nulliferror list_slice list_reverse"),
    **_named(_picked, "list_extract list_element array_extract list_first list_last list_any_value"),
    **_named(_first_argument, "arg_max_null arg_min_null filter"),
    **_named(_nothing, "count_star countif count_if pg_typeof"),
}
