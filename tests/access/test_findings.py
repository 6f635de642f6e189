"""The access checks over facts in memory."""

import pytest

from gov_assets.checks.catalog import ALL_WORDS
from gov_assets.model.project import Relation
from gov_assets.model.readers import (
    Authorized,
    Grant,
    LiveAccess,
    Mask,
    Protections,
    Readers,
    RowPolicy,
    TagAccess,
)
from gov_assets.model.table import MissingTable, UnreadableTable
from gov_assets.warehouses.bigquery.iam import dataset_grants, table_grants
from gov_assets.warehouses.kinds import kind_of
from tests.support.factories import PII, column, model, node, project, source
from tests.support.judging import ALLOW, judged

T = "model.shop.t"
SETTINGS = ALLOW | {
    "policy_tags": {"names": {"pii": PII}, "from_meta": ["secrecy", "masking_policy"]},
    "access": {"always": ["loader"], "tags": {"pii": ["support"], "secrecy=high": ["board"], "secrecy": ["staff"]}},
}
EMAIL = [column("email", tag=PII)]
MASKED = [column("email", meta={"masking_policy": "rules.email_mask"})]
SQL = "select 1 as id, 'a' as email"


def report(*nodes, adapter="postgres", config=SETTINGS, live=None, **facts):
    return judged(project(*nodes, adapter=adapter), config, {"access"}, access=LiveAccess(**live or {}), **facts)


def found(*nodes, **options):
    findings = (item for item in report(*nodes, **options).findings if item.code != "unused-rule")
    return sorted(" ".join(filter(None, (i.severity, i.code, i.related, i.column))) for i in findings)


def grant(grantee, *members, kind="table", **fields):
    return Grant(grantee=grantee, kind=kind, privilege="select", on="t", readers=(grantee, *members), **fields)


def readers(*grants, **fields):
    return {"readers": {T: Readers(grants, **fields)}}


def test_without_the_access_section_the_checks_are_absent():
    table = model("t", SQL, columns=EMAIL, grants={"select": ["intern"]})
    everything = judged(project(table, adapter="postgres"), ALLOW, ALL_WORDS)

    assert "access_parity" not in {item.check for item in (*everything.findings, *everything.skipped)}
    assert found(table) == ["error exposed-column intern email"]


@pytest.mark.parametrize(
    ("grants", "marks", "expected"),
    [
        ({"select": ["Support", "LOADER"]}, {}, []),
        ({"SELECT": "intern"}, {}, ["intern"]),
        ({"select": ['"Support"']}, {}, ['"Support"']),
        ({"all": ["public"]}, {}, ["public"]),
        ({"insert": ["intern"], "select (id)": ["intern"], "select": []}, {}, []),
        ({"select (id, EMAIL)": ["intern"]}, {}, ["intern"]),
        ({"select": ["staff", "board"]}, {"secrecy": "high"}, ["staff"]),
        ({"select": ["staff", "board"]}, {"secrecy": "low"}, ["board"]),
        # A mark that access.tags does not list admits nobody.
        ({"select": ["staff", "loader"]}, {"masking_policy": True}, ["staff"]),
    ],
)
def test_grants_that_would_open_a_tagged_column_need_no_warehouse(grants, marks, expected):
    table = model("t", SQL, grants=grants, columns=[column("email", meta=marks)] if marks else EMAIL)

    assert found(table) == [f"error exposed-column {name} email" for name in expected]


@pytest.mark.parametrize(
    ("hook", "expected"),
    [
        ('grant select on {{ this }} to support, "Odd, name" with grant option', ["Odd, name"]),
        ("analyze {{ this }}; GRANT SELECT (email) ON TABLE db.main.t TO group intern", ["intern"]),
        ("grant select on all tables in schema main to intern", ["intern"]),
        ("grant select on db.main.other, {{ this }} to intern", ["intern"]),
        ("grant select on all tables in schema other to intern", []),
        ("grant usage on schema main to intern", []),
        ("grant select (id) on {{ this }} to intern", []),
        ("grant select on db.main.other to intern", []),
        ("-- grant select on {{ this }} to intern", []),
        ("{% if false %} grant select on {{ this }} to intern {% endif %}", []),
    ],
)
def test_a_grant_in_a_post_hook_counts(hook, expected):
    table = model("t", SQL, columns=EMAIL, raw_hooks=(hook,))

    assert found(table) == [f"error exposed-column {name} email" for name in expected]


@pytest.mark.parametrize(
    ("hook", "is_exposed"),
    [
        ("revoke all privileges on {{ this }} from intern cascade", False),
        ("revoke insert, select on table {{ this }} from bob, intern", False),
        ("revoke select on all tables in schema main from intern", False),
        ("revoke insert on {{ this }} from intern", True),
        ("revoke select (id) on {{ this }} from intern", True),
        ("revoke grant option for select on {{ this }} from intern", True),
        ("revoke all on db.main.other from intern", True),
    ],
)
def test_only_a_revoke_of_its_own_table_undoes_default_privileges(hook, is_exposed):
    table = model("t", SQL, columns=EMAIL, raw_hooks=(hook,))
    live = {"old_protections": {T: MissingTable()}, "default_readers": {T: Readers((grant("intern", kind="default"),))}}

    assert found(table, live=live, starting={T}) == ["error exposed-column intern email"] * is_exposed


@pytest.mark.parametrize(
    ("live", "expected"),
    [
        (readers(grant("finance", "ann"), grant("loader"), grant("dba", kind="administrator")), []),
        (readers(grant("finance", "ann"), grant("ann"), roles={"ann": ("finance",)}), []),
        (readers(grant("finance"), grant("deploy"), grant("dbt", "deploy", kind="owner")), []),
        (readers(grant("finance"), grant("intern", "bob")), ["warn undeclared-reader intern"]),
        (readers(grant("public")), ["warn undeclared-reader public"]),
        (readers(grant("finance", columns=("id",))), ["warn missing-reader finance"]),
        (readers(grant("finance"), grant("bi", views=(Relation("db", "main", "v"),))), []),
        (readers(grant("finance"), grant("bi", views=(Relation("db", "x", "v"),))), ["warn undeclared-reader bi"]),
        (readers(hidden_grants="This needs MANAGE GRANTS"), []),
    ],
)
def test_live_readers_against_grants(live, expected):
    view = model("v", "select id from db.main.t", reads=["t"], materialized="view")

    assert found(model("t", SQL, grants={"select": ["finance"]}), view, live=live) == expected


def test_a_stray_reader_is_an_error_on_a_protected_table_and_no_finding_without_grants():
    live = readers(grant("intern"))

    assert found(model("t", SQL, grants={"select": []}, authorize=[]), live=live) == ["error undeclared-reader intern"]
    assert found(model("t", SQL, authorize=[]), live=live) == []


def test_a_waiver_for_one_reader_does_not_hide_the_next():
    waiver = {
        "code": "undeclared-reader",
        "node": "t",
        "related": "intern",
        "reason": "Until May.",
        "expires": "2027-05-01",
    }
    table, live = model("t", SQL, grants={"select": []}), readers(grant("intern"), grant("temp"))

    assert found(table, live=live, config=SETTINGS | {"waivers": [waiver]}) == ["warn undeclared-reader temp"]
    assert found(table, config=SETTINGS | {"waivers": [waiver]}) == []


OLD = Protections((RowPolicy("the policy own", r"create\s+policy\s+own\b"),))


@pytest.mark.parametrize(
    ("adapter", "fields", "facts", "is_lost"),
    [
        ("postgres", {}, {}, True),
        ("postgres", {"materialized": "view"}, {}, True),
        ("postgres", {"materialized": "incremental"}, {}, False),
        ("postgres", {"materialized": "incremental"}, {"full_refreshes": {T}}, True),
        ("postgres", {"hook_sql": ("CREATE\nPOLICY own on t using (true)",)}, {}, False),
        ("postgres", {"hook_sql": ("/* create policy own */ select 1",)}, {}, True),
        ("postgres", {"setup_sql": ("create policy own on t using (true)",)}, {}, True),
        # Its hooks are not known before its turn.
        ("postgres", {"raw_hooks": ("{{ put_back() }}",)}, {}, False),
        ("postgres", {"raw_hooks": ("{{ put_back() }}",)}, {"starting": {T}}, True),
        ("postgres", {"materialized": "seed"}, {}, False),
        ("bigquery", {"materialized": "seed"}, {}, True),
    ],
)
def test_which_builds_drop_row_security(adapter, fields, facts, is_lost):
    table = node("seed", "t", id=T, **fields) if fields.get("materialized") == "seed" else model("t", SQL, **fields)

    findings = found(table, adapter=adapter, live={"old_protections": {T: OLD}}, in_place={T}, **facts)

    assert findings == ["error lost-row-policy"] * is_lost


@pytest.mark.parametrize(
    ("fields", "is_carried"),
    [({}, True), ({"meta": {"publish": "in_place"}}, False), ({"hook_sql": ("CREATE POLICY other on t",)}, False)],
)
def test_warn_mode_says_if_enforcing_would_carry_the_policies_over(fields, is_carried):
    live = {"old_protections": {T: OLD}}

    (item,) = report(model("t", SQL, **fields), config=ALLOW | {"mode": "warn"}, live=live).findings

    assert (item.code, "carries them over" in item.help) == ("lost-row-policy", is_carried)


def test_what_a_swap_does_to_row_security_is_left_to_the_swap():
    live = {"old_protections": {T: OLD}, "protections": {T: Protections()}}

    assert found(model("t", SQL, hook_sql=("create policy other on t",)), adapter="postgres", live=live) == []


def mask(name="EMAIL_MASK", status="ACTIVE", **fields):
    return Mask("EMAIL", Relation("DB", "RULES", name), status, **fields)


@pytest.mark.parametrize(
    ("live", "is_exposed"),
    [
        (Protections(masks=(mask(),)), False),
        (Protections(masks=(mask("OTHER"),)), True),
        (Protections(masks=(mask(status="COLUMN_IS_MISSING_FOR_SECONDARY_ARG"),)), True),
        (Protections(), True),
        (Protections(hidden_masks="This needs APPLY MASKING POLICY"), False),
    ],
)
def test_a_marked_column_needs_its_masking_policy_and_a_view_on_it_does_not(live, is_exposed):
    table = model("t", SQL, columns=MASKED, grants={"select": ["intern"]})
    view = model("v", "select email from db.main.t", reads=["t"], materialized="view", columns=MASKED)
    protections = {T: live, "model.shop.v": Protections()}

    findings = found(table, view, adapter="snowflake", live={"protections": protections})

    assert findings == ["error exposed-column email"] * is_exposed


@pytest.mark.parametrize(
    ("origin", "copies_tags", "is_lost"),
    [
        ({"is_by_tag": True}, False, True),
        ({"is_by_tag": True}, True, False),
        ({"is_by_tag": True, "is_inherited": True}, False, False),
        ({}, True, True),
    ],
)
def test_a_mask_from_a_columns_tag_outlasts_a_rebuild_only_with_copy_tags(origin, copies_tags, is_lost):
    table = model("t", SQL, copies_tags=copies_tags)
    before = {"old_protections": {T: Protections(masks=(mask(**origin),))}}

    assert found(table, adapter="snowflake", live=before) == ["error exposed-column email"] * is_lost
    after = before | {"protections": {T: Protections()}}
    assert set(found(table, adapter="snowflake", live=after)) == {"error exposed-column email"}


@pytest.mark.parametrize(
    ("config", "expected"), [(SETTINGS, ["error lost-row-policy"] * 2), (ALLOW, ["warn lost-row-policy permission"])]
)
def test_policies_that_cannot_be_listed_hold_with_the_access_section_and_warn_once_without(config, expected):
    denied = dict.fromkeys((T, "model.shop.u"), UnreadableTable("This needs bigquery.rowAccessPolicies.list"))
    tables, live = (model("t", SQL), model("u", SQL)), {"old_protections": denied}

    assert found(*tables, adapter="bigquery", config=config, live=live) == expected
    assert "rowAccessPolicies.list" in report(*tables, adapter="bigquery", config=config, live=live).findings[0].message


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (Authorized("view", Relation("db", "main", "admitted"), True), []),
        (Authorized("view", Relation("db", "main", "other"), True), ["error unauthorized-view model.shop.other"]),
        (Authorized("view", Relation("db", "side", "v")), ["error unauthorized-view db.side.v"]),
        (Authorized("routine", Relation("db", "main", "admitted")), ["error unauthorized-view db.main.admitted"]),
        (Authorized("view", Relation("db", "side", "v"), False), ["warn unauthorized-view db.side.v"]),
    ],
)
def test_authorized_views_against_the_rules_of_each_node_in_the_dataset(entry, expected):
    nodes = [source("closed", authorize=[{"name": "admitted"}]), source("open")]
    nodes += [model(name, SQL, materialized="view") for name in ("admitted", "other")]
    live = {"authorized": {("db", "raw"): (entry,)}, "standing": {each.id for each in nodes}}

    assert found(*nodes, adapter="bigquery", live=live) == expected


def test_a_tag_that_does_not_exist_belongs_to_policy_tag_parity():
    findings = report(
        model("t", SQL, columns=EMAIL), adapter="bigquery", live={"tags": {PII: TagAccess(False)}}
    ).findings

    assert [(item.check, item.code) for item in findings] == [("policy_tag_parity", "unenforced-policy-tag")]


def test_what_could_not_be_read_is_named_with_the_reason():
    denied = UnreadableTable("This needs a permission")
    live = {"readers": {T: denied}, "tags": {PII: denied}, "old_protections": {T: denied}, "standing": {T}}
    table = model("t", SQL, columns=EMAIL, grants={"roles/bigquery.dataViewer": ["user:a@acme.example"]})

    result = report(table, adapter="bigquery", live=live | {"authorized": {("db", "main"): denied}})

    assert [item.code for item in result.findings] == ["lost-row-policy"]
    assert [entry.reason for entry in result.skipped if entry.check != "authorization"] == [denied.reason] * 5


@pytest.mark.parametrize(
    ("adapter", "same", "other"),
    [
        ("postgres", ["Analyst", "ANALYST", '"analyst"', "group analyst"], '"Analyst"'),
        ("snowflake", ["analyst", '"ANALYST"', "role Analyst", "role:analyst"], '"analyst"'),
        ("snowflake", ["user:jo", "USER Jo"], "jo"),
        ("snowflake", ["database role shop.reader", 'database_role:SHOP."READER"'], "reader"),
        ("bigquery", ["user:Jo@Acme.example", "jo@acme.example", "USER:jo@acme.example"], "group:jo@acme.example"),
        ("bigquery", ["serviceAccount:a@p.iam.gserviceaccount.com", "user:A@p.iam.gserviceaccount.com"], "allUsers"),
        ("bigquery", ["projectReaders", "projectViewer:acme", "specialGroup:projectReaders"], "projectWriters"),
    ],
)
def test_a_principal_is_the_same_where_the_warehouse_says_so(adapter, same, other):
    principal = kind_of(adapter).grants.principal

    assert len(set(map(principal, same))) == 1
    assert principal(other) != principal(same[0])


def test_bigquery_roles_that_read_and_conditions():
    bindings = [
        {"role": "roles/bigquery.metadataViewer", "members": ["user:looks@acme.example"]},
        {"role": "roles/bigquery.dataViewer", "members": ["deleted:user:gone@acme.example?uid=1"]},
        {"role": "roles/bigquery.dataViewer_withcond_58e1", "members": ["domain:acme.example"]},
        {"role": "projects/acme/roles/own", "members": ["group:custom@acme.example"]},
    ]
    entries = [{"role": "WRITER", "iamMember": "allUsers", "condition": {"expression": "true"}}, {"view": {}}]

    assert [(g.grantee, g.note) for g in (*table_grants(bindings, "t"), *dataset_grants(entries, "d"))] == [
        ("domain:acme.example", "only if a condition holds"),
        ("group:custom@acme.example", "this role may not read"),
        ("allUsers", "only if true"),
    ]
