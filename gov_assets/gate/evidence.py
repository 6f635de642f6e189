"""Gathers what the rules need: SQL, hooks, live tables, dry runs and lineage."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Set
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gov_assets.checks.authorization.access import Authorizer
from gov_assets.gate.workspace import Workspace
from gov_assets.lineage.result import Lineage
from gov_assets.lineage.trace import trace
from gov_assets.model.errors import GovError
from gov_assets.model.project import Node, Project, reachable
from gov_assets.model.table import LiveTable, TableState, UnreadableTable

if TYPE_CHECKING:
    from gov_assets.dbt.render import Renderer
    from gov_assets.gate.compiling import Compiler


class Evidence:
    """`project` is replaced as its nodes gain SQL. Offline, neither dbt nor the profile is used."""

    def __init__(self, workspace: Workspace, project: Project, offline: bool = False) -> None:
        self.workspace = workspace
        self.project = project
        self.offline = offline
        self.state = workspace.read_state(project)
        self.shapes: dict[str, TableState] = {}
        self._rendered: set[str] = set()
        self._seeds: dict[str, TableState] = {}
        excluded = Authorizer(project, workspace.config).excluded_kinds
        self._coded_kinds = {"model", "snapshot"} | ({"test", "analysis"} - excluded)
        if self.state:
            known = self.state.nodes
            moved = (
                node for node in project.nodes.values() if node.id in known and known[node.id].relation != node.relation
            )
            self.update(replace(node, deferred_relation=known[node.id].relation) for node in moved)

    @cached_property
    def compiler(self) -> Compiler:
        from gov_assets.gate.compiling import Compiler

        return Compiler(self.workspace, self.project)

    @cached_property
    def _renderer(self) -> Renderer:
        from gov_assets.dbt.render import Renderer

        return Renderer(self.project, None if self.offline else self.workspace.target, self.workspace.variables)

    def update(self, nodes: Iterable[Node]) -> None:
        if changed := {node.id: node for node in nodes}:
            self.project = dataclasses.replace(self.project, nodes={**self.project.nodes, **changed})

    def read_dropped_tags(self) -> None:
        if self.project.adapter == "bigquery":
            from gov_assets.dbt.dropped_tags import with_dropped_tags

            self.update(with_dropped_tags(self.project))

    def set_sql(self, sql: Mapping[str, str]) -> None:
        self.update(replace(self.project.nodes[node_id], compiled_sql=text) for node_id, text in sql.items())

    def lacks_sql(self, node_ids: Iterable[str]) -> list[Node]:
        nodes = map(self.project.nodes.__getitem__, node_ids)
        return [n for n in nodes if n.compiled_sql is None and n.kind in self._coded_kinds and n.language == "sql"]

    def compile(self, node_ids: Iterable[str]) -> None:
        if not self.offline and (nodes := self.lacks_sql(node_ids)):
            self.set_sql(self.compiler.compile(nodes, (node.id for node in nodes if node.is_public or node.contracted)))

    def lineage(self, scope: Set[str], tables: Mapping[str, TableState]) -> Lineage:
        """Over the scope and all that it reads, with or without a dbt edge."""
        cache_dir = self.workspace.state_dir if self.workspace.use_cache else None
        while True:
            self._render_extras(scope - self._rendered)
            lineage = trace(self.project, scope, {**tables, **self._seeds}, cache_dir)
            scope = lineage.scope
            if not any(map(_has_extras, map(self.project.nodes.__getitem__, scope - self._rendered))):
                return lineage

    def dry_run(self, node_id: str) -> None:
        sql, warehouse = self.project.nodes[node_id].compiled_sql, self.workspace.warehouse
        if warehouse is None or sql is None or node_id in self.shapes:
            return
        try:
            self.shapes[node_id] = LiveTable(warehouse.describe(sql))
        except GovError as error:
            self.shapes[node_id] = UnreadableTable(str(error))

    def _render_extras(self, node_ids: Set[str]) -> None:
        self._rendered |= node_ids
        nodes = [node for node in map(self.project.nodes.__getitem__, node_ids) if _has_extras(node)]
        self.update(self._with_extras(node) for node in nodes if node.raw_hooks or node.kind != "seed")
        if self.project.root and (seeds := [node for node in nodes if node.kind == "seed"]):
            from gov_assets.dbt.seeds import seed_tables

            self._seeds |= seed_tables(self.project.root, seeds)

    def _with_extras(self, node: Node) -> Node:
        """With the SQL that dbt runs for it and never writes down."""
        answers = (False, True) if node.materialized == "incremental" else (False,)
        branches, hooks, opaque = [], [], []
        for incremental in answers:
            for hook in node.raw_hooks:
                sql, queries = self._renderer.render(hook, node, incremental)
                hooks += [*queries, sql or ""]
                opaque += [self._renderer.searchable(hook, node)] if sql is None else []
            if node.language == "sql" and (len(answers) > 1 or self._renderer.graph.asks_warehouse(node.raw_sql)):
                sql, queries = self._renderer.render(node.raw_sql, node, incremental)
                hooks += queries
                branches += [sql] if sql and len(answers) > 1 and not queries else []
        return replace(node, branch_sql=_distinct(branches), hook_sql=_distinct(hooks), opaque_hooks=_distinct(opaque))


def upstream(project: Project, lineage: Lineage, node_ids: Iterable[str]) -> set[str]:
    """The nodes with their ancestors, those behind a hidden read too."""
    return reachable(node_ids, lambda node_id: (*project.nodes[node_id].parents, *lineage.reads(node_id)))


def _has_extras(node: Node) -> bool:
    if node.kind not in ("model", "snapshot"):
        return node.kind == "seed"
    # A query can only be run by a statement block or by a macro, and `ref`, `source` and `config` run none.
    plain_calls = sum(map(node.raw_sql.count, ("{{ ref(", "{{ source(", "{{ config(")))
    return bool(node.raw_hooks) or "{%" in node.raw_sql or node.raw_sql.count("{{") > plain_calls


def _distinct(texts: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text for text in texts if text.strip()))
