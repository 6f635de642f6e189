"""Which tests a run brings along with its models."""

import pytest
from msgspec.structs import replace

from gov_assets.gate.request import Request
from gov_assets.model.project import TestSettings as Settings
from tests.support.factories import data_test, model, node, project, source


def on_source(name, table, *others):
    return node("test", name, reads=[table, *others], test=Settings(attached_to=f"source.shop.raw.{table}"))


SHOP = project(
    source("read"),
    source("unread"),
    model("a", reads=["read"]),
    model("b"),
    model("leaf", reads=["a"], materialized="ephemeral"),
    model("joined", reads=["a", "b"], materialized="ephemeral"),
    data_test("of_joined", "joined"),
    on_source("of_read", "read"),
    on_source("of_unread", "unread"),
    on_source("unread_to_b", "unread", "b"),
    data_test("of_leaf", "leaf"),
    model("c", reads=["a"]),
    on_source("read_to_c", "read", "c"),
    node("test", "read_except_c", reads=["read", "c"], test=Settings()),
    on_source("read_to_b", "read", "b"),
)


@pytest.mark.parametrize(
    ("models", "tests"),
    [
        ("", set()),
        ("a", {"of_read", "of_leaf", "read_to_b"}),
        ("c", {"read_to_c", "read_except_c"}),
        ("b", {"unread_to_b"}),
        ("ab", {"of_read", "of_leaf", "unread_to_b", "read_to_b", "of_joined"}),
    ],
)
def test_each_test_comes_with_the_models_that_it_needs(models, tests):
    work = Request(models=frozenset(f"model.shop.{name}" for name in models)).work(SHOP)

    assert {SHOP.nodes[key].name for key in work if key.startswith("test.")} == tests


def test_a_test_that_reads_no_model_runs_with_a_whole_selection():
    request = Request(models=frozenset({"model.shop.b"}))

    assert replace(request, is_whole_selection=True).work(SHOP) - request.work(SHOP) == {"test.shop.of_unread"}


def test_a_function_comes_with_its_callers_or_else_only_with_a_whole_selection():
    shop = project(
        node("function", "inner"),
        node("function", "outer", reads=["inner"]),
        model("caller", reads=["outer"]),
        model("read"),
        node("function", "uncalled", reads=["read"]),
        model("lone", reads=["read", "uncalled"], materialized="ephemeral"),
        data_test("of_lone", "lone"),
    )

    def added(name, **more):
        work = Request(models=frozenset({f"model.shop.{name}"}), **more).work(shop)
        return {shop.nodes[key].name for key in work} - {name}

    assert (added("caller"), added("read")) == ({"inner", "outer"}, set())
    assert added("caller", excluded_tests=frozenset({"function.shop.inner"})) == {"outer"}
    assert added("caller", replays="model.shop.caller") == set()
    assert added("read", is_whole_selection=True) == {"uncalled", "of_lone"}
