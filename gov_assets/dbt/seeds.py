"""The columns of seeds, which stand in their files and not in the manifest."""

import csv
from collections.abc import Iterable
from pathlib import Path

from gov_assets.model.project import Node
from gov_assets.model.table import LiveColumn, LiveTable


def seed_tables(root: Path, seeds: Iterable[Node]) -> dict[str, LiveTable]:
    """A seed whose header cannot be read for certain is left out, and its columns stay unknown."""
    tables = {}
    for seed in seeds:
        try:
            with (root / seed.path).open(encoding="utf-8-sig", newline="") as file:
                header = next(csv.reader(file), [])
        except (OSError, UnicodeDecodeError, csv.Error):
            continue
        has_other_delimiter = any(mark in name for name in header for mark in ";|\t")
        if header and not has_other_delimiter:
            tables[seed.id] = LiveTable(tuple(LiveColumn(name.strip(), "") for name in header))
    return tables
