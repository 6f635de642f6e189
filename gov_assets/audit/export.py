"""The audit for other programs: all of it as JSON, and its inventory of tagged columns as CSV."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec.structs import asdict

from gov_assets.audit.audit import Audit
from gov_assets.audit.inventory import Holding
from gov_assets.explain.flow import FlowField
from gov_assets.report import csv_table

_HEADER = ("node", "column", "tag", "state", "protected", "why", "origin", "owner", "table", "node_id")
_FOR_THE_PAGE = ("paths", "timeline", "problem")
_ANY_COLUMN = "<any column>"


def as_json(audit: Audit) -> bytes:
    return msgspec.json.format(msgspec.json.encode({k: v for k, v in asdict(audit).items() if k not in _FOR_THE_PAGE}))


def as_csv(audit: Audit) -> str:
    return csv_table.as_csv(_HEADER, _rows(audit))


def _rows(audit: Audit) -> Iterator[Sequence[object]]:
    nodes = {node.id: node for node in audit.nodes}
    by_field: dict[FlowField, list[Holding]] = defaultdict(list)

    def names(fields: Iterable[FlowField]) -> str:
        return "; ".join(f"{nodes[field.node].label}.{field.column}" for field in fields)

    for item in audit.inventory:
        node = nodes[item.node]
        by_field[FlowField(item.node, item.column or "")].append(item)
        held = (node.label, item.column or _ANY_COLUMN, item.tag, item.state, item.protected, item.why)
        yield (*held, names(item.origins), node.owner, node.relation, node.id)
    for outlet in audit.outlets:
        node, taken = nodes[outlet.node], [item for source in outlet.sources for item in by_field[source]]
        table, column = (outlet.place, outlet.column) if outlet.kind == "copy" else (None, outlet.sources[0].column)
        for tag in sorted({item.tag for item in taken}):
            origins = names(sorted({origin for item in taken if item.tag == tag for origin in item.origins}))
            left = (node.label, column or _ANY_COLUMN, tag, outlet.kind, outlet.protected, outlet.why)
            yield (*left, origins, node.owner, table, node.id)
    for other in audit.unmanaged or ():
        for suspect in other.columns:
            why = f"No node makes this table. {suspect.why} {other.note}".rstrip()
            for tag in suspect.tags or ("",):
                yield (None, suspect.column, tag, "unmanaged", "unknown", why, None, None, other.table, None)
