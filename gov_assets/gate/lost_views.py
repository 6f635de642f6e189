"""The findings for views that are dropped together with a table, as PostgreSQL drops them."""

import re
from collections.abc import Iterable, Iterator, Sequence, Set
from functools import cached_property

from gov_assets.model.finding import Finding, finding
from gov_assets.model.project import Node, Project
from gov_assets.model.readers import DependentView
from gov_assets.warehouses.candidates import CANDIDATE
from gov_assets.warehouses.kinds import kind_of


class LostViews:
    def __init__(self, project: Project) -> None:
        self._project = project

    @cached_property
    def _by_name(self) -> dict[tuple[str, ...], str]:
        """By schema and name, since one connection sees one database. A test may store its failures as a view."""
        kind, nodes = kind_of(self._project.adapter), self._project.nodes.values()
        return {kind.relation_of(node)[1:]: node.id for node in nodes if node.is_buildable or node.test}

    def node_ids(self, views: Iterable[DependentView]) -> set[str]:
        known = filter(None, (self._by_name.get(view.relation[1:]) for view in views))
        return {node_id for node_id in known if self._project.nodes[node_id].is_buildable}

    def findings(self, node: Node, views: Sequence[DependentView], held: Set[str]) -> Iterator[Finding]:
        """A held view holds the table, since no build would make that view again."""
        for view in views:
            name, view_id = ".".join(view.relation[1:]), self._by_name.get(view.relation[1:])
            if view_id and view_id in held:
                label = self._project.label(view_id)
                message = f"A rebuild of {node.label} would drop the view {label}, which is held: {view.why_lost}."
                remedy = f"correct what holds {label}, so that both are built."
                yield finding("lost-view", node.id, message, remedy, related=view_id)
            elif view_id is None and not (held or _is_candidate(view) or _is_made_by_hook(view, node)):
                message = (
                    f"The rebuild of {node.label} drops the view {name}, which is no model of this project: "
                    f"{view.why_lost}. Its definition was:\n{view.definition}"
                )
                remedy = "create the view again, or make it a model."
                yield finding("lost-view", node.id, message, remedy, severity="warn", related=name)


def _is_candidate(view: DependentView) -> bool:
    return view.relation.schema.endswith(CANDIDATE)


def _is_made_by_hook(view: DependentView, node: Node) -> bool:
    creating = rf"(?is)\bcreate\b[^;]*?\bview\s+(if\s+not\s+exists\s+)?(\S*\W)?{re.escape(view.relation.table)}\b"
    return any(re.search(creating, sql) for sql in node.hook_sql)
