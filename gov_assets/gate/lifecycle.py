"""The life of each node in a build, as plain data and one pure function, `step`.

    Waiting -> Compiling -> Writing -> Auditing -> Published
    any of the first four -> Held (a finding or a failed test) or Failed (dbt's own error)

`step` takes the state and an event, and returns the new state and the actions that `Gate` is to carry out.
"""

from collections import deque
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto
from typing import NamedTuple, assert_never

from gov_assets.gate.plan import RunOrder
from gov_assets.model.graph import Graph


class Phase(IntEnum):
    WAITING = auto()
    COMPILING = auto()
    WRITING = auto()
    AUDITING = auto()
    # Also a test that has passed.
    PUBLISHED = auto()
    HELD = auto()
    # Also a test that has not passed.
    FAILED = auto()


class Life(NamedTuple):
    """Where one node stands."""

    phase: Phase = Phase.WAITING
    # The node or test that holds it.
    cause: str | None = None
    # dbt's message, or the gate's own if the gate could not judge it.
    error: str | None = None
    # Readers see its new rows. A model that is built in place can be live, and still be held or fail afterwards.
    is_live: bool = False
    # The run has selected it, and dbt has not given its result yet.
    is_pending: bool = False


@dataclass(frozen=True)
class State:
    lives: Mapping[str, Life] = field(default_factory=dict)
    # The nodes with a finding of severity error. Empty under `mode: warn`.
    at_fault: frozenset[str] = frozenset()
    # False until something is at fault, held or failed. Until then nobody has to search the graph for a cause.
    has_trouble: bool = False
    is_stopped: bool = False

    def of(self, node_id: str) -> Life:
        return self.lives.get(node_id, _UNSELECTED)

    def pending(self, node_ids: Set[str]) -> set[str]:
        return {node_id for node_id in node_ids if self.of(node_id).is_pending}


_UNSELECTED = Life()


class Asks(NamedTuple):
    """A node wants to enter a phase, or to go on in the one that it is in."""

    node: str
    phase: Phase
    may_wait: bool = True


class Checked(NamedTuple):
    """The answer to `Inspect`. Without `is_complete`, the checks have learnt something, and may find more."""

    asked: Asks
    is_complete: bool


class Judged(NamedTuple):
    at_fault: frozenset[str]


class Rejected(NamedTuple):
    """A node is held by something that is not above it: one of its own tests, or a project hook."""

    node: str
    cause: str


class Broke(NamedTuple):
    """An error that is not the result of a selected node. `holds` says that the gate itself has failed on the node."""

    node: str
    error: str
    holds: bool = False


class WentLive(NamedTuple):
    node: str


class Ended(NamedTuple):
    """dbt has given the node's result."""

    node: str
    succeeded: bool
    was_skipped: bool = False
    message: str = ""


class Stopped(NamedTuple):
    """Nobody records this build any more."""


class Closed(NamedTuple):
    """The build is over, and all its faults are known."""


Event = Asks | Checked | Judged | Rejected | Broke | WentLive | Ended | Stopped | Closed


class Inspect(NamedTuple):
    """Gather and judge what has to be known before the node may enter the phase."""

    asked: Asks


class Go(NamedTuple):
    pass


class Wait(NamedTuple):
    """Ask again when these nodes have ended."""

    nodes: frozenset[str]


class Refuse(NamedTuple):
    # None if the build has been stopped.
    cause: str | None


class Announce(NamedTuple):
    """Tell the caller how the node has ended."""

    node: str


Answer = Go | Wait | Refuse
Action = Inspect | Answer | Announce


def start(selected: Set[str]) -> State:
    return State(dict.fromkeys(selected, Life(is_pending=True)))


def step(plan: RunOrder, state: State, event: Event) -> tuple[State, Sequence[Action]]:
    match event:
        case Asks():
            return _answer(plan, state, event, is_checked=False)
        case Checked(asked, is_complete):
            return _answer(plan, state, asked, is_checked=is_complete)
        case Judged(at_fault):
            is_new = not at_fault <= state.at_fault
            return replace(state, at_fault=state.at_fault | at_fault, has_trouble=True) if is_new else state, ()
        case Rejected(node_id, cause):
            return _with(state, node_id, _held(state.of(node_id), cause)), ()
        case Broke(node_id, error, holds):
            life = state.of(node_id)._replace(error=state.of(node_id).error or error)
            return _with(state, node_id, _held(life, node_id) if holds else life._replace(phase=Phase.FAILED)), ()
        case WentLive(node_id):
            life = state.of(node_id)
            return _with(state, node_id, life._replace(phase=max(life.phase, Phase.PUBLISHED), is_live=True)), ()
        case Ended(node_id):
            if not state.of(node_id).is_pending:
                return state, ()
            return _with(state, node_id, _ended(plan, state, event)._replace(is_pending=False)), [Announce(node_id)]
        case Stopped():
            return replace(state, is_stopped=True), ()
        case Closed():
            # A nearer cause may have been found since a node was held.
            held = ((key, life) for key, life in state.lives.items() if life.cause and life.error is None)
            nearest = {key: life._replace(cause=cause_of(plan, state, key) or life.cause) for key, life in held}
            return replace(state, lives={**state.lives, **nearest}), ()
        case _:
            assert_never(event)


def _answer(plan: RunOrder, state: State, asked: Asks, is_checked: bool) -> tuple[State, Sequence[Action]]:
    node_id, life = asked.node, state.of(asked.node)
    if cause := life.cause or cause_of(plan, state, node_id):
        return _with(state, node_id, _held(life, cause)), [Refuse(cause)]
    # A node that has started goes on: stopping it could leave a table without its tags.
    if state.is_stopped and life.is_pending and life.phase is Phase.WAITING:
        return state, [Refuse(None)]
    if asked.may_wait and (awaited := _awaited(plan, state, node_id)):
        return state, [Wait(frozenset(awaited))]
    if not is_checked:
        return state, [Inspect(asked)]
    # Only `WentLive` says that it is published.
    phase = max(life.phase, min(asked.phase, Phase.AUDITING))
    return _with(state, node_id, life._replace(phase=phase)), [Go()]


def _ended(plan: RunOrder, state: State, ended: Ended) -> Life:
    life, node = state.of(ended.node), plan.graph.project.nodes[ended.node]
    if life.phase is Phase.HELD:
        return life
    if ended.was_skipped:
        if (cause := cause_of(plan, state, node.id)) or not node.is_buildable:
            return life._replace(phase=Phase.HELD, cause=cause)
        return life._replace(phase=Phase.FAILED, error=ended.message or "dbt skipped it.")
    if ended.succeeded:
        return life._replace(phase=Phase.PUBLISHED)
    return life._replace(phase=Phase.FAILED, error=None if node.test else ended.message)


def _held(life: Life, cause: str) -> Life:
    """A hold is final."""
    return life._replace(phase=Phase.HELD, cause=life.cause or cause)


def _with(state: State, node_id: str, life: Life) -> State:
    if life == state.of(node_id):
        return state
    has_trouble = state.has_trouble or life.phase >= Phase.HELD
    return replace(state, lives={**state.lives, node_id: life}, has_trouble=has_trouble)


def cause_of(plan: RunOrder, state: State, node_id: str) -> str | None:
    """The nearest fault at or above the node, or None if it may be built."""
    graph, nodes = plan.graph, plan.graph.project.nodes
    if node_id in state.at_fault:
        return node_id
    if not state.has_trouble or nodes[node_id].kind == "operation" or _is_auditing(plan, state, node_id):
        return None
    above = _nearest_first(graph, node_id)
    strictly_above = set(above[1:])
    for other in above:
        if other in state.at_fault or state.of(other).error is not None:
            return other
        # dbt runs every test whose own nodes are built, whatever the other tests say.
        for reader in () if nodes[node_id].test else graph.readers(other):
            life = state.of(reader)
            # dbt builds nothing below a test that could not run either.
            test = nodes[reader].test
            has_failed = test and (life.phase is Phase.FAILED or (life.cause == reader and test.severity != "warn"))
            if has_failed and _stops(graph, reader, other, strictly_above):
                return reader
    return next(filter(None, (state.of(other).cause for other in above[1:])), None)


def _is_auditing(plan: RunOrder, state: State, test_id: str) -> bool:
    """Such a test runs even if another table that it reads is held. Readers would see that table's old rows too."""
    return test_id in plan.gated_model and state.of(plan.gated_model[test_id]).phase is Phase.AUDITING


def _stops(graph: Graph, test_id: str, tested: str, strictly_above: Set[str]) -> bool:
    """A unit test stops its model. Any other test stops the nodes that read all that it tests."""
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


def _awaited(plan: RunOrder, state: State, node_id: str) -> set[str]:
    """The unfinished nodes that it reads without `ref()`, and their tests. dbt orders the others itself."""
    graph, nodes = plan.graph, plan.graph.project.nodes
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
    awaited = state.pending({*unordered, *tests})
    # In a cycle, waiting would never end.
    return awaited and awaited - plan.after(node_id)
