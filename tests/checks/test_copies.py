"""`untagged-copy`, in memory. tests/gate/test_copies.py looks in the warehouse."""

import pytest
from msgspec.structs import replace

from gov_assets.model.finding import Withheld
from gov_assets.model.project import Fetched, TestSettings
from tests.support.factories import PII, column, model, node, project, source
from tests.support.judging import brief, judged

USERS = source("users", columns=[column("id", "int64"), column("email", "string", PII)])
ARCHIVE = source("archive", columns=["id", column("email", tag=PII), "note"])
TAGGED = {"reads": ["users"], "columns": ["id", column("email", tag=PII)]}


def found(*nodes, adapter="bigquery"):
    return judged(project(USERS, ARCHIVE, *nodes, adapter=adapter), only={"policy_tags"}).findings


def hooked(*hooks, **fields):
    return model("out", "select id, email from raw.users", hook_sql=hooks, **TAGGED, **fields)


COPYING = [
    ("bigquery", "create table x.backup as select * from main.out"),
    ("bigquery", "create table x.backup clone main.out"),
    ("bigquery", "create snapshot table x.backup clone raw.users"),
    ("bigquery", "insert into x.log select id, md5(email) from main.out"),
    ("bigquery", "update x.log l set note = o.email from main.out o where o.id = l.id"),
    ("bigquery", "merge x.log l using main.out o on o.id = l.id when not matched then insert (a) values (o.email)"),
    ("bigquery", "create temp table t as select email from main.out; create table x.backup as select * from t"),
    ("bigquery", "declare v string default (select max(email) from main.out); insert into x.log values (v)"),
    ("bigquery", "execute immediate 'create table x.backup as select email from main.out'"),
    ("bigquery", "export data options (uri = 'gs://b/*.csv', format = 'CSV') as select email from main.out"),
    ("bigquery", "insert into raw.archive (id, note) select id, email from main.out"),
    ("bigquery", "insert into raw.archive select id, 'a' as note, email from main.out"),
    ("bigquery", "create or replace table raw.archive as select id, email from main.out"),
    ("duckdb", "alter table main.out rename to kept"),
    ("duckdb", "insert into x.log select 1 on conflict (id) do update set n = (select max(email) from main.out)"),
    ("duckdb", "set variable v = (select max(email) from main.out); insert into x.log select getvariable('v')"),
    ("snowflake", "set v = (select max(email) from main.out); insert into x.log select $v"),
    ("duckdb", "copy main.out to 'people.csv'"),
    ("duckdb", "create view v as select email from main.out; create table backup as from v"),
    ("postgres", "select email into backup from main.out"),
    ("postgres", "create materialized view backup as select email from main.out"),
    ("snowflake", "copy into @stage from (select email from main.out)"),
]
HEALTHY = [
    ("bigquery", "create table x.backup as select * except (email) from main.out"),
    ("bigquery", "insert into x.log select count(email), current_date() from main.out where email like 'a%'"),
    ("bigquery", "create temp table t as select * from main.out"),
    ("bigquery", "create or replace view x.latest as select * from main.out"),
    ("bigquery", "create table x.empty like main.out"),
    ("bigquery", "delete from x.log where email in (select email from main.out)"),
    ("bigquery", "insert into raw.archive (id, email) select id, lower(email) from main.out"),
    ("bigquery", "insert into raw.archive select id, email, 'a' as note from main.out"),
    ("bigquery", "export data options (uri = 'gs://b/*.csv', format = 'CSV') as select id from main.out"),
    ("duckdb", "copy (select id from main.out) to 'ids.csv'"),
    ("duckdb", "copy x.log from 'log.csv'"),
    ("duckdb", "insert into x.log select id from main.out on conflict (id) do update set n = 1"),
]


@pytest.mark.parametrize(("adapter", "sql"), COPYING)
def test_a_hook_that_copies_a_tagged_value_is_an_error(adapter, sql):
    in_project_hook = node("operation", "end", compiled_sql=sql)

    assert brief(found(hooked(sql), adapter=adapter)) == ["error untagged-copy out"]
    assert brief(found(hooked(), in_project_hook, adapter=adapter)) == ["error untagged-copy end"]


@pytest.mark.parametrize(("adapter", "sql"), HEALTHY)
def test_a_hook_that_keeps_tagged_values_out_or_tagged_passes(adapter, sql):
    assert found(hooked(sql), node("operation", "end", compiled_sql=sql), adapter=adapter) == ()


def test_the_message_names_the_column_and_the_place():
    [item] = found(hooked("create table x.backup as select * from main.out"))

    assert "would put out.email (" in item.message
    assert item.related == "x.backup"


@pytest.mark.parametrize(
    ("sql", "settings", "is_withheld"),
    [
        ("select email as unique_field, count(*) as n from raw.users group by 1", {}, True),
        ("select * from raw.users where id is null", {}, True),
        ("select upper(email) from raw.users", {}, True),
        ("selec email frm raw.users", {}, True),
        ("select id from raw.users where email is null", {}, False),
        ("select email from raw.users", {"stores_as_view": True}, False),
        ("select email from raw.users", {"stores_failures": False}, False),
    ],
)
def test_failing_rows_with_a_tagged_value_are_withheld(sql, settings, is_withheld):
    test = node("test", "t", ["users"], compiled_sql=sql, test=TestSettings(**{"stores_failures": True} | settings))

    findings = [(type(item), item.code, item.severity) for item in found(test, adapter="duckdb")]

    assert findings == [(Withheld, "untagged-copy", "warn")] * is_withheld


ASKED = Fetched("select id, email from raw.users", ("id", "email"), (("7001",), ("Ann.Lee@example.com",)))


def pasting(sql, **fields):
    code = "select 1 as first_id, 'run 42' as run, 'total' as kind, '{{ jinja }}' as contact, '' as domain, '' as c"
    return model("out", sql, reads=["users"], raw_sql=code, fetched=(ASKED,), **fields)


@pytest.mark.parametrize(
    "sql",
    [
        "select 'Ann.Lee@example.com' as contact",
        "select * from unnest(['ANN.LEE@EXAMPLE.COM']) as contact",
        "select 'mailto:ann.lee@example.com' as contact",
        "select 'ann.lee' as contact",
        "select 'moc.elpmaxe@eeL.nnA' as contact",
        "select '0cc175b9c0f1b6a831c399e269772661' as contact",
        "select countif(email = 'Ann.Lee@example.com') as `Ann.Lee@example.com` from raw.users",
        "select sum(id) as n_annleeexamplecom from raw.users",
        "select * from (select id, email from raw.users) pivot (count(id) for email in ('Ann.Lee@example.com'))",
        "select struct(1 as ann_lee_example_com) as counts",
    ],
)
def test_a_fetched_value_in_the_result_is_found_and_never_shown(sql):
    findings = found(pasting(sql))

    assert {item.code for item in findings} == {"untagged-copy"}
    assert "lee" not in repr(findings).lower()


@pytest.mark.parametrize(
    "healthy",
    [
        pasting("select id, 'run 42' as run, 'total' as kind from raw.users where email > 'Ann.Lee@example.com'"),
        pasting("select 7001 as first_id"),
        pasting("select 'Ann.Lee@example.com' as contact", columns=[column("contact", tag=PII)]),
        pasting("select 'example.com' as domain", columns=[column("domain", meta={"declassified": "No person."})]),
    ],
)
def test_a_watermark_an_untagged_value_and_a_tagged_column_pass(healthy):
    assert found(healthy) == ()


def test_a_fetched_value_is_found_in_a_hook_and_in_the_definition_of_a_view():
    logging = pasting("select 1 as id", hook_sql=("insert into x.log values ('Ann.Lee@example.com')",))
    view = pasting("select 'Ann.Lee@example.com' as c", materialized="view", columns=[column("c", tag=PII)])

    assert brief(found(logging)) == ["error untagged-copy out"]
    assert brief(found(view)) == ["error untagged-copy out.c"]


def test_a_name_is_concealed_in_every_check_and_only_if_it_is_a_tagged_value():
    sql = "select max(email) as `Ann.Lee@example.com`, 1 as n_7001 from raw.users"
    asked = replace(ASKED, columns=(("n_7001",), ASKED.columns[1]))
    pivoted = replace(pasting(sql, contracted=True, columns=["id"]), fetched=(asked,))
    below = model("a_child", "select * from main.out", reads=["out"])

    report = judged(project(USERS, pivoted, below))

    assert "lee" not in repr(report).lower()
    assert {item.column for item in report.findings if item.code == "contract-drift"} > {"id", "n_7001"}


def test_sql_that_does_not_parse_at_a_fetched_value_does_not_show_it():
    [item] = found(pasting("select 1 as a 'Ann.Lee@example.com' from raw.users"))

    assert (item.code, "Lee" in item.message) == ("unresolved-lineage", False)


def test_a_query_whose_answer_was_not_seen_is_named_as_not_evaluated():
    asking = model("out", "select 1 as id", reads=["users"], setup_sql=(ASKED.sql,))

    assert "values that Jinja fetched" in {item.what for item in judged(project(USERS, asking)).skipped}


@pytest.mark.parametrize(
    ("updated_at", "expected"), [("id", []), ("cast(EMAIL as date)", ["changed", "since", "until", "version"])]
)
def test_a_snapshots_own_columns_hold_its_updated_at(updated_at, expected):
    added = {"snapshot_columns": ("version", "changed", "since", "until", "gone"), "snapshot_time": updated_at}
    snapshot = node(
        "snapshot", "out", compiled_sql="select * from raw.users", persists_column_docs=True, **TAGGED, **added
    )

    assert brief(found(snapshot)) == [f"error missing-policy-tag out.{name}" for name in expected]


@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        ("set t = 'raw.users'", ["error missing-policy-tag out.email"]),
        ("set (n, T) = (1, 'raw.users')", ["error missing-policy-tag out.email"]),
        ("set t = 'raw.users'; set t = 'x.other'", []),
        ("set t = 'x.other'; set t = (select max(name) from x.names)", ["error unresolved-lineage out"]),
        ("select 1", ["error unresolved-lineage out"]),
    ],
)
def test_a_table_named_by_a_session_variable_is_followed_or_unresolved(setup, expected):
    reader = model("out", "select email from identifier($t)", setup_sql=(setup,))

    assert brief(found(reader, adapter="snowflake")) == expected
