"""`meta.lineage`: where a model's columns come from, as its owner states it."""

from collections.abc import Callable, Iterable
from typing import Any

from gov_assets.lineage.result import Known
from gov_assets.lineage.values import Row, Unsupported, Value, merge_all, merge_by_name, nested, sources
from gov_assets.model.errors import suggestion
from gov_assets.model.project import Node


def stated_row(mapping: Any, parents: Iterable[Node], table: Callable[[str], Row]) -> Row:
    if not isinstance(mapping, dict):
        raise Unsupported("meta.lineage must map each column to its inputs, such as `contact: [stg_users.email]`")
    by_name: dict[str, list[str]] = {}
    for parent in parents:
        for name in {parent.label.lower(), parent.name.lower(), parent.id.lower()}:
            by_name.setdefault(name, []).append(parent.id)
    row = Row()
    for column, listed in mapping.items():
        inputs = [] if listed is None else listed if isinstance(listed, list) else [listed]
        value = merge_all([_input(text, by_name, table) for text in inputs])
        row = merge_by_name(row, nested(str(column).split("."), value), structs_by_name=True)
    return row


def _input(text: Any, parents: dict[str, list[str]], table: Callable[[str], Row]) -> Value:
    parts = text.strip().split(".") if isinstance(text, str) else []
    for length in range(len(parts) - 1, 0, -1):
        if nodes := parents.get(".".join(parts[:length]).lower()):
            return merge_all([_field(table(node_id), parts[length:], text) for node_id in nodes])
    hint = suggestion(".".join(parts[:-1]), parents)
    raise Unsupported(f"meta.lineage lists '{text}', which is not PARENT.COLUMN for anything that it reads.{hint}")


def _field(value: Value, path: list[str], text: str) -> Value:
    for name in path:
        if name == "*" or not isinstance(value, Row):
            return sources(value)
        # A table that is known in part could have any column, but a near miss is a typo.
        hint = "" if name.lower() in value.index else suggestion(name, value.index)
        found = value.find(name)
        if found is None or hint or (name.lower() not in value.index and value.known is Known.FULLY):
            raise Unsupported(f"meta.lineage lists '{text}', which is no known column.{hint}")
        value = found
    return value
