"""A gate over a project in memory, with a stand-in for dbt that runs each node on a thread of its own."""

import dataclasses
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
from msgspec.structs import replace

from gov_assets.dbt.results import NodeResult
from gov_assets.gate.gate import Gate
from gov_assets.gate.gather import Gatherer
from gov_assets.gate.lifecycle import Go, Phase, Wait
from gov_assets.gate.plan import gated_models
from gov_assets.gate.request import Request
from gov_assets.model.config import Config
from gov_assets.model.project import Rendered
from gov_assets.model.table import Measurement
from gov_assets.workspace.workspace import Setup
from tests.support.judging import ALLOW

PATIENCE = 30


class Build:
    """The gate learns a node's SQL only when its turn has come, as it does inside dbt.

    With `publishes`, a model goes live after its tests. With a `seed`, the threads pause at random.
    """

    def __init__(
        self,
        project,
        select=None,
        config=ALLOW,
        failing=(),
        stale=(),
        failed_before=(),
        publishes=False,
        seed=None,
        **setup,
    ):
        self._sql = {node.id: node.compiled_sql for node in project.nodes.values()}
        self._ids = {node.name: node.id for node in project.nodes.values()}
        self._names = {node_id: name for name, node_id in self._ids.items()}
        self._failing, self._stale, self._seed = failing, stale, seed
        parsed = {node.id: replace(node, compiled_sql=None) for node in project.nodes.values()}
        chosen = [project.nodes[self._ids[name]] for name in select] if select is not None else project.nodes.values()
        request = Request(
            models=frozenset(node.id for node in chosen if node.is_buildable),
            tests=frozenset(node.id for node in chosen if node.test),
            freshness={},
            failed_tests=frozenset(self._ids[name] for name in failed_before),
        )
        self.events, self.order, self.measured, self._early = [], [], [], {}
        setup = Setup(msgspec.convert(config, Config), target="dev", **setup)
        gatherer, selected = Gatherer(dataclasses.replace(project, nodes=parsed), setup, self), request.work(project)
        gated = gated_models(gatherer.graph, lambda _node: ()) if publishes else {}
        gated = {test: model for test, model in gated.items() if {test, model} <= selected}
        self._publishes, self._ended = publishes, {node_id: threading.Event() for node_id in selected}
        self.gate = Gate(gatherer, request, selected, self.measure, self.events.append, gated)
        self.gate.open()
        self.gate.begin()
        with ThreadPoolExecutor(len(selected) or 1) as threads:
            list(threads.map(self._run, sorted(selected)))
        self.run, self.report = self.gate.close(complete=True)
        self.built = {self._names[node_id] for node_id in self.run.built}
        self.held = {self._names[node_id]: self._names[cause] for node_id, cause in self.run.held.items()}

    def render(self, nodes):
        return [(node.id, Rendered(sql=self._sql[node.id])) for node in nodes]

    def measure(self, sources):
        self.measured += [source.name for source in sources]
        return {
            source.id: Measurement("error" if source.name in self._stale else "pass", 9e9, "2020") for source in sources
        }

    def _run(self, node_id):
        try:
            for earlier in self._queued_before(node_id) & self._ended.keys():
                assert self._ended[earlier].wait(PATIENCE), "dbt's queue is stuck"
            self.gate.finished(NodeResult(node_id, self._early.get(node_id) or self._status(node_id)))
        finally:
            self._ended[node_id].set()

    def _queued_before(self, node_id):
        project, plan = self.gate.project, self.gate.plan
        node = project.nodes[node_id]
        above = project.with_ancestors(node.parents)
        tests = () if node.test else (test.id for test in project.of_kind("test") if above.issuperset(test.parents))
        read_by_tests = (other for other, models in plan.waiting_models.items() if node_id in models)
        return {*above, *tests, *project.with_ancestors(read_by_tests)}

    def _status(self, node_id):
        gate, name = self.gate, self._names[node_id]
        if not self._enters(node_id, Phase.COMPILING):
            return "error"
        gate.learn(node_id, Rendered(sql=self._sql[node_id]))
        if not self._enters(node_id, Phase.WRITING):
            return "error"
        self.order.append(name)
        if gate.project.nodes[node_id].test:
            return "fail" if name in self._failing else "pass"
        if name in self._failing or (self._publishes and not self._passes_audit(node_id)):
            return "error"
        gate.check_table(node_id)
        if self._publishes and not self._enters(node_id, Phase.PUBLISHED, may_wait=False):
            return "error"
        gate.went_live(node_id)
        return "success" if self._enters(node_id, Phase.WAITING, may_wait=False) else "error"

    def _passes_audit(self, node_id):
        if not self._enters(node_id, Phase.AUDITING, may_wait=False):
            return False
        for test in self.gate.plan.gating_tests.get(node_id, ()):
            self._early[test] = self._status(test)
            if self._early[test] != "pass":
                self.gate.reject(node_id, test)
        return True

    def _enters(self, node_id, phase, may_wait=True):
        if self._seed is not None:
            time.sleep(random.Random(f"{self._seed} {node_id} {phase}").choice([0, 0, 0.0002, 0.001]))
        while isinstance(answer := self.gate.ask(node_id, phase, may_wait), Wait):
            assert self.gate.wait_for(answer.nodes, PATIENCE), "every node waits for another"
        return isinstance(answer, Go)
