"""Which models ask the warehouse while they compile, so that their SQL depends on its data."""

import re
from collections.abc import Iterable
from functools import cached_property

from gov_assets.model.project import Macro, Node, Project, reachable

_JINJA = re.compile(r"\{#.*?#\}|(\{\{.*?\}\}|\{%.*?%\})", re.DOTALL)
_WORD = re.compile(r"[A-Za-z_]\w*")
_CALL = re.compile(r"\b([A-Za-z_]\w*)\s*\(")
_DISPATCH = re.compile(r"""dispatch\(\s*(?:macro_name\s*=\s*)?['"](\w+)""")
_QUERIES = frozenset({"run_query", "statement", "load_result", "load_relation", "load_cached_relation"})
_ADAPTER_READ = re.compile(r"\badapter\s*\.\s*(?:execute|check_schema_exists|list_\w+|get_(?!partitions_meta)\w+)\b")
# These look only at the model's own table, or make the edges themselves.
_HARMLESS = frozenset({"is_incremental", "should_full_refresh", "config", "ref", "source"})
_CONFIG_CALL = re.compile(r"\{\{-?\s*config\s*\((?:[^'\"]|'[^']*'|\"[^\"]*\")*?\)\s*-?\}\}")


class MacroGraph:
    """Follows calls by name. dbt's own record misses those under `{% if execute %}`."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._calls: dict[str, frozenset[str]] = {}

    @cached_property
    def _by_name(self) -> dict[str, list[Macro]]:
        by_name: dict[str, list[Macro]] = {}
        for macro in self._project.macros.values():
            prefix, _, dispatched = macro.name.partition("__")
            is_variant = dispatched and prefix in ("default", self._project.adapter)
            by_name.setdefault(dispatched if is_variant else macro.name, []).append(macro)
        return by_name

    def used_by(self, text: str) -> list[Macro]:
        """Every macro that the text may call, directly or not."""
        return [macro for name in sorted(self._reached(text)) for macro in self._by_name.get(name, ())]

    def asks_warehouse(self, text: str) -> bool:
        if _QUERIES & self._reached(text):
            return True
        return any(_ADAPTER_READ.search(_jinja_of(code)) for code in (text, *(m.sql for m in self.used_by(text))))

    def _reached(self, text: str) -> set[str]:
        return reachable(self._called_in(text), self._called_by)

    def _called_by(self, name: str) -> frozenset[str]:
        if name not in self._calls:
            self._calls[name] = self._called_in("".join(macro.sql for macro in self._by_name.get(name, ())))
        return self._calls[name]

    def _called_in(self, text: str) -> frozenset[str]:
        code = _jinja_of(text)
        # `{% set pick = some_macro %}` calls it under another name.
        passed = (word for word in _WORD.findall(code) if word in _QUERIES - {"statement"})
        return frozenset((*_CALL.findall(code), *_DISPATCH.findall(code), *passed)) - _HARMLESS


def _jinja_of(text: str) -> str:
    return " ".join(_JINJA.findall(text))


def data_dependent(project: Project, nodes: Iterable[Node] | None = None) -> set[str]:
    """The SQL models and snapshots whose own code, or that of an ephemeral model in them, asks the warehouse."""
    macros = MacroGraph(project)
    found = {
        node.id
        for node in (project.nodes.values() if nodes is None else nodes)
        if node.kind in ("model", "snapshot")
        and node.language == "sql"
        and macros.asks_warehouse(_CONFIG_CALL.sub("", node.raw_sql))
    }

    def inlined_in(node_id: str) -> list[str]:
        children = project.children[node_id] if project.nodes[node_id].is_ephemeral else []
        return [child for child in children if project.nodes[child].kind in ("model", "snapshot")]

    return reachable(found, inlined_in)
