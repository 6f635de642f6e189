"""Sets the gate up inside one of dbt's tasks, passes on what dbt does, and takes the gate down again."""

import contextlib
import dataclasses
from collections.abc import Callable, Set
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from gov_assets.dbt.manifest import MANIFEST, decode_manifest
from gov_assets.engine.core import offline, upkeep
from gov_assets.engine.core.compile_guard import CompileGuard
from gov_assets.engine.core.node_guard import NodeGuard
from gov_assets.engine.core.publishing import Publishing, order_of
from gov_assets.engine.core.renderer import DbtRenderer
from gov_assets.engine.core.results import ResultReader, table_facts, with_tables_found
from gov_assets.engine.core.session import Refusal, Session
from gov_assets.engine.core.statement_guard import StatementGuard
from gov_assets.engine.protocol import Answer, Caller, Hello, Order, Trouble
from gov_assets.gate.events import BuildEnded, BuildEvent, NodeRan
from gov_assets.gate.gate import Gate
from gov_assets.gate.request import Request
from gov_assets.model.errors import GovError
from gov_assets.model.finding import Report
from gov_assets.model.project import Node, Project
from gov_assets.model.run import RunReport
from gov_assets.rendering.cache import SqlCache
from gov_assets.report import run as run_words
from gov_assets.report.formats import render
from gov_assets.report.text import describe
from gov_assets.settings.files import replace_file
from gov_assets.warehouses.base import Access
from gov_assets.warehouses.kinds import kind_of
from gov_assets.workspace.workspace import Setup, Workspace

FINDINGS_FILE = "governance.json"
_NO_LIVE_SUPPORT = (
    "On {} the gate judges the SQL and the YAML only. It does not check live columns, tags or grants, or what views "
    "and functions outside the project read, and models go live before their tests."
)


@dataclasses.dataclass(frozen=True)
class _Build:
    gate: Gate
    guard: NodeGuard
    publishing: Publishing
    results: ResultReader


class TaskListener:
    """Without a caller, gov-dbt was run by hand, and dbt's own selection counts."""

    _session: Session

    def __init__(self, caller: Caller | None) -> None:
        self.selection: Set[str] | None = None
        # Whether the gate fails the run, whatever dbt makes of it.
        self.has_faults = False
        self._caller = caller
        self._order: Order | None = None
        self._prepared: tuple[Project, Setup] | None = None
        self._build: _Build | None = None
        self._compile_guard: CompileGuard | None = None

    def task(self, session: Session, proceed: Callable[[], Any]) -> Any:
        self._session, self._prepared, self._build = session, None, None
        hello = Hello(session.target.name, session.builds)
        self._order = self._caller.greet(hello, session.target_folder) if self._caller else None
        try:
            if self._order and self._order.work != "build":
                return self._answer(self._order)
            return self._run(proceed)
        except GovError as error:
            message = session.scrubbed(str(error))
            if self._caller and not self._caller.has_gone():
                self._caller.tell(Trouble(message))
            raise Refusal(message) from None

    def operation(self, session: Session, package: str | None, macro: str, proceed: Callable[[], Any]) -> Any:
        """The macro of `run-operation` is judged as a project's hook is."""
        self._session, self._prepared, self._build = session, None, None
        found = session.manifest.find_macro_by_name(macro, session.config.project_name, package)
        if found is None:
            return proceed()
        try:
            project, setup = self._prepare()
            node = Node(
                id=f"operation.{found.package_name}.{macro}",
                kind="operation",
                name=macro,
                package=found.package_name,
                database=session.config.credentials.database or "",
                schema=session.config.credentials.schema or "",
                path=project.macros[found.unique_id].path,
                macros=(found.unique_id,),
                raw_sql=repr(session.task.args.args),
            )
            self._prepared = dataclasses.replace(project, nodes={**project.nodes, node.id: node}), setup
            session.operation = node.id
            self.selected({node.id})
            assert self._build
            # No start hook will run, so the tables that the macro names can be looked up at once.
            self._build.gate.begin()
            try:
                return proceed()
            finally:
                self._close(complete=False)
        except GovError as error:
            raise Refusal(session.scrubbed(str(error))) from None

    def _run(self, proceed: Callable[[], Any]) -> Any:
        if self._session.builds:
            (self._session.target_folder / FINDINGS_FILE).unlink(missing_ok=True)
        if self._order and not self._order.keeps_selection:
            project = self._prepare()[0]
            self._order = replace(self._order, request=self._order.request.without(project.disabled.keys()))
            self.selection = self._order.request.work(project)
        try:
            if self.selection == set():
                self.selected(set())
                result = self._session.instead_of_running()
                self.start_hooks_ended()
            else:
                result = proceed()
        except BaseException:
            with contextlib.suppress(Exception):
                self._close(complete=False)
            raise
        self._close(complete=True)
        return result

    def _decoded(self, manifest: bytes) -> Project:
        session = self._session
        project, storing = (
            decode_manifest(manifest, session.target_folder / MANIFEST, session.root),
            session.tests_storing_failures(),
        )
        changed = {
            node.id: replace(node, test=replace(node.test, stores_failures=node.id in storing))
            for node in project.of_kind("test")
            if node.test and node.test.stores_failures != (node.id in storing)
        }
        return dataclasses.replace(project, nodes={**project.nodes, **changed})

    def _prepare(self, manifest: bytes | None = None) -> tuple[Project, Setup]:
        if self._prepared is None:
            session, order = self._session, self._order or Order(work="build")
            workspace = Workspace(
                project_dir=session.root,
                config_file=Path(order.config_file) if order.config_file else None,
                state_path=Path(order.state_path) if order.state_path else session.state_folder,
                defer=session.defers,
                use_cache=order.use_cache,
            )
            project, opener = self._decoded(manifest or session.manifest_json()), kind_of(session.target.adapter).open
            access = Access({**session.target.settings, "threads": session.config.threads}, Path.cwd(), session.cursor)
            self._prepared = project, workspace.setup(project, session.target.name, opener(access) if opener else None)
        return self._prepared

    def _answer(self, order: Order) -> Any:
        """Renders or measures, and runs no node and no hook."""
        assert self._caller
        session, is_offline = self._session, order.work == "render_offline"
        manifest = session.manifest_json()
        if is_offline:
            (session.target_folder / MANIFEST).write_bytes(manifest)
            project = self._decoded(manifest)
            setup = Setup(cache_dir=Path(order.sql_cache.folder) if order.sql_cache else None)
        else:
            project, setup = self._prepare(manifest)
        if order.work in upkeep.WORK:
            return self._work_on_tables(project, setup, order)
        cache = SqlCache(order.sql_cache, project, manifest) if order.sql_cache else None
        renderer = DbtRenderer(session, project, setup, may_query=not is_offline, cache=cache, trusting=order.trusting)
        session.guard_with(None)
        result, answer = session.instead_of_running(), Answer(target=session.target.name)
        nodes = [project.nodes[node_id] for node_id in order.nodes if node_id in project.nodes]
        if order.work == "measure":
            answer = replace(answer, measured=dict(renderer.measure([node for node in nodes if node.freshness])))
        elif is_offline:
            answer = replace(answer, rendered=offline.render_project(session, renderer.gatherer))
        else:
            answer = replace(answer, rendered=dict(renderer.render(nodes)))
        session.adapter.cleanup_connections()
        self._caller.tell(replace(answer, to_cache=cache.to_store(answer.target) if cache else None))
        return result

    def _work_on_tables(self, project: Project, setup: Setup, order: Order) -> Any:
        assert self._caller
        session = self._session
        DbtRenderer(session, project, setup, may_query=False).connect()
        try:
            for answer in upkeep.answers(session, project, setup, order):
                self._caller.tell(answer)
        finally:
            session.adapter.cleanup_connections()
        return session.instead_of_running()

    def implied_by(self, node_ids: Set[str]) -> Set[str]:
        """A build of the tested model runs its failed test too, selected or not."""
        if self._order and self._order.request.failed_tests:
            return self._order.request.tests_to_repeat(self._prepare()[0], node_ids)
        return set()

    def selected(self, node_ids: Set[str]) -> None:
        session = self._session
        runs_hooks = session.runs_hooks or any(node_id.startswith("operation.") for node_id in node_ids)
        has_hooks = runs_hooks and any(key.startswith("operation.") for key in session.manifest.nodes)
        only_compiles = not (session.builds or session.operation)
        self._compile_guard = CompileGuard(session, node_ids, self._prepare) if only_compiles else None
        if only_compiles and not has_hooks:
            session.guard_with(None)
            return
        project, setup = self._prepare()
        node_ids = node_ids & project.nodes.keys() if session.builds else frozenset()
        request = self._order.request if self._order else Request()
        if self.selection is None:
            models = frozenset(key for key in node_ids if project.nodes[key].is_buildable)
            # `dbt run` cannot run a failed test, which must not hold the rebuild that may cure it.
            cured = request.tests_to_repeat(project, models)
            request = replace(request, models=models, failed_tests=request.failed_tests - cured)
        # A run of checks alone is no build, and looks at the project as `gov check` does.
        renderer = DbtRenderer(session, project, setup, may_query=self.selection == set(), selected=node_ids)
        gatherer = renderer.gatherer
        gatherer.read_dropped_tags()
        gated_model, groups = order_of(session, gatherer, node_ids, request.allowed_tests(project).keys())
        members = {key: group.members for group in groups for key in group.members}
        gate = Gate(gatherer, request, node_ids, renderer.measure, self._tell, gated_model, members)
        gate.reporter.invocation_id = session.invocation_id
        publishing = Publishing(session, gate, gatherer, renderer, groups, request.replays)
        statements = StatementGuard(session, gate, renderer, publishing, gatherer.index, hooks_only=not session.builds)
        guard = NodeGuard(session, gate, renderer, publishing, statements, hooks_only=not session.builds)
        self._build = _Build(gate, guard, publishing, ResultReader(session, gate, publishing))
        publishing.groups.report = self.finished
        session.guard_with(statements)
        if node_ids and (self._caller or kind_of(project.adapter).dbt_keeps_retrying):
            renderer.connect()
        if node_ids and kind_of(project.adapter).open is None:
            session.say(_NO_LIVE_SUPPORT.format(project.adapter), "warn")
        gate.open()

    def _tell(self, event: BuildEvent) -> None:
        if isinstance(event, NodeRan) and not event.test and self._order and self._order.table_facts:
            event = replace(event, **table_facts(self._session, event, self._order.table_facts))
        if isinstance(event, BuildEnded) and self._caller:
            event = replace(event, report=with_tables_found(self._session, event.report))
        if self._caller:
            self._caller.tell(event)

    def _close(self, complete: bool) -> None:
        if self._build is None:
            return
        session, gate = self._session, self._build.gate
        self._build.publishing.close()
        run, report = gate.close(complete)
        session.adapter.cleanup_connections()
        self.has_faults = bool(report.errors or run.failed or run.held)
        if session.builds:
            replace_file(session.target_folder / FINDINGS_FILE, render(report, "json").encode())
        if self._caller is None:
            self._say(run, report, gate.project)

    def _say(self, run: RunReport, report: Report, project: Project) -> None:
        for item in report.findings:
            self._session.say(describe(item), "error" if item.severity == "error" else "warn")
        if run.held or report.errors:
            self._session.say(run_words.failure_summary(run, project.label) or "", "error")
        if summary := run_words.warn_mode_summary(run, project.label):
            self._session.say(summary, "warn")

    def start_hooks_ended(self) -> None:
        if self._build and self._session.builds:
            self._build.publishing.prepare()
            self._build.gate.begin()
            self._session.adapter.release_connection()

    def before_queue(self) -> None:
        if self._build and self._session.clones:
            self._build.gate.begin()
        if self._build:
            graph, waiting = self._build.gate.graph, dict[str, set[str]]()
            for read, models in self._build.gate.plan.waiting_models.items():
                # What the test reads may be a view that this run leaves alone, on a table that it rebuilds.
                for node_id in graph.above([read]):
                    waiting.setdefault(node_id, set()).update(models)
            self._session.scheduling.wait_in_queue(waiting)
            self._build.publishing.groups.order_queue()

    def is_held(self, node_id: str) -> bool:
        return bool(self._build and self._build.gate.is_held(node_id))

    def finished(self, result: Any) -> None:
        if self._build:
            # An error that reached dbt's thread pool would hang the run.
            with self._build.gate.failing_closed(result.node.unique_id):
                self._build.results.finished(result)
                self._session.spare_children(result, self._build.gate.state.of(result.node.unique_id).cause)

    def failed_fast(self, cause: str) -> None:
        if self._build:
            self._build.gate.hold_unstarted(cause)

    def reached(self, node_id: str) -> None:
        """It is the node's turn in dbt's queue."""
        if self._build:
            self._build.publishing.groups.run_group_of(node_id)

    def early_result(self, node_id: str) -> Any:
        return self._build.publishing.early_result(node_id) if self._build else None

    def run_node(self, runner: Any, proceed: Callable[[], Any]) -> Any:
        if self._build is None:
            return proceed()
        if self._caller and self._caller.has_gone():
            self._build.gate.stop()
        return self._build.guard.run_node(runner, proceed)

    def compiling(self, dbt_node: Any) -> AbstractContextManager[None]:
        if self._compile_guard and self._compile_guard.judges(dbt_node):
            return self._compile_guard.guarding(dbt_node, is_compiled=False)
        return self._build.guard.compiling(dbt_node) if self._build else nullcontext()

    def execute(self, runner: Any, dbt_node: Any, proceed: Callable[[], Any]) -> Any:
        if self._compile_guard and self._compile_guard.judges(dbt_node):
            with self._compile_guard.guarding(dbt_node, is_compiled=True):
                return proceed()
        return self._build.guard.execute(runner, dbt_node, proceed) if self._build else proceed()

    def add_to_context(self, context: dict[str, Any]) -> None:
        if self._build:
            self._build.guard.add_to_context(context)

    def is_staging_batches(self) -> bool:
        job = self._build.publishing.current if self._build else None
        return bool(job and job.bench.is_staged)

    def hook_rendered(self, node_id: str, sql: str) -> None:
        if self._build:
            self._build.guard.hook_rendered(node_id, sql)
