"""The names in a candidate schema. A build's own tables have names that no other run has."""

import hashlib
import re
import secrets
import time
from collections.abc import Callable
from datetime import UTC, datetime
from enum import StrEnum
from typing import NamedTuple

from gov_assets.model.project import Node, Relation
from gov_assets.warehouses.base import WarehouseKind
from gov_assets.warehouses.candidates import candidate_of, with_suffix
from gov_assets.warehouses.names import quoted, written

# With this much of the model's name, dbt's own suffixes still fit into PostgreSQL's 63 bytes.
_LETTERS_OF_MODEL = 12
_WORKING = re.compile(r"(?i)\w*__gov_([0-9a-f]{6})([0-9a-f]{8})[0-9a-f]{4}_([a-z]{3})\w*")
_UNPUBLISHED, _VERSION = "__unpublished_", "__version_"


class TableRole(StrEnum):
    NEW_TABLE = "new"
    INCREMENT = "add"
    STAND_IN = "try"
    PREVIEW = "all"
    TEMPORARY = "tmp"
    READY = "set"


class Working(NamedTuple):
    """What the name of a build's own table tells. So a killed build's tables are known without a mark."""

    key: str
    started: float
    role: str


def working(table: Relation) -> Working | None:
    named = _WORKING.fullmatch(table.table)
    return Working(named[1].lower(), int(named[2], 16), named[3].lower()) if named else None


def without_time(table: Relation) -> Relation:
    """What the names of one table's saved increments, or of its versions, have in common."""
    return table._replace(table=re.sub(r"\d{8}_\d{6}$", "", table.table))


class Names:
    def __init__(self, kind: WarehouseKind, owner: str) -> None:
        self.owner = owner
        self._kind = kind
        self._fold: Callable[[str], str] = kind.fold_column_name or str

    def live(self, node: Node) -> Relation:
        return self._kind.relation_of(node)

    def candidate(self, node: Node) -> Relation:
        """Where a rejected table is kept."""
        return candidate_of(self.live(node), self._fold)

    def schema(self, node: Node) -> Relation:
        return self.candidate(node)._replace(table="")

    def key(self, node_id: str) -> str:
        return hashlib.sha256(f"{self.owner} {node_id}".encode()).hexdigest()[:6]

    def new(self, node: Node, role: TableRole) -> Relation:
        start = re.sub(r"[^a-z0-9_]|^\d+", "", node.relation.table.lower())[:_LETTERS_OF_MODEL]
        name = f"{start}__gov_{self.key(node.id)}{int(time.time()):08x}{secrets.token_hex(2)}_{role}"
        return self.candidate(node)._replace(table=self._fold(name))

    def saved(self, node: Node, time: datetime) -> Relation:
        return self._timed(node, _UNPUBLISHED, time)

    def version(self, node: Node, time: datetime) -> Relation:
        return self._timed(node, _VERSION, time)

    def _timed(self, node: Node, word: str, time: datetime) -> Relation:
        suffix = self._fold(f"{word}{time.astimezone(UTC):%Y%m%d_%H%M%S}")
        return self.candidate(node)._replace(table=with_suffix(self.live(node).table, suffix))

    def shown(self, relation: Relation) -> str:
        """As somebody would type it."""
        fold = self._kind.fold_column_name or (str.lower if self._kind.folds_case else str)
        return ".".join(written(n, fold) if n.isidentifier() else quoted([n]) for n in relation[1:])


class Disguises:
    """The tables that stand for models during a build. The gate judges a statement as if it named the models."""

    def __init__(self) -> None:
        self._nodes: dict[str, Node] = {}
        self._schemas: set[str] = set()
        self._pattern: re.Pattern[str] | None = None

    def add(self, table: Relation, node: Node) -> None:
        self._nodes[f"{table.schema}.{table.table}".lower()] = node
        self._schemas.add(re.escape(table.schema))
        self._nodes |= {table.table.lower(): node} if working(table) else {}
        names = sorted({key.rpartition(".")[2] for key in self._nodes}, key=len, reverse=True)
        qualified = rf"""(?:({"|".join(self._schemas)})(["`]?\.["`]?))?"""
        self._pattern = re.compile(rf"(?i)(?<!\w){qualified}({'|'.join(map(re.escape, names))})(?=__dbt_|\W|$)")

    def removed_from(self, sql: str) -> str:
        return self._pattern.sub(self._live_name, sql) if self._pattern else sql

    def _live_name(self, match: re.Match[str]) -> str:
        schema, dot, table = match.groups()
        node = self._nodes.get((f"{schema}.{table}" if schema else table).lower())
        if node is None:
            return match[0]
        return f"{node.schema}{dot}{node.relation.table}" if schema else node.relation.table
