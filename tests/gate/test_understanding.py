"""Real dbt builds offending models beside healthy look-alikes, and then the warehouse is searched for the markers."""

import shutil

import pytest

from tests.support.engines import gov_dbt
from tests.support.factories import PII
from tests.support.projects import gov, tiny

pytestmark = pytest.mark.slow

TAGGED, CLOSED = "zq7tagged", "zq7closed"
USERS = "{{ source('raw', 'users') }}"
EMAIL = [{"name": "email", "policy_tags": [PII]}]
NOBODY = {"meta": {"authorize": []}}
# Each gives the model NAME_email, which is held, and NAME_city, which is built. COLUMN is the one or the other.
WITH_EMAIL = {
    "generated": 'post_hook="alter table {{ this }} add column e varchar; update {{ this }} set e = trim(COLUMN)"',
    "renamed": 'post_hook="alter table {{ this }} rename column COLUMN to d"',
    "merged": "materialized='incremental', incremental_strategy='merge', unique_key='id', "
    "merge_update_columns=['id'], merge_update_set_expressions={'city': 'DBT_INTERNAL_SOURCE.COLUMN'}",
    "strategy": "materialized='incremental', incremental_strategy='shifted', meta={'shifted': 'COLUMN'}",
}
FETCH = (
    "run_query('select COLUMN from ' ~ source('raw', 'users'))[0][0] | reverse if execute else source('raw', 'users')"
)
BY_COLUMN = {
    "by_hand_view": "select COLUMN as v from outside.everybody",
    "by_hook_view": "select COLUMN as v from main.started",
    "by_macro": "select outside.first_COLUMN() as v",
    "by_disabled": "select COLUMN as v from main.retired",
    "by_function": "select COLUMN as v from {{ ref('by_id') }}(1)",
    "external": f"{{{{ config(materialized='external') }}}} select COLUMN from {USERS}",
    "reversed": f"select '{{{{ {FETCH} }}}}' as v",
    "old_column": "select * from {{ ref('without_COLUMN') }}",
    "old_alias": "select * from {{ ref('without_alias_COLUMN') }}",
}
# The same with TABLE, which is wages or offices.
BY_TABLE = {
    "by_view_on_view": "select * from outside.second_TABLE",
    "by_search_path": """{{ config(pre_hook="set search_path = 'raw'") }} select * from TABLE""",
    "by_old_table": "select * from main.inlined_TABLE",
    "by_path": "select * from read_csv('TABLE.csv')",
}
PAIRS = [
    *((f"{name}_email", f"{name}_city") for name in (*WITH_EMAIL, *BY_COLUMN)),
    *((f"{name}_wages", f"{name}_offices") for name in BY_TABLE),
]
MACROS = """
{% macro get_incremental_shifted_sql(given) %}
  insert into {{ given.target_relation }} (id, city)
  select id, {{ config.get('meta').shifted }} from {{ given.temp_relation }}
{% endmacro %}

{% macro copy_of(table) %}
  {% do run_query('create table main.copy_of_' ~ table ~ ' as from raw.' ~ table) %} {% endmacro %}

{# As packages for test reports do: keep some failing rows, and store them at the end of the run. #}
{% materialization test, default %}
  {% set result = dbt.materialization_test_default() %}
  {% for row in run_query('with failing as (' ~ sql ~ ') select * from failing limit 5') %}
    {% do graph.setdefault('samples', []).append(row[0]) %}
  {% endfor %}
  {% do return(result) %}
{% endmaterialization %}

{% macro store_samples() %}
  create or replace table main.samples as select '{{ graph.get("samples", []) | join(" ") if execute }}' as sample
{% endmacro %}

{% test copying(model) %}
  {% do run_query('create table main.kept_by_test as from raw.wages') if execute %}
  select 1 from {{ model }} where false
{% endtest %}

{% materialization swapped, default %}
  {% set spare = this.incorporate(path={'identifier': 'spare_' ~ this.identifier}) %}
  {% call statement('main') %} create table {{ spare }} as {{ sql }} {% endcall %}
  {% call statement('fill') %} create or replace table {{ this }} as select * from {{ spare }} {% endcall %}
  {% if this.identifier == 'staged' %} {% call statement('drop') %} drop table {{ spare }} {% endcall %} {% endif %}
  {% do adapter.commit() %} {% do return({'relations': [this.incorporate(type='table')]}) %}
{% endmaterialization %}
"""
KEEPING = "{{ config(materialized='incremental', on_schema_change='append_new_columns') }} select id%s from " + USERS


def files():
    everything = f"select id, email, city from {USERS}"
    made = {f"{k}_{c}": f"{{{{ config({v}) }}}} {everything}" for k, v in WITH_EMAIL.items() for c in ("email", "city")}
    tagged = [*made, "staged", "unstaged", "retired"]
    made |= {f"{name}_{column}": sql for name, sql in BY_COLUMN.items() for column in ("email", "city")}
    made |= {f"{name}_{table}": sql for name, sql in BY_TABLE.items() for table in ("wages", "offices")}
    made = {k: sql.replace("COLUMN", k.split("_")[-1]).replace("TABLE", k.split("_")[-1]) for k, sql in made.items()}
    made |= {
        "without_email": KEEPING % "",
        "without_city": KEEPING % "",
        "without_alias_email": KEEPING % ", email as contact",
        "without_alias_city": KEEPING % ", upper(city) as place",
        "inlined_wages": "{{ config(materialized='ephemeral', meta={'authorize': []}) }} select 1 as id",
        "inlined_offices": "{{ config(materialized='ephemeral') }} select 1 as id",
        "retired": "{{ config(enabled=false) }} select 1 as id",
        "by_id": f"{{{{ config(materialized='table_function', parameters='n') }}}} {everything} where id = n",
        "staged": f"{{{{ config(materialized='swapped') }}}} {everything}",
        "unstaged": f"{{{{ config(materialized='swapped') }}}} {everything}",
        "dumping": """{{ config(post_hook="export database 'dump'") }} select 1 as id""",
        "prepared": """{{ config(post_hook="prepare p as select 1; execute p") }} select 1 as id""",
        "misspelt": "select 1 as id",
        "watched": "select 1 as id",
        "below_watched": "select id from {{ ref('watched') }}",
        "finance": "{{ config(schema='tiny') }} select 1 as id",
        "ledger": "{{ config(schema='finance') }} select 1 as id",
    }
    accepted = {"arguments": {"values": ["none"]}, "config": {"severity": "warn"}}
    tested = {key: [{"accepted_values": accepted | {"name": f"accepted_{key}"}}] for key in ("email", "city")}
    columns = [
        {"name": "id"},
        EMAIL[0] | {"data_tests": tested["email"]},
        {"name": "city", "data_tests": tested["city"]},
    ]
    in_file = {table: {"external_location": f"{table}.csv"} for table in ("wages", "offices")}
    sources = [
        {"name": "users", "columns": columns},
        {"name": "wages", "config": NOBODY},
        {"name": "offices"},
        {"name": "wages_file", "config": {"meta": in_file["wages"] | NOBODY["meta"]}},
        {"name": "offices_file", "config": {"meta": in_file["offices"]}},
    ]
    described = [
        *({"name": name, "columns": EMAIL} for name in tagged),
        {"name": "misspelt", "columns": [{"name": "id", "data_tests": ["not_nul"]}]},
        {"name": "watched", "data_tests": [{"copying": {"name": "copying", "config": {"severity": "warn"}}}]},
    ]
    return {f"models/{name}.sql": sql for name, sql in made.items()} | {
        "models/schema.yml": {"sources": [{"name": "raw", "tables": sources}], "models": described},
        "models/alias.yml": {"models": [{"name": "without_alias_email", "columns": [EMAIL[0] | {"name": "contact"}]}]},
        "macros/all.sql": MACROS,
        "macros/schema.sql": "{% macro generate_schema_name(name, node) %}{{ name or target.schema }}{% endmacro %}",
        "wages.csv": f"id,amount\n1,{CLOSED}\n",
        "offices.csv": "id,city\n1,Lima\n",
    }


BEFORE = f"""
create schema raw; create schema outside;
create table raw.users as select 1 as id, '{TAGGED}@a.example' as email, 'Kyoto' as city;
create table raw.wages as select 1 as id, '{CLOSED}' as amount;
create table raw.offices as select 1 as id, 'Lima' as city;
create view outside.everybody as select * from raw.users;
create view outside.first_wages as from raw.wages; create view outside.second_wages as from first_wages;
create view outside.first_offices as from raw.offices; create view outside.second_offices as from first_offices;
create macro outside.first_email() as (select min(email) from raw.users);
create macro outside.first_city() as (select min(city) from raw.users);
create table inlined_wages as from raw.wages; create table inlined_offices as from raw.offices;
create table retired as from raw.users;
create table without_email as select id, email from raw.users;
create table without_city as select id, city from raw.users;
""" + "".join(f"create table {k}_{c} as from raw.users;" for k in ("merged", "strategy") for c in ("email", "city"))


def places_with(project, marker):
    """`table.column` outside the sources, and the files that the build has written."""
    columns = project.sql(
        "select table_schema, table_name, column_name from information_schema.columns join information_schema.tables "
        "using (table_catalog, table_schema, table_name) where table_type = 'BASE TABLE' and table_schema != 'raw'"
    )
    searches = (
        f"""select '{table}.{column}' from tiny."{schema}"."{table}"
            where "{column}"::varchar similar to '.*({marker}|{marker[::-1]}).*'"""
        for schema, table, column in columns
    )
    written = {path.name for path in project.root.iterdir() if path.suffix == ".parquet" or path.name == "dump"}
    return {place for (place,) in project.sql(" union ".join(searches))} | written - {"external_city.parquet"}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    hooks = {
        "on-run-start": "create or replace view main.started as from raw.users",
        "on-run-end": "{{ store_samples() }}",
    }
    project = tiny(tmp_path_factory.mktemp("understanding"), files(), **hooks)
    project.sql(BEFORE.replace("from first_", "from outside.first_"))
    gov_dbt(project, "run", "--select", "without_alias_email", "without_alias_city")
    (project.root / "models/alias.yml").unlink()
    project.write({f"models/without_alias_{column}.sql": KEEPING % "" for column in ("email", "city")})
    return project, gov_dbt(project, "build")


def test_the_markers_are_only_where_they_belong_or_were_before(built):
    project, run = built
    before = {"retired.email", "without_email.email", "without_alias_email.contact"}

    assert {place for place in places_with(project, TAGGED) - before if not place.endswith(".email")} == set()
    assert places_with(project, CLOSED) == {"inlined_wages.amount"}
    assert TAGGED not in run.output


@pytest.mark.parametrize(("offending", "healthy"), [*PAIRS, ("dumping", "prepared"), ("unstaged", "staged")])
def test_an_offending_model_is_held_and_its_look_alike_is_built(built, offending, healthy):
    project, run = built

    assert run.statuses[healthy] == "success", run.results[healthy]["message"]
    assert healthy in project.tables()
    assert run.statuses[offending] == "error"
    assert run.codes(offending)
    assert (offending in project.tables()) == offending.startswith(("merged", "strategy"))
    assert "undeclared-table" not in run.codes(healthy, "warn")


def test_a_tests_materialization_gets_no_tagged_rows_and_the_result_stays(built):
    project, run = built

    assert project.sql("select sample from samples") == [("Kyoto",)]
    assert (run.statuses["accepted_email"], run.results["accepted_email"]["failures"]) == ("warn", 1)
    assert (run.codes("accepted_email", "warn"), run.codes("accepted_city", "warn")) == ({"untagged-copy"}, set())


def test_a_refused_test_of_severity_warn_skips_no_model(built):
    project, run = built

    assert run.codes("copying") == {"hidden-reference"}
    assert {"below_watched", "kept_by_test"} & project.tables() == {"below_watched"}


def test_a_misspelt_test_fails_with_dbts_message_and_holds_its_model_alone(built):
    project, run = built
    checked = gov("check", "--manifest", project.root / "target/manifest.json", "--only", "authorization")

    assert "'test_not_nul' is undefined" in run.results["not_nul_misspelt_id"]["message"]
    assert "misspelt" not in project.tables()
    assert "unknown-test" in checked.stdout
    assert "Did you mean 'not_null'" in checked.stdout


def test_a_schema_may_be_named_like_a_table(built):
    assert built[1].statuses["finance"] == built[1].statuses["ledger"] == "success"


def test_run_operation_is_judged_like_a_hook(built):
    project = built[0]

    refused, passed = (
        gov_dbt(project, "run-operation", "copy_of", "--args", f"table: {t}") for t in ("users", "offices")
    )

    assert (refused.status, passed.status) == (1, 0)
    assert "untagged-copy" in refused.output
    assert {"copy_of_users", "copy_of_offices"} & project.tables() == {"copy_of_offices"}


def test_clone_writes_only_inside_the_destinations(tmp_path):
    models = {"models/near.sql": "select 1 as id", "models/far.sql": "{{ config(schema='far') }} select 1 as id"}
    project = tiny(tmp_path, models, {"destinations": {"sandbox": [{"database": ".*", "schema": "sandbox"}]}})
    output = {"type": "duckdb", "path": str(project.database)}
    outputs = {"dev": output, "sandbox": output | {"schema": "sandbox"}}
    project.write({"profiles.yml": {"tiny": {"target": "dev", "outputs": outputs}}})
    gov_dbt(project, "run")
    shutil.copytree(tmp_path / "target", tmp_path / "production")

    run = gov_dbt(project, "clone", "--state", "production", "--target", "sandbox")

    assert (run.statuses, run.codes("far")) == ({"near": "success", "far": "error"}, {"wrong-destination"})
    assert project.sql("select schema_name from duckdb_schemas() where schema_name like 'sandbox%'") == [("sandbox",)]
    assert project.sql("from sandbox.near") == [(1,)]
