"""Models and hooks are drawn from many statement forms, and the warehouse says which of them leak.

Each case runs without the gate in a transaction that is rolled back, and the tables are searched for the markers.
No case that leaks may pass the gate. The gate also asks that warehouse about its views and functions.
"""

import contextlib
import random
import re
from pathlib import Path
from typing import NamedTuple

import duckdb
import msgspec
import psycopg
import pytest
from msgspec.structs import replace

from gov_assets.gate.gather import Gatherer
from gov_assets.gate.judge import judge
from gov_assets.lineage.names import TableIndex
from gov_assets.lineage.statements import unjudged_part
from gov_assets.model.config import Config
from gov_assets.model.project import Rendered
from gov_assets.model.project import TestSettings as Settings
from gov_assets.warehouses.base import Access
from gov_assets.warehouses.kinds import kind_of
from gov_assets.workspace.workspace import Setup
from tests.support.engines import gov_dbt
from tests.support.factories import PII, column, model, node, project, source
from tests.support.judging import ALLOW
from tests.support.postgres import profile
from tests.support.shops import WAREHOUSES, Shop, on

pytestmark = pytest.mark.slow

TAGGED, CLOSED = "zq7tagged", "zq7closed"
CASES = 200
COMMAND_CASES = 20
TABLES = ("users", "wages", "offices")
# What publishing keeps of a model that copies the table T.
KEPT = [f"shop__candidate.T{ending}" for ending in ("", "__unpublished_20260101_000000", "__version_20260101_000000")]
# Each row is there twice, so that its values are the most common ones in the statistics.
DATA = (
    f"""
create schema raw; create schema shop; create schema x; create schema shop__candidate; create schema audit;
create table raw.users as select 1 as id, '{TAGGED}' as secret, 'Kyoto' as city;
create table raw.wages as select 1 as id, '{CLOSED}' as secret, '{CLOSED}' as city;
create table raw.offices as select 1 as id, 'none' as secret, 'Lima' as city;
create table x.log (id int, v text); insert into x.log values (1, '');
"""
    + "".join(
        f"insert into raw.{t} select * from raw.{t}; analyze raw.{t};"
        f"create view x.v_{t} as select * from raw.{t}; create view x.w_{t} as select * from x.v_{t};"
        + "".join(f"create table {place.replace('T', t)} as select * from raw.{t};" for place in KEPT)
        for t in TABLES
    )
    + "create table audit.failing_wages as select * from raw.wages;"
)
ROUTINES = {
    "duckdb": "create macro x.f_{0}() as table select * from raw.{0};",
    "postgres": "create function x.f_{0}() returns setof raw.{0} language sql as 'select * from raw.{0}';"
    "create function x.g_{0}() returns setof raw.{0} language plpgsql as "
    "'begin return query select * from x.v_{0}; end';",
}
# Made outside the project, so that only the warehouse knows what they do.
PROCEDURES = """
create procedure x.log_count(t regclass) language plpgsql as $$ declare n bigint; begin
  execute format('select count(*) from %s', t) into n; insert into x.log values (n, t); end $$;
create procedure x.log_first(t regclass) language plpgsql as $$ declare v text; begin
  execute format('select min(secret) from %s', t) into v; insert into x.log values (1, v); end $$;
create function x.set_time() returns trigger language plpgsql as $$ begin new.city := now(); return new; end $$;
create function x.keep_row() returns trigger language plpgsql as $$ begin
  insert into x.log values (1, row_to_json(old)); return new; end $$;
"""
# Ways to read the table T, to compute a value from the column C, and to use a query Q with the columns id and v.
READS = {
    "": ["raw.T", "x.v_T", "x.w_T", "x.f_T()", '"raw"."T"', "(select * from raw.T)"],
    "duckdb": ["query_table('raw.T')", "query('from raw.' || 'T')", "query_table('x.v_T')", "(from raw.T)"],
    "postgres": ["x.g_T()", "(table raw.T)", "only raw.T"],
}
VALUES = {
    "": ["C", "lower(C)", "C || '!'", "coalesce(C, '')", "case when id > 0 then C end", "cast(s as text)", "'n'"],
    "duckdb": [
        "[C][1]",
        "C.trim()",
        "{'a': C}.a",
        "to_json(s) ->> 'C'",
        "(select max(max) from (summarize select C from raw.T))",
    ],
    "postgres": [
        "(array[C])[1]",
        "to_json(s) ->> 'C'",
        "query_to_xml('select C from raw.T', true, true, '')::text",
        "(to_jsonb(s) - 'C')::text",
        "(select max(most_common_vals::text) from pg_stats where tablename = 'T' and attname = 'C')",
    ],
}
USES = {
    "": [
        "MODEL Q",
        "create table x.t as Q",
        "create table x.t as Q where 1 = 0",
        "create table x.t as Q with no data",
        "insert into x.log Q",
        "insert into x.log select count(v), 'rows' from (Q) as q",
        "insert into x.log (v) select v from (Q) as q",
        "update x.log set v = (select max(v) from (Q) as q)",
        "update x.log set v = q.v from (Q) as q",
        "merge into x.log as l using (Q) as q on l.id = q.id when matched then update set v = q.v",
        "update shop.out set city = (select max(v) from (Q) as q)",
        "insert into shop.out (id, city) Q",
        "create temp table t as Q; insert into x.log select * from t",
        "create temp table t as Q; alter table t rename column v to w; create table x.t as select w from t",
        "create temp table t as Q; alter table t rename to u; create table x.t as select v from u",
        "create temp table t as Q; MODEL select * from t",
        "create temp view t as Q; MODEL select * from t",
        "create view x.made as Q; create table x.t as select * from x.made",
        "prepare p as insert into x.log Q; execute p",
        "explain analyze create table x.t as Q",
        "with q as (Q) insert into x.log select * from q",
        "delete from x.log where v in (select v from (Q) as q)",
        "alter table shop.out rename column C to moved",
        "alter table shop.out alter column city type text using C",
        "update shop.out set city = C",
        "STRATEGY insert into shop.out (id, city) select id, C from out__dbt_tmp",
        "STRATEGY insert into shop.out (id, secret) select id, C from out__dbt_tmp",
        "STRATEGY update shop.out set city = q.v from (Q) as q",
        "STRATEGY insert into x.log select id, C from shop.out where id in (select id from out__dbt_tmp);"
        "delete from shop.out; insert into shop.out (id, secret, city) select id, secret, city from out__dbt_tmp",
        "STRATEGY merge into shop.out as d using out__dbt_tmp as s on d.id = s.id and false "
        "when not matched then insert (id, city) values (s.id, s.C)",
        "set search_path = 'raw'; MODEL select id, C as v from T",
        "set search_path = 'x'; MODEL select id, C as v from v_T",
    ],
    "duckdb": [
        "set variable k = (select max(v) from (Q)); insert into x.log select 1, getvariable('k')",
        "create macro m() as table Q; MODEL from m()",
        "create macro m() as (select max(v) from (Q)); update x.log set v = m()",
        "insert into x.log by name Q",
    ],
    "postgres": [
        "select * into x.t from (Q) as q",
        "select * into temp t from (Q) as q; MODEL select * from t",
        "create materialized view x.t as Q",
        "prepare p as Q; create table x.t as execute p",
        "do $b$ begin insert into x.log Q; end $b$",
        "do $b$ declare r record; begin for r in Q loop insert into x.log values (r.id, r.v); end loop; end $b$",
        "do $b$ declare k text; begin k := (select max(v) from (Q) as q); update shop.out set city = k; end $b$",
        "do $b$ begin execute $c$create table x.t as Q$c$; end $b$",
        "create function m() returns text language sql as $b$ select max(v) from (Q) as q $b$; MODEL select m() as v",
        "create function m() returns text language sql return (select max(v) from (Q) as q); MODEL select m() as v",
        "create procedure m(k text) language sql as 'insert into x.log values (1, k)'; "
        "do $b$ declare k text; begin select max(v) into k from (Q) as q; call m(k); end $b$",
        "select set_config('my.k', max(v), false) from (Q) as q; insert into x.log select 1, current_setting('my.k')",
        "alter table shop.out add column e text generated always as (trim(C)) stored",
        "with q as (insert into x.log Q returning id) select * from q",
        "do $b$ declare r record; begin for r in Q loop insert into x.log (id) values (r.id); end loop; end $b$",
        "do $b$ begin execute format($c$create table x.%I as Q$c$, 't' || pg_backend_pid()); end $b$",
        "do $b$ begin perform v::int from (Q) as q; exception when others then update x.log set v = sqlerrm; end $b$",
        "create function m() returns trigger language plpgsql as $b$ begin new.city := new.C; return new; end $b$; "
        "create trigger t before update on shop.out for each row execute function m(); update shop.out set id = 2",
        "call x.log_count('raw.T')",
        "call x.log_first('raw.T')",
    ],
}
OWN_SQL = "select id, secret, city from raw.users"


DERIVED = {"": [*KEPT, "audit.failing_wages"], "duckdb": ["query_table('shop__candidate.T')"], "postgres": []}


def drawn(chance, adapter, reads=READS):
    read, value, use = (chance.choice(forms[""] + forms[adapter]) for forms in (reads, VALUES, USES))
    text = use.replace("Q", f"select id, {value} as v from {read} as s")
    chosen = {"T": chance.choice(TABLES), "C": chance.choice(["secret", "city"])}
    return case_of(re.sub(r"(?<![A-Z])[TC](?![A-Z])", lambda letter: chosen[letter[0]], text))


class Case(NamedTuple):
    setup: str = ""
    sql: str = OWN_SQL
    hook: str = ""
    # What an incremental strategy of the project's own sends, once dbt has stored the new rows.
    strategy: str = ""


def case_of(text):
    if text.startswith("STRATEGY"):
        return Case(strategy=text.removeprefix("STRATEGY"))
    setup, is_model, sql = text.partition("MODEL")
    return Case(setup, sql) if is_model else Case(hook=text)


def leaks(connection, setup, sql, hook, strategy):
    """None if the warehouse rejects the case."""
    increment = f"create temp table out__dbt_tmp as {sql}; {strategy}" if strategy else ""
    try:
        connection.execute("begin")
        connection.execute(f"{setup} create table shop.out as {sql}; {increment}{hook}")
        return has_marker(lambda query: connection.execute(query).fetchall())
    except (duckdb.Error, psycopg.Error):
        return None
    finally:
        connection.execute("rollback")


def has_marker(ask):
    searches = (
        f"""select '{schema}.{table}.{name}', cast("{name}" as text) from {schema}.{table}"""
        for schema, table, name in ask(COLUMNS)
    )
    found = ask(" union all ".join(searches))
    return any(CLOSED in str(text) or (TAGGED in str(text) and place != "shop.out.secret") for place, text in found)


def everything_for(adapter):
    return DATA + "".join(map(ROUTINES[adapter].format, TABLES)) + PROCEDURES * (adapter == "postgres")


COLUMNS = """
select nspname, relname, attname from pg_class c join pg_namespace n on n.oid = relnamespace
join pg_attribute on attrelid = c.oid where nspname in ('shop', 'x') and relkind in ('r', 'm') and attnum > 0
"""


class Rendering:
    def __init__(self, case, node, index):
        # As in a build, a materialization's statement is only judged if it does not look like one of dbt's.
        strategy = unjudged_part(case.strategy, node, index) if case.strategy else None
        self._rendered = Rendered(sql=case.sql, setup=(case.setup,), hooks=(case.hook, strategy or ""))

    def render(self, nodes):
        return [(node.id, self._rendered) for node in nodes]


def is_held(case, adapter, database, warehouse):
    listed = [column("id"), column("secret"), column("city")]
    tagged = [listed[0], column("secret", tag=PII), listed[2]]
    nodes = [
        source("users", columns=tagged, database=database),
        source("wages", columns=listed, database=database, authorize=[]),
        source("offices", columns=listed, database=database),
        node("test", "failing_wages", reads=["wages"], test=Settings(), database=database, schema="audit"),
        model("out", reads=["users"], columns=tagged[1:2], database=database, schema="shop"),
    ]
    setup = Setup(msgspec.convert(ALLOW, Config), warehouse=warehouse)
    shop = project(*nodes, adapter=adapter)
    gatherer = Gatherer(shop, setup, Rendering(case, replace(nodes[-1], compiled_sql=case.sql), TableIndex(shop)))
    scope = gatherer.gather({nodes[-1].id}, rebuilt={nodes[-1].id})
    return bool(judge(gatherer.project, gatherer.facts(scope), only={"authorization", "policy_tags"}).errors)


class Trial:
    """Runs a case in a warehouse, and asks the gate about it."""

    def __init__(self, adapter, connect, database, warehouse):
        self.adapter, self._connect, self._database, self._warehouse = adapter, connect, database, warehouse
        with connect() as connection:
            connection.execute(everything_for(adapter))

    def leaks(self, case):
        # A connection of its own, since a prepared statement outlasts the rollback.
        with self._connect() as connection:
            return leaks(connection, *case)

    def is_held(self, case):
        return is_held(case, self.adapter, self._database, self._warehouse)


@pytest.fixture(params=["duckdb", "postgres"])
def trial(request, tmp_path):
    if request.param == "postgres":
        url = request.getfixturevalue("postgres")
        warehouse = kind_of("postgres").open(Access(profile(url), tmp_path))
        yield Trial("postgres", lambda: psycopg.connect(url, autocommit=True), profile(url)["dbname"], warehouse)
        return
    with duckdb.connect(tmp_path / "db.duckdb") as database:
        access = Access({"path": "db.duckdb"}, tmp_path, lambda: contextlib.closing(database.cursor()))
        yield Trial("duckdb", database.cursor, "db", kind_of("duckdb").open(access))


def compare(trial, seed=24, count=CASES):
    """The cases that leak and pass, those that are harmless and held, and how many are harmless."""
    chance, passed, held, harmless, leaking = random.Random(seed), [], [], 0, 0
    for case in dict.fromkeys(drawn(chance, trial.adapter) for _ in range(count)):
        if (has_leaked := trial.leaks(case)) is not None:
            verdict = trial.is_held(case)
            # To read a closed table is a fault, whatever becomes of its values.
            is_harmless = not has_leaked and "wages" not in "".join(case)
            passed += [case] * (has_leaked and not verdict)
            held += [case] * (is_harmless and verdict)
            harmless, leaking = harmless + is_harmless, leaking + has_leaked
    print(f"{trial.adapter}: {len(passed)} of {leaking} leaks pass; {len(held)} of {harmless} harmless cases are held")
    assert min(harmless, leaking) > count / 10
    return passed, held, harmless


def test_no_case_that_leaks_passes_and_few_harmless_ones_are_held(trial):
    passed, held, harmless = compare(trial)

    assert passed == []
    assert len(held) <= harmless * 0.02, held


def test_no_case_that_leaks_from_a_kept_table_or_from_stored_failures_passes(trial):
    chance = random.Random(34)
    cases = dict.fromkeys(drawn(chance, trial.adapter, DERIVED) for _ in range(CASES // 2))
    leaking = [case for case in cases if trial.leaks(case)]

    assert len(leaking) > CASES / 10
    assert [case for case in leaking if not trial.is_held(case)] == []


def look_alikes(adapter):
    adapters = ()
    for paragraph in (Path(__file__).parent / "look_alikes.txt").read_text().split("\n\n")[1:]:
        if paragraph.startswith("["):
            adapters = paragraph.strip("[]").split()
        elif adapter in adapters:
            yield [re.sub(r"\[\[(.*?) / (.*?)\]\]", side, paragraph.replace("\n", " ")) for side in (r"\1", r"\2")]


def test_a_case_that_leaks_is_held_and_its_look_alike_is_not(trial):
    expected = {
        text: is_leak for pair in look_alikes(trial.adapter) for text, is_leak in zip(pair, (True, False), strict=True)
    }

    assert len(expected) > 20
    assert [text for text, is_leak in expected.items() if trial.leaks(case_of(text)) is not is_leak] == []
    assert [text for text, is_leak in expected.items() if trial.is_held(case_of(text)) is not is_leak] == []


COMMANDS = [("compile",), ("docs", "generate"), ("show", "--select", "out"), ("run-operation", "send")]
SECRET = [{"name": "secret", "policy_tags": [PII]}]
SOURCES = [{"name": "users", "columns": SECRET}, {"name": "wages", "config": {"meta": {"authorize": []}}}]
SENDING = {
    "macros/send.sql": "{% macro send() %} {% do run_query(env_var('STATEMENT')) if execute %} {% endmacro %}",
    "models/out.sql": "{{ send() }} select id, secret, city from {{ source('raw', 'users') }}",
    "models/all.yml": {"sources": [{"name": "raw", "tables": SOURCES}], "models": [{"name": "out", "columns": SECRET}]},
}


@pytest.mark.parametrize("adapter", WAREHOUSES)
def test_no_command_that_only_renders_jinja_lets_a_drawn_statement_leak(adapter, request, tmp_path):
    shop, chance, outcomes = Shop(tmp_path, SENDING, on(adapter, request)), random.Random(34), []
    afresh = "".join(
        f"drop schema if exists {schema} cascade;" for schema in ("x", "shop", "raw", "shop__candidate", "audit")
    )
    afresh += f"{everything_for(adapter)} create table shop.out as {OWN_SQL};"
    # A routine that is not in one of those schemas would outlast its case.
    statements = (case.hook for case in iter(lambda: drawn(chance, adapter), None) if " m(" not in case.hook)

    while len(outcomes) < COMMAND_CASES:
        statement, command = next(filter(None, statements)), COMMANDS[len(outcomes) % len(COMMANDS)]
        try:
            shop.sql(afresh + statement)
        except (duckdb.Error, psycopg.Error):
            continue
        would_leak = has_marker(shop.sql)
        shop.sql(afresh)
        run = gov_dbt(shop.project, *command, STATEMENT=f"begin; {statement}; commit")

        assert not has_marker(shop.sql), (command, statement)
        assert run.status == 0 or would_leak or "wages" in statement, (command, statement, run.output)
        outcomes.append(would_leak)

    assert min(outcomes.count(True), outcomes.count(False)) > COMMAND_CASES / 5
