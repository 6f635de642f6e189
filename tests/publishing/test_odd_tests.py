"""dbt tests whose Jinja or flags could give another result on staged rows than under plain dbt."""

import json

import pytest

from tests.publishing.test_differential import built_in_place
from tests.publishing.test_other_routes import twins
from tests.support.shops import Shop, models, with_tests

pytestmark = pytest.mark.slow

IDS = "select id from raw.ids"
LOGGING = """
    {{% call statement('log', auto_begin=true) %}} insert into raw.log values ('{0}') {{% endcall %}}
    {{% do adapter.commit() if execute %}} select * from {{{{ ref('{0}') }}}} where id > 90
""".format


def test_they_give_the_results_and_the_side_effects_that_they_give_under_dbt(tmp_path):
    tests = {
        "looping": """
            {% set table = ref('looping') %} select * from {{ table }} where false
            {% for column in adapter.get_columns_in_relation(table) if column.name | lower == 'id' %}
              {{ 'or id is null' if table.schema == 'shop' }}
            {% endfor %}
        """,
        "as_view": "{{ config(store_failures_as='view') }}" + LOGGING("as_view"),
        "cataloguing": LOGGING("cataloguing") + " and exists (from information_schema.tables)",
        "logging": LOGGING("logging"),
        "commented": "-- In {{ ref('commented').schema }}\nselect * from {{ ref('commented') }} where id > 90",
    }
    files = models(**dict.fromkeys((*tests, "dispatched"), IDS)) | {
        "models/tests.yml": with_tests("dispatched"),
        "macros/own.sql": """
            {% macro default__test_not_null(model, column_name) %}
              select * from {{ model }} where {{ column_name ~ ' is null' if model.schema == 'shop' else 'false' }}
            {% endmacro %}
        """,
    }
    files |= {f"tests/is_{name}.sql": sql for name, sql in tests.items()}
    setup = "create table raw.ids as select null::int as id; create table raw.log (name text)"
    plain, gated = twins(tmp_path, files, None, setup)

    oracle, run = plain.plain_build(), gated.build()

    assert [oracle.statuses[name] for name in ("is_looping", "not_null_dispatched_id")] == ["fail", "fail"]
    assert plain.rows("raw.log") == [("as_view",), ("cataloguing",), ("logging",)]
    assert (run.statuses, gated.everything()) == (oracle.statuses, plain.everything()), run.output
    assert built_in_place(run) == {"looping", "as_view", "cataloguing", "dispatched"}


def test_what_a_test_has_fetched_from_rejected_rows_is_not_held_against_the_live_table(tmp_path):
    fetched = {
        "queried": "run_query('select max(id) from ' ~ table)[0][0] > 1",
        "looked_up": "adapter.get_columns_in_relation(table) | length > 1",
    }
    files = models(**dict.fromkeys(fetched, "from raw.ids")) | {
        f"tests/is_{name}.sql": f"{{% set table = ref('{name}') %}} select 1 as id where {{{{ execute and {bad} }}}}"
        for name, bad in fetched.items()
    }
    shop = Shop(tmp_path, files)
    shop.sql("create table raw.ids as select 1 as id")
    assert shop.build().status == 0
    shop.sql("create or replace table raw.ids as select 2 as id, 2 as extra")

    run = shop.build()

    for name in fetched:
        assert shop.rows(f"shop.{name}") == [(1,)]
        assert "Readers still see the previous table" in run.results[name]["message"]


def test_with_warn_error_a_warning_holds_its_model_and_is_counted_on_the_live_table(tmp_path):
    files = models(warned="select id from raw.ids", lenient="select id from raw.ids") | {
        "models/warned.yml": with_tests("warned", severity="warn", warn_if="> 1"),
        "models/lenient.yml": with_tests("lenient", error_if="> 10"),
    }
    shop = Shop(tmp_path, files)
    shop.sql("create table raw.ids as select null::int as id")
    assert shop.build().status == 0
    shop.sql("insert into raw.ids values (null)")

    run = shop.build("--warn-error")

    assert (run.status, shop.rows("shop.warned"), shop.rows("shop.lenient")) == (1, [(None,)], [(None,)])
    assert "the live lenient fails not_null_lenient_id on 1 row" in run.results["lenient"]["message"]
    assert "bad rows" not in run.results["warned"]["message"]


def test_fail_fast_blames_the_test_and_not_the_models_that_it_has_not_reached(tmp_path):
    chain = {f"step_{n}": f"from {{{{ ref('step_{n - 1}') }}}}" for n in range(1, 5)}
    shop = Shop(tmp_path, models(bad=IDS, step_0=IDS, **chain) | {"models/tests.yml": with_tests("bad")})
    shop.sql("create table raw.ids as select null::int as id")

    run = shop.build("--fail-fast", "--threads", "1")

    assert (run.status, run.statuses["step_4"], "shop.step_4" in shop.names()) == (1, "skipped", False)
    assert "step_4." in run.output.partition("It holds: ")[2]
    assert "failed in dbt" not in run.output


def test_a_live_table_fails_a_test_whose_count_is_zero_or_negative(tmp_path):
    conditions = {"empty": "error_if='= 0'", "negative": "fail_calc='-1 - count(*)'", "cured": "error_if='= 0'"}
    tests = {
        f"tests/{name}_has_rows.sql": f"{{{{ config({config}) }}}} select * from {{{{ ref('{name}') }}}}"
        for name, config in conditions.items()
    }
    shop = Shop(tmp_path, models(**dict.fromkeys(conditions, "select 1 as id where false")) | tests)
    shop.sql("create table shop.empty (id int); create table shop.negative (id int)")
    shop.sql("create table shop.cured as select 1 as id")

    done = shop.project.gov("build")

    seen = json.loads(shop.project.gov("audit", "--format", "json").stdout)["readers_see"]
    states = {name: seen[f"model.tiny.{name}"]["state"] for name in conditions}
    assert states == {"empty": "failing", "negative": "failing", "cured": "held"}, done.stdout
    assert "the live empty fails empty_has_rows on 0 rows" in done.stderr
    assert shop.rows("shop.cured") == [(1,)]
