"""Which tests a run brings along with its models."""

import pytest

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
)


@pytest.mark.parametrize(
    ("models", "tests"),
    [
        ("", set()),
        ("a", {"of_read", "of_leaf"}),
        ("b", {"unread_to_b"}),
        ("ab", {"of_read", "of_leaf", "unread_to_b", "of_unread", "of_joined"}),
    ],
)
def test_a_build_of_all_models_leaves_out_no_test(models, tests):
    work = Request(models=frozenset(f"model.shop.{name}" for name in models)).work(SHOP)

    assert {SHOP.nodes[key].name for key in work if key.startswith("test.")} == tests
