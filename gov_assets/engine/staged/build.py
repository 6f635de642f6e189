"""A build in stages. Each is one `dbt build` of the nodes that the gate can pass by then."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Set

from msgspec.structs import replace

from gov_assets.checks.contract import drift
from gov_assets.dbt.results import BUILT, NodeResult
from gov_assets.engine.inspection import outlook_of
from gov_assets.engine.staged.renderer import OtherDbtRenderer
from gov_assets.engine.staged.stage import Stage
from gov_assets.gate.events import BuildEvent
from gov_assets.gate.gate import Gate
from gov_assets.gate.gather import Gatherer
from gov_assets.gate.lifecycle import Go, Phase, Refuse
from gov_assets.gate.request import Request
from gov_assets.model.finding import finding
from gov_assets.model.graph import build_order
from gov_assets.model.project import Node, Rendered
from gov_assets.model.wording import count
from gov_assets.report.run import bad_rows_are_live
from gov_assets.warehouses.base import NotInstalledError, Warehouse
from gov_assets.warehouses.kinds import kind_of
from gov_assets.workspace.workspace import Workspace


def build(
    workspace: Workspace, request: Request, log: Callable[[str], None], obstacle: str | None = None
) -> Generator[BuildEvent]:
    """`obstacle` says why the gate cannot enter a dbt that it was meant to."""
    project = workspace.parse()
    request = request.without(project.disabled.keys())
    renderer = OtherDbtRenderer(workspace, project)
    gatherer = Gatherer(
        project, workspace.setup(project, workspace.target.name, warehouse_if_installed(workspace, log)), renderer
    )
    for node in project.of_kind("model", "seed"):
        if workspace.full_refresh if node.full_refresh is None else node.full_refresh:
            gatherer.full_refreshes.add(node.id)
    gatherer.read_dropped_tags()
    gatherer.in_place.update(project.nodes)
    events: deque[BuildEvent] = deque()
    gate = Gate(gatherer, request, request.work(project), renderer.measure, events.append)
    if obstacle:
        gatherer.events.extend(
            outlook_of(gatherer.graph, gatherer.index, workspace.config).not_entered(obstacle, gate.selected)
        )
    for _ in _Stages(workspace, gate, gatherer, renderer, log).run():
        while events:
            yield events.popleft()


def warehouse_if_installed(workspace: Workspace, log: Callable[[str], None]) -> Warehouse | None:
    """The other dbt has its own adapter. One is needed here only if tags or readers have to be verified."""
    try:
        return workspace.warehouse
    except NotInstalledError as error:
        if workspace.config.access is not None or kind_of(workspace.target.adapter).has_policy_tags:
            raise
        log(f"Live tables are not read. {error}")
        return None


class _Stages:
    def __init__(
        self,
        workspace: Workspace,
        gate: Gate,
        gatherer: Gatherer,
        renderer: OtherDbtRenderer,
        log: Callable[[str], None],
    ) -> None:
        self._workspace = workspace
        self._gate = gate
        self._gatherer = gatherer
        self._renderer = renderer
        self._log = log

    @property
    def _pending(self) -> set[str]:
        return self._gate.state.pending(self._gate.selected)

    def run(self) -> Iterator[None]:
        """Yields whenever the gate may have something to tell."""
        gate = self._gate
        gate.open()
        # Everything in one `dbt compile`.
        self._gatherer.render(gate.graph.above(gate.selected))
        gate.begin()
        self._judge_hooks()
        yield
        while ready := self._ready():
            stage = Stage(self._workspace, gate.project, ready, self._log)
            tables = [node_id for node_id in stage.nodes if gate.project.nodes[node_id].is_buildable]
            for node_id in tables:
                gate.expect_untested_rows(node_id)
            yield
            self._log(f"Building {count(len(tables), 'node')}.")
            for result in stage.results():
                gate.reporter.invocation_id = stage.invocation_id
                self._take(result, stage.sql.get(result.unique_id))
                yield
        gate.close(complete=True)
        yield

    def _judge_hooks(self) -> None:
        """This dbt runs them with whatever it builds, so one that is refused holds everything."""
        gate = self._gate
        hooks = gate.project.of_kind("operation") if self._pending else []
        self._gatherer.render({hook.id for hook in hooks})
        for hook in hooks:
            self._report_unseen(hook)
            if isinstance(gate.ask(hook.id), Refuse):
                for node_id in self._pending:
                    gate.reject(node_id, hook.id)

    def _ready(self) -> set[str]:
        gate, project = self._gate, self._gate.project
        while self._pending:
            self._compile_data_dependent()
            ready, later, before = set[str](), set[str](), len(self._pending)
            for node in map(project.nodes.__getitem__, build_order(project, self._pending)):
                unbuilt = gate.state.pending(project.with_ancestors(node.parents))
                if not gate.is_held(node.id) and (unbuilt & later or self._needs_built(node, unbuilt)):
                    later.add(node.id)
                    continue
                if node.id in self._gatherer.errors:
                    gate.finished(NodeResult(node.id, "error", self._gatherer.errors[node.id]))
                    continue
                gate.learn(node.id, Rendered())
                self._report_unseen(node)
                decision = gate.ask(node.id, Phase.WRITING)
                if isinstance(decision, Go) and node.is_buildable:
                    decision = gate.spare_held_views(node.id)
                if isinstance(decision, Refuse):
                    gate.finished(NodeResult(node.id, "skipped"))
                elif node.test and gate.withholds_rows(node.id):
                    self._skip_storing_test(node)
                else:
                    (ready if isinstance(decision, Go) else later).add(node.id)
            if ready or len(self._pending) == before:
                return ready
        return set()

    def _needs_built(self, node: Node, unbuilt: Set[str]) -> bool:
        """Whether it can only be judged once those of its ancestors are built, and verified."""
        nodes = self._gate.project.nodes
        tables = [nodes[key] for key in unbuilt if nodes[key].is_buildable]
        if node.id in self._renderer.data_dependent and node.lacks_sql and node.id not in self._gatherer.errors:
            return True
        # Adding rows does not cure a table that has drifted.
        may_stay_drifted = any(t.materialized == "incremental" and drift.has_fixed_columns(t) for t in tables)
        # This dbt would skip it when a test fails, although the run may pass that test.
        may_fail = any(
            nodes[key].parents[0] in unbuilt for key in self._gate.reporter.allowed_tests if nodes[key].parents
        )
        return bool(tables) and node.test is None and (drift.needs_dry_run(node) or may_stay_drifted or may_fail)

    def _compile_data_dependent(self) -> None:
        """Their queries are sent twice, here and in the build, but only once all that is known of them has passed."""
        gate, nodes = self._gate, self._gate.project.nodes
        waiting = (nodes[key] for key in sorted(self._pending & self._renderer.data_dependent) if nodes[key].lacks_sql)
        due = {
            node.id
            for node in waiting
            if not any(nodes[key].is_buildable for key in gate.state.pending(gate.project.with_ancestors(node.parents)))
            and isinstance(gate.ask(node.id), Go)
        }
        for node_id, sql in self._renderer.compiler.compile(due, introspect=True).items():
            gate.learn(node_id, Rendered(sql=sql))
        self._gatherer.errors |= {key: text for key, text in self._renderer.compiler.failures.items() if key in due}

    def _skip_storing_test(self, test: Node) -> None:
        message = f"The test {test.name} was not run, because this dbt cannot be kept from storing its failing rows."
        remedy = "turn its store_failures off, or run it with the dbt-core that is installed beside gov_assets."
        self._gate.add_findings([finding("unseen-statements", test.id, message, remedy, severity="warn")])
        self._gate.finished(NodeResult(test.id, "skipped"))

    def _report_unseen(self, node: Node) -> None:
        if node.opaque_hooks or self._renderer.renderer.graph.asks_warehouse(node.raw_sql):
            message = f"{node.label} sends statements that the gate cannot see, because it cannot enter this dbt."
            remedy = "run it with the dbt-core that is installed beside gov_assets."
            self._gate.add_findings([finding("unseen-statements", node.id, message, remedy, severity="warn")])

    def _take(self, result: NodeResult, sql: str | None) -> None:
        gate, node_id = self._gate, result.unique_id
        node = gate.project.nodes.get(node_id)
        if not gate.state.of(node_id).is_pending:
            if node_id.startswith("operation.") and result.status == "error":
                gate.fail(node_id, result.message or "")
            elif not node_id.startswith("operation.") and (node is None or node.is_buildable):
                gate.fail(node_id, "dbt built it unjudged: the project changed during the run.")
            return
        if node and node.is_buildable and result.status in BUILT:
            gate.learn(node_id, Rendered(sql=sql if node.language == "sql" else None))
            gate.check_table(node_id)
        if node and node.kind == "test" and result.status == "fail":
            result = replace(result, what_is_live=bad_rows_are_live(gate.project, node_id))
        if node_id in gate.reporter.allowed_tests and result.status in ("fail", "error"):
            result = replace(result, status="warn", is_allowed_failure=True)
        gate.finished(result)
