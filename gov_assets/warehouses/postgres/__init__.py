"""PostgreSQL. Its adapter is imported on use."""

import re
from functools import partial
from typing import Any

from gov_assets.warehouses.base import Access, Warehouse, WarehouseKind, needing_extra
from gov_assets.warehouses.grants import GrantRules
from gov_assets.warehouses.names import stored, written


def _open(access: Access) -> Warehouse:
    with needing_extra("PostgreSQL", "postgres"):
        from gov_assets.warehouses.postgres.tables import PostgresWarehouse
    return PostgresWarehouse(access)


def _begin_read_only(connection: Any) -> None:
    from gov_assets.warehouses.postgres.store import PostgresStore

    PostgresStore(lambda: connection).begin_read_only()


KIND = WarehouseKind(
    "postgres",
    "PostgreSQL",
    open=_open,
    tests_first=True,
    begin_read_only=_begin_read_only,
    grants=GrantRules(
        principal=lambda name: stored(re.sub(r"(?i)^group\s+", "", name.strip()), str.lower),
        spelled=partial(written, fold=str.lower),
        unseen=(("what functions and foreign tables hand on", "the catalog does not say what they read"),),
        has_default_readers=True,
        lists_everybody=True,
    ),
    drops_views_with_table=True,
    enforces_all_constraints=True,
    knows_modification_time=False,
    default_schema="public",
    fold_column_name=str.lower,
)
