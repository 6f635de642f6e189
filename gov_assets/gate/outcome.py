"""What a governed build has done and found so far."""

from collections.abc import Set
from dataclasses import dataclass, field
from itertools import islice

from gov_assets.checks.facts import Facts
from gov_assets.dbt.locate import Locator
from gov_assets.dbt.results import NodeResult
from gov_assets.model import finding
from gov_assets.model.finding import Report
from gov_assets.model.project import Node, Project, TestSettings
from gov_assets.model.run import NodeSummary, RunReport, TestResult, TestStatus

_TEST_STATUSES: dict[str, TestStatus] = {"pass": "pass", "success": "pass", "warn": "warn", "fail": "fail"}
_NEAREST = 10


@dataclass
class Outcome:
    project: Project
    target: str
    facts: Facts
    report: Report = field(default_factory=Report)
    # Nodes whose SQL, or an ancestor's, was never known.
    unjudged: Set[str] = frozenset()
    built: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    held: dict[str, str] = field(default_factory=dict)
    tests: dict[str, TestResult] = field(default_factory=dict)
    complete: bool = False
    _refused: set[str] = field(default_factory=set)

    def judged(self, project: Project, facts: Facts, report: Report, unjudged: Set[str]) -> None:
        self.project, self.facts, self.report, self.unjudged = project, facts, report, unjudged

    def refused(self, node_id: str, message: str) -> None:
        """dbt does not build against its contract, whatever a waiver says."""
        self.failed[node_id] = message
        self._refused.add(node_id)

    def tested(self, test: Node, result: NodeResult) -> None:
        settings = test.test or TestSettings()
        self.tests[test.id] = TestResult(
            id=test.id,
            name=test.name,
            status=_TEST_STATUSES.get(result.status, "error"),
            nodes=tuple(sorted(test.parents, key=lambda parent: parent != settings.attached_to)),
            column=settings.column,
            failures=result.failures if test.kind == "test" else None,
            stored_failures=(test.relation_name or str(test.relation)) if settings.stores_failures else None,
            path=Locator(self.project).shown(test.path),
        )

    def evaluated(self) -> dict[str, set[str]]:
        """By check, the nodes that got a full answer. No other may be shown as passed."""
        scope, nodes = {*self.facts.scope, *self.facts.readers}, self.project.nodes
        with_sql = scope - self.unjudged
        # An enforced contract's types are compared when dbt builds it, or by a dry run.
        unbuilt = {*self.held, *self.failed} - self.facts.shapes.keys()
        return {
            finding.AUTHORIZATION: {key for key in scope if key in with_sql or nodes[key].compiled_sql is not None},
            finding.CONTRACT_DRIFT: {key for key in with_sql if not (key in unbuilt and nodes[key].contracted)},
            finding.POLICY_TAG_PARITY: with_sql,
            finding.SOURCE_FRESHNESS: set(self.facts.freshness or ()),
            finding.GOVERNANCE: with_sql,
            finding.DBT_TEST: {key for test in self.tests.values() if test.status == "pass" for key in test.nodes},
        }

    def run_report(self) -> RunReport:
        at_fault = {item.node for item in self.report.errors}
        # A refusal is a held model, told by its finding, unless that is waived.
        refused = self._refused & at_fault
        failed = {node_id: message for node_id, message in self.failed.items() if node_id not in refused}
        measured = self.facts.freshness or {}
        stale = {key for key, measurement in measured.items() if measurement.status in ("error", "unmeasured")}
        overrides = {key: reason for key, reason in self.facts.overrides.items() if key in stale}
        troubled = [test for test in self.tests.values() if test.status != "pass"]
        named = {*(item.node for item in self.report.findings), *failed, *(key for t in troubled for key in t.nodes)}
        evaluated = self.evaluated() if self.complete else {}
        return RunReport(
            project=self.project.name,
            target=self.target,
            complete=self.complete,
            findings=self.report.findings,
            waived=self.report.waived,
            evaluated={check: tuple(sorted(node_ids)) for check, node_ids in evaluated.items()},
            tests=tuple(self.tests.values()),
            built=tuple(self.built),
            failed=failed,
            held=dict(sorted((self.held | {node_id: node_id for node_id in refused}).items())),
            overrides=overrides,
            nodes={key: self._summary(key) for key in sorted(named | overrides.keys()) if key in self.project.nodes},
        )

    def _summary(self, node_id: str) -> NodeSummary:
        project = self.project
        node = project.nodes[node_id]
        group = project.groups.get(node.group or str(node.meta.get("group", "")))
        below = project.with_descendants([node_id]) - {node_id}
        shown = {key for key in below if project.nodes[key].is_buildable or project.nodes[key].kind == "exposure"}
        nearest = sorted(shown, key=lambda key: (node_id not in project.nodes[key].parents, key))
        return NodeSummary(
            label=node.label,
            group=group.name if group else node.group,
            owner_name=group.owner_name if group else None,
            owner_emails=group.owner_emails if group else (),
            tags=node.tags,
            downstream=tuple(map(project.label, islice(nearest, _NEAREST))),
            downstream_count=len(shown),
        )
