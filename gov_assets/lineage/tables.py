"""The columns of a node that no SQL describes: a source, a seed, or a model that cannot be analysed."""

from collections.abc import Sequence

from gov_assets.lineage.layouts import declared_layout, live_layout, table_row, with_declared
from gov_assets.lineage.result import FieldRef
from gov_assets.lineage.values import Rest, Row, merge_by_name, row_of, side_by_side
from gov_assets.model.project import Node
from gov_assets.model.table import LiveTable
from gov_assets.model.tags import declared_tags


def own_row(node: Node, live: LiveTable | None, adapter: str) -> Row:
    declared = declared_layout(node, adapter)
    if live is None or not live.columns:
        return table_row(declared, node.id, may_be_stale=True)
    row = table_row(live_layout(live, adapter), node.id, may_be_stale=True)
    # A catalog may be older than a tagged column, which a `*` must not lose.
    tagged = dict.fromkeys(path.partition(".")[0] for path in declared_tags(node)) if live.tags is None else {}
    if newer := [(name, FieldRef(node.id, name)) for name in tagged if name.lower() not in row.index]:
        row = side_by_side([row, row_of(newer, (Rest(node.id),))])
    return with_declared(row, declared)


def completed(row: Row, node: Node, live: LiveTable | None, adapter: str) -> Row:
    """A computed row, with what YAML and the warehouse add to it."""
    if live and row.rests:
        row = with_declared(row, live_layout(live, adapter))
    is_flat = not any("." in column.name or "<" in (column.data_type or "") for column in node.columns)
    if node.columns and (row.rests or not is_flat or node.contracted):
        declared = declared_layout(node, adapter)
        row = with_declared(row, declared)
        if node.contracted and node.is_stored and row.index.keys() == {name.lower() for name in declared.names}:
            # dbt builds such a table with exactly these columns, in this order.
            row = Row(declared.names, [row.index[name.lower()] for name in declared.names])
    if any(path.partition(".")[0].lower() not in row.index for path in declared_tags(node)):
        # SQL that was compiled before its parents were built can lack columns. A reader that names one gets its tag.
        row = Row(row.names, row.values, (*row.rests, Rest(unlikely=True)))
    return row


def shared_row(tables: Sequence[Row], is_whole: bool) -> Row:
    """What a name gives that stands for several nodes, as a wildcard does."""
    row = tables[0]
    for other in tables[1:]:
        row = merge_by_name(row, other, structs_by_name=True)
    return row if is_whole else Row(row.names, row.values, (*row.rests, Rest()))
