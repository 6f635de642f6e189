"""Which tests a model has to pass before it is published, and which other models it waits for because of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property

from gov_assets.model.graph import Graph
from gov_assets.model.project import Node, reachable


@dataclass(frozen=True)
class RunOrder:
    graph: Graph
    # For each test of this run that has to pass before a model is published, that model.
    gated_model: Mapping[str, str] = field(default_factory=dict)
    # For each model that is published together with others, all of them.
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @cached_property
    def gating_tests(self) -> Mapping[str, Sequence[str]]:
        tests: dict[str, list[str]] = {}
        for test_id, model_id in sorted(self.gated_model.items()):
            tests.setdefault(model_id, []).append(test_id)
        return tests

    @cached_property
    def waiting_models(self) -> Mapping[str, Set[str]]:
        """For each node, the models that wait for it because one of their tests reads it."""
        waiting: dict[str, set[str]] = {}
        for test_id, model_id in self.gated_model.items():
            for other in set(self.graph.project.nodes[test_id].parents) - {model_id}:
                waiting.setdefault(other, set()).add(model_id)
        return waiting

    def after(self, node_id: str) -> set[str]:
        """The node, and all that cannot end before it has."""
        waiting, groups = self.waiting_models, self.groups
        return reachable([node_id], lambda key: (*self.graph.readers(key), *waiting.get(key, ()), *groups.get(key, ())))


def gated_models(graph: Graph, literal_reads: Callable[[Node], Iterable[str]]) -> dict[str, str]:
    """For each data test of the project, the one model that it gates. Some tests gate none.

    This is decided on the whole graph, so that a test gates the same model whatever a run selects.
    """
    nodes = graph.project.nodes
    needs: dict[str, set[str]] = {}

    def needed_by(node_id: str) -> set[str]:
        if node_id not in needs:
            needs[node_id] = {*graph.reads(node_id), *literal_reads(nodes[node_id])}
        return needs[node_id]

    gated = {}
    # Attached tests choose first, since a singular test can gate any model that it reads.
    for test in sorted(graph.project.of_kind("test"), key=lambda node: (not _attached_to(node), node.id)):
        attached = _attached_to(test)
        if attached and attached in nodes and not _is_stored_model(nodes[attached]):
            continue
        for model_id in sorted(test.parents, key=lambda parent: (parent != attached, parent)):
            others = set(test.parents) - {model_id}
            if _is_stored_model(nodes[model_id]) and model_id not in reachable(others, needed_by):
                gated[test.id] = model_id
                if others:
                    needed_by(model_id).update(others)
                break
    return gated


def _attached_to(test: Node) -> str | None:
    return test.test.attached_to if test.test else None


def _is_stored_model(node: Node) -> bool:
    return node.kind in ("model", "seed") and node.is_buildable
