"""Policy tags: which names mean the same tag, and which tags a node declares."""

import re
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from gov_assets.model.config import PolicyTagsConfig
from gov_assets.model.project import Column, Node, Project
from gov_assets.model.types import unquote

_TAG = re.compile(r"projects/[^/\s]+/locations/([^/\s]+)/taxonomies/([^/\s]+)/policyTags/([^/\s]+)")


@lru_cache(maxsize=4096)
def tag_key(tag: str) -> Hashable | None:
    """What identifies a tag, or None for other text. The project is left out: it may be an id or a number."""
    match = _TAG.fullmatch(tag)
    return (match[1].lower(), match[2], match[3]) if match else None


def same_tag(a: str, b: str) -> bool:
    return a == b or (tag_key(a) is not None and tag_key(a) == tag_key(b))


def tag_label(tag: str, config: PolicyTagsConfig) -> str:
    """The tag's name in governance.yml, else the tag itself."""
    return next((name for name, known in config.names.items() if same_tag(tag, known)), tag)


def declared_tags(node: Node) -> dict[str, str]:
    """The tag in each column's `policy_tags`, by dotted path. Of several, the first."""
    return {
        column_path(column): tags[0]
        for column in node.columns
        if column.policy_tags and (tags := listed_tags(column.policy_tags))
    }


def sources_with_shared_tags(project: Project) -> dict[str, Node]:
    """The sources that share a table with another, each with the tagged columns of all. It is one table."""
    by_table: dict[str, list[Node]] = {}
    for source in project.of_kind("source"):
        by_table.setdefault(str(source.relation).lower(), []).append(source)
    shared = {}
    for twins in by_table.values():
        for source in twins if len(twins) > 1 else ():
            own = {path.lower() for path in declared_tags(source)}
            tagged = [column for twin in twins for column in twin.columns if column.policy_tags]
            added = {path: column for column in tagged if (path := column_path(column).lower()) not in own}
            kept = [column for column in source.columns if column_path(column).lower() not in added]
            # What another source adds says nothing of this list's order or completeness.
            shared[source.id] = replace(source, columns=(*kept, *(replace(c, data_type=None) for c in added.values())))
    return shared


def listed_tags(value: Any) -> list[str]:
    """The tags in a `policy_tags` value, also in a misshapen one."""
    if isinstance(value, dict):
        value = value.get("names")
    return [tag for tag in (value if isinstance(value, list | tuple) else [value]) if isinstance(tag, str) and tag]


def column_path(column: Column) -> str:
    name = unquote(column.name)
    return ".".join(unquote(part) for part in name.split(".")) if "." in name else name
