"""From a dbt profile to a warehouse. Clients are imported on use, because they take seconds."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gov_assets.model.errors import GovError
from gov_assets.warehouses.base import Warehouse

if TYPE_CHECKING:
    from gov_assets.warehouses.bigquery.api import BigQueryApi


def open_warehouse(adapter: str, settings: Mapping[str, Any], project_dir: Path) -> Warehouse | None:
    """None for an adapter whose tables cannot be read. Nothing connects before the first question."""
    if adapter == "duckdb":
        from gov_assets.warehouses.duckdb import DuckDbWarehouse

        return DuckDbWarehouse(settings, project_dir)
    if adapter == "bigquery":
        from gov_assets.warehouses.bigquery.tables import BigQueryWarehouse

        return BigQueryWarehouse(open_bigquery(settings, project_dir))
    return None


def open_bigquery(settings: Mapping[str, Any], project_dir: Path) -> BigQueryApi:
    try:
        from gov_assets.warehouses.bigquery.api import BigQueryApi
        from gov_assets.warehouses.bigquery.client import create_client
    except ImportError as error:
        raise GovError(f"BigQuery needs an extra: pip install 'gov-assets[bigquery]' ({error})") from None
    return BigQueryApi(lambda: create_client(settings, project_dir))
