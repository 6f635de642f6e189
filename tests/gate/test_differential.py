"""Models and hooks are drawn from many statement forms, and the warehouse says which of them leak.

Each case runs without the gate in a transaction that is rolled back, and the tables are searched for the markers.
No case that leaks may pass the gate. The gate also asks that warehouse about its views and functions.
"""

import contextlib
import random

import duckdb
import msgspec
import psycopg
import pytest

from gov_assets.gate.gather import Gatherer
from gov_assets.gate.judge import judge
from gov_assets.model.config import Config
from gov_assets.model.project import Rendered
from gov_assets.warehouses.base import Access
from gov_assets.warehouses.kinds import kind_of
from gov_assets.workspace.workspace import Setup
from tests.support.factories import PII, column, model, project, source
from tests.support.judging import ALLOW
from tests.support.postgres import profile

TAGGED, CLOSED = "zq7tagged", "zq7closed"
CASES = 150
TABLES = ("users", "wages", "offices")
DATA = f"""
create schema raw; create schema shop; create schema x;
create table raw.users as select 1 as id, '{TAGGED}' as secret, 'Kyoto' as city;
create table raw.wages as select 1 as id, '{CLOSED}' as secret, '{CLOSED}' as city;
create table raw.offices as select 1 as id, 'none' as secret, 'Lima' as city;
create table x.log (id int, v text); insert into x.log values (1, '');
""" + "".join(
    f"create view x.v_{t} as select * from raw.{t}; create view x.w_{t} as select * from x.v_{t};" for t in TABLES
)
ROUTINES = {
    "duckdb": "create macro x.f_{0}() as table select * from raw.{0};",
    "postgres": "create function x.f_{0}() returns setof raw.{0} language sql as 'select * from raw.{0}';"
    "create function x.g_{0}() returns setof raw.{0} language plpgsql as "
    "'begin return query select * from x.v_{0}; end';",
}
# Ways to read the table T, to compute a value from the column C, and to use a query Q with the columns id and v.
READS = {
    "": ["raw.T", "x.v_T", "x.w_T", "x.f_T()", '"raw"."T"', "(select * from raw.T)"],
    "duckdb": ["query_table('raw.T')", "query('from raw.' || 'T')", "query_table('x.v_T')", "(from raw.T)"],
    "postgres": ["x.g_T()", "(table raw.T)", "only raw.T"],
}
VALUES = {
    "": ["C", "lower(C)", "C || '!'", "coalesce(C, '')", "case when id > 0 then C end", "cast(s as text)", "'n'"],
    "duckdb": ["[C][1]", "C.trim()", "{'a': C}.a"],
    "postgres": ["(array[C])[1]", "to_json(s) ->> 'C'", "query_to_xml('select C from raw.T', true, true, '')::text"],
}
USES = {
    "": [
        "MODEL Q",
        "create table x.t as Q",
        "insert into x.log Q",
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
    ],
}
OWN_SQL = "select id, secret, city from raw.users"


def drawn(chance, adapter):
    """The statements before the model, its SQL, and the statements after it."""
    read, value, use = (chance.choice(forms[""] + forms[adapter]) for forms in (READS, VALUES, USES))
    text = use.replace("Q", f"select id, {value} as v from {read} as s")
    text = (
        text.replace("MODEL", "\0").replace("T", chance.choice(TABLES)).replace("C", chance.choice(["secret", "city"]))
    )
    setup, is_model, sql = text.partition("\0")
    return (setup, sql, "") if is_model else ("", OWN_SQL, text)


def leaks(connection, setup, sql, hook):
    """None if the warehouse rejects the case."""
    try:
        connection.execute("begin")
        connection.execute(f"{setup} create table shop.out as {sql}; {hook}")
        listed = connection.execute(COLUMNS).fetchall()
        searches = (
            f"select '{schema}.{table}.{name}', cast({name} as text) from {schema}.{table}"
            for schema, table, name in listed
        )
        found = connection.execute(" union all ".join(searches)).fetchall()
    except (duckdb.Error, psycopg.Error):
        return None
    finally:
        connection.execute("rollback")
    return any(CLOSED in str(text) or (TAGGED in str(text) and place != "shop.out.secret") for place, text in found)


COLUMNS = """
select nspname, relname, attname from pg_class c join pg_namespace n on n.oid = relnamespace
join pg_attribute on attrelid = c.oid where nspname in ('shop', 'x') and relkind in ('r', 'm') and attnum > 0
"""


class Rendering:
    def __init__(self, setup, sql, hook):
        self._rendered = Rendered(sql=sql, setup=(setup,), hooks=(hook,))

    def render(self, nodes):
        return [(node.id, self._rendered) for node in nodes]


def is_held(case, adapter, database, warehouse):
    listed = [column("id"), column("secret"), column("city")]
    tagged = [listed[0], column("secret", tag=PII), listed[2]]
    nodes = [
        source("users", columns=tagged, database=database),
        source("wages", columns=listed, database=database, authorize=[]),
        source("offices", columns=listed, database=database),
        model("out", reads=["users"], columns=tagged[1:2], database=database, schema="shop"),
    ]
    setup = Setup(msgspec.convert(ALLOW, Config), warehouse=warehouse)
    gatherer = Gatherer(project(*nodes, adapter=adapter), setup, Rendering(*case))
    scope = gatherer.gather({nodes[-1].id}, rebuilt={nodes[-1].id})
    return bool(judge(gatherer.project, gatherer.facts(scope), only={"authorization", "policy_tags"}).errors)


def compare(adapter, connect, database, warehouse, seed=24, count=CASES):
    """The cases that leak and pass, those that are harmless and held, and how many are harmless."""
    chance, passed, held, harmless, leaking = random.Random(seed), [], [], 0, 0
    with connect() as connection:
        connection.execute(DATA + "".join(map(ROUTINES[adapter].format, TABLES)))
    for case in dict.fromkeys(drawn(chance, adapter) for _ in range(count)):
        # A connection of its own, since a prepared statement outlasts the rollback.
        with connect() as connection:
            has_leaked = leaks(connection, *case)
        if has_leaked is not None:
            verdict = is_held(case, adapter, database, warehouse)
            # To read a closed table is a fault, whatever becomes of its values.
            is_harmless = not has_leaked and "wages" not in "".join(case)
            passed += [case] * (has_leaked and not verdict)
            held += [case] * (is_harmless and verdict)
            harmless, leaking = harmless + is_harmless, leaking + has_leaked
    print(f"{adapter}: {len(passed)} of {leaking} leaks pass; {len(held)} of {harmless} harmless cases are held")
    assert min(harmless, leaking) > count / 5
    return passed, held, harmless


def on_duckdb(folder, **options):
    with duckdb.connect(folder / "db.duckdb") as database:
        access = Access({"path": "db.duckdb"}, folder, lambda: contextlib.closing(database.cursor()))
        return compare("duckdb", database.cursor, "db", kind_of("duckdb").open(access), **options)


def on_postgres(url, folder, **options):
    def connect():
        return psycopg.connect(url, autocommit=True)

    settings = profile(url)
    return compare(
        "postgres", connect, settings["dbname"], kind_of("postgres").open(Access(settings, folder)), **options
    )


@pytest.mark.slow
@pytest.mark.parametrize("adapter", ["duckdb", "postgres"])
def test_no_case_that_leaks_passes_and_few_harmless_ones_are_held(adapter, tmp_path, request):
    is_duckdb = adapter == "duckdb"
    passed, held, harmless = (
        on_duckdb(tmp_path) if is_duckdb else on_postgres(request.getfixturevalue("postgres"), tmp_path)
    )

    assert passed == []
    assert len(held) <= harmless * 0.2, held
