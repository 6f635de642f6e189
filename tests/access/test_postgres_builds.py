"""Governed builds on a real PostgreSQL, over tables and views that an earlier run has left."""

import csv
import io
import json
from types import SimpleNamespace

import msgspec
import pytest

from gov_assets.engine.staged.build import build
from gov_assets.gate.request import Request
from gov_assets.workspace.workspace import Workspace
from tests.support.engines import gov_dbt, name_of
from tests.support.postgres import execute, new_database, profile, rows
from tests.support.projects import tiny

pytestmark = pytest.mark.slow

ROW = "select 2 as id, 'new'::text as email"
PII = [{"name": "email", "config": {"meta": {"pii": True}}}]
GOVERNANCE = {"policy_tags": {"from_meta": ["pii"]}, "access": {"always": ["Loader"], "tags": {"pii": ["support"]}}}
SECURED = ("secured", "restored", "pretending", "growing", "refreshed")
PUT_BACK = "alter table {{ this }} enable row level security; create policy own_rows on {{ this }} using (id > 0)"
EARLIER = """
    create role builder login password 'building'; create role support; create role junior in role support;
    create role analyst; create role intern; create role loader;
    do $$ begin execute format('grant create on database %I to builder', current_database()); end $$;
    create schema shop authorization builder; create schema shop_open authorization builder;
    grant usage on schema shop, shop_open to public;
    set role builder;
    create table shop.strayed as select 1 as id, 'old'::text as email;
    create table shop.cured as table shop.strayed;
    create table shop.overshared as table shop.strayed;
    grant select (email) on shop.strayed, shop.cured to intern;
    grant select on shop.strayed to loader;
    create table shop.gaining as select 1 as id; grant select on shop.gaining to intern;
    alter default privileges in schema shop_open grant select on tables to intern;
""" + "".join(
    f"""
    create table shop.{name} as select 1 as id, 'old'::text as email;
    alter table shop.{name} enable row level security; create policy own_rows on shop.{name} using (id > 0);
    """
    for name in SECURED
)
ACCESS = {
    "strayed": "{{ config(materialized='incremental', grants={'select': ['support']}) }}" + ROW,
    "below_stray": "select id from {{ ref('strayed') }}",
    "cured": "{{ config(grants={'select': ['SUPPORT']}) }}" + ROW,
    "overshared": "{{ config(grants={'select': ['support', 'analyst']}) }}" + ROW,
    "hooked": "{{ config(post_hook='grant select on {{ this }} to analyst') }}" + ROW,
    "inheriting": "{{ config(materialized='view', grants={'select': ['analyst']}) }} select email as contact from "
    "{{ ref('cured') }}",
    "harmless": "{{ config(materialized='view', grants={'select': ['analyst']}) }} select id from {{ ref('cured') }}",
    "by_default": "{{ config(schema='open') }}" + ROW,
    "revoking": "{{ config(schema='open', post_hook='revoke all on {{ this }} from intern') }}" + ROW,
    "secured": "{{ config(meta={'publish': 'in_place'}) }}" + ROW,
    "gaining": "{{ config(materialized='incremental', on_schema_change='append_new_columns') }}" + ROW,
    "restored": "{{ config(post_hook='{{ put_back() }}') }}" + ROW,
    "pretending": f"{{{{ config(post_hook='{PUT_BACK}; drop policy own_rows on {{{{ this }}}}') }}}}"
    + "{{ config(meta={'publish': 'in_place'}) }}"
    + ROW,
    "growing": "{{ config(materialized='incremental') }}" + ROW,
    "refreshed": "{{ config(materialized='incremental', full_refresh=true) }}" + ROW,
}
TAGGED = ("strayed", "gaining", "cured", "overshared", "hooked", "by_default", "revoking")


def on_postgres(root, url, models, more, governance=None, **login):
    profiles = {"tiny": {"target": "dev", "outputs": {"dev": profile(url, **login)}}}
    files = {f"models/{name}.sql": sql for name, sql in models.items()}
    return tiny(root, files | more | {"profiles.yml": profiles}, governance)


def exists(url, name):
    return rows(url, f"select to_regclass('{name}') is not null") == [(True,)]


@pytest.fixture(scope="module")
def database(postgres_server):
    url = new_database(postgres_server)
    execute(url, EARLIER)
    return url


@pytest.fixture(scope="module")
def shop(tmp_path_factory, database):
    files = {
        "models/schema.yml": {"models": [{"name": name, "columns": json.loads(json.dumps(PII))} for name in TAGGED]},
        "macros/put_back.sql": f"{{% macro put_back() %}} {PUT_BACK} {{% endmacro %}}",
    }
    root = tmp_path_factory.mktemp("access")
    return on_postgres(root, database, ACCESS, files, GOVERNANCE, user="builder", password="building")


@pytest.fixture(scope="module")
def run(shop):
    return shop.run()


def test_only_what_is_at_fault_is_held(run):
    at_fault = ("overshared", "hooked", "inheriting", "by_default", "secured", "strayed", "gaining")

    assert run.held == {"below_stray": "strayed"} | {name: name for name in at_fault}
    assert run.red == {(name, "access_parity") for name in (*at_fault, "pretending")}
    assert run.checks["cured", "access_parity"].passed
    assert ("below_stray", "access_parity") not in run.red


def test_a_stray_column_grant_is_found_and_left_in_place(run, database):
    found = [item for item in run.reports[0].findings if item.node == "model.tiny.strayed" and item.related == "intern"]

    assert {(item.code, item.related, item.column) for item in found} == {
        ("undeclared-reader", "intern", None),
        ("exposed-column", "intern", "email"),
    }
    assert "select (email) on" in found[0].message
    assert rows(database, "select has_column_privilege('intern', 'shop.strayed', 'email', 'select')") == [(True,)]
    assert not exists(database, "shop.below_stray")


def test_a_tagged_column_is_not_added_to_a_table_that_an_old_grant_opens(run, database):
    assert run.findings["exposed-column", "gaining"].related == "intern"
    assert rows(database, "table shop.gaining") == [(1,)]
    assert "marks the gap" in run.findings["unpublished-rows", "gaining"].message


def test_a_stray_grant_does_not_hold_the_rebuild_that_cures_it(run, database):
    assert rows(database, "table shop.cured") == [(2, "new")]
    assert rows(database, "table shop.harmless") == [(2,)]
    assert exists(database, "shop_open.revoking")


@pytest.mark.parametrize(
    ("name", "reader"),
    [("shop.hooked", "analyst"), ("shop.inheriting", "analyst"), ("shop_open.by_default", "intern")],
)
def test_a_model_that_would_open_a_tagged_column_to_the_wrong_role_stays_unbuilt(run, database, name, reader):
    assert run.findings["exposed-column", name.partition(".")[2]].related == reader
    assert not exists(database, name)


def test_a_model_with_the_wrong_role_in_its_grants_keeps_its_old_table(run, database):
    assert run.findings["exposed-column", "overshared"].related == "analyst"
    assert rows(database, "select *, has_table_privilege('analyst', tableoid, 'select') from shop.overshared") == [
        (1, "old", False)
    ]


@pytest.mark.parametrize(
    ("name", "ids", "is_lost"),
    [("secured", [1], True), ("refreshed", [2], False), ("restored", [2], False), ("growing", [1, 2], False)],
)
def test_row_security_stays_and_a_rebuild_that_would_drop_it_is_held(run, database, name, ids, is_lost):
    policies = (
        f"select polname, relrowsecurity from pg_policy join pg_class c on c.oid = polrelid and relname = '{name}'"
    )

    assert (("lost-row-policy", name) in run.findings) == is_lost
    assert rows(database, f"select id from shop.{name} order by 1") == [(number,) for number in ids]
    assert rows(database, policies) == [("own_rows", True)]


def test_a_hook_that_only_seemed_to_put_the_policy_back_is_found_after_the_build(run):
    assert "the policy own_rows, which the new one lacks" in run.findings["lost-row-policy", "pretending"].message


def test_gov_access_says_who_can_read_a_node_and_by_which_grant(run, shop):
    done = shop.gov("access", "strayed")
    lines = {line.split()[0]: line for line in done.stdout.splitlines() if line.startswith("  ")}

    assert done.returncode == 0, done.stderr
    assert lines.keys() == {"builder", "owner", "intern", "loader"}
    assert lines["intern"].endswith("shop.strayed; only email; not declared")
    assert "shop.cured; members: junior" in shop.gov("access", "cured").stdout
    assert "not seen: what functions" in done.stdout


def test_gov_access_says_what_a_person_can_read(run, shop):
    answer = json.loads(shop.gov("access", "--reader", "Junior", "--format", "json").stdout)
    table = csv.DictReader(io.StringIO(shop.gov("access", "--reader", "analyst", "--format", "csv").stdout))

    assert {(way["label"], way["grantee"]) for way in answer["grants"]} == {
        ("cured", "support"),
    }
    assert [(row["node"], row["kind"], row["columns"]) for row in table] == [
        ("cured", "view", "id"),
        ("harmless", "table", ""),
    ]


def test_a_live_check_finds_the_same_without_a_build(run, shop):
    report = json.loads(shop.gov("check", "--live", "--only", "access", "--format", "json").stdout)
    errors = {(item["code"], item["node"]) for item in report["findings"] if item["severity"] == "error"}

    expected = {(item.code, item.node) for item in run.reports[0].findings if item.severity == "error"}
    assert errors == expected - {("lost-row-policy", "model.tiny.pretending"), ("exposed-column", "model.tiny.gaining")}


def test_the_checks_only_job_finds_a_rebuild_that_would_drop_row_security(run, shop, database):
    checks = shop.run(job="governance_checks_job")

    assert {("secured", "access_parity"), ("strayed", "access_parity")} <= checks.red
    assert checks.checks["restored", "access_parity"].passed
    assert not exists(database, "shop.hooked")


VIEW = "{{ config(materialized='view') }}"
CLOSED = "{{ config(meta={'authorize': []}) }} select 1 as id"
DENIED = "where id in (select id from {{ ref('closed') }})"
VIEWS = {
    "closed": CLOSED,
    "parent": ROW,
    "denied": f"{VIEW} select id from {{{{ ref('parent') }}}} {DENIED}",
    "above_denied": f"{VIEW} select id from {{{{ ref('denied') }}}}",
    # Its fault shows only in its SQL, once its parents are rebuilt.
    "between": f"{VIEW} select id, email from {{{{ ref('parent') }}}}",
    "sneaking": f"{VIEW} select id from {{{{ ref('between') }}}} where id in (select id from shop.closed)",
    "renaming": "select 2 as id, 'new' as contact",
    "needs_email": f"{VIEW} select contact from {{{{ ref('renaming') }}}} where id in (select id from shop.closed)",
    "stored_from": ROW,
    "stored": "{{ config(materialized='materialized_view') }} select id from {{ ref('stored_from') }} " + DENIED,
    "renamed_too": "select 2 as id, 'new' as contact",
    "following": f"{VIEW} select contact from {{{{ ref('renamed_too') }}}}",
}
UNSELECTED = {"for_later": f"{VIEW} select id from {{{{ ref('parent') }}}} {DENIED}"}
OLD_VIEWS = """
    create schema shop; create role {reader}; create table shop.parent as select 1 as id, 'old'::text as email;
    create table shop.renaming as table shop.parent; create table shop.stored_from as table shop.parent;
    create table shop.renamed_too as table shop.parent;
    create view shop.denied with (security_barrier) as select id, 'as before %' as "Old" from shop.parent;
    comment on column shop.denied.id is 'It''s the key.'; grant select (id) on shop.denied to {reader};
    create view shop.above_denied as select "Old" from shop.denied;
    create view public.by_hand as select id from shop.denied;
    create view shop.between as table shop.parent; create view shop.sneaking as select email from shop.between;
    create view shop.for_later as select email from shop.parent;
    create view public.unknown_to_dbt as table shop.parent;
    create view shop.needs_email as select email from shop.renaming;
    create view shop.following as select email from shop.renamed_too;
    create materialized view shop.stored as select id from shop.stored_from;
    alter default privileges grant select on tables to {reader};
"""
AS_MADE = """
    select pg_get_viewdef(oid), reloptions, col_description(oid, 1), has_table_privilege('{reader}', oid, 'select'),
      has_column_privilege('{reader}', oid, 'id', 'select')
    from pg_class where oid = 'shop.denied'::regclass
"""


@pytest.fixture(scope="module", params=["published", "in place", "staged"])
def views(request, tmp_path_factory, postgres_server):
    """The database, whether the view `denied` is as it was before, and the held tables with their views."""
    url, reader = new_database(postgres_server), f"reader_{request.param.replace(' ', '_')}"
    execute(url, OLD_VIEWS.format(reader=reader))
    before = rows(url, AS_MADE.format(reader=reader))
    governance = {"publish": "in_place"} if request.param == "in place" else {}
    project = on_postgres(tmp_path_factory.mktemp("views"), url, VIEWS | UNSELECTED, {}, governance)
    if request.param == "staged":
        selected = Request(models=frozenset(f"model.tiny.{name}" for name in VIEWS))
        *_, ended = build(Workspace(project.root).with_plain_dbt(), selected, print)
        findings = msgspec.to_builtins(ended.report.findings)
    else:
        findings = gov_dbt(project, "build", "--exclude", *UNSELECTED).report["findings"]
    lost = (item for item in findings if (item["code"], item["severity"]) == ("lost-view", "error"))
    held = {name_of(item["node"]) for item in lost}
    return SimpleNamespace(
        url=url,
        is_as_before=before == rows(url, AS_MADE.format(reader=reader)),
        held=held,
        is_swapped=request.param == "published",
    )


def test_a_held_view_is_still_there_after_its_parents_run(views):
    url, (number, email) = views.url, (2, "new") if views.is_swapped else (1, "old")

    assert rows(url, "table shop.denied") == [(number, "as before %")]
    assert views.is_as_before
    assert rows(url, "table shop.above_denied") == [("as before %",)]
    assert rows(url, "table public.by_hand") == [(number,)]
    assert rows(url, "table shop.sneaking") == rows(url, "table shop.for_later") == [(email,)]


def test_a_parent_is_held_where_its_rebuild_would_drop_a_held_view(views):
    assert views.held == {"renaming", "stored_from"} | (set() if views.is_swapped else {"parent"})
    assert rows(views.url, "table shop.needs_email") == [("old",)]
    assert rows(views.url, "table shop.stored") == rows(views.url, "select id from shop.stored_from") == [(1,)]


def test_a_parent_may_drop_a_column_where_the_view_on_it_is_rebuilt(views):
    assert rows(views.url, "select contact from shop.following") == [("new",)]
