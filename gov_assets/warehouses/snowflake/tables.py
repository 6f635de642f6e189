"""Live tables in Snowflake. Only the question about policies needs a running warehouse."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from dbt.adapters.snowflake.connections import SnowflakeConnectionManager, SnowflakeCredentials
from snowflake.connector.constants import FIELD_ID_TO_NAME

from gov_assets.model.errors import GovError
from gov_assets.model.project import Node, Relation
from gov_assets.model.readers import Protections, ProtectionsState, Readers, ReadersState
from gov_assets.model.table import Definition, LiveColumn, LiveTable, MissingTable, TableState, UnreadableTable
from gov_assets.warehouses.base import Access, NotFoundError, Warehouse, attempt
from gov_assets.warehouses.connecting import cursor_of
from gov_assets.warehouses.definitions import Names, in_snowflake
from gov_assets.warehouses.names import quoted, stored_relation
from gov_assets.warehouses.snowflake.asking import Asker, Row, literal
from gov_assets.warehouses.snowflake.readers import Account, future_grants, policy_references
from gov_assets.warehouses.snowflake.store import SnowflakeStore
from gov_assets.warehouses.store import Store

Answer = TypeVar("Answer")

_OBJECT_KINDS = {"view": "VIEW", "dynamic_table": "DYNAMIC TABLE"}
_UNSEEN = UnreadableTable("it does not exist, or the target's role may not see it. This needs a privilege on it")


class SnowflakeWarehouse(Warehouse):
    def __init__(self, access: Access) -> None:
        self._access = access
        self._account = Account()
        self._alike: set[Relation] = set()

    def read_tables(self, nodes: Iterable[Node]) -> dict[str, TableState]:
        def table(asker: Asker, relation: Relation) -> LiveTable:
            rows = asker.rows(f"describe table {quoted(relation)}")
            columns = tuple(LiveColumn(row["name"], row["type"].partition(" COLLATE ")[0]) for row in rows)
            # A model's own masks are declared in its YAML, and flow from there.
            masked = tuple(row["name"] for row in rows if row.get("policy name") and relation in sources)
            return LiveTable(columns, protected=masked)

        nodes = list(nodes)
        sources = {stored_relation(node, str.upper) for node in nodes if node.kind == "source"}
        return self._about(nodes, table)

    def store(self, connection: Callable[[], Any]) -> Store:
        return SnowflakeStore(self._asker, self._alike)

    def describe(self, sql: str) -> tuple[LiveColumn, ...]:
        with self._asker() as asker:
            columns = asker.columns(f"select * from (\n{sql.rstrip().rstrip(';')}\n) limit 0")
        return tuple(LiveColumn(column.name, _type_of(column)) for column in columns)

    def read_definitions(self, tables: Names, routines: Names) -> Sequence[Definition]:
        with self._asker() as asker:
            return list(in_snowflake(asker.rows, literal, tables, routines))

    def list_tables(self, schemas: Set[Relation]) -> list[Relation]:
        found: list[Relation] = []
        with self._asker() as asker:
            for schema in sorted(schemas):
                with suppress(NotFoundError):
                    rows = asker.rows(f"show objects in schema {quoted(schema[:2])}")
                    found += [schema._replace(table=row["name"]) for row in rows]
        return found

    def read_readers(self, nodes: Iterable[Node], named: Set[str]) -> Mapping[str, ReadersState]:
        def readers(asker: Asker, relation: Relation) -> Readers:
            return self._account.readers(asker, relation, asker.rows(f"show grants on {quoted(relation)}"), named)

        found = self._about(nodes, readers)
        return {node_id: _UNSEEN if isinstance(state, MissingTable) else state for node_id, state in found.items()}

    def read_default_readers(self, nodes: Iterable[Node], named: Set[str]) -> Mapping[str, Readers | UnreadableTable]:
        nodes = list(nodes)
        relations = {node.id: stored_relation(node, str.upper) for node in nodes}
        places = {Relation(r.database, schema, "") for r in relations.values() for schema in (r.schema, "")}
        found: dict[str, Readers | UnreadableTable] = {}
        try:
            with self._asker() as asker:
                by_place = asker.each(lambda place: _future_grants_in(asker, place), sorted(places))
                for node in nodes:
                    kind = _OBJECT_KINDS.get(node.materialized or "", "TABLE")
                    place, rows = future_grants(by_place, relations[node.id], kind)
                    found[node.id] = self._account.default_readers(asker, rows, place, named)
        except GovError as error:
            return dict.fromkeys(relations, UnreadableTable(str(error)))
        return found

    def read_protections(self, nodes: Iterable[Node]) -> Mapping[str, ProtectionsState]:
        def protections(asker: Asker, relation: Relation) -> Protections:
            if (entry := asker.entry(relation)) is None:
                raise NotFoundError(f"{relation} does not exist")
            rows = policy_references(asker, relation, entry["kind"] == "VIEW")
            return self._account.protections(asker, rows, _tagged_from_above(asker, relation, rows))

        return self._about(nodes, protections)

    def _about(
        self, nodes: Iterable[Node], read: Callable[[Asker, Relation], Answer]
    ) -> dict[str, Answer | MissingTable | UnreadableTable]:
        relations = {node.id: stored_relation(node, str.upper) for node in nodes}
        if not relations:
            return {}
        try:
            with self._asker() as asker:
                states = asker.each(lambda relation: attempt(lambda: read(asker, relation)), relations.values())
        except GovError as error:
            return dict.fromkeys(relations, UnreadableTable(str(error)))
        return {node_id: states[relation] for node_id, relation in relations.items()}

    @contextmanager
    def _asker(self) -> Iterator[Asker]:
        with cursor_of(self._access, SnowflakeCredentials, SnowflakeConnectionManager) as cursor:
            yield Asker(cursor, self._access)


def _tagged_from_above(asker: Asker, relation: Relation, policies: list[Row]) -> set[tuple[str, str]]:
    """Each column and tag where the tag stands on the schema or the database, and so outlasts the table."""
    if not any(row.get("tag_name") for row in policies):
        return set()
    function = f"{quoted([relation.database])}.information_schema.tag_references_all_columns"
    rows = asker.rows(f"select * from table({function}({literal(quoted(relation))}, 'table'))")
    return {(row["column_name"], row["tag_name"]) for row in rows if row["level"] not in ("COLUMN", "TABLE")}


def _future_grants_in(asker: Asker, place: Relation) -> list[Row]:
    try:
        return asker.rows(f"show future grants in {'schema' if place.schema else 'database'} {quoted(place)}")
    except NotFoundError:
        return []


def _type_of(column: Any) -> str:
    name = FIELD_ID_TO_NAME[column.type_code]
    if name == "FIXED":
        return f"NUMBER({column.precision},{column.scale})"
    return f"VARCHAR({column.internal_size})" if name == "TEXT" and column.internal_size else str(name)
