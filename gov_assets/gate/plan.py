"""What may run now. Pure functions of the graph, the nodes at fault, and how far the build has got."""

from collections import deque
from collections.abc import Set
from dataclasses import dataclass, field

from gov_assets.model.graph import Graph


@dataclass
class BuildProgress:
    # Selected, and without a result so far.
    pending: set[str]
    built: list[str] = field(default_factory=list)
    # With dbt's message.
    failed: dict[str, str] = field(default_factory=dict)
    failed_tests: set[str] = field(default_factory=set)
    # With the node or test that is at fault.
    held: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Go:
    pass


@dataclass(frozen=True)
class Wait:
    nodes: frozenset[str]


@dataclass(frozen=True)
class Hold:
    cause: str


Decision = Go | Wait | Hold


def decide(graph: Graph, at_fault: Set[str], progress: BuildProgress, node_id: str) -> Decision:
    if cause := cause_of(graph, at_fault, progress, node_id):
        return Hold(cause)
    awaited = _awaited(graph, progress, node_id)
    return Wait(frozenset(awaited)) if awaited else Go()


def cause_of(graph: Graph, at_fault: Set[str], progress: BuildProgress, node_id: str) -> str | None:
    """The nearest fault at or above the node, or None if it may be built."""
    nodes = graph.project.nodes
    if node_id in at_fault:
        return node_id
    if nodes[node_id].kind == "operation" or not (
        at_fault or progress.failed or progress.failed_tests or progress.held
    ):
        return None
    above = _nearest_first(graph, node_id)
    strictly_above = set(above[1:])
    for other in above:
        if other in at_fault or other in progress.failed:
            return other
        # dbt runs every test whose own nodes are built, whatever the other tests say.
        for test in () if nodes[node_id].test else graph.readers(other):
            if test in progress.failed_tests and _stops(graph, test, other, strictly_above):
                return test
    return next((progress.held[other] for other in above[1:] if other in progress.held), None)


def _stops(graph: Graph, test_id: str, tested: str, strictly_above: Set[str]) -> bool:
    """A unit test stops its model. Any other stops what reads all that it tests."""
    test = graph.project.nodes[test_id]
    return test.parents[0] == tested if test.kind == "unit_test" else strictly_above >= set(test.parents)


def _nearest_first(graph: Graph, node_id: str) -> list[str]:
    seen, queue = {node_id: None}, deque([node_id])
    while queue:
        for read in graph.reads(queue.popleft()):
            if read not in seen:
                seen[read] = None
                queue.append(read)
    return list(seen)


def _awaited(graph: Graph, progress: BuildProgress, node_id: str) -> set[str]:
    """The unfinished nodes, and their tests, that it reads without dbt knowing. dbt orders the others itself."""
    nodes = graph.project.nodes
    if not graph.hidden_count or nodes[node_id].test or nodes[node_id].kind == "operation":
        return set()
    above = graph.above([node_id]) - {node_id}
    unordered = above - graph.project.with_ancestors([node_id])
    tests = (
        test
        for other in unordered
        for test in graph.readers(other)
        if nodes[test].kind == "test" and _stops(graph, test, other, above)
    )
    awaited = {*unordered, *tests} & progress.pending
    # In a cycle, waiting would never end.
    return awaited and awaited - graph.below([node_id])
