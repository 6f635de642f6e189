"""Looking changes nothing, and a run is one dbt build whose hooks run once."""

import json

import pytest
from dagster import AssetSelection

from gov_assets import build_definitions
from tests.support.projects import fresh_sources, load, tiny

pytestmark = pytest.mark.slow

FILES = {
    "models/sources.yml": fresh_sources("orders"),
    "models/logging.sql": """
        {% do run_query("insert into log values ('model')") if execute %}
        select id from {{ source('raw', 'orders') }}
    """,
    "models/dropping.sql": """
        {% do adapter.drop_relation(api.Relation.create(this.database, 'main', 'spare', type='table')) if execute %}
        {{ config(post_hook="{{ run_query('insert into log values (1)') and '' }}") }}
        select {{ run_query('select count(*) from ' ~ ref('logging'))[0][0] if execute }} as n -- {{ ref('logging') }}
    """,
    "models/staging_first.sql": """
        {% do run_query('create or replace table scratch as select 5 as n') if execute %}
        select {{ run_query('select n from scratch')[0][0] if execute }} as n -- {{ ref('dropping') }}
    """,
    "models/last.sql": (
        "select {{ run_query('from ' ~ ref('staging_first'))[0][0] if execute }} n -- {{ ref('staging_first') }}"
    ),
}
HOOKS = {
    "on-run-start": "insert into log values ('start')",
    "on-run-end": "{% do run_query('insert into log values (2)') if execute %}",
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = tiny(tmp_path_factory.mktemp("looking"), FILES, **HOOKS)
    load(project, "orders")
    project.sql("create table log (entry varchar)")
    run = project.run()
    entries = project.sql("from log")
    project.sql("delete from log; create table spare (id int); update scratch set n = 0")
    return project, run, entries


def is_untouched(project):
    return (project.sql("from log"), project.sql("from scratch"), "spare" in project.tables()) == ([], [(0,)], True)


def test_the_hooks_run_once_however_many_models_ask_the_warehouse_and_measuring_runs_none(built):
    project, run, entries = built

    assert run.success, run.failure
    assert entries == [("start",), ("model",), ("1",), ("2",)]
    assert project.sql("from last") == [(5,)]


@pytest.mark.parametrize(
    "command", [["audit"], ["adopt"], ["explain", "logging", "--compile"]], ids=lambda words: words[0]
)
def test_a_review_command_writes_nothing(built, command):
    done = built[0].gov(*command)

    assert done.returncode == 0, done.stderr
    assert is_untouched(built[0])


def test_a_check_writes_nothing_and_names_the_model_whose_sql_needs_a_write(built):
    done = built[0].gov("check", "--live", "--format", "json")

    (skipped,) = (entry for entry in json.loads(done.stdout)["skipped"] if entry["what"] == "hidden references")
    assert (done.returncode, skipped["nodes"]) == (0, ["model.tiny.staging_first"])
    assert "a statement that writes" in skipped["reason"]
    assert is_untouched(built[0])


def test_the_checks_job_writes_nothing_and_gives_that_model_no_result(built):
    run = built[0].run(job="governance_checks_job")

    assert run.success, run.failure
    assert {name for name, check in run.checks if check == "authorization"} == {"logging", "dropping", "last"}
    assert is_untouched(built[0])


def test_the_jinja_of_an_unselected_ancestor_writes_nothing(built):
    project = built[0]

    run = project.run(AssetSelection.assets("last"), defs=build_definitions(project.root))

    assert run.success, run.failure
    assert project.sql("delete from log returning entry") == [("start",), ("2",)]
    assert is_untouched(project)
