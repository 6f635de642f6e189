"""The fields of manifest.json that are in use. Engines differ in what they leave out, so nearly all are optional."""

from typing import Any

from msgspec import Raw, Struct, field

from gov_assets.model.project import Constraint

NO_COLUMNS = Raw(b"null")


class Metadata(Struct):
    dbt_schema_version: str = ""
    project_name: str | None = None
    adapter_type: str | None = None


class Header(Struct):
    metadata: Metadata


class DependsOn(Struct, gc=False):
    nodes: tuple[str, ...] | None = None
    # A generic test whose macro does not exist has null here.
    macros: tuple[str | None, ...] | None = None


class Contract(Struct, gc=False):
    enforced: bool | None = None


class Threshold(Struct):
    count: float | None = None
    period: str | None = None


class RawFreshness(Struct):
    warn_after: Threshold | None = None
    error_after: Threshold | None = None
    filter: str | None = None


class NodeConfig(Struct, gc=False):
    enabled: Any = True
    meta: dict[str, Any] | None = None
    group: str | None = None
    access: str | None = None
    grants: dict[str, Any] | None = None
    grant_access_to: Any = None
    copy_grants: Any = None
    copy_tags: Any = None
    row_access_policy: Any = None
    full_refresh: Any = None
    materialized: str | None = None
    incremental_strategy: str | None = None
    on_schema_change: str | None = None
    persist_docs: dict[str, Any] | None = None
    contract: Contract | None = None
    pre_hook: Any = field(default=None, name="pre-hook")
    post_hook: Any = field(default=None, name="post-hook")
    sql_header: str | None = None
    severity: str | None = None
    store_failures: bool | None = None
    store_failures_as: str | None = None
    error_if: Any = None
    warn_if: Any = None
    limit: Any = None
    where: Any = None
    snapshot_meta_column_names: dict[str, str | None] | None = None
    unique_key: Any = None
    updated_at: Any = None
    partition_by: Any = None
    hard_deletes: str | None = None
    location: Any = None
    # These belong under `meta`.
    authorize: Any = None
    publish: Any = None
    max_row_loss: Any = None
    keep_versions: Any = None


class TestMetadata(Struct, gc=False):
    name: str | None = None
    kwargs: dict[str, Any] | None = None


class Owner(Struct):
    name: str | None = None
    email: str | tuple[str, ...] | None = None


class RawNode(Struct, gc=False):
    unique_id: str
    resource_type: str
    name: str
    package_name: str
    fqn: tuple[str, ...] = ()
    database: str | None = None
    schema: str | None = None
    alias: str | None = None
    identifier: str | None = None
    relation_name: str | None = None
    source_name: str | None = None
    original_file_path: str = ""
    patch_path: str | None = None
    depends_on: DependsOn | None = None
    sources: tuple[tuple[str, ...], ...] | None = None
    description: str | None = None
    tags: tuple[str, ...] | None = None
    meta: dict[str, Any] | None = None
    source_meta: dict[str, Any] | None = None
    config: NodeConfig | None = None
    group: str | None = None
    access: str | None = None
    language: str | None = None
    # Most of a manifest, and decoded only for the rules that need it.
    columns: Raw = NO_COLUMNS
    constraints: tuple[Constraint, ...] | None = None
    version: str | int | float | None = None
    latest_version: str | int | float | None = None
    deprecation_date: str | None = None
    freshness: RawFreshness | None = None
    external: Any = None
    loaded_at_field: str | None = None
    loaded_at_query: str | None = None
    attached_node: str | None = None
    column_name: str | None = None
    test_metadata: TestMetadata | None = None
    raw_code: str | None = None
    compiled_code: str | None = None
    owner: Owner | None = None


class RawGroup(Struct):
    name: str
    owner: Owner | None = None
    original_file_path: str = ""


class RawMacro(Struct, gc=False):
    unique_id: str
    name: str
    package_name: str
    macro_sql: str = ""
    original_file_path: str = ""


class Manifest(Struct):
    metadata: Metadata
    nodes: dict[str, RawNode]
    sources: dict[str, RawNode] | None = None
    exposures: dict[str, RawNode] | None = None
    unit_tests: dict[str, RawNode] | None = None
    functions: dict[str, RawNode] | None = None
    metrics: dict[str, RawNode] | None = None
    semantic_models: dict[str, RawNode] | None = None
    saved_queries: dict[str, RawNode] | None = None
    disabled: dict[str, list[RawNode]] | None = None
    groups: dict[str, RawGroup] | None = None
    macros: dict[str, RawMacro] | None = None
