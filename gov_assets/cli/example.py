"""The example project, and the faults that can be planted in a copy of it."""

import shutil
from pathlib import Path
from typing import NamedTuple

from gov_assets.model.errors import GovError

_BUILT = shutil.ignore_patterns("target", ".gov", "logs", "*.duckdb", "*.duckdb.wal", ".user.yml", "__pycache__")


class PlantedFault(NamedTuple):
    summary: str
    path: str
    old: str
    new: str


FAULTS = {
    "reference": PlantedFault(
        "campaign_reach reads revenue, which only finance may read",
        "models/marts/marketing/campaign_reach.sql",
        "from {{ ref('dim_customers') }}\n",
        "from {{ ref('dim_customers') }}\nwhere exists (select 1 from {{ ref('revenue') }} where revenue > 100)\n",
    ),
    "contract": PlantedFault(
        "a new department in the raw data would add a column to dim_orders",
        "macros/shop_data.sql",
        "[6, 'Skipping rope', 'toys', 7]",
        "[6, 'Skipping rope', 'sports', 7]",
    ),
    "tag": PlantedFault(
        "dim_customers copies a phone number into a column without a tag",
        "models/marts/marketing/dim_customers.sql",
        "    users.country,\n",
        "    users.country,\n    users.phone as callback,\n",
    ),
    "stale": PlantedFault(
        "the events have not been loaded for five days",
        "dbt_project.yml",
        "stalled_tables: []",
        "stalled_tables: [events]",
    ),
    "test": PlantedFault(
        "dim_customers lists a customer once for each order status, which fails its unique test",
        "models/marts/marketing/dim_customers.sql",
        "users.phone, users.country\n",
        "users.phone, users.country, orders.status\n",
    ),
    "warning": PlantedFault(
        "an order has a status that nobody expects",
        "macros/shop_data.sql",
        "[105, 4, 'placed', ",
        "[105, 4, 'misplaced', ",
    ),
}


def example_dir() -> Path:
    """Inside the package when it is installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parent.parent
    return package / "example" if (package / "example").is_dir() else package.parent / "dbt_project"


def copy_example(folder: Path, faults: tuple[str, ...] = ()) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise GovError(f"{folder} exists and is not an empty folder. Name a new one.")
    shutil.copytree(example_dir(), folder, ignore=_BUILT, copy_function=shutil.copyfile, dirs_exist_ok=True)
    for path in (folder, *folder.rglob("*")):
        # An installed package may be read-only.
        path.chmod(path.stat().st_mode | 0o200)
    for fault in map(FAULTS.__getitem__, dict.fromkeys(faults)):
        text = (folder / fault.path).read_text(encoding="utf-8")
        if fault.old not in text:
            raise GovError(f"{example_dir() / fault.path} has been edited, so this fault cannot be planted in it.")
        (folder / fault.path).write_text(text.replace(fault.old, fault.new), encoding="utf-8")
