"""Jinja to SQL without dbt: exactly where that is plain, and as far as it goes for what dbt never compiles.

A manifest holds hooks only as Jinja, and only one branch of an incremental model.
"""

import datetime
import itertools
import re
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes

from gov_assets.dbt.introspection import MacroGraph
from gov_assets.dbt.profile import Target
from gov_assets.dbt.settings_jinja import environment
from gov_assets.model.project import Macro, Node, Project

_VAR = re.compile(r"""\bvar\s*\(\s*['"]([^'"]+)['"]""")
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


class Renderer:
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

    def plain_sql(self, node: Node) -> str | None:
        """What dbt would compile, for code whose only Jinja is `ref`, `source` and `config` with literals."""
        if {"ref", "source", "config"} & self.macros.keys():
            return None
        if any(self.project.nodes[parent].is_ephemeral for parent in node.parents):
            return None
        try:
            body = environment().parse(node.raw_sql).body
            if not all(isinstance(part, nodes.Output) for part in body):
                return None
            return "".join(self._plain(piece, node) for part in body for piece in part.iter_child_nodes())
        except (TemplateError, nodes.Impossible, LookupError, TypeError, ValueError, RecursionError):
            return None

    def _plain(self, piece: nodes.Node, node: Node) -> str:
        if isinstance(piece, nodes.TemplateData):
            return piece.data
        if not isinstance(piece, nodes.Call) or not isinstance(piece.node, nodes.Name) or piece.dyn_args:
            raise nodes.Impossible
        calls: dict[str, Callable[..., object]] = {"ref": self.ref, "source": self.source, "config": _nothing}
        arguments = [argument.as_const() for argument in piece.args]
        keywords = {keyword.key: keyword.value.as_const() for keyword in piece.kwargs}
        return str(calls[piece.node.name](node, *arguments, **keywords))

    def render(self, text: str, node: Node, incremental: bool = False) -> tuple[str | None, list[str]]:
        """The SQL, or None where it needs the warehouse or more of dbt; and the queries that it ran on the way."""
        if "{{" not in text and "{%" not in text and "{#" not in text:
            return text, []
        rendering = _Rendering(self, node, incremental)
        try:
            return rendering.text(text), rendering.queries
        except Exception:
            # Users' Jinja can raise anything. The caller then searches the text instead.
            return None, rendering.queries

    def searchable(self, text: str, node: Node) -> str:
        """The text with all that could go into it: its macros, and the values of their vars."""
        code = "\n".join([text, *(macro.sql for macro in self.graph.used_by(text) if not _is_builtin(macro))])
        return "\n".join([code, *(str(self.var(node, name, "")) for name in _VAR.findall(code))])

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

    def __init__(self, renderer: Renderer, node: Node, incremental: bool) -> None:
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
