import pytest
from dbt.graph.selector_methods import is_selected_node
from hypothesis import given, settings
from hypothesis import strategies as st

from gov_assets.dbt.selection import select
from gov_assets.engine.staged import selectors
from gov_assets.engine.staged.selectors import BUILD_KINDS, Selectors
from gov_assets.model.errors import GovError
from gov_assets.model.graph import build_order
from tests.support.factories import data_test, model, project, source

GRAPH = project(
    source("users"),
    model("a", reads=["users"], fqn=("shop", "staging", "a"), path="models/staging/a.sql", tags=("daily",)),
    model("b", reads=["a"], group="sales", tags=("daily",)),
    model("c", reads=["b", "d"], access="public"),
    model("d", materialized="view"),
)


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("a", "a"),
        ("a+", "a b c"),
        ("a+1", "a b"),
        ("+b", "a b users"),
        ("1+c", "b c d"),
        ("@b", "a b c d users"),
        ("staging", "a"),
        ("shop.staging.*", "a"),
        ("models/staging", "a"),
        ("path:./models/**/a.sql", "a"),
        ("b.sql d", "b d"),
        ("tag:daily,group:sales", "b"),
        ("source:raw+1", "a users"),
        ("access:public config.materialized:view", "c d"),
        ("state:modified+", "c d"),
    ],
)
def test_dbts_syntax(selector, expected):
    selected = select(GRAPH, [selector], lambda term: {"model.shop.d"})

    assert sorted(GRAPH.nodes[node_id].name for node_id in selected) == expected.split()


def test_a_name_that_matches_nothing_is_an_error():
    with pytest.raises(GovError, match="'nope' matches nothing"):
        select(GRAPH, ["a nope"], set)


FQNS = st.lists(st.sampled_from(["shop", "a", "b", "a.b", "v1", "a b"]), min_size=1, max_size=3).map(tuple)


@settings(max_examples=200)
@given(st.dictionaries(FQNS, st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=8))
def test_selectors_name_exactly_the_wanted_nodes_by_dbts_own_matching(drawn):
    nodes, wanted = [], set()
    for number, (parts, (is_wanted, is_versioned)) in enumerate(drawn.items()):
        fqn = ("shop", *parts, "v1") if is_versioned else ("shop", *parts)
        fields = {
            "id": f"model.shop.{number}",
            "path": f"models/{number}.sql",
            "version": "1" if is_versioned else None,
        }
        nodes.append(model(parts[-1], fqn=fqn, **fields))
        wanted |= {fields["id"]} if is_wanted else set()

    def matches(node, selector):
        terms = dict(term.split(":") for term in selector.split(","))
        scopes = (list(node.fqn), list(node.fqn[1:]))
        named = any(is_selected_node(fqn, terms["fqn"], bool(node.version)) for fqn in scopes)
        return named and node.path.endswith("/" + terms["file"] if "file" in terms else "")

    selectors = Selectors(project(*nodes), BUILD_KINDS).exactly(wanted)

    assert {node.id for node in nodes if any(matches(node, selector) for selector in selectors)} == wanted
    assert " " not in "".join(selectors)


def test_a_selection_too_long_for_the_command_line_is_cut_with_parents_and_their_tests_first(monkeypatch):
    graph = project(model("z"), data_test("z_test", "z"), model("a", reads=["z"]), model("b", reads=["a"]))
    monkeypatch.setattr(selectors, "MAX_SELECTION_CHARACTERS", 30)

    batch = selectors.within_command_line(build_order(graph, set(graph.nodes)), Selectors(graph, BUILD_KINDS))

    assert batch == {"model.shop.z", "test.shop.z_test"}


def test_an_intersection_has_the_tests_of_each_side_and_a_disabled_model_is_no_typo():
    shop = project(model("a"), data_test("key", "a"), disabled={"model.shop.old": model("old")})

    assert select(shop, ["a,resource_type:test", "old"], None, with_tests=True) == {"test.shop.key"}
