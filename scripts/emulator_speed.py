"""Spares the emulator work that no test needs. Its own records in DuckDB would cost more than our queries."""

import contextlib
import functools
import re
import sys
import threading

import duckdb
from local_bigquery.catalog import metadata, row_access, tables
from local_bigquery.engine import database
from local_bigquery.jobs import store
from local_bigquery.models import Job
from local_bigquery.settings import settings

_OF_ONE_TABLE = re.compile(
    r"(.*) duckdb_columns\(\) WHERE database_name = \? AND schema_name = \? AND table_name = \? AND (.*)"
)
_fetch = database.fetch
_jobs: dict[tuple[str, str], str] = {}
# Without it, two statements on one table both store its modification time, which DuckDB takes for a conflict.
_records_lock = threading.Lock()


def unload_projects() -> None:
    """Forgets all projects and query results, which slow each look at a table. Call it only between test files."""
    for project in set(database.projects()) - {settings.default_project_id}:
        database.execute(f"DETACH {database.quote(project)}")
        database._attached.discard(project)
    database.execute(f"DROP SCHEMA emulator.{tables.RESULTS} CASCADE; CREATE SCHEMA emulator.{tables.RESULTS}")


def attach_plain_file(connection: duckdb.DuckDBPyConnection, project: str) -> None:
    """The emulator would make a DuckLake, for time travel."""
    connection.execute(f"ATTACH IF NOT EXISTS '{settings.data_dir / project}.project' AS {database.quote(project)}")
    database._attached.add(project)


def save_job(job: Job) -> Job:
    """Keeps the job in memory. `jobs.get` finds it there, and `jobs.list` does not."""
    _jobs[job.jobReference.projectId, job.jobReference.jobId] = job.model_dump_json(by_alias=True, exclude_none=True)
    return job


def load_job(*key: str) -> Job | None:
    return Job.model_validate_json(_jobs[key]) if key in _jobs else None


@functools.cache
def _records(sql: str, *keys: str) -> list[tuple]:
    return database.fetch(sql, list(keys))


def read_records(sql: str, keys: tuple[str, ...] = ()) -> list[tuple]:
    with _records_lock:
        return _records(sql, *keys)


def write_records(sql: str, keys: list[str]) -> None:
    with _records_lock:
        _records.cache_clear()
        database.execute(sql, keys)


def fetch(sql: str, keys: list[str] | None = None) -> list[tuple]:
    """Runs the emulator's query. One for a table's columns is rewritten, so that DuckDB reads only that table."""
    if keys and (asked := _OF_ONE_TABLE.fullmatch(sql)):
        columns = 'SELECT name AS column_name, NOT "notnull" AS is_nullable FROM pragma_table_info(?)'
        with contextlib.suppress(duckdb.CatalogException, duckdb.BinderException):
            return _fetch(f"{asked[1]} ({columns}) WHERE {asked[2]}", [database.quote(*keys[:3]), *keys[3:]])
    return _fetch(sql, keys)


def speed_up() -> None:
    database.fetch = fetch
    database._attach, database.projects = attach_plain_file, lambda: sorted(database._attached)
    store.save, store.load = save_job, load_job
    metadata.fetch, row_access.fetch, metadata.execute = read_records, read_records, write_records
    # Its tables are tiny. More threads, and DuckDB's search for pandas at each query, would double the work.
    database.connection().execute("SET threads = 1")
    sys.modules["pandas"] = None
