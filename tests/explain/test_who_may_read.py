from datetime import date

import pytest

from gov_assets.explain.rule_words import pattern_in_words
from gov_assets.model.config import Config, Waiver
from gov_assets.model.finding import Identity
from tests.audit.audits import audited
from tests.support.factories import model


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        (".*", None),
        ("^finance_.*$", "starts with finance_"),
        (".*_(intermediate|marts)", "ends with _intermediate or _marts"),
        ("(?:stg|int)_.+|revenue", "starts with stg_ or int_ or is revenue"),
        (".*pii.*", "contains pii"),
        ("fct_.*_daily", "starts with fct_ and ends with _daily"),
        (r"orders?\.v[12]", "is order.v1, order.v2, orders.v1 or orders.v2"),
        ("(?i)finance", "is finance (in any letter case)"),
        *(
            (text, f"matches the pattern {text}")
            for text in (r"v\d+", "(?!tmp).*", "fin*", "a.b", "[a-z]+", "(ab)+", "a{2}", "[^x]")
        ),
    ],
)
def test_a_pattern_is_put_in_words_only_where_they_say_the_same(pattern, words):
    assert pattern_in_words(pattern) == words


FINANCE = [{"resource_type": "model", "database": ".*", "schema": ".*_marts", "identifier": "finance_.*"}]
RULE = "Models whose schema ends with _marts and whose table name starts with finance_; today that is finance_summary."
CODE = "unauthorized-reference"


def who(authorize=FINANCE, config=None, known=None, **fields):
    readers = (
        model(name, reads=["revenue"], schema="x_marts", group="g") for name in ("finance_summary", "legacy_report")
    )
    audit = audited(
        model("revenue", authorize=authorize, **fields), *readers, model("idle"), config=config or Config(), known=known
    )
    return next(node.who_may_read for node in audit.nodes if node.label == "revenue")


def waiving(reader, year=2999, **fields):
    return Config(waivers=(Waiver(CODE, reader, "why", date(year, 3, 31), **fields),))


@pytest.mark.parametrize(
    ("options", "more"),
    [
        ({}, ""),
        (
            {"config": waiving("legacy_report", related="revenue")},
            " Also legacy_report, by a waiver until 31 March 2999.",
        ),
        ({"config": waiving("idle")}, " Also idle, by a waiver until 31 March 2999."),
        ({"config": waiving("legacy_report", year=2001)}, ""),
        ({"config": waiving("legacy_report", related="idle")}, ""),
        ({"config": waiving("legacy_report", only=("idle",))}, ""),
        (
            {"known": {"baseline": {Identity(CODE, "model.shop.legacy_report", "", "model.shop.revenue")}}},
            " Also legacy_report, by the baseline, which has no end date.",
        ),
        ({"config": Config(mode="warn")}, " Nobody is stopped by these rules, because governance.yml has mode: warn."),
        (
            {"config": Config(severity={CODE: "off"})},
            f" Nobody is stopped by these rules, because governance.yml sets the severity of {CODE} to off.",
        ),
    ],
)
def test_every_exception_to_the_rules_is_named(options, more):
    assert who(**options) == RULE + more


@pytest.mark.parametrize(
    ("authorize", "fields", "words"),
    [
        ("*", {}, "Every model and exposure: no rule limits who may read it."),
        (None, {}, "Only exposures (such as dashboards), since it has no meta.authorize; today that is none"),
        ([{"name": "("}], {}, "Nobody, since its meta.authorize is invalid."),
        ([{"name": "("}, {"group": "g"}], {}, "Nodes whose group is g (rule 1 is invalid, and admits nobody); today"),
        (
            "*",
            {"access": "private", "group": "g"},
            "All models, and only within the group g, since it is private; today",
        ),
        (
            [{"resource_type": "model", "package_name": "shop", "name": name} for name in ("idle", "gone")],
            {},
            "The models idle and gone; today that is idle.",
        ),
    ],
)
def test_each_kind_of_rule_has_its_words(authorize, fields, words):
    assert who(authorize, **fields).startswith(words)
