"""`policy_tags` under a column's `config:`. dbt drops them before the manifest, so only the YAML shows them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from gov_assets.model.errors import GovError
from gov_assets.model.project import Column, ColumnConfig, Node, Project
from gov_assets.settings.files import compose_yaml, construct_yaml, read_text


def with_dropped_tags(project: Project) -> Iterator[Node]:
    """The nodes that have such tags, with them in `Column.config`."""
    by_file: dict[str, list[Node]] = {}
    for node in project.nodes.values():
        if node.yaml_path and node.columns:
            by_file.setdefault(node.yaml_path, []).append(node)
    for name, nodes in by_file.items() if project.root else ():
        path = (project.root or Path()) / name
        try:
            text = read_text(path)
            if "policy_tags" in text and _may_have_them(text):
                tree = compose_yaml(text, path)
                yield from (replace(node, columns=tuple(_columns(node, tree, path))) for node in nodes)
        except GovError:
            continue


def _may_have_them(text: str) -> bool:
    """Whether the key stands inside a `config`. It saves parsing every file."""
    config_indent = None
    for line in text.splitlines():
        content = line.lstrip(" -")
        indent = len(line) - len(content)
        if content and not content.startswith("#") and config_indent is not None and indent <= config_indent:
            config_indent = None
        if config_indent is None and re.search(r"\bconfig['\"]?\s*:", content):
            config_indent = indent
        if config_indent is not None and re.search(r"policy_tags|: \*", content):
            return True
    return False


def _columns(node: Node, tree: Any, path: Path) -> Iterator[Column]:
    from gov_assets.settings.yaml_tree import child, column_entry, node_entries

    entries = node_entries(tree, node)
    for column in node.columns:
        config = construct_yaml(child(column_entry(entries, column.name), "config"), path)
        if isinstance(config, dict) and config.get("policy_tags"):
            yield replace(column, config=replace(column.config or ColumnConfig(), policy_tags=config["policy_tags"]))
        else:
            yield column
