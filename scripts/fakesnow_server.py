"""Serves fakesnow on a loopback port. It runs in an environment of its own; see emulator.py."""

import gzip
import json
import re
import sys

from fakesnow.server import app, login_request, query_request, shared_fs, to_token
from fakesnow_access import DONE, Account, StatementError
from loopback import serve
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

account = Account()
roles_by_token: dict[str, str] = {}


async def log_in(request: Request) -> Response:
    response = await login_request(request)
    roles_by_token[json.loads(response.body)["data"]["token"]] = request.query_params.get(
        "roleName", "SYSADMIN"
    ).upper()
    return response


async def query(request: Request) -> Response:
    body = await request.body()
    is_zipped = request.headers.get("Content-Encoding") == "gzip"
    content = json.loads(gzip.decompress(body) if is_zipped else body)
    try:
        content["sqlText"] = runnable(content["sqlText"], roles_by_token[to_token(request)])
    except StatementError as error:
        return failure(error.code, str(error))
    body = json.dumps(content).encode()
    request._body = gzip.compress(body) if is_zipped else body
    response = await query_request(request)
    # The connector would retry a 500 for minutes.
    return failure("001003", json.loads(response.body)["message"]) if response.status_code == 500 else response


async def drop_telemetry(_request: Request) -> Response:
    """The connector sends it when it closes, and retries for seconds if it gets no answer."""
    return JSONResponse({"success": True})


def runnable(sql: str, role: str) -> str:
    """What fakesnow can run in its place."""
    statement = re.sub(r"(?s)/\*.*?\*/|--[^\n]*", "", sql).strip().rstrip(";").strip()
    if answer := account.answer(statement, role):
        return answer
    # DuckDB lets one transaction write to only one database.
    if statement.lower() in ("begin", "commit", "rollback"):
        return DONE
    # Nor does it keep a temporary table in a schema, as dbt does for an incremental model.
    sql = re.sub(r"(?i)(?<=create or replace)\s+temporary\b", "", sql)
    sql = re.sub(r"(?i)\scopy (?:grants|tags)\b", "", sql)
    sql = re.sub(r"(?i)^(create .*table \S+) clone (\S+)\s*$", r"\1 as select * from \2", sql)
    described = re.fullmatch(r"(?i)describe table (\S+)", statement)
    if described and (masks := account.masks_of(described[1])):
        database, schema, table = (part.strip('"').upper() for part in described[1].split("."))
        cases = " ".join(f"when '{column}' then '{policy}'" for column, policy in masks.items())
        return f"""
            select column_name as "name", data_type as "type", case column_name {cases} end as "policy name"
            from {database}.information_schema.columns where table_schema = '{schema}' and table_name = '{table}'
            order by ordinal_position
        """
    return re.sub(r"(?is)\swith row access policy \S+ on \(.*?\)", "", sql)


def failure(code: str, message: str) -> Response:
    data = {"errorCode": code, "sqlState": "42000"}
    return JSONResponse({"data": data, "code": code, "message": message, "success": False})


def main() -> None:
    routes = {
        "/session/v1/login-request": log_in,
        "/queries/v1/query-request": query,
        "/telemetry/send": drop_telemetry,
    }
    app.router.routes[:0] = [Route(path, answer, methods=["POST"]) for path, answer in routes.items()]
    # Its tables are tiny. More threads, and DuckDB's search for pandas at each query, would only add work.
    shared_fs.duck_conn.execute("SET threads = 1")
    sys.modules["pandas"] = None
    serve(app)


if __name__ == "__main__":
    main()
