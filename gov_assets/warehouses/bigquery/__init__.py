"""BigQuery. Its client is imported on use, because that takes seconds."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gov_assets.warehouses.base import Access, Warehouse, WarehouseKind, needing_extra
from gov_assets.warehouses.bigquery.iam import RULES

if TYPE_CHECKING:
    from gov_assets.warehouses.bigquery.api import BigQueryApi

COLUMN_DESCRIPTION_LIMIT = 1024


def open_api(access: Access) -> BigQueryApi:
    with needing_extra("BigQuery", "bigquery"):
        from gov_assets.warehouses.bigquery.api import BigQueryApi
        from gov_assets.warehouses.bigquery.client import create_client
    return BigQueryApi(lambda: create_client(access.settings, access.folder))


def _open(access: Access) -> Warehouse:
    from gov_assets.warehouses.bigquery.tables import BigQueryWarehouse

    return BigQueryWarehouse(open_api(access), access)


KIND = WarehouseKind(
    "bigquery",
    "BigQuery",
    open=_open,
    tests_first=True,
    has_policy_tags=True,
    grants=RULES,
    replaces_seeds=True,
    reports_exact_types=True,
    queries_keep_type_parameters=False,
    folds_case=False,
    dbt_keeps_retrying=True,
    column_description_limit=COLUMN_DESCRIPTION_LIMIT,
)
