"""The SQL of nodes, by the cheapest exact way: plain Jinja, then the cache, then `dbt compile`."""

import re
from collections.abc import Iterable

import msgspec

from gov_assets.dbt.invoke import Invocation
from gov_assets.dbt.manifest import MANIFEST, read_manifest
from gov_assets.dbt.render import Renderer
from gov_assets.dbt.selectors import COMPILE_KINDS, Selectors
from gov_assets.gate.batches import within_command_line
from gov_assets.gate.workspace import Workspace
from gov_assets.model.project import Node, Project, reachable

# SQL that can differ between two compiles of one project.
_VOLATILE = re.compile(
    r"\b(?:is_incremental|should_full_refresh|run_started_at|invocation_\w+|modules|flags|selected_resources|random)\b"
)


class Compiler:
    def __init__(self, workspace: Workspace, project: Project) -> None:
        self._workspace = workspace
        self._project = project
        self._renderer = Renderer(project, workspace.target, workspace.variables)
        # What dbt said of each node that it could not compile.
        self.failures: dict[str, str] = {}

    def compile(self, nodes: Iterable[Node], exact_relations: Iterable[str] = ()) -> dict[str, str]:
        """`exact_relations` are nodes whose SQL goes to the warehouse, so that deferral has to show in it."""
        deferred = set(exact_relations) if self._workspace.defer else set()
        found, left = {}, set()
        for node in nodes:
            if node.id not in deferred and (sql := self._renderer.plain_sql(node)) is not None:
                found[node.id] = sql
            elif node.id not in self.failures:
                left.add(node.id)
        if not left:
            return found
        stored = None if self._workspace.defer else self._workspace.cached("sql")
        cache = msgspec.msgpack.decode(stored, type=dict[str, str]) if stored else {}
        compiled = self._ask_dbt(left - cache.keys())
        lasting = {node_id: sql for node_id, sql in compiled.items() if self._is_lasting(node_id)}
        if (
            lasting
            and not self._workspace.defer
            and self._workspace.reloaded().fingerprint == self._workspace.fingerprint
        ):
            self._workspace.keep("sql", msgspec.msgpack.encode(cache | lasting))
        return found | {node_id: cache[node_id] for node_id in left & cache.keys()} | compiled

    def _is_lasting(self, node_id: str) -> bool:
        nodes = self._project.nodes
        inlined = [
            node_id,
            *(parent for parent in self._project.inlined_parents(node_id) if nodes[parent].is_ephemeral),
        ]
        return not any(
            self._renderer.graph.asks_warehouse(node.raw_sql)
            or _VOLATILE.search(self._renderer.searchable(node.raw_sql, node))
            for node in map(nodes.__getitem__, inlined)
        )

    def _ask_dbt(self, wanted: set[str]) -> dict[str, str]:
        found: dict[str, str] = {}
        selectors = Selectors(self._project, COMPILE_KINDS) if wanted else None
        # dbt stops at the first node that does not compile, so it is asked again without that one.
        while selectors and wanted:
            batch = within_command_line(sorted(wanted), selectors)
            arguments = ["--select", *selectors.exactly(batch), "--indirect-selection", "empty"]
            with self._workspace.connected_dbt.run("compile", *arguments, *self._workspace.dbt_flags) as compiling:
                if compiling.finish() != 0:
                    wanted = wanted - self._failed(compiling, batch)
                    continue
                nodes = read_manifest(compiling.path(MANIFEST), columns=False).nodes
            for node_id in batch:
                if node_id in nodes and (sql := nodes[node_id].compiled_sql) is not None:
                    found[node_id] = sql
                else:
                    self.failures[node_id] = "dbt gave no SQL for it"
            wanted = wanted - batch
        return found

    def _failed(self, compiling: Invocation, batch: set[str]) -> set[str]:
        """The nodes that the error names, and those into which they are inlined."""
        failure = compiling.failure()
        nodes = self._project.nodes
        text = str(failure).replace("\\", "/")
        named = {node.id for node in nodes.values() if node.raw_sql and _is_named(node, text)}
        failed = reachable(
            named, lambda node_id: self._project.children[node_id] if nodes[node_id].is_ephemeral else ()
        )
        if failed.isdisjoint(batch):
            raise failure
        self.failures.update(dict.fromkeys(failed & batch, str(failure)))
        return failed


def _is_named(node: Node, text: str) -> bool:
    start = f" {node.kind} {node.name} ("
    return start in text and any(node.path.endswith(part.partition(")")[0]) for part in text.split(start)[1:])
