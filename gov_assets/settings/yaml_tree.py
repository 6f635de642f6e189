"""Finding places in a composed YAML tree."""

from collections.abc import Iterable

import yaml

from gov_assets.model.project import Node


def line_of(tree: yaml.Node) -> int:
    line: int = tree.start_mark.line + 1
    return line


def entry(tree: yaml.Node | None, key: str) -> tuple[yaml.Node, yaml.Node] | None:
    """A mapping's key and value."""
    if not isinstance(tree, yaml.MappingNode):
        return None
    return next(((name, value) for name, value in tree.value if name.value == key), None)


def child(tree: yaml.Node | None, key: str) -> yaml.Node | None:
    found = entry(tree, key)
    return found[1] if found else None


def text(tree: yaml.Node | None, key: str) -> str | None:
    found = child(tree, key)
    return str(found.value) if isinstance(found, yaml.ScalarNode) else None


def items(tree: yaml.Node | None, key: str) -> list[yaml.Node]:
    found = child(tree, key)
    return list(found.value) if isinstance(found, yaml.SequenceNode) else []


def named(entries: Iterable[yaml.Node], name: str | None, key: str = "name") -> yaml.Node | None:
    wanted = (name or "").casefold()
    return next((item for item in entries if (text(item, key) or "").casefold() == wanted), None)


def node_entries(tree: yaml.Node | None, node: Node) -> list[yaml.Node]:
    """The mappings that describe a node, the most specific first: a version before its model."""
    if node.kind == "source":
        sources = [item for item in items(tree, "sources") if text(item, "name") == node.source_name]
        tables = ((named(items(source, "tables"), node.name), source) for source in sources)
        return next(([table, source] for table, source in tables if table), [])
    section = {"analysis": "analyses", "test": "data_tests"}.get(node.kind, f"{node.kind}s")
    own = named(items(tree, section), node.name)
    version = named(items(own, "versions"), node.version, "v") if node.version else None
    return [found for found in (version, own) if found]


def column_entry(entries: Iterable[yaml.Node], column: str) -> yaml.Node | None:
    return named((item for owner in entries for item in items(owner, "columns")), column)
