"""The `metadata` section of governance.yml."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from gov_assets.model.section import Section


class LakeConfig(Section, frozen=True):
    """Where Datastream writes: into one `dataset`, or else into a dataset for each schema."""

    project: str
    dataset: str | None = None
    dataset_prefix: str | None = None
    # The keys of a dbt-bigquery profile.
    connection: Mapping[str, Any] = {}

    def __post_init__(self) -> None:
        if self.dataset and self.dataset_prefix:
            raise ValueError("give dataset or dataset_prefix, not both")


class PushSchedule(Section, frozen=True):
    cron: str = "0 * * * *"
    timezone: str = "UTC"


class MetadataConfig(Section, frozen=True):
    marker: str = "%kw_meta_v1%"
    # Shell patterns for `table` or `schema.table`.
    include: tuple[str, ...] = ("*",)
    exclude: tuple[str, ...] = ()
    # What each migration starts with.
    search_path: tuple[str, ...] = ("public",)
    # A libpq connection string or URL.
    postgres: str | None = None
    lake: LakeConfig | None = None
    schedule: PushSchedule = PushSchedule()

    def __post_init__(self) -> None:
        if not self.marker.strip():
            raise ValueError("the marker is empty")

    @property
    def can_push(self) -> bool:
        return self.postgres is not None and self.lake is not None

    def covers(self, schema: str, table: str) -> bool:
        def matches(patterns: tuple[str, ...]) -> bool:
            return any(fnmatchcase(f"{schema}.{table}" if "." in pattern else table, pattern) for pattern in patterns)

        return matches(self.include) and not matches(self.exclude)
