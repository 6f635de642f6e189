"""A dbt project, reduced to what the rules need."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from msgspec import Struct

Vertex = TypeVar("Vertex")

BUILT_KINDS = frozenset({"model", "seed", "snapshot"})
READABLE_KINDS = BUILT_KINDS | {"source"}
TEST_KINDS = frozenset({"test", "unit_test"})
# Stands in SQL for what only the warehouse could have told its Jinja.
UNKNOWN_WORD = "gov_unknown"
# Stands for the columns of a table of which none is known. It holds no tagged value, since those are declared.
UNDECLARED_WORD = "gov_undeclared"


class Relation(NamedTuple):
    database: str
    schema: str
    table: str

    def __str__(self) -> str:
        return ".".join(part for part in self if part)


class Constraint(Struct, frozen=True, gc=False):
    type: str
    columns: tuple[str, ...] | None = None
    expression: str | None = None
    to: str | None = None


class ColumnConfig(Struct, frozen=True, gc=False):
    meta: dict[str, Any] | None = None


class StrayKey(Struct, frozen=True):
    """One of the gate's keys, or a slip for it, that stands outside `meta`."""

    key: str
    value: Any
    # The name of the column on which it stands, if it does.
    column: str | None = None
    # Otherwise it stands beside the name.
    is_in_config: bool = False


class Column(Struct, frozen=True, gc=False):
    """A column as YAML declares it. A nested field has a dotted name."""

    name: str
    data_type: str | None = None
    description: str | None = None
    # As the user typed it, so not always a list of strings.
    policy_tags: Any = None
    constraints: tuple[Constraint, ...] = ()
    meta: dict[str, Any] | None = None
    config: ColumnConfig | None = None
    quote: bool | None = None

    def meta_value(self, key: str) -> Any:
        """A `meta` entry, which stands in `meta` or `config.meta` by dbt's version."""
        if self.config and self.config.meta and key in self.config.meta:
            return self.config.meta[key]
        return self.meta.get(key) if self.meta else None


class Freshness(Struct, frozen=True):
    """Thresholds in seconds. A source without any has no Freshness."""

    warn_after: float | None = None
    error_after: float | None = None
    # `loaded_at_field` or `loaded_at_query`; without either, dbt asks for the table's modification time.
    loaded_at: str | None = None
    is_query: bool = False
    filter: str | None = None


class TestSettings(Struct, frozen=True):
    __test__ = False

    severity: str = "error"
    attached_to: str | None = None
    column: str | None = None
    generic_name: str | None = None
    # Those of a generic test, besides its model and its column.
    arguments: dict[str, Any] = {}
    where: str = ""
    stores_failures: bool = False
    # `store_failures_as: view`, which copies no row.
    stores_as_view: bool = False
    # Conditions on the number of failing rows, as SQL.
    error_if: str = "!= 0"
    warn_if: str = "!= 0"
    limit: int | None = None


class Fetched(Struct, frozen=True):
    """What a query has handed to a node's Jinja. It holds data, so it stays in memory and out of every message."""

    sql: str
    names: tuple[str, ...]
    # The distinct values of each column of the result, as text.
    columns: tuple[tuple[str, ...], ...]
    # A test's materialization has fetched it, besides the test's result. Packages keep such rows for their reports.
    is_sample: bool = False

    def __repr__(self) -> str:
        return f"Fetched({self.sql!r})"


class Hook(Struct, frozen=True):
    """One of a node's hooks, or its `sql_header`, as far as it can be rendered ahead."""

    when: Literal["header", "pre", "post"]
    raw: str
    sent: tuple[str, ...] = ()
    in_transaction: bool = True
    # Its Jinja with the text of its macros, if it needs the warehouse to be rendered to its end.
    unrendered: str | None = None


class Upstream(Struct, frozen=True):
    """Says that another project's model has its rules and tags from that project's manifest."""

    # dbt-loom has added the model, so that `ref()` can name it. dbt does not know the others.
    is_injected: bool = False
    # Why any of its columns may hold a tagged value.
    untraced: str | None = None
    # Another listed project has a source on the table, so its tags may come by way of that project.
    is_read_by_others: bool = False


class Node(Struct, frozen=True, kw_only=True):
    """A model, seed, snapshot, source, test, unit test, analysis, operation, exposure or other dbt node."""

    id: str
    kind: str
    name: str
    package: str
    fqn: tuple[str, ...] = ()
    database: str = ""
    schema: str = ""
    # The table's name: a model's alias, a source's identifier.
    alias: str = ""
    # The relation as dbt writes it into SQL, with quotes.
    relation_name: str | None = None
    # The same node in production, which deferred SQL names instead.
    deferred_relation: Relation | None = None
    source_name: str | None = None
    # Both are relative to the project, also for a node of an installed package.
    path: str = ""
    yaml_path: str | None = None
    parents: tuple[str, ...] = ()
    macros: tuple[str, ...] = ()
    description: str = ""
    tags: tuple[str, ...] = ()
    meta: Mapping[str, Any] = {}
    stray_keys: tuple[StrayKey, ...] = ()
    # A version whose `authorize` list leaves out rules of its model's list, which dbt has added all the same.
    has_joined_rules: bool = False
    group: str | None = None
    # An exposure's owner: the name and the addresses.
    owner: tuple[str, ...] = ()
    access: str | None = None
    grants: Mapping[str, Any] = {}
    # BigQuery: the project and dataset of each entry in `grant_access_to`.
    authorized_on: tuple[tuple[str, str], ...] = ()
    copies_grants: bool = False
    copies_tags: bool = False
    # Snowflake: the policy that dbt makes its table with, as in `shop.rules.by_region on (region)`.
    row_access_policy: str | None = None
    # Its config, which overrules --full-refresh.
    full_refresh: bool | None = None
    materialized: str | None = None
    incremental_strategy: str | None = None
    on_schema_change: str | None = None
    language: str = "sql"
    columns: tuple[Column, ...] = ()
    persists_column_docs: bool = False
    contracted: bool = False
    constraints: tuple[Constraint, ...] = ()
    version: str | None = None
    latest_version: str | None = None
    deprecation_date: str | None = None
    # The columns that dbt adds to a snapshot: a hash of its key and its time, then three that hold its time.
    snapshot_columns: tuple[str, ...] = ()
    # `unique_key` and `updated_at`, which are SQL.
    snapshot_key: str = ""
    snapshot_time: str = ""
    # With ingestion-time partitioning, the column of its SQL that dbt leaves out of the table.
    partition_pseudocolumn: str | None = None
    # Another project's model, as dbt-loom adds it: a name and a table, without code or columns.
    is_foreign: bool = False
    upstream: Upstream | None = None
    # A source on the table of another project's model that has rules. Those decide, so it needs none of its own.
    is_ruled_upstream: bool = False
    freshness: Freshness | None = None
    test: TestSettings | None = None
    raw_sql: str = ""
    compiled_sql: str | None = None
    # An incremental model with `is_incremental()` answered each way, where that can be rendered.
    branch_sql: tuple[str, ...] = ()
    # As Jinja. The first `raw_setup_count` of them, the header and the pre-hooks, come before the node's own SQL.
    raw_hooks: tuple[str, ...] = ()
    raw_setup_count: int = 0
    # The other statements that it sends: those that come before its own SQL, and the rest.
    setup_sql: tuple[str, ...] = ()
    hook_sql: tuple[str, ...] = ()
    # Jinja that could not be rendered, with the text of its macros and vars.
    opaque_hooks: tuple[str, ...] = ()
    # The statements of its hooks once more, hook by hook.
    hooks: tuple[Hook, ...] = ()
    fetched: tuple[Fetched, ...] = ()
    # Its SQL was rendered without the warehouse, which could have given it other columns.
    is_approximate: bool = False
    # The files that hold its rows. A path may be a pattern.
    files: tuple[str, ...] = ()
    # Tables that its materialization makes on the way and then removes, as they are written, in lower case.
    staging_tables: tuple[tuple[str, ...], ...] = ()
    # A generic test for which no macro exists.
    lacks_macro: bool = False

    @property
    def label(self) -> str:
        """The name that people use: `orders`, `orders.v2`, `raw.users`."""
        if self.source_name:
            return f"{self.source_name}.{self.name}"
        return f"{self.name}.v{self.version}" if self.version else self.name

    @property
    def relation(self) -> Relation:
        return Relation(self.database, self.schema, self.alias or self.name)

    @property
    def config_keys(self) -> tuple[str, ...]:
        """The keys that lead to it in dbt_project.yml."""
        return (f"{self.kind}s", *self.fqn)

    @property
    def is_ephemeral(self) -> bool:
        return self.materialized == "ephemeral"

    @property
    def is_run_operation(self) -> bool:
        """Whether it stands for the macro that `run-operation` runs."""
        return self.kind == "operation" and f"macro.{self.package}.{self.name}" in self.macros

    @property
    def is_buildable(self) -> bool:
        """Whether dbt makes a table or a view of it."""
        return self.kind in BUILT_KINDS and not self.is_ephemeral and not self.is_foreign

    @property
    def has_table(self) -> bool:
        """Whether it stands for a table or a view that this project builds or declares."""
        return self.is_buildable or self.kind == "source"

    @property
    def is_stored(self) -> bool:
        """Whether dbt writes its rows, so that it needs policy tags of its own."""
        return self.is_buildable and self.materialized not in ("view", "table_function")

    @property
    def keeps_old_columns(self) -> bool:
        """Whether a column stays in its table, with its values, after it has left the SQL."""
        is_synced = self.on_schema_change in ("sync_all_columns", "fail")
        return self.kind == "snapshot" or (self.materialized == "incremental" and not is_synced)

    @property
    def lacks_sql(self) -> bool:
        has_sql = self.kind in ("model", "snapshot") and self.language == "sql" and not self.is_foreign
        return has_sql and self.compiled_sql is None

    @property
    def is_unknown_to_dbt(self) -> bool:
        return self.upstream is not None and not self.upstream.is_injected

    @property
    def is_public(self) -> bool:
        return self.access == "public"


class Rendered(Struct, frozen=True, kw_only=True):
    """What a node's Jinja gives. Without `sql`, one of `unknown` and `error` says why."""

    sql: str | None = None
    branches: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()
    hooks: tuple[str, ...] = ()
    opaque: tuple[str, ...] = ()
    by_hook: tuple[Hook, ...] = ()
    fetched: tuple[Fetched, ...] = ()
    staging_tables: tuple[tuple[str, ...], ...] = ()
    unknown: str | None = None
    # dbt's message, where the Jinja itself is wrong.
    error: str | None = None
    # It depends on the warehouse, so it may be another next time.
    asked: bool = False
    is_approximate: bool = False


class Group(Struct, frozen=True):
    name: str
    owner_name: str | None = None
    owner_emails: tuple[str, ...] = ()
    path: str = ""


class Macro(Struct, frozen=True):
    id: str
    name: str
    package: str
    sql: str
    path: str


class UnmatchedUpstream(Struct, frozen=True):
    """Another dbt project whose manifest is listed, and on whose tables no source stands."""

    name: str
    # Where its tables are, as `database.schema`.
    schemas: tuple[str, ...]
    # By the id of a source, the table of the same name that has rules or tags there.
    namesakes: Mapping[str, Relation]


@dataclass(frozen=True)
class Project:
    name: str
    adapter: str
    nodes: Mapping[str, Node]
    disabled: Mapping[str, Node] = field(default_factory=dict)
    groups: Mapping[str, Group] = field(default_factory=dict)
    macros: Mapping[str, Macro] = field(default_factory=dict)
    # `vars` of dbt_project.yml, which the manifest does not hold.
    vars: Mapping[str, Any] = field(default_factory=dict)
    # None when only a manifest is at hand.
    root: Path | None = None
    # Each `meta.authorize` of dbt_project.yml as it is written, by the keys that lead to it.
    folder_rules: Mapping[tuple[str, ...], Any] = field(default_factory=dict)
    unmatched_upstream: tuple[UnmatchedUpstream, ...] = ()

    @cached_property
    def children(self) -> Mapping[str, list[str]]:
        children: dict[str, list[str]] = {node_id: [] for node_id in self.nodes}
        for node in self.nodes.values():
            for parent in node.parents:
                children[parent].append(node.id)
        return children

    def of_kind(self, *kinds: str) -> list[Node]:
        return [node for node in self.nodes.values() if node.kind in kinds]

    def label(self, node_id: str) -> str:
        node = self.nodes.get(node_id) or self.disabled.get(node_id)
        return node.label if node else node_id

    def group_of(self, node: Node) -> Group | None:
        """dbt cannot put a source in a group, so a source may name one in its `meta`."""
        return self.groups.get(node.group or str(node.meta.get("group", "")))

    def inlined_parents(self, node_id: str) -> set[str]:
        """Its parents, and through each ephemeral one, that one's parents."""
        nodes = self.nodes
        return reachable(
            nodes[node_id].parents, lambda parent: nodes[parent].parents if nodes[parent].is_ephemeral else ()
        )

    def with_ancestors(self, node_ids: Iterable[str]) -> set[str]:
        return reachable(node_ids, lambda node_id: self.nodes[node_id].parents)

    def with_descendants(self, node_ids: Iterable[str]) -> set[str]:
        return reachable(node_ids, self.children.__getitem__)


def reachable(start: Iterable[Vertex], neighbours: Callable[[Vertex], Iterable[Vertex]]) -> set[Vertex]:
    """The start and everything that can be reached from it."""
    seen = set(start)
    pending = list(seen)
    while pending:
        for neighbour in neighbours(pending.pop()):
            if neighbour not in seen:
                seen.add(neighbour)
                pending.append(neighbour)
    return seen
