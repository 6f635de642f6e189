"""One dbt project on DuckDB or on PostgreSQL, with the schema `shop`, and what a reader of it sees."""

import contextlib
import fcntl
import os
import subprocess

import psycopg

from tests.support.engines import Invocation, gov_dbt
from tests.support.postgres import new_database, profile
from tests.support.projects import BIN, tiny

WAREHOUSES = ("duckdb", "postgres")
_TABLES = """
    select table_schema || '.' || table_name from information_schema.tables
    where table_schema not in ('information_schema', 'pg_catalog') and table_schema not like 'pg_temp%'
"""


class Shop:
    def __init__(self, root, files, server=None, governance=None, login=None, **settings):
        """On PostgreSQL if there is a `server`. `login` changes the profile."""
        self.url = server and new_database(server)
        output = {"type": "duckdb", "path": str(root / "tiny.duckdb"), "schema": "shop", "threads": 2}
        output = (profile(self.url) if server else output) | (login or {})
        profiles = {"profiles.yml": {"tiny": {"target": "dev", "outputs": {"dev": output}}}}
        governance = {"severity": {"undeclared-table": "off"}} | (governance or {})
        self.project = tiny(root, files | profiles, governance, **settings)
        self.root = root
        self.sql("create schema raw; create schema shop")

    def _connect(self):
        return psycopg.connect(self.url, autocommit=True) if self.url else self.project.connect()

    def sql(self, statement):
        with self._connect() as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def rows(self, table):
        return sorted(self.sql(f"select * from {table}"), key=repr)

    def everything(self):
        """The rows of every table and view, by its name."""
        quoted = {name: ".".join(f'"{part}"' for part in name.split(".")) for name in self.names()}
        with self._connect() as connection:
            rows = {name: connection.execute(f"select * from {table}").fetchall() for name, table in quoted.items()}
        return {name: sorted(found, key=repr) for name, found in rows.items()}

    def names(self):
        return [name for (name,) in self.sql(_TABLES)]

    def build(self, *arguments, **environ):
        return gov_dbt(self.project, "build", *arguments, **environ)

    def plain_build(self, *arguments):
        return Invocation(BIN / "dbt", self.project, "build", *arguments)

    @contextlib.contextmanager
    def building(self, *arguments, name="background"):
        """A gov-dbt that runs beside the test, with artifacts of its own."""
        command = [BIN / "gov-dbt", "build", *arguments, "--target-path", name, "--log-path", name]
        environ = {key: value for key, value in os.environ.items() if key != "PYTEST_CURRENT_TEST"}
        with (self.root / f"{name}.log").open("w") as log:
            fcntl.flock(log, fcntl.LOCK_EX)
            process = subprocess.Popen(command, cwd=self.root, env=environ, stdout=log, stderr=log)
        try:
            yield process
        finally:
            process.kill()
            process.wait()
            # A warm start's copy outlives its stand-in for a moment, and has the lock on the log until it ends.
            with (self.root / f"{name}.log").open() as log:
                fcntl.flock(log, fcntl.LOCK_EX)

    def is_waiting(self, event):
        """Whether one of dbt's connections waits for this, as `pg_stat_activity` names it."""
        where = f"datname = current_database() and application_name = 'dbt' and wait_event = '{event}'"
        return bool(self.sql(f"select 1 from pg_stat_activity where {where}"))

    @contextlib.contextmanager
    def pausing(self):
        """PostgreSQL: until the block ends, a query that has `PAUSE` in it waits."""
        with psycopg.connect(self.url) as connection:
            connection.execute("lock table raw.pause")
            yield


# A test's condition that is never true, and that reads the table which `Shop.pausing` locks.
PAUSE = "exists (select from raw.pause)"


def on(warehouse, request):
    """The `server` of a Shop."""
    return request.getfixturevalue("postgres_server") if warehouse == "postgres" else None


def with_tests(*names, tests=("not_null",), **config):
    """The YAML for models whose column `id` has these tests."""
    column = {"name": "id", "data_tests": [{test: {"config": dict(config)}} for test in tests]}
    return {"models": [{"name": name, "columns": [column]} for name in names]}


def models(**sql):
    return {f"models/{name}.sql": text for name, text in sql.items()}
