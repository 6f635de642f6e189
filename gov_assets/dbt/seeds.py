"""The columns of seeds, which stand in their files and not in the manifest."""

import csv
from collections.abc import Iterable
from itertools import chain, count
from pathlib import Path
from string import ascii_lowercase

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
            tables[seed.id] = LiveTable(tuple(LiveColumn(name, "") for name in _column_names(header)))
    return tables


def _column_names(header: list[str]) -> list[str]:
    """As dbt gives them: an empty third one becomes `c`, and a second `id` becomes `id_2`.

    Whether spaces around a name stay depends on `quote_columns`, so lineage knows the column without them.
    """
    names: list[str] = []
    for position, written in enumerate(header):
        name = written or ascii_lowercase[position % 26] * (position // 26 + 1)
        spellings = chain([name], (f"{name}_{number}" for number in count(2)))
        names.append(next(spelling for spelling in spellings if spelling not in names))
    return [name.strip() or name for name in names]
