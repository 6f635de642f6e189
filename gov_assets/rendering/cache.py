"""Each node's SQL from the last time that dbt rendered it, with all that it depended on."""

import re
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from gov_assets.lineage.cache import digest
from gov_assets.model.project import Node, Project, Relation, Rendered
from gov_assets.settings import cache

_KIND = "sql"
_PARSED_AT = re.compile(rb'"created_at": ?[\d.]+')
_CLOCK = re.compile(r"\brun_started_at\b|\.(?:now|today|utcnow)\s*\(")


class CacheKey(Struct, frozen=True):
    folder: str
    # A digest of everything that dbt reads, and one of all but the files in the code folders.
    whole: str
    surroundings: str


class TableAnswer(NamedTuple):
    """What a node's Jinja was told about a table, without the warehouse."""

    exists: bool
    columns: tuple[tuple[str, str], ...] = ()
    is_complete: bool = False


class Inputs(Struct, frozen=True, array_like=True):
    """What a rendering has read, besides its own node and that node's parents."""

    # Each table, whether its columns were asked for, and the answer.
    tables: tuple[tuple[Relation, bool, TableAnswer], ...] = ()
    # The SQL of the node's first build, if that gave the columns of its own table.
    own_sql: str | None = None
    reads_graph: bool = False


class CachedSql(Struct, frozen=True, array_like=True):
    key: bytes
    rendered: Rendered
    inputs: Inputs
    # Set if its Jinja reads the clock.
    day: str | None


class StoredSql(Struct, frozen=True):
    whole: str = ""
    target: str = ""
    nodes: dict[str, CachedSql] = {}

    def unchanged(self, key: CacheKey) -> dict[str, Rendered]:
        """What holds without asking dbt, because no file has changed."""
        nodes, days = self.nodes if self.whole == key.whole else {}, (None, date.today().isoformat())
        return {node_id: cached.rendered for node_id, cached in nodes.items() if cached.day in days}


def load(key: CacheKey) -> StoredSql:
    return cache.load_as(StoredSql, Path(key.folder), _KIND, key.surroundings) or StoredSql()


def store(key: CacheKey, stored: StoredSql) -> None:
    cache.store_as(stored, Path(key.folder), _KIND, key.surroundings)


class _RawManifest(Struct):
    nodes: dict[str, msgspec.Raw]
    sources: dict[str, msgspec.Raw]
    functions: dict[str, msgspec.Raw] | None = None


class SqlCache:
    """After an edit: tells for each node whether the edit can have changed its SQL."""

    def __init__(self, key: CacheKey, project: Project, manifest: bytes) -> None:
        from gov_assets.dbt.introspection import MacroGraph

        self._key = key
        self._project = project
        self._macros = MacroGraph(project)
        self._today = date.today().isoformat()
        parsed = msgspec.json.decode(manifest, type=_RawManifest)
        self._raw = parsed.nodes | parsed.sources | (parsed.functions or {})
        self._digests: dict[str, bytes] = {}
        # Any macro may be reached by a name that is computed, so an edit of one counts for every node.
        self._all_macros = digest(sorted((macro.id, macro.sql) for macro in project.macros.values()))
        self._stored = load(key)
        self._current = {node_id: self._stored.nodes[node_id] for node_id in self._stored.unchanged(key)}

    def recall(self, node: Node, still_holds: Callable[[Inputs], bool]) -> Rendered | None:
        cached = self._stored.nodes.get(node.id)
        if cached is None or cached.key != self._key_of(node) or cached.day not in (None, self._today):
            return None
        if (cached.inputs.reads_graph and self._stored.whole != self._key.whole) or not still_holds(cached.inputs):
            return None
        self._current[node.id] = cached
        return cached.rendered

    def add(self, node: Node, rendered: Rendered, inputs: Inputs) -> None:
        nodes = self._project.nodes
        inlined = (nodes[key] for key in self._project.inlined_parents(node.id) if nodes[key].is_ephemeral)
        texts = [text for coded in (node, *inlined) for text in (coded.raw_sql, *coded.raw_hooks)]
        texts += [macro.sql for text in texts for macro in self._macros.used_by(text)]
        day = self._today if any(map(_CLOCK.search, texts)) else None
        self._current[node.id] = CachedSql(self._key_of(node), rendered, inputs, day)

    def to_store(self, target: str) -> StoredSql:
        return StoredSql(self._key.whole, target, self._current)

    def _key_of(self, node: Node) -> bytes:
        """`ref()` gives a parent's table, or the SQL of an ephemeral parent."""
        read = (node.id, *sorted(self._project.inlined_parents(node.id)))
        return digest([self._all_macros, *map(self._digest, read)])

    def _digest(self, node_id: str) -> bytes:
        if node_id not in self._digests:
            self._digests[node_id] = digest(_PARSED_AT.sub(b"", self._raw.get(node_id, b"")))
        return self._digests[node_id]
