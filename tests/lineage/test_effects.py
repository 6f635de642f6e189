"""What a statement writes, whether it only reads, and what it runs as text."""

import pytest

from gov_assets.lineage.trace import trace
from gov_assets.sql.writing import only_reads, text_run, writes_of
from tests.support.factories import model, node, project, source


@pytest.mark.parametrize(
    ("dialect", "sql", "written"),
    [
        ("duckdb", "CREATE OR REPLACE TABLE a.b AS SELECT 1", ["a.b"]),
        (
            "duckdb",
            "create table if not exists snapshot (id int); insert or replace into log values (1)",
            ["snapshot", "log"],
        ),
        ("duckdb", "drop table if exists a, b.c; truncate d", ["a", "b.c", "d"]),
        ("duckdb", "alter table a.b rename to c", ["a.b", "a.c"]),
        ("duckdb", "copy a.b from 'x.csv'; copy a.c to 'x.csv'", ["a.b"]),
        ("duckdb", "drop schema prod cascade; create schema other; create index i on a.b (c)", ["prod.*"]),
        ("postgres", "with gone as (delete from a.b returning *) select * into c from gone", ["a.b", "c"]),
        ("postgres", "do $$ begin update a.b set c = 1; end $$", ["a.b"]),
        ("postgres", "grant insert, update on a.b to c; select truncate(1.5), 'drop table x' from a for update", []),
        (
            "bigquery",
            "merge `p-1.a.b` t using c on false when matched then update set x = 1 when not matched then insert row",
            ["p-1.a.b"],
        ),
        (
            "bigquery",
            "if true then delete a.b where true; end if; execute immediate 'truncate table c.d'",
            ["a.b", "c.d"],
        ),
        ("snowflake", "create transient table a.b clone c; copy into d from @stage", ["a.b", "d"]),
    ],
)
def test_the_tables_that_a_statement_writes(dialect, sql, written):
    assert [".".join(part.text for part in write.table.parts) for write in writes_of(sql, dialect)] == written


@pytest.mark.parametrize(
    ("sql", "is_harmless"),
    [
        ("/* insert */ with a as (select 'delete from x') select * from a;", True),
        ("describe a.b; show tables; pragma table_info('a')", True),
        ("begin; set threads = 1; commit", True),
        ("select 1; delete from a", False),
        ("with a as (insert into b values (1) returning *) select * from a", False),
        ("explain analyze insert into a values (1)", False),
        ("select nextval('s')", False),
        ("select 1 into a", False),
        ("call anything()", False),
        ("copy (select 1) to 'x.csv'", False),
        ("attach 'other.duckdb'", False),
        ("vacuum", False),
    ],
)
def test_only_what_certainly_changes_nothing_counts_as_reading(sql, is_harmless):
    assert only_reads(sql, "duckdb") == is_harmless


@pytest.mark.parametrize(
    ("dialect", "sql", "is_computed"),
    [
        ("duckdb", "from query_table(getvariable('t'))", True),
        ("duckdb", "from a join query('select * from ' || getvariable('t')) on true", True),
        ("duckdb", "from query_table(['a', 'b' || 'c'], true)", False),
        ("duckdb", "select query(1), execute from a", False),
        ("bigquery", "execute immediate format('select * from %s', name)", True),
        ("bigquery", "execute immediate 'drop table ' || name", False),
        ("bigquery", "execute immediate 'select ?' using 1", False),
        ("snowflake", "select * from identifier($t)", True),
        ("snowflake", "select identifier($c) from a, table(flatten(b))", False),
        ("postgres", "do $$ begin execute 'insert into a select * from ' || t; end $$", True),
        ("postgres", "create trigger t after insert on a for each row execute function f()", False),
    ],
)
def test_a_name_that_is_computed_in_sql_is_noticed(dialect, sql, is_computed):
    assert text_run(sql, dialect).is_computed == is_computed


@pytest.mark.parametrize(
    ("code", "is_read"),
    [
        ('session.sql(f"select * from {SCHEMA}.salaries")', True),
        ('session.sql("select * from %s.salaries" % schema)', True),
        ('name = "salaries"\nsession.sql(f"select * from hr.{name}")', True),
        ('for name in ["salaries"]:\n    session.table(".".join(["hr", name]))', True),
        ('dbt.ref("other")["salaries"]', False),
        ('session.sql("select 1").rename(columns={"a": "salaries"})', False),
    ],
)
def test_a_python_model_is_searched_for_names_that_are_put_together(code, is_read):
    shop = project(source("salaries", schema="hr"), model("m", code, language="python"), adapter="duckdb")

    assert bool(trace(shop, {"model.shop.m"}).hidden_reads) == is_read


@pytest.mark.parametrize(
    ("setup", "sql", "is_stored"),
    [
        ((), "select count(*) from hr.salaries; insert into log values (1)", False),
        ((), "delete from log where n in (select n from hr.salaries)", False),
        ((), "insert into log select count(*) from hr.salaries", True),
        ((), "copy hr.salaries to 'x.csv'", True),
        ((), "execute 'create table x as ' || 'select * from hr.salaries'", True),
        (("select max(n) from hr.salaries",), "insert into log values (7)", True),
    ],
)
def test_whether_a_hook_stores_what_it_reads(setup, sql, is_stored):
    hook = node("operation", "hook", compiled_sql=sql, setup_sql=setup)

    traced = trace(project(source("salaries", schema="hr"), hook, adapter="duckdb"), {hook.id}).of(hook.id)

    assert (len(traced.hidden_reads), bool(traced.stored_reads)) == (1, is_stored)


def test_the_view_that_points_at_a_models_latest_version_is_that_model():
    latest = model("orders", "select 1", id="model.shop.orders.v2", alias="orders_v2", version="2", latest_version="2")
    shop = project(latest, model("m", "select * from main.orders"), adapter="duckdb")

    assert [read.target for read in trace(shop, {"model.shop.m"}).hidden_reads["model.shop.m"]] == [latest.id]
