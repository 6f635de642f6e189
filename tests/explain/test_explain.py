import re

import pytest

from gov_assets.explain.column import explain_column
from gov_assets.explain.edges import Edge
from gov_assets.explain.explain import Explanation, ReadingRules, find_subject
from gov_assets.explain.flow import FlowField
from gov_assets.explain.tagged import Tagged
from gov_assets.explain.text import as_mermaid, as_text
from gov_assets.model.errors import GovError
from tests.audit.audits import HOSTILE, facts_of
from tests.support.factories import PII, column, model, project, source

HASHED = column("digest", meta={"declassified": "salted"})
SHOP = project(
    source("users", columns=["id", column("email", tag=PII)]),
    model("a", "select struct(email as home, id as n) as info from db.raw.users", reads=["users"]),
    model("b", "select md5(info.home) as digest from db.main.a", reads=["a"], columns=[HASHED]),
    model("c", "select digest from db.main.b", reads=["b"]),
    model("script", reads=["a"], language="python"),
)


def story(name, shop=SHOP):
    return explain_column(Tagged(shop, facts_of(shop)), *find_subject(shop, name))


def test_a_value_flows_on_after_its_tag_has_ended():
    email = story("raw.users.email")

    assert {step.into.column: step.into.node for step in email.flows} == {
        "info.home": "model.shop.a",
        "digest": "model.shop.c",
    }
    assert {field.node for field in email.tagged} == {"source.shop.raw.users", "model.shop.a"}
    assert [ended.reason for ended in email.declassified] == ["salted"]
    assert list(email.unknown) == ["model.shop.script"]


def test_a_struct_stands_for_its_fields():
    [tag] = story("a.info").tags

    assert tag.chain == (FlowField("source.shop.raw.users", "email"), FlowField("model.shop.a", "info.home"))


def test_every_origin_of_a_tag_has_its_chain():
    users = source("users", columns=[column("email", tag=PII), column("phone", tag=PII)])
    mixed = model("a", "select email || phone as contact from raw.users", reads=["users"])
    [tag] = story("a.contact", project(users, mixed)).tags

    assert [chain[0].column for chain in tag.chains] == ["email", "phone"]


def test_a_name_that_two_packages_have_is_not_guessed():
    shop = project(model("a"), model("a", id="model.other.a", package="other"))

    assert find_subject(shop, "other.a.id") == (shop.nodes["model.other.a"], "id")
    with pytest.raises(GovError, match=r"model\.shop\.a, model\.other\.a"):
        find_subject(shop, "a")


def test_users_text_stays_text():
    edges = (Edge("r", "n", "denied"),)
    place = {"path": HOSTILE, "line": 1, "compiled": True, "group": HOSTILE, "access": None}
    access = ReadingRules(rules=(HOSTILE,), may_read=("r",), read_by=edges, reads=(), **place)
    labels = {"n": HOSTILE, "r": f"_{HOSTILE}_"}
    explanation = Explanation(
        node="n", kind="model", target="dev", path=HOSTILE, lands=None, access=access, column=None, labels=labels
    )

    graph, text = as_mermaid(explanation).splitlines(), as_text(explanation)

    assert all(re.fullmatch(r'  n\d\["([\w .-]|#\d+;)+"\]', line) for line in graph[1:3])
    assert graph[3:] == ["  n0 -.->|denied| n1", "  style n0 stroke-width:3px"]
    assert "\x1b" not in text
    assert not re.search(r"(?m)^\s*::", text)
