"""Publishing on BigQuery: a copy job puts the tested candidate in place, with its tags and row policies."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import quote

from gov_assets.model.errors import GovError
from gov_assets.model.project import Relation
from gov_assets.warehouses.base import DeniedError, NotFoundError
from gov_assets.warehouses.bigquery.api import BigQueryApi
from gov_assets.warehouses.bigquery.calls import ChangedError
from gov_assets.warehouses.bigquery.iam import dataset_grants
from gov_assets.warehouses.bigquery.schema import Resource, live_table, tags_of
from gov_assets.warehouses.candidates import KeptTable
from gov_assets.warehouses.copies import (
    TURN,
    Copies,
    Listed,
    Replacement,
    Standing,
    Version,
    digest,
)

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


class BigQueryCopies(Copies):
    adapter_uses_api = True

    def __init__(self, api: BigQueryApi, most_bytes: int | None = None) -> None:
        self._api = api
        self._most_bytes = most_bytes

    def name(self, parts: Sequence[str]) -> str:
        return ".".join(f"`{part}`" for part in parts if part)

    def rows(self, sql: str) -> list[Any]:
        return self._api.query(sql, self._most_bytes)

    def row_key(self, columns: Sequence[str]) -> str:
        return f"to_json_string(struct({', '.join(self.name([column]) for column in columns)}))"

    def obstacle_of(self, config: Mapping[str, Any], sources: Sequence[Relation]) -> str | None:
        if config.get("enable_change_history") and config.get("materialized") == "incremental":
            return "a copy would not keep its change history"
        return super().obstacle_of(config, sources)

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

    def listing(self, schema: Relation, starting: str = "") -> list[Listed]:
        def listed(name: str) -> Listed:
            table, comment = schema._replace(table=name), None
            with suppress(NotFoundError):
                comment = None if name.endswith(TURN) else self._api.get_table(table).get("description")
            return Listed(table, entries[name].get("type") == "VIEW", comment)

        entries = self._api.listing(schema.database, schema.schema)
        return self._api.each(listed, (name for name in entries if name.startswith(starting)))

    def look(self, table: Relation) -> Standing | None:
        try:
            found = self._api.get_table(table)
        except NotFoundError:
            return None
        kind, policies, obstacle = str(found.get("type", "TABLE")).lower(), list[str](), None
        try:
            policies = self._api.row_policies(table) if kind == "table" else []
        except DeniedError:
            obstacle = "dbt's account may not list its row policies, which needs bigquery.rowAccessPolicies.list"
        if "streamingBuffer" in found:
            obstacle = "it has a streaming buffer, whose rows a clone would leave out"
        live = live_table(found)
        protections = {
            *(f"the policy tag of {path}" for path in live.tags or ()),
            *(f"the data policy of {path}" for path in live.protected),
            *(f"the row access policy {name}" for name in policies),
        }
        definition = digest([found.get(key) for key in ("schema", *_OPTIONS)], sorted(policies), obstacle)
        version = Version(str(found.get("lastModifiedTime")), int(found.get("numRows", 0)), definition)
        names, size = [column.name for column in live.columns], int(found.get("numBytes", 0))
        return Standing(kind, version, names, size, frozenset(protections), obstacle, details=found)

    def clone(self, table: Relation, standing: Standing, to: Relation) -> None:
        self._copy(table, standing, to, operationType="CLONE", writeDisposition="WRITE_EMPTY")
        self._align(to, standing.details)

    def replace(self, replacement: Replacement) -> None:
        """Not a clone: those can only be three deep."""
        self._copy(replacement.candidate, replacement.new, replacement.live, writeDisposition="WRITE_TRUNCATE")

    def finish(self, replacement: Replacement) -> Sequence[str]:
        wanted = replacement.new.details
        # The tags come first, and the rest must not depend on them.
        try:
            return self.add_tags(replacement.live, tags_of(dict(wanted)))
        finally:
            self._align(replacement.live, wanted)

    def add_tags(self, table: Relation, tags: Mapping[str, str]) -> Sequence[str]:
        return self._api.add_tags(table, tags) if tags else ()

    def _copy(self, table: Relation, standing: Standing, to: Relation, **options: str) -> None:
        key = standing.details.get("encryptionConfiguration")
        copy = {"sourceTable": _reference(table), "destinationTable": _reference(to), **options}
        copy |= {"destinationEncryptionConfiguration": key} if key else {}
        self._api.run_job({"copy": copy}, standing.details.get("location"))

    def _align(self, table: Relation, wanted: Mapping[str, Any]) -> None:
        """Gives the table the options of another. A patch removes what it sets to null."""
        found, patch = self._api.get_table(table), Resource()
        for key in (key for key in _OPTIONS if (found.get(key) or None) != (wanted.get(key) or None)):
            is_mapping = isinstance(found.get(key), dict)
            patch[key] = dict.fromkeys(found[key]) | (wanted.get(key) or {}) if is_mapping else wanted.get(key)
        if (tags := wanted.get("resourceTags")) and tags != found.get("resourceTags"):
            patch["resourceTags"] = tags
        if patch:
            self._api.request("PATCH", _path(table), patch)

    def drop(self, table: Relation, is_view: bool = False) -> None:
        with suppress(NotFoundError):
            self._api.request("DELETE", _path(table))

    def mark(self, kept: KeptTable) -> None:
        expiry = None if kept.mark.is_unpublished else str(int((time.time() + _KEPT_SECONDS) * 1000))
        patch: Resource = {"description": kept.mark.as_comment(), "expirationTime": expiry}
        partitioning = self._api.get_table(kept.relation).get("timePartitioning") if expiry is None else None
        if partitioning:
            patch |= {"timePartitioning": partitioning | {"expirationMs": None}, "requirePartitionFilter": False}
        self._api.request("PATCH", _path(kept.relation), patch)

    def read_turn(self, table: Relation) -> str | None:
        try:
            return str(self._api.get_table(table).get("description", ""))
        except NotFoundError:
            return None

    def swap_turn(self, table: Relation, old: str | None, new: str) -> bool:
        try:
            if old is None:
                body = {"tableReference": _reference(table), "description": new}
                self._api.request("POST", f"{_path(table._replace(table=''))}/tables", body)
                return True
            if (found := self._api.get_table(table)).get("description", "") != old:
                return False
            if not found.get("etag"):
                raise GovError(f"BigQuery gave no etag for {table}")
            self._api.request("PATCH", _path(table), {"description": new}, found["etag"])
        except (ChangedError, NotFoundError):
            # The request may have been sent twice, and have won the first time.
            return self.read_turn(table) == new
        return True


def _path(relation: Relation) -> str:
    dataset = f"/projects/{relation.database}/datasets/{relation.schema}"
    return f"{dataset}/tables/{quote(relation.table)}" if relation.table else dataset


def _reference(table: Relation) -> Resource:
    return {"projectId": table.database, "datasetId": table.schema, "tableId": table.table}
