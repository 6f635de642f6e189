"""On BigQuery and Snowflake, a live incremental table gets the writes that plain dbt sends, and no others."""

import json
import re
from urllib.parse import unquote

import pytest

from tests.support.lakes import BigQueryShop, SnowflakeShop, relay
from tests.support.shops import models, with_tests

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The .insecure_mode. connection property")]

ROWS = "select id, day from raw.orders"
BY_DAY = {"field": "day", "data_type": "date", "granularity": "day"}
OVERWRITE = {"incremental_strategy": "insert_overwrite", "partition_by": BY_DAY}
BATCHES = {"incremental_strategy": "microbatch", "event_time": "day", "batch_size": "day", "begin": "2026-01-01"}
ON_BIGQUERY = {
    "merged": {"unique_key": "id"},
    "filtered": {"unique_key": "id", "partition_by": BY_DAY, "require_partition_filter": True},
    "overwritten": OVERWRITE,
    "listed": OVERWRITE | {"partitions": ["date '2026-01-02'"]},
    "since_latest": OVERWRITE,
    "copied": OVERWRITE | {"partition_by": BY_DAY | {"copy_partitions": True}},
    "ingested": OVERWRITE | {"partition_by": BY_DAY | {"time_ingestion_partitioning": True}},
    "batched": OVERWRITE | BATCHES,
}
ON_SNOWFLAKE = {
    "appended": {"incremental_strategy": "append"},
    "replaced": {"incremental_strategy": "delete+insert", "unique_key": "id"},
    "merged": {"incremental_strategy": "merge", "unique_key": "id"},
    "overwritten": {"incremental_strategy": "insert_overwrite"},
    "batched": BATCHES,
}
_ROWS_COME_FROM = (
    r"select id, day from raw\.orders( where day >= _dbt_max_partition)?|select \* from \S+__gov_\w+_add\W?(?<!\))",
    r"[^\s(]+__dbt_tmp\w*[`\"]?",
)


def files(configs):
    def sql(name, config):
        arguments = ", ".join(f"{key}={value!r}" for key, value in config.items())
        since = " where day >= _dbt_max_partition" * (name == "since_latest")
        return f"{{{{ config(materialized='incremental', {arguments}) }}}} {ROWS}{since}"

    tests = with_tests(*configs, where="day >= '2026-01-01'")
    return models(**{name: sql(name, config) for name, config in configs.items()}) | {"models/tests.yml": tests}


def writes(requests, database, name):
    """Those that change the live table, without what tells where the rows come from."""
    live = rf"""[`"]?{database}[`"]?\.[`"]?shop[`"]?\.[`"]?{name}\b"""
    changing = rf"(?i)(merge into|insert (overwrite )?into|delete from|update|(create|alter|drop)( \w+)* table) {live}"
    found = []
    for method, path, body in (request.split(" ", 2) for request in requests):
        sent = json.loads(body or "{}")
        job = sent.get("configuration", {})
        text = sent.get("sqlText") or job.get("query", {}).get("query") or ""
        text = " ".join(re.sub(r"(?s)/\*.*?\*/|--[^\n]*", "", text).split()).replace("( ", "(").replace(" )", ")")
        for statement in filter(re.compile(changing).search, text.split(";")):
            for pattern in _ROWS_COME_FROM:
                statement = re.sub(f"(?i){pattern}", "ROWS", statement)
            found.append(re.sub(f"(?i){database}", "DB", statement).strip())
        to = job.get("copy", {}).get("destinationTable", {})
        if to.get("datasetId") == "shop" and to["tableId"].partition("$")[0] == name:
            found.append(f"copy to {to['tableId']}, {job['copy']['writeDisposition']}")
        if method != "GET" and re.search(rf"/datasets/shop/tables/{name}\b", unquote(path)):
            found.append(f"{method} {body}")
    return found


def recorded(upstream, make_shop, program, configs, layout):
    requests = []
    with relay(upstream) as server:
        shop = make_shop(server.endpoint)
        shop.sql("create table raw.orders as select 2 as id, date '2026-01-02' as day")
        for name, config in configs.items():
            shop.sql(f"create table shop.{name} {layout(config)} as select 1 as id, date '2026-01-01' as day")
        server.handle = lambda request, forward: requests.append(request) or forward()
        run = getattr(shop, program)("--event-time-start", "2026-01-02", "--event-time-end", "2026-01-03")
    return {
        name: (run.statuses[name], writes(requests, shop.database, name), shop.rows(f"shop.{name}")) for name in configs
    }


def test_bigquery(tmp_path_factory, emulator):
    def make_shop(endpoint):
        return BigQueryShop(tmp_path_factory.mktemp("writes"), files(ON_BIGQUERY), emulator, through=endpoint)

    plain, gated = (
        recorded(emulator, make_shop, program, ON_BIGQUERY, lambda c: "partition by day" * ("partition_by" in c))
        for program in ("plain_build", "build")
    )

    assert gated == plain, json.dumps([gated, plain], indent=1, default=str)
    assert [name for name, (_, sent, _) in plain.items() if not sent] == []


def test_snowflake(tmp_path_factory, fakesnow):
    def make_shop(endpoint):
        return SnowflakeShop(tmp_path_factory.mktemp("writes"), files(ON_SNOWFLAKE), fakesnow, through=endpoint)

    upstream = f"http://127.0.0.1:{fakesnow['port']}"
    plain, gated = (recorded(upstream, make_shop, p, ON_SNOWFLAKE, lambda _: "") for p in ("plain_build", "build"))

    assert gated == plain, json.dumps([gated, plain], indent=1, default=str)
    assert [name for name, (_, sent, _) in plain.items() if not sent] == []
