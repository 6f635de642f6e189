"""The SQL of nodes, from `dbt compile`."""

from collections.abc import Set

from gov_assets.dbt.invoke import Invocation
from gov_assets.dbt.manifest import MANIFEST, read_manifest
from gov_assets.engine.staged.selectors import COMPILE_KINDS, Selectors, within_command_line
from gov_assets.model.project import Node, Project, reachable
from gov_assets.workspace.workspace import Workspace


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
