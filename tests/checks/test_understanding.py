"""A statement is understood or refused, in memory. tests/gate/test_understanding.py looks in the warehouse."""

import pytest
from msgspec.structs import replace

from gov_assets.lineage.names import TableIndex
from gov_assets.lineage.statements import names_others, staging_tables_in, tables_made_by, unjudged_part
from gov_assets.model.project import TestSettings
from gov_assets.model.table import LiveColumn, LiveTable, UnreadableTable
from tests.support.factories import PII, column, model, node, project, source
from tests.support.judging import brief, judged

USERS = source(
    "users",
    columns=[column("id", "int"), column("email", "text", PII), column("city", "text")],
    files=("in/users.csv",),
)
WAGES = source("wages", authorize=[], columns=["id", "amount"], files=("in/wages/*.parquet",))
OFFICES = source("offices", columns=[column("id", "int"), column("city", "text")], files=("in/offices.csv",))
EMAIL = column("email", tag=PII)


def errors(*nodes, adapter, **facts):
    shop = project(USERS, WAGES, OFFICES, *nodes, adapter=adapter, disabled=facts.pop("disabled", {}))
    return brief(judged(shop, only={"authorization", "policy_tags"}, **facts).errors)


def people(*hooks, **fields):
    fields = {"columns": ["id", EMAIL]} | fields
    return model("people", "select id, email, city from raw.users", reads=["users"], hook_sql=hooks, **fields)


def cases(table):
    """One on each line. A line that is indented further goes on with the one before."""
    texts = {adapter: text.replace("\n" + " " * 12, " ") for adapter, text in table.items()}
    return [pytest.param(a, line.strip(), id=line.strip()) for a, t in texts.items() for line in t.strip().splitlines()]


# `{a|b}`: the hook is held with `a`, and built with `b`.
HOOKS = {
    "duckdb": """
        alter table main.people add column e varchar generated always as (trim({email|city})) stored
        alter table main.people add column e varchar default {email|'none'}
        alter table main.people rename column {email|city} to d
        alter table main.people rename {email|city} to d
        alter table main.people alter column city type varchar using {email|upper(city)}
        update main.people set city = {email|'x'}
        update raw.users set city = {email|lower(city)}
        alter table raw.users rename column {email|city} to d
        {export database 'dump'|checkpoint}
        {copy from database db to other|attach 'other.duckdb'}
        create table x.t as from read_parquet('{in/wages/a.parquet|in/other/a.parquet}')
        create table x.t as from '{./in/users.csv|./in/offices.csv}'
        create table x.t as from read_csv(['a.csv', '{in/*.csv|out/*.csv}'])
        copy x.t from '{in/users.csv|in/offices.csv}'
        create table x.t as from query('select {email from raw.users|city from raw.offices}')
        create table x.t as from json_execute_serialized_sql(json_serialize_sql('select * from raw.{wages|offices}'))
        create table x.t as from histogram(raw.{wages|offices}, id)
        create macro f() as (select max({email|city}) from raw.users); create table x.t as select f() as v
        create macro f() as table select {email|city} from raw.users; create table x.t as from f()
        prepare p as insert into x.t select {email|city} from main.people; execute p
        create table x.t as select {stats_min|row_group_bytes} from parquet_metadata('in/wages/a.parquet')
        create temp table t as select {email|city} as v from main.people; insert into x.t from temp.t
    """,
    "postgres": """
        create table x.t as select * from crosstab('select * from raw.{wages|offices}') as c(a int, b int)
        create table x.t as select query_to_xml('select * from raw.{users|offices}', true, true, '') as v
        create table x.t as select {table_to_xml|pg_relation_size}('raw.wages') as v
        create table x.t as select * from dblink('dbname=db', {current_setting('a.b')|'select 1'}) as c(a int)
        do $$ begin execute format('{insert into x.t select * from|grant select on main.people to} %I', r); end $$
        do $$ begin if exists (select from raw.users)
            then insert into x.t select {email|id} from main.people; end if; end $$
        do $$ declare v text; begin select max({email) into v from raw.users|city) into v from raw.offices};
            insert into x.t values (v); end $$
        do $$ begin update main.people set city = {email|'x'}; end $$
        do language plpgsql 'begin create table x.t as select {email|city} from main.people; end'
        prepare p as select * from raw.{users|offices}; create table x.t as execute p
        do $$ declare v text; begin select {max|count}(email) into v from main.people;
            insert into x.t values (v); end $$
        do $$ declare v text; begin update raw.{users|offices} set id = 1 returning * into v;
            insert into x.t values (v); end $$
        do $$ begin execute format('create {table x.t as table %s|index on %s (id)}', t); end $$
        do $$ plpy.execute("insert into x.t select * from raw.{wages|offices}") $$ language plpython3u
        select pg_notify('channel', {email|city}) from main.people
        explain {analyze|verbose} create table x.t as select email from main.people
        select * into temp t from raw.{users|offices}; insert into x.t select * from t
        create publication p for table raw.{users|offices}
        create rule r as on insert to raw.{users|offices} do also notify x
        alter table main.people {set schema open|owner to admin}
        alter table x.t attach partition raw.{wages|offices} default
        create procedure p() language sql as 'insert into x.t select {email|city} from raw.users'; call p()
        create function f(v text) returns int language sql as
            $$ {insert into x.t values (v) returning 1|select 1} $$; select f(email) from main.people
        with gone as (delete from raw.{users|offices} returning *) insert into x.t select * from gone
    """,
    "snowflake": """
        create hybrid table x.t (id int primary key, v text) as select id, {email|city} from main.people
        create task x.k schedule = '5 minute' as insert into x.t select {email|city} from main.people
        create schema x{ clone raw|}
        create database x{ clone db|}
        {select 1|show tables}; create table x.t as select * from table(result_scan(last_query_id()))
        create dynamic table x.t target_lag = '1 day' warehouse = w as select {email|city} from main.people
        insert all into x.a into x.b select * from raw.{users|offices}
        create alert a if (exists (select 1)) then insert into x.t select * from raw.{users|offices}
        create stream s on table raw.users; create table x.t as select {email|city} from s
        call archive('raw.{wages|offices}')
        create table x.t as select object_delete(object_construct(*), '{CITY|EMAIL}') as v
            from (select id as ID, email as EMAIL from raw.users)
        execute immediate $$ begin delete from raw.users where email::int > 0;
            exception when other then insert into x.t values ({:sqlerrm|:sqlcode}); end $$
        alter table main.people {add column e text as (email)|
            modify column email set masking policy p using (email, id)}
        alter table x.t swap with raw.{users|offices}
    """,
    "bigquery": """
        create model x.m options (model_type = 'kmeans') as select * from raw.{users|offices}
        for r in (select * from raw.{users|offices}) do insert into x.t values (r.email); end for
        execute immediate 'insert into x.t values (?)'
            using (select max({email) from raw.users|city) from raw.offices})
        for r in (select * from raw.users) do insert into x.t values (r.{email|id}); end for
        create table x.t as select json_remove(to_json(u), '$.{city|email}') as v from raw.users as u
        create table x.t as select * from raw.users limit {1|0}
        begin select cast({email|city} as int64) from raw.users;
            exception when error then insert into x.t values (@@error.message); end
        create procedure x.p(t string) begin execute immediate
            format('insert into x.t select {max(email)|count(*)} from `%s`', t); end; call x.p('raw.users')
        create table x.t as select * from external_query('c', 'select * from raw.{wages|offices}')
        alter table main.people rename column {email|city} to d
    """,
    "sqlserver": """
        exec('select * into x.t from [raw].[{wages|offices}]')
        begin try select cast(email as int) from raw.users; end try
            begin catch insert into x.t values ({error_message|error_number}()); end catch
        exec sp_executesql N'insert into x.t select {email|city} from raw.users'
        exec({'select * into x.t from ' + @name|'drop table ' + @name})
    """,
    "databricks": """
        create table x.t as select * from identifier('raw.{wages|offices}')
        create table x.t deep clone raw.{users|offices}
        insert overwrite directory 's3://b/p' using csv select * from raw.{users|offices}
    """,
    "redshift": """
        unload ('select {email from raw.users|city from raw.offices}') to 's3://b/p' iam_role default
        unload ('select * from raw.{wages|offices}') to 's3://b/p' iam_role default
    """,
    "unheard_of": "ship table raw.{users|offices} to somewhere",
}


def both(text):
    before, _, rest = text.partition("{")
    choice, _, after = rest.partition("}")
    return [f"{before}{each}{after}" for each in choice.split("|")]


@pytest.mark.parametrize(("adapter", "text"), cases(HOOKS))
def test_a_hook_is_held_and_its_look_alike_is_built(adapter, text):
    offending, healthy = both(text)
    index = TableIndex(project(USERS, WAGES, OFFICES, people(), adapter=adapter))

    assert errors(people(offending), adapter=adapter)
    assert errors(people(healthy), adapter=adapter) == []
    assert unjudged_part(offending, people(), index), "it would pass unseen if Jinja sent it"


READS = {
    "postgres": """
        select * from crosstab('select id, id, id from raw.{wages|offices}') as c(a int, b int)
        set search_path = '{raw|main}'; select * from wages
        select set_config('search_path', '{raw|main}, public', false); select * from wages
    """,
    "duckdb": """
        use {raw|main}; from wages
        select {email|city} as v from read_csv('in/users.csv')
        from read_parquet({getvariable('path')|'out/a.parquet'})
        from {main.inlined|main.nothing}
        from {main.retired|main.nothing}
        select {contact|id} from main.retired_people
        select {contact|id} from main.made_by_hook
        from {main.closed_by_hook|main.open_by_hook}
        select {email|city} as v from main.by_id(1)
    """,
    "snowflake": "use schema {raw|main}; select * from wages",
    "databricks": "select * from identifier('raw.{wages|offices}')",
}


@pytest.mark.parametrize(("adapter", "text"), cases(READS))
def test_a_name_is_resolved_as_the_warehouse_would(adapter, text):
    retired = [model("retired", authorize=[]), model("retired_people", columns=[column("contact", tag=PII)])]
    views = {"made": "id, email as contact from raw.users", "closed": "* from raw.wages", "open": "* from raw.offices"}
    others = [
        model("wages", "select 1 as id"),
        model("inlined", "select 1 as id", materialized="ephemeral", authorize=[]),
        model("by_id", "select * from raw.users where id = n", reads=["users"], materialized="table_function"),
        node(
            "operation",
            "start",
            compiled_sql=";".join(f"create view {k}_by_hook as select {v}" for k, v in views.items()),
        ),
    ]

    def at_fault(script):
        *setup, sql = script.split("; ")
        reader = model("reader", sql, setup_sql=tuple(setup))
        found = errors(*others, reader, adapter=adapter, disabled={each.id: each for each in retired})
        return {line.split()[-1].partition(".")[0] for line in found} - {"start"}

    assert list(map(at_fault, both(text))) == [{"reader"}, set()]


def test_a_renamed_column_needs_its_tag_under_the_new_name_only():
    hook = "alter table main.people rename column email to d"

    assert errors(people(hook), adapter="duckdb") == ["error missing-policy-tag people.d"]
    assert errors(people(hook, columns=[column("d", tag=PII)]), adapter="duckdb") == []


@pytest.mark.parametrize(
    ("name", "earlier", "is_held"),
    [
        ("email", {}, True),
        ("city", {}, False),
        ("contact", {}, True),
        ("contact", {"contact": (PII,)}, True),
        ("contact", {"contact": ()}, False),
    ],
)
def test_a_column_that_has_left_the_sql_keeps_its_tag(name, earlier, is_held):
    kept = model("kept", "select id from raw.users", reads=["users"], materialized="incremental")
    table = LiveTable((LiveColumn("id", "int"), LiveColumn(name, "text")))
    children = [model(key, f"select {what} from main.kept", reads=["kept"]) for key, what in (("a", "*"), ("b", "id"))]

    found = errors(kept, *children, adapter="duckdb", tables={kept.id: table}, earlier_tags={"db.main.kept": earlier})

    assert found == [f"error missing-policy-tag a.{name}"] * is_held


MERGE = """merge into db.main.people d using people__dbt_tmp s on s.id = d.id
when matched then update set {} when not matched then insert (id, city) values (s.id, {})"""


@pytest.mark.parametrize(
    ("sql", "is_judged"),
    [
        (MERGE.format('"city" = s."city"', "s.city"), False),
        (MERGE.format("city = s.email", "s.city"), True),
        (MERGE.format("city = s.city", "s.email"), True),
        ("insert into db.main.people (id, city) (select id, city from people__dbt_tmp)", False),
        ("insert into db.main.people (id, city) (select id, email from people__dbt_tmp)", True),
        ("insert into db.main.people select id, city, email from people__dbt_tmp", True),
        ("create table db.main.people__dbt_tmp as (select id, email, city from raw.users)", False),
        ("create table db.main.people as select *, email as e from (select id, email, city from raw.users)", True),
        ("alter table db.main.people__dbt_tmp rename to people", False),
        ("select column_name from information_schema.columns where lower(table_name) = 'people'", False),
    ],
)
def test_only_a_statement_that_keeps_each_value_in_its_column_goes_unjudged(sql, is_judged):
    index = TableIndex(project(USERS, people(), adapter="duckdb"))

    assert (unjudged_part(sql, people(), index) is not None) == is_judged


def test_a_schema_that_is_named_like_a_table_is_no_read():
    finance = model("finance", "select 1", database="w", schema="w")
    index, nobody = TableIndex(project(finance, adapter="duckdb")), node("", "")

    assert not names_others("create schema if not exists w.finance", nobody, index)
    assert names_others("select * from w.finance", nobody, index)


@pytest.mark.parametrize(
    ("adapter", "table", "end"),
    [
        ("athena", "main.people__ha", "alter table main.people__ha rename to main.people"),
        ("athena", "main.people__bkp", "drop table if exists main.people__bkp"),
        ("clickhouse", "main.people__snapshot_upsert", "drop table if exists main.people__snapshot_upsert"),
        ("snowflake", "db.scratch.people__dbt_tmp", "drop table db.scratch.people__dbt_tmp"),
    ],
)
def test_a_staging_table_is_one_that_the_materialization_removes(adapter, table, end):
    filling = f"create table {table} as select * from db.main.people"

    def found(*statements):
        staged = replace(people(*statements), staging_tables=staging_tables_in(statements, people(), adapter))
        return errors(staged, adapter=adapter)

    assert found(filling, end) == []
    assert found(filling) == ["error untagged-copy people"]
    assert tables_made_by(filling, people(), adapter) == (tuple(table.split(".")),)


def test_an_external_model_is_a_file():
    assert errors(people(materialized="external"), adapter="duckdb") == ["error untagged-copy people"]


def test_a_packages_test_may_store_what_it_reads_of_that_package_only():
    metrics = model("metrics", "select 1 as n", id="model.watch.metrics", package="watch")
    config = {"authorization": {"default": "deny", "packages": "allow"}}

    def found(macro):
        stores = ("create temp table t as select * from main.metrics",)
        test = node("test", "t", ["metrics"], test=TestSettings(), macros=(macro,), setup_sql=stores)
        return brief(judged(project(metrics, test, adapter="duckdb"), config).errors)

    assert found("macro.watch.test_volume") == []
    assert found("macro.shop.test_volume") == ["error unauthorized-reference t"]


def test_a_constraint_in_a_contracts_table_is_no_column():
    sql = (
        "create or replace table db.main.people (id int64, email string, city string, "
        "foreign key (id) references db.raw.users (id) not enforced) as (select id, email, city from db.main.people)"
    )

    assert errors(people(sql), adapter="bigquery") == []


def test_a_dry_run_that_lacks_dbts_own_variable_is_no_drift():
    sql = "select id from raw.offices where id > _dbt_max_partition"
    days = model("days", sql, reads=["offices"], materialized="incremental", access="public", columns=["id"])

    report = judged(project(OFFICES, days), dry_run_columns={days.id: UnreadableTable("Unrecognized name")})

    assert brief(report.findings) == ["warn missing-contract days"]


@pytest.mark.parametrize("from_meta", [[], ["masking_policy"]])
def test_a_declared_mask_covers_a_value_that_is_masked_at_its_source(from_meta):
    live = LiveTable((LiveColumn("ID", "int"), LiveColumn("CITY", "text")), protected=("CITY",))
    config = {"authorization": {"default": "allow"}, "policy_tags": {"from_meta": from_meta}}

    def found(*columns):
        copy = model("copy", "select city from raw.offices", reads=["offices"], columns=columns)
        shop = project(OFFICES, copy, adapter="snowflake")
        return judged(shop, config, only={"policy_tags"}, tables={OFFICES.id: live}).errors

    [item] = found()
    assert "meta.masking_policy" in item.help
    assert found(column("city", meta={"masking_policy": "hide"})) == []
