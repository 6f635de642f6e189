"""Which models ask the warehouse while they compile, so that their SQL depends on its data."""

from collections.abc import Iterable
from functools import cached_property, lru_cache

from gov_assets.dbt.jinja import calls, code_of
from gov_assets.model.project import Macro, Node, Project, reachable

_QUERIES = frozenset({"run_query", "statement", "load_result", "load_relation", "load_cached_relation"})
_ADAPTER_READS = ("execute", "check_schema_exists", "list_", "get_")
# These look only at the model's own table, or make the edges themselves.
_HARMLESS = frozenset({"is_incremental", "should_full_refresh", "config", "ref", "source"})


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
        return any(map(_reads_through_adapter, (text, *(macro.sql for macro in self.used_by(text)))))

    def _reached(self, text: str) -> set[str]:
        return reachable(_called_in(text), self._called_by)

    def _called_by(self, name: str) -> frozenset[str]:
        if name not in self._calls:
            self._calls[name] = frozenset().union(*(_called_in(macro.sql) for macro in self._by_name.get(name, ())))
        return self._calls[name]


@lru_cache(maxsize=4096)
def _called_in(text: str) -> frozenset[str]:
    found = list(calls(text))
    dispatches = (call for call in found if call.name == "dispatch")
    dispatched = (call.keywords.get("macro_name") or next(iter(call.arguments), None) or "" for call in dispatches)
    # `{% set pick = run_query %}` calls it under another name.
    passed = (token.text for token in code_of(text) if token.text in _QUERIES - {"statement"})
    return frozenset((*(call.name for call in found), *dispatched, *passed)) - _HARMLESS


@lru_cache(maxsize=4096)
def _reads_through_adapter(text: str) -> bool:
    methods = (call.name for call in calls(text) if call.owner == "adapter")
    return any(name.startswith(_ADAPTER_READS) and name != "get_partitions_metadata" for name in methods)


def data_dependent(project: Project, nodes: Iterable[Node] | None = None) -> set[str]:
    """The SQL models and snapshots whose own code, or that of an ephemeral model in them, asks the warehouse."""
    macros = MacroGraph(project)
    found = {
        node.id
        for node in (project.nodes.values() if nodes is None else nodes)
        if node.kind in ("model", "snapshot") and node.language == "sql" and macros.asks_warehouse(node.raw_sql)
    }

    def inlined_in(node_id: str) -> list[str]:
        children = project.children[node_id] if project.nodes[node_id].is_ephemeral else []
        return [child for child in children if project.nodes[child].kind in ("model", "snapshot")]

    return reachable(found, inlined_in)
