"""One `dbt build` of exactly the nodes that may be built."""

from collections.abc import Callable, Generator, Set

from msgspec.structs import replace

from gov_assets.dbt.invoke import Event
from gov_assets.dbt.results import NodeResult, read_run_results
from gov_assets.dbt.selectors import BUILD_KINDS, Selectors
from gov_assets.gate.batches import within_command_line
from gov_assets.gate.holding import build_order
from gov_assets.gate.workspace import Workspace
from gov_assets.model.project import Project

BUILT = frozenset({"success", "warn", "no-op", "reused"})
_RESULT_EVENTS = frozenset({"LogModelResult", "LogSeedResult", "LogSnapshotResult", "LogTestResult", "NodeFinished"})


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
        # The SQL that really ran, known once `results` has ended.
        self.sql: dict[str, str] = {}

    def results(self) -> Generator[NodeResult]:
        """Each node's result once, parents first. Successes come as they happen, and the rest at the end."""
        wanted = set(self.nodes)
        inlined = {parent for node_id in wanted for parent in self._project.inlined_parents(node_id)}
        # Naming an ephemeral model builds nothing, and lets its folder be named whole.
        selection = self._selectors.exactly(wanted | {p for p in inlined if self._project.nodes[p].is_ephemeral})
        arguments = ["--select", *selection, "--indirect-selection", "empty", *self._workspace.dbt_flags]
        waiting = set(wanted)
        with self._workspace.connected_dbt.run("build", *arguments) as build:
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
        final = {result.unique_id: replace(result, message=build.scrubbed(result.message or "")) for result in results}
        absent = f"dbt gave no result for it. {build.failure() if build.errors else ''}".strip()
        yield from (
            final.get(node_id, NodeResult(node_id, "error", absent)) for node_id in self.nodes if node_id in waiting
        )
        # Project hooks, and anything that appeared in the project after it was judged.
        yield from (result for node_id, result in final.items() if node_id not in wanted)

    def _early_result(self, event: Event, waiting: Set[str]) -> NodeResult | None:
        node_id, status = str(event.node.get("unique_id")), str(event.node.get("node_status", "")).lower()
        if event.name not in _RESULT_EVENTS or node_id not in waiting:
            return None
        node = self._project.nodes[node_id]
        is_final = status in ("pass", "warn", "fail") if node.test else status == "success"
        if not is_final or not waiting.isdisjoint(self._project.inlined_parents(node_id)):
            return None
        failures = int(event.data.get("num_failures") or 0) if node.test else None
        return NodeResult(node_id, status, failures=failures, execution_time=event.data.get("execution_time"))
