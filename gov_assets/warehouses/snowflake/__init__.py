"""Snowflake. Its adapter is imported on use."""

from gov_assets.warehouses.base import Access, Warehouse, WarehouseKind, needing_extra
from gov_assets.warehouses.grants import GrantRules
from gov_assets.warehouses.snowflake.principals import PUBLIC, principal, spelled


def _open(access: Access) -> Warehouse:
    with needing_extra("Snowflake", "snowflake"):
        from gov_assets.warehouses.snowflake.tables import SnowflakeWarehouse
    return SnowflakeWarehouse(access)


KIND = WarehouseKind(
    "snowflake",
    "Snowflake",
    open=_open,
    tests_first=True,
    grants=GrantRules(
        principal=principal,
        spelled=spelled,
        implied=lambda _principal: (PUBLIC,),
        unseen=(
            ("views and procedures outside the project", "Snowflake does not list them with a table's grants"),
            ("USAGE on the database and the schema", "a reader may have it from any of their roles"),
        ),
        mask_key="masking_policy",
        has_default_readers=True,
        has_unlisted_views=True,
    ),
    fold_column_name=str.upper,
)
