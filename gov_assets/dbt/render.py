"""Jinja to SQL where dbt cannot be asked: for a manifest alone, and for a dbt that the gate cannot enter.

A manifest holds hooks only as Jinja, and only one branch of an incremental model. What cannot be rendered here is
searched for the names of tables instead.
"""

import datetime
import itertools
import re
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, NoReturn

from jinja2 import nodes

from gov_assets.dbt.introspection import MacroGraph
from gov_assets.dbt.jinja import calls, has_jinja
from gov_assets.dbt.profile import Target
from gov_assets.dbt.settings_jinja import environment
from gov_assets.model.project import Macro, Node, Project, Rendered

_REQUIRED = object()
_TARGET_KEYS = ("database", "project", "schema", "dataset", "location", "threads")


class _ReturnError(Exception):
    """`return()` in a macro."""


class _Relation(SimpleNamespace):
    def __str__(self) -> str:
        return str(self.text)

    def render(self) -> str:
        return str(self)


class _Calls:
    """`dbt_utils.star`: the macros of one package."""

    def __init__(self, find: Callable[[str], Any]) -> None:
        self._find = find

    def __getitem__(self, name: str) -> Any:
        return self._find(name)


class PlainJinja:
    def __init__(self, project: Project, target: Target | None, variables: Mapping[str, Any]) -> None:
        self.project = project
        self.target = target
        self.variables = variables
        self.templates: dict[str, Any] = {}

    @cached_property
    def macros(self) -> dict[str, dict[str, Macro]]:
        """By name, then by package."""
        found: dict[str, dict[str, Macro]] = {}
        for macro in self.project.macros.values():
            found.setdefault(macro.name, {})[macro.package] = macro
        return found

    @cached_property
    def packages(self) -> set[str]:
        return {macro.package for macro in self.project.macros.values()}

    @cached_property
    def graph(self) -> MacroGraph:
        return MacroGraph(self.project)

    def extras(self, node: Node) -> Rendered:
        """The SQL that dbt runs for the node and never writes down."""
        answers = (False, True) if node.materialized == "incremental" else (False,)
        branches, setup, hooks, opaque = (list[str]() for _ in range(4))
        for incremental in answers:
            if node.language == "sql" and (len(answers) > 1 or self.graph.asks_warehouse(node.raw_sql)):
                sql, queries = self.render(node.raw_sql, node, incremental)
                setup += queries
                branches += [sql] if sql and len(answers) > 1 and not queries else []
            for position, hook in enumerate(node.raw_hooks):
                sql, queries = self.render(hook, node, incremental)
                (setup if position < node.raw_setup_count else hooks).extend([*queries, sql or ""])
                opaque += [self.searchable(hook, node)] if sql is None else []
        return Rendered(branches=tuple(branches), setup=tuple(setup), hooks=tuple(hooks), opaque=tuple(opaque))

    def render(self, text: str, node: Node, incremental: bool = False) -> tuple[str | None, list[str]]:
        """The SQL, or None where it needs the warehouse or more of dbt; and the queries that it ran on the way."""
        if not has_jinja(text):
            return text, []
        rendering = _Rendering(self, node, incremental)
        try:
            return rendering.text(text), rendering.queries
        except Exception:
            # Users' Jinja can raise anything. The caller then searches the text instead.
            return None, rendering.queries

    def searchable(self, text: str, node: Node) -> str:
        """The text with all that could go into it: its macros, and the values of their vars."""
        texts = [text, *(macro.sql for macro in self.graph.used_by(text) if not _is_builtin(macro))]
        names = (call.arguments[0] for code in texts for call in calls(code) if call.name == "var" and call.arguments)
        return "\n".join([*texts, *(str(self.var(node, name, "")) for name in names if name)])

    def ref(self, node: Node, *names: str, version: Any = None, v: Any = None) -> _Relation:
        wanted = version if v is None else v
        parents = [self.project.nodes[parent] for parent in node.parents]
        (found,) = [
            parent
            for parent in parents
            if parent.kind != "source"
            and names in ((parent.name,), (parent.package, parent.name))
            and parent.version == (parent.latest_version if wanted is None else str(wanted))
        ]
        return _relation(found)

    def source(self, node: Node, source_name: str, table_name: str) -> _Relation:
        parents = (self.project.nodes[parent] for parent in node.parents)
        return _relation({(parent.source_name, parent.name): parent for parent in parents}[source_name, table_name])

    def var(self, node: Node, name: str, default: Any = _REQUIRED) -> Any:
        for layer in (self.variables, self.project.vars.get(node.package), self.project.vars):
            if isinstance(layer, Mapping) and name in layer:
                return layer[name]
        return _raise(LookupError(name)) if default is _REQUIRED else default


class _Rendering:
    """One node's context, in which macros are loaded when they are first named."""

    def __init__(self, renderer: PlainJinja, node: Node, incremental: bool) -> None:
        self.renderer = renderer
        self.node = node
        self.queries: list[str] = []
        target = renderer.target
        public = {key: value for key, value in (target.settings if target else {}).items() if key in _TARGET_KEYS}
        for name, other in (("database", "project"), ("schema", "dataset")):
            if value := public.get(name) or public.get(other):
                public[name] = public[other] = value
        self.context: dict[str, Any] = {
            "ref": partial(renderer.ref, node),
            "source": partial(renderer.source, node),
            "var": self.var,
            "this": _relation(node),
            "target": public | {"type": renderer.project.adapter} | ({"name": target.name} if target else {}),
            "execute": True,
            "is_incremental": lambda: incremental,
            "run_query": self.run_query,
            "statement": self.statement,
            "adapter": SimpleNamespace(dispatch=self.dispatch, quote=self.quote, type=lambda: renderer.project.adapter),
            "return": lambda value: _raise(_ReturnError(value)),
            "modules": SimpleNamespace(datetime=datetime, re=re, itertools=itertools),
            "run_started_at": datetime.datetime(2000, 1, 1, tzinfo=datetime.UTC),
            "invocation_id": "invocation",
            **dict.fromkeys(("config", "log", "print"), _nothing),
        }

    def text(self, text: str) -> str:
        template, names = self.template(text)
        return str(template.render(self.scope(names, self.node.package)))

    def template(self, text: str) -> tuple[Any, set[str]]:
        if text not in self.renderer.templates:
            tree = environment().parse(text)
            names = {name.name for name in tree.find_all(nodes.Name)}
            self.renderer.templates[text] = environment().from_string(tree), names
        template, names = self.renderer.templates[text]
        return template, names

    def scope(self, names: set[str], package: str) -> dict[str, Any]:
        found = {name: _Calls(partial(self.macro, package=name)) for name in names & self.renderer.packages}
        return found | {name: self.macro(name, package) for name in names & self.renderer.macros.keys()} | self.context

    def macro(self, name: str, package: str) -> Callable[..., Any]:
        if name in self.context:
            return self.context[name]  # type: ignore[no-any-return]
        offered = self.renderer.macros[name]
        macro = offered.get(package) or offered.get(self.renderer.project.name) or next(iter(offered.values()))

        def call(*arguments: Any, **keywords: Any) -> Any:
            template, names = self.template(macro.sql)
            try:
                return getattr(template.make_module(self.scope(names, macro.package)), name)(*arguments, **keywords)
            except _ReturnError as returned:
                return returned.args[0]

        return call

    def dispatch(self, macro_name: str, macro_namespace: str | None = None) -> Callable[..., Any]:
        variants = (f"{prefix}__{macro_name}" for prefix in (self.renderer.project.adapter, "default"))
        name = next(filter(self.renderer.macros.__contains__, variants), "")
        return self.macro(name, macro_namespace or self.renderer.project.name)

    def var(self, name: str, default: Any = _REQUIRED) -> Any:
        value = self.renderer.var(self.node, name, default)
        return self.text(value) if isinstance(value, str) and "{{" in value else value

    def quote(self, name: str) -> str:
        return f"`{name}`" if self.renderer.project.adapter == "bigquery" else f'"{name}"'

    def statement(self, *_arguments: Any, caller: Callable[[], str], **_keywords: Any) -> str:
        self.queries.append(caller())
        return ""

    def run_query(self, sql: Any) -> Any:
        self.queries.append(str(sql))
        return environment().undefined("the result of a query is not known")


def _relation(node: Node) -> _Relation:
    text = node.relation_name or f"__dbt__cte__{node.relation.table}"
    names = dict.fromkeys(("identifier", "name", "table"), node.relation.table)
    return _Relation(
        text=text, database=node.database, project=node.database, schema=node.schema, dataset=node.schema, **names
    )


def _is_builtin(macro: Macro) -> bool:
    return macro.package in ("dbt", "dbt_bigquery", "dbt_duckdb", "dbt_postgres", "dbt_snowflake")


def _nothing(*_arguments: Any, **_keywords: Any) -> str:
    return ""


def _raise(error: Exception) -> NoReturn:
    raise error
