"""Arguments for `--select` that name exactly the wanted nodes.

A bare fqn also selects a folder of that name, and dbt compares every selector with every node,
so a folder that is wanted whole is named once.
"""

import os
import re
from collections.abc import Iterator, Sequence, Set
from pathlib import PurePosixPath

from gov_assets.model.project import BUILT_KINDS, TEST_KINDS, Node, Project

# What `dbt build` and `dbt compile` would act on.
BUILD_KINDS = BUILT_KINDS | TEST_KINDS | {"function"}
COMPILE_KINDS = BUILD_KINDS | {"analysis", "operation"}
MAX_SELECTION_CHARACTERS = 24_000 if os.name == "nt" else 400_000
_SYNTAX = re.compile(r"[\s,+@:*?\[\]/\\]")

Prefix = tuple[str, ...]


class Selectors:
    def __init__(self, project: Project, kinds: Set[str]) -> None:
        self._project = project
        self._selected: dict[Prefix, set[str]] = {}
        for node in project.of_kind(*kinds):
            for prefix in _selecting(node):
                self._selected.setdefault(prefix, set()).add(node.id)

    def exactly(self, wanted: Set[str]) -> list[str]:
        whole: dict[Prefix, bool] = {}

        def shortest(node: Node) -> str:
            parts = _parts(node)
            for length in range(2, len(parts) + 1):
                prefix = parts[:length]
                if prefix not in whole:
                    selected = self._selected[prefix] | self._selected.get(_version_key(prefix), set())
                    whole[prefix] = selected <= wanted and not _SYNTAX.search("".join(prefix))
                if whole[prefix]:
                    return "fqn:" + ".".join(prefix)
            return pinned(node)

        return sorted({shortest(self._project.nodes[node_id]) for node_id in wanted})


def pinned(node: Node) -> str:
    if node.kind == "source":
        return "source:" + _escaped(f"{node.package}.{node.source_name}.{node.name}")
    file = _escaped(PurePosixPath(node.path).name)
    return f"fqn:{_escaped('.'.join(node.fqn))},file:{file},package:{node.package},resource_type:{node.kind}"


def _escaped(text: str) -> str:
    return _SYNTAX.sub("?", text)


def _parts(node: Node) -> Prefix:
    return tuple(".".join(node.fqn).split("."))


def _version_key(parts: Prefix) -> Prefix:
    return ("", "_".join(parts[-2:]))


def _selecting(node: Node) -> Iterator[Prefix]:
    """Every dotted name that dbt takes to mean this node, with its package or without."""
    parts = _parts(node)
    for start in (0, 1):
        yield from (parts[start:end] for end in range(start + 1, len(parts) + 1))
    yield tuple(node.name.split("."))
    if node.version:
        yield _version_key(node.fqn)


def within_command_line(ordered: Sequence[str], selectors: Selectors) -> set[str]:
    """The start of the list, halved until its selection fits on a command line."""
    count = len(ordered)
    while (
        count > 1 and sum(len(text) + 1 for text in selectors.exactly(set(ordered[:count]))) > MAX_SELECTION_CHARACTERS
    ):
        count //= 2
    return set(ordered[:count])
