"""BigQuery's limits on descriptions, and where Datastream puts a PostgreSQL table."""

import re

from gov_assets.model.metadata_config import LakeConfig
from gov_assets.model.project import Relation

TABLE_DESCRIPTION_LIMIT = 16384


def shortened(description: str, limit: int) -> str:
    """Counts UTF-16 units, the stricter reading of "characters", so an emoji counts as two."""
    units = description.encode("utf-16-le", "replace")
    return description if len(units) <= 2 * limit else units[: 2 * limit - 2].decode("utf-16-le", "ignore") + "…"


def lake_relations(lake: LakeConfig, schema: str, table: str) -> list[Relation]:
    """Where to look, in order: under the name as it is, then with `_` for what is not a letter or a digit."""
    dataset = lake.dataset or plain_name(f"{lake.dataset_prefix}_{schema}" if lake.dataset_prefix else schema)
    name = f"{schema}_{table}" if lake.dataset else table
    spellings = [name] if re.fullmatch(r"[\w -]+", name) else []
    return [Relation(lake.project, dataset, spelling) for spelling in dict.fromkeys([*spellings, plain_name(name)])]


def plain_name(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)
