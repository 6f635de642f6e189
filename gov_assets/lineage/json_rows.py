"""Recognises a whole row as JSON, as in `to_jsonb(u)`, and the keys that are taken from it or out of it."""

from collections.abc import Set

from sqlglot import exp

from gov_assets.lineage.column_names import FOLDS
from gov_assets.lineage.values import Row, row_of

_CONVERSIONS = frozenset({"to_json", "to_jsonb", "row_to_json", "hstore"})
_JSON_TYPES = (exp.DType.JSON, exp.DType.JSONB)
# A longer chain of removals counts as the whole row.
_MAX_STEPS = 100


def is_of_row(node: exp.Expr) -> bool:
    """Whether it may be a row as JSON, less some keys. It tells that without evaluating anything."""
    for _ in range(_MAX_STEPS):
        if converted(node) is not None:
            return True
        inner = found[0] if (found := removal(node)) else wrapped(node)
        if inner is None:
            return False
        node = inner
    return False


def converted(node: exp.Expr) -> exp.Expr | None:
    """The `u` of `to_json(u)`."""
    if isinstance(node, exp.Anonymous) and node.name.lower() in _CONVERSIONS and len(node.expressions) == 1:
        return node.expressions[0]  # type: ignore[no-any-return]
    return node.this if isinstance(node, exp.JSONFormat | exp.StarMap) else None


def wrapped(node: exp.Expr) -> exp.Expr | None:
    """What stands in parentheses, or is cast to JSON."""
    is_cast = isinstance(node, exp.Cast) and node.to.this in _JSON_TYPES
    return node.this if is_cast or isinstance(node, exp.Paren) else None


def removal(node: exp.Expr) -> tuple[exp.Expr, set[str]] | None:
    """An object, and the keys that are removed from it. None unless all of those are written out."""
    if isinstance(node, exp.Sub):
        whole, listed = node.this, _listed(node.expression)
    elif isinstance(node, exp.JSONBDeleteAtPath):
        # A longer path removes only a part of the key's value.
        path = _listed(node.expression, is_list=True)
        whole, listed = node.this, path if path and len(path) == 1 else None
    elif isinstance(node, exp.JSONRemove):
        whole, listed = node.this, [path.removeprefix("$.") for path in _strings(node.expressions) or ()]
    elif isinstance(node, exp.Anonymous) and node.name.lower() == "object_delete" and node.expressions:
        whole, listed = node.expressions[0], _strings(node.expressions[1:])
    else:
        return None
    return (whole, set(listed)) if listed else None


def has_plain_keys(row: Row) -> bool:
    """Whether each key is its column's name. Lineage keeps the quotes of `"A"` where a row has `a` too."""
    return not row.repeated and all(name and not name.startswith('"') for name in row.names)


def without_keys(row: Row, keys: Set[str], dialect: str) -> Row:
    """A key has to match in letter case. Lineage does not know whether `Email` was quoted, so that column stays."""
    fold = FOLDS.get(dialect, str)
    return row_of([item for item in row.items() if not (item[0] in keys and item[0] == fold(item[0]))], row.rests)


def first_key(path: exp.Expr) -> str | None:
    """The `a` of `'$.a.b'` and of PostgreSQL's `'{a,b}'`."""
    if isinstance(path, exp.JSONPath):
        first = path.expressions[1] if len(path.expressions) > 1 else None
        return first.this if isinstance(first, exp.JSONPathKey) and isinstance(first.this, str) else None
    return next(iter(_listed(path, is_list=True) or ()), None)


def _listed(node: exp.Expr, is_list: bool = False) -> list[str] | None:
    """The strings of `'a'`, `array['a', 'b']` and `'{a,b}'::text[]`."""
    if isinstance(node, exp.Cast):
        return _listed(node.this, is_list or node.to.this == exp.DType.ARRAY)
    if isinstance(node, exp.Array):
        return _strings(node.expressions)
    if not (is_list and node.is_string):
        return _strings([node])
    is_plain = node.name.startswith("{") and '"' not in node.name
    return [key.strip() for key in node.name.strip("{}").split(",")] if is_plain else None


def _strings(nodes: list[exp.Expr]) -> list[str] | None:
    return [node.name for node in nodes] if all(node.is_string for node in nodes) else None
