"""What can be learnt from a dbt that the gate cannot enter."""

import json
from collections.abc import Iterable, Mapping, Sequence, Set
from datetime import UTC, datetime
from functools import cached_property

from msgspec.structs import replace

from gov_assets.dbt.introspection import data_dependent
from gov_assets.dbt.invoke import Invocation
from gov_assets.dbt.manifest import MANIFEST, read_manifest
from gov_assets.dbt.render import PlainJinja
from gov_assets.dbt.results import read_freshness
from gov_assets.engine.staged.selectors import COMPILE_KINDS, Selectors, pinned, within_command_line
from gov_assets.model.errors import GovError
from gov_assets.model.project import Freshness, Node, Project, Rendered, reachable
from gov_assets.model.table import Measurement
from gov_assets.rendering.renderer import has_extras
from gov_assets.warehouses.kinds import kind_of
from gov_assets.workspace.workspace import Workspace, require_connection

_SOURCES_AT_ONCE = 50
_NEEDS_DBT = "its Jinja needs dbt, and the gate cannot enter this one to keep it offline"
_ASKS = "it asks the warehouse, and the gate cannot enter this dbt to keep that from writing"


class Compiler:
    def __init__(self, workspace: Workspace, project: Project) -> None:
        self._workspace = workspace
        self._project = project
        # What dbt said of each node that it could not compile.
        self.failures: dict[str, str] = {}

    def compile(self, node_ids: Set[str], introspect: bool) -> dict[str, str]:
        """Without `introspect`, dbt sends no query of the nodes' Jinja."""
        found: dict[str, str] = {}
        wanted, selectors = set(node_ids), Selectors(self._project, COMPILE_KINDS)
        flags = [*self._workspace.dbt_flags, *([] if introspect else ["--no-introspect"])]
        # dbt stops at the first node that does not compile, so it is asked again without that one.
        while wanted:
            batch = within_command_line(sorted(wanted), selectors)
            arguments = ["--select", *selectors.exactly(batch), "--indirect-selection", "empty"]
            with self._workspace.dbt.run("compile", *arguments, *flags) as compiling:
                if compiling.finish() != 0:
                    wanted -= self._failed(compiling, batch)
                    continue
                nodes = read_manifest(compiling.path(MANIFEST), columns=False).nodes
            for node_id in batch:
                if node_id in nodes and (sql := nodes[node_id].compiled_sql) is not None:
                    found[node_id] = sql
                elif not self._project.nodes[node_id].is_ephemeral:
                    self.failures[node_id] = "dbt gave no SQL for it"
            wanted -= batch
        return found

    def _failed(self, compiling: Invocation, batch: set[str]) -> set[str]:
        """The nodes that the error names, and those into which they are inlined."""
        failure = compiling.failure()
        nodes = self._project.nodes
        text = "\n".join(event.message for event in compiling.errors).replace("\\", "/")
        named = {node.id for node in nodes.values() if node.raw_sql and _is_named(node, text)}
        failed = reachable(
            named, lambda node_id: self._project.children[node_id] if nodes[node_id].is_ephemeral else ()
        )
        if failed.isdisjoint(batch):
            raise failure
        self.failures.update(dict.fromkeys(failed & batch, str(failure).removeprefix("dbt compile failed: ")))
        return failed


def _is_named(node: Node, text: str) -> bool:
    start = f" {node.kind} {node.name} ("
    # dbt 2.0 names only the file.
    return f"> {node.path}" in text or any(node.path.endswith(part.partition(")")[0]) for part in text.split(start)[1:])


class OtherDbtRenderer:
    def __init__(self, workspace: Workspace, project: Project) -> None:
        self._workspace = workspace
        self._project = project
        self.compiler = Compiler(workspace, project)
        self.renderer = PlainJinja(project, workspace.target, workspace.variables)
        self.data_dependent = data_dependent(project)
        self._compiled: dict[str, str] = {}

    @cached_property
    def is_reachable(self) -> bool:
        if kind_of(self._project.adapter).dbt_keeps_retrying:
            require_connection(self._workspace.warehouse, self._workspace.target.name)
        return True

    def render(self, nodes: Sequence[Node]) -> Iterable[tuple[str, Rendered]]:
        if self._workspace.offline:
            kinds = ("model", "snapshot", "seed", "operation", "function")
            return ((node.id, self._without_dbt(node)) for node in nodes if node.kind in kinds)
        coded = {
            node.id for node in nodes if node.language == "sql" and node.kind not in ("seed", "operation", "function")
        }
        if (
            wanted := coded - self.data_dependent - self._compiled.keys() - self.compiler.failures.keys()
        ) and self.is_reachable:
            self._compiled |= self.compiler.compile(wanted, introspect=False)
        return [(node.id, self._rendered(node)) for node in nodes]

    def _rendered(self, node: Node) -> Rendered:
        if node.kind in ("operation", "function"):
            sql, queries = self.renderer.render(node.raw_sql, node)
            opaque = () if sql is not None else (self.renderer.searchable(node.raw_sql, node),)
            return Rendered(sql=sql, setup=tuple(queries), opaque=opaque, unknown="the gate cannot enter this dbt")
        extras = self.renderer.extras(node) if has_extras(node) else Rendered()
        if node.id in self.data_dependent:
            is_told = self.renderer.render(node.raw_sql, node)[0] is not None or extras.setup
            opaque = () if is_told else (self.renderer.searchable(node.raw_sql, node),)
            return replace(extras, unknown=_ASKS, opaque=(*extras.opaque, *opaque))
        return replace(extras, sql=self._compiled.get(node.id), error=self.compiler.failures.get(node.id))

    def _without_dbt(self, node: Node) -> Rendered:
        extras = self.renderer.extras(node) if has_extras(node) else Rendered()
        if node.language != "sql" or node.kind == "seed":
            return extras
        sql, queries = self.renderer.render(node.raw_sql, node)
        opaque = () if sql is not None else (self.renderer.searchable(node.raw_sql, node),)
        setup = (*queries, *extras.setup)
        return replace(extras, sql=sql, setup=setup, opaque=(*extras.opaque, *opaque), unknown=_NEEDS_DBT)

    def measure(self, sources: Sequence[Node]) -> Mapping[str, Measurement]:
        """By a query, since `dbt source freshness` runs the hooks, may lose every source with one, or is not there."""
        queried = [
            source for source in sources if source.freshness and source.freshness.loaded_at and self.is_reachable
        ]
        found = self._by_modification_time([source for source in sources if source not in queried])
        for start in range(0, len(queried), _SOURCES_AT_ONCE):
            found |= self._by_query(queried[start : start + _SOURCES_AT_ONCE])
        return found

    def _by_query(self, sources: Sequence[Node]) -> dict[str, Measurement]:
        """Together, and by halves where that fails, so that a broken source spoils no other."""
        try:
            rows = self._show(" union all ".join(_newest_row(number, source) for number, source in enumerate(sources)))
            loaded = {int(row["position"]): row["loaded_at"] for row in rows}
            return {source.id: _measurement(source, loaded[number]) for number, source in enumerate(sources)}
        except (GovError, ValueError, LookupError) as error:
            if len(sources) == 1:
                return {sources[0].id: Measurement("unmeasured", reason=" ".join(str(error).split()))}
        half = len(sources) // 2
        return self._by_query(sources[:half]) | self._by_query(sources[half:])

    def _show(self, sql: str) -> list[dict[str, str]]:
        with self._workspace.dbt.run("show", "--inline", sql, "--output", "json", "--limit", "-1") as show:
            shown = [str(event.data.get("preview") or event.message) for event in show.events()]
            if show.finish() != 0:
                raise show.failure()
        rows: list[dict[str, str]] = next((json.loads(text) for text in shown if text.lstrip().startswith("[")), [])
        return [{key.lower(): value for key, value in row.items()} for row in rows]

    def _by_modification_time(self, sources: Sequence[Node]) -> dict[str, Measurement]:
        """Only dbt knows how to ask each warehouse for it."""
        if not sources:
            return {}
        with self._workspace.dbt.run("source freshness", "--select", *map(pinned, sources)) as freshness:
            has_failed = freshness.finish() != 0
            found = read_freshness(freshness.path("sources.json"))
        if has_failed and not found and len(sources) > 1:
            return {key: value for source in sources for key, value in self._by_modification_time([source]).items()}
        failure = Measurement("unmeasured", reason=" ".join(str(freshness.failure()).split()))
        return {source.id: found.get(source.id, failure) for source in sources}


def _newest_row(number: int, source: Node) -> str:
    freshness = source.freshness or Freshness()
    table = f"source({json.dumps(source.source_name)}, {json.dumps(source.name)})"
    if freshness.is_query:
        newest, rest = f"(\n{freshness.loaded_at}\n)", ""
    else:
        newest = f"max({freshness.loaded_at})"
        rest = "from {{ this }}" + (f" where {freshness.filter}\n" if freshness.filter else "")
    # With a word in front, so that dbt does not take it for a time and drop its zone.
    columns = f"{number} as position, 'at ' || cast({newest} as {{{{ dbt.type_string() }}}}) as loaded_at"
    return f"{{% set this = {table} %}} select {columns} {rest}"


def _measurement(source: Node, shown: str | None) -> Measurement:
    """As dbt reckons: a time without a zone is UTC, and a table without rows is as old as can be."""
    text = (shown or "").removeprefix("at ").replace(" Z", "Z").replace(" +", "+").replace(" -", "-")
    loaded_at = datetime.fromisoformat(text) if text else datetime.min
    loaded_at = loaded_at if loaded_at.tzinfo else loaded_at.replace(tzinfo=UTC)
    age, limits = (datetime.now(UTC) - loaded_at).total_seconds(), source.freshness or Freshness()
    if limits.error_after is not None and age > limits.error_after:
        return Measurement("error", age, loaded_at.isoformat())
    return Measurement(
        "warn" if limits.warn_after is not None and age > limits.warn_after else "pass", age, loaded_at.isoformat()
    )
