"""Passes dbt's results on to the gate, and adds to them what readers now see."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from dbt.artifacts.schemas.results import TestStatus
from msgspec.structs import replace

from gov_assets.checks.failed_tests import is_cut_off
from gov_assets.dbt.results import NodeResult, without_scratch_files
from gov_assets.engine.core.publishing import Publishing
from gov_assets.engine.core.rehearsal import Rehearsal
from gov_assets.engine.core.session import Send, Session
from gov_assets.gate.events import NodeRan
from gov_assets.gate.gate import Gate
from gov_assets.model.run import RunReport, unpublished
from gov_assets.model.wording import count, few
from gov_assets.publish.job import Job
from gov_assets.report.run import bad_rows_are_live, how_to_remove

_NOT_PASSED = ("fail", "error")


class ResultReader:
    def __init__(self, session: Session, gate: Gate, publishing: Publishing) -> None:
        self._session = session
        self._gate = gate
        self._publishing = publishing
        # By test that has rejected new rows: on how many rows the live table fails it.
        self._live_failures: dict[str, int | None] = {}
        # Those of them that it fails. With `error_if: "= 0"`, the count does not tell.
        self._failing_live: set[str] = set()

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
            is_limited = is_cut_off(gate.project.nodes[node_id], result.failures or 0)
            more = " There may be more, since that is the test's `limit`, so no `max_rows` waiver applies." * is_limited
            result.message = f"{str(result.message).rstrip('.')}.{more} {what_is_live}"
        elif has_failed and gate.state.of(node_id).is_live:
            result.message = f"{result.message}\n  Its new rows are live."
        elif has_failed and job:
            gap = " " if job.tests.failed() else "\n  "
            seen = f"{self._try_on_live_table(job)} {job.aftermath.where_rows_are}".rstrip()
            result.message = f"{result.message}{gap}{seen}"
        status = str(result.status).lower()
        message = result.message and without_scratch_files(self._session.scrubbed(str(result.message)))
        rejected = self._rejected_by(node_id)
        gate.finished(
            NodeResult(
                node_id,
                status,
                message,
                result.failures,
                result.execution_time,
                compiled_code=self._sql_to_open(result, rejected) if node_id.startswith("test.") else None,
                what_is_live=what_is_live,
                is_allowed_failure=is_allowed,
                unpublished=rejected.bench.node.id if rejected else None,
                live_failures=self._live_failures.get(node_id),
                fails_live_at_zero=node_id in self._failing_live and not self._live_failures[node_id],
            )
        )
        # Their turn in dbt's queue may be a long way off, and a kill until then must not lose a failure.
        for early in job.tests.outcomes.values() if job else ():
            self.finished(early.result)

    def _rejected_by(self, test_id: str) -> Job | None:
        """The job on whose new rows the test has run, if those did not go live."""
        job = self._publishing.jobs.get(self._gate.plan.gated_model.get(test_id, ""))
        return job if job and test_id in job.tests.outcomes and not job.bench.is_live else None

    def _after_failed_test(self, test_id: str, status: str) -> str | None:
        if job := self._rejected_by(test_id):
            seen, node = self._try_on_live_table(job), job.bench.node
            # A view has no rows of its own to keep back.
            if node.materialized == "view" and test_id in self._failing_live:
                return seen
            return f"{node.label} was not published. {seen} {job.aftermath.where_rows_are}".rstrip()
        return bad_rows_are_live(self._gate.project, test_id) if status == "fail" else None

    def _try_on_live_table(self, job: Job) -> str:
        """Runs each failed test on the live table, since the bad rows may be old. Returns what readers see."""
        node, label = job.bench.node, self._gate.project.label
        failed = [key for key in job.tests.failed() if job.tests.outcomes[key].status == "fail"]
        for test_id in failed:
            if test_id not in self._live_failures:
                self._live_failures[test_id] = self._count_live(job, job.tests.outcomes[test_id].result.node)
        rows = {key: self._live_failures[key] or 0 for key in failed if key in self._failing_live}
        found = [f"{label(key)} on {count(number, 'row')}" for key, number in rows.items()]
        bad_rows = f"Readers see bad rows: the live {node.label} fails {few(found)}. {how_to_remove([node])}"
        return job.what_readers_see(bad_rows if found else "")

    def _count_live(self, job: Job, test: Any) -> int | None:
        """0 if the live table passes. None if there is none, or if the test cannot run on it, as for a new column."""
        session, config = self._session, test.config
        # Rendered again, since the SQL that has run may contain values that its Jinja fetched from the rejected rows.
        if (rows := Rehearsal(session).everything(test).sql) is None:
            return None

        def ask(sql: str) -> int | None:
            with session.guarded_by(_Unjudged()):
                if not session.cached_type(job.bench.node.relation):
                    return None
                failures, *conditions = session.adapter.execute(sql, fetch=True)[1][0]
            if not any(conditions):
                return 0
            number = int(failures)
            self._failing_live.add(test.unique_id)
            return number

        limit = "" if config.limit is None else f"limit {config.limit}"
        endings = ["", *session.failing_conditions(test.unique_id)]
        columns = ", ".join(f"{config.fail_calc} {ending} as column_{n}" for n, ending in enumerate(endings))
        with contextlib.suppress(Exception):
            return session.in_parallel(ask, [f"select {columns} from (\n{rows}\n{limit}) dbt_internal_test"])[0]
        return None

    def _sql_to_open(self, result: Any, rejected: Job | None) -> str | None:
        """A failed test's SQL, for the report. An increment's preview is gone by then, so it reads the live table."""
        sql = getattr(result.node, "compiled_code", None)
        if not sql or str(result.status).lower() == "pass":
            return None
        if rejected and (rejected.bench.is_increment or result.node.unique_id in self._failing_live):
            sql = rejected.bench.disguises.removed_from(sql)
        return self._session.scrubbed(sql).strip()


def with_tables_found(session: Session, report: RunReport) -> RunReport:
    """Says which of the nodes that were not built have a table. dbt has listed their schemas, so nothing is sent."""
    nodes, cache = session.manifest.nodes, session.adapter.cache
    found = {}
    for node in (nodes[key] for key in sorted(unpublished(report)) if key in nodes):
        if (node.database, node.schema) in cache:
            names = {str(each.identifier).lower() for each in cache.get_relations(node.database, node.schema)}
            found[node.unique_id] = node.alias.lower() in names
    return replace(report, has_table=found)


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
