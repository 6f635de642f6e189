"""A gate over a project in memory, with a stand-in for dbt that builds whatever the gate lets through."""

import dataclasses

import msgspec
from msgspec.structs import replace

from gov_assets.dbt.results import NodeResult
from gov_assets.gate.gate import Gate
from gov_assets.gate.gather import Gatherer, Setup
from gov_assets.gate.plan import Hold, Wait
from gov_assets.gate.request import Request
from gov_assets.model.config import Config
from gov_assets.model.project import Rendered
from gov_assets.model.table import Measurement
from tests.support.judging import ALLOW


class Build:
    """The gate learns a node's SQL only when its turn has come, as it does inside dbt."""

    def __init__(self, project, select=None, config=ALLOW, failing=(), stale=(), failed_before=(), **setup):
        self._sql = {node.id: node.compiled_sql for node in project.nodes.values()}
        self._ids = {node.name: node.id for node in project.nodes.values()}
        self._names = {node_id: name for name, node_id in self._ids.items()}
        self._failing, self._stale = failing, stale
        parsed = {node.id: replace(node, compiled_sql=None) for node in project.nodes.values()}
        chosen = [project.nodes[self._ids[name]] for name in select] if select is not None else project.nodes.values()
        request = Request(
            models=frozenset(node.id for node in chosen if node.is_buildable),
            tests=frozenset(node.id for node in chosen if node.test),
            freshness={},
            failed_tests=frozenset(self._ids[name] for name in failed_before),
        )
        self.news, self.order, self.measured = [], [], []
        gatherer = Gatherer(
            dataclasses.replace(project, nodes=parsed),
            Setup(msgspec.convert(config, Config), target="dev", **setup),
            self,
        )
        self.gate = Gate(gatherer, request, request.work(project), self.news.append)
        self.gate.open()
        self.gate.begin()
        while self.gate.progress.pending:
            assert any(map(self._try, sorted(self.gate.progress.pending))), "every node waits for another"
        self.run, self.report = self.gate.close(complete=True)
        self.built = {self._names[node_id] for node_id in self.run.built}
        self.held = {self._names[node_id]: self._names[cause] for node_id, cause in self.run.held.items()}

    def render(self, nodes, may_query):
        return {node.id: Rendered(sql=self._sql[node.id]) for node in nodes}

    def measure(self, sources):
        self.measured += [source.name for source in sources]
        return {
            source.id: Measurement("error" if source.name in self._stale else "pass", 9e9, "2020") for source in sources
        }

    def _try(self, node_id):
        gate, nodes = self.gate, self.gate.project.nodes
        above = gate.project.with_ancestors(nodes[node_id].parents)
        tests = (
            () if nodes[node_id].test else (t.id for t in gate.project.of_kind("test") if above.issuperset(t.parents))
        )
        if gate.progress.pending & {*above, *tests}:
            return False
        decision = gate.decide(node_id)
        if not isinstance(decision, Hold | Wait):
            gate.learn(node_id, Rendered(sql=self._sql[node_id]), is_final=True)
            decision = gate.decide(node_id)
        if isinstance(decision, Wait):
            return False
        fails, is_test = self._names[node_id] in self._failing, nodes[node_id].test is not None
        status = ("fail" if fails else "pass") if is_test else "error" if fails else "success"
        if not isinstance(decision, Hold):
            self.order.append(self._names[node_id])
        if status == "success" and not isinstance(decision, Hold):
            gate.verify(node_id)
            gate.mark_built(node_id)
        gate.finished(NodeResult(node_id, "error" if isinstance(decision, Hold) else status))
        return True
