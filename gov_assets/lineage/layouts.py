"""Between a table's columns and the values that stand for them."""

from collections.abc import Iterable, Iterator

from gov_assets.lineage.result import FieldRef, Known, Layout
from gov_assets.lineage.values import CLEAN, Rest, Row, Value, field, out_of_order, sources
from gov_assets.model.project import Node
from gov_assets.model.table import LiveTable
from gov_assets.model.types import Field, declared_fields, parse_type


def declared_layout(node: Node, adapter: str) -> Layout:
    return _layout(declared_fields(node.columns, adapter), Known.PROBABLY)


def live_layout(table: LiveTable, adapter: str) -> Layout:
    return _layout([Field(column.name, parse_type(column.type, adapter)) for column in table.columns], Known.FULLY)


def _layout(fields: Iterable[Field], known: Known) -> Layout:
    names: list[str] = []
    nested: dict[int, Layout] = {}
    is_typed = True
    for name, kind in fields:
        inner = kind
        while inner.name == "array" and inner.fields:
            inner = inner.fields[0].type
        if inner.name == "struct" and inner.fields:
            struct = _layout(inner.fields, known)
            nested[len(names)] = Layout(struct.names, struct.known, struct.nested, repeated=inner is not kind)
            is_typed = is_typed and struct.known is not Known.PARTLY
        names.append(name)
        is_typed = is_typed and bool(kind.name)
    return Layout(tuple(names), known if names and (is_typed or known is Known.FULLY) else Known.PARTLY, nested)


def table_row(layout: Layout, node_id: str, may_be_stale: bool, prefix: str = "") -> Row:
    """A table as its readers see it. A catalog may lag, so a name that it lacks is still that table's."""
    values: list[Value] = [FieldRef(node_id, prefix + name) for name in layout.names]
    for position, struct in layout.nested.items():
        values[position] = table_row(struct, node_id, may_be_stale, f"{prefix}{layout.names[position]}.")
    is_open = may_be_stale or layout.known is not Known.FULLY
    return Row(layout.names, values, (Rest(node_id, prefix, layout.known),) if is_open else (), layout.repeated)


def layout_of(row: Row) -> Layout:
    nested = {position: layout_of(value) for position, value in enumerate(row.values) if isinstance(value, Row)}
    known = min(row.known, Known.PROBABLY) if any(rest.unlikely for rest in row.rests) else row.known
    return Layout(tuple(row.names), known, nested, row.repeated)


def with_declared(row: Row, declared: Layout) -> Row:
    """The row, with the columns and fields that only YAML or the warehouse can name."""
    if not declared.nested and (not row.rests or not declared.names):
        return row
    names, values = list(row.names), list(row.values)
    positions = {name.lower(): position for position, name in enumerate(names)}
    for index, name in enumerate(declared.names):
        if name.lower() not in positions:
            if row.known is Known.FULLY or (found := row.find(name)) is None:
                continue
            positions[name.lower()] = len(names)
            names.append(name)
            values.append(found)
        if struct := declared.nested.get(index):
            position = positions[name.lower()]
            values[position] = _as_struct(values[position], struct)
    rests = row.rests if len(names) == len(row.names) else out_of_order(row.rests)
    return Row(names, values, rests, row.repeated)


def _as_struct(value: Value, declared: Layout) -> Row:
    if isinstance(value, Row):
        return with_declared(value, declared)
    rests: tuple[Rest, ...] = ()
    if isinstance(value, FieldRef):
        unlisted = sources(value) if declared.known is Known.PARTLY else CLEAN
        rests = (Rest(value.node, f"{value.path}.", declared.known, extra=unlisted),)
    elif not value:
        rests = (Rest(known=declared.known),)
    # Otherwise all its fields are computed alike, so those that are listed stand for it.
    values = [field(value, name) for name in declared.names]
    return with_declared(Row(declared.names, values, rests, declared.repeated), declared)


def leaf_values(row: Row, prefix: str = "") -> Iterator[tuple[str, Value]]:
    for name, value in row.items():
        if isinstance(value, Row) and value.names:
            yield from leaf_values(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
