"""The strategies that replace whole partitions, with real dbt-bigquery on the emulator."""

import pytest

from tests.support.lakes import BigQueryShop
from tests.support.shops import models, with_tests

pytestmark = pytest.mark.slow

BY_DAY = "materialized='incremental', partition_by={'field': 'day', 'data_type': 'date', 'granularity': 'day'}"
ORDERS = "select id, day from {{ source('raw', 'orders') }}"
MODELS = {
    "overwritten": f"{{{{ config({BY_DAY}, incremental_strategy='insert_overwrite') }}}} {ORDERS}",
    "batched": f"{{{{ config({BY_DAY}, incremental_strategy='microbatch', event_time='day', batch_size='day', "
    f"begin='2026-01-01') }}}} {ORDERS}",
}
SOURCES = {"sources": [{"name": "raw", "tables": [{"name": "orders", "config": {"event_time": "day"}}]}]}


def test_partitions_are_replaced_only_after_the_test_has_passed(tmp_path, emulator):
    shop = BigQueryShop(tmp_path, models(**MODELS) | {"models/schema.yml": with_tests(*MODELS) | SOURCES}, emulator)
    old = "select * from unnest([struct(1 as id, date '2026-01-01' as day), (9, date '2026-01-02')])"
    shop.sql("; ".join(f"create table shop.{name} partition by day as {old}" for name in MODELS))
    shop.sql("create table raw.orders (id int64, day date)")

    def ids_after(load):
        shop.sql(load)
        run = shop.build("--event-time-start", "2026-01-02", "--event-time-end", "2026-01-04")
        return run, [[row[0] for row in shop.rows(f"shop.{name}")] for name in MODELS]

    bad, ids = ids_after("insert into raw.orders values (2, '2026-01-02'), (null, '2026-01-03')")
    assert ids == [[1, 9]] * 2
    assert all(f"not_null_{name}_id failed on 1 row" in bad.results[name]["message"] for name in MODELS), bad.output
    advice = [item["help"] for item in bad.report["findings"] if item["code"] == "unpublished-rows"]
    assert ["--replay" in text for text in advice] == [False, False]

    good, ids = ids_after("update raw.orders set id = 3 where id is null")
    assert (good.status, ids) == (0, [[1, 2, 3]] * 2), good.output
    assert [name for name in shop.names() if "candidate" in name] == []
