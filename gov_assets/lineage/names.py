"""Which nodes a table's name means, by the rules of the warehouse."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from gov_assets.lineage.outside import Files, KnownDefinitions
from gov_assets.model.project import READABLE_KINDS, Node, Project
from gov_assets.sql.mentions import Part, name_parts

# Up to three parts, in the letter case in which the warehouse compares them.
Name = tuple[str, ...]

# Stands for a schema that is not known.
ANY_SCHEMA = Part("", True)

_WORD = re.compile(r"\w+")
_WILDCARD = re.compile(r"[\w.`]\*")
_FILE = re.compile(r"/|\.(csv|tsv|parquet|json|jsonl|ndjson|xlsx|gz|zst)$")
TEMPORARY_SCHEMAS = frozenset({"temp", "pg_temp", "_session"})
_CATALOGS = frozenset({"information_schema", "pg_catalog"})
# The columns of each that hold such values.
STATISTICS = {
    "pg_stats": ("most_common_vals", "histogram_bounds", "most_common_elems", "range_bounds_histogram"),
    "pg_stats_ext": ("most_common_vals",),
    "pg_stats_ext_exprs": ("most_common_vals", "histogram_bounds", "most_common_elems"),
    "pg_statistic": ("stavalues1", "stavalues2", "stavalues3", "stavalues4", "stavalues5"),
    "pg_statistic_ext_data": ("stxdmcv", "stxdexpr"),
}
_DEFAULT_SCHEMAS = frozenset({"main", "public", "PUBLIC"})


class Question(StrEnum):
    """What lineage asks about a name. A cached result holds while the answers do."""

    NODES = "nodes"
    FILE = "file"
    DISABLED = "disabled"
    VIEW = "view"
    ROUTINE = "routine"


class _Table(NamedTuple):
    database: str
    schema: str
    name: str
    node: str


class TableIndex:
    def __init__(self, project: Project) -> None:
        self.adapter = project.adapter
        self.homes: dict[str, _Table] = {}
        self._by_name: dict[str, list[_Table]] = defaultdict(list)
        self._by_schema: dict[str, list[_Table]] = defaultdict(list)
        self._wildcards: list[_Table] = []
        # dbt 1.12, and many a post-hook, makes a view under a model's bare name that points at its latest version.
        self._pointers: dict[str, list[_Table]] = defaultdict(list)
        # The table that a model had before it became ephemeral, or was disabled, may still stand.
        self._left_behind: dict[str, list[_Table]] = defaultdict(list)
        self._disabled = project.disabled
        self.files, self.definitions = Files(project), KnownDefinitions()
        for node in (*project.nodes.values(), *project.disabled.values()):
            if node.kind in READABLE_KINDS and (node.is_ephemeral or node.id in self._disabled):
                table = _Table(*self._own_name(node), node.id)
                self._left_behind[table.name].append(table)
            elif node.kind in READABLE_KINDS:
                self._add(node)

    def answer(self, question: Question, name: Name, reader: Node) -> tuple[str, ...]:
        if question is Question.NODES:
            return self.resolve(name, reader)
        if question is Question.FILE:
            return self.files.nodes_at(name[0])
        if question is Question.DISABLED:
            return tuple(repr((node.id, node.columns)) for node in self.disabled_at(name, reader))
        return tuple(map(repr, self.definitions.of(name, question is Question.ROUTINE)))

    def disabled_at(self, name: Name, reader: Node) -> list[Node]:
        return [self._disabled[t.node] for t in self._left_at(name, reader) if t.node in self._disabled]

    def _left_at(self, name: Name, reader: Node) -> list[_Table]:
        tables = self._left_behind.get(name[-1])
        return self._qualified(tables, name, reader) if tables else []

    def name(self, parts: Sequence[Part]) -> Name:
        """PostgreSQL and Snowflake fold a bare name and keep a quoted one.

        BigQuery keeps both, unless a dataset is set to ignore case. The manifest does not say, so any case counts.
        """
        if self.adapter not in ("postgres", "snowflake"):
            return tuple([part.text.lower() for part in parts[-3:]])
        fold = str.lower if self.adapter == "postgres" else str.upper
        return tuple([part.text if part.is_quoted else fold(part.text) for part in parts[-3:]])

    def spelled(self, parts: Sequence[Part]) -> Name:
        """The name by which the warehouse can be asked about it."""
        return tuple(part.text for part in parts[-3:]) if self.adapter == "bigquery" else self.name(parts)

    def resolve(self, name: Name, reader: Node) -> tuple[str, ...]:
        """The nodes that hold the table. Where it is a parent's or the reader's own, only those."""
        if self.adapter == "bigquery" and name[-1].endswith("*"):
            return self._resolve_wildcard(name, reader)
        if name[-1] == "*":
            return tuple(table.node for table in self._qualified(self._by_schema.get(name[-2], ()), name, reader))
        tables = self._named(name, reader) or [t for t in self._left_at(name, reader) if t.node not in self._disabled]
        if len(tables) == 1:
            return (tables[0].node,)
        ids = list(dict.fromkeys(table.node for table in tables))
        return tuple([node_id for node_id in ids if node_id in reader.parents or node_id == reader.id] or ids)

    def may_name_others(self, sql: str, reader: Node) -> bool:
        """False only if no word of the SQL could be the table of a node that is no parent. Cheaper than parsing."""
        lowered = sql.lower()
        if self.adapter == "bigquery" and (
            _WILDCARD.search(lowered) or any(table.name[:-1] in lowered for table in self._wildcards)
        ):
            return True
        words = self._by_word.keys() & _WORD.findall(lowered)
        return any(node_id not in reader.parents for word in words for node_id in self._by_word[word])

    @cached_property
    def _by_word(self) -> dict[str, list[str]]:
        """Nodes by the last word of their table's name."""
        nodes: dict[str, list[str]] = {}
        for name, tables in (*self._by_name.items(), *self._pointers.items(), *self._left_behind.items()):
            for word in _WORD.findall(name.lower())[-1:]:
                nodes.setdefault(word, []).extend(table.node for table in tables)
        return nodes

    def holders(self, node_id: str) -> tuple[str, ...]:
        """The nodes on this node's table, itself among them. A wildcard has the tables that it covers."""
        home = self.homes[node_id]
        is_wildcard = self.adapter == "bigquery" and home.name.endswith("*")
        tables = self._covered(home.schema, home.name) if is_wildcard else self._by_name[home.name]
        return tuple([table.node for table in tables if table[:2] == home[:2]])

    def twins(self) -> dict[str, tuple[str, ...]]:
        """For each node that shares its table, the other nodes on it."""
        shared = (home for home in self.homes.values() if len(self._by_name[home.name]) > 1 or home.name[-1:] == "*")
        others = {home.node: self._sharing(home) for home in shared}
        return {node_id: found for node_id, found in others.items() if found}

    def _sharing(self, home: _Table) -> tuple[str, ...]:
        return tuple(dict.fromkeys(node_id for node_id in self.holders(home.node) if node_id != home.node))

    def _add(self, node: Node) -> None:
        self.homes[node.id] = home = _Table(*self._own_name(node), node.id)
        tables = [home]
        if node.version and node.version == node.latest_version:
            bare = self.name(self._quoted_like(node, node.relation._replace(table=node.name)))[-1]
            self._pointers[bare].append(home._replace(name=bare))
        if node.deferred_relation:
            database, schema, name = self.name(self._quoted_like(node, node.deferred_relation))
            tables.append(_Table(database, schema, name, node.id))
        for table in tables:
            self._by_name[table.name].append(table)
            self._by_schema[table.schema].append(table)
            if table.name.endswith("*"):
                self._wildcards.append(table)

    def _own_name(self, node: Node) -> tuple[str, str, str]:
        database, schema, name = self.name(self._quoted_like(node, node.relation))
        return database, schema, name

    def _quoted_like(self, node: Node, relation: Iterable[str]) -> list[Part]:
        """The parts of a relation, quoted as dbt quotes this node's."""
        if self.adapter not in ("postgres", "snowflake"):
            return [Part(text.strip('"`'), True) for text in relation]
        quoted = [False] * 3 + [part.is_quoted for part in name_parts(node.relation_name or "")]
        pairs = zip(relation, quoted[-3:], strict=True)
        return [Part(text.strip('"'), is_quoted or text.startswith('"')) for text, is_quoted in pairs]

    def _named(self, name: Name, reader: Node) -> list[_Table]:
        table_name = name[-1]
        if self.adapter == "bigquery":
            # A partition or a snapshot in time: `events$20240101`, `events@-3600`.
            table_name = table_name.partition("$")[0].partition("@")[0]
        tables = self._qualified(self._by_name.get(table_name, ()), name, reader)
        tables = tables or self._qualified(self._pointers.get(table_name, ()), name, reader)
        if tables or len(name) == 1:
            return tables
        shards = [table for table in self._wildcards if table_name.startswith(table.name[:-1])]
        return self._qualified(shards, name, reader)

    def _qualified(self, tables: Iterable[_Table], name: Name, reader: Node) -> list[_Table]:
        """A part that is left out is the session's, which the manifest does not hold. The nearest table wins."""
        if len(name) == 3:
            return [table for table in tables if table.schema == name[1] and table.database in (name[0], "")]
        database, schema, _ = self._own_name(reader)
        if len(name) == 2 and not name[0]:
            return list(tables)
        if len(name) == 2:
            in_main = self.adapter == "duckdb"
            tables = [t for t in tables if t.schema == name[0] or (in_main and t[:2] == (name[0], "main"))]
            return [table for table in tables if table.database == database] or tables
        tables = [table for table in tables if table.database == database] or list(tables)
        return [table for table in tables if table.schema == schema or table.schema in _DEFAULT_SCHEMAS] or tables

    def _covered(self, schema: str, wildcard: str) -> list[_Table]:
        prefix = wildcard[:-1]
        return [
            table
            for table in self._by_schema.get(schema, ())
            if table.name.startswith(prefix) or (table.name.endswith("*") and prefix.startswith(table.name[:-1]))
        ]

    def _resolve_wildcard(self, name: Name, reader: Node) -> tuple[str, ...]:
        tables = self._qualified(self._covered(name[-2], name[-1]), name, reader) if len(name) > 1 else []
        declared = [table for table in tables if table.name == name[-1] and table.node in reader.parents]
        return tuple(dict.fromkeys(table.node for table in declared or tables))


def is_catalog(parts: Sequence[Part]) -> bool:
    """Whether it names a table that describes other tables. See also `is_statistics`."""
    *places, table = (part.text.lower() for part in parts)
    is_builtin = table.startswith(("pg_", "duckdb_", "sqlite_")) and not places
    return is_builtin or table.endswith(("__tables__", "__partitions_summary__")) or not _CATALOGS.isdisjoint(places)


def is_statistics(parts: Sequence[Part]) -> bool:
    """Whether it names one of PostgreSQL's catalogs that keep sample values of every table, as `pg_stats` does."""
    return parts[-1].text.lower() in STATISTICS and is_catalog(parts)


def is_lasting_table(parts: Sequence[Part], adapter: str) -> bool:
    """Whether it names one that a project could declare: no catalog, no file, and nothing of dbt's or the session's."""
    *places, table = (part.text.lower() for part in parts)
    is_file = adapter == "duckdb" and bool(_FILE.search(".".join((*places, table))))
    is_passing = "__dbt_" in table or not TEMPORARY_SCHEMAS.isdisjoint(places[-2:])
    return not (is_catalog(parts) or is_file or is_passing or table.startswith("@") or (table, places) == ("dual", []))


def is_staging(parts: Sequence[Part], node: Node) -> bool:
    """Whether the node's materialization builds it in this table, or keeps the old one there.

    That is known from what the materialization does, and of dbt's usual ones from their mark, which a long name is cut
    to make room for.
    """
    if node.staging_tables and tuple(part.text.lower() for part in parts) in node.staging_tables:
        return True
    start, mark, _ = parts[-1].text.lower().partition("__dbt_")
    is_beside = len(parts) == 1 or parts[-2].text.lower() in (_plain(node.schema), "dbt_temp", *TEMPORARY_SCHEMAS)
    return bool(mark and start and is_beside) and _plain(node.relation.table).startswith(start)


def is_own_table(parts: Sequence[Part], node: Node) -> bool:
    if node.kind == "operation":
        # The macro `backup` does not own the table `backup`.
        return False
    written = [part.text.lower() for part in parts[-3:]]
    if len(written) == 1 and node.schema not in _DEFAULT_SCHEMAS:
        return is_staging(parts, node)
    return written == [_plain(part) for part in node.relation[-len(written) :]] or is_staging(parts, node)


def _plain(part: str) -> str:
    return part.strip('"`').lower()
