"""The gate of one build. An engine tells it what dbt is about to do, and asks whether dbt may.

The gate feeds events to `lifecycle.step`, and carries out the actions that come back. Only `step` runs under its lock.
"""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager

from msgspec.structs import replace

from gov_assets.checks.authorization.derived import has_guarded_values
from gov_assets.checks.contract import drift
from gov_assets.checks.exemptions import tolerating
from gov_assets.checks.policy_tags.blind_spots import may_hold_tags
from gov_assets.dbt.results import BUILT, NodeResult, contract_refusals
from gov_assets.gate import lifecycle
from gov_assets.gate.events import BuildEvent, TestsDue
from gov_assets.gate.freshness import Measure
from gov_assets.gate.gather import Gatherer
from gov_assets.gate.inspector import Inspector, failing_closed
from gov_assets.gate.lifecycle import Action, Answer, Asks, Checked, Event, Inspect, Phase
from gov_assets.gate.lost_views import LostViews
from gov_assets.gate.plan import RunOrder
from gov_assets.gate.reporter import Reporter
from gov_assets.gate.request import Request
from gov_assets.model.config import Waiver
from gov_assets.model.finding import Finding, Report, Waived
from gov_assets.model.project import Relation, Rendered
from gov_assets.model.readers import DependentView
from gov_assets.model.run import RowCounts, RunReport
from gov_assets.model.tags import tagged_paths
from gov_assets.report.failures import without_values
from gov_assets.warehouses.kinds import kind_of


class Gate:
    """Any thread may call it. In order: `open`, `begin`, the calls about nodes, `close`."""

    def __init__(
        self,
        gatherer: Gatherer,
        request: Request,
        selected: Set[str],
        measure: Measure,
        tell: Callable[[BuildEvent], None],
        gated_model: Mapping[str, str] = {},
        groups: Mapping[str, Sequence[str]] = {},
    ) -> None:
        """`gated_model` has, for each test that the engine runs before it publishes a model, that model."""
        self.project, self.graph = gatherer.project, gatherer.graph
        self.selected = frozenset(selected & self.project.nodes.keys())
        self.plan = RunOrder(self.graph, gated_model, groups)
        self.state = lifecycle.start(self.selected)
        self._gatherer = gatherer
        self._inspector = Inspector(gatherer, request, self.selected, measure)
        self.reporter = Reporter(gatherer, self._inspector, request.allowed_tests(self.project))
        self._lost_views = LostViews(self.project)
        self._tell = tell
        self._stepping = threading.Condition()

    @property
    def scope(self) -> Set[str]:
        """The nodes that this build judges: the selected ones, and all that they read."""
        return self._inspector.scope

    def _step(self, event: Event) -> Sequence[Action]:
        with self._stepping:
            self.state, actions = lifecycle.step(self.plan, self.state, event)
            self._stepping.notify_all()
        return actions

    @contextlib.contextmanager
    def _inspecting(self) -> Iterator[Inspector]:
        """Afterwards the lifecycle learns what is at fault, and the caller hears of the new findings."""
        with self._gatherer.lock:
            yield self._inspector
            events, findings = self._inspector.take_results()
            self.reporter.add_findings(findings)
            to_tell = self.reporter.take_events()
        for event in events:
            self._step(event)
        for each in to_tell:
            self._tell(each)

    def failing_closed(self, node_id: str) -> AbstractContextManager[None]:
        """Swallows an error of the gate's own code, and holds the node for it."""
        return failing_closed(node_id, self._step)

    def open(self) -> None:
        with self._inspecting() as inspector:
            inspector.check_manifest()

    def begin(self) -> None:
        """Call it when the project's start hooks have run."""
        with self._inspecting() as inspector:
            inspector.check_surroundings()

    def learn(self, node_id: str, rendered: Rendered) -> None:
        """Takes SQL that dbt has rendered for the node, or is about to send. It is judged at the next `ask`."""
        with self._gatherer.lock:
            self._gatherer.take_as_rendered(node_id)
            self._gatherer.learn(node_id, rendered)

    def dry_run_as(self, node_id: str, sql: str) -> None:
        """The node reads new rows that are not live yet, so only this SQL tells its columns."""
        self._gatherer.sql_to_dry_run[node_id] = sql

    def expect_full_refresh(self, node_id: str) -> None:
        with self._gatherer.lock:
            self._gatherer.full_refreshes.add(node_id)
            self._gatherer.changed.add(node_id)

    def ask(self, node_id: str, phase: Phase = Phase.WAITING, may_wait: bool = True) -> Answer:
        """Whether the node may enter the phase. Without a phase: whether it may go on."""
        (action,) = self._step(Asks(node_id, phase, may_wait))
        while isinstance(action, Inspect):
            is_complete = False
            with self.failing_closed(node_id), self._inspecting() as inspector:
                is_complete = inspector.check(node_id, phase, self.state)
            (action,) = self._step(Checked(action.asked, is_complete))
        assert isinstance(action, Answer)
        return action

    def wait_for(self, node_ids: Set[str], seconds: float) -> bool:
        with self._stepping:
            return self._stepping.wait_for(lambda: not self.state.pending(node_ids), seconds)

    def spare_held_views(self, node_id: str) -> Answer:
        """Call it before a node is built in place, where dbt drops the views on the table that it replaces."""
        node, warehouse, kind = self.project.nodes[node_id], self._gatherer.warehouse, kind_of(self.project.adapter)
        if warehouse and kind.drops_views_with_table and kind.replaces(node, node_id in self._gatherer.full_refreshes):
            with self.failing_closed(node_id):
                self.losing_views(node_id, warehouse.dependent_views(node))
        return self.ask(node_id, may_wait=False)

    def expect_untested_rows(self, node_id: str, but: Set[str] = frozenset()) -> None:
        """Call it before a node's rows go live ahead of its tests. If those never finish, later runs are held."""
        if tests := tuple(key for key in self.reporter.error_tests_of(node_id, self.state) if key not in but):
            self._tell(TestsDue(tests))

    def losing_views(self, node_id: str, views: Sequence[DependentView]) -> None:
        """Holds the node if its rebuild drops a held view. Warns of each dropped view that is no model."""
        if not views:
            return
        selected = self._lost_views.node_ids(views) & self.selected
        # Their own turn would come too late.
        with self._inspecting() as inspector:
            inspector.catch_up(self.graph.above(selected) - self.graph.above([node_id]))
        if not self.is_held(node_id):
            held = {view_id for view_id in selected if self.is_held(view_id)}
            self.add_findings(self._lost_views.findings(self.project.nodes[node_id], views, held))

    def check_table(self, node_id: str, lacks_tags: bool = False) -> None:
        """Reads the new table through the calling thread's connection. It is judged at the next `ask`."""
        with self.failing_closed(node_id), self._inspecting() as inspector:
            inspector.check_table(node_id, lacks_tags)

    def check_candidate(self, node_id: str, candidate: Relation, with_protections: bool = False) -> None:
        """The same for a new table that stands under another name."""
        with self.failing_closed(node_id), self._inspecting() as inspector:
            inspector.check_candidate(node_id, candidate, with_protections)

    def went_live(self, node_id: str) -> None:
        """Readers see the node's new rows, whatever dbt's result for it will be."""
        self._step(lifecycle.WentLive(node_id))
        with self._inspecting() as inspector:
            if node_id in inspector.unbuilt:
                inspector.unbuilt.remove(node_id)
                self.reporter.add_built(node_id)
                inspector.judge_nodes([node_id])

    def note_rows(self, node_id: str, before: int | None, after: int | None) -> None:
        """How many rows its table had, and has now."""
        with self._gatherer.lock:
            self.reporter.row_counts[node_id] = RowCounts(before, after)

    def tolerance_of(self, test_id: str, status: str, failures: int | None) -> tuple[Waiver, Finding] | None:
        """The waiver under which this failure counts as a warning, and the finding that records its use."""
        return tolerating(self.project, self._inspector.facts, test_id, failures or 0) if status == "fail" else None

    def rolled_back(self, node_id: str) -> None:
        """The table that `check_table` has read is gone, so the facts about it no longer hold."""
        with self._gatherer.lock:
            self._gatherer.forget_table(node_id)

    def reject(self, node_id: str, cause: str) -> None:
        self._step(lifecycle.Rejected(node_id, cause))

    def fail(self, node_id: str, error: str) -> None:
        """For what the run has not selected, such as a project hook."""
        self._step(lifecycle.Broke(node_id, self.without_values(node_id, error)))

    def stop(self) -> None:
        """No further node starts."""
        self._step(lifecycle.Stopped())

    def hold_unstarted(self, cause: str) -> None:
        """For `--fail-fast`. The models that dbt has not reached are not at fault themselves."""
        for node_id in self.state.pending(self.selected):
            if self.project.nodes[node_id].is_buildable and self.state.of(node_id).phase is Phase.WAITING:
                self.reject(node_id, cause)

    def add_findings(self, findings: Iterable[Finding]) -> None:
        with self._inspecting() as inspector:
            inspector.add_findings(findings)

    def is_held(self, node_id: str) -> bool:
        """By what is known now."""
        state = self.state
        life = state.of(node_id)
        is_open = node_id in self.project.nodes and (life.is_pending or node_id not in self.selected)
        return bool(life.cause or (is_open and lifecycle.cause_of(self.plan, state, node_id)))

    def cause_of(self, node_id: str) -> str:
        """The fault that keeps it from being published, which may be the node itself."""
        return self.state.of(node_id).cause or lifecycle.cause_of(self.plan, self.state, node_id) or node_id

    def errors_of(self, node_id: str) -> list[Finding]:
        with self._gatherer.lock:
            findings = self._inspector.judge.findings(node_id)
            return self.reporter.located(i for i in findings if i.severity == "error" and not isinstance(i, Waived))

    def selected_columns(self, node_id: str) -> set[str] | None:
        """The columns that the node's SQL selects, in lower case. None if some are not known, as with `select *`."""
        with self._gatherer.lock:
            shape = self._gatherer.lineage.shape(node_id)
        return {field.name.lower() for field in shape} if shape else None

    def tagged_columns(self, node_id: str) -> set[str]:
        return tagged_paths(self.project.nodes[node_id], self._inspector.facts.config.policy_tags.from_meta)

    def holds_tagged_values(self, node_id: str) -> bool:
        with self._gatherer.lock:
            return may_hold_tags(self.project, self._inspector.facts, node_id)

    def without_values(self, node_id: str, error: str) -> str:
        """A database's error can quote a value, which must not be stored if it may be tagged or closed."""
        if (harmless := without_values(error)) == error or node_id not in self.project.nodes:
            return error
        with self._gatherer.lock:
            read = self.graph.above([node_id, *self._gatherer.lineage.of(node_id).reads])
            nodes, config = self.project.nodes, self._inspector.facts.config
            is_guarded = any(has_guarded_values(self.project, config, nodes[key]) for key in read)
            return harmless if is_guarded or may_hold_tags(self.project, self._inspector.facts, node_id) else error

    def withholds_rows(self, test_id: str) -> bool:
        with self._gatherer.lock:
            return self._inspector.judge.withholds_rows(test_id)

    def withholds_sample(self, test_id: str, sql: str) -> bool:
        """Whether to keep a query's rows from a package that samples failing rows. A count is never kept back."""
        with self._gatherer.lock:
            holds_values = self._gatherer.lineage.of(test_id).samples.get(sql)
            return bool(holds_values) and self._inspector.judge.withholds_rows(test_id)

    def finished(self, result: NodeResult) -> None:
        """Takes dbt's result. A second result for the same node is ignored."""
        node_id, life = result.unique_id, self.state.of(result.unique_id)
        if not life.is_pending:
            return
        result = replace(result, message=result.message and self.without_values(node_id, result.message))
        node, succeeded = self.project.nodes[node_id], result.status in BUILT or result.status == "pass"
        if succeeded and not node.test:
            self.went_live(node_id)
        message = result.message or ("" if result.status == "skipped" else f"dbt reported '{result.status}'.")
        if not self._step(lifecycle.Ended(node_id, succeeded, result.status == "skipped", message)):
            return
        with self._inspecting() as inspector:
            if not node.test and self.state.of(node_id).phase is Phase.FAILED:
                inspector.add_findings(drift.refusal(node, *row) for row in contract_refusals(message))
            self.reporter.add_result(result, self.state)

    def close(self, complete: bool) -> tuple[RunReport, Report]:
        """`complete` is False if dbt broke off."""
        if complete:
            if not self._inspector.has_begun:
                self.begin()
            for node_id in sorted(self.state.pending(self.selected)):
                self.finished(NodeResult(node_id, "skipped"))
            with self._inspecting() as inspector:
                inspector.check_unrun()
            self._step(lifecycle.Closed())
            with self._inspecting() as inspector:
                inspector.check_old_tables()
        with self._gatherer.lock:
            ended, report = self.reporter.end(self.plan, self.state, self.selected, complete)
            self._gatherer.save_cache()
        self._tell(ended)
        return ended.report, report
