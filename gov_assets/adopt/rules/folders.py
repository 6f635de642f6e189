"""A node's folder, as dbt_project.yml names it and as a `path` rule does."""

from typing import NamedTuple

from gov_assets.checks.authorization.access import exactly
from gov_assets.checks.authorization.places import Keys
from gov_assets.model.project import Node

ALL_BELOW = ".*"
OWN_FILES = "[^/]+"


class Folder(NamedTuple):
    keys: Keys
    # From the project's root.
    parts: tuple[str, ...]


def folders_of(node: Node) -> list[Folder]:
    """From the one that `model-paths` or the like names, down to the one that holds the node's file."""
    parts = tuple(node.path.split("/")[:-1])
    # The fqn leaves out the first of them, which may be any number of folders deep.
    start = next((n for n in range(1, len(parts)) if parts[n:] == node.fqn[1 : 1 + len(parts) - n]), len(parts))
    return [Folder(node.config_keys[: 2 + end - start], parts[:end]) for end in range(start, len(parts) + 1)]


def path_pattern(path: tuple[str, ...]) -> str:
    """The pattern for a folder's path, which ends in ALL_BELOW or OWN_FILES."""
    return "/".join([*map(exactly, path[:-1]), path[-1]])
