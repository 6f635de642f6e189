"""Counts the calls that one more tested model costs on BigQuery's emulator and on fakesnow, beside plain dbt.

    python -m benchmarks.calls [--list]

Each project is built twice, and the second build counts. What a run costs once is taken out by comparing a project of
two models with one of one.
"""

import json
import os
import re
import sys
import tempfile
from pathlib import Path

from scripts.emulator import SNOWFLAKE, running_emulator
from tests.support.factories import PII
from tests.support.lakes import BigQueryShop, SnowflakeShop, relay, snowflake_login
from tests.support.shops import models

KINDS = {
    "table": "select 1 as id, 'a' as email",
    "incremental": "{{ config(materialized='incremental', unique_key='id', incremental_strategy='STRATEGY') }}"
    "select 1 as id, 'a' as email",
}


def calls(warehouse: str, upstream: str, sql: str, size: int, program: str, is_tagged: bool) -> list[str]:
    names, seen = [f"model_{number}" for number in range(size)], list[str]()
    columns = [{"name": "id", "data_tests": ["not_null"]}, *[{"name": "email", "policy_tags": [PII]}] * is_tagged]
    strategy = "merge" if warehouse == "BigQuery" else "delete+insert"
    files = models(**dict.fromkeys(names, sql.replace("STRATEGY", strategy)))
    files["models/schema.yml"] = {"models": [{"name": name, "columns": columns} for name in names]}
    with tempfile.TemporaryDirectory() as folder, relay(upstream) as server:
        if warehouse == "BigQuery":
            shop = BigQueryShop(Path(folder), files, upstream, through=server.endpoint, threads=1)
        else:
            shop = SnowflakeShop(Path(folder), files, snowflake_login(upstream), through=server.endpoint)
        assert getattr(shop, program)().status == 0
        server.handle = lambda request, forward: seen.append(request) or forward()
        assert getattr(shop, program)().status == 0
    return [request for request in seen if warehouse == "BigQuery" or "query-request" in request]


def brief(request: str) -> str:
    method, path, body = request.split(" ", 2)
    sent = json.loads(body or "{}")
    text = (
        sent.get("sqlText") or sent.get("query") or sent.get("configuration", {}).get("query", {}).get("query") or body
    )
    return " ".join([method, path.partition("?")[0][-50:], *re.sub(r"(?s)/\*.*?\*/", "", text).split()])[:170]


def main() -> None:
    os.environ.update(DO_NOT_TRACK="1", NO_GCE_CHECK="true", SNOWFLAKE_DISABLE_PLATFORM_DETECTION="true")
    for warehouse, arguments in (("BigQuery", ()), ("Snowflake", (SNOWFLAKE,))):
        with running_emulator(*arguments) as upstream:
            for kind, sql in KINDS.items():
                for is_tagged in (False, True) if warehouse == "BigQuery" else (False,):
                    counts = []
                    for program in ("plain_build", "build"):
                        one, two = (calls(warehouse, upstream, sql, size, program, is_tagged) for size in (1, 2))
                        counts.append(len(two) - len(one))
                    title = f"{warehouse}, {'tagged ' * is_tagged}{kind}"
                    print(f"{title}: {counts[1]} calls for dbt's {counts[0]}, {counts[1] / counts[0]:.1f}x", flush=True)
                    if "--list" in sys.argv:
                        print(*map(brief, one), sep="\n")


if __name__ == "__main__":
    main()
