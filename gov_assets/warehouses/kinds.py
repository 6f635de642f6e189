"""The one list of warehouses."""

from collections.abc import Mapping
from typing import NamedTuple

from gov_assets.warehouses import bigquery, duckdb, postgres, snowflake
from gov_assets.warehouses.base import WarehouseKind

KINDS = [bigquery.KIND, duckdb.KIND, postgres.KIND, snowflake.KIND]


class Probes(NamedTuple):
    """What `gov doctor` tries that is particular to one warehouse."""

    # The statements that give TABLE a row policy which hides nothing.
    row_policy: tuple[str, ...] = ()
    # dbt config for its tables, and for each assumption about that, Jinja that tells whether it holds for `table`.
    config: Mapping[str, object] = {}
    facts: Mapping[str, str] = {}


PROBES = {
    "bigquery": Probes(
        ("create or replace row access policy own on TABLE grant to ('allAuthenticatedUsers') filter using (true)",),
        {"partition_by": {"field": "day_built", "data_type": "date"}, "cluster_by": "id"},
        {
            "Publishing keeps partitioning, clustering and descriptions.": (
                "adapter.get_bq_table(table).clustering_fields == ['id'] "
                "and adapter.get_bq_table(table).time_partitioning.field == 'day_built' "
                "and adapter.get_bq_table(table).schema[1].description == 'Made up.'"
            )
        },
    ),
    "duckdb": Probes(),
    "postgres": Probes(
        ("alter table TABLE enable row level security", "create policy everything on TABLE using (true)")
    ),
    "snowflake": Probes(
        (
            "create row access policy {{ named('everything') }} as (id int) returns boolean -> true",
            "alter table TABLE add row access policy {{ named('everything') }} on (id)",
        )
    ),
}


def kind_of(adapter: str) -> WarehouseKind:
    return next((kind for kind in KINDS if kind.adapter == adapter), None) or WarehouseKind(adapter, adapter)
