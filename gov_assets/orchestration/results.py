"""What a governed build tells, as Dagster's events."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dagster import (
    AssetCheckKey,
    AssetCheckResult,
    AssetObservation,
    Failure,
    MetadataValue,
    OpExecutionContext,
    TableColumn,
    TableColumnDep,
    TableColumnLineage,
    TableSchema,
)

from gov_assets.gate.events import BuildEnded, NodeRan, NodeVerdict
from gov_assets.model.finding import SOURCE_FRESHNESS, Skipped
from gov_assets.model.run import RunReport, TestResult
from gov_assets.orchestration.checks import SharedChecks, age_of, check_result, gate_result
from gov_assets.orchestration.outlet import Outlet
from gov_assets.orchestration.specs import Specs
from gov_assets.report import markdown, text
from gov_assets.report.run import Labeller, failure_summary, faults, held_because, warn_mode_summary

Checks = Mapping[AssetCheckKey, Sequence[str]]

_LOGGED = 50


class Results:
    """`specs` are those that the run has selected."""

    def __init__(self, context: OpExecutionContext, specs: Specs, skipped: Sequence[Skipped] = ()) -> None:
        self._context = context
        self._specs = specs
        self._skipped = skipped
        self._label = specs.project.label
        self._outlet = Outlet(context)
        self._shared = SharedChecks(specs)
        self._checks_by_node: dict[str, list[AssetCheckKey]] = {}
        for key, node_ids in specs.nodes_by_check.items():
            self._checks_by_node.setdefault(node_ids[0], []).append(key)

    def of_node(self, ran: NodeRan) -> Iterator[Any]:
        """With the metadata keys that dagster-dbt uses."""
        result = ran.result
        metadata: dict[str, Any] = {
            "unique_id": result.unique_id,
            "invocation_id": ran.invocation_id,
            "status": result.status,
        }
        if result.execution_time is not None:
            metadata["Execution Duration"] = float(result.execution_time)
        if ran.test:
            yield from self._of_test(
                ran.test, metadata | ({"error": result.message} if ran.test.status == "error" else {})
            )
            return
        yield from self._outlet.built(self._specs.keys[result.unique_id], metadata | self._table_metadata(ran))
        if ran.verdict:
            checks = {key: [result.unique_id] for key in self._checks_by_node.get(result.unique_id, ())}
            yield from self._outlet.checked(self._gate_results(checks, {result.unique_id: ran.verdict}, {}))

    def _of_test(self, test: TestResult, metadata: dict[str, Any]) -> Iterator[Any]:
        if test.failures is not None:
            metadata["dagster_dbt/failed_row_count"] = test.failures
        if test.stored_failures and test.status != "pass":
            metadata["stored_failures"] = f"select * from {test.stored_failures}"
        if test.allowed_because:
            metadata["allowed_because"] = test.allowed_because
        if key := self._specs.check_by_test.get(test.id):
            description = test.what_is_live and markdown.escape(test.what_is_live)
            yield from self.of_check(
                check_result(key, test.status == "pass", test.status == "warn", metadata, description)
            )
            return
        keys, nodes = self._specs.keys, self._specs.project.nodes
        tested = (parent for parent in test.nodes if parent in keys and not nodes[parent].is_ephemeral)
        yield from (AssetObservation(keys[parent], test.name, metadata) for parent in tested)

    def of_check(self, result: AssetCheckResult) -> Iterator[Any]:
        """Of a dbt test."""
        if not self._shared.keeps(result):
            yield from self._outlet.checked([result])

    def of_end(self, ended: BuildEnded, failure: Failure | None, unselected: Checks) -> Iterator[Any]:
        """`unselected` are checks that the run has not asked for, and that get their results all the same."""
        report, specs = ended.report, self._specs
        reasons = held_because(report, self._label)
        verdicts = {verdict.node: verdict for verdict in ended.verdicts}
        yield from self._observations(report, reasons, verdicts)
        results = self._gate_results({**specs.nodes_by_check, **unselected}, verdicts, reasons)
        held = {specs.keys[node_id] for node_id in report.held.keys() & specs.keys.keys()}
        yield from self._outlet.checked([*self._shared.results(), *results], held)
        for item in report.findings[:_LOGGED]:
            log = self._context.log.error if item.severity == "error" else self._context.log.warning
            log(text.describe(item))
        for entry in self._skipped:
            self._context.log.warning(f"Not evaluated: {entry.what}, since {entry.reason}.")
        if would_hold := warn_mode_summary(report, self._label):
            self._context.log.warning(would_hold)
        failed_tests = (test for test in report.tests if test.status in ("fail", "error"))
        at_fault = {*faults(report), *(node_id for test in failed_tests for node_id in self._tested(test))}
        yield from self._outlet.close(failure, {specs.keys[node_id] for node_id in at_fault & specs.keys.keys()})

    def of_break(self) -> Iterator[Any]:
        yield from self._outlet.break_off()

    def _tested(self, test: TestResult) -> Sequence[str]:
        node = self._specs.project.nodes.get(test.id)
        return [node.test.attached_to] if node and node.test and node.test.attached_to else test.nodes

    def _observations(
        self, report: RunReport, reasons: Mapping[str, str], verdicts: Mapping[str, NodeVerdict]
    ) -> Iterator[AssetObservation]:
        keys = self._specs.keys
        stale = {i.node: i.message for i in report.findings if i.check == SOURCE_FRESHNESS and i.node in keys}
        for source_id, message in stale.items():
            # Without an event of its own, a source has no page that shows anything.
            details = age_of(verdicts[source_id]) if source_id in verdicts else {}
            yield AssetObservation(keys[source_id], message, details)
        for node_id, cause in report.held.items():
            if node_id in keys:
                why = f"{reasons[node_id]}. {stale[cause]}" if cause in stale else reasons[node_id]
                holder = MetadataValue.asset(keys[cause]) if cause in keys else self._label(cause)
                yield AssetObservation(keys[node_id], f"Held: {why}", {"held_by": holder, "not_built": why})

    def _gate_results(
        self, checks: Checks, verdicts: Mapping[str, NodeVerdict], reasons: Mapping[str, str]
    ) -> list[AssetCheckResult]:
        results = (
            gate_result(key, [verdicts[node] for node in node_ids], reasons.get(node_ids[0]), self._skipped)
            for key, node_ids in checks.items()
            if all(map(verdicts.__contains__, node_ids))
        )
        return list(filter(None, results))

    def _table_metadata(self, ran: NodeRan) -> dict[str, Any]:
        keys = self._specs.keys
        deps = {
            path: [TableColumnDep(keys[node], column) for node, column in origins if node in keys]
            for path, origins in ran.column_lineage.items()
        }
        metadata = {
            "dagster/column_lineage": TableColumnLineage(deps) if deps else None,
            "dagster/row_count": ran.row_count,
            "dagster/column_schema": TableSchema([TableColumn(*pair) for pair in ran.columns]) if ran.columns else None,
        }
        return {name: value for name, value in metadata.items() if value is not None}


def failure_of(report: RunReport, label: Labeller) -> Failure | None:
    """With checks deselected nothing else would fail the run. A retry can only cure a failure of dbt's."""
    if not (summary := failure_summary(report, label)):
        return None
    errors = [item for item in report.findings if item.severity == "error"]
    table = {"findings": MetadataValue.md(markdown.findings_table(errors))} if errors else {}
    return Failure(summary, metadata=table, allow_retries=bool(report.failed) and not errors)
