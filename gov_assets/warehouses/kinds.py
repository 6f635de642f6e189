"""The one list of warehouses."""

from gov_assets.warehouses import bigquery, duckdb
from gov_assets.warehouses.base import WarehouseKind

KINDS = [
    bigquery.KIND,
    duckdb.KIND,
    WarehouseKind(
        "postgres",
        "PostgreSQL",
        enforces_all_constraints=True,
        knows_modification_time=False,
        default_schema="public",
        fold_column_name=str.lower,
    ),
    WarehouseKind("snowflake", "Snowflake", fold_column_name=str.upper),
]


def kind_of(adapter: str) -> WarehouseKind:
    return next((kind for kind in KINDS if kind.adapter == adapter), None) or WarehouseKind(adapter, adapter)
