"""Turns what happens in a build into events for its caller, and into the run's report."""

from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import islice
from typing import Any

from msgspec.structs import replace

from gov_assets.checks.publishing import is_tested_first
from gov_assets.dbt.locate import Locator
from gov_assets.dbt.results import BUILT, NodeResult, contract_refusals
from gov_assets.gate.events import BuildEnded, BuildEvent, FindingsFound, NodeRan, NodeVerdict, TestsDue
from gov_assets.gate.gather import Gatherer
from gov_assets.gate.inspector import Inspector
from gov_assets.gate.judge import in_order
from gov_assets.gate.lifecycle import Life, Phase, State, cause_of
from gov_assets.gate.plan import RunOrder, gated_models
from gov_assets.lineage.result import Lineage
from gov_assets.model.finding import Finding, Identity, Report, Waived
from gov_assets.model.graph import Graph
from gov_assets.model.project import READABLE_KINDS, Node, TestSettings
from gov_assets.model.run import NodeSummary, RowCounts, RunReport, TestResult, TestStatus
from gov_assets.model.table import LiveTable

_TEST_STATUSES: dict[str, TestStatus] = {"pass": "pass", "success": "pass", "warn": "warn", "fail": "fail"}
_NEAREST = 10


class Reporter:
    """Call it with the gatherer's lock held. It sends nothing itself: the gate takes the events and sends them."""

    def __init__(self, gatherer: Gatherer, inspector: Inspector, allowed_tests: Mapping[str, str]) -> None:
        self.invocation_id = ""
        # The tests that may fail in this run, with the reason.
        self.allowed_tests = allowed_tests
        self.row_counts: dict[str, RowCounts] = {}
        self._gatherer = gatherer
        self._inspector = inspector
        self._graph, self._project = gatherer.graph, gatherer.project
        self._facts, self._judge = inspector.facts, inspector.judge
        self._locator = Locator(self._project, gatherer.setup.config_path, gatherer.setup.baseline_path)
        self._events: list[BuildEvent] = []
        self._told: set[tuple[Identity, str]] = set()
        self._with_verdict: set[str] = set()
        self._built: list[str] = []
        self._tests: list[TestResult] = []

    def take_events(self) -> list[BuildEvent]:
        events, self._events = self._events, []
        return events

    def located(self, findings: Iterable[Finding]) -> list[Finding]:
        return list(self._locator.locate(findings))

    def add_findings(self, findings: Iterable[Finding]) -> None:
        """Each finding is told once."""
        found = {(item.identity, item.severity): item for item in findings if not isinstance(item, Waived)}
        if new := [item for key, item in found.items() if key not in self._told]:
            self._told.update(found)
            self._events.append(FindingsFound(self._so_far(new)))

    def add_built(self, node_id: str) -> None:
        self._built += [node_id] if self._project.nodes[node_id].is_buildable else []

    def add_result(self, result: NodeResult, state: State) -> None:
        node, life = self._project.nodes[result.unique_id], state.of(result.unique_id)
        if node.test and life.phase is not Phase.HELD:
            self._add_test(node, result)
        elif node.is_buildable and life.is_live:
            self._add_table(node, result, state)
        elif node.is_buildable and (tests := self.error_tests_of(node.id, state)) and result.status != "skipped":
            has_live_batches = result.status == "partial success" or node.id in self.row_counts
            self._events += [] if has_live_batches else [TestsDue(tests, is_withdrawn=True)]

    def error_tests_of(self, node_id: str, state: State) -> tuple[str, ...]:
        """The node's data tests of severity error that this run has still to run."""
        tests = (test for test in self._shown_on(node_id) if test.kind == "test" and state.of(test.id).is_pending)
        return tuple(test.id for test in tests if test.test and test.test.severity == "error")

    def _add_table(self, node: Node, result: NodeResult, state: State) -> None:
        tests = (other for other in self._shown_on(node.id) if other.test and state.of(other.id).is_pending)
        # A test whose SQL is judged may still add a finding to the model's checks.
        is_settled = not any(map(self._gatherer.has_code, tests))
        self._with_verdict.update([node.id] if is_settled else [])
        read = self._inspector.new_tables.pop(node.id, None) or self._facts.tables.get(node.id)
        table = read if isinstance(read, LiveTable) else None
        rows = self.row_counts.get(node.id, RowCounts())
        self._events.append(
            NodeRan(
                rows_before=rows.before,
                row_count=rows.after,
                result=replace(result, status=result.status if result.status in BUILT else "success", message=None),
                invocation_id=self.invocation_id,
                column_lineage=self._column_lineage(node.id),
                verdict=self._verdict(node.id) if is_settled else None,
                columns=[(column.name, column.type) for column in table.columns] if table else None,
            )
        )

    def _add_test(self, node: Node, result: NodeResult) -> None:
        settings, status = node.test or TestSettings(), _TEST_STATUSES.get(result.status, "error")
        is_stored = settings.stores_failures and not self._judge.withholds_rows(node.id)
        # Values that Jinja has fetched, and may have written into the SQL, are data.
        shows_sql = status != "pass" and not any(each.fetched for each in self._shown_on(node.id))
        test = TestResult(
            id=node.id,
            name=node.name,
            status=status,
            nodes=tuple(sorted(node.parents, key=lambda parent: parent != settings.attached_to)),
            column=settings.column,
            failures=result.failures if node.kind == "test" else None,
            stored_failures=(node.relation_name or str(node.relation)) if is_stored else None,
            path=self._locator.shown(node.path),
            what_is_live=result.what_is_live,
            allowed_because=self.allowed_tests.get(node.id) if result.is_allowed_failure else None,
            unpublished=result.unpublished,
            live_failures=result.live_failures,
            fails_live_at_zero=result.fails_live_at_zero,
            line=self._locator.test_place(node)[1] if status != "pass" and node.kind == "test" else None,
            sql=result.compiled_code if shows_sql else None,
        )
        self._tests.append(test)
        self._inspector.tested.update(test.nodes if status == "pass" else ())
        self._events.append(NodeRan(result=result, invocation_id=self.invocation_id, test=test))
        self._events += [FindingsFound(self._so_far((), [test]))] if status != "pass" else []

    def end(self, plan: RunOrder, state: State, selected: Set[str], complete: bool) -> tuple[BuildEnded, Report]:
        report = self._locator.located(self._judge.report())
        run = self._run_report(report, plan, state, selected, complete)
        judged = {key for key in self._facts.scope if self._project.nodes[key].kind in READABLE_KINDS}
        verdicts = tuple(map(self._verdict, sorted(judged - self._with_verdict) if complete else ()))
        return BuildEnded(run, verdicts, frozenset((*self._project.nodes, *self._project.disabled))), report

    def _so_far(self, findings: Iterable[Finding], tests: Sequence[TestResult] = (), **more: Any) -> RunReport:
        """A report of these alone, with all that an alert needs to know of their nodes."""
        report = RunReport(
            project=self._project.name,
            target=self._facts.target or "",
            complete=False,
            findings=self._locator.locate(findings),
            tests=tuple(tests),
            **more,
        )
        troubled = (node_id for test in tests if test.status != "pass" for node_id in test.nodes)
        named = {*(item.node for item in report.findings), *report.failed, *report.overrides, *troubled}
        return replace(
            report, nodes={key: summary_of(self._graph, key) for key in sorted(named & self._project.nodes.keys())}
        )

    def _run_report(
        self, report: Report, plan: RunOrder, state: State, selected: Set[str], complete: bool
    ) -> RunReport:
        facts, lives = self._facts, state.lives
        tables = {key for key in selected if self._project.nodes[key].is_buildable}
        errors = {key: life.error for key, life in lives.items() if life.error is not None}
        # A contract that dbt refuses is a held model, told by its finding, unless that is waived.
        refused = {key: key for key, text in errors.items() if key in state.at_fault and any(contract_refusals(text))}
        held = {key: cause for key in tables if (cause := lives[key].cause) and not lives[key].is_live} | refused
        causes = self._causes_if_enforced(plan, tables) if facts.config.mode == "warn" else {}
        stale = {key for key, found in (facts.freshness or {}).items() if found.status in ("error", "unmeasured")}
        passed = stale | facts.failed_tests | {test.id for test in self._tests if test.allowed_because}
        run = self._so_far(
            (),
            self._tests,
            failed={key: text for key, text in errors.items() if key not in refused},
            overrides={key: reason for key, reason in facts.overrides.items() if key in passed},
        )
        return replace(
            run,
            complete=complete,
            findings=report.findings,
            waived=report.waived,
            evaluated=self._evaluated() if complete else {},
            built=tuple(self._built),
            row_counts={key: counts for key, counts in self.row_counts.items() if counts != RowCounts()},
            held=dict(sorted(held.items())),
            would_hold={key: cause for key in sorted(causes) if (cause := causes[key])},
            nodes={**self._so_far(report.findings).nodes, **run.nodes},
        )

    def _causes_if_enforced(self, plan: RunOrder, tables: Set[str]) -> dict[str, str | None]:
        """A model whose error test has failed would not have been published, and neither would its descendants."""
        project, enforcing = self._project, replace(self._facts.config, mode="enforce")
        failed = [test.id for test in self._tests if test.status in ("fail", "error")]
        gated = gated_models(self._graph, lambda _node: ()) if failed else {}
        rejected = {
            gated[test_id]: Life(Phase.HELD, test_id)
            for test_id in reversed(failed)
            if gated.get(test_id) in tables
            and is_tested_first(project.nodes[gated[test_id]], enforcing, project.adapter)
        }
        enforced = State(rejected, frozenset(self._judge.at_fault), has_trouble=True)
        return {key: cause_of(plan, enforced, key) or enforced.of(key).cause for key in tables}

    def _evaluated(self) -> dict[str, tuple[str, ...]]:
        nodes: dict[str, list[str]] = {}
        for node_id in sorted({*self._facts.scope, *self._facts.readers}):
            for check in sorted(self._judge.answered(node_id)):
                nodes.setdefault(check, []).append(node_id)
        return {check: tuple(node_ids) for check, node_ids in nodes.items()}

    def _shown_on(self, node_id: str) -> list[Node]:
        """The node, the ephemeral models in it and its tests."""
        nodes = self._project.nodes
        inlined = (nodes[key] for key in sorted(self._project.inlined_parents(node_id)) if nodes[key].is_ephemeral)
        children = map(nodes.__getitem__, self._project.children[node_id])
        tests = (child for child in children if child.test and child.test.attached_to in (None, node_id))
        return [nodes[node_id], *inlined, *tests]

    def _verdict(self, node_id: str) -> NodeVerdict:
        shown = self._shown_on(node_id)
        found = sorted((item for node in shown for item in self._judge.findings(node.id)), key=in_order)
        report = Report(
            findings=tuple(item for item in found if not isinstance(item, Waived)),
            waived=tuple(item for item in found if isinstance(item, Waived)),
            skipped=tuple(replace(entry, nodes=()) for entry in self._judge.skipped([node_id])),
        )
        return NodeVerdict(
            node=node_id,
            report=self._locator.located(report),
            answered=frozenset(self._judge.answered(node_id)),
            measurement=(self._facts.freshness or {}).get(node_id),
            declassified=tuple(
                (f"{node.label}.{column.name}", str(reason))
                for node in shown
                for column in node.columns
                if (reason := column.meta_value("declassified"))
            ),
        )

    def _column_lineage(self, node_id: str) -> dict[str, list[tuple[str, str]]]:
        """Through ephemeral models, to the nodes that are assets."""
        lineage = self._facts.lineage or Lineage({})

        def origins(node: str, path: str) -> set[tuple[str, str]]:
            found = set()
            for ref in lineage.inputs(node).get(path, ()):
                found |= origins(*ref) if self._project.nodes[ref.node].is_ephemeral else {(ref.node, ref.path)}
            return found

        return {path: sorted(origins(node_id, path)) for path in lineage.inputs(node_id)}


def summary_of(graph: Graph, node_id: str) -> NodeSummary:
    project = graph.project
    node = project.nodes[node_id]
    group = project.group_of(node)
    below = graph.below([node_id]) - {node_id}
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
