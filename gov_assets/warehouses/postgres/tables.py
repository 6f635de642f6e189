"""Live tables in PostgreSQL. The number of queries does not grow with the number of tables."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import psycopg2
from dbt.adapters.postgres.connections import PostgresConnectionManager, PostgresCredentials
from psycopg2.extensions import STATUS_READY, TRANSACTION_STATUS_IDLE

from gov_assets.model.errors import GovError
from gov_assets.model.project import Node, Relation
from gov_assets.model.readers import DependentView, Protections, ProtectionsState, Readers, ReadersState, RowPolicy
from gov_assets.model.table import Definition, LiveColumn, LiveTable, MissingTable, TableState, UnreadableTable
from gov_assets.warehouses.base import Access, Warehouse
from gov_assets.warehouses.connecting import cause_of, cursor_of
from gov_assets.warehouses.definitions import Names, in_postgres
from gov_assets.warehouses.names import name_pattern, stored_relation
from gov_assets.warehouses.postgres import catalog, dependents
from gov_assets.warehouses.postgres.catalog import GRANTEE, rows
from gov_assets.warehouses.postgres.readers import Privileges
from gov_assets.warehouses.store import Store

Answer = TypeVar("Answer")

_NUMERIC = 1700
_SIZED = (1014, 1015, 1042, 1043)
_COLUMNS = f"""
select found.position, c.relkind = 'v', a.attname::text, format_type(a.atttypid, a.atttypmod)
from ({catalog.FIND}) as found join pg_class c on c.oid = found.oid
left join pg_attribute a on a.attrelid = c.oid and a.attnum > 0 and not a.attisdropped order by a.attnum
"""
_IN_SCHEMAS = """
select current_database()::text, n.nspname::text, c.relname::text
from pg_class c join pg_namespace n on n.oid = c.relnamespace
where n.nspname = any(%s::name[]) and c.relkind in ('r', 'p', 'v', 'm', 'f') and not c.relispartition
"""
_TYPES = """
select format_type(type, modifier)
from unnest(%s::oid[], %s::int[]) with ordinality as given (type, modifier, position) order by position
"""
_ROW_SECURITY = """
select c.oid, c.relrowsecurity, c.relforcerowsecurity,
  array(select polname::text from pg_policy where polrelid = c.oid order by 1)
from pg_class c where c.oid = any(%s::oid[])
"""
# Those without a schema hold in every one.
_DEFAULT_READERS = f"""
select n.nspname::text, {GRANTEE}
from pg_default_acl d left join pg_namespace n on n.oid = d.defaclnamespace, aclexplode(d.defaclacl) acl
where pg_get_userbyid(d.defaclrole) = current_user and d.defaclobjtype = 'r' and acl.privilege_type = 'SELECT'
  and acl.grantee <> d.defaclrole
"""
_ENABLED = RowPolicy("row level security", r"\benable\s+row\s+level\s+security")
_FORCED = RowPolicy("forced row level security", r"(?<!\bno\s)\bforce\s+row\s+level\s+security")


class PostgresWarehouse(Warehouse):
    def __init__(self, access: Access) -> None:
        self._access = access

    def read_tables(self, nodes: Iterable[Node]) -> dict[str, TableState]:
        return self._states(nodes, self._tables)

    def describe(self, sql: str) -> tuple[LiveColumn, ...]:
        with self._cursor() as cursor, self._transaction(cursor):
            cursor.execute(f"select * from (\n{sql.rstrip().rstrip(';')}\n) as described limit 0")
            columns = cursor.description
            types = rows(cursor, _TYPES, ([c.type_code for c in columns], [_modifier(c) for c in columns]))
        return tuple(LiveColumn(column.name, name) for column, (name,) in zip(columns, types, strict=True))

    def list_tables(self, schemas: Set[Relation]) -> list[Relation]:
        with self._cursor() as cursor, self._transaction(cursor):
            return [Relation(*row) for row in rows(cursor, _IN_SCHEMAS, ([schema.schema for schema in schemas],))]

    def store(self, connection: Callable[[], Any]) -> Store:
        from gov_assets.warehouses.postgres.store import PostgresStore

        return PostgresStore(connection)

    def read_definitions(self, tables: Names, routines: Names) -> Sequence[Definition]:
        with self._cursor() as cursor, self._transaction(cursor):
            return in_postgres(partial(rows, cursor), tables, routines)

    def read_readers(self, nodes: Iterable[Node], named: Set[str]) -> Mapping[str, ReadersState]:
        def readers(cursor: Any, oids: list[int]) -> dict[int, Readers]:
            privileges = Privileges(catalog.read_roles(cursor), catalog.read_tables(cursor, oids))
            return {oid: privileges.readers(oid) for oid in oids}

        return self._about(nodes, readers)

    def read_default_readers(self, nodes: Iterable[Node], named: Set[str]) -> Mapping[str, Readers | UnreadableTable]:
        relations = _relations(nodes)
        try:
            with self._cursor() as cursor, self._transaction(cursor):
                privileges = Privileges(catalog.read_roles(cursor), catalog.Tables({}, {}, {}))
                defaults, ((owner,),) = rows(cursor, _DEFAULT_READERS), rows(cursor, "select current_user::text")
        except GovError as error:
            return dict.fromkeys(relations, UnreadableTable(str(error)))

        def new_table(relation: Relation) -> catalog.Table:
            grantees = (grantee for schema, grantee in defaults if schema in (None, relation.schema))
            return catalog.Table(relation, "r", owner, selects=dict.fromkeys(grantees))

        return {node_id: privileges.default_readers(new_table(relation)) for node_id, relation in relations.items()}

    def read_protections(self, nodes: Iterable[Node]) -> Mapping[str, ProtectionsState]:
        return self._about(nodes, _protections)

    def dependent_views(self, node: Node) -> Sequence[DependentView]:
        table = stored_relation(node, str.lower)
        with self._cursor() as cursor, self._transaction(cursor):
            found = dependents.read(partial(rows, cursor), table)
        return [view.as_lost(table, "dbt drops it when it builds in place") for view in found if view.is_view]

    def _about(
        self, nodes: Iterable[Node], read: Callable[[Any, list[int]], Mapping[int, Answer]]
    ) -> dict[str, Answer | MissingTable | UnreadableTable]:
        def by_oid(cursor: Any, wanted: list[Relation]) -> dict[Relation, Answer]:
            with self._transaction(cursor):
                oids = catalog.find(cursor, wanted)
                answers = read(cursor, list(oids.values()))
            return {relation: answers[oid] for relation, oid in oids.items()}

        return self._states(nodes, by_oid)

    def _states(
        self, nodes: Iterable[Node], read: Callable[[Any, list[Relation]], Mapping[Relation, Answer]]
    ) -> dict[str, Answer | MissingTable | UnreadableTable]:
        relations = _relations(nodes)
        if not relations:
            return {}
        try:
            with self._cursor() as cursor:
                database = str(cursor.connection.info.dbname)
                answers = read(cursor, list(dict.fromkeys(relations.values())))
        except GovError as error:
            return dict.fromkeys(relations, UnreadableTable(str(error)))

        def state(relation: Relation) -> Answer | MissingTable | UnreadableTable:
            if relation.database.lower() not in (database.lower(), ""):
                return UnreadableTable(f"it is in the database {relation.database}, and the target is {database}")
            return answers[relation] if relation in answers else MissingTable()

        return {node_id: state(relation) for node_id, relation in relations.items()}

    def _tables(self, cursor: Any, wanted: list[Relation]) -> dict[Relation, LiveTable]:
        """One statement needs no transaction of its own, which saves four round trips for each look at a table."""
        connection = cursor.connection
        would_begin = not connection.autocommit and connection.status == STATUS_READY
        with self._with_our_errors():
            try:
                if would_begin:
                    connection.autocommit = True
                found = rows(cursor, _COLUMNS, ([each.schema for each in wanted], [each.table for each in wanted]))
            finally:
                if would_begin and not connection.closed:
                    connection.autocommit = False
        columns: dict[tuple[int, bool], list[LiveColumn]] = {}
        for position, is_view, name, type_name in found:
            columns.setdefault((position, is_view), []).extend([LiveColumn(name, type_name)] if name else [])
        return {wanted[n - 1]: LiveTable(tuple(listed), is_view=is_view) for (n, is_view), listed in columns.items()}

    def _cursor(self) -> Any:
        return cursor_of(self._access, PostgresCredentials, PostgresConnectionManager)

    @contextmanager
    def _transaction(self, cursor: Any) -> Iterator[None]:
        """Reads, and leaves the connection as it was: dbt may be in the middle of a node's transaction."""
        connection = cursor.connection
        if connection.get_transaction_status() == TRANSACTION_STATUS_IDLE:
            # One snapshot of the catalog, while dbt's threads go on changing it.
            driver_begins = not connection.autocommit and connection.status == STATUS_READY
            start = f"{'set transaction' if driver_begins else 'begin'} isolation level repeatable read read only"
            end = connection.rollback if driver_begins else partial(cursor.execute, "rollback")
        else:
            start, end = "savepoint gov_read", partial(cursor.execute, "rollback to gov_read; release gov_read")
        with self._with_our_errors():
            try:
                cursor.execute(f"{start}; set local lock_timeout = '60s'")
                yield
            finally:
                with suppress(psycopg2.Error):
                    end()

    @contextmanager
    def _with_our_errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg2.Error as error:
            # The lines after the first quote the statement.
            raise GovError(f"PostgreSQL: {cause_of(error.diag.message_primary or error, self._access)}") from None


def _relations(nodes: Iterable[Node]) -> dict[str, Relation]:
    return {node.id: stored_relation(node, str.lower) for node in nodes}


def _protections(cursor: Any, oids: list[int]) -> dict[int, Protections]:
    found = {}
    for oid, is_enabled, is_forced, names in rows(cursor, _ROW_SECURITY, (oids,)):
        policies = (RowPolicy(f"the policy {name}", rf"\bcreate\s+policy\s+{name_pattern(name)}") for name in names)
        # Without ENABLE, a policy limits nobody.
        found[oid] = Protections((_ENABLED, *([_FORCED] if is_forced else []), *policies) if is_enabled else ())
    return found


def _modifier(column: Any) -> int:
    """The length or the precision, packed again as the server has sent it."""
    if column.type_code == _NUMERIC and column.precision not in (None, 0xFFFF):
        return int(column.precision << 16 | column.scale) + 4
    return column.internal_size + 4 if column.type_code in _SIZED and column.internal_size > 0 else -1
