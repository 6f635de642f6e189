"""What `gov check --state` says of a node's first rules."""

import pytest

from tests.support.factories import model, project, source
from tests.support.judging import judged


def shop(users=None, orders=None, report=None):
    return project(
        source("users", authorize=users),
        model("orders", reads=["users"], authorize=orders),
        model("report", reads=["orders"], authorize=report),
        model("other", reads=["report"]),
    )


def weakened(before, after):
    return [item.message for item in judged(after, {}, state=before).findings if item.code == "weakened-policy"]


@pytest.mark.parametrize("rules", [[{"path": "models/.*"}], "*"], ids=["by folder", "open"])
@pytest.mark.parametrize("earlier", [None, [{"name": "orders"}]], ids=["no rules", "a few rules"])
def test_adopting_weakens_nothing(rules, earlier):
    assert weakened(shop(earlier), shop(earlier or rules, rules, rules)) == []


def test_a_rule_that_production_has_is_still_watched_during_adoption():
    assert weakened(shop([{"name": "orders"}]), shop("*", "*", "*")) == ["raw.users is now open to every reader."]


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([{"name": "other"}], []),
        ([{"name": "other|orders"}], ["report now admits orders, which it denied."]),
        ("*", ["report is now open to every reader."]),
    ],
)
def test_once_rules_are_in_force_a_node_without_any_is_closed(rules, expected):
    ruled = [{"name": "orders"}], [{"name": "report"}]

    assert weakened(shop(*ruled), shop(*ruled, rules)) == expected
