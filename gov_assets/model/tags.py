"""Policy tags: which names mean the same tag, and which tags a node declares."""

import re
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from gov_assets.model.config import PolicyTagsConfig
from gov_assets.model.project import Column, Node, Project
from gov_assets.model.types import unquote

_TAG = re.compile(r"projects/[^/\s]+/locations/([^/\s]+)/taxonomies/([^/\s]+)/policyTags/([^/\s]+)")

# Flows like a tag from a column that the warehouse protects in another way. Any policy tag or mask covers it.
LIVE_PROTECTION = "a value that the warehouse masks or protects"
# A mark flows as `meta.contains_pii`, or with its value as `meta.masking_policy=email`.
_MARK = "meta."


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


def marks_of(column: Column, keys: Sequence[str]) -> tuple[str, ...]:
    """By `policy_tags.from_meta`. A list or a mapping is reported elsewhere, and marks the column meanwhile."""
    marks = []
    for key in keys if column.meta or column.config else ():
        value = column.meta_value(key)
        # Jinja in YAML gives the words, not the booleans.
        text = str(bool(value) if value is None or isinstance(value, list | dict) else value).strip()
        if text.lower() not in ("", "false"):
            marks.append(_MARK + key if text.lower() == "true" else f"{_MARK}{key}={text}")
    return tuple(marks)


def declared_marks(node: Node, keys: Sequence[str]) -> dict[str, tuple[str, ...]]:
    return {column_path(c): marks for c in (node.columns if keys else ()) if (marks := marks_of(c, keys))}


def tagged_paths(node: Node, keys: Sequence[str]) -> set[str]:
    """The columns that declare a policy tag or a mark, by their dotted paths in lower case."""
    return {path.lower() for path in (*declared_tags(node), *declared_marks(node, keys))}


def declassified_paths(node: Node) -> tuple[str, ...]:
    """The columns that have `declassified` in their `meta`, in lower case. A nested one is `address.city`."""
    return tuple(column_path(column).lower() for column in node.columns if column.meta_value("declassified"))


def mark_key(tag: str) -> str:
    """The `meta` key of a mark, and nothing for a policy tag. A column needs one tag or mark for each of these."""
    return tag.removeprefix(_MARK).partition("=")[0] if tag.startswith(_MARK) else ""


def mark_value(mark: str) -> str | bool:
    return mark.partition("=")[2] or True


def with_marks_as_tags(node: Node, keys: Sequence[str]) -> Node:
    """For tracing, which only asks whether a column is one that must not get lost."""
    if not declared_marks(node, keys):
        return node
    columns = (c if c.policy_tags else replace(c, policy_tags=list(marks_of(c, keys))) for c in node.columns)
    return replace(node, columns=tuple(columns))


def sources_with_shared_tags(project: Project, mark_keys: Sequence[str] = ()) -> dict[str, Node]:
    """The sources that share a table with another, each with the tagged columns of all. It is one table."""
    by_table: dict[str, list[Node]] = {}
    for source in project.of_kind("source"):
        by_table.setdefault(str(source.relation).lower(), []).append(with_marks_as_tags(source, mark_keys))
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


def is_quoted(column: Column) -> bool:
    return bool(column.quote) or unquote(column.name) != column.name


def column_path(column: Column) -> str:
    name = unquote(column.name)
    return ".".join(unquote(part) for part in name.split(".")) if "." in name else name
