"""What CREATE TABLE and ALTER TABLE do to columns, also to those of partitions and inheriting tables."""

from collections.abc import Iterator
from typing import Any

from gov_assets.metadata.postgres.migration_sql import MigrationStatement, Place, Unresolved, pg, unwrap
from gov_assets.metadata.postgres.schema import TEMPORARY, AppColumn, ColumnDefinition, Schema
from gov_assets.metadata.postgres.select import named_type

_INCLUDING_COMMENTS = 1


def fill_table(
    schema: Schema, table: ColumnDefinition, create: Any, statement: MigrationStatement
) -> Iterator[Unresolved]:
    table.parents = [_table(schema, parent.range_var) for parent in create.inh_relations]
    if create.HasField("of_typename") and isinstance(
        row_type := named_type(schema, create.of_typename), ColumnDefinition
    ):
        table.row_type = row_type
    for origin in filter(None, [*table.parents, table.row_type]):
        for name, column in origin.columns.items():
            table.columns[name] = AppColumn.at(statement.place, column.type, is_local=False)
    unknown = create.HasField("of_typename") and not table.row_type
    for kind, element in map(unwrap, create.table_elts):
        if kind == "column_def" and element.HasField("type_name"):
            place = statement.text.place(element.location)
            table.columns[element.colname] = AppColumn.at(place, named_type(schema, element.type_name))
        elif kind == "table_like_clause":
            original = _table(schema, element.relation)
            unknown |= original.kind == "stub"
            _copy_columns(original, table, statement.place, bool(element.options & _INCLUDING_COMMENTS))
    if unknown and table.schema != TEMPORARY:
        yield Unresolved(statement.place, f"{table} takes its columns from something that these files do not create")


def alter_table(
    schema: Schema, table: ColumnDefinition, command: Any, statement: MigrationStatement, only: bool
) -> None:
    _, detail = unwrap(getattr(command, "def"))
    if command.subtype == pg.AT_AddColumn:
        _add_column(schema, table, detail, statement.text.place(detail.location))
    elif command.subtype == pg.AT_AlterColumnType:
        _retype_column(schema, table, command.name, detail, statement.text.place(detail.location))
    elif command.subtype == pg.AT_DropColumn:
        _drop_column(schema, table, command.name, only)
    elif command.subtype == pg.AT_AddInherit:
        table.parents.append(_table(schema, detail))
    elif command.subtype == pg.AT_DropInherit:
        _detach(table, _table(schema, detail), statement.place)
    elif command.subtype == pg.AT_AttachPartition:
        partition = _table(schema, detail.name)
        partition.parents = [table]
        for column in partition.columns.values():
            column.is_local = False
    elif command.subtype == pg.AT_DetachPartition:
        _detach(_table(schema, detail.name), table, statement.place)


def rename_column(schema: Schema, table: ColumnDefinition, old: str, new: str) -> None:
    for member in schema.family(table):
        member.columns = {new if name == old else name: column for name, column in member.columns.items()}


def _table(schema: Schema, relation: Any) -> ColumnDefinition:
    return schema.find_or_stub(relation.schemaname, relation.relname)


def _copy_columns(original: ColumnDefinition, table: ColumnDefinition, place: Place, with_comments: bool) -> None:
    for name, column in original.columns.items():
        copy = table.columns[name] = AppColumn.at(place, column.type)
        if with_comments:
            copy.comment, copy.commented_at = column.comment, place


def _add_column(schema: Schema, table: ColumnDefinition, definition: Any, place: Place) -> None:
    kind = named_type(schema, definition.type_name)
    for member in schema.family(table):
        column = member.columns.setdefault(definition.colname, AppColumn.at(place, kind, is_local=member is table))
        if not column.is_made:
            column.type, column.is_made = kind, True
            column.touch(place)


def _retype_column(schema: Schema, table: ColumnDefinition, name: str, definition: Any, place: Place) -> None:
    for member in schema.family(table):
        column = member.columns.setdefault(name, AppColumn.at(place, None, is_local=member is table))
        column.type, column.is_made = named_type(schema, definition.type_name), True
        column.touch(place)


def _drop_column(schema: Schema, table: ColumnDefinition, name: str, only: bool) -> None:
    if table.columns.pop(name, None) is None:
        return
    for child in schema.children(table):
        column = child.columns.get(name)
        if column and only:
            column.is_local = True
        elif column and not column.is_local and not any(name in parent.columns for parent in child.parents):
            _drop_column(schema, child, name, only=False)


def _detach(table: ColumnDefinition, parent: ColumnDefinition, place: Place) -> None:
    table.parents = [other for other in table.parents if other is not parent]
    for name, column in table.columns.items():
        if name in parent.columns and not any(name in other.columns for other in table.parents):
            column.is_local = True
            column.touch(place)
