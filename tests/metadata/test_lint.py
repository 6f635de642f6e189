import subprocess

import pytest

from gov_assets.metadata.postgres.lint import lint
from gov_assets.metadata.postgres.migration_files import find_migrations
from gov_assets.model.config import Config, PolicyTagsConfig
from gov_assets.model.errors import GovError
from gov_assets.model.metadata_config import MetadataConfig
from tests.support.factories import PII

TAGS = PolicyTagsConfig(names={"pii": PII})
OK = """'Name %kw_meta_v1%{"mask_policy": "pii"}'"""
TABLE = "create table t (a text);\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*migrations, since=None, **settings):
        for number, sql in enumerate(migrations, 1):
            (tmp_path / f"{number}.sql").write_text(sql)
        return lint([tmp_path], Config(policy_tags=TAGS, metadata=MetadataConfig(**settings)), since)

    return run


def columns(findings):
    return " ".join(f"{item.node}.{item.column}".removeprefix("public.") for item in findings)


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("create table t (a varchar(3)[], b char, c public.citext, d jsonb, e int, f uuid)", "t.a t.b t.c t.d"),
        ("create type e as enum ('x'); create domain d as e[]; create table t (a e, b d)", ""),
        (f'create table "T" ("A" text, a text); comment on column "T".A is {OK}', "T.A"),
        (f"{TABLE} comment on column app.t.a is {OK}", "t.a"),
        (f"{TABLE} comment on column db.public.t.a is $x${OK[1:-1]}$x$", ""),
        (f"{TABLE} comment on column t.a is E'It\\'s\\n{OK[1:]}", ""),
        (f"{TABLE} /* comment on column t.a is {OK} */", "t.a"),
        (f"{TABLE} comment on column t.a is {OK}; comment on column t.a is 'Prose only'", "t.a"),
        (f"{TABLE} begin; comment on column t.a is {OK}; rollback", "t.a"),
        (f"{TABLE} begin; savepoint s; drop table t; rollback to s; alter table t add b text; commit", "t.a t.b"),
        (f"{TABLE} create temp table t (b text); comment on column t.a is {OK}", "t.a"),
        ("begin; set local search_path = app; create table t (a text); commit; create table u (a text)", "app.t.a u.a"),
        ("create schema app create table t (a text)", "app.t.a"),
        ("alter table older add a text, alter b type json, alter c type int", "older.a older.b"),
        (f"{TABLE} drop table t; alter table if exists t add b text; alter table if exists u add b text", "u.b"),
        ("comment on column older.a is 'Prose only'", ""),
        ("create function f() returns void as $$ create table t (a text) $$ language sql", ""),
        ("create view v as select 'x' as a; create foreign table f (a text) server s", ""),
        ("create type r as (a text); create table t of r", "t.a"),
        ("create table t as with c as (select 'x' as a, 1 as n) select c.*, n::text b from c", "t.a t.b"),
        ("select 'x' || 'y' as a, count(*) into t", "t.a"),
        (
            "do $$ begin if true then alter table t add a text; end if; execute 'alter table t add b text'; end $$",
            "t.a t.b",
        ),
        ("\\set ON_ERROR_STOP on\ncreate table ${schema}.t (a text);\ncopy t from stdin;\nit's\n\\.\n", "schema.t.a"),
        pytest.param(f"{TABLE} select 1{' union select 1' * 200}", "t.a", id="deep"),
        ("", ""),
    ],
)
def test_text_columns_without_a_policy_are_found(run, sql, expected):
    findings = run(sql)
    assert columns(findings) == expected
    assert all((item.code, item.severity) == ("missing-column-policy", "error") for item in findings)


@pytest.mark.parametrize(
    ("up", "down"),
    [
        ("-- +goose Up", "-- +goose Down"),
        ("-- +migrate Up", "-- +migrate Down notransaction"),
        ("-- migrate:up", "-- migrate:down"),
        ("# --- !Ups", "# --- !Downs"),
        ("-- Up Migration", "-- Down Migration"),
        ("", "---- create above / drop below ----"),
        ("", "-- //@UNDO"),
    ],
)
def test_down_sections_are_left_out(run, up, down):
    [item] = run(f"{up}\n{TABLE}{down}\ndrop table t;")
    assert (item.column, item.line) == ("a", 2)


def test_a_remark_is_no_down_section(run):
    assert columns(run(f"-- down\n{TABLE}")) == "t.a"


@pytest.mark.parametrize(
    ("ordered", "ignored"),
    [
        ("2_a.up.sql 10_b.up.SQL", "2_a.down.sql notes.md"),
        ("V1__a.sql x/V1_1__2b.sql V1.9__c.sql a/V1.10__d.sql R__views.sql", "U1__a.sql"),
        ("2026-01-09-1200_a/up.sql 2026-01-10-0900_b/up.sql", "2026-01-09-1200_a/down.sql"),
        ("1_a_up.sql 2_scale_down.sql", "1_a_down.sql 1_a.rollback.sql 001.undo.a.sql"),
        ("deploy/users.sql deploy/emails.sql", "revert/users.sql verify/users.sql"),
    ],
)
def test_files_run_in_the_order_of_their_tool(tmp_path, ordered, ignored):
    files = [tmp_path / name for name in f"{ordered} {ignored}".split()]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.touch()
    (tmp_path / "sqitch.plan").write_text("%project=app\nusers 2026-01-01\n@v1 2026-01-02\nemails [users] 2026-01-03")
    expected = files[: len(ordered.split())]
    assert find_migrations([tmp_path]) == expected
    assert find_migrations(sorted(file for file in files if file.suffix != ".md")) == expected


def test_a_finding_points_at_the_line_that_made_the_column_text(run):
    findings = run("-- 日本語の説明\ncreate table t (\n  a int,\n  b text\n);", "\n\nalter table t alter a type text")
    assert [(item.path, item.line, item.column) for item in findings] == [("1.sql", 4, "b"), ("2.sql", 3, "a")]


def test_the_advice_settles_the_finding(run):
    sql = """create table "My T" ("it's" text);"""
    assert not run(sql, run(sql)[0].help.split("`")[1])


@pytest.mark.parametrize(
    ("meta", "problem"),
    [
        ('{"mask_policy": "pii"', "not JSON"),
        ('{"mask_policy": "pii"} and more', "not JSON"),
        ('{"mask_policy": "PII"}', "Did you mean 'pii'?"),
        ('{"mask_policy": ["pii"]}', "no known policy"),
        ('{"mask_policy": "pii", "mask_policy": "none"}', "twice"),
        ('{"maskPolicy": "pii"}', "Did you mean 'mask_policy'?"),
        ('"pii"', "no JSON object"),
        pytest.param("[" * 100_000, "recursion", id="deep"),
    ],
)
def test_an_invalid_policy_is_named_on_a_column_of_any_type(run, meta, problem):
    [item] = run(f"create table t (a int);\n-- why\ncomment on column t.a is '%kw_meta_v1%{meta}'")
    assert (item.code, item.column, item.line) == ("invalid-column-policy", "a", 3)
    assert problem in item.message


def test_a_policy_on_a_table_is_invalid(run):
    [item] = run(f"comment on table t is {OK}")
    assert "belongs on columns" in item.message


@pytest.mark.parametrize(
    ("sql", "code", "severity"),
    [
        ("select 'é';\ncreate tabel t ()", "unresolved-migration", "error"),
        pytest.param(f"\ncreate table t as select 1{'+1' * 9_000}", "unresolved-migration", "error", id="deep"),
        pytest.param(f"\ncreate table t as select 1{'+1' * 50_000}", "unresolved-migration", "error", id="deeper"),
        ("select 1; -- create table t (like older)\ncreate table t (like older)", "unresolved-migration", "warn"),
        ("\ncreate table t (like older)", "unresolved-migration", "warn"),
        ("\ncreate table t as select * from older", "unresolved-migration", "warn"),
        (
            "do $$ begin\nexecute format('alter table %I add column a text', 't'); end $$",
            "unresolved-migration",
            "warn",
        ),
        ("\ncreate table t (a email_address)", "missing-column-policy", "warn"),
    ],
)
def test_what_cannot_be_told_is_no_pass(run, sql, code, severity):
    assert [(item.code, item.severity, item.line) for item in run(sql)] == [(code, severity, 2)]


def test_the_marker_the_search_path_and_the_tables_are_configurable(run):
    sql = f"""{TABLE} create table log (a text); create table audit.x (a text); create table u (a text);
        comment on column app.t.a is '@@{{"mask_policy": "none"}}'"""
    assert columns(run(sql, marker="@@", search_path=("app",), exclude=("log", "audit.*"))) == "app.u.a"


def test_since_reports_only_what_changed_files_had_a_part_in(run, tmp_path):
    run(f"create domain d as text; create table t (old text, b text); comment on column t.b is {OK}")
    for command in ("init -q", "add .", "-c user.name=x -c user.email=x@example.com commit -qm first"):
        subprocess.run(["git", *command.split()], check=True)
    assert not run(since="HEAD")
    (tmp_path / "2.sql").write_text("alter table t add new d; comment on column t.b is null")
    assert columns(run(since="HEAD")) == "t.b t.new"
    with pytest.raises(GovError, match="cannot compare HEAD with 'absent'"):
        run(since="absent")


def test_a_folder_without_migrations_is_an_error(run):
    with pytest.raises(GovError, match=r"holds no \.sql file"):
        run()
