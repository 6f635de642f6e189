import pytest
from msgspec.structs import replace

from gov_assets.lineage.result import FieldRef, HiddenRead
from gov_assets.lineage.trace import trace
from gov_assets.model.project import Relation
from tests.support.factories import model, node, project, source

REVENUE, READER = "model.shop.revenue", "model.shop.reader"


def revenue(**fields):
    return model("revenue", "select 1 as amount", **({"database": "acme-prod", "schema": "finance"} | fields))


def hidden(*others, adapter="bigquery", sql="select 1", kind="model", target=None, **fields):
    reader = node(kind, "reader", compiled_sql=sql, **({"database": "acme-prod", "materialized": "table"} | fields))
    shop = project(target or revenue(), reader, *others, adapter=adapter)
    return [(read.target, read.how) for read in trace(shop, {reader.id}).hidden_reads.get(reader.id, ())]


@pytest.mark.parametrize(
    ("adapter", "sql"),
    [
        ("bigquery", "select * from `acme-prod`.`finance`.`revenue`"),
        ("bigquery", "select * from `acme-prod.finance.revenue`"),
        ("bigquery", "select * from `acme-prod.finance`.revenue"),
        ("bigquery", "select * from `acme-prod:finance.revenue`"),
        ("bigquery", "select * from acme-prod.finance.revenue"),
        ("bigquery", "select * from finance . revenue"),
        ("bigquery", "select * from FINANCE.Revenue"),
        ("bigquery", "select * from `finance.revenue$20240101`"),
        ("bigquery", "select * from finance.revenue for system_time as of current_timestamp()"),
        ("bigquery", "select 1 from x.y where id in (select amount from finance.revenue)"),
        ("bigquery", "select 1 from x.y join x.z on exists (select 1 from finance.revenue)"),
        ("bigquery", "with unused as (select * from finance.revenue) select 1"),
        ("bigquery", "with revenue as (select 1) select * from finance.revenue"),
        ("bigquery", "select * from finance.revenue as finance"),
        ("bigquery", "select * from (select * from finance.revenue) a join x.y finance on true"),
        ("bigquery", "with a as (select * from finance.revenue) select * from a as finance"),
        ("bigquery", "select * from lib.f(table finance.revenue)"),
        ("bigquery", "select * from ml.predict(model lib.m, table finance.revenue)"),
        ("bigquery", "from x.y |> join finance.revenue using (id) |> drop id"),
        ("bigquery", "\ufeffselect *\r\nfrom finance.revenue;\r\n-- the end"),
        ("duckdb", 'select * from "acme-prod"."FINANCE"."Revenue"'),
        ("duckdb", "from Finance.Revenue"),
        ("duckdb", "select * from revenue"),
        ("duckdb", "with revenue as (select * from revenue) select * from revenue"),
        ("duckdb", "with a as (select * from revenue), revenue as (select 1) select * from a"),
        ("duckdb", "select * from (with revenue as (select 1) select * from revenue), revenue"),
        ("duckdb", "select * from query_table('finance.revenue')"),
        ("duckdb", "select * from query('select * from finance.revenue')"),
        ("duckdb", "pivot finance.revenue on amount"),
        ("postgres", "select * from FINANCE.REVENUE"),
        ("postgres", 'select * from only "finance"."revenue"'),
        ("snowflake", "select * from Finance.revenue"),
        ("snowflake", 'select * from "FINANCE"."REVENUE"'),
        ("snowflake", "select * from identifier('finance.revenue')"),
        ("snowflake", "select * from table('finance.revenue')"),
        ("an_unknown_adapter", "select * from finance.revenue"),
    ],
)
def test_a_literal_name_is_a_read(adapter, sql):
    assert hidden(adapter=adapter, sql=sql) == [(REVENUE, "sql")]


@pytest.mark.parametrize(
    ("adapter", "sql"),
    [
        ("bigquery", "select 1 -- from finance.revenue\n/* from finance.revenue */ # from finance.revenue"),
        ("bigquery", "select 'from finance.revenue' as a, \"finance.revenue\" as b, '''\nfinance.revenue''' as c"),
        ("bigquery", "select finance.revenue from x.y as finance"),
        ("bigquery", "select r from x.y as finance, finance.revenue as r"),
        ("bigquery", "select (select max(r) from finance.revenue r) as m from x.y as finance"),
        ("bigquery", "select finance.revenue(1) as a from finance.revenue(2)"),
        ("bigquery", "select * from other.revenue, `other.finance.revenue`, finance.revenue_2"),
        ("bigquery", "select * from `finance.cost*`, `other.rev*`"),
        ("bigquery", "select * from finance.INFORMATION_SCHEMA.COLUMNS where table_name = 'revenue'"),
        ("bigquery", "select * from `acme-prod.main.reader`"),
        ("bigquery", "selec 1 -- from finance.revenue\n , 'finance.revenue', revenue from x.y"),
        ("duckdb", "with Revenue as (select 1) select * from (select * from REVENUE)"),
        ("duckdb", "with recursive revenue as (select 1 union all select * from revenue) select * from revenue"),
        ("duckdb", "select 1 as revenue from x.y revenue"),
        ("duckdb", "with revenue as (selec 1 frm x) select $$ from finance.revenue $$ from revenue"),
        ("postgres", 'select * from finance."Revenue"'),
        ("snowflake", 'select * from finance."revenue"'),
    ],
)
def test_a_look_alike_is_no_read(adapter, sql):
    assert hidden(adapter=adapter, sql=sql) == []


@pytest.mark.parametrize(
    "sql",
    [
        "insert into audit.copy select * from finance.revenue",
        "merge main.reader t using finance.revenue s on false when not matched then insert row",
        "update main.reader set a = r.amount from finance.revenue r where true",
        "update main.reader set a = (select max(amount) from finance.revenue) where true",
        "delete from main.reader where a in (select amount from finance.revenue)",
        "create table audit.copy as select * from finance.revenue",
        "create table audit.copy clone finance.revenue",
        "create view audit.v as select * from finance.revenue",
        "drop table if exists x.y; select 1; select * from finance.revenue;",
        "declare n default (select count(*) from finance.revenue)",
        "begin insert into x.y select * from finance.revenue; end",
        "export data options (uri = 'gs://b/*') as select * from finance.revenue",
        "execute immediate 'select * from finance.revenue'",
        "if true then insert into x.y select * from `acme-prod`.finance.revenue; end if",
    ],
)
def test_a_hook_reads(sql):
    assert hidden(hook_sql=(sql,)) == [(REVENUE, "hook")]


@pytest.mark.parametrize(
    "sql",
    [
        "grant `roles/bigquery.dataViewer` on table finance.revenue to 'user:a@example.com'",
        "insert into finance.revenue (amount) values (1)",
        "insert into audit.log values ('finance.revenue')",
        "delete from main.reader where true",
        "alter table finance.revenue set options (description = 'x')",
        "drop table finance.revenue",
        "create temp table revenue as select 1 as a; select * from revenue",
        "",
    ],
)
def test_a_hook_that_only_names_a_table_does_not_read_it(sql):
    assert hidden(hook_sql=(sql,)) == []


@pytest.mark.parametrize(
    ("template", "is_read"),
    [
        ("{{ copy_from('finance.revenue') }}", True),
        ('{% do run_query("select * from finance.revenue") %}', True),
        ("insert into {{ this }} select * from {{ var('schema') }}.revenue", True),
        ("{{ copy_from(target.schema ~ '.revenue') }}", True),
        ("{# finance.revenue #} {{ log_run(this) }}", False),
    ],
)
def test_a_hook_that_was_not_rendered_is_searched(template, is_read):
    assert hidden(opaque_hooks=(template,)) == [(REVENUE, "hook")] * is_read


@pytest.mark.parametrize(
    "sql",
    [
        "selec * frm `acme-prod.finance.revenue`",
        "selec * frm acme-prod.finance.revenue (",
        "selec finance.revenue.amount frm x",
        "selec * from a, revenue where",
        "select " + "(" * 600 + "select 1 from finance.revenue" + ")" * 600,
    ],
    ids=range(5),
)
def test_sql_that_does_not_parse_is_searched(sql):
    assert hidden(sql=sql) == [(REVENUE, "unparsed")]


@pytest.mark.parametrize("name", ["`acme-prod.finance.rev*`", "`finance.*`", "finance.revenue*"])
def test_a_wildcard_reads_what_it_covers(name):
    assert hidden(sql=f"select * from {name}") == [(REVENUE, "wildcard")]


def test_a_shard_is_a_read_of_its_wildcard_source():
    events = source("events", alias="events_*", database="acme-prod")
    assert hidden(events, sql="select * from raw.events_20240101") == [(events.id, "sql")]
    assert hidden(events, sql="select * from `raw.events_*`", reads=["events"]) == []


def test_python_reads_through_strings_and_not_through_imports():
    code = '"""Like finance.revenue."""\nimport finance.revenue\nfrom finance import revenue\n# finance.revenue\n'
    assert hidden(sql=code, language="python") == []
    assert hidden(sql=code + 'session.table("finance.revenue")', language="python") == [(REVENUE, "unparsed")]


def test_the_other_branch_of_an_incremental_model_reads():
    assert hidden(branch_sql=("select 1 union all select amount from finance.revenue",)) == [(REVENUE, "sql")]


@pytest.mark.parametrize("kind", ["test", "analysis", "operation", "snapshot"])
def test_any_node_with_sql_reads(kind):
    assert hidden(kind=kind, sql="select * from finance.revenue") == [(REVENUE, "sql")]
    assert hidden(kind=kind, sql="select * from finance.revenue", reads=["revenue"]) == []


def test_the_alias_is_the_tables_name():
    assert hidden(target=revenue(alias="takings"), sql="select * from finance.takings") == [(REVENUE, "sql")]
    assert hidden(target=revenue(alias="takings"), sql="select * from finance.revenue") == []


def test_a_quoted_relation_keeps_its_case():
    quoted = revenue(alias="Revenue", relation_name='"acme-prod"."finance"."Revenue"')
    assert hidden(target=quoted, adapter="postgres", sql='select * from finance."Revenue"') == [(REVENUE, "sql")]
    assert hidden(target=quoted, adapter="postgres", sql="select * from finance.Revenue") == []


def test_the_deferred_relation_is_the_same_node():
    deferred = revenue(deferred_relation=Relation("live", "finance", "revenue"))
    assert hidden(target=deferred, sql="select * from live.finance.revenue") == [(REVENUE, "sql")]
    assert hidden(target=deferred, sql="select * from live.finance.revenue", reads=["revenue"]) == []


def test_a_parent_does_not_cover_its_namesake_in_another_schema():
    namesake = source("mine", alias="revenue", database="acme-prod")
    assert hidden(namesake, sql="select * from raw.revenue, finance.revenue", reads=["mine"]) == [(REVENUE, "sql")]


@pytest.mark.parametrize("alias", ["revenue", "rev*"])
def test_a_source_on_a_models_table_is_the_only_hidden_reader(alias):
    twin = source("twin", database="acme-prod", schema="finance", alias=alias)
    reader = model("reader", f"select amount as a from `acme-prod.finance.{alias}`", reads=["twin"])
    lineage = trace(project(revenue(), twin, reader), {READER, twin.id})
    assert lineage.hidden_reads == {twin.id: (HiddenRead(REVENUE, "source", f"acme-prod.finance.{alias}"),)}
    assert lineage.copies(READER) == {"a": FieldRef(twin.id, "amount")}
    assert lineage.copies(twin.id) == {"amount": FieldRef(REVENUE, "amount")}


def test_a_literal_name_of_a_model_that_is_also_a_source_is_one_read():
    twin = source("twin", database="acme-prod", schema="finance", alias="revenue")
    assert hidden(twin, sql="select * from finance.revenue") == [(REVENUE, "sql")]


def test_the_scope_grows_by_what_is_read_and_its_ancestors():
    users, unrelated = source("users"), source("unrelated")
    shop = project(users, unrelated, replace(revenue(), parents=(users.id,)), model("reader", "from finance.revenue"))
    lineage = trace(shop, {READER})
    assert set(lineage.scope) == {READER, REVENUE, users.id}
    assert lineage.hidden_reads[READER] == (HiddenRead(REVENUE, "sql", "finance.revenue"),)
