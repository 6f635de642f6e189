"""Live tables in BigQuery."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import cached_property
from typing import TYPE_CHECKING, Any

from gov_assets.model.errors import GovError
from gov_assets.model.project import Node, Relation
from gov_assets.model.readers import Authorized, Dataset, ProtectionsState, ReadersState, TagAccess
from gov_assets.model.table import Definition, LiveColumn, MissingTable, TableState, UnreadableTable
from gov_assets.warehouses.base import Access, NotFoundError, NotInstalledError, Warehouse, needing_extra
from gov_assets.warehouses.bigquery.readers import BigQueryReaders
from gov_assets.warehouses.bigquery.schema import live_columns, live_table
from gov_assets.warehouses.definitions import Names, in_bigquery

if TYPE_CHECKING:
    from gov_assets.warehouses.bigquery.api import BigQueryApi
    from gov_assets.warehouses.bigquery.taxonomies import Taxonomies
    from gov_assets.warehouses.store import Store


class BigQueryWarehouse(Warehouse):
    def __init__(self, api: BigQueryApi, access: Access | None = None) -> None:
        self._api = api
        self._access = access
        self._readers = BigQueryReaders(api)

    def read_tables(self, nodes: Iterable[Node]) -> dict[str, TableState]:
        # The views of INFORMATION_SCHEMA can be queried, and are no tables to the API.
        tables = (node for node in nodes if "information_schema" not in str(relation_of(node)).lower().split("."))
        relations = {node.id: relation_of(node) for node in tables}
        distinct = list(dict.fromkeys(relations.values()))
        states = dict(zip(distinct, self._api.each(self._read, distinct), strict=True))
        return {node_id: states[relation] for node_id, relation in relations.items()}

    def describe(self, sql: str) -> tuple[LiveColumn, ...]:
        return live_columns(self._api.dry_run(sql))

    def read_definitions(self, tables: Names, routines: Names) -> Sequence[Definition]:
        return list(in_bigquery(self._api.get_table, self._api.get_routine, self._api.project, tables, routines))

    def list_tables(self, schemas: Set[Relation]) -> list[Relation]:
        def tables(dataset: Relation) -> list[Relation]:
            try:
                return [dataset._replace(table=name) for name in self._api.listing(*dataset[:2])]
            except NotFoundError:
                return []

        return [table for found in self._api.each(tables, sorted(schemas)) for table in found]

    def locations(self, nodes: Iterable[Node]) -> dict[str, str]:
        datasets = {node.id: relation_of(node)[:2] for node in nodes}
        distinct = list(dict.fromkeys(datasets.values()))
        found = dict(zip(distinct, self._api.each(self._location, distinct), strict=True))
        return {node_id: location for node_id, dataset in datasets.items() if (location := found[dataset])}

    def _location(self, dataset: tuple[str, str]) -> str | None:
        try:
            return self._api.dataset_location(*dataset)
        except GovError:
            return None

    def restore_tags(self, node: Node, tags: Mapping[str, str]) -> tuple[str, ...]:
        return self._api.add_tags(relation_of(node), tags)

    def store(self, connection: Callable[[], Any]) -> Store:
        from gov_assets.warehouses.bigquery.store import BigQueryStore

        return BigQueryStore(self._api, self._access.settings.get("maximum_bytes_billed") if self._access else None)

    def read_readers(self, nodes: Iterable[Node], named: Set[str]) -> Mapping[str, ReadersState]:
        return self._readers.of_tables({node.id: relation_of(node) for node in nodes})

    def read_protections(self, nodes: Iterable[Node]) -> Mapping[str, ProtectionsState]:
        return self._readers.row_policies({node.id: relation_of(node) for node in nodes})

    def read_authorized(self, datasets: Set[Dataset]) -> Mapping[Dataset, tuple[Authorized, ...] | UnreadableTable]:
        return self._readers.authorized(datasets)

    def read_tags(self, tags: Iterable[str]) -> Mapping[str, TagAccess | UnreadableTable]:
        try:
            return self._taxonomies.read(list(tags)) if self._taxonomies else {}
        except NotInstalledError as error:
            return dict.fromkeys(tags, UnreadableTable(str(error)))

    @cached_property
    def _taxonomies(self) -> Taxonomies | None:
        with needing_extra("Data Catalog", "bigquery"):
            from gov_assets.warehouses.bigquery.taxonomies import Taxonomies
        return Taxonomies(self._access) if self._access else None

    def _read(self, relation: Relation) -> TableState:
        try:
            if relation.table.endswith("*"):
                created = self._api.list_tables(relation.database, relation.schema)
                relation = relation._replace(table=newest_shard(created, relation.table))
                if relation.table not in created:
                    return MissingTable()
            return live_table(self._api.get_table(relation))
        except NotFoundError:
            return MissingTable()
        except GovError as error:
            return UnreadableTable(str(error))


def newest_shard(created: Mapping[str, int], name: str) -> str:
    """BigQuery gives a wildcard the schema of the matching table that was created last. Other names stay."""
    shards = [table for table in created if table.startswith(name[:-1])] if name.endswith("*") else []
    return max(shards, key=lambda table: (created[table], table), default=name)


def relation_of(node: Node) -> Relation:
    return Relation(*(part.strip("`") for part in node.relation))
