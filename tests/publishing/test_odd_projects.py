"""Projects as people really write them. Each is built twice by plain dbt on a twin, and has to end the same."""

import json

import pytest

from tests.publishing.test_differential import built_in_place, seen_by_readers
from tests.support.shops import WAREHOUSES, Shop, models, on, with_tests

pytestmark = pytest.mark.slow

ROWS = "select id, {{ var('n') }} as n from raw.ids where id <= {{ var('n') }} + 1"


def configured(sql=ROWS, **config):
    return f"{{{{ config({', '.join(f'{key}={value!r}' for key, value in config.items())}) }}}} {sql}"


def incremental(sql=ROWS, **config):
    return configured(sql, materialized="incremental", **config)


def changing(first, then):
    return f"{{{{ config(materialized='{first}' if var('n', 1) == 1 else '{then}') }}}} {ROWS}"


SQL = {
    "accented": configured(alias="Größe", meta={"keep_versions": 1}),
    "reserved": incremental(alias="Order", unique_key="id"),
    "long_name": incremental(alias="x" * 50, unique_key="id"),
    "long_schema": configured(schema="s" * 55, meta={"keep_versions": 1}),
    "commented": ROWS + " -- to the end",
    "no_rows": incremental(ROWS + " and false"),
    "two_keys": incremental("select id, nullif(id, 1) as n from raw.ids", unique_key=["id", "n"]),
    "quoted_key": incremental('select id, id as "Order Id", {{ var("n") }} as n from raw.ids', unique_key='"Order Id"'),
    "computed_key": incremental(unique_key="id + 0"),
    "unequal_types": incremental("select id, '{}'::json as j, array[id] as a from raw.ids"),
    "with_predicate": incremental(unique_key="id", incremental_predicates=["n > 1"]),
    "gains": incremental("select id, 1 as c{{ var('n') }} from raw.ids", on_schema_change="sync_all_columns"),
    "ignores": incremental("select id {{ ', 1 as more' if is_incremental() }} from raw.ids", unique_key="id"),
    "reordered": incremental("select {{ '2 as n, id' if is_incremental() else 'id, 1 as n' }} from raw.ids"),
    "widens": incremental("select id, 'a'::varchar({{ var('n') }}) as word from raw.ids"),
    "was_view": changing("view", "incremental"),
    "was_table": changing("table", "view"),
    "was_incremental": changing("incremental", "table"),
    "percent": "select id, '100% {{ \"{{\" }} ; $$' as text from raw.ids",
    "logs_by_jinja": configured(
        post_hook="{% do run_query('insert into raw.log values (1)') %}{% if execute %}{% do adapter.commit() %}"
        "{% endif %} insert into raw.log values (2)"
    ),
    "trimmed": incremental(unique_key="id", post_hook="delete from {{ this }} where id = 1"),
}


@pytest.mark.parametrize("warehouse", WAREHOUSES)
def test_they_end_as_under_dbt(warehouse, request, tmp_path):
    sql = {name: text for name, text in SQL.items() if warehouse == "postgres" or name != "logs_by_jinja"}
    files = models(**sql) | {"models/tests.yml": with_tests(*sql)}
    plain, gated = (Shop(tmp_path / name, files, on(warehouse, request)) for name in ("plain", "gated"))
    for shop in (plain, gated):
        shop.sql("create table raw.ids as select * from (values (1), (2), (3)) as v (id); create table raw.log (n int)")

    for arguments in (("--vars", "{n: 1}"), ("--vars", "{n: 2}"), ("--vars", "{n: 2}", "--empty")):
        oracle, run = plain.plain_build(*arguments), gated.build(*arguments)

        assert set(oracle.statuses.values()) >= {"success"}, oracle.output
        assert run.statuses == oracle.statuses, run.output
        assert seen_by_readers(gated, warehouse) == seen_by_readers(plain, warehouse)
        assert built_in_place(run) == set(), json.dumps(run.report["findings"], indent=1)
