"""What stands on a table in PostgreSQL, and what becomes of it when the table is swapped."""

import secrets
from types import SimpleNamespace

import psycopg
import pytest

from scripts.postgres import running_postgres
from tests.support.shops import Shop, models, with_tests

pytestmark = pytest.mark.slow

NEW = "select 2 as id, 'new'::text as email"
POLICY = """{{ config(post_hook=[
    "alter table {{ this }} enable row level security", "create policy NAME on {{ this }} using (id > 1)"]) }}"""
TABLES = {
    "viewed": NEW,
    "widened": "select 2::bigint as id, 'new'::text as email",
    "narrowed": "select 2 as id",
    "secured": NEW,
    "consulted": NEW,
    "insecure": "select 2 as id",
    "mixed": POLICY.replace("NAME", "by_hook") + NEW,
    "renaming": POLICY.replace("NAME", "{{ var('policy') }}") + NEW,
    "granted": "{{ config(grants={'select': [var('reader')]}, post_hook='grant usage on schema {{ this.schema }} to "
    '{{ var("reader") }}\') }}' + NEW,
    "indexed": "{{ config(post_hook=['create index on {{ this }} (id)', 'alter table {{ this }} add n serial']) }}"
    + NEW,
    "remade": "{{ config(post_hook=after_commit('create view public.by_hook as select * from {{ this }}')) }}" + NEW,
    "growing": "{{ config(materialized='incremental') }} select 2 as id, 'a longer one'::varchar(20) as email",
    "rejected": "select null::int as id",
}
BEFORE = """
    create role {builder} login password 'building'; create role {reader}; create role {analyst};
    grant create on database {database} to {builder}; alter schema shop owner to {builder};
    grant all on schema public to public; grant usage on schema shop to {analyst};
    alter default privileges for role {builder} grant select on tables to {analyst};
    alter default privileges for role {builder} grant usage on schemas to {analyst};
    set role {builder};
    create table shop.viewed as select 1 as id, 'old'::varchar(5) as email;
    alter table shop.viewed alter email type text;
    create table shop.growing as select 1 as id, 'old'::varchar(5) as email;
    {copies}
    create view public.options with (security_barrier, security_invoker) as select id, '100%' as "O'k" from shop.viewed;
    create view public.above as select * from public.options;
    create view public.retyped as select id from shop.widened; create view public.above_retyped as table public.retyped;
    comment on view public.retyped is 'Kept.'; revoke all on public.retyped from {analyst};
    grant select (id) on public.retyped to {reader};
    create view public.needs_email as select email from shop.narrowed; create view public.needs_id as select id from
      shop.narrowed;
    create materialized view public.stored as select id from shop.viewed;
    create materialized view public.stored_secured as select id from shop.secured;
    create view public.on_growing as select email from shop.growing;
    create table public.other as select 2 as id; alter table public.other enable row level security;
    create policy known on public.other as restrictive for select using (id in (select id from shop.consulted));
    {policies}
    alter table shop.secured force row level security; create policy dbt on shop.secured to {builder} using (true);
    grant select on shop.viewed to {reader};
    set role {analyst}; create view public.somebody_elses as select id from shop.consulted
"""
POLICIES = "select policyname, qual from pg_policies where tablename = '{}' order by 1"


@pytest.fixture(scope="module")
def swapped(tmp_path_factory, postgres_server):
    roles = {name: f"{name}_{secrets.token_hex(3)}" for name in ("builder", "reader", "analyst")}
    files = models(**TABLES) | {"models/tests.yml": with_tests(*TABLES)}
    login = {"user": roles["builder"], "password": "building"}
    shop = Shop(tmp_path_factory.mktemp("swap"), files, postgres_server, login=login)
    copied = ("widened", "narrowed", "secured", "consulted", "insecure", "mixed")
    copies = "".join(f"create table shop.{name} as table shop.viewed;" for name in copied)
    policies = "".join(
        f"alter table shop.{name} enable row level security; create policy by_hand on shop.{name} using (email = 'x');"
        for name in ("secured", "insecure", "mixed")
    )
    shop.sql(BEFORE.format(**roles, copies=copies, policies=policies, database=shop.url.rpartition("/")[2]))
    first, second = (shop.build("--vars", f"{{reader: {roles['reader']}, policy: {name}}}") for name in ("one", "two"))
    return SimpleNamespace(shop=shop, sql=shop.sql, first=first, second=second, **roles)


def test_only_the_models_that_would_lose_a_policy_or_fail_a_test_are_not_published(swapped):
    for run in (swapped.first, swapped.second):
        failed = {name for name, status in run.statuses.items() if status == "error"}
        assert failed == {"insecure", "mixed", "rejected"}, run.output
        assert run.codes("insecure") == run.codes("mixed") == {"lost-row-policy"}
    assert swapped.sql("select * from shop.insecure union all select * from shop.mixed") == [(1, "old")] * 2


def test_views_that_dbt_does_not_know_follow_with_their_options(swapped):
    assert swapped.sql("table public.above") == [(2, "100%")]
    assert swapped.sql("select reloptions from pg_class where relname = 'options'") == [
        (["security_barrier=true", "security_invoker=true"],)
    ]
    assert swapped.sql("table public.needs_id") == [(2,)]


def test_a_view_whose_column_changes_its_type_is_made_again_with_its_grants_and_no_others(swapped):
    may = (
        f"has_column_privilege('{swapped.reader}', oid, 'id', 'select'), has_table_privilege('{swapped.analyst}', oid,"
    )

    assert swapped.sql("select id, pg_typeof(id)::text from public.above_retyped") == [(2, "bigint")]
    assert swapped.sql(f"select obj_description(oid), {may} 'select') from pg_class where relname = 'retyped'") == [
        ("Kept.", True, False)
    ]


def test_a_view_outlasts_the_widening_of_an_incremental_models_column(swapped):
    assert set(swapped.sql("table public.on_growing")) == {("old",), ("a longer one",)}


def test_a_view_that_cannot_follow_is_dropped_and_a_warning_has_its_definition(swapped):
    found = (item for item in swapped.first.report["findings"] if item["code"] == "lost-view")
    lost = {item["related"]: (item["severity"], " ".join(item["message"].split())) for item in found}

    assert lost.keys() == {"public.needs_email", "public.stored", "public.stored_secured", "public.somebody_elses"}
    assert {severity for severity, _ in lost.values()} == {"warn"}
    assert lost["public.needs_email"][1].endswith("email FROM shop.narrowed")
    assert swapped.sql("select to_regclass('public.needs_email')") == [(None,)]


def test_row_security_that_was_set_by_hand_is_carried_over_without_an_access_section(swapped):
    switches = "select relrowsecurity, relforcerowsecurity from pg_class where oid = 'shop.secured'::regclass"

    assert swapped.sql(POLICIES.format("secured")) == [("by_hand", "(email = 'x'::text)"), ("dbt", "true")]
    assert (swapped.sql(switches), swapped.sql("table shop.secured")) == ([(True, True)], [(2, "new")])
    assert [name for name, _ in swapped.sql(POLICIES.format("other"))] == ["known"]


def test_where_hooks_create_policies_only_theirs_apply(swapped):
    assert swapped.sql(POLICIES.format("renaming")) == [("two", "(id > 1)")]


def test_grants_end_up_as_under_dbt_and_nobody_else_can_read_a_candidate(swapped):
    def may(role, what, privilege="select"):
        kind = "table" if "." in what else "schema"
        return swapped.sql(f"select has_{kind}_privilege('{role}', '{what}', '{privilege}')") == [(True,)]

    assert (may(swapped.reader, "shop.granted"), may(swapped.reader, "shop", "usage")) == (True, True)
    assert (may(swapped.analyst, "shop.viewed"), may(swapped.reader, "shop.viewed")) == (True, False)
    for role in (swapped.reader, swapped.analyst):
        assert (may(role, "shop__candidate.rejected"), may(role, "shop__candidate", "usage")) == (False, False)


def test_the_names_of_what_hooks_create_do_not_collide_with_those_of_the_last_build(swapped):
    assert swapped.sql("select count(*) from pg_indexes where tablename = 'indexed'") == [(1,)]
    assert (swapped.sql("table shop.indexed"), swapped.sql("table public.by_hook")) == ([(2, "new", 1)], [(2, "new")])


def test_a_role_that_may_not_create_the_schema_builds_in_place_until_somebody_does(tmp_path, postgres_server):
    role = f"limited_{secrets.token_hex(3)}"
    files = models(orders="select {{ var('id') }}::int as id", plain="select 1 as id") | {
        "models/t.yml": with_tests("orders")
    }
    shop = Shop(tmp_path, files, postgres_server, login={"role": role})
    shop.sql(f"create role {role}; alter schema shop owner to {role}")

    run = shop.build("--vars", "{id: 1}")
    assert (run.status, run.codes("orders", "warn"), run.codes("plain", "warn")) == (0, {"built-in-place"}, set())

    shop.sql(f"create schema shop__candidate authorization {role}")
    shop.project.edit("models/orders.sql", "select", "{{ config(pre_hook='create temp table t (n int)') }} select")
    run = shop.build("--vars", "{id: 'null'}")
    assert (run.report["findings"], shop.rows("shop.orders")) == ([], [(1,)])
    assert shop.sql("select tableowner from pg_tables where schemaname = 'shop__candidate'") == [(role,)]


def test_a_profile_with_autocommit_tests_first_too(tmp_path, postgres_server):
    sql = """{{ config(materialized='incremental', pre_hook='vacuum raw.orders', post_hook='vacuum {{ this }}') }}
        select id from raw.orders"""
    shop = Shop(
        tmp_path,
        models(orders=sql) | {"models/t.yml": with_tests("orders")},
        postgres_server,
        login={"autocommit": True},
    )
    shop.sql("create table raw.orders as select 1 as id")
    assert shop.build().status == 0

    shop.sql("update raw.orders set id = null")

    assert (shop.build().statuses["not_null_orders_id"], shop.rows("shop.orders")) == ("fail", [(1,)])


def test_a_procedure_that_may_change_the_table_means_building_in_place_and_any_other_waits_for_the_tests(
    tmp_path, postgres_server
):
    def calling(hook, id="null"):
        return f"{{{{ config(post_hook={hook}) }}}} select * from (values (1), ({id})) as given (id)"

    files = models(
        cleaned=calling("'call raw.tidy()'"),
        spoilt=calling("'call raw.do_it()'", 2),
        committing=calling("after_commit('call raw.log_it()')", 2),
        silent=calling("['select raw.count_it()', after_commit('call raw.log_it()')]"),
    )
    shop = Shop(
        tmp_path, files | {"models/t.yml": with_tests("cleaned", "spoilt", "committing", "silent")}, postgres_server
    )
    shop.sql("""
        create table raw.log (n int); create sequence raw.calls;
        create procedure raw.tidy() language plpgsql as $$ begin delete from shop.cleaned where id is null; end $$;
        create procedure raw.do_it() language plpgsql as
          $$ begin execute 'update shop.sp' || 'oilt set id = null'; end $$;
        create procedure raw.log_it() language plpgsql as $$ begin insert into raw.log values (1); commit; end $$;
        create function raw.count_it() returns bigint language sql as $$ select nextval('raw.calls') $$
    """)

    run = shop.build()

    assert [name for name in ("cleaned", "spoilt", "committing", "silent") if run.codes(name, "warn")] == [
        "cleaned",
        "spoilt",
    ]
    assert run.statuses["not_null_spoilt_id"] == "fail"
    shop.sql("drop table shop.spoilt")
    live = {name: rows for name, rows in shop.everything().items() if not name.startswith("shop__")}
    assert live == {"shop.cleaned": [(1,)], "shop.committing": [(1,), (2,)], "raw.log": [(1,)]}
    assert shop.sql("select is_called from raw.calls") == [(False,)]


def test_one_more_row_in_a_tested_table_of_two_million_writes_little_wal(tmp_path):
    """On a server of its own, since the log is the whole server's."""
    sql = "{{ config(materialized='incremental', post_hook=after_commit('select 1')) }} select 0 as id"
    with running_postgres() as server:
        shop = Shop(tmp_path, models(orders=sql) | {"models/t.yml": with_tests("orders")}, server)
        shop.sql("create table shop.orders as select generate_series(1, 2000000) as id")
        shop.sql("vacuum (freeze, analyze) shop.orders")
        ((before,),) = shop.sql("select pg_current_wal_insert_lsn()::text")

        assert shop.build().statuses == {"orders": "success", "not_null_orders_id": "pass"}

        assert shop.sql(f"select pg_current_wal_insert_lsn() - '{before}'")[0][0] < 1_000_000
        assert shop.sql("select count(*) from shop.orders") == [(2_000_001,)]


def test_an_older_snapshot_sees_a_swapped_table_as_it_would_under_plain_dbt(tmp_path, postgres_server):
    shop = Shop(tmp_path, models(orders="select 1 as id") | {"models/t.yml": with_tests("orders")}, postgres_server)
    shop.sql("create table shop.orders as select 0 as id")
    seen = []
    for build in (shop.plain_build, shop.build):
        with psycopg.connect(shop.url) as reader:
            reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            reader.execute("select 1")
            assert build().status == 0
            seen.append(reader.execute("table shop.orders").fetchall())

    assert seen[0] == seen[1]
