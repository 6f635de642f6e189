"""One `dbt build` of exactly the nodes that may be built."""

from collections.abc import Callable, Generator, Set

from msgspec.structs import replace

from gov_assets.dbt.invoke import Event
from gov_assets.dbt.results import NodeResult, read_run_results
from gov_assets.engine.staged.selectors import BUILD_KINDS, Selectors, within_command_line
from gov_assets.model.graph import build_order
from gov_assets.model.project import Project
from gov_assets.workspace.workspace import Workspace


class Stage:
    def __init__(self, workspace: Workspace, project: Project, ready: Set[str], log: Callable[[str], None]) -> None:
        self._workspace = workspace
        self._project = project
        self._log = log
        self._selectors = Selectors(project, BUILD_KINDS)
        ordered = build_order(project, ready)
        batch = within_command_line(ordered, self._selectors)
        # A unit test runs before its model, so it cannot be left for the next batch.
        batch |= {node.id for node in project.of_kind("unit_test") if node.id in ready and node.parents[0] in batch}
        self.nodes = [node_id for node_id in ordered if node_id in batch]
        self.invocation_id = ""
        # The SQL that really ran, known before the first model's result.
        self.sql: dict[str, str] = {}

    def results(self) -> Generator[NodeResult]:
        """Each node's result once, parents first. Failed tests come as they happen, and the rest at the end."""
        wanted = set(self.nodes)
        selection = self._selectors.exactly(wanted)
        arguments = ["--select", *selection, "--indirect-selection", "empty", *self._workspace.dbt_flags]
        arguments += self._workspace.build_flags
        waiting = {node_id for node_id in wanted if not self._project.nodes[node_id].is_ephemeral}
        yield from (NodeResult(node_id, "success") for node_id in wanted - waiting)
        with self._workspace.dbt.run("build", *arguments) as build:
            for event in build.events():
                self._log(event.message)
                self.invocation_id = event.invocation_id or self.invocation_id
                if (result := self._early_result(event, waiting)) is not None:
                    waiting.remove(result.unique_id)
                    yield result
            results = read_run_results(build.path("run_results.json"))
            if results is None or (build.finish() not in (0, 1) and not results):
                raise build.failure()
        self.sql = {r.unique_id: r.compiled_code for r in results if r.compiled_code and r.unique_id in wanted}
        final = {
            result.unique_id: replace(result, message=self._workspace.dbt.scrubbed(result.message or ""))
            for result in results
        }
        absent = f"dbt gave no result for it. {build.failure() if build.errors else ''}".strip()
        yield from (
            final.get(node_id, NodeResult(node_id, "error", absent)) for node_id in self.nodes if node_id in waiting
        )
        # Project hooks, and anything that appeared in the project after it was judged.
        yield from (result for node_id, result in final.items() if node_id not in wanted)

    def _early_result(self, event: Event, waiting: Set[str]) -> NodeResult | None:
        node_id, status = str(event.node.get("unique_id")), str(event.node.get("node_status", "")).lower()
        if event.name != "LogTestResult" or node_id not in waiting:
            return None
        node = self._project.nodes[node_id]
        # A model waits for the end, when the SQL that really ran can be judged. A failed test must not.
        if node.test is None or status not in ("warn", "fail"):
            return None
        failures = int(event.data.get("num_failures") or 0)
        return NodeResult(node_id, status, failures=failures, execution_time=event.data.get("execution_time"))
