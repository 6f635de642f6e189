"""What a name on the command line stands for: one node, or a folder."""

import posixpath
from typing import NamedTuple

from gov_assets.explain.explain import find_subject
from gov_assets.model.errors import GovError, suggestion
from gov_assets.model.project import Node, Project
from gov_assets.model.wording import few


class Subject(NamedTuple):
    nodes: list[Node]
    # The folder's path from the project's root. Empty for a single node.
    folder: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "/".join(self.folder) or self.nodes[0].label


def node_named(project: Project, name: str) -> Node:
    node, column = find_subject(project, name)
    if column:
        raise GovError(f"no node is named '{name}'. Did you mean '{node.label}'?")
    return node


def subject_named(project: Project, name: str) -> Subject:
    """A folder may be given by the end of its path, where no node has that name."""
    path = posixpath.normpath(name.removeprefix("path:").replace("\\", "/"))
    path = path.removeprefix(f"{project.root.as_posix()}/") if project.root else path
    in_file = [node for node in project.nodes.values() if node.path == path and node.kind != "test"]
    if len(in_file) == 1:
        return Subject(in_file)
    try:
        return Subject([node_named(project, name)])
    except GovError:
        own = [node for node in (*project.nodes.values(), *project.disabled.values()) if node.package == project.name]
        known = {node.path[:end] for node in own for end, mark in enumerate(node.path) if mark == "/"}
        found = [path] if path in known else sorted(f for f in known if f"/{f}".lower().endswith(f"/{path}".lower()))
        if len(found) > 1:
            raise GovError(f"'{name}' names several folders. Use one of: {few(found, 10)}.") from None
        if not found and "/" in name:
            raise GovError(f"no node is in a folder '{name}'.{suggestion(path, known)}") from None
        if not found:
            raise
    return Subject([node for node in own if node.path.startswith(f"{found[0]}/")], tuple(found[0].split("/")))
