"""The rules and tags of other dbt projects.

Each of their tables that has any joins the project as a foreign model. A source on such a table then shares it with
that model, so the checks apply the model's rules to the source's readers and follow its tags, as within one project.
"""

import dataclasses
import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from msgspec.structs import replace

from gov_assets.checks.authorization.access import exactly
from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.flow import TagFlow
from gov_assets.checks.policy_tags.ranking import Tags, by_key
from gov_assets.dbt.manifest import MAX_MANIFEST_BYTES, decode_manifest
from gov_assets.dbt.render import PlainJinja
from gov_assets.lineage.names import TableIndex
from gov_assets.lineage.trace import trace
from gov_assets.model.config import Config
from gov_assets.model.errors import GovError
from gov_assets.model.graph import Graph
from gov_assets.model.project import Column, Node, Project, UnmatchedUpstream, Upstream, reachable
from gov_assets.model.tags import column_path, declared_marks, declared_tags, mark_value
from gov_assets.settings import cache
from gov_assets.settings.files import read_bytes
from gov_assets.settings.upstream import UpstreamManifest

_KIND = "upstream"

# By the name of each project, its tables as foreign models.
Tables = dict[str, list[Node]]


class UpstreamProjects:
    def __init__(self, manifests: Sequence[UpstreamManifest], config: Config, cache_dir: Path | None) -> None:
        self._manifests = manifests
        self._config = config
        self._cache_dir = cache_dir

    def added_to(self, project: Project) -> Project:
        if not any(name != project.name for name in self._tables):
            listed = self._manifests[0]
            raise GovError(f"{listed.listed_in}: {listed.path} is a manifest of {project.name} itself.")
        others = {name: tables for name, tables in self._tables.items() if name != project.name}
        unmatched = tuple(
            _unmatched(name, tables, project) for name, tables in others.items() if not _is_read(tables, project)
        )
        return dataclasses.replace(with_tables(project, _of_others(others, project)), unmatched_upstream=unmatched)

    @cached_property
    def _tables(self) -> Tables:
        contents = [(manifest, _read(manifest)) for manifest in self._manifests]
        digests = [hashlib.sha256(data).hexdigest() for _, data in contents]
        key = hashlib.sha256(ascii((digests, self._config.policy_tags)).encode()).hexdigest()[:32]
        if self._cache_dir and (known := cache.load_as(Tables, self._cache_dir, _KIND, key)):
            return known
        tables = tables_of([decode_manifest(data, manifest.path) for manifest, data in contents], self._config)
        if self._cache_dir:
            cache.store_as(tables, self._cache_dir, _KIND, key)
        return tables


def _read(manifest: UpstreamManifest) -> bytes:
    try:
        return read_bytes(manifest.path, MAX_MANIFEST_BYTES)
    except GovError as error:
        raise GovError(
            f"{manifest.listed_in} names the manifest of another project, which cannot be read: {error} "
            "Copy it there, or run `dbt compile` in that project."
        ) from None


def tables_of(projects: Sequence[Project], config: Config) -> Tables:
    """These projects may read each other, so each round carries the tags across one more border."""
    tables: Tables = {}
    for _ in {project.name for project in projects}:
        before, tables = tables, {}
        for project in projects:
            joined = with_tables(project, _of_others(before, project))
            tables.setdefault(project.name, []).extend(_as_foreign_models(joined, config))
        if tables == before:
            break
    for name, listed in tables.items():
        if any(_is_read(listed, project) for project in projects if project.name != name):
            tables[name] = [
                replace(t, upstream=replace(t.upstream or Upstream(), is_read_by_others=True)) for t in listed
            ]
    return tables


def _is_read(tables: Sequence[Node], project: Project) -> bool:
    """Whether a source stands on one of the tables, or dbt-loom has added one of them to the project."""
    injected = {node.id for node in project.nodes.values() if node.is_foreign and not node.is_unknown_to_dbt}
    if any(table.id in injected or (table.upstream and table.upstream.is_read_by_others) for table in tables):
        return True
    ids = {table.id for table in tables}
    nodes = {node.id: node for node in (*tables, *project.of_kind("source"))}
    twins = TableIndex(dataclasses.replace(project, nodes=nodes, disabled={})).twins()
    return any(not ids.isdisjoint(twins.get(source.id, ())) for source in project.of_kind("source"))


def _unmatched(name: str, tables: Sequence[Node], project: Project) -> UnmatchedUpstream:
    """A dev target may change a table's name too, so its model's name counts as well."""
    protected = {text.lower(): t.relation for t in filter(_is_protected, tables) for text in (t.name, t.relation.table)}
    found = ((source.id, protected.get(source.relation.table.lower())) for source in project.of_kind("source"))
    schemas = sorted({".".join(filter(None, table.relation[:2])) for table in tables})
    return UnmatchedUpstream(name, tuple(schemas), {source_id: table for source_id, table in found if table})


def _is_protected(table: Node) -> bool:
    return bool(table.meta or _untraced(table) or any(column.policy_tags or column.meta for column in table.columns))


def _of_others(tables: Tables, project: Project) -> Iterator[Node]:
    return (table for name, listed in tables.items() if name != project.name for table in listed)


def with_tables(project: Project, tables: Iterable[Node]) -> Project:
    nodes = dict(project.nodes)
    for table in tables:
        known, upstream = nodes.get(table.id), table.upstream or Upstream()
        if known and known.is_foreign and known.upstream is None:
            upstream = replace(upstream, is_injected=True)
            nodes[table.id] = replace(known, meta=table.meta, columns=table.columns, upstream=upstream)
        elif _is_protected(table):
            if known is None:
                nodes[table.id] = table
            elif known.relation != table.relation:
                # Both projects install one package, or one project is listed with two targets.
                other_id = f"{table.id}@{table.relation}"
                nodes[other_id] = replace(table, id=other_id)
    for node in project.nodes.values():
        if node.is_foreign:
            # Who reads whom inside another project is for that project's gate to judge.
            parents = tuple(parent for parent in node.parents if not nodes[parent].upstream)
            nodes[node.id] = replace(nodes[node.id], parents=parents)
    for node_id, others in TableIndex(dataclasses.replace(project, nodes=nodes)).twins().items():
        node = nodes[node_id]
        # A wildcard may also cover tables of which no manifest knows.
        if node.kind == "source" and not node.alias.endswith("*"):
            is_ruled = any(nodes[other].upstream and "authorize" in nodes[other].meta for other in others)
            nodes[node_id] = replace(node, is_ruled_upstream=is_ruled)
    return dataclasses.replace(project, nodes=nodes)


def _as_foreign_models(project: Project, config: Config) -> Iterator[Node]:
    """A view need not declare the tags that it carries, so they are followed through the project's SQL."""
    keys, nodes = config.policy_tags.from_meta, project.nodes
    starts = (n for n in nodes.values() if declared_tags(n) or declared_marks(n, keys) or _untraced(n))
    below = Graph(project, TableIndex(project).twins()).below(node.id for node in starts)
    scope = {node_id for node_id in below if nodes[node_id].is_buildable}
    project = _with_sql(project, project.with_ancestors(scope))
    lineage = trace(project, scope, mark_keys=keys)
    flow = TagFlow(project, Facts(scope, config), lineage)

    def why_untraced(view: Node) -> str | None:
        # A table has to declare its tags, so its YAML is believed where its SQL cannot be followed.
        passing = reachable([view.id], lambda key: () if nodes[key].is_stored else lineage.reads(key))
        for node in (project.nodes[key] for key in sorted(passing) if not nodes[key].is_stored):
            if reason := _untraced(node) or flow.why_unresolved(node):
                return f"its manifest has no compiled SQL for {node.label}" if node.lacks_sql else reason.rstrip(".")
        return None

    for node in (node for node in nodes.values() if node.is_buildable):
        rules = node.meta.get("authorize")
        yield Node(
            id=node.id,
            kind=node.kind,
            name=node.name,
            package=node.package,
            version=node.version,
            latest_version=node.latest_version,
            database=node.database,
            schema=node.schema,
            alias=node.alias,
            relation_name=node.relation_name,
            description=node.description,
            # Without rules, only those of the source on its table decide.
            access="public",
            meta={} if rules is None else {"authorize": _for_other_projects(rules, project.name)},
            columns=tuple(_columns(node, flow.carried(node.id))),
            is_foreign=True,
            upstream=Upstream(untraced=why_untraced(node) if node.id in scope else None),
        )


def _untraced(node: Node) -> str | None:
    return node.upstream.untraced if node.upstream else None


class _JinjaWithoutVars(PlainJinja):
    def var(self, node: Node, name: str, default: Any = None) -> NoReturn:
        """A manifest does not hold the project's vars, and a default could give other columns than they do."""
        raise LookupError(name)


def _with_sql(project: Project, node_ids: Iterable[str]) -> Project:
    """A manifest from `dbt parse` has no compiled SQL. Plain Jinja can be rendered here."""
    jinja, nodes = _JinjaWithoutVars(project, None, {}), dict(project.nodes)
    for node in (nodes[node_id] for node_id in node_ids if nodes[node_id].lacks_sql):
        sql, queries = jinja.render(node.raw_sql, node)
        nodes[node.id] = node if queries else replace(node, compiled_sql=sql)
    return dataclasses.replace(project, nodes=nodes)


def _for_other_projects(rules: Any, owner: str) -> Any:
    """A rule for `models/marts/.*` means the owner's marts, and not those of every project that has such a folder."""
    if not isinstance(rules, list):
        return rules
    own = {"package_name": exactly(owner)}
    return [own | rule if isinstance(rule, dict) and "path" in rule else rule for rule in rules]


def _columns(node: Node, carried: Mapping[str, Tags]) -> Iterator[Column]:
    columns = {column_path(c).lower(): Column(c.name, c.data_type, quote=c.quote) for c in node.columns}
    for path, tags in carried.items():
        strongest = {key: found[0] for key, found in by_key(tags).items()}
        marks = {key: mark_value(mark) for key, mark in strongest.items() if key}
        column = columns.get(path.lower()) or Column(path)
        columns[path.lower()] = replace(column, policy_tags=[strongest[""]] if "" in strongest else None, meta=marks)
    yield from columns.values()
