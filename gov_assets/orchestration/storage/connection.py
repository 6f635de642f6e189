"""Lets a build step store its events over one connection. Dagster would connect anew three times for each check."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from dagster import DagsterInstance

from gov_assets.orchestration.storage.private_speed import sqlite_kept_open

# PostgreSQL's and SQLAlchemy's values for "no limit".
_UNLIMITED = {"statement_timeout": 0, "pool_recycle": -1, "max_overflow": -1}


@contextlib.contextmanager
def event_log_kept_open(instance: DagsterInstance, run_id: str) -> Iterator[None]:
    storage: Any = instance.event_log_storage
    # An instance on PostgreSQL has imported that package, and no other needs it.
    postgres = sys.modules.get("dagster_postgres")
    if not (postgres and isinstance(storage, postgres.PostgresEventLogStorage)):
        with sqlite_kept_open(instance, run_id):
            yield
        return
    import sqlalchemy

    # Dagster's own way to a pool of connections, which its web server takes too.
    storage.optimize_for_webserver(**_UNLIMITED)
    with storage.index_connection() as connection:
        engine = connection.engine
    sqlalchemy.event.listen(engine, "checkout", _replace_if_closed)
    try:
        yield
    finally:
        engine.dispose()


def _replace_if_closed(connection: Any, *_: Any) -> None:
    """Has the pool open a new connection if the server has closed this one, as after an idle timeout."""
    import sqlalchemy

    try:
        with connection.cursor() as cursor:
            cursor.execute("select 1")
    except Exception as error:
        raise sqlalchemy.exc.DisconnectionError from error
