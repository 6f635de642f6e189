"""Finds the gate's keys, and slips for them, outside `meta`. dbt drops most of those, so only the YAML shows them."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from gov_assets.model.errors import GovError
from gov_assets.model.keys import COLUMN_KEYS, NODE_KEYS, TAGS_KEY, meant_key
from gov_assets.model.project import Node, Project, StrayKey
from gov_assets.settings.files import compose_yaml, construct_yaml, read_text

_USUAL_BACKWARDS = "|".join(key[::-1] for key in ("name", "description", "data_type"))
# Any other key. Searching for a colon is much faster than trying every word, and backwards the colon comes first.
_KEY_BACKWARDS = re.compile(rf""":(?!(?:{_USUAL_BACKWARDS})\s)["']?([\w-]+)""")
_cached_meant_key = lru_cache(maxsize=4096)(meant_key)


def with_stray_keys(project: Project, mark_keys: Sequence[str]) -> Iterator[Node]:
    """The nodes that have such keys, with them in `stray_keys`. Also the versions with `has_joined_rules`."""
    keys = (TAGS_KEY, *NODE_KEYS, *COLUMN_KEYS, *mark_keys)
    by_file: dict[str, list[Node]] = {}
    for node in project.nodes.values():
        if node.yaml_path and node.test is None:
            by_file.setdefault(node.yaml_path, []).append(node)
    if project.root is None:
        return
    for name, nodes in by_file.items():
        path = project.root / name
        try:
            text = read_text(path)
            # A package's versions are left alone, since the project cannot edit their YAML.
            versions = {n.id for n in nodes if n.version and n.package == project.name and "authorize" in n.meta}
            tree = compose_yaml(text, path) if versions or _may_have_stray_keys(text, keys) else None
            for node in nodes if tree else ():
                stray = tuple(_stray_keys(node, tree, path, keys))
                is_joined = node.id in versions and _has_joined_rules(node, tree, path)
                if stray or is_joined:
                    yield replace(node, stray_keys=(*node.stray_keys, *stray), has_joined_rules=is_joined)
        except GovError:
            continue


def _has_joined_rules(node: Node, tree: Any, path: Path) -> bool:
    """Whether dbt has widened a version's `authorize` list, by appending its model's. Only the YAML shows that."""
    from gov_assets.settings.yaml_tree import node_entries

    joined = node.meta.get("authorize")
    if not isinstance(joined, list):
        return False
    match [_written_rules(_without(entry, ("columns", "versions"), path)) for entry in node_entries(tree, node)]:
        case [list(own), list() | str()]:
            return any(rule not in joined[: len(own)] for rule in joined)
    return False


def _written_rules(entry: dict[Any, Any]) -> Any:
    """The `authorize` of a YAML entry, before its Jinja is rendered."""
    match entry:
        case {"config": {"meta": {"authorize": rules}}} | {"meta": {"authorize": rules}}:
            return rules
    return None


def _may_have_stray_keys(text: str, keys: tuple[str, ...]) -> bool:
    """False if the keys stand only under `meta`, or for `policy_tags`, directly under a column. That saves parsing."""
    written = (backwards[::-1] for backwards in set(_KEY_BACKWARDS.findall(text[::-1])))
    for key in (key for key in written if _cached_meant_key(key, keys)):
        for found in re.finditer(rf"""{key}["']?:""", text):
            parent = _parent_key(text, found.start())
            if parent != "meta" and (key, parent) != (TAGS_KEY, "columns"):
                return True
    return False


def _parent_key(text: str, position: int) -> str | None:
    """The key under which the one at this position stands, where the indentation or one `{` tells that."""
    start = text.rfind("\n", 0, position) + 1
    before = text[start:position]
    if opened := re.search(r"([\w-]+): *\{[^{}]*$", before):
        return opened[1]
    if before.count("{") > before.lstrip().startswith("- {"):
        return None
    indent = len(before) - len(before.lstrip(" -"))
    # The last line above that is indented less, and is no comment.
    above = indent and re.compile(rf"(?ms).*^[ -]{{0,{indent - 1}}}([^\s#-][^:\n]*)").match(text, 0, start)
    return above[1] if above else None


def _stray_keys(node: Node, tree: Any, path: Path, keys: Sequence[str]) -> Iterator[StrayKey]:
    from gov_assets.settings.yaml_tree import column_entry, node_entries

    entries = node_entries(tree, node)
    columns = ((column.name, column_entry(entries, column.name)) for column in node.columns)
    for column, entry in (*((None, entry) for entry in entries), *columns):
        own = _without(entry, ("columns", "tables", "versions"), path)
        config = own.get("config")
        for is_in_config, mapping in ((False, own), (True, config if isinstance(config, dict) else {})):
            for key, value in mapping.items():
                is_in_place = bool(column) and key == TAGS_KEY and not is_in_config
                if meant_key(str(key), keys) and not is_in_place:
                    yield StrayKey(str(key), value, column, is_in_config)


def _without(entry: Any, long_lists: Sequence[str], path: Path) -> dict[Any, Any]:
    """A mapping as plain data, less the lists that hold other entries."""
    if entry is None or not isinstance(entry.value, list):
        return {}
    kept = type(entry)(entry.tag, [pair for pair in entry.value if pair[0].value not in long_lists])
    return construct_yaml(kept, path)  # type: ignore[no-any-return]
