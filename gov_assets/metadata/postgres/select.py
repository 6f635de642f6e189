"""The columns that CREATE TABLE AS gives, as far as they can be told without a database."""

from collections.abc import Iterator
from typing import Any

from gov_assets.metadata.postgres.migration_sql import names, pg, unwrap
from gov_assets.metadata.postgres.schema import ColumnDefinition, Schema, Type

Row = list[tuple[str, Type]]
# The sources of a query by alias. None for one whose columns are not known.
_Sources = dict[str, Row | None]

_CONSTANTS = {"sval": "text", "ival": "int4", "fval": "numeric", "boolval": "bool", "bsval": "bit"}
_FUNCTIONS = {"count": "int8", "row_number": "int8", "sum": "numeric", "avg": "numeric", "now": "timestamptz"}
_FUNCTIONS |= dict.fromkeys(("concat", "concat_ws", "lower", "upper", "btrim", "md5", "format", "string_agg"), "text")
_FUNCTIONS |= dict.fromkeys(("to_json", "to_jsonb", "row_to_json", "json_agg", "jsonb_agg"), "json")


def named_type(schema: Schema, type_name: Any) -> ColumnDefinition | str:
    """An array counts as its element."""
    *_, place, name = ["", *names(type_name.names)]
    return schema.find_type(place, name)


def selected_columns(schema: Schema, select: Any, outer: _Sources | None = None) -> Row | None:
    """None when not even the names are known."""
    tables = dict(outer or {})
    for cte in (entry.common_table_expr for entry in select.with_clause.ctes):
        tables[cte.ctename] = renamed(selected_columns(schema, cte.ctequery.select_stmt, tables), cte.aliascolnames)
    if select.op != pg.SETOP_NONE and select.HasField("larg"):
        return selected_columns(schema, select.larg, tables)
    if select.values_lists:
        return [
            (f"column{i}", _typed(schema, item, {})[1]) for i, item in enumerate(select.values_lists[0].list.items, 1)
        ]
    sources = dict(source for item in select.from_clause for source in _sources(schema, item, tables))
    row: Row = []
    for target in (entry.res_target for entry in select.target_list):
        fields = target.val.column_ref.fields
        if fields and fields[-1].HasField("a_star"):
            starred = [sources.get(fields[-2].string.sval)] if len(fields) > 1 else list(sources.values())
            if None in starred:
                return None
            row += [column for source in starred for column in source or ()]
        else:
            name, kind = _typed(schema, target.val, sources)
            row.append((target.name or name, kind))
    return row or None


def renamed(row: Row | None, aliases: Any) -> Row | None:
    new = names(aliases)
    return row and [(new[i] if i < len(new) else name, kind) for i, (name, kind) in enumerate(row)]


def _sources(schema: Schema, item: Any, ctes: _Sources) -> Iterator[tuple[str, Row | None]]:
    kind, node = unwrap(item)
    if kind == "join_expr":
        yield from _sources(schema, node.larg, ctes)
        yield from _sources(schema, node.rarg, ctes)
    elif kind == "range_subselect":
        yield (
            node.alias.aliasname,
            renamed(selected_columns(schema, node.subquery.select_stmt, ctes), node.alias.colnames),
        )
    elif kind == "range_var":
        table = schema.find(node.schemaname, node.relname)
        row = [(name, column.type) for name, column in table.columns.items()] if table and table.kind != "stub" else []
        found = ctes[node.relname] if node.relname in ctes and not node.schemaname else row or None
        yield node.alias.aliasname or node.relname, renamed(found, node.alias.colnames)
    else:
        yield "", None


def _typed(schema: Schema, expression: Any, sources: _Sources) -> tuple[str, Type]:
    kind, node = unwrap(expression)
    if kind == "type_cast":
        return _typed(schema, node.arg, sources)[0], named_type(schema, node.type_name)
    if kind == "a_const":
        return "?column?", _CONSTANTS[node.WhichOneof("val") or "sval"]
    if kind == "column_ref":
        *_, alias, name = ["", *names(node.fields)]
        rows = [sources.get(alias)] if alias else sources.values()
        return name, next((found for row in rows for column, found in row or () if column == name), None)
    if kind == "coalesce_expr":
        return "coalesce", _typed(schema, node.args[0], sources)[1]
    if kind == "func_call":
        name = names(node.funcname)[-1]
        return name, _typed(schema, node.args[0], sources)[1] if name in (
            "min",
            "max",
        ) and node.args else _FUNCTIONS.get(name)
    return "?column?", "text" if kind == "a_expr" and names(node.name) in (["||"], ["->>"]) else None
