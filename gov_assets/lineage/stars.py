"""`*` with EXCEPT, REPLACE, RENAME and LIKE, and DuckDB's COLUMNS()."""

from collections.abc import Callable

import regex
from sqlglot import exp

from gov_assets.lineage.scope import Scope
from gov_assets.lineage.values import Rest, Row, Unsupported, Value, as_row, doubt, field, out_of_order, row_of

Evaluate = Callable[[exp.Expr, Scope], Value]
_PATTERN_SECONDS = 0.2


def star_of(node: exp.Expr) -> exp.Star | None:
    inner = node.this if isinstance(node, exp.Column) else node.expression if isinstance(node, exp.Dot) else node
    return inner if isinstance(inner, exp.Star) else None


def modified(row: Row, star: exp.Star, scope: Scope, evaluate: Evaluate) -> Row:
    if excepted := star.args.get("except_"):
        row = _without(row, excepted, scope)
    if replaced := star.args.get("replace"):
        row = _replaced(row, [(item.alias, evaluate(item.this, scope)) for item in replaced])
    if renamed := star.args.get("rename"):
        row = _renamed(row, {item.this.name.lower(): item.alias for item in renamed})
    if pattern := star.args.get("ilike"):
        row = _kept(row, lambda name: _is_like(name.lower(), pattern.name.lower()))
    return row


def chosen_columns(node: exp.Expr, scope: Scope, evaluate: Evaluate) -> Row:
    """The columns that `columns(...)` stands for."""
    choice = node.this
    if star_of(choice):
        return as_row(evaluate(choice, scope))
    if choice.is_string:
        return _kept(scope.star(), lambda name: search(choice.name, name) is not None)
    if isinstance(choice, exp.Array) and all(item.is_string for item in choice.expressions):
        return row_of([(item.name, scope.resolve([item.name])) for item in choice.expressions])
    return matching(scope.star(), choice.this if isinstance(choice, exp.Lambda) else choice)


def matching(row: Row, condition: exp.Expr) -> Row:
    """The columns whose names pass a test such as `* like 'a%'`."""
    try:
        return _kept(row, lambda name: _passes(name, condition))
    except Unsupported as error:
        return Row(rests=(Rest(extra=doubt(str(error), row)),))


def search(pattern: str, name: str) -> regex.Match[str] | None:
    try:
        return regex.search(pattern, name, timeout=_PATTERN_SECONDS)
    except (regex.error, TimeoutError):
        raise Unsupported(f"the column pattern '{pattern}' could not be evaluated") from None


def _passes(name: str, condition: exp.Expr) -> bool:
    if isinstance(condition, exp.Paren | exp.Not):
        return _passes(name, condition.this) != isinstance(condition, exp.Not)
    if isinstance(condition, exp.And | exp.Or):
        both = (_passes(name, condition.this), _passes(name, condition.expression))
        return all(both) if isinstance(condition, exp.And) else any(both)
    subject, other = condition.this, condition.expression
    is_on_name = isinstance(subject, exp.Identifier) or (isinstance(subject, exp.Expr) and star_of(subject))
    if is_on_name and other is not None and other.is_string:
        if isinstance(condition, exp.Like | exp.ILike):
            fold = str.lower if isinstance(condition, exp.ILike) else str
            return _is_like(fold(name), fold(other.name)) != bool(condition.args.get("negate"))
        if isinstance(condition, exp.EQ | exp.NEQ):
            return (name == str(other.name)) == isinstance(condition, exp.EQ)
        if isinstance(condition, exp.SimilarTo):
            return search(f"^(?:{other.name})$", name) is not None
    raise Unsupported("it chooses columns by a test on their names that could not be evaluated")


def _is_like(name: str, pattern: str) -> bool:
    translated = "".join({"%": ".*", "_": "."}.get(letter) or regex.escape(letter) for letter in pattern)
    return search(f"^{translated}$", name) is not None


def _kept(row: Row, keep: Callable[[str], bool]) -> Row:
    return row.without({name.lower() for name in row.names if not keep(name)})


def _without(row: Row, columns: list[exp.Expr], scope: Scope) -> Row:
    row = row.without({column.name.lower() for column in columns if not column.args.get("table")})
    for column in columns:
        if table := column.text("table"):
            # `exclude (t.a)` leaves another table's `a`.
            item = (column.name.lower(), field(scope.whole([table]), column.name))
            items = list(row.items())
            places = [i for i, (name, value) in enumerate(items) if (name.lower(), value) == item]
            row = row_of([entry for i, entry in enumerate(items) if i not in places[:1]], row.rests)
    return row


def _replaced(row: Row, replacements: list[tuple[str, Value]]) -> Row:
    by_name = {item[0].lower(): item for item in replacements}
    items = [by_name.get(item[0].lower(), item) for item in row.items()]
    unlisted = [item for key, item in by_name.items() if key not in row.index]
    return row_of(items + unlisted, out_of_order(row.rests) if unlisted else row.rests)


def _renamed(row: Row, new_names: dict[str, str]) -> Row:
    items = [(new_names.get(name.lower(), name), value) for name, value in row.items()]
    items += [(new, field(row, old)) for old, new in new_names.items() if old not in row.index]
    rests = row.without(new_names.keys()).rests
    return row_of(items, rests if len(items) == len(row.names) else out_of_order(rests))
