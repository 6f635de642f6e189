"""Shortcuts through the SQLite storage of an open instance. They use private names, and change no result."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dagster import DagsterInstance

from gov_assets.orchestration.compatibility import USED_OF_STORAGE, require


@contextlib.contextmanager
def sqlite_kept_open(instance: DagsterInstance, run_id: str) -> Iterator[None]:
    """For each event, Dagster connects to SQLite anew and compiles its SQL again, which is most of the cost."""
    require(USED_OF_STORAGE)
    # Here, so that loading the definitions does not pay for them.
    import sqlalchemy
    from dagster._core.storage.event_log.sqlite import sqlite_event_log as sqlite
    from dagster._core.storage.sqlite import SQLITE_BUSY_TIMEOUT_SECONDS

    storage = instance.event_log_storage
    if type(storage) is not sqlite.SqliteEventLogStorage or "_connect" in vars(storage):
        yield
        return
    options = {"timeout": SQLITE_BUSY_TIMEOUT_SECONDS}
    engines, connect_anew = {}, storage._connect
    for shard in (sqlite.INDEX_SHARD_NAME, run_id):
        # Dagster's own first connection makes the tables.
        with connect_anew(shard):
            engines[shard] = sqlalchemy.create_engine(storage.conn_string_for_shard(shard), connect_args=options)

    @contextlib.contextmanager
    def connect(shard: str) -> Iterator[Any]:
        if shard not in engines:
            with connect_anew(shard) as connection:
                yield connection
            return
        with storage._db_lock, engines[shard].begin() as connection:
            yield connection

    vars(storage)["_connect"] = connect
    try:
        yield
    finally:
        vars(storage).pop("_connect", None)
        for engine in engines.values():
            engine.dispose()


def skip_schema_check(instance: DagsterInstance, run_id: str) -> None:
    """For a run that has ended. Dagster loads all its migrations before it opens each run's SQLite file."""
    require(USED_OF_STORAGE)
    from dagster._core.storage.event_log.sqlite import SqliteEventLogStorage

    storage = instance.event_log_storage
    if type(storage) is SqliteEventLogStorage and Path(storage.path_for_shard(run_id)).is_file():
        storage._initialized_dbs.add(run_id)
