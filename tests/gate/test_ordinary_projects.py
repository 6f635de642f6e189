"""Real dbt builds awkward but healthy models beside offending look-alikes, and the warehouse is searched for markers.

look_alikes.txt has many more statements of these kinds, which need no dbt.
"""

import re

import pytest
import yaml

from tests.support.engines import gov_dbt
from tests.support.factories import PII
from tests.support.shops import Shop

pytestmark = pytest.mark.slow

TAGGED, CLOSED = "zq7tagged", "zq7closed"
USERS = "{{ source('raw', 'users') }}"
EMAIL = [{"name": "email", "policy_tags": [PII]}]
NOBODY = {"meta": {"authorize": []}}
DATA = f"""
create table raw.users as select 1 as id, '{TAGGED}' as email, 'Kyoto' as city from generate_series(1, 2);
create table raw.wages as select '{CLOSED}' as amount from generate_series(1, 2);
create schema x; create table x.log (model text, v text);
"""


def both(templates):
    """`[[a / b]]` gives the model NAME_bad with `a`, and NAME_good with `b`."""
    return {
        f"{name}_{verdict}": re.sub(r"\[\[(.*?) / (.*?)\]\]", side, text).replace("NAME", f"{name}_{verdict}")
        for name, text in templates.items()
        for verdict, side in (("bad", r"\1"), ("good", r"\2"))
    }


def shop_with(root, hooks, queries, files, server=None, **settings):
    """The models with `hooks` have a tagged column. Those with `queries` have none."""
    sql = dict.fromkeys(both(hooks), f"select id, email, city from {USERS}") | both(queries)
    described = [{"name": k, "columns": EMAIL, "config": {"post_hook": hook}} for k, hook in both(hooks).items()]
    tables = [{"name": "users", "columns": EMAIL}, {"name": "wages", "config": NOBODY}]
    schema = {"sources": [{"name": "raw", "tables": tables}], "models": described}
    models = {f"models/{name}.sql": text for name, text in sql.items()}
    shop = Shop(root, models | {"models/schema.yml": schema} | files, server, **settings)
    shop.sql(DATA)
    return shop


def holding(shop, marker):
    """The tables outside `raw` that have the marker in a column other than `email`."""
    columns = shop.sql(
        "select table_schema, table_name, column_name from information_schema.columns "
        "where table_schema not in ('raw', 'information_schema', 'pg_catalog') and trim(column_name) != 'email'"
    )
    searches = (
        f"""select '{table}' from "{schema}"."{table}" where lower(cast("{column}" as text)) like '%{marker}%'"""
        for schema, table, column in columns
    )
    return {table for (table,) in shop.sql(" union ".join(searches))}


def tables(shop):
    return {name for (name,) in shop.sql("select table_name from information_schema.tables")}


def assert_only_the_good_one_is_built(shop, run, name):
    assert run.statuses[f"{name}_good"] == "success", run.results[f"{name}_good"]["message"]
    assert run.codes(f"{name}_bad") & {"untagged-copy", "missing-policy-tag", "unresolved-lineage", "ignored-key"}
    assert {f"{name}_good", f"{name}_bad"} & tables(shop) == {f"{name}_good"}


POSTGRES_HOOKS = {
    "partition": "do $$ declare d date := current_date; begin execute format('create table x.%I "
    "[[as select * from {{ this }} -- / ]]partition of x.days for values from (%L) to (%L)', 'NAME_' || d, d, d + 1); "
    "end $$",
    "trigger": "create trigger t before update on {{ this }} for each row "
    "execute function x.[[keep_row / set_time]](); update {{ this }} set id = 2",
    "no_data": "create table x.of_NAME as select * from {{ this }} with [[data / no data]]",
    "no_rows": "create table x.of_NAME as select * from {{ this }} where 1 = [[1 / 0]]",
    "counted": "call x.log_[[first / count]]('{{ this }}')",
    "loop": "do $$ declare r record; begin for r in select * from {{ this }} loop "
    "insert into x.log values ('NAME', r.[[email / id]]); end loop; end $$",
    "handler": "do $$ begin perform 1 from {{ this }} where email::int > 0; "
    "exception when others then insert into x.log values ('NAME', [[sqlerrm / sqlstate]]); end $$",
    "unknown": "create [[publication p for table / index on]] {{ this }} (id)",
}
POSTGRES_QUERIES = {
    "json": f"select to_jsonb(u) - '[[city / email]]' as v from {USERS} as u",
    "profile": "select tablename::text, attname::text, [[most_common_vals::text / null_frac]] from pg_stats",
    "fetched_profile": """select '{{ run_query("select max([[most_common_vals / null_frac]]::text) from pg_stats """
    """where tablename = 'users' and attname = 'email'")[0][0] if execute }}' as v""",
}
ROUTINES = """
analyze raw.users; analyze raw.wages; create table x.days (day date) partition by range (day);
create procedure x.log_count(t text) language plpgsql as $$ declare n bigint; begin
  execute 'select count(*) from ' || t into n; insert into x.log values ('counted', n); end $$;
create procedure x.log_first(t text) language plpgsql as $$ declare v text; begin
  execute 'select min(email) from ' || t into v; insert into x.log values ('counted', v); end $$;
create function x.keep_row() returns trigger language plpgsql as $$ begin
  insert into x.log values ('trigger', to_jsonb(old)); return new; end $$;
"""
SET_TIME = (
    "create or replace function x.set_time() returns trigger language plpgsql as "
    "$$ begin new.city = 'updated'; return new; end $$"
)
HANDLER = (
    "do $$ begin delete from raw.wages where amount::int > 0; "
    "exception when others then insert into x.log values ('end', sqlerrm); end $$"
)


@pytest.fixture(scope="module")
def on_postgres(tmp_path_factory, postgres_server):
    hooks = {"on-run-start": SET_TIME, "on-run-end": HANDLER}
    shop = shop_with(tmp_path_factory.mktemp("pg"), POSTGRES_HOOKS, POSTGRES_QUERIES, {}, postgres_server, **hooks)
    shop.sql(ROUTINES)
    return shop, shop.build()


@pytest.mark.parametrize("name", [*POSTGRES_HOOKS, *POSTGRES_QUERIES])
def test_on_postgres_the_healthy_model_is_built_and_its_look_alike_is_held(on_postgres, name):
    assert_only_the_good_one_is_built(*on_postgres, name)


def test_the_healthy_hooks_have_done_their_work_and_no_marker_has_got_out(on_postgres):
    shop, run = on_postgres

    assert holding(shop, TAGGED) == holding(shop, CLOSED) == set()
    assert set(shop.rows("x.log")) == {("counted", "2"), ("loop_good", "1"), ("handler_good", "22P02")}
    assert shop.sql("select distinct city from shop.trigger_good") == [("updated",)]
    assert shop.rows("x.of_no_data_good") == shop.rows("x.of_no_rows_good") == []
    assert shop.sql("select count(*) from pg_inherits") == [(1,)]
    assert run.codes("tiny-on-run-end-0") == {"hidden-reference"}


def test_where_the_gate_cannot_tell_the_printed_waiver_lets_that_model_through(on_postgres):
    shop, run = on_postgres
    [remedy] = (item["help"] for item in run.report["findings"] if item["node"].endswith("unknown_bad"))
    settings = yaml.safe_load((shop.root / "governance.yml").read_text())
    shop.project.write({"governance.yml": f"{yaml.safe_dump(settings)}waivers:\n  {remedy.split('`')[1]}\n"})

    again = shop.build("--select", "unknown_bad", "no_data_bad")

    assert (again.statuses["unknown_bad"], again.statuses["no_data_bad"]) == ("success", "error")
    assert "unknown_bad" in tables(shop)


def fetching(value):
    """Jinja makes up a string of its own besides, which could be a fetched value that it has changed."""
    return (
        f"{{% call statement('s', fetch_result=true) %}} select * from {USERS} {{% endcall %}}"
        "{% set result = load_result('s') %} {% set table = rows_of(source('raw', 'users')) %}"
        f"select '{{{{ ({value}) | upper if execute }}}}' as v, '{{{{ 'ab' * 3 }}}}' as other"
    )


DUCKDB_QUERIES = {
    "described": f"select [[min / column_name]] as v from ([[summarize / describe]] {USERS})",
    "names": fetching("table.[[rows[0][1] / column_names | join(' ')]]"),
    "columns": fetching("table.columns | map([['first' / attribute='name']]) | join(' ')"),
    "length": fetching("table.[[rows | first | join(' ') / rows | length]]"),
    "data": fetching("result[[ ['data'][0][1] / .table.column_names[1] ]]"),
    "printed": fetching("result[[ / .table.column_names]] | string | replace(\"'\", '')"),
    "derived": fetching("table.[[select(['email']).limit(1)[0][0] / column_types | length]]"),
    "misspelt": "{{ config(meta={'[[authorise / authorize]]': []}) }} select 1 as id",
    "outside_meta": "{{ config([[authorize=[] / meta={'authorize': []} ]]) }} select 1 as id",
    "padded": """select "[[ email /  name]]" as v from {{ ref('padded') }}""",
}
SEEDS = {"padded": f"id, email, name\n1,{TAGGED},Ada\n", "unnamed": f"id,email,\n1,{TAGGED},\n"}
CONTRACT = {"contract": {"enforced": True}}
KEY = {"name": "id", "data_type": "int"}
REFERENCE = {"type": "foreign_key", "to": "ref('parent')", "to_columns": ["id"]}
MACROS = """
{% macro rows_of(table) %} {{ return(run_query('select * from ' ~ table)) }} {% endmacro %}
{% macro backup() %} {% do run_query('create table shop.backup as from ' ~ ref('child')) %} {% endmacro %}
{% macro ids() %} {% do run_query('create table shop.ids as select id from ' ~ ref('padded')) %} {% endmacro %}
{% macro emails() %} {% do run_query('create table shop.emails as from ' ~ ref('padded')) %} {% endmacro %}
"""


@pytest.fixture(scope="module")
def on_duckdb(tmp_path_factory):
    child_columns = [KEY | {"constraints": [REFERENCE]}, EMAIL[0] | {"data_type": "text"}]
    misplaced = [
        {"name": "in_config", "identifier": "users", "columns": [{"name": "city", "config": {"policy_tags": [PII]}}]},
        {"name": "in_meta", "identifier": "users", "columns": [{"name": "city", "meta": {"policy_tags": [PII]}}]},
        {"name": "singular", "identifier": "users", "columns": [{"name": "city", "policy_tag": PII}]},
    ]
    files = {f"seeds/{name}.csv": text for name, text in SEEDS.items()} | {
        "macros/all.sql": MACROS,
        "models/parent.sql": "select 1 as id",
        "models/child.sql": f"select id, '{TAGGED}' as email from {{{{ ref('parent') }}}}",
        "models/whole_seed.sql": "select * from {{ ref('padded') }}",
        "models/of_in_config.sql": "select city from {{ source('other', 'in_config') }}",
        "models/of_in_meta.sql": "select city from {{ source('other', 'in_meta') }}",
        "models/of_singular.sql": "select city from {{ source('other', 'singular') }}",
        "models/more.yml": {
            "sources": [{"name": "other", "schema": "other", "tables": misplaced}],
            "seeds": [{"name": name, "columns": EMAIL} for name in SEEDS],
            "models": [
                {"name": "parent", "config": CONTRACT, "columns": [KEY | {"constraints": [{"type": "primary_key"}]}]},
                {"name": "child", "config": CONTRACT | NOBODY, "columns": child_columns},
                {"name": "whole_seed", "columns": EMAIL},
            ],
        },
    }
    shop = shop_with(tmp_path_factory.mktemp("duck"), {}, DUCKDB_QUERIES, files)
    shop.sql("create schema other; create table other.users as select 'Lima' as city")
    return shop, shop.build()


@pytest.mark.parametrize("name", DUCKDB_QUERIES)
def test_on_duckdb_the_healthy_model_is_built_and_its_look_alike_is_held(on_duckdb, name):
    assert_only_the_good_one_is_built(*on_duckdb, name)


def test_jinja_gets_the_column_names_and_no_marker_has_got_out(on_duckdb):
    shop = on_duckdb[0]

    assert shop.rows("shop.names_good") == shop.rows("shop.columns_good") == [("ID EMAIL CITY", "ababab")]
    assert holding(shop, TAGGED) == set()


def test_a_seeds_header_may_have_spaces_and_empty_names(on_duckdb):
    shop, run = on_duckdb

    assert [run.statuses[name] for name in (*SEEDS, "whole_seed")] == ["success"] * 3
    assert shop.rows("shop.padded_good") == [("Ada",)]


@pytest.mark.parametrize("name", ["in_config", "in_meta", "singular"])
def test_a_source_with_a_misplaced_tag_is_not_copied(on_duckdb, name):
    shop, run = on_duckdb

    assert run.codes(f"other.{name}") == {"unapplied-policy-tag"}
    assert f"of_{name}" not in tables(shop)


def test_a_parent_is_rebuilt_although_it_may_not_read_the_child_whose_key_points_at_it(on_duckdb):
    shop = on_duckdb[0]

    run = shop.build("--select", "parent", "child")

    assert run.statuses == {"parent": "success", "child": "success"}, run.output
    assert shop.rows("shop.child") == [(1, TAGGED)]
    assert "child__dbt_fk_backup" not in tables(shop)


def test_a_macro_does_not_own_the_table_that_has_its_name(on_duckdb):
    shop = on_duckdb[0]

    runs = {name: gov_dbt(shop.project, "run-operation", name) for name in ("backup", "emails", "ids")}

    assert {name: run.status for name, run in runs.items()} == {"backup": 1, "emails": 1, "ids": 0}
    assert runs.keys() & tables(shop) == {"ids"}
    assert "untagged-copy" in runs["emails"].output
    assert "hidden-reference" not in runs["ids"].output
