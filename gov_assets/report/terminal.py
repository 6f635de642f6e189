"""Phrases that the review commands share."""

from gov_assets.model.project import Project
from gov_assets.report.text import inert
from gov_assets.report.wording import printable


def at(path: str | None, line: int | None) -> str:
    return f"{path}:{line}" if path and line else path or ""


def full_label(project: Project, node_id: str) -> str:
    """Another project's model is named with its project, or by its id where a source has that very name."""
    node = project.nodes.get(node_id)
    if node is None or not node.is_foreign:
        return project.label(node_id)
    label = f"{node.package}.{node.label}"
    return node.id if f"source.{project.name}.{label}" in project.nodes else label


def plain(line: str) -> str:
    """One line, with its indentation, that steers neither a terminal nor a CI runner."""
    return inert(printable(line).replace("\n", " "))
