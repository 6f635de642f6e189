"""The columns that a query gives."""

import re

from sqlglot import exp

from gov_assets.lineage.column_names import FOLDS, column_name, numbered_twins, with_twins_apart
from gov_assets.lineage.expressions import computed, evaluate, expand_star
from gov_assets.lineage.no_rows import is_filtered_to_none, is_limited_to_none
from gov_assets.lineage.pivots import pivoted
from gov_assets.lineage.relations import add_from_item, add_joins, values_row
from gov_assets.lineage.result import Known
from gov_assets.lineage.scope import Scope
from gov_assets.lineage.stars import chosen_columns, matching, search, star_of
from gov_assets.lineage.statistics import summarized
from gov_assets.lineage.values import (
    CLEAN,
    FOREIGN,
    MAX_FIELDS,
    Rest,
    Row,
    Unsupported,
    Value,
    as_row,
    emptied,
    emptied_row,
    field,
    merge,
    merge_by_name,
    row_of,
    sources,
    sources_of,
    stack,
)

_SPARE_ROUNDS = 5
_UNKNOWN_CLAUSES = {"match": "MATCH_RECOGNIZE", "into": "SELECT INTO", "exclude": "EXCLUDE after the select list"}


def query(node: exp.Expr, outer: Scope) -> Row:
    row = _query(node, with_ctes(node, outer))
    return emptied_row(row) if outer.context.heeds_no_rows and is_limited_to_none(node) else row


def _query(node: exp.Expr, outer: Scope) -> Row:
    if isinstance(node, exp.Select):
        return _select(node, select_scope(node, outer))
    if isinstance(node, exp.SetOperation):
        return _set_operation(node, outer)
    if isinstance(node, exp.Subquery | exp.Paren) and not node.args.get("pivots") and not node.args.get("joins"):
        return query(node.this, outer)
    if isinstance(node, exp.Values):
        return values_row(node, outer)
    if isinstance(node, exp.Describe) and not node.find(exp.Pivot):
        # A pivot's column names are data.
        return FOREIGN
    if isinstance(node, exp.Summarize):
        return summarized(query(node.this, outer))
    scope = outer.child()
    if isinstance(node, exp.Pivot):
        add_from_item(node.this, scope)
        return pivoted(node, scope)
    if isinstance(node, exp.Table | exp.Subquery | exp.Unnest | exp.TableFromRows):
        add_from_item(node, scope)
        return scope.star()
    raise Unsupported(f"{node.key.upper()} is not understood as a query")


def select_scope(node: exp.Expr, outer: Scope) -> Scope:
    scope = outer.child()
    if source := node.args.get("from_"):
        add_from_item(source.this, scope)
    add_joins(node, scope)
    if scope.context.heeds_no_rows and is_filtered_to_none(node):
        # An aggregate still gives one row, so a subquery in the select list counts.
        scope.rows = list(map(emptied_row, scope.rows))
        scope.ranges = {name: emptied(value) for name, value in scope.ranges.items()}
    return scope


def with_ctes(node: exp.Expr, outer: Scope) -> Scope:
    clause = node.args.get("with_")
    if not clause:
        return outer
    scope = outer.child()
    may_recurse = bool(clause.args.get("recursive")) or scope.context.dialect == "snowflake"
    ctes = [_Cte(definition, scope, may_recurse) for definition in clause.expressions]
    scope.all_ctes = {cte.name: cte.row for cte in ctes}
    if may_recurse:
        scope.ctes = scope.all_ctes
    # In order, so that a chain of CTEs is no chain of calls.
    for cte in ctes:
        cte.row()
        scope.ctes[cte.name] = cte.row
    return scope


class _Cte:
    def __init__(self, definition: exp.Expr, scope: Scope, may_recurse: bool) -> None:
        self.name = definition.alias.lower()
        self.definition = definition
        self.scope = scope
        self.may_recurse = may_recurse
        self.result: Row | None = None
        self.is_started = False
        self.was_read = False

    def row(self) -> Row | None:
        if self.is_started:
            self.was_read = True
        else:
            self.is_started = True
            self._evaluate(self.definition.this.unnest() if self.may_recurse else self.definition.this)
        return self.result

    def _evaluate(self, body: exp.Expr) -> None:
        names = self.definition.alias_column_names
        if self.may_recurse and isinstance(body, exp.SetOperation):
            self.result = query(_arms(body)[0], with_ctes(body, self.scope)).renamed(names)
        # Each round may move a value one column further.
        for _ in range(_SPARE_ROUNDS + (self.result.size if self.result else 0)):
            before, self.was_read = self.result, False
            self.result = query(body, self.scope).renamed(names)
            if before is None or not self.was_read or self.result == before:
                return
        raise Unsupported(f"the columns of the recursive CTE {self.name} never settle")


def _arms(node: exp.Expr) -> tuple[exp.Expr, list[exp.Expr]]:
    """The first arm, and each operation after it. A thousand unions lean left, a thousand deep."""
    operations = [node]
    while isinstance(first := operations[-1].this, exp.SetOperation) and not first.args.get("with_"):
        operations.append(first)
    return first, operations[::-1]


def _set_operation(node: exp.Expr, scope: Scope) -> Row:
    first, operations = _arms(node)
    row = query(first, scope)
    by_name = scope.context.structs_by_name
    for operation in operations:
        other = query(operation.expression, scope)
        if isinstance(operation, exp.Except):
            # The second arm only removes rows.
            other = Row(other.names, [CLEAN] * len(other.names))
            row = _matched_by_name(operation, row, other, by_name) if operation.args.get("by_name") else row
        elif operation.args.get("by_name"):
            row = _matched_by_name(operation, row, other, by_name)
        elif row.element is not None:
            row = _value_table(merge(row.element, _single(other), by_name))
        else:
            row = stack(row, other, by_name)
    return row


def _single(row: Row) -> Value:
    if row.element is not None:
        return row.element
    return row.values[0] if len(row.values) == 1 else row


def _matched_by_name(operation: exp.Expr, left: Row, right: Row, structs_by_name: bool) -> Row:
    both = merge_by_name(left, right, structs_by_name)
    if listed := operation.args.get("on"):
        return row_of([(column.name, field(both, column.name)) for column in listed])
    side, kind = operation.text("side").lower(), operation.text("kind").lower()
    required = [left] if side == "left" else [left, right] if kind == "inner" and not side else []
    return both.without({name.lower() for name in both.names if any(arm.might_hold(name) is None for arm in required)})


def _select(node: exp.Expr, scope: Scope) -> Row:
    for key, clause in _UNKNOWN_CLAUSES.items():
        if node.args.get(key):
            raise Unsupported(f"{clause} is not understood")
    row = _select_list(node.expressions, scope)
    if row.size > MAX_FIELDS:
        raise Unsupported(f"a SELECT has more than {MAX_FIELDS:,} fields")
    if group := node.args.get("group"):
        _note_grouping(group, node.expressions, row, scope)
    scope.context.last_ranges = scope.ranges
    if kind := node.args.get("kind"):
        return _value_table(row if str(kind).upper() == "STRUCT" else _single(row))
    if scope.context.dialect in FOLDS:
        return with_twins_apart(row, node.expressions, scope.context.dialect)
    return numbered_twins(row) if scope.context.dialect == "duckdb" else row


def _value_table(value: Value) -> Row:
    if isinstance(value, Row):
        return Row(value.names, value.values, value.rests, element=value)
    return Row([""], [value], (Rest(extra=sources(value), unlikely=True),), element=value)


def _select_list(items: list[exp.Expr], scope: Scope) -> Row:
    names: list[str] = []
    values: list[Value] = []
    rests: list[Rest] = []
    for item in items:
        expanded = _expanded(item, scope)
        if expanded is None:
            is_aliased = isinstance(item, exp.Alias)
            names.append(item.alias if is_aliased else column_name(item, scope))
            values.append(evaluate(item.this if is_aliased else item, scope))
            if is_aliased:
                scope.aliases[names[-1].lower()] = values[-1]
        elif len(items) == 1 and expanded.element is None:
            return expanded
        else:
            names += expanded.names
            values += expanded.values
            rests += expanded.rests
    return Row(names, values, tuple(dict.fromkeys(rests)))


def _expanded(item: exp.Expr, scope: Scope) -> Row | None:
    """The columns of an item that stands for any number of them."""
    if scope.context.selects_by_pattern and (pattern := _pattern_in(item)):
        return _for_each_column(item, pattern, scope)
    if isinstance(item, exp.Alias) and isinstance(item.this, exp.Explode) and scope.context.dialect == "duckdb":
        # The alias only counts where the result is one column.
        value = evaluate(item.this.this, scope)
        is_spread = isinstance(value, Row) and (
            item.this.expressions or not (value.repeated or value.known is Known.PARTLY)
        )
        return _unnested_struct(item.this, scope) if is_spread else None
    if isinstance(item, exp.Alias) or (isinstance(item, exp.Column) and isinstance(item.this, exp.Identifier)):
        return None
    if isinstance(item, exp.Explode) and scope.context.dialect == "duckdb":
        return _unnested_struct(item, scope)
    test = item.this if isinstance(item, exp.Not) else item
    if isinstance(test, exp.Like | exp.ILike | exp.SimilarTo | exp.Glob) and star_of(test.this):
        return matching(as_row(evaluate(test.this, scope)), item)
    return expand_star(item, scope)


def _pattern_in(item: exp.Expr) -> exp.Expr | None:
    own = item.walk(prune=lambda node: isinstance(node, exp.Query))
    return next((node for node in own if isinstance(node, exp.Columns) and not node.args.get("unpack")), None)


def _for_each_column(item: exp.Expr, pattern: exp.Expr, scope: Scope) -> Row:
    """`max(columns('a.*'))` is one column for each that matches."""
    chosen = chosen_columns(pattern, scope, evaluate)
    items = []
    for name, scope.chosen in chosen.items():
        items.append((_name_from_template(item.alias, pattern.this, name), evaluate(item, scope)))
    rests = []
    for rest in chosen.rests:
        scope.chosen = rest.extra
        rests.append(rest._replace(extra=sources(evaluate(item, scope)), excluded=frozenset()))
    scope.chosen = None
    return row_of(items, tuple(rests))


def _name_from_template(template: str, pattern: exp.Expr, name: str) -> str:
    match = search(pattern.name, name) if template and pattern.is_string else None
    groups = [name, *(match.groups("") if match else ()), *[""] * 9]
    return re.sub(r"\\(\d)", lambda number: groups[int(number[1])], template) or name


def _unnested_struct(item: exp.Expr, scope: Scope) -> Row:
    """DuckDB's `unnest` spreads a struct into columns, and a list of structs too when it is recursive."""
    value = evaluate(item.this, scope)
    if not isinstance(value, Row):
        return as_row(value)
    if item.expressions:
        return _flattened(value)
    return row_of([("", as_row(value))]) if value.repeated and value.known is Known.FULLY else as_row(value)


def _flattened(row: Row) -> Row:
    items: list[tuple[str, Value]] = []
    rests = row.rests
    for name, value in row.items():
        inner = _flattened(value) if isinstance(value, Row) and not value.repeated else row_of([(name, value)])
        items += inner.items()
        rests += inner.rests
    return row_of(items, rests)


def _note_grouping(group: exp.Expr, items: list[exp.Expr], row: Row, scope: Scope) -> None:
    keys: list[Value] = []
    if group.args.get("all"):
        keys += [evaluate(item, scope) for item in items if not item.find(exp.AggFunc)]
    for key in group.iter_expressions():
        if isinstance(key, exp.Literal) and key.is_int:
            is_placed = row.known is Known.FULLY and 0 < int(key.name) <= len(row.values)
            keys += [row.values[int(key.name) - 1]] if is_placed else []
        elif isinstance(key, exp.Column) and not key.table and key.name.lower() in scope.aliases:
            keys.append(scope.aliases[key.name.lower()])
        else:
            keys.append(computed([key], scope))
    scope.context.keys.append(sources_of(keys))
