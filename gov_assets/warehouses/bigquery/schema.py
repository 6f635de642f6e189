"""BigQuery's table resource, kept as raw JSON so that keys unknown to the client survive a patch."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from gov_assets.model.table import LiveColumn, LiveTable

Resource = dict[str, Any]

_SQL_NAMES = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "BOOLEAN": "BOOL"}
_PLAIN_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def walk_fields(table: Resource) -> Iterator[tuple[str, Resource]]:
    """Every field under its dotted path, a struct before its members."""
    return _walk(_top_fields(table), "")


def is_leaf(field: Resource) -> bool:
    return not field.get("fields")


def tag_of(field: Resource) -> str | None:
    names: list[str] = (field.get("policyTags") or {}).get("names") or []
    return names[0] if names else None


def set_tag(field: Resource, tag: str | None) -> None:
    # An empty list clears a tag; leaving the key out keeps it.
    field["policyTags"] = {"names": [tag] if tag else []}


def tags_of(table: Resource) -> dict[str, str]:
    return {path: tag for path, field in walk_fields(table) if (tag := tag_of(field))}


def sql_type(field: Resource) -> str:
    name: str = field.get("type", "STRING").upper()
    if name in ("RECORD", "STRUCT"):
        members = ", ".join(f"{_quoted(member['name'])} {sql_type(member)}" for member in field.get("fields", ()))
        name = f"STRUCT<{members}>"
    elif element := field.get("rangeElementType"):
        name = f"RANGE<{element['type']}>"
    else:
        parameters = ", ".join(str(field[key]) for key in ("maxLength", "precision", "scale") if field.get(key))
        name = _SQL_NAMES.get(name, name) + (f"({parameters})" if parameters else "")
    return f"ARRAY<{name}>" if field.get("mode") == "REPEATED" else name


def live_columns(fields: Iterable[Resource]) -> tuple[LiveColumn, ...]:
    return tuple(LiveColumn(field["name"], sql_type(field)) for field in fields)


def live_table(table: Resource) -> LiveTable:
    protected = tuple(path for path, field in walk_fields(table) if is_protected(field))
    return LiveTable(live_columns(_top_fields(table)), tags_of(table), table.get("type") == "VIEW", protected)


def is_protected(field: Resource) -> bool:
    # An entry that has been cleared may stay behind as `{"dataGovernanceTags": {}}`.
    wrapped = (field.get(key) or {} for key in ("dataGovernanceTagsInfo", "dataPolicyList"))
    return bool(field.get("dataPolicies")) or any(value for entry in wrapped for value in entry.values())


def _top_fields(table: Resource) -> list[Resource]:
    return (table.get("schema") or {}).get("fields") or []


def _walk(fields: Iterable[Resource], prefix: str) -> Iterator[tuple[str, Resource]]:
    for field in fields:
        yield prefix + field["name"], field
        yield from _walk(field.get("fields") or (), f"{prefix}{field['name']}.")


def _quoted(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else f"`{name}`"
