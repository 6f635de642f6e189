"""Passes dbt's results on to the gate, and adds to them what readers now see."""

from collections.abc import Callable, Sequence
from typing import Any

from dbt.artifacts.schemas.results import TestStatus

from gov_assets.dbt.results import NodeResult
from gov_assets.engine.core.publishing import Publishing
from gov_assets.engine.core.session import Send, Session
from gov_assets.gate.events import NodeRan
from gov_assets.gate.gate import Gate
from gov_assets.model.wording import count
from gov_assets.report.run import bad_rows_are_live

_NOT_PASSED = ("fail", "error")


class ResultReader:
    def __init__(self, session: Session, gate: Gate, publishing: Publishing) -> None:
        self._session = session
        self._gate = gate
        self._publishing = publishing

    def finished(self, result: Any) -> None:
        """Changes dbt's result, which dbt has not logged yet."""
        node_id, gate = result.node.unique_id, self._gate
        if not gate.state.of(node_id).is_pending:
            return
        has_failed, job = str(result.status).lower() in _NOT_PASSED, self._publishing.jobs.get(node_id)
        if has_failed and (harmless := gate.without_values(node_id, str(result.message))) != str(result.message):
            # The result goes into run_results.json, and to the project's end hooks.
            self._session.say(self._session.scrubbed(str(result.message)), "error")
            result.message = harmless
        is_failed_test = has_failed and node_id.startswith("test.") and not gate.state.of(node_id).cause
        what_is_live = self._after_failed_test(node_id, str(result.status)) if is_failed_test else None
        tolerance = gate.tolerance_of(node_id, str(result.status), result.failures) if is_failed_test else None
        is_allowed = is_failed_test and node_id in gate.reporter.allowed_tests
        if is_allowed:
            result.status, result.failures = TestStatus.Warn, result.failures or 0
            result.message = f"{result.message}. The run was told to go on: {gate.reporter.allowed_tests[node_id]}"
        elif tolerance:
            result.status, (waiver, waived) = TestStatus.Warn, tolerance
            result.message = (
                f"{result.message}. A waiver accepts up to {count(waiver.max_rows or 0, 'row')}: {waiver.reason}"
            )
            gate.add_findings([waived])
        elif what_is_live:
            result.message = f"{str(result.message).rstrip('.')}. {what_is_live}"
        elif has_failed and gate.state.of(node_id).is_live:
            result.message = f"{result.message}\n  Its new rows are live."
        elif has_failed and job:
            result.message = f"{result.message}{' ' if job.tests.failed() else chr(10) + '  '}{job.what_readers_see()}"
        status, message = str(result.status).lower(), result.message and self._session.scrubbed(str(result.message))
        gate.finished(
            NodeResult(node_id, status, message, result.failures, result.execution_time, None, what_is_live, is_allowed)
        )
        # Their turn in dbt's queue may be a long way off, and a kill until then must not lose a failure.
        for early in job.tests.outcomes.values() if job else ():
            self.finished(early.result)

    def _after_failed_test(self, test_id: str, status: str) -> str | None:
        gate = self._gate
        job = self._publishing.jobs.get(gate.plan.gated_model.get(test_id, ""))
        if job and test_id in job.tests.outcomes and not job.is_live:
            return f"{job.bench.node.label} was not published. {job.what_readers_see()}"
        return bad_rows_are_live(gate.project, test_id) if status == "fail" else None


class _Unjudged:
    def statement(self, sql: str, send: Send) -> Any:
        return send(sql)

    def call(self, method: str, amounts_to: str | None, send: Callable[[], Any]) -> Any:
        return send()


def table_facts(session: Session, ran: NodeRan, wanted: Sequence[str]) -> dict[str, Any]:
    """What Dagster shows about a table that has just been built, by the fields of `NodeRan`.

    Trouble is logged, and does not fail the node.
    """
    adapter, node = session.adapter, session.manifest.nodes.get(ran.result.unique_id)
    if node is None or not node.is_refable or node.is_ephemeral:
        return {}
    # The gate has read the columns already, if it knows this kind of warehouse.
    lacks_columns = "column_metadata" in wanted and ran.columns is None
    # Counting a view would run its query.
    lacks_count = "row_count" in wanted and ran.row_count is None and node.get_materialization() != "view"
    if not (lacks_columns or lacks_count):
        return {}
    facts: dict[str, Any] = {}

    def look_up(relation: Any) -> None:
        with session.guarded_by(_Unjudged()):
            if lacks_columns:
                facts["columns"] = [(c.name, c.data_type) for c in adapter.get_columns_in_relation(relation)]
            if lacks_count:
                facts["row_count"] = int(adapter.execute(f"select count(*) from {relation}", fetch=True)[1][0][0])

    try:
        session.in_parallel(look_up, [adapter.Relation.create_from(session.config, node)])
    except Exception as error:
        session.say(f"The metadata of {node.name} could not be read: {session.scrubbed(str(error))}", "warn")
    return facts
