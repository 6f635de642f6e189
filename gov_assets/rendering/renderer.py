"""How the gate gets the SQL of a node that dbt is not running."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from gov_assets.model.project import Node, Project, Rendered

if TYPE_CHECKING:
    from gov_assets.dbt.render import PlainJinja


class SqlRenderer(Protocol):
    def render(self, nodes: Sequence[Node]) -> Iterable[tuple[str, Rendered]]:
        """Gives each node's SQL and hooks by its id, and changes nothing in the warehouse. A node may be left out."""


class ManifestRenderer:
    """Starts no dbt. The SQL is what the manifest holds, and hooks are rendered as far as that goes without dbt."""

    def __init__(self, project: Project, variables: Mapping[str, Any]) -> None:
        self._project = project
        self._variables = variables

    @cached_property
    def _jinja(self) -> PlainJinja:
        from gov_assets.dbt.render import PlainJinja

        return PlainJinja(self._project, None, self._variables)

    def render(self, nodes: Sequence[Node]) -> Iterable[tuple[str, Rendered]]:
        return ((node.id, self._jinja.extras(node)) for node in nodes if has_extras(node))


def has_extras(node: Node) -> bool:
    """Whether dbt may send more for it than its compiled SQL."""
    # A query can only be run by a statement block or by a macro, and `ref`, `source` and `config` run none.
    plain_calls = sum(map(node.raw_sql.count, ("{{ ref(", "{{ source(", "{{ config(")))
    has_logic = "{%" in node.raw_sql or node.raw_sql.count("{{") > plain_calls
    return bool(node.raw_hooks) or (node.kind in ("model", "snapshot") and has_logic)
