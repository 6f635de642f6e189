"""The plan is a pure function, so these need no dbt and no warehouse."""

import pytest

from gov_assets.checks.publishing import row_loss
from gov_assets.model.project import Hook, Node, Relation
from gov_assets.model.table import Definition
from gov_assets.publish.late_tests import NewRows, why_late
from gov_assets.publish.names import Disguises, Names, TableRole, working
from gov_assets.publish.plan import Plan, Situation, make_plan
from gov_assets.sql.definitions import Definitions
from gov_assets.sql.effects import Effect, effects_of
from gov_assets.sql.statement import statements
from gov_assets.warehouses.kinds import kind_of

LIVE = Relation("db", "shop", "orders")
THIS = '"db"."shop"."orders"'
KNOWN = Definitions(
    lambda _tables, _routines: [
        Definition(("raw", "tidy"), "begin if true then delete from shop.orders; end if; end", is_routine=True),
        Definition(("raw", "log_it"), "declare n int; begin n := 1; insert into raw.log values (n); end", True),
        Definition(("raw", "unindex"), "begin drop index if exists shop.i; end", is_routine=True),
        Definition(("raw", "open_up"), "begin execute 'alter table shop.orders disable row level security'; end", True),
        Definition(("raw", "count_them"), "select count(*) from shop.orders", is_routine=True),
        Definition(("raw", "outside"), "select * from raw.inner_view"),
        Definition(("raw", "inner_view"), "select * from shop.orders"),
    ]
)
EFFECTS = {
    "postgres": {
        "begin; commit": "",
        "select count(*) from THIS": "",
        "set local time zone 'UTC'": "LOCAL_SETTING",
        "select set_config('a.b', '1', true)": "LOCAL_SETTING",
        "SET statement_timeout = 5; reset work_mem": "SESSION",
        "create temp table t as select 1": "SESSION",
        "create temporary table t (n int) on commit drop": "LOCAL_TABLE",
        "set local role writer": "ROLE",
        "set session authorization jo": "ROLE",
        "lock table raw.log": "LOCK",
        "select pg_advisory_xact_lock(1)": "LOCK",
        "/* why */ delete from THIS where id < 0; commit; begin": "ROWS",
        "UPDATE ONLY shop.ORDERS set n = 1": "ROWS",
        "truncate raw.log, THIS": "ROWS ELSEWHERE",
        "with gone as (delete from THIS returning *) insert into raw.bin select * from gone": "ROWS ELSEWHERE",
        "insert into THIS values (1) on conflict (id) do update set id = 2": "ROWS",
        "merge into THIS using s on true when matched then delete when not matched then insert values (1)": "ROWS",
        "alter table THIS add note text": "ROWS",
        "alter table THIS alter column id type bigint": "ROWS",
        "alter table THIS alter type type text": "ROWS",
        'alter table THIS alter column "Id" type bigint': "ROWS",
        "alter table THIS alter type set not null, alter id set data type bigint": "ROWS",
        "alter table THIS alter column type set not null": "DEFINITION",
        "alter table THIS add primary key (id, type)": "DEFINITION",
        "alter table THIS add constraint c check (type <> '' or type is null)": "DEFINITION",
        "alter table THIS rename column a to b": "ROWS",
        "alter table THIS add primary key (id)": "DEFINITION",
        "alter table THIS alter column id drop not null": "DEFINITION",
        "create index if not exists i on THIS (id); analyze THIS": "DEFINITION",
        "comment on column THIS.id is 'delete from x'": "DEFINITION",
        "drop index if exists shop.i": "DEFINITION",
        "create publication p for table THIS; alter publication q add table THIS": "DEFINITION",
        "alter table THIS enable row level security; create policy p on THIS using (true)": "PROTECTION",
        "insert into raw.log select 'update THIS', count(*) from THIS": "ELSEWHERE",
        "update other_db.shop.orders set n = 1": "ELSEWHERE",
        "grant usage on schema shop to jo": "ELSEWHERE",
        "copy THIS to '/tmp/x'": "ELSEWHERE",
        "create view shop.v as select * from THIS": "ELSEWHERE",
        "call raw.log_it()": "ELSEWHERE",
        "update THIS set id = nextval('s')": "ROWS ELSEWHERE",
        "do $$ begin update THIS set n = 1; end $$": "ROWS",
        "do $$ begin execute format('grant select on %I to jo', 'x'); end $$": "ELSEWHERE",
        "do $$ begin execute 'update ' || name; end $$": "UNKNOWN",
        "select raw.tidy()": "UNKNOWN",
        "call raw.unheard_of()": "ELSEWHERE UNKNOWN",
        "alter table THIS rename to other": "UNKNOWN",
        "select 'never closed": "UNKNOWN",
    },
    "bigquery": {
        "declare n int64; create temp table t as select 1; delete from `db.shop.orders` where true": "ROWS",
        "begin update `db`.`shop`.`orders` set n = 1 where true; end": "ROWS",
        "create or replace row access policy p on db.shop.orders grant to ('a') filter using (true)": "PROTECTION",
        "alter table shop.orders set options (description = 'x')": "DEFINITION",
        "alter table shop.orders alter column type set options (description = 'x')": "DEFINITION",
        "alter table shop.orders alter column type set data type numeric": "ROWS",
        "export data options (uri = 'gs://x') as select * from shop.orders": "ELSEWHERE",
    },
    "snowflake": {
        "alter session set timezone = 'UTC'": "SESSION",
        "use role writer": "ROLE",
        "alter table db.shop.orders modify column n set masking policy a.b.c": "PROTECTION",
        "alter table db.shop.orders modify column type set masking policy a.b.c": "PROTECTION",
        "alter table db.shop.orders alter (a type text, b type int)": "ROWS",
        "alter table DB.SHOP.ORDERS add row access policy a.b.c on (id)": "PROTECTION",
        "alter table db.shop.orders swap with db.shop.other": "UNKNOWN",
    },
}


@pytest.mark.parametrize(("dialect", "sql"), [(dialect, sql) for dialect, cases in EFFECTS.items() for sql in cases])
def test_what_a_hook_does(dialect, sql):
    found = effects_of(statements(sql.replace("THIS", THIS), dialect), LIVE, KNOWN)

    assert found == {Effect[name] for name in EFFECTS[dialect][sql].split()}


def planned(pre=(), post=(), header=None, sql="select 1", branches=(), **situation):
    """A hook that starts with `!` is outside the transaction, and one with `?` cannot be rendered ahead."""
    hooks = [
        Hook(when, raw, (raw.replace("{{ this }}", THIS),), not text.startswith("!"), raw if text[0] == "?" else None)
        for when, texts in (("header", [header] if header else []), ("pre", pre), ("post", post))
        for text in texts
        for raw in [text.lstrip("!?")]
    ]
    node = Node(
        id="model.shop.orders",
        kind="model",
        name="orders",
        package="shop",
        materialized="incremental",
        hooks=tuple(hooks),
        compiled_sql=sql,
        branch_sql=branches,
    )
    return make_plan(node, Situation(LIVE, "postgres", **{"is_increment": True, "definitions": KNOWN} | situation))


LOG, DELETE = "insert into raw.log values (1)", "delete from {{ this }} where id < 0"


def test_each_hook_runs_in_the_steps_of_its_kind():
    plan = planned(
        pre=[LOG, "set local work_mem = 1", DELETE, "set timezone = 1", "drop index shop.i"],
        post=["create index on {{ this }} (id)", DELETE, "insert into raw.out select * from {{ this }}"],
    )

    assert (plan.in_place, plan.pre_in_stage, plan.pre_in_preview, plan.pre_in_apply) == (
        None,
        (0, 1, 3),
        (1, 2),
        (1, 2, 4),
    )
    assert (plan.post_in_preview, plan.written_afterwards) == ((1,), (("raw", "out"),))


def test_a_hook_that_only_protects_can_run_before_the_copy_unless_another_changes_the_rows():
    policy = "create policy p on {{ this }} using (true)"

    assert (planned(post=[LOG, policy]).post_protecting, planned(post=[policy, DELETE]).post_protecting) == ((1,), ())
    assert planned(post=[policy]).policies_of_hooks == {"p"}


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ({"pre": ["set role writer"]}, "changes the role"),
        ({"pre": ["lock table raw.log"]}, "takes a lock"),
        ({"pre": [f"{DELETE}; {LOG}"]}, "both the model's table and something else"),
        ({"pre": [DELETE, "insert into raw.log select count(*) from {{ this }}"]}, "depends on an earlier one"),
        ({"pre": ["insert into raw.log select count(*) from {{ this }}", f"!{DELETE}"]}, "depends on an earlier one"),
        ({"pre": ["delete from {{ this }} where id in (select id from raw.q)", "truncate raw.q"]}, "depends on an"),
        ({"pre": ["delete from shop.orders"]}, "spells out the table's name"),
        ({"pre": ["?select 1"]}, "needs the warehouse"),
        ({"pre": [DELETE], "sql": f"select max(id) from {THIS}"}, "reads its own table"),
        ({"pre": [DELETE], "sql": "select * from raw.outside"}, "reads its own table"),
        ({"header": f"{LOG};"}, "sql_header writes"),
        ({"post": [f"{DELETE}; {LOG}"]}, "does something else"),
        ({"post": [LOG, "delete from {{ this }} where id in (select id from raw.log)"]}, "depends on an earlier one"),
        ({"post": ["update shop.orders set id = 1"]}, "by another name"),
        ({"post": ["call raw.tidy()"]}, "cannot be tried first"),
        ({"post": ["?{% if run_query('a') %} update {{ this }} set id = 1 {% endif %}"]}, "cannot be tried first"),
        ({"sent_by_jinja": [f"delete from {THIS}"]}, "its Jinja changes its table"),
        ({"sql": f"select * from {THIS}", "batch_count": 2}, "each batch depends"),
        ({"branches": ("select 2",), "batch_count": 2, "is_increment": False}, "each batch depends"),
    ],
)
def test_what_means_building_in_place(model, reason):
    assert reason in planned(**model).in_place.reason


@pytest.mark.parametrize(
    "model",
    [
        {"pre": [LOG, DELETE], "post": [LOG, DELETE, "!vacuum {{ this }}"]},
        {"pre": [DELETE, LOG], "sql": "with orders as (select 1) select * from orders"},
        {"pre": [DELETE], "sql": "with shop as (select 1 as orders) select shop.orders from shop"},
        {"pre": ["create temp table t as select 1"], "post": ["delete from {{ this }} using t"]},
        {"post": ["?{% do results.update(a=1) %}{{ upload() }}", "call raw.log_it()"]},
        {"header": "set work_mem = 1;", "sent_by_jinja": [f"select max(id) from {THIS}", LOG]},
        {"sql": f"select * from {THIS}", "batch_count": 1},
    ],
)
def test_what_does_not(model):
    assert planned(**model).in_place is None


@pytest.mark.parametrize(
    ("before", "after", "is_undone"),
    [
        ("drop view shop.v", "create view shop.v as select 1", True),
        ("truncate raw.log", "call raw.log_it()", True),
        ("create table raw.scratch (n int)", "drop table if exists raw.scratch", True),
        ("alter table raw.a disable trigger t", "alter table raw.a enable trigger t", True),
        ("do $$ begin alter table raw.a disable trigger t; end $$", "alter table raw.a enable trigger t", True),
        ("drop policy if exists p on raw.a", 'create policy "p" on raw.a using (true)', True),
        ("grant select on raw.a to jo", "revoke select on raw.a from jo", True),
        ("grant loader to jo", "revoke loader from jo", True),
        ("revoke select on raw.a from jo", "grant select on raw.a to jo", True),
        ("alter warehouse w set warehouse_size = large", "ALTER WAREHOUSE W SET warehouse_size = small", True),
        ("call raw.unindex()", "create unique index if not exists i on {{ this }} (id)", True),
        ("revoke select on all tables in schema shop from jo, al", "grant select on {{ this }} to al", True),
        ("drop all row access policies on raw.a", "create row access policy p on raw.a filter using (true)", True),
        ("insert into raw.locks values ('orders')", "delete from raw.locks where name = 'orders'", True),
        ("do $$ begin execute 'drop view shop.v'; end $$", "create view shop.v as select 1", True),
        ("call raw.open_up()", "alter table {{ this }} enable row level security", True),
        ("revoke all on schema shop from public", "grant usage on schema shop to jo", False),
        ("revoke all on raw.a from role al", "grant select on raw.a to role jo", False),
        ("alter table raw.log add if not exists a int", "alter table raw.log add if not exists a int", False),
        ("drop table if exists t; create temp table t (n int); insert into t values (1)", "drop table t", False),
        ("call raw.unindex()", "create index other on {{ this }} (id)", False),
        ("call raw.log_it()", "call raw.log_it()", False),
        (LOG, "update raw.log set n = 2", False),
        ("create table if not exists raw.log (n int)", LOG, False),
        ("create or replace view raw.scratch as select 1", "drop view raw.scratch", False),
        ("create temp table t as select 1", "drop table t", False),
        ("alter session set timezone = 'UTC'", "alter session set timezone = 'CET'", False),
        ("alter table raw.a disable trigger t", "alter table {{ this }} add primary key (id)", False),
        ("grant usage on schema raw to jo", "revoke all on {{ this }} from public", False),
    ],
)
def test_a_change_that_only_a_post_hook_would_undo_means_building_in_place(before, after, is_undone):
    for plan in (planned(pre=[before], post=[after]), planned(sent_by_jinja=[before], post=[after])):
        assert "a post-hook undoes" in plan.in_place.reason if is_undone else plan.in_place is None


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("select count(*) from NEW where extract(day from orders) is distinct from orders", None),
        ("select orders.id from NEW as orders, pg_sleep(1) where name = 'orders'", None),
        ("with orders as (select * from NEW) select orders.* from orders join raw.other using (id)", None),
        ("select 1 from NEW, information_schema.columns", "reads the catalog"),
        ("select 1 from NEW where 'x'::regclass > 0", "reads the catalog"),
        ("select * from duckdb_indexes()", "reads the catalog"),
        ("select 1 from NEW a join shop.orders b using (id)", "spells out"),
        ("select 1 from NEW where name = 'shop.orders'", "uses the table's name"),
        ("select orders.id from NEW", "uses the table's name"),
        ("select 1 from NEW where raw.count_them() > 0", "through a view or a function"),
        ("select 1 from NEW, raw.outside", "through a view or a function"),
        ("select 1 from NEW, raw.log", "what a post-hook writes"),
    ],
)
def test_which_tests_have_to_wait_until_the_model_is_live(sql, reason):
    rows = NewRows(LIVE, Relation("db", "shop__candidate", "orders__gov_1"))
    sent = statements(sql.replace("NEW", str(rows.tested)), "postgres")

    found = why_late(sent, [rows], [Plan(written_afterwards=(("raw", "log"),))], KNOWN, lambda _name: True)

    assert reason in found if reason else found is None


@pytest.mark.parametrize("alias", ["orders", "2024 Ümsätze", "x" * 63])
def test_a_builds_own_table_tells_its_model_and_is_judged_as_that(alias):
    node = Node(id="model.shop.m", kind="model", name="m", package="shop", database="db", schema="shop", alias=alias)
    names, disguises = Names(kind_of("postgres"), "shop/shop"), Disguises()
    disguises.add(table := names.new(node, TableRole.INCREMENT), node)

    assert (working(table).key, working(table).role, len(table.table) <= 42) == (names.key(node.id), "add", True)
    assert disguises.removed_from(f'from "{table.schema}"."{table.table}__dbt_tmp", shop__candidate.other') == (
        f'from "shop"."{alias}__dbt_tmp", shop__candidate.other'
    )


@pytest.mark.parametrize(
    ("limit", "before", "after", "severity"),
    [
        (None, 1000, 500, None),
        (None, 1000, 499, "warn"),
        (None, 999, 0, None),
        ("20%", 10, 8, None),
        ("20 %", 10, 7, "error"),
        ("0%", 0, 0, None),
        ("90%", 5000, 600, None),
    ],
)
def test_how_many_rows_a_table_may_lose(limit, before, after, severity):
    found = row_loss(Node(id="m", kind="model", name="m", package="p", meta={"max_row_loss": limit}), before, after)

    assert (found and found.severity) == severity
