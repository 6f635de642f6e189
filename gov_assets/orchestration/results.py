"""What a governed build did, as Dagster's events."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from dagster import (
    AssetCheckKey,
    AssetCheckResult,
    AssetCheckSeverity,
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
from gov_assets.model.finding import POLICY_TAG_PARITY, SOURCE_FRESHNESS, Finding, Report, Waived
from gov_assets.model.project import Project
from gov_assets.model.run import RunReport
from gov_assets.orchestration.specs import Specs
from gov_assets.report import markdown, text
from gov_assets.report.run import failure_summary, held_because

_LOGGED = 50


class Results:
    """`specs` are those that the run has selected."""

    def __init__(self, context: OpExecutionContext, specs: Specs, build: GovernedBuild) -> None:
        self._context = context
        self._specs = specs
        self._build = build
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
            yield _result(key, test.status == "pass", test.status == "warn", metadata)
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
        yield from self._checks(report, reasons)
        for item in report.findings[:_LOGGED]:
            log = self._context.log.error if item.severity == "error" else self._context.log.warning
            log(text.describe(item))
        if summary := failure_summary(report, self._project.label):
            errors = [item for item in report.findings if item.severity == "error"]
            metadata = {"findings": MetadataValue.md(markdown.findings_table(errors))} if errors else {}
            # With checks deselected nothing else would fail the run. A retry can only cure a failure of dbt's.
            raise Failure(summary, metadata=metadata, allow_retries=bool(report.failed) and not errors)

    def _checks(self, report: RunReport, reasons: dict[str, str]) -> Iterator[AssetCheckResult]:
        outcome = self._build.outcome
        evaluated = outcome.evaluated()
        found: dict[tuple[str, str], list[Finding]] = {}
        for item in (*report.findings, *report.waived):
            for shown_on in self._assets_showing(item.node):
                found.setdefault((shown_on, item.check), []).append(item)
        skips = [(entry, frozenset(entry.nodes)) for entry in outcome.report.skipped]
        for key, node_ids in self._specs.nodes_by_check.items():
            items = [item for node_id in node_ids for item in found.get((node_id, key.name), ())]
            findings = tuple(item for item in items if not isinstance(item, Waived))
            # A check that was not evaluated gets no result, rather than a green one.
            if not (findings or evaluated[key.name].issuperset(node_ids)):
                continue
            own = Report(
                findings=findings,
                waived=tuple(item for item in items if isinstance(item, Waived)),
                skipped=tuple(
                    msgspec.structs.replace(entry, nodes=())
                    for entry, nodes in skips
                    if entry.check == key.name and (not nodes or nodes.intersection(node_ids))
                ),
            )
            metadata = _report_metadata(own) | self._details(key.name, node_ids[0], reasons)
            description = findings[0].message if findings else None
            yield _result(key, not findings, not own.errors, metadata, description and markdown.escape(description))

    def _assets_showing(self, node_id: str) -> Iterator[str]:
        """An ephemeral model and a test are no assets, so their findings show on the nearest that are."""
        node = self._project.nodes.get(node_id)
        if node and node.is_ephemeral:
            below = self._project.with_descendants([node_id]) & self._specs.keys.keys()
            yield from (child for child in below if node_id in self._project.inlined_parents(child))
        elif node and node.test:
            yield from [node.test.attached_to] if node.test.attached_to else node.parents
        else:
            yield node_id

    def _details(self, check: str, node_id: str, reasons: dict[str, str]) -> dict[str, Any]:
        details: dict[str, Any] = {"not_built": reasons[node_id]} if node_id in reasons else {}
        measured = (self._build.outcome.facts.freshness or {}).get(node_id)
        if check == SOURCE_FRESHNESS and measured and measured.age_seconds is not None:
            details |= {"loaded_at": measured.loaded_at, "age_hours": round(measured.age_seconds / 3600, 2)}
        if check == POLICY_TAG_PARITY:
            inlined = (key for key in self._project.inlined_parents(node_id) if self._project.nodes[key].is_ephemeral)
            rows = [
                (f"{node.label}.{column.name}", str(reason))
                for node in map(self._project.nodes.__getitem__, (node_id, *sorted(inlined)))
                for column in node.columns
                if (reason := column.meta_value("declassified"))
            ]
            details |= {"declassified": _table(("Column", "Reason"), rows)} if rows else {}
        return details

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


def _result(
    key: AssetCheckKey, passed: bool, only_warns: bool, metadata: dict[str, Any], description: str | None = None
) -> AssetCheckResult:
    severity = AssetCheckSeverity.WARN if only_warns and not passed else AssetCheckSeverity.ERROR
    return AssetCheckResult(
        passed=passed,
        asset_key=key.asset_key,
        check_name=key.name,
        severity=severity,
        metadata=metadata,
        description=description,
    )


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> MetadataValue[Any]:
    return MetadataValue.md(markdown.table(headings, rows))


def _report_metadata(report: Report) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    if report.findings:
        metadata["findings"] = MetadataValue.md(markdown.findings_table(report.findings))
    if report.waived:
        metadata["waived"] = MetadataValue.md(markdown.waived_table(report.waived))
    if report.skipped:
        metadata["not_evaluated"] = "; ".join(f"{entry.what}: {entry.reason}" for entry in report.skipped)
    return metadata | {"report": MetadataValue.json(msgspec.json.decode(msgspec.json.encode(report)))}
