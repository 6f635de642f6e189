"""Who waits and who is held. Pure graph work."""

from collections import deque
from collections.abc import Iterable, Mapping, Set
from graphlib import TopologicalSorter

from gov_assets.lineage.result import Lineage
from gov_assets.model.project import Node, Project, reachable


class Readers:
    """The graph downwards, with the edges that hidden reads make."""

    def __init__(self, project: Project, lineage: Lineage | None = None) -> None:
        self._children = project.children
        self._hidden: dict[str, list[str]] = {}
        for reader, reads in (lineage.hidden_reads if lineage else {}).items():
            for read in reads:
                self._hidden.setdefault(read.target, []).append(reader)

    def of(self, node_id: str) -> list[str]:
        return self._children[node_id] + self._hidden.get(node_id, [])

    def hidden_of(self, node_ids: Iterable[str]) -> set[str]:
        return {reader for node_id in node_ids for reader in self._hidden.get(node_id, ())}

    def below(self, node_ids: Iterable[str]) -> set[str]:
        return reachable(node_ids, self.of)

    def causes(self, faults: Mapping[str, str]) -> dict[str, str]:
        """For each node at or below a fault, the nearest fault's cause."""
        causes = dict(faults)
        queue = deque(sorted(faults))
        while queue:
            node_id = queue.popleft()
            for reader in self.of(node_id):
                if reader not in causes:
                    causes[reader] = causes[node_id]
                    queue.append(reader)
        return causes


def strictly_below(project: Project, node_ids: Iterable[str]) -> set[str]:
    return project.with_descendants(child for node_id in node_ids for child in project.children[node_id])


def blocked_by(test: Node, project: Project) -> set[str]:
    """What dbt skips when this test fails: for a unit test its model, else what descends from all that it tests."""
    if test.kind == "unit_test":
        return set(test.parents[:1])
    below = [strictly_below(project, [parent]) for parent in test.parents]
    shared = set.intersection(*below) if below else set()
    return {node_id for node_id in shared if project.nodes[node_id].test is None}


def build_order(project: Project, node_ids: Set[str]) -> list[str]:
    """Parents first. A test comes as early as it can, so that no child starts ahead of it."""
    sorter = TopologicalSorter(
        {node_id: project.nodes[node_id].parents for node_id in project.with_ancestors(node_ids)}
    )
    sorter.prepare()
    ordered: list[str] = []
    while sorter.is_active():
        ready = sorted(sorter.get_ready(), key=lambda node_id: (project.nodes[node_id].test is None, node_id))
        ordered += [node_id for node_id in ready if node_id in node_ids]
        sorter.done(*ready)
    return ordered
