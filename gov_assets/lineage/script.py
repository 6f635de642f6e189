"""A node's SQL and hooks as parsed statements, with every table that each of them reads and writes."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from sqlglot import exp

from gov_assets.lineage.calls import Call, call_of
from gov_assets.lineage.effects import Write, exports, text_run, writes_of
from gov_assets.lineage.ephemerals import as_reads
from gov_assets.lineage.names import TEMPORARY_SCHEMAS, Name, TableIndex, is_lasting_table, is_own_table
from gov_assets.lineage.parsing import parse
from gov_assets.lineage.pasted import code_of
from gov_assets.lineage.python_code import mentions_in_python
from gov_assets.lineage.reads import mention_of, reads_in
from gov_assets.lineage.resolver import Resolver
from gov_assets.lineage.result import OtherTable
from gov_assets.lineage.session_state import SessionVariables
from gov_assets.lineage.steps import Role, Step, definitions_in, steps
from gov_assets.lineage.text import Mention, Part, is_name, mentions, mentions_in_template, name_parts, tokens, unquoted
from gov_assets.lineage.values import Unsupported
from gov_assets.model.project import UNDECLARED_WORD, UNKNOWN_WORD, Node, Project
from gov_assets.model.table import Definition

_KIND_OF_TABLE = re.compile(r"(?i)^(create\s+(?:or\s+replace\s+)?)(?:(?!temp|volatile)\w+\s+){1,2}(?=table\s)")
_STARTS_STATEMENT = re.compile(
    r"(?is)\s*(?:\(*\s*(?:select|with|from|table|insert|update|delete|merge|create|copy)\b|.*;)"
)
_STARTS_QUERY = re.compile(r"(?i)[\s(]*(?:select|with)\b")
_COMPUTED_NAME = "reads a table whose name is computed in SQL"
_EARLIER_RESULT = "reads the result of an earlier query, which could have read any table"
_WHOLE_DATABASE = "has a statement that is not understood, and that is about a whole database"
_UNDERSTOOD = (exp.Query, exp.Values, exp.Pivot, exp.Summarize, exp.DML, exp.Export, exp.Declare, exp.Set)


@dataclass(eq=False)
class Statement:
    step: Step
    # None if it does not parse, or is of a kind that lineage does not know.
    tree: exp.Expr | None = None
    reads: set[str] = field(default_factory=set)
    # Those that it names itself, and so could pass to a routine.
    passes: set[str] = field(default_factory=set)
    # Those that put values into a table or a view.
    writes: list[Write] = field(default_factory=list)
    # The lasting tables, other than the node's own, into which it puts values. An empty name stands for a file.
    fills: dict[Name, str] = field(default_factory=dict)
    # Nothing says what it does with what it reads.
    is_unknown: bool = False


@dataclass(eq=False)
class Piece:
    """One rendering of the model, one hook, or the definition of a view or a routine that these use."""

    sql: str
    statements: list[Statement] = field(default_factory=list)
    problem: str | None = None
    defines: Definition | None = None
    # For a routine: the statements that call it, and so choose its arguments.
    callers: list[Statement] = field(default_factory=list)

    @property
    def reads(self) -> set[str]:
        return {node_id for statement in self.statements for node_id in statement.reads}


@dataclass
class Read:
    """What a FROM item or a call stands for."""

    name: Name = ()
    nodes: tuple[str, ...] = ()
    disabled: tuple[Node, ...] = ()
    definitions: list[Piece] = field(default_factory=list)
    # Its columns need not be those of the nodes: it reads them through text that is not followed.
    is_opaque: bool = False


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
        self._defined: dict[Definition, Piece] = {}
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
        self.hooks += [piece for piece in self._defined.values() if piece.callers and _has_effects(piece)]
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
            return Piece(sql, [Statement(Step(sql, Role.DECIDES), reads=reads)], "it is a Python model")
        return self._parsed(sql, "sql")

    def _opaque(self, template: str) -> Piece:
        reads = self.names.search(mentions_in_template(template, self._adapter), "hook")
        reads.update(parent for parent in self.node.parents if self.project.nodes[parent].name in template)
        statement = Statement(Step(template, Role.DECIDES), reads=reads - {self.node.id})
        own_name = rf"(?i)\b(this|{re.escape(self.node.relation.table)})\b"
        if re.search(r"(?i)\b(insert|update|merge)\b", template) and re.search(own_name, template):
            own = Mention("", tuple(Part(part, False) for part in self.node.relation if part))
            statement.writes.append(Write(own, "update", stores=True))
        return Piece(template, [statement], "a hook could not be rendered")

    def _with_plain_names(self, sql: str) -> str:
        """dbt-duckdb writes an external source as a file's name or a call, which would look like nobody's table."""
        for parent in map(self.project.nodes.__getitem__, self.node.parents if self._adapter == "duckdb" else ()):
            written = parent.relation_name
            if parent.kind == "source" and written and not is_name(written, "duckdb"):
                sql = sql.replace(written, ".".join(f'"{part}"' for part in parent.relation if part))
        return sql

    def _parsed(self, sql: str, how: str) -> Piece:
        sql = self._variables.filled_in(self._with_plain_names(as_reads(sql, self.names.ephemerals, self._adapter)))
        piece = Piece(sql)
        # A model's own SQL is one query, unless it is a script.
        is_own_query = how == "sql" and self.node.kind != "operation"
        tree = self._tree(sql, piece) if is_own_query else None
        if tree or (is_own_query and ";" not in sql):
            piece.statements = [self._noted(Statement(Step(sql, Role.OTHER), tree), piece, how, is_result=True)]
        else:
            found = list(steps(sql.lstrip("\ufeff"), self._adapter))
            piece.statements = [self._statement(s, piece, how, is_own_query and s is found[-1]) for s in found]
        return piece

    def _definition(self, definition: Definition, how: str | None) -> Piece:
        """Parsed once, so that one which uses itself comes to an end."""
        if definition not in self._defined:
            sql = definition.sql
            is_expression = definition.is_routine and not _STARTS_STATEMENT.match(sql)
            piece = self._defined[definition] = Piece(f"select {sql}" if is_expression else sql, defines=definition)
            with self.names.inside(definition, how):
                for step in steps(piece.sql, self._adapter, in_block=definition.is_routine):
                    piece.statements.append(
                        self._statement(step, piece, how or "hook", is_result=not definition.is_routine)
                    )
        return self._defined[definition]

    def _statement(self, step: Step, piece: Piece, how: str, is_result: bool) -> Statement:
        is_query = step.role is Role.REMEMBERS and _STARTS_QUERY.match(step.sql) and "set_config" not in step.sql
        tree = self._tree(step.sql, piece) if step.role is Role.OTHER or is_query else None
        return self._noted(Statement(step, tree), piece, how, is_result)

    def _noted(self, statement: Statement, piece: Piece, how: str, is_result: bool) -> Statement:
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
        computed = self._note_reads(statement, statement.tree, how) if statement.tree else None
        run = text_run(sql, adapter, step.in_block)
        if not statement.tree:
            computed = self._search(statement, "unparsed" if how == "sql" else how)
            self._search_texts(statement, run.texts, how)
        for write in writes:
            statement.reads |= self.names.search([write.renamed_from], how) if write.renamed_from else set()
        stores = is_result or bool(statement.writes or statement.fills) or statement.is_unknown
        if stores and re.search(r"(?i)\bresult_scan\s*\(", sql) and not re.match(r"(?i)show|desc|list", last_sql):
            computed = _EARLIER_RESULT
        if computed := computed or (_COMPUTED_NAME if run.is_computed else None):
            self.how_computed = self.how_computed or computed
            self.stores_computed_name |= stores or (self.node.is_buildable and step.role is Role.REMEMBERS)
        if stores and not is_result:
            self.stored_reads.update(dict.fromkeys(sorted(self._fetched | statement.reads)))
        elif not is_result and (how == "hook" or not _only_looks(statement)):
            self._fetched |= statement.reads
        self._note_temporary(writes)
        return statement

    def _tree(self, sql: str, piece: Piece) -> exp.Expr | None:
        """A kind of table that the parser does not know, such as `hybrid`, is filled like any other."""
        for text in dict.fromkeys([sql, _KIND_OF_TABLE.sub(r"\1", sql)]):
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

    def _note_reads(self, statement: Statement, tree: exp.Expr, how: str) -> str | None:
        """Returns how it reads a table that it does not name, if it does."""
        computed = None
        for item in reads_in(tree, self._adapter):
            if isinstance(item, exp.Table):
                read = self._table(item, how)
            else:
                call = call_of(item, self._adapter)
                computed = _COMPUTED_NAME if call.is_computed else computed
                read = self._call(call, statement, how)
                if not (read.nodes or read.definitions):
                    continue
            self.tables[id(item)] = read
            statement.passes.update(read.nodes, *(piece.reads for piece in read.definitions if not piece.callers))
            statement.reads.update(read.nodes, *(piece.reads for piece in read.definitions))
        if isinstance(tree, exp.Update | exp.Merge) and isinstance(tree.this, exp.Table):
            self.names.note_changed(mention_of(tree.this, self._adapter))
        return computed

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

    def _call(self, call: Call, caller: Statement, how: str) -> Read:
        """A function's definition tells best what it reads. Otherwise its strings do."""
        read = self._routine(call.function, caller, how)
        if read.nodes or read.definitions:
            return read
        names, is_exact = self.names, call.gives_rows_as_they_are
        tables = (
            m for m in call.tables if is_exact or names.resolve(m) or names.disabled(m) or names.definitions(m, False)
        )
        texts = [*call.queries, *(f"select * from {table.written}" for table in tables)]
        pieces = [self._definition(Definition((), text, is_routine=True), how) for text in texts]
        for piece in pieces:
            piece.callers.append(caller)
        return Read(nodes=names.files(call.paths), definitions=pieces, is_opaque=bool(pieces) and not is_exact)

    def _routine(self, function: Mention, caller: Statement, how: str) -> Read:
        if nodes := self.names.table_functions(function, how):
            return Read(nodes=nodes)
        # One that is a node has been judged for what it reads.
        how_read = None if self.names.is_function_node(function) else "routine"
        pieces = [self._definition(found, how_read) for found in self.names.definitions(function, True)]
        for piece in pieces:
            piece.callers.append(caller)
        return Read(definitions=pieces)

    def _search(self, statement: Statement, how: str) -> str | None:
        """Goes by the words of what is not parsed. Returns how it reads a table that it does not name, if it does."""
        sql, adapter, names = statement.step.sql, self._adapter, self.names
        found = tokens(sql, adapter)
        words = ["", *(token.text.lower() for token in found), ""]
        is_call = statement.is_unknown and words[1] in ("call", "exec", "execute")
        is_open = statement.is_unknown or bool(statement.writes or statement.fills)
        strings = [unquoted(token.text) for token in found if token.kind == "string"] if is_open else []
        # In another language's code, double quotes hold text too.
        strings += [token.text[1:-1] for token in found if is_open and token.text[0] == '"' and " " in token.text]
        # Alone, a `*` is rather part of a schedule or a list of columns.
        paths = [text for text in strings if text.strip("*/ ")]
        named, written = list(mentions(sql, adapter)), {write.table.written for write in statement.writes}
        routines: list[Piece] = []
        for before, token, after in zip(words, found, words[2:], strict=False):
            if token.kind != "name" or not (parts := name_parts(token.text)):
                continue
            if after == "(" and token.text not in written:
                routines += self._routine(Mention(token.text, parts), statement, how).definitions
            elif statement.is_unknown and before in ("clone", "schema", "from") and "schema" in words:
                statement.reads.update(names.read(Mention(token.text, (*parts, Part("*", True))), how))
            elif statement.is_unknown and (len(parts) > 1 or before == "on"):
                named.append(Mention(token.text, parts))
        if statement.fills.get(()) == "" and words[1] == "copy" and found[1].kind == "name":
            named.append(Mention(found[1].text, name_parts(found[1].text)))
        named = [mention for mention in named if mention.written not in written or sql.count(mention.written) > 1]
        views = [d for m in named if not names.resolve(m) for d in names.definitions(m, False)]
        statement.reads |= names.search(named, how) | set(names.files(paths))
        statement.passes |= statement.reads
        statement.reads.update(*(p.reads for p in (*routines, *(self._definition(view, "view") for view in views))))
        if is_call and routines:
            statement.is_unknown = False
        else:
            is_own_read = self.node.id in statement.reads
            self._search_texts(statement, strings, how)
            # A procedure that is given the model's own name mostly logs it, or sets its policies.
            statement.reads -= {self.node.id} if is_call and not is_own_read else set()
        return _WHOLE_DATABASE if is_open and any(word.endswith("database") for word in words[1:5]) else None

    def _search_texts(self, statement: Statement, texts: Iterable[str], how: str) -> None:
        for text in texts:
            parts = name_parts(text) if is_name(text, self._adapter) else ()
            named = [Mention(text, parts)] if len(parts) > 1 else list(mentions(text, self._adapter))
            views = [d for m in named if not self.names.resolve(m) for d in self.names.definitions(m, False)]
            statement.reads.update(self.names.search(named, how), *(self._definition(v, "view").reads for v in views))

    def _note_writes(self, statement: Statement, writes: list[Write]) -> None:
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
            if not (is_passing or write.is_temporary or is_own_table(parts, self.node)):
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


def _only_looks(statement: Statement) -> bool:
    is_query = isinstance(statement.tree, exp.Query | exp.Delete | exp.Summarize)
    return statement.step.role is Role.DECIDES or (is_query and statement.step.role is Role.OTHER)


def _has_effects(piece: Piece) -> bool:
    return any(statement.writes or statement.fills or statement.is_unknown for statement in piece.statements)


def _scripts(node: Node) -> list[str]:
    return [sql for sql in _renderings(node) if ";" in sql or node.kind == "operation"]


def _renderings(node: Node) -> list[str]:
    first = node.raw_sql if node.language == "python" and node.compiled_sql is None else node.compiled_sql
    return list(dict.fromkeys(sql for sql in (first, *node.branch_sql) if sql is not None))
