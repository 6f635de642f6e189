"""`policy_tags.from_meta`, and blind spots."""

from datetime import date

import msgspec
import pytest

from gov_assets.adopt.baseline import standing
from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.parity import CHECK
from gov_assets.explain.tagged import Tagged
from gov_assets.lineage.trace import trace
from gov_assets.model.config import Config
from gov_assets.model.finding import Identity
from gov_assets.model.graph import Graph
from gov_assets.model.project import ColumnConfig
from gov_assets.model.table import LiveColumn, LiveTable
from tests.support.factories import PII, column, model, project, source
from tests.support.gating import Build
from tests.support.judging import ALLOW, brief, judged

MARKS = ALLOW | {"policy_tags": {"from_meta": ["contains_pii", "masking_policy"]}}
BOTH = {"contains_pii": True, "masking_policy": "email"}


def shop(origin, copy, adapter="snowflake", **fields):
    users = source("users", columns=["id", column("email", **origin)])
    view = model("staged", "select * from raw.users", reads=["users"], materialized="view")
    columns = [column("contact", **copy)]
    out = model(
        "out", "select id, lower(email) as contact from main.staged", reads=["staged"], columns=columns, **fields
    )
    return project(users, view, out, adapter=adapter)


@pytest.mark.parametrize("adapter", ["bigquery", "duckdb", "postgres", "snowflake"])
@pytest.mark.parametrize(
    ("copy", "lacks"),
    [
        ({"meta": BOTH}, None),
        ({"config": ColumnConfig(meta=BOTH | {"contains_pii": "True"})}, None),
        ({"meta": {"declassified": "Hashed with a secret."}}, None),
        ({}, "has no meta.contains_pii and no meta.masking_policy"),
        ({"meta": BOTH | {"contains_pii": False}}, "has no meta.contains_pii."),
        ({"meta": BOTH | {"masking_policy": "phone"}}, "is tagged meta.masking_policy=phone, which does not cover"),
    ],
)
def test_each_mark_flows_on_any_warehouse_and_needs_no_persist_docs(adapter, copy, lacks):
    findings = judged(shop({"meta": BOTH}, copy, adapter, persists_column_docs=False), MARKS).findings

    assert brief(findings) == ["error missing-policy-tag out.contact"] * bool(lacks)
    assert all(lacks in item.message and "raw.users.email -> staged.email" in item.message for item in findings)


@pytest.mark.parametrize(("copy", "lacks"), [({"tag": PII}, "no meta.contains_pii"), ({"meta": BOTH}, "no policy tag")])
def test_a_tag_covers_no_mark_and_a_mark_no_tag(copy, lacks):
    [item] = judged(shop({"tag": PII, "meta": {"contains_pii": True}}, copy), MARKS).findings

    assert f"has {lacks}." in item.message


@pytest.mark.parametrize("value", [False, None, "", " ", "false", [], {}])
def test_false_null_and_empty_mark_nothing(value):
    assert judged(shop({"meta": {"contains_pii": value}}, {}), MARKS).findings == ()


@pytest.mark.parametrize("value", [["email"], {"kind": "email"}])
def test_a_list_or_a_mapping_gets_a_message_that_names_the_column(value):
    [item] = judged(shop({"meta": {"contains_pii": value}}, {"meta": BOTH}), MARKS).findings

    assert item.message.startswith("meta.contains_pii of raw.users.email is a ")


def test_without_the_setting_meta_means_nothing():
    marked = shop({"meta": BOTH}, {})

    assert judged(marked).findings == ()
    assert CHECK.declared_on(Graph(marked), Config()) == set()
    assert "model.shop.out" in CHECK.declared_on(Graph(marked), msgspec.convert(MARKS, Config))


def test_nothing_is_demanded_of_the_live_table():
    live = LiveTable((LiveColumn("id", "INT64"), LiveColumn("contact", "STRING")), {})
    marked = shop({"meta": BOTH}, {"meta": BOTH}, "bigquery")

    assert judged(marked, MARKS, tables={"model.shop.out": live}).findings == ()


def test_a_mark_survives_a_stale_catalog_and_a_second_source_on_its_table():
    marked = source("users", columns=[column("email", meta=BOTH)])
    twin = source("people", alias="users")
    out = model("out", "select * from raw.users", reads=["people"])
    stale = {twin.id: LiveTable((LiveColumn("id", "INT64"),))}

    report = judged(project(marked, twin, out), MARKS, tables=stale)

    assert brief(report.findings) == ["error missing-policy-tag out.email"]


def test_review_shows_the_state_of_each_mark():
    marked = shop({"meta": BOTH}, {"meta": {"contains_pii": True}})
    facts = Facts(set(marked.nodes), msgspec.convert(MARKS, Config), lineage=trace(marked, set(marked.nodes)))

    states = {field.tag: field.state for field in Tagged(marked, facts).fields("model.shop.out")}

    assert states == {"meta.contains_pii": "declared", "meta.masking_policy=email": "missing"}


def blind(stated_on=None):
    def meta(name):
        return {"meta": {"lineage": {}}} if name == stated_on else {}

    return project(
        source("users", columns=["id", column("email", tag=PII)]),
        model("scores", "def model(): ...", reads=["users"], language="python", **meta("scores")),
        model("child", "select * from main.scores", reads=["scores"], **meta("child")),
        model("grandchild", "select score from main.child", reads=["child"]),
        model("counted", "select count(*) as n from main.scores", reads=["scores"]),
    )


def entries(*names):
    return frozenset(Identity("unresolved-lineage", f"model.shop.{name}", "", "") for name in names)


WAIVER = {"code": "unresolved-lineage", "node": "scores", "reason": "Later.", "expires": date(2999, 1, 1)}


@pytest.mark.parametrize(
    ("config", "baseline", "stated_on", "expected"),
    [
        ({}, (), None, ["scores"]),
        ({"waivers": [WAIVER]}, (), None, ["child"]),
        ({"waivers": [WAIVER | {"expires": date(2000, 1, 1)}]}, (), None, ["scores"]),
        ({}, ["scores"], None, ["child"]),
        ({}, ["scores", "child"], None, ["grandchild"]),
        ({}, ["scores"], "child", []),
        ({}, (), "scores", []),
    ],
)
def test_a_blind_spot_that_is_let_through_passes_to_its_readers(config, baseline, stated_on, expected):
    report = judged(blind(stated_on), ALLOW | config, baseline=entries(*baseline))
    build = Build(blind(stated_on), config=ALLOW | config, baseline=entries(*baseline))

    assert brief(report.errors) == brief(build.report.errors) == [f"error unresolved-lineage {n}" for n in expected]
    assert set(build.held.values()) == set(expected)


def test_below_a_held_blind_spot_nothing_counts_as_clean():
    [skipped] = [item for item in judged(blind()).skipped if "cannot be analysed" in item.reason]

    assert skipped.nodes == ("model.shop.child", "model.shop.grandchild")


def test_adopting_lists_all_that_its_baseline_uncovers():
    facts = Facts(set(blind().nodes), msgspec.convert(ALLOW, Config), lineage=trace(blind(), set(blind().nodes)))

    added = standing(blind(), facts, frozenset(), is_growing=True).new_entries

    assert added == entries("scores", "child", "grandchild")
