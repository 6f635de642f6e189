"""Publishing on BigQuery: a copy job puts a tested table in place, with its tags and row policies."""

import time
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import quote

from gov_assets.model.errors import GovError
from gov_assets.model.project import Relation
from gov_assets.warehouses.base import DeniedError, NotFoundError, UnansweredError
from gov_assets.warehouses.bigquery.api import BigQueryApi
from gov_assets.warehouses.bigquery.calls import ChangedError
from gov_assets.warehouses.bigquery.iam import dataset_grants
from gov_assets.warehouses.bigquery.schema import Resource, live_table, set_tag, tag_of, tags_of, walk_fields
from gov_assets.warehouses.candidates import KeptTable, Listed, mark_in
from gov_assets.warehouses.store import Settings, Standing, Store
from gov_assets.warehouses.strategy import Strategy

_KEPT_SECONDS = 7 * 86400
# A new table takes these from its dataset, so the candidate has to find the same ones as the live table would.
_DATASET_DEFAULTS = (
    "defaultTableExpirationMs",
    "defaultPartitionExpirationMs",
    "defaultCollation",
    "defaultRoundingMode",
    "defaultEncryptionConfiguration",
)
# A copy job is only documented to bring the rows, the schema and the constraints.
_OPTIONS = ("description", "friendlyName", "labels", "expirationTime", "requirePartitionFilter", "timePartitioning")
_DESCRIPTION = "gov_assets tests new tables here, and keeps rejected rows. Only dbt's account should have access."
_LAYOUT = ("partition_by", "cluster_by", "partition_expiration_days", "hours_to_expiration", "enable_change_history")


class BigQueryStore(Store):
    copies_protections = has_lasting_temporary_tables = has_policy_tags = True
    refills_seeds = False
    has_session = False

    def __init__(self, api: BigQueryApi, most_bytes: int | None = None) -> None:
        self._api = api
        self._most_bytes = most_bytes

    def name(self, parts: Sequence[str]) -> str:
        return ".".join(f"`{part}`" for part in parts if part)

    def rows(self, sql: str) -> list[Any]:
        return self._api.query(sql, self._most_bytes)

    def fold_column(self, name: str) -> str:
        return name.lower()

    def row_key(self, columns: Sequence[str], types: Mapping[str, str] = {}) -> str:
        return f"to_json_string(struct({self.column_list(columns)}))"

    def prepare(self, candidates: Relation, live: Relation) -> str | None:
        model = self._api.request("GET", _path(live))
        try:
            try:
                found = self._api.request("GET", _path(candidates))
            except NotFoundError:
                found = self._create_dataset(candidates, model)
            if changed := {key: model.get(key) for key in _DATASET_DEFAULTS if model.get(key) != found.get(key)}:
                self._api.request("PATCH", _path(candidates), changed)
        except DeniedError as error:
            return f"dbt's account may not create or use the dataset {candidates.schema} ({error})"
        if str(found.get("location")).lower() != str(model.get("location")).lower():
            return f"the dataset {candidates.schema} is in {found.get('location')}, and {live.schema} is not"
        readers = [g.grantee for g in dataset_grants(found.get("access", ()), "") if not g.is_privileged]
        others = [name for name in readers if name.partition(":")[2] != self._account.lower()]
        return f"{others[0]} can read the dataset {candidates.schema}" if others else None

    @cached_property
    def _account(self) -> str:
        return str(self.rows("select session_user()")[0][0])

    def _create_dataset(self, candidates: Relation, model: Resource) -> Resource:
        """Without an access list, BigQuery would admit the project's readers."""
        member = "iamMember" if "://" in self._account else "userByEmail"
        dataset = {key: model[key] for key in ("location", "isCaseInsensitive", *_DATASET_DEFAULTS) if key in model} | {
            "datasetReference": {"projectId": candidates.database, "datasetId": candidates.schema},
            "access": [{"role": "OWNER", member: self._account}],
            "description": _DESCRIPTION,
        }
        try:
            return self._api.request("POST", f"/projects/{candidates.database}/datasets", dataset)
        except ChangedError:
            return self._api.request("GET", _path(candidates))

    def listing(self, schemas: Set[Relation]) -> list[Listed]:
        def listed(table: Relation) -> Listed:
            comment = None
            with suppress(NotFoundError):
                comment = self._api.get_table(table).get("description")
            return Listed(table, entries[table].get("type") == "VIEW", comment)

        entries: dict[Relation, Resource] = {}
        for schema in sorted(schemas):
            with suppress(NotFoundError):
                found = self._api.listing(schema.database, schema.schema)
                entries |= {schema._replace(table=name): entry for name, entry in found.items()}
        return self._api.each(listed, entries)

    def look(self, table: Relation) -> Standing | None:
        try:
            found = self._api.get_table(table)
        except NotFoundError:
            return None
        kind, rows, size = str(found.get("type", "TABLE")).lower(), found.get("numRows", 0), found.get("numBytes", 0)
        return Standing(
            kind,
            int(rows),
            size=int(size),
            is_streaming="streamingBuffer" in found,
            details=found,
            identity=str(found.get("creationTime")),
            last_change=found.get("lastModifiedTime"),
        )

    def count(self, table: Relation) -> int:
        """A query would need a filter on some tables, and reads only what the row policies let through."""
        return int(self._api.get_table(table).get("numRows", 0))

    def columns(self, table: Relation) -> Mapping[str, str]:
        return {column.name: column.type for column in live_table(self._api.get_table(table)).columns}

    def strategy(self, settings: Settings) -> Strategy:
        layout = settings.get("partition_by")
        if settings.get("incremental_strategy") not in ("insert_overwrite", "microbatch") or not layout:
            return super().strategy(settings)
        kind, unit = str(layout.get("data_type", "date")).lower(), layout.get("granularity", "day")
        field = f"date({layout['field']})" if kind == "date" else layout["field"]
        partition = field if kind == "int64" or (kind, unit) == ("date", "day") else f"{kind}_trunc({field}, {unit})"
        return Strategy(partition=partition, partitions=tuple(map(str, settings.get("partitions") or ())))

    def settings_to_leave_out(self, settings: Settings, may_go_live: bool) -> Sequence[str]:
        return ("require_partition_filter", "grant_access_to", *(() if may_go_live else _LAYOUT))

    def every_partition(self, settings: Settings) -> str:
        if not (settings.get("require_partition_filter") and (layout := settings.get("partition_by"))):
            return "true"
        field = "_PARTITIONTIME" if self.changes_columns(settings) else layout["field"]
        return f"({field} is null or {field} is not null)"

    def changes_columns(self, settings: Settings) -> bool:
        layout = settings.get("partition_by")
        return isinstance(layout, dict) and bool(layout.get("time_ingestion_partitioning"))

    def copy(self, table: Relation, standing: Standing, to: Relation, where: Sequence[str] = ("true",)) -> None:
        self._copy(table, standing, to, operationType="CLONE", writeDisposition="WRITE_EMPTY")

    def can_put_in_place(self, live: Relation, settings: Settings, has_constraints: bool) -> bool:
        return not (self.changes_columns(settings) or settings.get("enable_change_history"))

    def put_in_place(self, staged: Relation, standing: Standing, to: Relation, settings: Settings) -> Sequence[str]:
        """Not as a clone: those can only be three deep."""
        self._copy(staged, standing, to, writeDisposition="WRITE_TRUNCATE")
        needs_filter = bool(settings.get("require_partition_filter") and settings.get("partition_by"))
        return self._align(to, {**standing.details, "requirePartitionFilter": needs_filter})

    def _copy(self, table: Relation, standing: Standing, to: Relation, **options: str) -> None:
        key = standing.details.get("encryptionConfiguration")
        copy = {"sourceTable": _reference(table), "destinationTable": _reference(to), **options}
        copy |= {"destinationEncryptionConfiguration": key} if key else {}
        started = time.time()
        try:
            self._api.run_job({"copy": copy}, standing.details.get("location"))
        except UnansweredError:
            # The table may tell what has happened.
            with suppress(GovError):
                found = self._api.get_table(to)
                is_newer = int(found.get("lastModifiedTime", 0)) / 1000 >= started
                if is_newer and found.get("numRows") == standing.details.get("numRows"):
                    return
            raise

    def _align(self, table: Relation, wanted: Mapping[str, Any]) -> Sequence[str]:
        """Gives the table the tags and options of another. A patch removes what it sets to null."""
        found, patch = self._api.get_table(table), Resource()
        tags = tags_of(dict(wanted))
        repaired = self.add_tags(table, tags) if tags.keys() - tags_of(found).keys() else ()
        for key in (key for key in _OPTIONS if (found.get(key) or None) != (wanted.get(key) or None)):
            is_mapping = isinstance(found.get(key), dict)
            patch[key] = dict.fromkeys(found[key]) | (wanted.get(key) or {}) if is_mapping else wanted.get(key)
        if (resource_tags := wanted.get("resourceTags")) and resource_tags != found.get("resourceTags"):
            patch["resourceTags"] = resource_tags
        if patch:
            self._api.request("PATCH", _path(table), patch)
        return repaired

    def add_tags(self, table: Relation, tags: Mapping[str, str]) -> Sequence[str]:
        return self._api.add_tags(table, tags) if tags else ()

    def remove_tags(self, table: Relation) -> None:
        def untag(resource: Resource) -> None:
            for field in (field for _, field in walk_fields(resource) if tag_of(field)):
                set_tag(field, None)

        self._api.edit_table(table, untag)

    def protections(self, table: Relation) -> Mapping[str, str | None]:
        found = live_table(self._api.get_table(table))
        return {
            **{f"the policy tag {tag} on {path}": path for path, tag in (found.tags or {}).items()},
            **{f"the data policy on {path}": path for path in found.protected},
            **{f"the row access policy {name}": None for name in self._api.row_policies(table)},
        }

    def restore(self, version: KeptTable, live: Relation, replaced: KeptTable) -> None:
        """A copy job leaves the destination's IAM policy as it is."""
        old, new = self.look(version.relation), self.look(live)
        if old is None or new is None:
            raise GovError(f"{live if old else version.relation} is gone")
        self._copy(version.relation, old, live, writeDisposition="WRITE_TRUNCATE")
        kept = {key: new.details.get(key) for key in _OPTIONS if key != "timePartitioning"}
        if mark_in(kept["description"]):
            # An earlier try has brought these along from the version.
            kept |= {"description": None, "expirationTime": None}
        self._align(live, {**old.details, **kept})
        self.drop(version)

    def drop(self, *tables: Listed | KeptTable) -> None:
        for table in tables:
            with suppress(NotFoundError):
                self._api.request("DELETE", _path(table.relation))

    def mark(self, kept: KeptTable) -> None:
        expiry = None if kept.mark.is_unpublished else str(int((time.time() + _KEPT_SECONDS) * 1000))
        patch: Resource = {"description": kept.mark.as_comment(), "expirationTime": expiry}
        partitioning = self._api.get_table(kept.relation).get("timePartitioning") if expiry is None else None
        if partitioning:
            patch |= {"timePartitioning": partitioning | {"expirationMs": None}, "requirePartitionFilter": False}
        self._api.request("PATCH", _path(kept.relation), patch)

    def rename(self, kept: KeptTable, to: Relation) -> None:
        if not kept.is_view:
            super().rename(kept, to)
            return
        found = self._api.get_table(kept.relation)
        view = {key: found.get(key) for key in ("view", "description", "expirationTime")}
        self._api.request("POST", f"{_path(to._replace(table=''))}/tables", view | {"tableReference": _reference(to)})
        self.drop(kept)


def _path(relation: Relation) -> str:
    dataset = f"/projects/{relation.database}/datasets/{relation.schema}"
    return f"{dataset}/tables/{quote(relation.table)}" if relation.table else dataset


def _reference(table: Relation) -> Resource:
    return {"projectId": table.database, "datasetId": table.schema, "tableId": table.table}
