"""What a team's rule sees of the project. These names are public, and the inner `Node` is not."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any

from gov_assets.model.project import Column, Node, Project

# The tags that a column of a node declares or inherits.
TagsOf = Callable[[Node, Column], tuple[str, ...]]


def _read_only(*layers: Mapping[str, Any] | None) -> Mapping[str, Any]:
    return MappingProxyType(deepcopy({key: value for layer in layers for key, value in (layer or {}).items()}))


@dataclass(frozen=True)
class ColumnView:
    name: str
    data_type: str | None
    description: str
    meta: Mapping[str, Any]
    _tags: Callable[[], tuple[str, ...]] = field(repr=False, compare=False)

    @property
    def policy_tags(self) -> tuple[str, ...]:
        return self._tags()


@dataclass(frozen=True)
class NodeView:
    id: str
    name: str = field(compare=False)
    kind: str = field(compare=False)
    path: str = field(compare=False)
    tags: tuple[str, ...] = field(compare=False)
    group: str | None = field(compare=False)
    access: str | None = field(compare=False)
    materialized: str | None = field(compare=False)
    _project: Project = field(repr=False, compare=False)
    _tags_of: TagsOf = field(repr=False, compare=False)

    @cached_property
    def meta(self) -> Mapping[str, Any]:
        return _read_only(self._node.meta)

    @property
    def owners(self) -> tuple[str, ...]:
        """The addresses of its group's owner, or else the owner's name."""
        group = self._project.groups.get(self.group or "")
        return (group.owner_emails or tuple(filter(None, [group.owner_name]))) if group else ()

    @cached_property
    def columns(self) -> tuple[ColumnView, ...]:
        return tuple(map(self._column, self._node.columns))

    @property
    def parents(self) -> tuple[NodeView, ...]:
        return tuple(view_of(node_id, self._project, self._tags_of) for node_id in self._node.parents)

    @property
    def children(self) -> tuple[NodeView, ...]:
        return tuple(view_of(node_id, self._project, self._tags_of) for node_id in self._project.children[self.id])

    @property
    def _node(self) -> Node:
        return self._project.nodes[self.id]

    def _column(self, column: Column) -> ColumnView:
        meta = _read_only(column.meta, column.config.meta if column.config else None)
        return ColumnView(
            column.name, column.data_type, column.description or "", meta, lambda: self._tags_of(self._node, column)
        )


def view_of(node_id: str, project: Project, tags_of: TagsOf) -> NodeView:
    node = project.nodes[node_id]
    return NodeView(
        node.id,
        node.name,
        node.kind,
        node.path,
        node.tags,
        node.group,
        node.access,
        node.materialized,
        project,
        tags_of,
    )
