"""A node's SQL and hooks as parsed statements, with every table that each of them reads and writes."""

import re
from collections.abc import Hashable, Iterable, Mapping
from functools import partial

from sqlglot import exp

from gov_assets.lineage import error_texts
from gov_assets.lineage.calls import Call, call_of
from gov_assets.lineage.dynamic_sql import COMPUTED, Known, known_values, literal_arguments, spelled_out
from gov_assets.lineage.ephemerals import as_reads
from gov_assets.lineage.names import TEMPORARY_SCHEMAS, TableIndex, is_lasting_table, is_own_table
from gov_assets.lineage.parsing import parse
from gov_assets.lineage.pasted import code_of
from gov_assets.lineage.pieces import Piece, Read, TracedStatement
from gov_assets.lineage.plain_writes import as_plain_writes
from gov_assets.lineage.python_code import mentions_in_python
from gov_assets.lineage.reads import mention_of, reads_in
from gov_assets.lineage.resolver import Resolver
from gov_assets.lineage.result import ANY_STATISTICS, COMPUTED_NAME, EARLIER_RESULT, OtherTable
from gov_assets.lineage.session_state import SessionVariables
from gov_assets.lineage.statistics import Statistics, statistics_in
from gov_assets.lineage.triggers import HARMLESS_FUNCTIONS, Trigger, steps_when_fired, trigger_in
from gov_assets.lineage.unnamed_tables import any_columns, takes_values
from gov_assets.lineage.values import Unsupported
from gov_assets.lineage.word_search import WordSearch
from gov_assets.lineage.writes import target_of, updates_on_conflict
from gov_assets.model.project import UNDECLARED_WORD, UNKNOWN_WORD, Node, Project
from gov_assets.model.table import Definition
from gov_assets.sql.mentions import Mention, Part, is_name, mentions_in_template, name_parts
from gov_assets.sql.steps import Role, Step, definitions_in, steps
from gov_assets.sql.tokens import tokens
from gov_assets.sql.writing import Write, exports, text_run, writes_of

_KIND_OF_TABLE = re.compile(r"(?i)^(create\s+(?:or\s+replace\s+)?)(?:(?!temp|volatile)\w+\s+){1,2}(?=table\s)")
_STARTS_STATEMENT = re.compile(
    r"(?is)\s*(?:\(*\s*(?:select|with|from|table|insert|update|delete|merge|create|copy|call|execute)\b|.*;)"
)
_PREPARE = re.compile(r"(?i)^prepare\s+\w+\s+as\s")
_REFRESHED = re.compile(r"(?is)^(create\s+materialized\s+view\s.*)\swith\s+(?:no\s+)?data$")
_STARTS_QUERY = re.compile(r"(?i)[\s(]*(?:select|with)\b")
# The word `result_scan` before a bracket. It is run on every model, and a leading `\b` would slow the search.
_RESULT_SCAN = re.compile(r"result_scan(?<!\wresult_scan)\s*\(")
_UNDERSTOOD = (exp.Query, exp.Values, exp.Pivot, exp.Summarize, exp.DML, exp.Export, exp.Declare, exp.Set)


class Script:
    def __init__(self, node: Node, ephemerals: Mapping[str, str], project: Project, index: TableIndex) -> None:
        self.node = node
        self.project = project
        self.index = index
        self.names = Resolver(node, ephemerals, project, index)
        # By the `id` of each FROM item that is a table, and of each call that reads one.
        self.tables: dict[int, Read] = {}
        self.writes: dict[OtherTable, None] = {}
        self.stored_reads: dict[str, None] = {}
        # How it reads a table that it does not name, if it does.
        self.how_computed: str | None = None
        self.stores_computed_name = False
        self._adapter = project.adapter
        # FROM items that name no node, by `id`, and the last names of the tables that its statements make or fill.
        self._strangers: dict[int, Mention] = {}
        self._made: set[str] = set()
        self._defined: dict[Hashable, Piece] = {}
        self._variables = SessionVariables(project.adapter)
        self._last_sql = ""
        # What its Jinja or its variables have got so far, and so could put into a later statement.
        self._fetched: set[str] = set()
        own = [
            d for sql in (*node.setup_sql, *node.hook_sql, *_scripts(node)) for d in definitions_in(sql, self._adapter)
        ]
        self.names.own_definitions.add(definition for definition in own if definition.is_routine)
        # The parser takes a call of one of these for that of a built-in function.
        shadowing = (d for d in own if d.is_routine and d.name[-1].upper() in exp.FUNCTION_BY_NAME)
        self.unseen_routines = [self._definition(definition, "routine") for definition in shadowing]
        self.setup = [self._parsed(sql, "hook") for sql in node.setup_sql]
        if node.materialized == "view":
            # A view is read in other sessions, where the name means the lasting table.
            self.names.temporary.clear()
        self.renderings = [self._rendering(sql) for sql in _renderings(node)]
        self.hooks = [*self.setup, *(self._parsed(sql, "hook") for sql in node.hook_sql)]
        self.hooks += [self._opaque(template) for template in node.opaque_hooks]
        known = {piece.sql: piece for piece in self.hooks}
        self.queries = [(item, known.get(item.sql) or self._parsed(item.sql, "hook")) for item in node.fetched]
        self.hooks += [piece for piece in self._defined.values() if piece.is_routine and piece.has_effects]
        self._match_unread_parents()

    @property
    def undeclared(self) -> tuple[str, ...]:
        """The lasting tables that it reads, of which nothing is known, and that it does not make itself."""
        found = {
            self.tables[key].name: mention.written
            for key, mention in self._strangers.items()
            if not self.tables[key].nodes and mention.parts[-1].text.lower() not in self._made
        }
        # A value that a query gave to its Jinja stays out of every message.
        values = {text.lower() for item in self.node.fetched for column in item.columns for text in column}
        hidden = {UNKNOWN_WORD, UNDECLARED_WORD, *filter(None, values)}
        return tuple(text for text in found.values() if not any(word in text.lower() for word in hidden))

    @property
    def code(self) -> list[str]:
        return code_of(self.node, self.project)

    def _rendering(self, sql: str) -> Piece:
        if self.node.language == "python":
            reads = self.names.search(mentions_in_python(sql, self._adapter), "unparsed")
            reads.update(self.names.files(re.findall(r"""["']([^"'\s]*[./][^"'\s]+)["']""", sql)))
            return Piece(sql, [TracedStatement(Step(sql, Role.DECIDES), reads=reads)], "it is a Python model")
        return self._parsed(sql, "sql")

    def _opaque(self, template: str) -> Piece:
        reads = self.names.search(mentions_in_template(template, self._adapter), "hook")
        reads.update(parent for parent in self.node.parents if self.project.nodes[parent].name in template)
        statement = TracedStatement(Step(template, Role.DECIDES), reads=reads - {self.node.id})
        own_name = rf"(?i)\b(this|{re.escape(self.node.relation.table)})\b"
        if re.search(r"(?i)\b(insert|update|merge)\b", template) and re.search(own_name, template):
            own = Mention("", tuple(Part(part, False) for part in self.node.relation if part))
            statement.writes.append(Write(own, "update", stores=True))
        return Piece(template, [statement], "a hook could not be rendered")

    def _with_plain_names(self, sql: str) -> str:
        """dbt-duckdb writes an external source as a file's name or a call, which would look like nobody's table."""
        for parent in map(self.project.nodes.__getitem__, self.node.parents if self._adapter == "duckdb" else ()):
            if parent.kind == "source" and (written := parent.relation_name):
                plain = ".".join(f'"{part}"' for part in parent.relation if part)
                sql = sql if written == plain or is_name(written, "duckdb") else sql.replace(written, plain)
        return sql

    def _parsed(self, sql: str, how: str) -> Piece:
        sql = self._variables.filled_in(self._with_plain_names(as_reads(sql, self.names.ephemerals, self._adapter)))
        piece = Piece(sql)
        # A model's own SQL is one query, unless it is a script.
        is_own_query = how == "sql" and self.node.kind != "operation"
        tree = self._tree(sql, piece) if is_own_query else None
        if tree or (is_own_query and ";" not in sql):
            piece.statements = [self._noted(TracedStatement(Step(sql, Role.OTHER), tree), piece, how, is_result=True)]
        else:
            found = self._spelled_out(steps(sql.lstrip("\ufeff"), self._adapter), piece, {})
            for step in found:
                piece.statements.append(self._statement(step, piece, how, is_own_query and step is found[-1]))
        return piece

    def _spelled_out(self, found: Iterable[Step], piece: Piece, arguments: Known) -> list[Step]:
        listed = list(map(error_texts.with_one_name, found))
        piece.known = known_values(listed, arguments, self._adapter)
        spelled = (each for step in listed for each in spelled_out(step, piece.known, self._adapter))
        return [each for step in spelled for each in as_plain_writes(step, self._adapter)]

    def _definition(
        self, definition: Definition, how: str | None, arguments: Known | None = None, body: list[Step] | None = None
    ) -> Piece:
        """Parsed once for the same arguments, so that one which uses itself comes to an end.

        `body` takes the place of the definition's own steps.
        """
        arguments = arguments or {}
        key = definition, frozenset(arguments.items()), None if body is None else tuple(body)
        if key not in self._defined:
            sql, is_routine = definition.sql, definition.is_routine
            is_expression = is_routine and not _STARTS_STATEMENT.match(sql)
            piece = self._defined[key] = Piece(f"select {sql}" if is_expression else sql, defines=definition)
            found = steps(piece.sql, self._adapter, in_block=is_routine) if body is None else body
            with self.names.inside(definition, how):
                for step in self._spelled_out(found, piece, arguments):
                    piece.statements.append(self._statement(step, piece, how or "hook", is_result=not is_routine))
        return self._defined[key]

    def _statement(self, step: Step, piece: Piece, how: str, is_result: bool) -> TracedStatement:
        trigger = trigger_in(step.sql, self._adapter) if step.role is Role.OTHER else None
        if trigger and (statement := self._trigger(step, trigger)):
            return statement
        step = self._call_as_query(step)
        sql = _PREPARE.sub("", step.sql)
        is_query = step.role is Role.REMEMBERS and _STARTS_QUERY.match(sql)
        tree = self._tree(sql, piece) if step.role is Role.OTHER or is_query else None
        return self._noted(TracedStatement(step, tree), piece, how, is_result)

    def _trigger(self, step: Step, trigger: Trigger) -> TracedStatement | None:
        """None unless all that its function does is known."""
        definitions = self.names.definitions(trigger.function, True)
        if not definitions and trigger.function.parts[-1].text.lower() not in HARMLESS_FUNCTIONS:
            return None
        statement = TracedStatement(step._replace(role=Role.DEFINES))
        for definition in definitions:
            if (body := steps_when_fired(trigger, definition.sql, self._adapter)) is None:
                return None
            statement.calls.append((self._definition(definition, "routine", body=body), None))
        return statement

    def _call_as_query(self, step: Step) -> Step:
        """`call p(a)` becomes `select p(a)` if `p` is known. A variable among its arguments may get its result."""
        found = tokens(step.sql, self._adapter) if step.sql[:4].lower() == "call" else []
        if len(found) < 2 or found[0].text.lower() != "call" or found[1].kind != "name":
            return step
        procedure = Mention(found[1].text, name_parts(found[1].text))
        sql = f"select {step.sql[found[1].start :]}"
        if not self.names.definitions(procedure, True) or not (tree := self._tree(sql, Piece(sql))):
            return step
        if procedure.parts[-1].text.lower() not in (call.name.lower() for call in tree.find_all(exp.Anonymous)):
            return step
        has_variable = tree.find(exp.Column, exp.Parameter, exp.Placeholder)
        return step._replace(sql=sql, role=Role.REMEMBERS if has_variable else step.role)

    def _noted(self, statement: TracedStatement, piece: Piece, how: str, is_result: bool) -> TracedStatement:
        """`is_result` says that it is the query of a model or a view, and so writes nothing else."""
        step, sql, adapter = statement.step, statement.step.sql, self._adapter
        last_sql, self._last_sql = self._last_sql, sql
        self.names.note_search_path(sql)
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
            words = WordSearch(self.node.id, adapter, self.names, view, routine)
            computed = words.search(statement, "unparsed" if how == "sql" else how)
            words.search_texts(statement, run.texts, how)
        if error_texts.uses_error_text(step):
            computed = self._note_raisers(statement, piece, how) or computed
        for write in writes:
            statement.reads |= self.names.search([write.renamed_from], how) if write.renamed_from else set()
        stores = is_result or bool(statement.writes or statement.fills) or statement.is_unknown
        if stores and _RESULT_SCAN.search(sql.lower()) and not re.match(r"(?i)show|desc|list", last_sql):
            computed = EARLIER_RESULT
        if computed := computed or (COMPUTED_NAME if run.is_computed else None):
            statement.how_computed = computed
            is_handed_on = piece.defines or any(item.sql == piece.sql for item in self.node.fetched)
            self.stores_computed_name |= stores or step.role is Role.REMEMBERS or bool(is_handed_on)
        self.how_computed = self.how_computed or statement.how_computed
        if stores and not is_result:
            self.stored_reads.update(dict.fromkeys(sorted(self._fetched | statement.reads)))
        elif not is_result and (how == "hook" or not statement.only_looks):
            self._fetched |= statement.reads
        self._note_temporary(writes)
        return statement

    def _tree(self, sql: str, piece: Piece) -> exp.Expr | None:
        """A kind of table that the parser does not know, such as `hybrid`, is filled like any other.

        A materialized view `with no data` is filled by its first `refresh`.
        """
        for text in dict.fromkeys([sql, _KIND_OF_TABLE.sub(r"\1", sql), _REFRESHED.sub(r"\1", sql)]):
            try:
                trees = parse(text, self._adapter)
            except Unsupported as error:
                # The place at which it stops parsing could be a fetched value.
                piece.problem = str(error).partition(" near ")[0] if self.node.fetched else str(error)
                continue
            is_table = len(trees) == 1 and isinstance(trees[0], exp.Create) and trees[0].kind in ("TABLE", "VIEW")
            if is_table or (len(trees) == 1 and isinstance(trees[0], _UNDERSTOOD) and not _loads_file(trees[0])):
                return trees[0]
        return None

    def _note_raisers(self, handler: TracedStatement, piece: Piece, how: str) -> str | None:
        """Returns how one of them reads a table that it does not name, if one does."""
        for earlier in piece.statements:
            if error_texts.may_have_raised(earlier.step, handler.step):
                named = error_texts.tables_worked_on(earlier.step, self._adapter)
                handler.raisers[earlier] = earlier.reads | self.names.search(named, how)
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
            self.names.note_changed(mention_of(tree.this, adapter))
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
            read.nodes = self.names.files([path.name if path.is_string else "*" for path in item.expressions[:1]])
        for table in statistics.tables or ():
            read.nodes += (nodes := self.names.read(table, "statistics"))
            if not nodes:
                read.disabled += self.names.disabled(table)
                read.definitions += (self._definition(found, "view") for found in self.names.definitions(table, False))
        return read

    def _table(self, item: exp.Table, how: str) -> Read:
        mention = mention_of(item, self._adapter)
        read = Read(self.index.name(mention.parts), self.names.read(mention, how))
        if not read.nodes and self._adapter == "duckdb":
            read.nodes = self.names.files([mention.written])
        if not read.nodes and read.name not in self.names.temporary and is_lasting_table(mention.parts, self._adapter):
            read.disabled = self.names.disabled(mention)
            read.definitions = [self._definition(found, "view") for found in self.names.definitions(mention, False)]
            if not read.disabled and not read.definitions:
                self._strangers[id(item)] = mention
        return read

    def _call(self, call: Call, item: exp.Expr, caller: Piece, how: str) -> Read:
        """A function's definition tells best what it reads. Otherwise its strings do."""
        read = self._routine(call.function, how, item, caller.known)
        if read.nodes or read.definitions:
            return read
        names, is_exact = self.names, call.gives_rows_as_they_are
        tables = (
            m for m in call.tables if is_exact or names.resolve(m) or names.disabled(m) or names.definitions(m, False)
        )
        texts = [*call.queries, *(f"select * from {table.written}" for table in tables)]
        pieces = [self._definition(Definition((), text, is_routine=True), how) for text in texts]
        return Read(nodes=names.files(call.paths), definitions=pieces, is_opaque=bool(pieces) and not is_exact)

    def _routine(self, function: Mention, how: str, call: exp.Expr | None, known: Known) -> Read:
        """`known` has the texts of the caller's variables."""
        if nodes := self.names.table_functions(function, how):
            return Read(nodes=nodes)
        # One that is a node has been judged for what it reads.
        how_read = None if self.names.is_function_node(function) else "routine"
        found = self.names.definitions(function, True)
        return Read(definitions=[self._definition(d, how_read, literal_arguments(call, d, known)) for d in found])

    def _note_writes(self, statement: TracedStatement, writes: list[Write]) -> None:
        if statement.step.role is Role.OTHER and exports(statement.step.sql, self._adapter):
            statement.fills[()] = ""
        for write in writes:
            parts, name = write.table.parts, self.index.name(write.table.parts)
            if write.stores:
                statement.writes.append(write)
            self._made.update([parts[-1].text.lower()] if write.is_temporary or write.stores else ())
            is_passing = name in self.names.temporary or parts[0].text.lower() in TEMPORARY_SCHEMAS
            if write.verb == "drop":
                self.names.temporary.discard(name)
            parts = self.names.placed(parts)
            if COMPUTED in write.table.written:
                # A later statement could read it under any name, so even a view or a temporary table counts.
                statement.fills |= {name: "a table whose name is computed in SQL"} if write.stores else {}
                place = (part.text.replace(COMPUTED, "...") for part in parts)
                self.writes |= {OtherTable(*["", "", *place][-3:]): None} if write.stores else {}
            elif not (is_passing or write.is_temporary or is_own_table(parts, self.node)):
                self.writes[OtherTable(*["", "", *(part.text for part in parts)][-3:])] = None
                if write.copies_rows:
                    statement.fills[name] = ".".join(part.text for part in parts)

    def _note_temporary(self, writes: list[Write]) -> None:
        """After the statement's reads, since a temporary table hides its namesake only once it exists."""
        self.names.temporary.update(self.index.name(write.table.parts) for write in writes if write.is_temporary)

    def _match_unread_parents(self) -> None:
        """A macro may point `ref()` at another schema. Then the parent is the unknown table of the same name."""
        read = {node_id for piece in (*self.renderings, *self.hooks) for node_id in piece.reads}
        unread = [self.index.homes[p] for p in self.node.parents if p not in read and p in self.index.homes]
        for table in self.tables.values() if unread else ():
            if table.name and not table.nodes:
                table.nodes = tuple(home.node for home in unread if home.name.lower() == table.name[-1].lower())


def _loads_file(tree: exp.Expr) -> bool:
    """Or a whole database, in DuckDB's `copy from database`."""
    return isinstance(tree, exp.Copy) and (bool(tree.args.get("kind")) or isinstance(tree.this, exp.Select))


def _has_computed_name(item: exp.Expr) -> bool:
    return isinstance(item, exp.Table) and any(COMPUTED in part.name for part in item.parts)


def _scripts(node: Node) -> list[str]:
    return [sql for sql in _renderings(node) if ";" in sql or node.kind == "operation"]


def _renderings(node: Node) -> list[str]:
    first = node.raw_sql if node.language == "python" and node.compiled_sql is None else node.compiled_sql
    return list(dict.fromkeys(sql for sql in (first, *node.branch_sql) if sql is not None))
