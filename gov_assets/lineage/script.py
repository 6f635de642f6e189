"""A node's SQL and hooks, parsed, with every table that they name."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from sqlglot import exp

from gov_assets.lineage.effects import Write, exports, text_run, writes_of
from gov_assets.lineage.ephemerals import EPHEMERAL_SCHEMA, as_reads
from gov_assets.lineage.names import (
    TEMPORARY_SCHEMAS,
    Name,
    TableIndex,
    is_catalog,
    is_lasting_table,
    is_own_table,
    is_staging,
)
from gov_assets.lineage.parsing import parse
from gov_assets.lineage.pasted import code_of
from gov_assets.lineage.python_code import mentions_in_python
from gov_assets.lineage.reads import mention_of, table_reads
from gov_assets.lineage.result import HiddenRead, OtherTable
from gov_assets.lineage.text import (
    EPHEMERAL_PREFIX,
    Mention,
    Token,
    is_name,
    mentions,
    mentions_in_template,
    name_parts,
    tokens,
    unquoted,
)
from gov_assets.lineage.values import Unsupported
from gov_assets.model.project import UNDECLARED_WORD, UNKNOWN_WORD, Node, Project

_DEFINES_FUNCTION = re.compile(r"\bcreate\s+(\w+\s+){0,4}(function|macro)\b", re.IGNORECASE)
_WRITES = re.compile(r"\b(insert|update|merge)\b", re.IGNORECASE)


@dataclass
class Piece:
    """One rendering of the model, or one hook."""

    sql: str
    statements: list[exp.Expr] = field(default_factory=list)
    problem: str | None = None
    reads: set[str] = field(default_factory=set)
    # The lasting tables, other than the node's own, into which it puts values. An empty name stands for a file.
    fills: dict[Name, str] = field(default_factory=dict)
    # It has SQL in strings, or renames a table, so its statements do not show all that it does.
    has_unparsed_effects = False


class Script:
    def __init__(self, node: Node, ephemerals: Mapping[str, str], project: Project, index: TableIndex) -> None:
        self.node = node
        self.project = project
        self.index = index
        self.ephemerals = ephemerals
        # All that was asked of the index. A cached result holds while the answers do.
        self.lookups: dict[Name, tuple[str, ...]] = {}
        self.hidden: dict[str, HiddenRead] = {}
        self.reads = dict.fromkeys(node.parents)
        # The name and the nodes of each FROM item that is a table, by its `id`.
        self.tables: dict[int, tuple[Name, tuple[str, ...]]] = {}
        self.temporary: set[Name] = set()
        self.writes: dict[OtherTable, None] = {}
        self.stored_reads: dict[str, None] = {}
        self.reads_computed_name = False
        self.stores_computed_name = False
        # FROM items that name no node, by `id`, and the last names of the tables that its statements make or fill.
        self._strangers: dict[int, Mention] = {}
        self._made: set[str] = set()
        self._variables = SessionVariables(project.adapter)
        # What its Jinja has fetched so far, and so could write into a later statement.
        self._fetched: set[str] = set()
        setup = [self._parsed(sql, "hook") for sql in node.setup_sql]
        if node.materialized == "view":
            # A view is read in other sessions, where the name means the lasting table.
            self.temporary.clear()
        self.renderings = [self._rendering(sql) for sql in _renderings(node)]
        self.hooks = [*setup, *(self._parsed(sql, "hook") for sql in node.hook_sql)]
        self.hooks += [self._opaque(template) for template in node.opaque_hooks]
        known = {piece.sql: piece for piece in self.hooks}
        self.queries = [(item, known.get(item.sql) or self._parsed(item.sql, "hook")) for item in node.fetched]
        self._match_unread_parents()

    @property
    def has_others(self) -> bool:
        """Whether the node sends more than one query."""
        return bool(self.hooks) or any(piece.fills for piece in self.renderings)

    @property
    def undeclared(self) -> tuple[str, ...]:
        """The lasting tables that it reads, that are no node's, and that it does not make itself."""
        found = {
            self.tables[key][0]: mention.written
            for key, mention in self._strangers.items()
            if not self.tables[key][1] and mention.parts[-1].text.lower() not in self._made
        }
        # A value that a query gave to its Jinja stays out of every message.
        values = {text.lower() for item in self.node.fetched for column in item.columns for text in column}
        hidden = {UNKNOWN_WORD, UNDECLARED_WORD, *filter(None, values)}
        return tuple(text for text in found.values() if not any(word in text.lower() for word in hidden))

    @property
    def code(self) -> list[str]:
        return code_of(self.node, self.project)

    def resolve(self, mention: Mention) -> tuple[str, ...]:
        name = self.index.name(mention.parts)
        if len(name) == 1 and name in self.temporary:
            return ()
        if "__dbt_" in name[-1].lower() and is_staging(mention.parts, self.node):
            return (self.node.id,)
        if name not in self.lookups:
            self.lookups[name] = self.index.resolve(name, self.node)
        return self.lookups[name]

    def may_reach_model(self, hook: Piece) -> bool:
        """Whether a hook that is not understood could put values into the node's table, or into a function it calls."""
        own_name = rf"\b(this|{re.escape(self.node.alias or self.node.name)})\b"
        writes_itself = _WRITES.search(hook.sql) and re.search(own_name, hook.sql, re.IGNORECASE)
        return bool(writes_itself or _DEFINES_FUNCTION.search(hook.sql))

    def _rendering(self, sql: str) -> Piece:
        if self.node.language == "python":
            piece = Piece(sql, problem="it is a Python model")
            self._search(piece, mentions_in_python(sql, self.project.adapter), "unparsed")
            return piece
        return self._parsed(sql, "sql")

    def _with_plain_names(self, sql: str) -> str:
        """dbt-duckdb writes an external source as a file's name or a call, which would look like nobody's table."""
        for parent in map(
            self.project.nodes.__getitem__, self.node.parents if self.project.adapter == "duckdb" else ()
        ):
            written = parent.relation_name
            if parent.kind == "source" and written and not is_name(written, "duckdb"):
                sql = sql.replace(written, ".".join(f'"{part}"' for part in parent.relation if part))
        return sql

    def _parsed(self, sql: str, how: str) -> Piece:
        adapter = self.project.adapter
        piece = Piece(sql := self._variables.filled_in(self._with_plain_names(as_reads(sql, self.ephemerals, adapter))))
        try:
            piece.statements = parse(sql, adapter)
        except Unsupported as error:
            # The place at which it stops parsing could be a fetched value.
            piece.problem = str(error).partition(" near ")[0] if self.node.fetched else str(error)
            self._search(piece, mentions(sql, adapter), "unparsed" if how == "sql" else how)
        before = set(self.temporary)
        for statement in piece.statements:
            self._note_reads(piece, statement, how)
        # A model's own SQL is one query, unless it is a script.
        is_query = how == "sql" and ";" not in sql and self.node.kind != "operation"
        self._note_effects(piece, how, [] if is_query else list(writes_of(sql, adapter)), before)
        return piece

    def _note_reads(self, piece: Piece, statement: exp.Expr, how: str) -> None:
        stores = not _only_looks(statement)
        for item, named in table_reads(statement, self.project.adapter):
            nodes = tuple([node_id for mention in named for node_id in self._read(mention, how)])
            self.tables[id(item)] = (self.index.name(named[0].parts) if named else (), nodes)
            piece.reads.update(nodes)
            if named and not nodes and is_lasting_table(named[0].parts, self.project.adapter):
                self._strangers[id(item)] = named[0]
            if stores:
                self.stored_reads.update(dict.fromkeys(nodes))
        if isinstance(statement, exp.Create) and statement.find(exp.TemporaryProperty):
            created = statement.this.find(exp.Table)
            self.temporary.update([self.index.name(mention_of(created, "").parts)] if created else ())
        elif isinstance(statement, exp.Drop):
            self.temporary -= {self.index.name(mention_of(table, "").parts) for table in statement.find_all(exp.Table)}

    def _note_effects(self, piece: Piece, how: str, writes: list[Write], temporary: set[Name]) -> None:
        run = text_run(piece.sql, self.project.adapter)
        self.reads_computed_name |= run.is_computed
        is_own_query = how == "sql" and self.node.kind != "operation"
        if exports(piece.sql, self.project.adapter):
            piece.fills[()] = ""
        self.stores_computed_name |= run.is_computed and (is_own_query or any(write.stores for write in writes))
        piece.has_unparsed_effects = bool(run.texts) or any(write.renamed_from for write in writes)
        for text in run.texts:
            is_table = is_name(text, self.project.adapter)
            self._search(
                piece, [Mention(text, name_parts(text))] if is_table else mentions(text, self.project.adapter), how
            )
        for write in writes:
            parts = write.table.parts
            self._made.update(
                [parts[-1].text.lower()] if write.is_temporary or write.stores or write.renamed_from else ()
            )
            if write.is_temporary:
                temporary.add(self.index.name(parts))
            is_passing = self.index.name(parts) in temporary or parts[0].text.lower() in TEMPORARY_SCHEMAS
            if not is_passing and not is_own_table(parts, self.node):
                self.writes[OtherTable(*["", "", *(part.text for part in parts)][-3:])] = None
                if write.copies_rows:
                    piece.fills[self.index.name(parts)] = ".".join(part.text for part in parts)
            if write.renamed_from:
                self._search(piece, [write.renamed_from], how)
        if any(write.stores for write in writes):
            # Where the parser has not told which statement reads what, all of it counts.
            is_told = piece.statements and not piece.has_unparsed_effects
            self.stored_reads.update(dict.fromkeys(sorted(self._fetched | (set() if is_told else piece.reads))))
        elif how == "hook":
            self._fetched |= piece.reads

    def _opaque(self, template: str) -> Piece:
        piece = Piece(template, problem="a hook could not be rendered")
        self._search(piece, mentions_in_template(template, self.project.adapter), "hook")
        piece.reads.update(parent for parent in self.node.parents if self.project.nodes[parent].name in template)
        return piece

    def _search(self, piece: Piece, found: Iterable[Mention], how: str) -> None:
        for written, parts in found:
            # `raw.users.email` names a table too.
            for length in range(min(len(parts), 3), min(len(parts), 2) - 1, -1):
                piece.reads.update(self._read(Mention(written, parts[:length]), how))

    def _read(self, mention: Mention, how: str) -> tuple[str, ...]:
        if mention.parts[0].text == EPHEMERAL_SCHEMA:
            numbered = {f"e{number}": node_id for number, node_id in enumerate(self.ephemerals.values())}
            nodes: tuple[str, ...] = tuple(numbered[part.text] for part in mention.parts if part.text in numbered)
        elif (name := mention.parts[0].text.lower()).startswith(EPHEMERAL_PREFIX):
            # dbt has not put its SQL in yet.
            nodes = tuple(filter(None, [self.ephemerals.get(name.removeprefix(EPHEMERAL_PREFIX))]))
        else:
            nodes = self.resolve(mention)
            if nodes and is_catalog(mention.parts):
                # A project may declare a catalog as a source. dbt's own look-ups are no reads of that.
                nodes = tuple(node_id for node_id in nodes if node_id in self.node.parents)
            self._note_hidden(nodes, "wildcard" if mention.parts[-1].text.endswith("*") else how, mention.written)
        self.reads.update(dict.fromkeys(node_id for node_id in nodes if node_id != self.node.id))
        return nodes

    def _note_hidden(self, nodes: tuple[str, ...], how: str, written: str) -> None:
        # A table that is a model's and a source's is one read, of the model.
        built = [node_id for node_id in nodes if self.project.nodes[node_id].kind != "source"]
        for node_id in nodes if how == "wildcard" or not built else built:
            if node_id != self.node.id and node_id not in self.node.parents:
                self.hidden.setdefault(node_id, HiddenRead(node_id, how, written))

    def _match_unread_parents(self) -> None:
        """A macro may point `ref()` at another schema. Then the parent is the unknown table of the same name."""
        read = {node_id for piece in (*self.renderings, *self.hooks) for node_id in piece.reads}
        unread = [self.index.homes[p] for p in self.node.parents if p not in read and p in self.index.homes]
        for key, (name, nodes) in self.tables.items() if unread else ():
            if name and not nodes:
                self.tables[key] = (name, tuple(home.node for home in unread if home.name.lower() == name[-1].lower()))


def _only_looks(statement: exp.Expr) -> bool:
    if isinstance(statement, exp.Query):
        return not statement.args.get("into") and not (statement.args.get("with_") and statement.find(exp.DML))
    return isinstance(statement, exp.Delete | exp.Summarize | exp.Pivot)


def _renderings(node: Node) -> list[str]:
    first = node.raw_sql if node.language == "python" and node.compiled_sql is None else node.compiled_sql
    return list(dict.fromkeys(sql for sql in (first, *node.branch_sql) if sql is not None))


class SessionVariables:
    """Takes the statements of one node in the order in which they are sent."""

    def __init__(self, dialect: str) -> None:
        self._dialect = dialect
        # Only those that are set to a name outright.
        self._values: dict[str, str] = {}

    def filled_in(self, sql: str) -> str:
        """The SQL with the name itself in place of `identifier()` or `table()` around a known variable."""
        if self._dialect != "snowflake" or not (self._values or "set" in sql.lower()):
            return sql
        found = tokens(sql, self._dialect)
        words = [*(token.text.lower() for token in found), ";", ";"]
        pieces, done = [], 0
        for position, word in enumerate(words[: len(found)]):
            if word in ("set", "unset") and words[position - 1] == ";":
                self._assign(found[position + 1 : words.index(";", position)])
            elif word in self._values and words[position - 2] in ("identifier", "table") and words[position + 1] == ")":
                pieces += [sql[done : found[position - 2].start], self._values[word]]
                done = found[position + 1].end
        return "".join([*pieces, sql[done:]])

    def _assign(self, statement: list[Token]) -> None:
        """`t = 'a'` or `(t, u) = ('a', 'b')`."""
        words = [token for token in statement if token.text not in ("(", ")", ",")]
        split = next((position for position, token in enumerate(words) if token.text == "="), len(words))
        names, values = [f"${token.text.lower()}" for token in words[:split]], words[split + 1 :]
        for name in names:
            self._values.pop(name, None)
        if len(names) == len(values):
            texts = {name: unquoted(v.text) for name, v in zip(names, values, strict=True) if v.kind == "string"}
            self._values |= {name: text for name, text in texts.items() if is_name(text, self._dialect)}
