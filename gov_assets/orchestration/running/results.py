"""What a governed build tells, as Dagster's events."""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

from dagster import (
    AssetCheckKey,
    AssetCheckResult,
    AssetKey,
    AssetObservation,
    Failure,
    MetadataValue,
    OpExecutionContext,
    TableColumnDep,
    TableColumnLineage,
)

from gov_assets.checks.failed_tests import tested_by
from gov_assets.gate.events import BuildEnded, NodeRan, NodeVerdict
from gov_assets.model.finding import PUBLISHING, SOURCE_FRESHNESS, Skipped
from gov_assets.model.run import RunReport, TestResult, unpublished
from gov_assets.model.wording import count, few
from gov_assets.orchestration.defining.columns import COLUMN_SCHEMA, built_schema
from gov_assets.orchestration.defining.specs import Specs
from gov_assets.orchestration.running.checks import SharedChecks, age_of, check_result, gate_result
from gov_assets.orchestration.running.holds import Holds
from gov_assets.orchestration.running.outlet import ResultOutlet
from gov_assets.report import markdown, text
from gov_assets.report.run import Labeller, cause_rows, failure_summary, faults, held_because, warn_mode_summary

Checks = Mapping[AssetCheckKey, Sequence[str]]

_LOGGED = 50


class Results:
    """`specs` are those that the run has selected."""

    def __init__(self, context: OpExecutionContext, specs: Specs, skipped: Sequence[Skipped] = ()) -> None:
        self._context = context
        self._specs = specs
        self._skipped = skipped
        self._label = specs.project.label
        self._outlet = ResultOutlet(context)
        self._shared = SharedChecks(specs)
        self._holds = Holds(context, specs)
        # The assets whose check `publishing` has passed in this run.
        self._published: set[AssetKey] = set()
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
        key = self._specs.keys[result.unique_id]
        yield from self._outlet.built(key, metadata | self._table_metadata(key, ran))
        yield from self._holds.built(result.unique_id)
        if AssetCheckKey(key, PUBLISHING) in self._specs.nodes_by_check:
            self._published.add(key)
            yield from self._outlet.checked([self._holds.result(key, is_built=True, only_warns=False)])
        if ran.verdict:
            checks = {key: [result.unique_id] for key in self._checks_by_node.get(result.unique_id, ())}
            yield from self._outlet.checked(self._gate_results(checks, {result.unique_id: ran.verdict}, {}))

    def _of_test(self, test: TestResult, metadata: dict[str, Any]) -> Iterator[Any]:
        if test.failures is not None:
            metadata["dagster_dbt/failed_row_count"] = test.failures
        if test.stored_failures and test.status != "pass":
            metadata["stored_failures"] = f"select * from {test.stored_failures}"
        if test.sql:
            metadata["sql"] = MetadataValue.md(markdown.code_block(test.sql, "sql"))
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

    def of_end(self, ended: BuildEnded, failure: Failure | None, fails: bool) -> Iterator[Any]:
        report, specs = ended.report, self._specs
        verdicts = {verdict.node: verdict for verdict in ended.verdicts}
        yield from self._ages(report, verdicts)
        notices = list(self._holds.ended(report))
        yield from notices
        # "Materialize" in the UI selects no source's check. The sources were measured all the same.
        checks = {**specs.nodes_by_check, **specs.unselected_source_checks}
        results = self._gate_results(checks, verdicts, held_because(report, self._label))
        at_fault = self._at_fault(report)
        asked = {key.asset_key for key in checks if key.name == PUBLISHING}
        results += self._publishing(report, asked | {notice.asset_key for notice in notices}, at_fault, not fails)
        held = {specs.keys[node_id] for node_id in unpublished(report) & specs.keys.keys()}
        yield from self._outlet.checked([*self._shared.results(), *results], held)
        self._log(report)
        yield from self._outlet.close(failure, {specs.keys[node_id] for node_id in at_fault.keys() & specs.keys.keys()})

    def _at_fault(self, report: RunReport) -> dict[str, str]:
        """With a few words on why."""
        failed = (test for test in report.tests if test.status in ("fail", "error"))
        return {key: f"the test {test.name} failed" for test in failed for key in self._tested(test)} | faults(report)

    def _publishing(
        self, report: RunReport, asked: Set[AssetKey], at_fault: Mapping[str, str], only_warns: bool
    ) -> Iterator[AssetCheckResult]:
        """A failed result is given unasked: it makes "From asset failure" repeat the asset with all its checks."""
        keys, own = self._specs.keys, self._specs.node_by_asset
        built = {keys[node_id] for node_id in report.built if keys.get(node_id) in own}
        for key in sorted({*asked, *built, *filter(self._holds.of, own)}):
            if key in built and own[key] in at_fault:
                why = f"Its new rows are live, but what reads it is held: {at_fault[own[key]]}."
                yield check_result(AssetCheckKey(key, PUBLISHING), False, only_warns, {}, markdown.escape(why))
            elif key not in self._published and (key in asked or key not in built):
                yield self._holds.result(key, key in built, only_warns or key not in own)

    def _log(self, report: RunReport) -> None:
        for test in [test for test in report.tests if test.status == "warn"][:_LOGGED]:
            rows = f" found {count(test.failures, 'failing row')}" if test.failures else " did not pass"
            self._context.log.warning(f"The test {test.name} on {few(map(self._label, self._tested(test)))}{rows}.")
        for item in report.findings[:_LOGGED]:
            log = self._context.log.error if item.severity == "error" else self._context.log.warning
            log(text.describe(item))
        for entry in self._skipped:
            self._context.log.warning(f"Not evaluated: {entry.what}, since {entry.reason}.")
        if would_hold := warn_mode_summary(report, self._label):
            self._context.log.warning(would_hold)

    def of_break(self) -> Iterator[Any]:
        yield from self._outlet.break_off()

    def _tested(self, test: TestResult) -> Sequence[str]:
        node = self._specs.project.nodes.get(test.id)
        return tested_by(node) if node else test.nodes

    def _ages(self, report: RunReport, verdicts: Mapping[str, NodeVerdict]) -> Iterator[AssetObservation]:
        """A source's page shows its latest observation. Where sources share a key, the stalest comes last."""
        keys = self._specs.keys
        stale = {item.node: item for item in report.findings if item.check == SOURCE_FRESHNESS}
        measured = [(key, each) for key, each in verdicts.items() if each.measurement and key in keys]
        for source_id, verdict in sorted(measured, key=lambda pair: pair[0] in stale):
            says = stale[source_id].message if source_id in stale else f"{self._label(source_id)} is fresh."
            metadata = {"freshness": says, **age_of(verdict)}
            if verdict.measurement and (time := verdict.measurement.loaded_time):
                metadata["dagster/last_updated_timestamp"] = MetadataValue.timestamp(time)
            yield AssetObservation(keys[source_id], says, metadata)

    def _gate_results(
        self, checks: Checks, verdicts: Mapping[str, NodeVerdict], reasons: Mapping[str, str]
    ) -> list[AssetCheckResult]:
        results = (
            gate_result(key, [verdicts[node] for node in node_ids], reasons.get(node_ids[0]), self._skipped)
            for key, node_ids in checks.items()
            if all(map(verdicts.__contains__, node_ids))
        )
        return list(filter(None, results))

    def _table_metadata(self, key: AssetKey, ran: NodeRan) -> dict[str, Any]:
        keys = self._specs.keys
        # Two sources may share a key, and Dagster refuses the same column twice.
        read = {
            path: dict.fromkeys((keys[node], column) for node, column in origins if node in keys)
            for path, origins in ran.column_lineage.items()
        }
        deps = {path: [TableColumnDep(*origin) for origin in origins] for path, origins in read.items()}
        spec = self._context.assets_def.specs_by_key[key]
        metadata = {
            "dagster/column_lineage": TableColumnLineage(deps) if deps else None,
            "dagster/row_count": ran.row_count,
            "rows_before": ran.rows_before,
            COLUMN_SCHEMA: built_schema(spec, ran.columns) if ran.columns else None,
        }
        return {name: value for name, value in metadata.items() if value is not None}


def failure_of(report: RunReport, label: Labeller) -> Failure | None:
    """With checks deselected nothing else would fail the run. A retry can only cure a failure of dbt's."""
    if not (summary := failure_summary(report, label)):
        return None
    errors = [item for item in report.findings if item.severity == "error"]
    table = {"findings": MetadataValue.md(markdown.findings_table(errors))} if errors else {}
    causes = markdown.table(("Cause", "What is wrong", "What readers see", "Holds"), cause_rows(report, label))
    metadata = {"causes": MetadataValue.md(causes), **table}
    return Failure(summary, metadata=metadata, allow_retries=bool(report.failed) and not errors)
