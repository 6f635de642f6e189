"""Who reads whom. Holding, ordering, freshness, failed tests and tags all ask here."""

from collections.abc import Iterable, Mapping, Sequence, Set
from functools import cached_property
from graphlib import TopologicalSorter

from gov_assets.model.project import Project, reachable


class Graph:
    """dbt's edges, the reads that dbt does not know of, and the nodes that share a table.

    Hidden reads are added as SQL becomes known, and may form cycles.
    """

    def __init__(self, project: Project, twins: Mapping[str, Sequence[str]] | None = None) -> None:
        """`twins` has, for a node that shares its table, the other nodes on it."""
        self.project = project
        self.hidden_count = 0
        self._twins = twins or {}
        self._hidden_reads: dict[str, list[str]] = {}
        self._hidden_readers: dict[str, list[str]] = {}
        for node_id, others in self._twins.items():
            if (node := project.nodes[node_id]).kind == "source":
                # A source without thresholds is as stale as another source on its table.
                dated = {other for other in others if project.nodes[other].freshness and not node.freshness}
                self.add_reads(node_id, (key for key in others if key in dated or project.nodes[key].kind != "source"))

    def add_reads(self, reader: str, targets: Iterable[str]) -> None:
        for target in targets:
            if target != reader and target not in self.reads(reader):
                self._hidden_reads.setdefault(reader, []).append(target)
                self._hidden_readers.setdefault(target, []).append(reader)
                self.hidden_count += 1

    def twins(self, node_id: str) -> Sequence[str]:
        return self._twins.get(node_id, ())

    def reads(self, node_id: str) -> Sequence[str]:
        parents = self.project.nodes[node_id].parents
        return (*parents, *self._hidden_reads[node_id]) if node_id in self._hidden_reads else parents

    def readers(self, node_id: str) -> Sequence[str]:
        children = self.project.children[node_id]
        return children + self._hidden_readers[node_id] if node_id in self._hidden_readers else children

    def above(self, node_ids: Iterable[str]) -> set[str]:
        """The nodes, and all that they read, directly or not."""
        return reachable(node_ids, self.reads)

    def below(self, node_ids: Iterable[str]) -> set[str]:
        """The nodes, and all that read them, directly or not."""
        return reachable(node_ids, self.readers)

    def lacks_sql_above(self, node_id: str) -> bool:
        """Whether its own SQL is unknown, or that of a node that it reads, directly or not."""
        nodes = self.project.nodes
        if not self._once_without_sql or nodes[node_id].lacks_sql:
            return nodes[node_id].lacks_sql
        return any(nodes[other].lacks_sql for other in self.above([node_id]) & self._once_without_sql)

    @cached_property
    def _once_without_sql(self) -> set[str]:
        return {node.id for node in self.project.nodes.values() if node.lacks_sql}


def build_order(project: Project, node_ids: Set[str]) -> list[str]:
    """Parents first, by dbt's own edges. A test comes as early as it can, so that no child starts ahead of it."""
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
