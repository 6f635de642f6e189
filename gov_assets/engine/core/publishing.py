"""Gives each model of a build its job, and passes on to that what dbt does for the model."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence, Set
from functools import partial
from typing import Any

from gov_assets.checks.publishing import is_tested_first, max_row_loss
from gov_assets.engine.core.adapter_calls import is_look_up
from gov_assets.engine.core.builds import DbtBuild, only_adding
from gov_assets.engine.core.groups import Groups
from gov_assets.engine.core.renderer import DbtRenderer
from gov_assets.engine.core.session import READ_AS, Refusal, Send, Session, is_batch
from gov_assets.engine.core.steps import DbtSteps
from gov_assets.gate.gate import Gate
from gov_assets.gate.gather import Gatherer
from gov_assets.gate.lifecycle import Phase
from gov_assets.gate.plan import RunOrder, gated_models
from gov_assets.lineage.statements import literal_reads
from gov_assets.model.errors import GovError
from gov_assets.model.project import Node
from gov_assets.publish.job import Job
from gov_assets.publish.names import Disguises
from gov_assets.publish.outlook import built_in_place, no_version_kept, obstacle_of
from gov_assets.publish.plan import InPlace
from gov_assets.publish.run import Run
from gov_assets.publish.together import PublishGroup, groups_of, selected_members
from gov_assets.publish.trial import A_BATCH_HAS_FAILED
from gov_assets.publish.workbench import Workbench
from gov_assets.sql.statement import is_same_table
from gov_assets.warehouses.store import Store

# A context variable, so that a test on a connection of its own finds it too.
_JOB = contextvars.ContextVar[Job | None]("job", default=None)
_IS_LOOKING_UP = contextvars.ContextVar("is_looking_up", default=False)


def order_of(
    session: Session, gatherer: Gatherer, selected: Set[str], allowed: Set[str]
) -> tuple[dict[str, str], list[PublishGroup]]:
    """For each selected test that can stop a model from being published, that model. And the groups of this run."""
    project, config = gatherer.project, gatherer.setup.config
    if session.clones or not any(is_tested_first(project.nodes[key], config, project.adapter) for key in selected):
        return {}, []
    gated = gated_models(gatherer.graph, lambda node: literal_reads(node, gatherer.index))
    gating = {
        test_id: model_id
        for test_id, model_id in gated.items()
        if {test_id, model_id} <= selected
        and test_id not in allowed
        and session.failing_conditions(test_id)
        and is_tested_first(project.nodes[model_id], config, project.adapter)
    }
    return gating, selected_members(groups_of(RunOrder(gatherer.graph, gated)), selected)


class Publishing:
    def __init__(
        self,
        session: Session,
        gate: Gate,
        gatherer: Gatherer,
        renderer: DbtRenderer,
        groups: Sequence[PublishGroup],
        replays: str | None,
    ) -> None:
        self.replays = replays
        self.jobs: dict[str, Job] = {}
        self._session, self._gate, self._gatherer = session, gate, gatherer
        warehouse = gatherer.setup.warehouse
        self._run = Run(gate, session.owner, warehouse.read_definitions if warehouse else None)
        self._with_job: Set[str] = frozenset()
        self.groups = Groups(session, self._run, renderer, groups, self.has_job, self._store)

    def _store(self) -> Store:
        assert self._gatherer.setup.warehouse
        return self._gatherer.setup.warehouse.store(self._session.connection)

    @property
    def current(self) -> Job | None:
        return _JOB.get()

    def has_job(self, node_id: str) -> bool:
        return node_id in self._with_job

    def prepare(self) -> None:
        """After the start hooks: makes the candidate schemas, and clears them of what no build would drop."""
        gate, session, config = self._gate, self._session, self._gatherer.setup.config
        if session.clones or not (self._run.kind.tests_first and self._gatherer.setup.warehouse):
            return
        nodes = (gate.project.nodes[key] for key in sorted(gate.selected))
        tested = [node for node in nodes if is_tested_first(node, config, gate.project.adapter)]
        custom = {node.id for node in tested if not session.has_dbts_materialization(node.id)}
        self._with_job = {node.id for node in tested} - custom
        self._gatherer.in_place.update(custom)
        for node in tested:
            if obstacle := obstacle_of(node, gate.project.adapter, node.id in custom):
                self._run.obstacles[node.id] = obstacle
                if node.id in custom and node.meta.get("keep_versions"):
                    session.say(no_version_kept(node, f"It is built in place, because {obstacle.reason}."), "warn")
        if self.replays and self.replays not in self._with_job:
            raise GovError(
                f"{gate.project.label(self.replays)} is built in place, so its saved rows cannot be replayed."
            )
        settings = {node.id: session.dbt_node(node.id).config for node in tested}
        for problem in self._run.prepare(self._store(), settings):
            session.say(session.scrubbed(problem), "warn")
        # dbt need not list them, since it is told of each table that it has to find there.
        session.adapter.cache.update_schemas(schema[:2] for schema in self._run.schemas)

    @contextlib.contextmanager
    def job(self, runner: Any, raise_if_held: Callable[[Phase], None]) -> Iterator[Job]:
        session, node_id, store = self._session, runner.node.unique_id, self._store()
        member, turn = self.groups.place_of(node_id)
        disguises = member.disguises if member else Disguises()
        steps = DbtSteps(session, runner.node, disguises, raise_if_held)
        job = self.jobs[node_id] = Job(Workbench(self._run, node_id, store, steps, disguises), member)
        session.work_for(runner.node)
        if node_id == self.replays:
            # Its Jinja could write, and its query is not wanted.
            runner.compile = lambda _manifest: runner.node

        def end_transaction() -> None:
            with contextlib.suppress(GovError):
                store.rollback()

        token = _JOB.set(job)
        try:
            with session.keeping_connection(end_transaction), job.open(turn):
                yield job
        finally:
            _JOB.reset(token)

    def execute(self, runner: Any, dbt_node: Any, proceed: Callable[[], Any]) -> Any:
        job = self.current
        if job is None or job.bench.node.id != dbt_node.unique_id:
            return proceed()
        if dbt_node.unique_id == self.replays:
            return job.replay(DbtBuild(self._session, *only_adding(self._session, dbt_node), job.router.as_judged))
        build = DbtBuild(self._session, runner, dbt_node, job.router.as_judged)
        if not is_batch(runner):
            has_batches = self._session.is_microbatch(dbt_node.unique_id)
            return self._execute_batches(job, runner, proceed) if has_batches else job.execute(build)
        if not job.bench.is_staged:
            return job.build_directly(build, is_last=runner.batch_idx == len(runner.batches) - 1)
        job.stage(build)
        return build.staged_result()

    def _execute_batches(self, job: Job, runner: Any, proceed: Callable[[], Any]) -> Any:
        batches = runner.get_batches(runner.node)
        makes_pointer = getattr(runner, "_should_create_latest_version_pointer", lambda _node: False)(runner.node)
        if makes_pointer and not job.bench.is_increment:
            why = InPlace("dbt makes the view of its latest version before the batches are applied", "build it again")
            self._run.obstacles.setdefault(runner.node.unique_id, why)
        if not (job.decide(len(batches)) and batches):
            # As under dbt, each batch then has a new session.
            with self._session.keeping_connection(None):
                return proceed()
        result = proceed()
        self._session.work_for(runner.node)
        if str(result.status) != "success":
            # As an error it has no results of batches, so `retry` builds all of them again.
            raise Refusal(A_BATCH_HAS_FAILED)
        applied = job.publish()
        if any(str(each.status) != "success" for each in applied):
            result = runner._initial_run_microbatch_model_result(runner.node)
            runner.merge_batch_results(result, applied)
            runner._update_result_with_unfinished_batches(result, batches)
        return result

    def with_live_names(self, sql: str) -> str:
        return job.bench.disguises.removed_from(sql) if (job := self.current) else sql

    def as_judged(self, sql: str) -> str:
        return job.router.as_judged(sql) if (job := self.current) else sql

    def send(self, sql: str, send: Send) -> Any:
        return job.router.send(sql, send) if (job := self.current) and not _IS_LOOKING_UP.get() else send(sql)

    def call(self, method: str, send: partial[Any]) -> Any:
        """One of the adapter's methods."""
        job, given = self.current, [*send.args, *send.keywords.values()]
        if is_look_up(method):
            found = self._look_up(send, given if method == "get_columns_in_relation" else [])
            return self._about_to_exist(send) if found is None and method == "get_relation" else found
        if job and job.router.apply and not job.bench.is_trying:
            if method == "rename_relation":
                return job.router.apply.renaming(self._session.stored(given[0]), self._session.stored(given[1]), send)
            if method == "drop_relation" and self._session.stored(given[0]) == job.bench.live:
                return job.router.apply.dropping_live(send)
        return send()

    def _look_up(self, send: partial[Any], given: Sequence[Any]) -> Any:
        """A unit test, or a macro, may ask for the columns of a table by its live name. It gets the new ones."""
        asked = self._session.stored(given[0]) if given and READ_AS.get() and hasattr(given[0], "render") else None
        nodes = self._gate.project.nodes
        for node_id, table in READ_AS.get().items() if asked else ():
            if asked == self._run.kept.names.live(nodes[node_id]):
                send = partial(send.func, self._session.relation(table))
        token = _IS_LOOKING_UP.set(True)
        try:
            return send()
        finally:
            _IS_LOOKING_UP.reset(token)

    def _about_to_exist(self, asking: partial[Any]) -> Any:
        """Answers `get_relation` for a model whose first build is staged. Under plain dbt, its table would exist."""
        given = dict(zip(("database", "schema", "identifier"), asking.args, strict=False)) | asking.keywords
        asked = tuple(str(given.get(part)) for part in ("schema", "identifier"))
        for node in map(self._gate.project.nodes.__getitem__, READ_AS.get()):
            if is_same_table(asked, live := self._run.kept.names.live(node)):
                return self._session.relation(live, "view" if node.materialized == "view" else "table")
        return None

    def early_result(self, node_id: str) -> Any:
        """dbt's result for a test that has run on new rows, or for a model that its group has built."""
        job = self.jobs.get(self._gate.plan.gated_model.get(node_id, ""))
        outcome = job.tests.outcomes.get(node_id) if job else None
        return outcome.result if outcome else self.groups.results.get(node_id)

    def warn_if_untested(self, node: Node) -> None:
        """Call it when a model without a job is about to be built in place."""
        could_be_held = node.id in self._gate.plan.gating_tests or max_row_loss(node) is not None
        if node.id in self._run.obstacles and could_be_held:
            self._gate.add_findings([built_in_place(node, self._run.obstacles[node.id])])

    def close(self) -> None:
        """Call it when the nodes have ended, since their builds may make up for saved rows."""
        if self._run.is_prepared:
            self._run.close(self._store(), lambda node_id: self._session.dbt_node(node_id).config)
