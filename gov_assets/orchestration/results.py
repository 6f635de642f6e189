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
    Output,
    TableColumnDep,
    TableColumnLineage,
)

from gov_assets.gate.news import Ended, NodeVerdict, Ran
from gov_assets.model.run import TestResult
from gov_assets.orchestration import private
from gov_assets.orchestration.checks import check_result, gate_result
from gov_assets.orchestration.specs import Specs
from gov_assets.report import markdown, text
from gov_assets.report.run import failure_summary, held_because, warn_mode_summary

_LOGGED = 50


class Results:
    """`specs` are those that the run has selected."""

    def __init__(self, context: OpExecutionContext, specs: Specs) -> None:
        self._context = context
        self._specs = specs
        self._label = specs.project.label
        self._events = private.CheckEvents(context)
        self._outputs = private.output_names(context.assets_def)
        self._check_by_test = {test: key for key, test in specs.test_by_check.items()}
        self._checks_by_node: dict[str, list[AssetCheckKey]] = {}
        for key, node_ids in specs.nodes_by_check.items():
            self._checks_by_node.setdefault(node_ids[0], []).append(key)

    def of_node(self, ran: Ran) -> Iterator[Any]:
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
        yield Output(
            None, self._outputs[self._specs.keys[result.unique_id]], metadata=metadata | self._column_lineage(ran)
        )
        if ran.verdict:
            results = (gate_result(key, [ran.verdict], None) for key in self._checks_by_node.get(result.unique_id, ()))
            yield from self._events.of(list(filter(None, results)))

    def _of_test(self, test: TestResult, metadata: dict[str, Any]) -> Iterator[Any]:
        if test.failures is not None:
            metadata["dagster_dbt/failed_row_count"] = test.failures
        if test.stored_failures and test.status != "pass":
            metadata["stored_failures"] = f"select * from {test.stored_failures}"
        if key := self._check_by_test.get(test.id):
            yield from self._events.of([check_result(key, test.status == "pass", test.status == "warn", metadata)])
            return
        keys, nodes = self._specs.keys, self._specs.project.nodes
        tested = (parent for parent in test.nodes if parent in keys and not nodes[parent].is_ephemeral)
        yield from (AssetObservation(keys[parent], test.name, metadata) for parent in tested)

    def of_end(self, ended: Ended) -> Iterator[Any]:
        report, specs = ended.report, self._specs
        reasons = held_because(report, self._label)
        for node_id, cause in report.held.items():
            holder = specs.keys.get(cause)
            metadata = {
                "held_by": MetadataValue.asset(holder) if holder else self._label(cause),
                "not_built": reasons[node_id],
            }
            yield AssetObservation(specs.keys[node_id], f"Held: {reasons[node_id]}", metadata)
        verdicts = {verdict.node: verdict for verdict in ended.verdicts}
        yield from self._events.of(_results(specs.nodes_by_check, verdicts, reasons))
        # "Materialize" in the UI selects no source's check. The sources were measured all the same.
        yield from self._events.evaluations(
            _results(specs.unselected_source_checks if specs.checks else {}, verdicts, {})
        )
        for item in report.findings[:_LOGGED]:
            log = self._context.log.error if item.severity == "error" else self._context.log.warning
            log(text.describe(item))
        if would_hold := warn_mode_summary(report, self._label):
            self._context.log.warning(would_hold)
        if summary := failure_summary(report, self._label):
            errors = [item for item in report.findings if item.severity == "error"]
            table = {"findings": MetadataValue.md(markdown.findings_table(errors))} if errors else {}
            # With checks deselected nothing else would fail the run. A retry can only cure a failure of dbt's.
            raise Failure(summary, metadata=table, allow_retries=bool(report.failed) and not errors)

    def _column_lineage(self, ran: Ran) -> dict[str, TableColumnLineage]:
        keys = self._specs.keys
        deps = {
            path: [TableColumnDep(keys[node], column) for node, column in origins if node in keys]
            for path, origins in ran.column_lineage.items()
        }
        return {"dagster/column_lineage": TableColumnLineage(deps)} if deps else {}


def _results(
    nodes_by_check: Mapping[AssetCheckKey, Sequence[str]],
    verdicts: Mapping[str, NodeVerdict],
    reasons: Mapping[str, str],
) -> list[AssetCheckResult]:
    judged = {key: node_ids for key, node_ids in nodes_by_check.items() if all(map(verdicts.__contains__, node_ids))}
    results = (gate_result(key, [verdicts[node] for node in ids], reasons.get(ids[0])) for key, ids in judged.items())
    return list(filter(None, results))
