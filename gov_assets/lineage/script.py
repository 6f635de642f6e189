"""A node's SQL and hooks, parsed, with every table that they name."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from sqlglot import exp

from gov_assets.lineage.ephemerals import EPHEMERAL_SCHEMA, as_reads
from gov_assets.lineage.names import Name, TableIndex
from gov_assets.lineage.parsing import parse
from gov_assets.lineage.reads import mention_of, table_reads
from gov_assets.lineage.result import HiddenRead
from gov_assets.lineage.text import Mention, is_name, mentions, mentions_in_python, mentions_in_template
from gov_assets.lineage.values import Unsupported
from gov_assets.model.project import Node, Project

_DEFINES_FUNCTION = re.compile(r"\bcreate\s+(\w+\s+){0,4}(function|macro)\b", re.IGNORECASE)
_WRITES = re.compile(r"\b(insert|update|merge)\b", re.IGNORECASE)


@dataclass
class Piece:
    """One rendering of the model, or one hook."""

    sql: str
    statements: list[exp.Expr] = field(default_factory=list)
    problem: str | None = None
    reads: set[str] = field(default_factory=set)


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
        self.renderings = [self._rendering(sql) for sql in _renderings(node)]
        self.hooks = [self._parsed(sql, "hook") for sql in node.hook_sql]
        self.hooks += [self._opaque(template) for template in node.opaque_hooks]
        self._match_unread_parents()

    def resolve(self, mention: Mention) -> tuple[str, ...]:
        name = self.index.name(mention.parts)
        if len(name) == 1 and name in self.temporary:
            return ()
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
        return self._parsed(self._with_plain_names(as_reads(sql, self.ephemerals, self.project.adapter)), "sql")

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
        piece = Piece(sql)
        try:
            piece.statements = parse(sql, self.project.adapter)
        except Unsupported as error:
            piece.problem = str(error)
            self._search(piece, mentions(sql, self.project.adapter), "unparsed" if how == "sql" else how)
        for statement in piece.statements:
            for item, named in table_reads(statement, self.project.adapter):
                nodes = tuple([node_id for mention in named for node_id in self._read(mention, how)])
                self.tables[id(item)] = (self.index.name(named[0].parts) if named else (), nodes)
                piece.reads.update(nodes)
            if isinstance(statement, exp.Create) and statement.find(exp.TemporaryProperty):
                created = statement.this.find(exp.Table)
                self.temporary.update([self.index.name(mention_of(created, "").parts)] if created else ())
        return piece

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
        else:
            nodes = self.resolve(mention)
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


def _renderings(node: Node) -> list[str]:
    first = node.raw_sql if node.language == "python" and node.compiled_sql is None else node.compiled_sql
    return list(dict.fromkeys(sql for sql in (first, *node.branch_sql) if sql is not None))
