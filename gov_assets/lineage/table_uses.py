"""The tables that each of a node's statements reads and writes."""

import re
from collections.abc import Callable, Iterable
from functools import partial

from sqlglot import exp

from gov_assets.lineage import error_texts
from gov_assets.lineage.calls import Call, call_of
from gov_assets.lineage.dynamic_sql import COMPUTED, Known, literal_arguments
from gov_assets.lineage.names import TEMPORARY_SCHEMAS, TableIndex, is_lasting_table, is_own_table
from gov_assets.lineage.pieces import Piece, Read, TracedStatement
from gov_assets.lineage.reads import mention_of, reads_in
from gov_assets.lineage.resolver import Resolver
from gov_assets.lineage.result import ANY_STATISTICS, COMPUTED_NAME, EARLIER_RESULT, OtherTable
from gov_assets.lineage.statistics import Statistics, statistics_in
from gov_assets.lineage.unnamed_tables import any_columns, takes_values
from gov_assets.lineage.word_search import WordSearch
from gov_assets.lineage.writes import target_of, updates_on_conflict
from gov_assets.model.project import UNDECLARED_WORD, UNKNOWN_WORD, Node, Project
from gov_assets.model.table import Definition
from gov_assets.sql.mentions import Mention
from gov_assets.sql.steps import Role
from gov_assets.sql.writing import Write, exports, text_run, writes_of

# The word `result_scan` before a bracket. It is run on every model, and a leading `\b` would slow the search.
_RESULT_SCAN = re.compile(r"result_scan(?<!\wresult_scan)\s*\(")


class TableUses:
    """Gets a node's statements in the order in which they run, since a temporary table can hide a lasting one."""

    def __init__(
        self, node: Node, project: Project, index: TableIndex, names: Resolver, definition: Callable[..., Piece]
    ) -> None:
        """`definition` parses a view or a routine that a statement turns out to use."""
        self._node, self._adapter, self._index, self._names = node, project.adapter, index, names
        self._definition = definition
        # By the `id` of each FROM item that is a table, and of each call that reads one.
        self.tables: dict[int, Read] = {}
        self.writes: dict[OtherTable, None] = {}
        self.stored_reads: dict[str, None] = {}
        # How it reads a table that it does not name, if it does.
        self.how_computed: str | None = None
        self.stores_computed_name = False
        # FROM items that name no node, by `id`, and the last names of the tables that its statements make or fill.
        self._strangers: dict[int, Mention] = {}
        self._made: set[str] = set()
        self._last_sql = ""
        # What its Jinja or its variables have got so far, and so could put into a later statement.
        self._fetched: set[str] = set()

    @property
    def undeclared(self) -> tuple[str, ...]:
        """The lasting tables that it reads, of which nothing is known, and that it does not make itself."""
        found = {
            self.tables[key].name: mention.written
            for key, mention in self._strangers.items()
            if not self.tables[key].nodes and mention.parts[-1].text.lower() not in self._made
        }
        # A value that a query gave to its Jinja stays out of every message.
        values = {text.lower() for item in self._node.fetched for column in item.columns for text in column}
        hidden = {UNKNOWN_WORD, UNDECLARED_WORD, *filter(None, values)}
        return tuple(text for text in found.values() if not any(word in text.lower() for word in hidden))

    def noted(self, statement: TracedStatement, piece: Piece, how: str, is_result: bool) -> TracedStatement:
        """`is_result` says that it is the query of a model or a view, and so writes nothing else."""
        step, sql, adapter = statement.step, statement.step.sql, self._adapter
        last_sql, self._last_sql = self._last_sql, sql
        self._names.note_search_path(sql)
        writes = [] if is_result or step.role is Role.DEFINES else list(writes_of(sql, adapter))
        if step.role is Role.REMEMBERS:
            writes = [write for write in writes if write.verb != "into"]
        self._note_writes(statement, writes)
        if step.role in (Role.HARMLESS, Role.DEFINES):
            return statement
        has_target = bool(statement.fills or is_result) or any(w.stores or w.verb != "alter" for w in writes)
        statement.is_unknown = step.role is Role.OTHER and not statement.tree and not has_target
        run = text_run(sql, adapter, step.in_block)
        # How it takes values from a table that it does not name, if it does.
        if statement.tree:
            computed = self._note_reads(statement, statement.tree, piece, how)
        else:
            view, routine = partial(self._definition, how="view"), partial(self._routine, call=None, known={})
            words = WordSearch(self._node.id, adapter, self._names, view, routine)
            computed = words.search(statement, "unparsed" if how == "sql" else how)
            words.search_texts(statement, run.texts, how)
        if error_texts.uses_error_text(step):
            computed = self._note_raisers(statement, piece, how) or computed
        for write in writes:
            statement.reads |= self._names.search([write.renamed_from], how) if write.renamed_from else set()
        stores = is_result or bool(statement.writes or statement.fills) or statement.is_unknown
        if stores and _RESULT_SCAN.search(sql.lower()) and not re.match(r"(?i)show|desc|list", last_sql):
            computed = EARLIER_RESULT
        if computed := computed or (COMPUTED_NAME if run.is_computed else None):
            statement.how_computed = computed
            is_handed_on = piece.defines or any(item.sql == piece.sql for item in self._node.fetched)
            self.stores_computed_name |= stores or step.role is Role.REMEMBERS or bool(is_handed_on)
        self.how_computed = self.how_computed or statement.how_computed
        if stores and not is_result:
            self.stored_reads.update(dict.fromkeys(sorted(self._fetched | statement.reads)))
        elif not is_result and (how == "hook" or not statement.only_looks):
            self._fetched |= statement.reads
        self._note_temporary(writes)
        return statement

    def _note_raisers(self, handler: TracedStatement, piece: Piece, how: str) -> str | None:
        """Returns how one of them reads a table that it does not name, if one does."""
        for earlier in piece.statements:
            if error_texts.may_have_raised(earlier.step, handler.step):
                named = error_texts.tables_worked_on(earlier.step, self._adapter)
                handler.raisers[earlier] = earlier.reads | self._names.search(named, how)
                self._fetched |= handler.raisers[earlier]
        return next(filter(None, (earlier.how_computed for earlier in handler.raisers)), None)

    def _note_reads(self, statement: TracedStatement, tree: exp.Expr, piece: Piece, how: str) -> str | None:
        """Returns how it takes values from a table that it does not name, if it does."""
        computed, adapter = None, self._adapter
        described: list[tuple[exp.Expr, Statistics]] = []
        for item in reads_in(tree, adapter):
            if statistics := statistics_in(item, adapter):
                described.append((item, statistics))
            elif isinstance(item, exp.Table):
                self._note_read(statement, item, self._table(item, how))
            else:
                call = call_of(item, adapter)
                computed = COMPUTED_NAME if call.is_computed else computed
                read = self._call(call, item, piece, how)
                statement.calls += ((routine, item) for routine in read.definitions)
                if read.nodes or read.definitions:
                    self._note_read(statement, item, read)
        for item, statistics in described:
            if statement.calls or takes_values(tree, item, statistics.row, adapter):
                computed = ANY_STATISTICS if statistics.tables is None else computed
                self._note_read(statement, item, self._statistics(item, statistics, how))
        if isinstance(tree, exp.Update | exp.Merge) and isinstance(tree.this, exp.Table):
            self._names.note_changed(mention_of(tree.this, adapter))
        return self._note_computed_tables(statement, tree) or computed

    def _note_read(self, statement: TracedStatement, item: exp.Expr, read: Read) -> None:
        self.tables[id(item)] = read
        statement.passes.update(read.nodes, *(piece.reads for piece in read.definitions if not piece.is_routine))
        statement.reads.update(read.nodes, *(piece.reads for piece in read.definitions))
        statement.is_indirect |= bool(read.definitions or read.statistics)

    def _note_computed_tables(self, statement: TracedStatement, tree: exp.Expr) -> str | None:
        """Counting the rows of such a table is a read, and takes none of its values."""
        if COMPUTED not in statement.step.sql:
            return None
        read = [item for item in reads_in(tree, self._adapter) if _has_computed_name(item)]
        statement.how_computed = COMPUTED_NAME if read else None
        target = target_of(tree)
        is_update = isinstance(tree, exp.Update | exp.Merge) or updates_on_conflict(tree)
        if target and is_update and _has_computed_name(target):
            # It could move a value from one column to another.
            read.append(target)
        is_taken = any(statement.calls or takes_values(tree, item, any_columns, self._adapter) for item in read)
        return COMPUTED_NAME if is_taken else None

    def _statistics(self, item: exp.Expr, statistics: Statistics, how: str) -> Read:
        read = Read(statistics=statistics)
        if statistics.tables == []:
            read.nodes = self._names.files([path.name if path.is_string else "*" for path in item.expressions[:1]])
        for table in statistics.tables or ():
            read.nodes += (nodes := self._names.read(table, "statistics"))
            if not nodes:
                read.disabled += self._names.disabled(table)
                read.definitions += (self._definition(found, "view") for found in self._names.definitions(table, False))
        return read

    def _table(self, item: exp.Table, how: str) -> Read:
        mention = mention_of(item, self._adapter)
        read = Read(self._index.name(mention.parts), self._names.read(mention, how))
        if not read.nodes and self._adapter == "duckdb":
            read.nodes = self._names.files([mention.written])
        if not read.nodes and read.name not in self._names.temporary and is_lasting_table(mention.parts, self._adapter):
            read.disabled = self._names.disabled(mention)
            read.definitions = [self._definition(found, "view") for found in self._names.definitions(mention, False)]
            if not read.disabled and not read.definitions:
                self._strangers[id(item)] = mention
        return read

    def _call(self, call: Call, item: exp.Expr, caller: Piece, how: str) -> Read:
        """A function's definition tells best what it reads. Otherwise its strings do."""
        read = self._routine(call.function, how, item, caller.known)
        if read.nodes or read.definitions:
            return read
        names, is_exact = self._names, call.gives_rows_as_they_are
        tables = (
            m for m in call.tables if is_exact or names.resolve(m) or names.disabled(m) or names.definitions(m, False)
        )
        texts = [*call.queries, *(f"select * from {table.written}" for table in tables)]
        pieces = [self._definition(Definition((), text, is_routine=True), how) for text in texts]
        return Read(nodes=names.files(call.paths), definitions=pieces, is_opaque=bool(pieces) and not is_exact)

    def _routine(self, function: Mention, how: str, call: exp.Expr | None, known: Known) -> Read:
        """`known` has the texts of the caller's variables."""
        if nodes := self._names.table_functions(function, how):
            return Read(nodes=nodes)
        # One that is a node has been judged for what it reads.
        how_read = None if self._names.is_function_node(function) else "routine"
        found = self._names.definitions(function, True)
        return Read(definitions=[self._definition(d, how_read, literal_arguments(call, d, known)) for d in found])

    def _note_writes(self, statement: TracedStatement, writes: list[Write]) -> None:
        if statement.step.role is Role.OTHER and exports(statement.step.sql, self._adapter):
            statement.fills[()] = ""
        for write in writes:
            parts, name = write.table.parts, self._index.name(write.table.parts)
            if write.stores:
                statement.writes.append(write)
            self._made.update([parts[-1].text.lower()] if write.is_temporary or write.stores else ())
            is_passing = name in self._names.temporary or parts[0].text.lower() in TEMPORARY_SCHEMAS
            if write.verb == "drop":
                self._names.temporary.discard(name)
            parts = self._names.placed(parts)
            if COMPUTED in write.table.written:
                # A later statement could read it under any name, so even a view or a temporary table counts.
                statement.fills |= {name: "a table whose name is computed in SQL"} if write.stores else {}
                place = (part.text.replace(COMPUTED, "...") for part in parts)
                self.writes |= {OtherTable(*["", "", *place][-3:]): None} if write.stores else {}
            elif not (is_passing or write.is_temporary or is_own_table(parts, self._node)):
                self.writes[OtherTable(*["", "", *(part.text for part in parts)][-3:])] = None
                if write.copies_rows:
                    statement.fills[name] = ".".join(part.text for part in parts)

    def _note_temporary(self, writes: list[Write]) -> None:
        """After the statement's reads, since a temporary table hides its namesake only once it exists."""
        self._names.temporary.update(self._index.name(write.table.parts) for write in writes if write.is_temporary)

    def match_unread_parents(self, pieces: Iterable[Piece]) -> None:
        """A macro may point `ref()` at another schema. Then the parent is the unknown table of the same name."""
        read = {node_id for piece in pieces for node_id in piece.reads}
        unread = [self._index.homes[p] for p in self._node.parents if p not in read and p in self._index.homes]
        for table in self.tables.values() if unread else ():
            if table.name and not table.nodes:
                table.nodes = tuple(home.node for home in unread if home.name.lower() == table.name[-1].lower())


def _has_computed_name(item: exp.Expr) -> bool:
    return isinstance(item, exp.Table) and any(COMPUTED in part.name for part in item.parts)
