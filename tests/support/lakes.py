"""One dbt project on the BigQuery emulator or on fakesnow, with the schema `shop`, and what a reader of it sees."""

import contextlib
import gzip
import http.client
import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from scripts.emulator import SNOWFLAKE, running_emulator
from tests.support.emulator import client, profile
from tests.support.projects import tiny
from tests.support.shops import Shop, on


# Not shared between files: a database `shop` in one would make the schema `shop` ambiguous in another.
@pytest.fixture(scope="module")
def fakesnow():
    """What signs in to it. Tests share the server, so each takes a database of its own."""
    with running_emulator(SNOWFLAKE) as url:
        yield snowflake_login(url)


def snowflake_login(url):
    place = {"host": "127.0.0.1", "port": urlsplit(url).port, "protocol": "http", "insecure_mode": True}
    return place | {"account": "acme", "user": "dbt", "password": "dummy", "platform_detection_timeout_seconds": 0}


class _Lake(Shop):
    def start(self, root, files, output, governance, models):
        profiles = {"profiles.yml": {"tiny": {"target": "dev", "outputs": {"dev": output}}}}
        governance = {"severity": {"undeclared-table": "off"}} | (governance or {})
        self.root = root
        self.project = tiny(root, files | profiles, governance, models={"+materialized": "table"} | models)

    def everything(self):
        return {name: self.rows(name) for name in self.names()}


class BigQueryShop(_Lake):
    def __init__(self, root, files, emulator, governance=None, through=None, threads=2):
        """dbt and the gate reach the emulator `through` a relay, if there is one."""
        self.database = f"lake-{secrets.token_hex(4)}"
        self.client = client(emulator, self.database)
        output = profile(through or emulator, self.database) | {"threads": threads}
        self.start(root, files, output, governance, {"+persist_docs": {"columns": True}})
        for dataset in ("raw", "shop"):
            self.client.create_dataset(dataset)

    def sql(self, statement):
        return [tuple(row.values()) for row in self.client.query_and_wait(statement)]

    def names(self):
        tables = (table for dataset in self.client.list_datasets() for table in self.client.list_tables(dataset))
        return [f"{table.dataset_id}.{table.table_id}" for table in tables]

    def tags(self, table):
        schema = self.client.get_table(table).schema
        return {field.name: tag for field in schema for tag in (field.policy_tags.names if field.policy_tags else ())}

    def row_policies(self, table):
        path = f"{self.client.get_table(table).path}/rowAccessPolicies"
        listed = self.client._connection.api_request("GET", path).get("rowAccessPolicies", ())
        return {policy["rowAccessPolicyReference"]["policyId"] for policy in listed}


class SnowflakeShop(_Lake):
    def __init__(self, root, files, fakesnow, governance=None, through=None):
        import snowflake.connector

        self.database = f"lake_{secrets.token_hex(4)}"
        self.role = f"builder_{self.database}"
        login = fakesnow | {"role": self.role, "database": self.database, "schema": "shop"}
        self.connection = snowflake.connector.connect(**login)
        self.start(
            root,
            files,
            {
                "type": "snowflake",
                **login,
                "port": urlsplit(through).port if through else login["port"],
                "connect_retries": 0,
                "threads": 1,
            },
            governance,
            {},
        )
        self.sql("create schema if not exists DB.raw")
        for right in ("masking", "row access"):
            self.sql(f"grant apply {right} policy on account to {self.role}")

    def sql(self, statement):
        return self.connection.cursor().execute(statement.replace("DB.", f"{self.database}.")).fetchall()

    def names(self):
        listed = (f"{row[3]}.{row[1]}".lower() for row in self.sql(f"show objects in database {self.database}"))
        return [name for name in listed if not name.startswith(("information_schema", "_fs"))]


class _Forwarding(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))

        def forward():
            with contextlib.closing(http.client.HTTPConnection(urlsplit(self.server.upstream).netloc)) as connection:
                connection.request(self.command, self.path, body, dict(self.headers))
                response = connection.getresponse()
                return response.status, response.read()

        text = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        status, answer = self.server.handle(f"{self.command} {self.path} {text.decode()}", forward)
        with contextlib.suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Length", str(len(answer)))
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(answer)

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = serve

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def relay(upstream):
    """A server before the emulator. Its `handle` gets each request as text, and a function that passes it on."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Forwarding) as server:
        server.upstream, server.endpoint = upstream, f"http://127.0.0.1:{server.server_port}"
        server.handle, server.block_on_close = lambda _request, forward: forward(), False
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def refusal(code, reason):
    error = {"code": code, "message": reason, "errors": [{"reason": reason, "message": reason}]}
    return code, json.dumps({"error": error}).encode()


EVERY_WAREHOUSE = ("duckdb", "postgres", "bigquery", "snowflake")


def shop_on(warehouse, request, root, files, governance=None, threads=2):
    """For a project that runs on all four. fakesnow takes one thread."""
    if warehouse == "bigquery":
        return BigQueryShop(root, files, request.getfixturevalue("emulator"), governance, threads=threads)
    if warehouse == "snowflake":
        return SnowflakeShop(root, files, request.getfixturevalue("fakesnow"), governance)
    return Shop(root, files, on(warehouse, request), governance, login={"threads": threads})
