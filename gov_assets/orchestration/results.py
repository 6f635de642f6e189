"""What a governed build did, as Dagster's events."""

from collections.abc import Iterator
from typing import Any

from dagster import (
    AssetCheckEvaluation,
    AssetCheckResult,
    AssetObservation,
    Failure,
    MetadataValue,
    OpExecutionContext,
    Output,
    TableColumnDep,
    TableColumnLineage,
)

from gov_assets.dbt.results import NodeResult
from gov_assets.gate.build import GovernedBuild
from gov_assets.model.project import Project
from gov_assets.model.run import RunReport
from gov_assets.orchestration.checks import GateChecks, check_result
from gov_assets.orchestration.specs import Specs
from gov_assets.orchestration.speed import CheckEvents
from gov_assets.report import markdown, text
from gov_assets.report.run import failure_summary, held_because

_LOGGED = 50


class Results:
    """`specs` are those that the run has selected."""

    def __init__(self, context: OpExecutionContext, specs: Specs, build: GovernedBuild) -> None:
        self._context = context
        self._specs = specs
        self._build = build
        self._events = CheckEvents(context)
        self._check_by_test = {test: key for key, test in specs.test_by_check.items()}
        self._outputs = {key: name for name, key in context.assets_def.keys_by_output_name.items()}

    @property
    def _project(self) -> Project:
        return self._build.project

    def of_node(self, result: NodeResult) -> Iterator[Any]:
        """With the metadata keys that dagster-dbt uses."""
        node_id = result.unique_id
        metadata: dict[str, Any] = {
            "unique_id": node_id,
            "invocation_id": self._build.invocation_id,
            "status": result.status,
        }
        if result.execution_time is not None:
            metadata["Execution Duration"] = float(result.execution_time)
        test = self._build.outcome.tests.get(node_id)
        if test is None:
            output = self._outputs[self._specs.keys[node_id]]
            yield Output(None, output, metadata=metadata | self._column_lineage(node_id))
            return
        if test.failures is not None:
            metadata["dagster_dbt/failed_row_count"] = test.failures
        if test.stored_failures and test.status != "pass":
            metadata["stored_failures"] = f"select * from {test.stored_failures}"
        if test.status == "error":
            metadata["error"] = result.message
        if key := self._check_by_test.get(node_id):
            yield from self._events.of([check_result(key, test.status == "pass", test.status == "warn", metadata)])
        else:
            tested = (
                parent
                for parent in test.nodes
                if parent in self._specs.keys and not self._project.nodes[parent].is_ephemeral
            )
            yield from (AssetObservation(self._specs.keys[parent], test.name, metadata) for parent in tested)

    def of_gate(self, report: RunReport) -> Iterator[Any]:
        """Checks come last, so that they describe the tables as the run leaves them."""
        reasons = held_because(report, self._project.label)
        for node_id, cause in report.held.items():
            reason = reasons[node_id]
            holder = self._specs.keys.get(cause)
            held_by = MetadataValue.asset(holder) if holder else self._project.label(cause)
            yield AssetObservation(
                self._specs.keys[node_id], f"Held: {reason}", {"held_by": held_by, "not_built": reason}
            )
        yield from self._checks(reasons)
        for item in report.findings[:_LOGGED]:
            log = self._context.log.error if item.severity == "error" else self._context.log.warning
            log(text.describe(item))
        if summary := failure_summary(report, self._project.label):
            errors = [item for item in report.findings if item.severity == "error"]
            metadata = {"findings": MetadataValue.md(markdown.findings_table(errors))} if errors else {}
            # With checks deselected nothing else would fail the run. A retry can only cure a failure of dbt's.
            raise Failure(summary, metadata=metadata, allow_retries=bool(report.failed) and not errors)

    def _checks(self, reasons: dict[str, str]) -> Iterator[AssetCheckResult | AssetCheckEvaluation]:
        checks = GateChecks(self._build.outcome, reasons)
        yield from self._events.of(list(checks.results(self._specs.nodes_by_check)))
        # "Materialize" in the UI selects no source's check. The sources were measured all the same.
        unselected = checks.results(self._specs.unselected_source_checks if self._specs.checks else {})
        yield from self._events.evaluations(list(unselected))

    def _column_lineage(self, node_id: str) -> dict[str, TableColumnLineage]:
        lineage = self._build.outcome.facts.lineage
        if lineage is None or not lineage.inputs(node_id):
            return {}

        def origins(node: str, path: str) -> set[tuple[str, str]]:
            found = set()
            for ref in lineage.inputs(node).get(path, ()):
                found |= origins(*ref) if self._project.nodes[ref.node].is_ephemeral else {ref}
            return found

        keys = self._specs.keys
        deps = {
            path: [
                TableColumnDep(keys[node], column) for node, column in sorted(origins(node_id, path)) if node in keys
            ]
            for path in lineage.inputs(node_id)
        }
        return {"dagster/column_lineage": TableColumnLineage(deps)}
