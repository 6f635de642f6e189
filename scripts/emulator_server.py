"""Serves local-bigquery on a loopback port. It runs in the emulator's own environment; see emulator.py."""

import json
import re
import sysconfig
from pathlib import Path

import duckdb
from emulator_grants import runnable
from emulator_speed import speed_up, unload_projects
from emulator_tables import correct
from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from local_bigquery.app import app
from loopback import serve

# dbt's insert_overwrite sets one variable in the form for several, which the emulator lacks. See "SET" in
# https://cloud.google.com/bigquery/docs/reference/standard-sql/procedural-language
_ONE_OF_A_STRUCT = re.compile(r"(?i)\bset \((\w+)\) = \(\s*select as struct")


@app.middleware("http")
async def serve_dbt(request: Request, call_next):
    """dbt sends grants, and reads the destination of a CREATE TABLE AS job. The emulator knows neither."""
    if request.method == "POST" and request.url.path.startswith("/bigquery/") and request.url.path.endswith("/jobs"):
        job = await request.json()
        if query := job.get("configuration", {}).get("query"):
            query["query"] = await run_in_threadpool(
                runnable, _ONE_OF_A_STRUCT.sub(r"set \1 = (select", query["query"])
            )
            request._body = json.dumps(job).encode()
    response = await call_next(request)
    if "/jobs" not in request.url.path or response.headers.get("content-type") != "application/json":
        return response
    job = json.loads(b"".join([chunk async for chunk in response.body_iterator]))
    if target := job.get("statistics", {}).get("query", {}).get("ddlTargetTable"):
        job["configuration"]["query"].setdefault("destinationTable", target)
    return Response(json.dumps(job), response.status_code, media_type="application/json")


def main() -> None:
    # From their wheels, so that DuckDB downloads nothing. It still checks their signatures.
    for extension in Path(sysconfig.get_path("purelib")).glob("duckdb_extension_*/**/*.duckdb_extension"):
        duckdb.install_extension(str(extension))
    correct()
    speed_up()
    app.post("/unload")(unload_projects)
    serve(app)


if __name__ == "__main__":
    main()
