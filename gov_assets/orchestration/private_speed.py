"""Shortcuts through parts of Dagster that are not public. They change no result.

The gate declares several checks for each model, and Dagster's cost for a check is high, in places quadratic.
"""

# ruff: noqa: TID251
import contextlib
import copy
import functools
import gc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dagster import DagsterInstance, Nothing, Out, OutputMapping
from dagster._core.definitions.output import OutputDefinition, OutputPointer
from dagster._core.definitions.utils import check_valid_name

from gov_assets.orchestration.compatibility import USED_OF_STORAGE, require

_OF_OP = OutputDefinition(Nothing, is_required=False)
_OF_GRAPH = OutputDefinition()


@contextlib.contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Loading makes millions of objects and frees few, so Python would search them for cycles again and again."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            # This moves them to the oldest generation without a search.
            gc.freeze()
            gc.unfreeze()
        gc.enable()


def _named(template: OutputDefinition, name: str | None) -> OutputDefinition:
    output = copy.copy(template)
    output._name = check_valid_name(name or template.name)
    return output


class _OptionalNothing(Out):
    def to_definition(self, annotation_type: type, name: str | None, *_: Any, **__: Any) -> OutputDefinition:
        return _named(_OF_OP, name)


# An output that has no value and may be left out.
OPTIONAL = _OptionalNothing(Nothing, is_required=False)


class SameName(OutputMapping):
    """Dagster works these out anew for each subset of the graph."""

    @functools.cached_property
    def maps_from(self) -> OutputPointer:
        return OutputPointer(self.mapped_node_name, self.mapped_node_output_name)

    @functools.cached_property
    def _definition(self) -> OutputDefinition:
        return _named(_OF_GRAPH, self.graph_output_name)

    def get_definition(self, is_dynamic: bool) -> OutputDefinition:
        return self._definition


def speed_up_jobs(repository: Any) -> None:
    """Dagster resolves a repository's jobs when they are first asked for."""
    for name in ("get_job", "get_all_jobs"):
        setattr(repository, name, without_garbage_collection()(getattr(repository, name)))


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
