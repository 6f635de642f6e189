"""manifest.json -> Project."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from gov_assets.dbt import manifest_schema as schema
from gov_assets.dbt.profile import dbt_variable
from gov_assets.dbt.project_file import ProjectFile, read_project_file
from gov_assets.model.errors import GovError
from gov_assets.model.keys import NODE_KEYS
from gov_assets.model.project import Column, Freshness, Group, Macro, Node, Project, StrayKey, TestSettings
from gov_assets.settings.files import encoding_of, read_bytes

MANIFEST = "manifest.json"
MAX_MANIFEST_BYTES = 2 * 2**30
SCHEMA_VERSIONS = ("v11", "v12")
_SECONDS = {"minute": 60, "hour": 3600, "day": 86400}
_SNAPSHOT_COLUMNS = ("dbt_scd_id", "dbt_updated_at", "dbt_valid_from", "dbt_valid_to")
_COLUMNS = msgspec.json.Decoder(dict[str, Column] | None)
_NO_CONFIG = schema.NodeConfig()


def read_manifest(path: Path, root: Path | None = None, *, columns: bool = True) -> Project:
    """`root` is the project's folder, for what only dbt_project.yml knows."""
    return decode_manifest(read_bytes(path, MAX_MANIFEST_BYTES), path, root, columns=columns)


def decode_manifest(data: bytes, path: Path, root: Path | None = None, *, columns: bool = True) -> Project:
    data = as_utf8_json(data, path)
    try:
        manifest = msgspec.json.decode(data, type=schema.Manifest)
        _require_known_version(manifest.metadata, path)
        return _project(manifest, root, columns)
    except msgspec.ValidationError as error:
        _require_known_version(_metadata(data), path)
        raise GovError(f"{path}: this is not a manifest as dbt writes it: {error}.") from None
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise GovError(f"{path}: the manifest is cut off or is not JSON ({error}). Run `dbt parse` again.") from None


def as_utf8_json(data: bytes, path: Path) -> bytes:
    if data.startswith(b"\x1f\x8b"):
        import zlib

        try:
            return zlib.decompressobj(wbits=31).decompress(data, MAX_MANIFEST_BYTES)
        except zlib.error as error:
            raise GovError(f"{path}: the gzip file is damaged: {error}.") from None
    encoding = encoding_of(data)
    return data if encoding == "utf-8" else data.decode(encoding, "replace").encode()


def _metadata(data: bytes) -> schema.Metadata:
    try:
        return msgspec.json.decode(data, type=schema.Header).metadata
    except msgspec.DecodeError:
        return schema.Metadata()


def _require_known_version(metadata: schema.Metadata, path: Path) -> None:
    named = re.search(r"([\w-]+)/(v\d+)(\.json|/)", metadata.dbt_schema_version)
    if not named:
        raise GovError(f"{path}: this is not a dbt manifest: it has no metadata.dbt_schema_version.")
    if named[1] != "manifest" or named[2] not in SCHEMA_VERSIONS:
        raise GovError(
            f"{path}: its schema is {named[1]} {named[2]}. "
            f"gov_assets reads manifest {' and '.join(SCHEMA_VERSIONS)}, which dbt 1.7 to 2.0 write."
        )


def _project(manifest: schema.Manifest, root: Path | None, columns: bool) -> Project:
    raw_nodes = dict(manifest.nodes)
    for section in ("sources", "exposures", "unit_tests", "functions", "metrics", "semantic_models", "saved_queries"):
        raw_nodes.update(getattr(manifest, section) or {})
    name = manifest.metadata.project_name or ""
    settings = read_project_file(root) if root else ProjectFile(name)
    if settings.name != name:
        root, settings = None, ProjectFile(name)
    reader = _NodeReader(settings, raw_nodes, columns)
    disabled = {node_id: raws[0] for node_id, raws in (manifest.disabled or {}).items() if raws}
    # dbt disables a test that reads a disabled model, but still lists it under `nodes`.
    for node_id, raw in manifest.nodes.items():
        if node_id.startswith("test.") and raw.config and raw.config.enabled is False:
            disabled[node_id] = raw_nodes.pop(node_id)
    return Project(
        name=name,
        adapter=manifest.metadata.adapter_type or "",
        nodes={node_id: reader.node(raw) for node_id, raw in raw_nodes.items()},
        disabled={node_id: reader.node(raw) for node_id, raw in disabled.items() if node_id not in raw_nodes},
        groups={raw.name: _group(raw) for raw in (manifest.groups or {}).values()},
        macros={macro_id: reader.macro(raw) for macro_id, raw in (manifest.macros or {}).items()},
        vars=settings.vars,
        folder_rules=settings.folder_rules,
        root=root,
    )


class _NodeReader:
    def __init__(self, settings: ProjectFile, known: Mapping[str, schema.RawNode], with_columns: bool) -> None:
        self.settings = settings
        self.known = known
        self.with_columns = with_columns
        self.stores_failures = (dbt_variable("STORE_FAILURES") or "").lower() in ("1", "true", "t", "yes", "y", "on")

    def path(self, package: str, path: str) -> str:
        path = path.replace("\\", "/").removeprefix("./")
        return path if package == self.settings.name else f"{self.settings.packages_path}/{package}/{path}"

    def macro(self, raw: schema.RawMacro) -> Macro:
        path = self.path(raw.package_name, raw.original_file_path)
        return Macro(raw.unique_id, raw.name, raw.package_name, raw.macro_sql, path)

    def sources(self, raw: schema.RawNode) -> Iterator[str]:
        """dbt makes no edge of a `source()` in a function."""
        for other in self.known.values() if raw.sources else ():
            if (other.source_name, other.name) in (raw.sources or ()):
                yield other.unique_id

    def node(self, raw: schema.RawNode) -> Node:
        config = raw.config or _NO_CONFIG
        depends_on = raw.depends_on or schema.DependsOn()
        path = self.path(raw.package_name, raw.original_file_path)
        yaml_path = path if path.endswith((".yml", ".yaml")) else None
        if raw.patch_path:
            package, _, patch = raw.patch_path.rpartition("://")
            yaml_path = self.path(package or raw.package_name, patch)
        columns = _COLUMNS.decode(raw.columns) if self.with_columns else None
        parents = (*(depends_on.nodes or ()), *(self.sources(raw) if raw.resource_type == "function" else ()))
        setup = _hooks(config.pre_hook) + _hooks(config.sql_header)
        return Node(
            id=raw.unique_id,
            kind=raw.resource_type,
            name=raw.name,
            package=raw.package_name,
            fqn=raw.fqn,
            database=raw.database or "",
            schema=raw.schema or "",
            alias=raw.alias or raw.identifier or "",
            relation_name=raw.relation_name,
            source_name=raw.source_name,
            path=path,
            yaml_path=yaml_path,
            # A model of another project in a mesh is in no section.
            parents=tuple(filter(self.known.__contains__, dict.fromkeys(parents))),
            macros=tuple(filter(None, depends_on.macros or ())),
            lacks_macro=None in (depends_on.macros or ()),
            files=_files(raw, config, path),
            description=raw.description or "",
            tags=raw.tags or (),
            meta=_meta(raw, config),
            stray_keys=_stray_keys(config),
            group=raw.group or config.group,
            owner=tuple(filter(None, (raw.owner.name, *_emails(raw.owner)))) if raw.owner else (),
            access=raw.access or config.access,
            grants=config.grants or {},
            authorized_on=_authorized_on(config.grant_access_to) if config.grant_access_to else (),
            copies_grants=bool(config.copy_grants),
            copies_tags=bool(config.copy_tags),
            row_access_policy=str(config.row_access_policy) if config.row_access_policy else None,
            full_refresh=None if config.full_refresh is None else bool(config.full_refresh),
            materialized=config.materialized or (raw.resource_type if raw.resource_type == "seed" else None),
            incremental_strategy=config.incremental_strategy,
            on_schema_change=config.on_schema_change,
            language=raw.language or "sql",
            columns=tuple(columns.values()) if columns else (),
            persists_column_docs=bool(config.persist_docs and config.persist_docs.get("columns")),
            contracted=bool(config.contract and config.contract.enforced),
            constraints=raw.constraints or (),
            version=None if raw.version is None else str(raw.version),
            latest_version=None if raw.latest_version is None else str(raw.latest_version),
            deprecation_date=raw.deprecation_date,
            snapshot_columns=_snapshot_columns(config) if raw.resource_type == "snapshot" else (),
            snapshot_key=str(config.unique_key or "") if raw.resource_type == "snapshot" else "",
            snapshot_time=str(config.updated_at or "") if raw.resource_type == "snapshot" else "",
            partition_pseudocolumn=_partition_pseudocolumn(config.partition_by),
            is_foreign=raw.resource_type == "model" and raw.package_name != self.settings.name and _has_no_code(raw),
            freshness=_freshness(raw) if raw.resource_type == "source" else None,
            test=_test(raw, config, self.stores_failures) if raw.resource_type in ("test", "unit_test") else None,
            raw_sql=raw.raw_code or "",
            compiled_sql=raw.compiled_code,
            raw_hooks=setup + _hooks(config.post_hook),
            raw_setup_count=len(setup),
        )


def _meta(raw: schema.RawNode, config: schema.NodeConfig) -> dict[str, Any]:
    layers = [raw.source_meta, raw.meta, config.meta]
    if raw.resource_type == "source":
        # A table's own `meta` is more specific than what its config inherits.
        layers = [raw.source_meta, config.meta, raw.meta]
    return {key: value for layer in layers if layer for key, value in layer.items()}


def _stray_keys(config: schema.NodeConfig) -> tuple[StrayKey, ...]:
    """As in `config(authorize=[])`, which no YAML shows."""
    found = [key for key in NODE_KEYS if getattr(config, key, None) is not None]
    return tuple(StrayKey(key, getattr(config, key), is_in_config=True) for key in found) if found else ()


def _files(raw: schema.RawNode, config: schema.NodeConfig, path: str) -> tuple[str, ...]:
    if raw.resource_type == "seed":
        return (path,)
    if config.materialized == "external":
        # The folder of the default location is in the profile.
        location = re.sub(r"\{\{.*?\}\}", "*", str(config.location or ""))
        return (location,) if location.strip("*") else (f"*/{raw.alias or raw.name}.*", f"*/{raw.alias or raw.name}/*")
    if raw.resource_type != "source":
        return ()
    external = raw.external.get("location") if isinstance(raw.external, dict) else None
    # dbt-duckdb writes a source's `external_location` in place of its name: a path, or a call with paths and options.
    paths = re.findall(r"(?<![=:])(?<![=:] )'([^']*[./][^']*)'", raw.relation_name or "")
    return (*paths, *([external] if isinstance(external, str) and external else []))


def _hooks(hooks: Any) -> tuple[str, ...]:
    if not hooks:
        return ()
    listed = hooks if isinstance(hooks, list) else [hooks]
    return tuple(str(hook.get("sql", "") if isinstance(hook, dict) else hook) for hook in listed if hook)


def _authorized_on(entries: Any) -> tuple[tuple[str, str], ...]:
    listed = (entry for entry in (entries if isinstance(entries, list) else ()) if isinstance(entry, dict))
    return tuple((str(entry.get("project") or ""), str(entry.get("dataset") or "")) for entry in listed)


def _snapshot_columns(config: schema.NodeConfig) -> tuple[str, ...]:
    renamed = config.snapshot_meta_column_names or {}
    deleted = ("dbt_is_deleted",) if config.hard_deletes == "new_record" else ()
    return tuple(renamed.get(name) or name for name in _SNAPSHOT_COLUMNS + deleted)


def _partition_pseudocolumn(partition_by: Any) -> str | None:
    is_by_ingestion = isinstance(partition_by, dict) and partition_by.get("time_ingestion_partitioning")
    return str(partition_by.get("field")) if is_by_ingestion else None


def _has_no_code(raw: schema.RawNode) -> bool:
    return not raw.raw_code and not raw.compiled_code


def _freshness(raw: schema.RawNode) -> Freshness | None:
    def seconds(threshold: schema.Threshold | None) -> float | None:
        if threshold is None or threshold.count is None or threshold.period not in _SECONDS:
            return None
        return threshold.count * _SECONDS[threshold.period]

    declared = raw.freshness or schema.RawFreshness()
    warn_after, error_after = seconds(declared.warn_after), seconds(declared.error_after)
    if warn_after is None and error_after is None:
        return None
    return Freshness(
        warn_after, error_after, raw.loaded_at_query or raw.loaded_at_field, bool(raw.loaded_at_query), declared.filter
    )


def _test(raw: schema.RawNode, config: schema.NodeConfig, stores_by_default: bool) -> TestSettings:
    stores = (
        stores_by_default and raw.resource_type == "test" if config.store_failures is None else config.store_failures
    )
    arguments = (raw.test_metadata.kwargs if raw.test_metadata else None) or {}
    return TestSettings(
        severity=(config.severity or "error").lower(),
        attached_to=raw.attached_node or _tested_source(raw),
        column=raw.column_name,
        generic_name=raw.test_metadata.name if raw.test_metadata else None,
        arguments={name: value for name, value in arguments.items() if name not in ("model", "column_name")},
        where=str(config.where or ""),
        stores_failures=stores or config.store_failures_as in ("table", "view"),
        stores_as_view=config.store_failures_as == "view",
        error_if=str(config.error_if or "!= 0"),
        warn_if=str(config.warn_if or "!= 0"),
        limit=config.limit if isinstance(config.limit, int) else None,
    )


def _tested_source(raw: schema.RawNode) -> str | None:
    """dbt attaches no test to a source, but passes the source to it as `model`."""
    tested = raw.test_metadata.kwargs.get("model") if raw.test_metadata and raw.test_metadata.kwargs else None
    named = re.search(r"source\('(.*?)', '(.*?)'\)", str(tested))
    parents = (raw.depends_on.nodes if raw.depends_on else None) or ()
    return next((parent for parent in parents if named and parent.endswith(f".{named[1]}.{named[2]}")), None)


def _group(raw: schema.RawGroup) -> Group:
    owner = raw.owner or schema.Owner()
    return Group(raw.name, owner.name, _emails(owner), raw.original_file_path.replace("\\", "/"))


def _emails(owner: schema.Owner) -> tuple[str, ...]:
    return tuple(filter(None, (owner.email,) if isinstance(owner.email, str) else owner.email or ()))
