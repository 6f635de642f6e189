"""The life of a node, in memory: the pure step, and the real gate under threads that run in random order."""

import threading

from hypothesis import given, settings
from hypothesis import strategies as st

from gov_assets.gate import lifecycle
from gov_assets.gate.lifecycle import Asks, Checked, Go, Inspect, Judged, Phase, Refuse, Stopped
from gov_assets.gate.plan import RunOrder, gated_models
from gov_assets.model.graph import Graph
from gov_assets.model.project import TestSettings as Settings
from gov_assets.model.table import LiveColumn, LiveTable
from gov_assets.warehouses.base import Warehouse
from tests.support.factories import column, data_test, model, node, project, source
from tests.support.gating import PATIENCE, Build

A, B = "model.shop.a", "model.shop.b"
PAIR = RunOrder(Graph(project(model("a"), model("b", reads=["a"]))))


def after(*events):
    state, actions = lifecycle.start({A, B}), ()
    for event in events:
        state, actions = lifecycle.step(PAIR, state, event)
    return state, list(actions)


def test_a_node_enters_a_phase_only_when_its_check_has_nothing_left_to_learn():
    asks = Asks(A, Phase.WRITING)

    assert after(asks)[1] == after(asks, Checked(asks, False))[1] == [Inspect(asks)]
    assert after(asks, Checked(asks, False))[0].of(A).phase is Phase.WAITING
    state, actions = after(asks, Checked(asks, True))
    assert (state.of(A).phase, type(actions[0])) == (Phase.WRITING, Go)


def test_a_fault_that_is_found_during_the_check_refuses_the_node_below_it():
    asks = Asks(B, Phase.COMPILING)

    state, actions = after(asks, Judged(frozenset({A})), Checked(asks, True))

    assert (actions, state.of(B).phase, state.of(A).phase) == ([Refuse(A)], Phase.HELD, Phase.WAITING)


def test_a_step_leaves_the_old_state_as_it_was():
    state = lifecycle.start({A, B})

    lifecycle.step(PAIR, state, lifecycle.Rejected(A, B))

    assert state == lifecycle.start({A, B})


def test_when_the_caller_has_gone_a_node_that_has_started_goes_on_and_no_other_starts():
    started = Checked(Asks(A, Phase.COMPILING), True), Stopped()

    assert after(*started, Asks(A, Phase.WRITING))[1] == [Inspect(Asks(A, Phase.WRITING))]
    assert after(*started, Asks(B, Phase.COMPILING))[1] == [Refuse(None)]


def reader(name, refs=(), hidden=(), **fields):
    tables = [f"db.main.{table}" for table in (*refs, *hidden)]
    return model(name, "select 1 as id" + (f" from {', '.join(tables)}" if tables else ""), reads=refs, **fields)


def gates(*nodes):
    graph = Graph(project(*nodes))
    found = gated_models(graph, lambda _node: ())
    return {graph.project.label(test): graph.project.label(gated) for test, gated in found.items()}


def test_a_test_gates_its_own_model_unless_it_reads_a_descendant_or_would_make_a_cycle():
    nodes = reader("a"), reader("b"), reader("child", ["a"])

    assert gates(*nodes, data_test("t", "a", "b")) == {"t": "a"}
    assert gates(*nodes, data_test("t", "a", "child")) == {"t": "child"}
    assert gates(*nodes, data_test("t", "a", "b"), data_test("u", "b", "a")) == {"t": "a", "u": "a"}
    assert gates(*nodes, reader("inlined", materialized="ephemeral"), data_test("t", "inlined", "a")) == {}


def test_a_singular_test_does_not_take_a_model_from_the_test_that_is_attached_to_it():
    singular = node("test", "all_ids", reads=["a", "b"], test=Settings())

    assert gates(reader("a"), reader("b"), singular, data_test("t", "b", "a")) == {"all_ids": "b", "t": "b"}


@st.composite
def builds(draw):
    """The names do not follow the order of the edges, so that a hidden reader may start too early."""
    names = draw(st.permutations([f"m{number}" for number in range(draw(st.integers(2, 8)))]))
    edges, faults, nodes = {}, {}, [source("vault", schema="main", authorize=[])]
    for position, name in enumerate(names):
        earlier = st.sets(st.sampled_from(names[:position]), max_size=2) if position else st.just(set())
        refs, hidden = draw(earlier), draw(earlier)
        edges[name] = refs | hidden
        faults[name] = fault = draw(st.sampled_from([None, None, None, None, "ref", "name", "fails", "test"]))
        refs, hidden = [*refs, *["vault"] * (fault == "ref")], [*(hidden - refs), *["vault"] * (fault == "name")]
        nodes += [reader(name, sorted(refs), sorted(hidden)), data_test(f"{name}_test", name)]
        # A test that passes, and that makes its model wait for one that may be at fault.
        nodes += [data_test(f"{name}_to_{other}", name, other) for other in sorted(draw(earlier))[:1]]
    selected = draw(st.sets(st.sampled_from(names), min_size=1))
    return project(*nodes, adapter="duckdb"), edges, faults, selected, draw(st.booleans()), draw(st.integers(0, 999))


@settings(max_examples=200)
@given(builds())
def test_no_node_is_published_after_a_fault_above_it_and_every_node_ends(drawn):
    graph, edges, faults, selected, publishes, seed = drawn

    def is_spoilt(name):
        return is_stopped(name) or (name in selected and faults[name] in ("fails", "test"))

    def is_stopped(name):
        return faults[name] in ("ref", "name") or any(map(is_spoilt, edges[name]))

    failing = [name + "_test" * (fault == "test") for name, fault in faults.items() if fault in ("fails", "test")]
    rejected = {name for name in selected if publishes and faults[name] == "test"}

    build = Build(graph, sorted(selected), failing=failing, publishes=publishes, seed=seed)

    assert build.held.keys() == set(filter(is_stopped, selected)) | rejected
    assert build.built == {name for name in selected - build.held.keys() if faults[name] != "fails"}
    live = [node_id.rpartition(".")[2] for node_id in build.run.built]
    assert all(live.index(read) < live.index(name) for name in live for read in edges[name] & selected)
    lives = [build.gate.state.of(node_id) for node_id in build.gate.selected]
    assert all(life.phase >= Phase.PUBLISHED and not life.is_pending for life in lives)


class Crowded(Warehouse):
    """Answers no dry run before four are under way, and an unrelated model has been built."""

    def __init__(self):
        self.together = threading.Barrier(5)

    def describe(self, sql):
        self.together.wait(PATIENCE)
        return (LiveColumn("id", "integer"),)

    def read_tables(self, nodes):
        nodes = list(nodes)
        if nodes[0].name == "unrelated":
            self.together.wait(PATIENCE)
        return {node.id: LiveTable((LiveColumn("id", "integer"),)) for node in nodes}


def test_slow_queries_of_the_gate_wait_for_no_other():
    typed = {"columns": [column("id", "integer")]}
    public = (reader(f"public{number}", access="public", **typed) for number in range(4))

    build = Build(project(*public, reader("unrelated", **typed), adapter="duckdb"), warehouse=Crowded())

    assert (len(build.built), build.run.failed) == (5, {})
