"""dbt's catalog.json: the tables as `dbt docs generate` saw them. It holds no policy tags."""

from pathlib import Path

import msgspec

from gov_assets.model.errors import GovError
from gov_assets.model.table import LiveColumn, LiveTable
from gov_assets.settings.files import read_text


class _CatalogColumn(msgspec.Struct):
    name: str
    type: str
    index: float = 0


class _Metadata(msgspec.Struct):
    type: str | None = None


class _CatalogTable(msgspec.Struct):
    metadata: _Metadata
    columns: dict[str, _CatalogColumn]


class _Catalog(msgspec.Struct):
    nodes: dict[str, _CatalogTable]
    sources: dict[str, _CatalogTable] = {}


def read_catalog(path: Path) -> dict[str, LiveTable]:
    try:
        catalog = msgspec.json.decode(read_text(path), type=_Catalog)
    except (msgspec.DecodeError, RecursionError) as error:
        raise GovError(f"{path} is no catalog from `dbt docs generate`: {error}") from None
    return {node_id: _live_table(table) for node_id, table in (catalog.nodes | catalog.sources).items()}


def _live_table(table: _CatalogTable) -> LiveTable:
    columns = sorted(table.columns.values(), key=lambda column: column.index)
    # Nested fields are listed a second time, as dotted columns; their parent's type holds them already.
    structs = tuple(f"{column.name}." for column in columns if "struct" in column.type.lower())
    return LiveTable(
        tuple(LiveColumn(column.name, column.type) for column in columns if not column.name.startswith(structs)),
        is_view=(table.metadata.type or "").lower() == "view",
    )
