"""DuckDB. Its library is imported on use."""

from pathlib import Path
from typing import Any

from gov_assets.warehouses.base import Access, Warehouse, WarehouseKind


def _open(access: Access) -> Warehouse:
    from gov_assets.warehouses.duckdb.tables import DuckDbWarehouse

    return DuckDbWarehouse(access.settings, access.folder, borrow_cursor=access.borrow_cursor)


def _locked_file(access: Access) -> Path | None:
    path = str(access.settings.get("path") or ":memory:")
    return None if path.startswith((":memory:", "md:", "motherduck:")) else (access.folder / path).resolve()


def _begin_read_only(connection: Any) -> None:
    from gov_assets.warehouses.duckdb.store import DuckDbStore

    DuckDbStore(lambda: connection).begin_read_only()


KIND = WarehouseKind(
    "duckdb",
    "DuckDB",
    open=_open,
    tests_first=True,
    stages_python=True,
    begin_read_only=_begin_read_only,
    locked_file=_locked_file,
    has_grants=False,
    enforces_all_constraints=True,
    reports_exact_types=True,
    spells_columns_as_table=True,
    knows_modification_time=False,
    default_schema="main",
)
