"""A governed build: judge what can be known, build the rest, verify, and again until nothing is left."""

from collections.abc import Callable, Generator, Set

from gov_assets.checks.contract import drift as contract
from gov_assets.checks.facts import Facts
from gov_assets.dbt.introspection import data_dependent
from gov_assets.dbt.results import NodeResult, contract_refusals
from gov_assets.gate import freshness
from gov_assets.gate.evidence import Evidence, upstream
from gov_assets.gate.holding import Readers, blocked_by, strictly_below
from gov_assets.gate.judge import judge, located
from gov_assets.gate.live import LiveTables, drifted_increments
from gov_assets.gate.outcome import Outcome
from gov_assets.gate.request import Request
from gov_assets.gate.stage import BUILT, Stage
from gov_assets.gate.workspace import Workspace
from gov_assets.lineage.result import Lineage
from gov_assets.model.finding import Finding, Identity
from gov_assets.model.project import Project
from gov_assets.model.table import LiveTable


class GovernedBuild:
    """`outcome` holds what is known so far, also when `run` is interrupted."""

    def __init__(self, workspace: Workspace, request: Request, log: Callable[[str], None]) -> None:
        self._workspace = workspace
        self._log = log
        self._evidence = Evidence(workspace, workspace.parse())
        self._request = request = request.without(self.project.disabled.keys())
        self._evidence.read_dropped_tags()
        self._live = LiveTables(workspace)
        self._work = request.work(self.project)
        self._pending = set(self._work)
        self._scope = self.project.with_ancestors({*self._work, *request.checked})
        self._overrides = request.overrides(self.project)
        self._freshness = dict(request.freshness)
        self._lineage = Lineage({})
        self._data_dependent = data_dependent(self.project)
        # Findings that cannot be made again from the facts: dbt's refusals, and those that held something.
        self._remembered: dict[Identity, Finding] = {}
        self._causes: dict[str, str] = {}
        self._drifted = drifted_increments(workspace, self.project, self._work)
        self.outcome = Outcome(self.project, workspace.target.name, Facts(frozenset()))
        self.invocation_id = ""

    @property
    def project(self) -> Project:
        return self._evidence.project

    def run(self) -> Generator[NodeResult]:
        """Yields each node that is built and each test that ran."""
        while ready := self._ready():
            stage = Stage(self._workspace, self.project, ready, self._log)
            self._log(f"Building {sum(self.project.nodes[node_id].is_buildable for node_id in stage.nodes)} nodes.")
            skipped = []
            for result in stage.results():
                self.invocation_id = stage.invocation_id
                if result.status == "skipped":
                    skipped.append(result.unique_id)
                elif self._record(result):
                    yield result
            self._evidence.set_sql(stage.sql)
            self._hold()
            for node_id in self._pending.intersection(skipped):
                self._pending.remove(node_id)
                if self.project.nodes[node_id].is_buildable:
                    self.outcome.failed[node_id] = "dbt skipped it."
        self.outcome.complete = True

    def _ready(self) -> set[str]:
        """Judges, holds, and returns what can be built now. Holding changes what can be known, so it repeats."""
        while True:
            before = len(self._pending)
            waiting = self._judge()
            self._hold()
            readers = Readers(self.project, self._lineage)
            # dbt does not order a hidden read, so its reader waits too, unless such reads form a cycle.
            ready = self._pending - readers.below(waiting | readers.hidden_of(self._pending))
            ready = ready or self._pending - self.project.with_descendants(waiting)
            if len(self._pending) == before:
                return ready

    def _judge(self) -> set[str]:
        """Returns the nodes that can only be judged once their parents are built."""
        while True:
            waiting = self._gather()
            self._lineage = self._evidence.lineage(self._scope, self._live.tables)
            wider = upstream(self.project, self._lineage, self._scope)
            if wider == self._scope:
                break
            self._scope = wider
        project = self.project
        building = upstream(project, self._lineage, self._request.models) | self._request.checked
        if unmeasured := freshness.with_thresholds(project, building) - self._freshness.keys():
            self._freshness |= freshness.measure(self._workspace, project, unmeasured, self._log)
        unjudged = project.with_descendants(node.id for node in self._evidence.lacks_sql(self._scope))
        facts = self._facts()
        report = judge(project, facts, baseline=self._workspace.baseline, unjudged=unjudged)
        self.outcome.judged(project, facts, located(report, project, self._workspace), unjudged)
        return waiting

    def _gather(self) -> set[str]:
        project, evidence = self.project, self._evidence
        unbuilt = {node_id for node_id in self._pending if project.nodes[node_id].test is None}
        dry_runs = {node_id for node_id in self._request.models if contract.needs_dry_run(project.nodes[node_id])}
        dependent = self._data_dependent & self._scope
        waiting = (dependent | (dry_runs if self._workspace.warehouse else set())) & strictly_below(project, unbuilt)
        waiting |= {key for key in strictly_below(project, self._drifted & unbuilt) if not project.nodes[key].test}
        # Below a fault, the data that such SQL depends on is not what it will be built from.
        unknowable = {node_id for node_id in dependent if self._causes.get(node_id, node_id) != node_id}
        evidence.compile(self._scope - (waiting & dependent) - unknowable)
        for node_id, message in evidence.compiler.failures.items():
            self.outcome.failed.setdefault(node_id, message)
        for node_id in (dry_runs & self._pending) - waiting:
            evidence.dry_run(node_id)
        for node_id in self._request.checked - self._work - waiting:
            if contract.is_promised(project.nodes[node_id]):
                evidence.dry_run(node_id)
        # A table that is about to be rebuilt is not read: the rebuild is its cure.
        self._live.read(self.project, self._scope - self._work)
        self._live.read(self.project, self.outcome.built)
        self._live.read(self.project, self._work - self._pending, may_be_missing=True)
        return waiting

    def _facts(self) -> Facts:
        project = self.project
        exposures = {node.id for node in project.of_kind("exposure") if not self._work.isdisjoint(node.parents)}
        hooks = {node.id for node in project.of_kind("operation")}
        remembered = self._request.failed_tests & project.nodes.keys() if self._request.models else set()
        # A dry run only has to succeed for a model that is still to be built on its word.
        shapes = self._evidence.shapes.items()
        return Facts(
            self._scope | hooks,
            self._workspace.config,
            target=self._workspace.target.name,
            lineage=self._lineage,
            tables=self._live.tables,
            shapes={key: shape for key, shape in shapes if key in self._work or isinstance(shape, LiveTable)},
            state=self._evidence.state,
            readers=exposures,
            freshness=self._freshness,
            overrides=self._overrides,
            failed_tests=remembered - self._work,
            events=[*self._live.repairs, *self._remembered.values()],
        )

    def _hold(self) -> None:
        project, outcome = self.project, self.outcome
        faults = {node_id: node_id for node_id in (*outcome.failed, *(item.node for item in outcome.report.errors))}
        faults = {node_id: cause for node_id, cause in faults.items() if node_id in project.nodes}
        for test in outcome.tests.values():
            if test.status in ("fail", "error"):
                faults = dict.fromkeys(blocked_by(project.nodes[test.id], project), test.id) | faults
        # dbt runs a project's hooks with whatever it builds.
        for hook in [node_id for node_id in faults if project.nodes[node_id].kind == "operation"]:
            faults = dict.fromkeys(self._pending, hook) | faults
        self._causes = Readers(project, self._lineage).causes(faults)
        held = self._pending & self._causes.keys()
        self._pending -= held
        holders = {self._causes[node_id] for node_id in held}
        self._remembered |= {item.identity: item for item in outcome.report.errors if item.node in holders}
        outcome.held |= {key: self._causes[key] for key in held & self._request.models if key not in outcome.failed}

    def _record(self, result: NodeResult) -> bool:
        """Returns whether it is news for Dagster."""
        node_id, outcome = result.unique_id, self.outcome
        node = self.project.nodes.get(node_id)
        if node_id not in self._pending:
            if node is None or node.is_buildable:
                outcome.failed[node_id] = "dbt built it unjudged: the project changed during the run."
            elif result.status == "error":
                outcome.failed[node_id] = result.message or ""
            return False
        self._pending.remove(node_id)
        node = self.project.nodes[node_id]
        if node.test:
            outcome.tested(node, result)
        elif result.status in BUILT and node.is_buildable:
            outcome.built.append(node_id)
        elif refusals := [contract.refusal(node, *row) for row in contract_refusals(result.message or "")]:
            self._remembered |= {item.identity: item for item in refusals}
            outcome.refused(node_id, result.message or "")
        elif result.status not in BUILT:
            outcome.failed[node_id] = result.message or f"dbt reported '{result.status}'."
        return node.test is not None or (node.is_buildable and result.status in BUILT)


def measured_sources(project: Project, request: Request) -> Set[str]:
    """The sources that the freshness op measures: those above what is built, and those whose check is selected."""
    return freshness.with_thresholds(project, project.with_ancestors(request.models) | request.checked)
