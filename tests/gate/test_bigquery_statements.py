"""The gate inside dbt-bigquery, on the emulator: no transactions, and calls that send no SQL."""

from datetime import UTC, datetime

import pytest

from tests.gate.test_like_dbt import writes
from tests.support.emulator import client, profile
from tests.support.engines import Invocation
from tests.support.factories import PII
from tests.support.projects import BIN, tiny

pytestmark = pytest.mark.slow

SETTINGS = {"+materialized": "table", "+persist_docs": {"columns": True}}


def on_emulator(root, endpoint, name, files, governance=None, **settings):
    profiles = {"tiny": {"target": "dev", "outputs": {"dev": profile(endpoint, name)}}}
    return tiny(root, files | {"profiles.yml": profiles}, governance, models=SETTINGS, **settings)


def rows(lake, table):
    return sorted(tuple(row.values()) for row in lake.query_and_wait(f"select * from {table}"))


def tables(lake, dataset="shop"):
    return {table.table_id for table in lake.list_tables(dataset)}


def tags(lake, table):
    return {
        field.name: field.policy_tags.names[0]
        for field in lake.get_table(table).schema
        if field.policy_tags and field.policy_tags.names
    }


def test_in_place_a_healthy_project_gets_the_same_writes_tables_and_results(tmp_path, emulator):
    files = {
        "seeds/people.csv": "id,email\n1,a@example.com\n",
        "models/growing.sql": """
            {{ config(materialized='incremental', unique_key='id', post_hook="insert into shop.log values (1)") }}
            select id, email, {{ run_query('select count(*) from ' ~ ref('people'))[0][0] if execute }}
              as n from {{ ref('people') }}
        """,
        "models/schema.yml": {"models": [{"name": "growing", "columns": [{"name": "email", "policy_tags": [PII]}]}]},
        "snapshots/history.sql": """
            {% snapshot history %}
            {{ config(unique_key='id', strategy='check', check_cols='all') }} select id from {{ ref('people') }}
            {% endsnapshot %}
        """,
    }
    seen = {}
    for program in ("dbt", "gov-dbt"):
        name, lake = f"same-{program}", client(emulator, f"same-{program}")
        project = on_emulator(
            tmp_path / program,
            emulator,
            name,
            files,
            {"publish": "in_place"},
            **{"on-run-start": "create table if not exists shop.log (n int64)"},
        )
        runs = [Invocation(BIN / program, project, "build", logs_sql=True) for _ in range(2)]
        sent = [[(node, sql.replace(name, "")) for node, sql in writes(run, "bigquery")] for run in runs]
        seen[program] = (
            [(run.status, run.statuses) for run in runs],
            sent,
            tables(lake),
            rows(lake, "shop.growing"),
            rows(lake, "shop.log"),
            tags(lake, "shop.growing"),
        )

    assert [run.status for run in runs] == [0, 0], runs[-1].output
    for plain, gated in zip(seen["dbt"], seen["gov-dbt"], strict=True):
        assert gated == plain


@pytest.fixture(scope="module")
def built(tmp_path_factory, emulator):
    lake = client(emulator, "doors")
    for dataset in ("hr", "shop", "prod"):
        lake.create_dataset(dataset)
    for table, value in (
        ("hr.salaries", 987654),
        ("hr.offices", 3),
        ("shop.repartitioned", 5),
        ("prod.orders", 6),
        ("hr.events_1", 7),
    ):
        lake.query_and_wait(f"create table {table} as select {value} as amount")

    def copying(name):
        source = f"api.Relation.create(this.database, 'hr', '{name}')"
        return (
            f"{{% do adapter.copy_table({source}, this.incorporate(path={{'identifier': "
            f"'copy_{name}'}}), 'table') if execute %}} select 1 id"
        )

    shards = {
        "name": "events",
        "identifier": "events_*",
        "config": {"freshness": {"error_after": {"count": 1, "period": "day"}}},
    }
    hr = [{"name": "salaries", "config": {"meta": {"authorize": []}}}, {"name": "offices"}, shards]
    files = {
        "models/sources.yml": {"sources": [{"name": "hr", "tables": hr}]},
        "models/querying.sql": (
            "select {{ run_query('select max(amount) from hr.' ~ 'salaries')[0][0] if execute }} as amount"
        ),
        "models/copying_salaries.sql": copying("salaries"),
        "models/copying_offices.sql": copying("offices"),
        "models/dropping.sql": (
            "{% do adapter.drop_relation(api.Relation.create(this.database, "
            "'prod', 'orders')) if execute %} select 1 id"
        ),
        "models/repartitioned.sql": f"""
            {{{{ config(partition_by={{'field': 'day', 'data_type': 'date'}}, meta={{'joins': true}}) }}}}
            select date '{datetime.now(UTC).date()}' as day
        """,
        "macros/create.sql": """
            {% macro bigquery__create_table_as(temporary, relation, code, language='sql') %}
              {% set joined = 'select * from (' ~ code ~ '),
                hr.salaries' if (config.get('meta') or {}).get('joins') else code %}
              {{ return(dbt.bigquery__create_table_as(temporary, relation, joined, language)) }}
            {% endmacro %}
        """,
        "models/late.sql": """
            {{ config(meta={'publish': 'in_place'}, post_hook="{{ 'insert into ' ~ this ~ ' select 2,
              cast(amount as string) from hr.salaries' if execute and run_query('select 1 from ' ~ this) | length
                }}") }}
            select 1 as id, 'a@example.com' as email
        """,
        "models/late.yml": {"models": [{"name": "late", "columns": [{"name": "email", "policy_tags": [PII]}]}]},
        "models/below_late.sql": "select id from {{ ref('late') }}",
        "models/visits.sql": "select amount from {{ source('hr', 'events') }}",
    }
    project = on_emulator(
        tmp_path_factory.mktemp("doors"), emulator, "doors", files, {"destinations": {"dev": [{"schema": "shop"}]}}
    )
    return lake, project.run()


def test_queries_and_adapter_calls_are_judged_as_the_reads_and_writes_that_they_are(built):
    lake, run = built

    assert tables(lake) == {"copying_offices", "copy_offices", "repartitioned", "late"}
    assert {
        ("hidden-reference", "querying"),
        ("hidden-reference", "copying_salaries"),
        ("wrong-destination", "dropping"),
    } < run.findings.keys()
    assert rows(lake, "prod.orders") == [(6,)]


def test_a_model_is_held_before_dbt_drops_its_old_table_for_a_new_partitioning(built):
    assert (built[1].held["repartitioned"], rows(built[0], "shop.repartitioned")) == ("repartitioned", [(5,)])


def test_a_post_hook_that_is_refused_late_leaves_the_table_tagged_and_reported_as_built(built):
    lake, run = built

    assert (rows(lake, "shop.late"), tags(lake, "shop.late")) == ([(1, "a@example.com")], {"email": PII})
    assert ("late" in run.materialized, "late" in run.held, run.held["below_late"]) == (True, False, "late")
    assert {check for name, check in run.red if name == "late"} == {"authorization"}


def test_a_wildcard_source_without_a_loaded_at_field_is_not_measurable(built):
    assert built[1].held["visits"] == "hr.events"
