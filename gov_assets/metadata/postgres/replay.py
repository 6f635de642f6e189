"""Plays migrations through, to learn which columns and comments they leave."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

from gov_assets.metadata.postgres.migration_sql import MigrationStatement, Unresolved, names, pg, unwrap
from gov_assets.metadata.postgres.schema import TEMPORARY, AppColumn, ColumnDefinition, Schema
from gov_assets.metadata.postgres.select import named_type, renamed, selected_columns
from gov_assets.metadata.postgres.tables import alter_table, fill_table, rename_column

_RELATIONS = (pg.OBJECT_TABLE, pg.OBJECT_VIEW, pg.OBJECT_MATVIEW, pg.OBJECT_FOREIGN_TABLE)
_TYPES = (pg.OBJECT_TYPE, pg.OBJECT_DOMAIN)


class Replay:
    def __init__(self, search_path: Sequence[str]) -> None:
        self.schema = Schema()
        self.unresolved: list[Unresolved] = []
        self._default_path = self._session_path = search_path
        # What ROLLBACK returns to, by savepoint. The transaction itself has the empty name.
        self._saved: dict[str, Schema] = {}
        self._rolls_back = False

    def run(self, statements: Sequence[MigrationStatement | Unresolved]) -> None:
        """One file, in a session of its own."""
        self.schema.search_path = self._session_path = self._default_path
        self._saved = {}
        self._rolls_back = any(map(_is_rollback, statements))
        for statement in statements:
            if isinstance(statement, Unresolved):
                self.unresolved.append(statement)
            else:
                self._apply(statement)
        for temporary in self.schema.within(TEMPORARY):
            self.schema.drop(temporary)

    def _apply(self, statement: MigrationStatement) -> None:
        # The methods below that end in `_stmt` are named after the parser's nodes.
        handler: Callable[[Any, MigrationStatement], None] | None = getattr(self, f"_{statement.kind}", None)
        if handler:
            handler(statement.node, statement)

    def _define(self, schema: str, name: str, is_table: bool = False) -> ColumnDefinition | None:
        """None if it exists: then the statement has IF NOT EXISTS, or a condition around it."""
        schema = self.schema.home(schema)
        existing = self.schema.find(schema, name)
        if existing and existing.kind != "stub":
            return None
        definition = existing or self.schema.add(ColumnDefinition(schema, name, "other"))
        definition.kind = "table" if is_table else "other"
        return definition

    def _define_relation(self, relation: Any, is_table: bool) -> ColumnDefinition | None:
        schema = TEMPORARY if relation.relpersistence == "t" else relation.schemaname
        return self._define(schema, relation.relname, is_table)

    def _create_stmt(self, node: Any, statement: MigrationStatement, is_table: bool = True) -> None:
        if table := self._define_relation(node.relation, is_table):
            # In `create table t (like t)`, the second t is one further down the search path.
            self.schema.remove(table)
            self.unresolved += fill_table(self.schema, table, node, statement)
            self.schema.add(table)

    def _create_foreign_table_stmt(self, node: Any, statement: MigrationStatement) -> None:
        self._create_stmt(node.base_stmt, statement, is_table=False)

    def _create_table_as_stmt(self, node: Any, statement: MigrationStatement) -> None:
        is_table = node.objtype == pg.OBJECT_TABLE
        self._from_query(node.into.rel, node.into.col_names, node.query.select_stmt, statement, is_table)

    def _view_stmt(self, node: Any, statement: MigrationStatement) -> None:
        self._from_query(node.view, node.aliases, node.query.select_stmt, statement, is_table=False)

    def _select_stmt(self, node: Any, statement: MigrationStatement) -> None:
        first = node
        while first.HasField("larg"):
            first = first.larg
        if first.HasField("into_clause"):
            self._from_query(first.into_clause.rel, (), node, statement, is_table=True)
        for call in (target.res_target.val.func_call for target in node.target_list):
            arguments = [argument.a_const.sval.sval for argument in call.args]
            if names(call.funcname)[-1:] == ["set_config"] and arguments[:1] == ["search_path"] and arguments[1:]:
                self.schema.search_path = self._session_path = [p.strip(' "') for p in arguments[1].split(",")]

    def _from_query(
        self, relation: Any, aliases: Any, select: Any, statement: MigrationStatement, is_table: bool
    ) -> None:
        row = renamed(selected_columns(self.schema, select), aliases)
        if not (table := self._define_relation(relation, is_table)):
            return
        table.columns = {name: AppColumn.at(statement.place, kind) for name, kind in row or ()}
        if row is None and is_table:
            table.kind = "stub"
            if table.schema != TEMPORARY:
                self.unresolved.append(Unresolved(statement.place, f"{table} takes its columns from a query"))

    def _create_domain_stmt(self, node: Any, statement: MigrationStatement) -> None:
        base = named_type(self.schema, node.type_name)
        if domain := self._define(*_qualified(names(node.domainname))):
            domain.base = base

    def _create_enum_stmt(self, node: Any, statement: MigrationStatement) -> None:
        self._define(*_qualified(names(node.type_name)))

    _create_range_stmt = _create_enum_stmt

    def _composite_type_stmt(self, node: Any, statement: MigrationStatement) -> None:
        if composite := self._define_relation(node.typevar, is_table=False):
            for column in (entry.column_def for entry in node.coldeflist):
                composite.columns[column.colname] = AppColumn.at(
                    statement.place, named_type(self.schema, column.type_name)
                )

    def _create_schema_stmt(self, node: Any, statement: MigrationStatement) -> None:
        before = self.schema.search_path
        self.schema.search_path = [node.schemaname or node.authrole.rolename, *before]
        for element in node.schema_elts:
            self._apply(MigrationStatement(*unwrap(element), statement.place, statement.text))
        self.schema.search_path = before

    def _alter_table_stmt(self, node: Any, statement: MigrationStatement) -> None:
        is_gone = node.missing_ok and node.relation.relname in self.schema.seen and not self._subject(node)
        if node.objtype in (pg.OBJECT_TABLE, pg.OBJECT_TYPE) and not is_gone:
            table = self.schema.find_or_stub(node.relation.schemaname, node.relation.relname)
            for command in node.cmds:
                alter_table(self.schema, table, command.alter_table_cmd, statement, only=not node.relation.inh)

    def _rename_stmt(self, node: Any, statement: MigrationStatement) -> None:
        if node.rename_type == pg.OBJECT_SCHEMA:
            for definition in self.schema.within(node.subname):
                self.schema.move(definition, node.newname, definition.name)
        elif node.rename_type in (pg.OBJECT_COLUMN, pg.OBJECT_ATTRIBUTE):
            if table := self._subject(node):
                rename_column(self.schema, table, node.subname, node.newname)
        elif node.rename_type in _RELATIONS + _TYPES and (subject := self._subject(node)):
            self.schema.move(subject, subject.schema, node.newname)

    def _alter_object_schema_stmt(self, node: Any, statement: MigrationStatement) -> None:
        if node.object_type in _RELATIONS + _TYPES and (subject := self._subject(node)):
            self.schema.move(subject, node.newschema, subject.name)

    def _subject(self, node: Any) -> ColumnDefinition | None:
        if node.HasField("relation"):
            return self.schema.find(node.relation.schemaname, node.relation.relname)
        return self.schema.find(*_qualified(names(node.object.list.items)))

    def _drop_stmt(self, node: Any, statement: MigrationStatement) -> None:
        for entry in node.objects:
            if node.remove_type == pg.OBJECT_SCHEMA:
                for definition in self.schema.within(entry.string.sval):
                    self.schema.drop(definition)
            elif node.remove_type in _RELATIONS + _TYPES:
                found = self.schema.find(*_qualified(names(entry.list.items or entry.type_name.names)))
                if found:
                    self.schema.drop(found)

    def _comment_stmt(self, node: Any, statement: MigrationStatement) -> None:
        path = names(node.object.list.items)
        if node.objtype == pg.OBJECT_TABLE:
            table = self.schema.find_or_stub(*_qualified(path))
            table.comment, table.commented_at = node.comment, statement.place
        elif node.objtype == pg.OBJECT_COLUMN and len(path) > 1:
            table = self.schema.find_or_stub(*_qualified(path[:-1]))
            column = table.columns.setdefault(path[-1], AppColumn(None, statement.place, set(), is_made=False))
            column.comment, column.commented_at = node.comment, statement.place
            column.touch(statement.place)

    def _variable_set_stmt(self, node: Any, statement: MigrationStatement) -> None:
        if node.name.lower() == "search_path" or node.kind == pg.VAR_RESET_ALL:
            self.schema.search_path = [entry.a_const.sval.sval for entry in node.args] or self._default_path
            if not node.is_local:
                self._session_path = self.schema.search_path

    def _transaction_stmt(self, node: Any, statement: MigrationStatement) -> None:
        if node.kind in (pg.TRANS_STMT_BEGIN, pg.TRANS_STMT_START, pg.TRANS_STMT_SAVEPOINT):
            # A copy of everything is dear, and few files need one.
            if self._rolls_back:
                self._saved[node.savepoint_name] = deepcopy(self.schema)
        elif node.kind == pg.TRANS_STMT_COMMIT:
            self.schema.search_path, self._saved = self._session_path, {}
        elif _is_rollback(statement) and node.savepoint_name in self._saved:
            self.schema = deepcopy(self._saved[node.savepoint_name])
            self._session_path = self.schema.search_path


def _is_rollback(statement: MigrationStatement | Unresolved) -> bool:
    if isinstance(statement, Unresolved) or statement.kind != "transaction_stmt":
        return False
    return statement.node.kind in (pg.TRANS_STMT_ROLLBACK, pg.TRANS_STMT_ROLLBACK_TO)


def _qualified(path: list[str]) -> tuple[str, str]:
    *_, schema, name = ["", *path]
    return schema, name
