"""A rule or a tag that has no effect is never silent. tests/gate/test_ordinary_projects.py builds such a project."""

import dataclasses

import pytest
import yaml
from dbt_common.utils import deep_merge

from gov_assets.dbt import stray_keys
from gov_assets.model.keys import NODE_KEYS, meant_key
from gov_assets.model.project import ColumnConfig
from gov_assets.model.table import LiveColumn, LiveTable
from tests.support.factories import PII, column, model, node, project, source
from tests.support.judging import ALLOW, brief, judged

MARKS = ALLOW | {"policy_tags": {"from_meta": ["contains_pii", "pii"]}}


@pytest.mark.parametrize("written", ["authorise", "Authorize", "authorized", "athorize", "auhtorize", "+authorize"])
def test_one_slip_away(written):
    assert meant_key(written, NODE_KEYS) == "authorize"


@pytest.mark.parametrize("written", ["author", "authorizations", "published", "public", "max_rows", "versions", ""])
def test_another_word(written):
    assert meant_key(written, NODE_KEYS) is None


def on_column(**fields):
    return source("users", columns=[column("email", **fields)])


@pytest.mark.parametrize("adapter", ["postgres", "bigquery"])
@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (on_column(meta={"policy_tags": [PII]}), "error unapplied-policy-tag raw.users.email"),
        (on_column(config=ColumnConfig({"policy_tag": PII})), "error unapplied-policy-tag raw.users.email"),
        (on_column(meta={"contians_pii": True}), "warn unapplied-policy-tag raw.users.email"),
        (on_column(meta={"PII": True}), "warn unapplied-policy-tag raw.users.email"),
        (on_column(meta={"declasified": "hashed"}), "warn ignored-key raw.users.email"),
        (on_column(meta={"authorize": []}), "error ignored-key raw.users.email"),
        (source("users", meta={"authorise": []}), "error ignored-key raw.users"),
        (source("users", meta={"authorized": True}), "warn ignored-key raw.users"),
        (source("users", meta={"policy_tags": [PII]}), "warn ignored-key raw.users"),
        (model("a", "select 1", meta={"max_rows_loss": "20%"}), "warn ignored-key a"),
        (model("a", "select 1", meta={"keep-versions": 0}), "warn ignored-key a"),
        (node("exposure", "board", meta={"pubilsh": "together"}), "warn ignored-key board"),
        (on_column(tag=PII, meta={"policy_tags": ["for the catalog"]}), None),
        (on_column(meta={"phi": True, "lineage": "crm", "contains_pii": True, "contains_phi": True}), None),
        (source("users", meta={"contains_pii": True, "published": True}), None),
        (node("exposure", "board", meta={"publish": "together"}), None),
    ],
)
def test_a_key_in_meta(entry, expected, adapter):
    assert brief(judged(project(entry, adapter=adapter), MARKS).findings) == [expected] * bool(expected)


SOURCES = """
sources:
  - name: raw
    tables:
      - name: users
        %s
        columns:
          - name: email
            %s
"""


@pytest.mark.parametrize(
    ("on_table", "on_column", "expected"),
    [
        ("", "config: {policy_tags: [a]}", "error unapplied-policy-tag raw.users.email"),
        ("", "config:\n              policy_tags: [a]", "error unapplied-policy-tag raw.users.email"),
        ("", "config: {meta: {a: 1}, policy_tags: [a]}", "error unapplied-policy-tag raw.users.email"),
        ("x: &shared {policy_tags: [a]}", "config: *shared", "error unapplied-policy-tag raw.users.email"),
        ("", "policy_tag: a", "error unapplied-policy-tag raw.users.email"),
        ("", "'policy-tags': [a]", "error unapplied-policy-tag raw.users.email"),
        ("", "contains_pii: true", "error unapplied-policy-tag raw.users.email"),
        ("", "declassified: hashed", "warn ignored-key raw.users.email"),
        ("authorize: []", "", "error ignored-key raw.users"),
        ("config: {authorise: [{name: a}]}", "", "error ignored-key raw.users"),
        ("policy_tags: [a]", "", "warn ignored-key raw.users"),
        ("config: {meta: {authorize: [{name: a}]}}", "policy_tags: [a]", None),
        ("meta:\n          # Nobody.\n          authorize: []", "meta: {contains_pii: true}", None),
    ],
)
def test_a_key_that_only_the_yaml_shows(tmp_path, monkeypatch, on_table, on_column, expected):
    (tmp_path / "sources.yml").write_text(SOURCES % (on_table, on_column))
    shop = project(source("users", columns=["email"], yaml_path="sources.yml"), adapter="postgres", root=tmp_path)
    if expected is None:
        monkeypatch.setattr(stray_keys, "compose_yaml", lambda *_: pytest.fail("a healthy file is not worth parsing"))

    found = {each.id: each for each in stray_keys.with_stray_keys(shop, ["contains_pii"])}
    report = judged(dataclasses.replace(shop, nodes=shop.nodes | found), MARKS)

    assert brief(report.findings) == [expected] * bool(expected)


@pytest.mark.parametrize(
    ("own", "is_ignored"), [([], True), (["a"], True), (["b", "a"], False), (["a", "b", "c"], False)]
)
@pytest.mark.parametrize("is_in_config", [True, False])
def test_a_version_cannot_narrow_the_rules_of_its_model(tmp_path, own, is_ignored, is_in_config):
    of_version, of_model = ({"meta": {"authorize": [{"name": name} for name in names]}} for names in (own, "ab"))
    entry = {"name": "rev", "versions": [{"v": 2, "config": of_version}]}
    entry |= {"config": of_model} if is_in_config else of_model | {"config": {"meta": "{{ var('more') }}"}}
    (tmp_path / "rev.yml").write_text(yaml.safe_dump({"models": [entry]}))
    versioned = model(
        "rev", "select 1", version="2", yaml_path="rev.yml", meta=deep_merge(of_model, of_version)["meta"]
    )
    shop = project(versioned, root=tmp_path)

    found = {each.id: each for each in stray_keys.with_stray_keys(shop, [])}
    report = judged(dataclasses.replace(shop, nodes=shop.nodes | found))

    assert ("error ignored-key rev" in brief(report.findings)) == is_ignored


@pytest.mark.parametrize(("name", "is_silent"), [("emial", False), ("EMAIL", True)])
def test_a_tag_on_a_column_that_the_table_lacks(name, is_silent):
    users = source("users", columns=[column(name, tag=PII)])
    people = model("people", "select 'a' as email", columns=[column(name, meta={"contains_pii": True})])
    tables = {users.id: LiveTable((LiveColumn("email", "text"),))}

    found = judged(project(users, people, adapter="postgres"), MARKS, tables=tables).findings

    assert [item.message.partition(" ")[2] for item in found] == (
        [] if is_silent else ["has no column emial, so the tag on it has no effect. Did you mean 'email'?"] * 2
    )
