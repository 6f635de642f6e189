"""From a run's reports to alerts: one for each cause, however much it holds."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Any

from msgspec.structs import replace

from gov_assets.alerts.alert import Alert
from gov_assets.alerts.routing import AlertSubject
from gov_assets.checks.catalog import CHECKS
from gov_assets.model.alert_config import BUILD, RUN, RUN_CODES
from gov_assets.model.finding import DBT_TEST, SOURCE_FRESHNESS, Finding, Severity
from gov_assets.model.run import NodeSummary, RunReport, TestResult, tested_nodes
from gov_assets.model.wording import label_of

_NAMES_KEPT = 5
_EXPOSURES_KEPT = 10
_LONGEST_CAUSE = 800
# The one finding that ends in the error of a query over rows, which can quote them.
_FRESHNESS_ERROR = re.compile(r"(?<=could not be measured):.*", re.DOTALL)


def collect(reports: Sequence[RunReport]) -> tuple[list[Alert], set[str]]:
    """The faults that stand after the last report, and everything that was evaluated."""
    alerts: dict[str, Alert] = {}
    evaluated: set[str] = set()
    for report in reports:
        looked_at = set(_evaluated(report))
        evaluated |= looked_at
        alerts = {key: alert for key, alert in alerts.items() if alert.cleared_by not in looked_at}
        # Where two findings share an identity, the error wins.
        for alert in sorted(_alerts(report), key=lambda alert: alert.severity == "error"):
            alerts[alert.key] = alert
    return list(alerts.values()), evaluated


def finished(job: str, reports: Sequence[RunReport]) -> set[str]:
    """Which `unfinished-run` alerts a finished run resolves: its job's, for its own target or for an unknown one."""
    return {_run_of(job, target) for target in ("", *(report.target for report in reports))}


def _run_of(job: str, target: str) -> str:
    return "|".join(filter(None, (target, RUN, job)))


def unfinished_run(project: str, job: str, reports: Sequence[RunReport], *, cancelled: bool) -> Alert:
    """The alert for a run that failed or was cancelled. `reports` has the last report of each of its dbt builds."""
    ending = "was cancelled" if cancelled else "failed"
    message = f"The run {ending} before its build could report in full. Models may be unbuilt and unchecked."
    if cause := next((report.problem for report in reports if report.problem), None):
        message = f"The run could not start, and built nothing. {cause[:_LONGEST_CAUSE]}"
    severity: Severity = "warn" if cancelled else "error"
    target = next((report.target for report in reports if not report.complete), "")
    alert = _about_no_node(
        project, "unfinished-run", job, severity, message, "See the run's log.", _run_of(job, target)
    )
    return replace(alert, target=target or alert.target)


def alerting_problem(project: str, message: str) -> Alert:
    return _about_no_node(project, "alerting-problem", "alerting", "error", message, "", message)


def _about_no_node(
    project: str, code: str, label: str, severity: Severity, message: str, help: str, cleared_by: str
) -> Alert:
    return Alert(
        key=_key(project, code, cleared_by),
        cleared_by=cleared_by,
        code=code,
        severity=severity,
        label=label,
        message=message,
        help=help,
        subjects=(AlertSubject(check=RUN, code=code, severity=severity),),
    )


def _key(*parts: str) -> str:
    return sha256("\0".join(parts).encode()).hexdigest()[:16]


def _judged(report: RunReport, what: str, node: str) -> str:
    return f"{report.target}|{what}|{node}"


def _evaluated(report: RunReport) -> Iterator[str]:
    for check, nodes in report.evaluated.items():
        yield from (_judged(report, check, node) for node in nodes)
    tests = [test for test in report.tests if test.id not in report.failing_elsewhere]
    yield from (_judged(report, DBT_TEST, test.id) for test in tests)
    yield from (_judged(report, "passes", test.id) for test in tests if test.status == "pass")
    yield from (_judged(report, BUILD, node) for node in report.built)
    stale = {item.node for item in report.findings if item.check == SOURCE_FRESHNESS}
    fresh = set(report.evaluated.get(SOURCE_FRESHNESS, ())) - stale
    yield from (_judged(report, "fresh", source) for source in fresh)
    everything = (*(check.name for check in CHECKS), BUILD, "passes", "fresh")
    yield from (_judged(report, what, node) for node in report.removed for what in everything)


def _alerts(report: RunReport) -> Iterator[Alert]:
    held: dict[str, list[str]] = defaultdict(list)
    for node, cause in report.held.items():
        held[cause].append(node)
    unexplained = dict(held)
    for cause, alert in _faults(report):
        if alert.severity == "error" and cause in held:
            unexplained.pop(cause, None)
            alert = _holding(report, alert, held[cause])
        yield alert
    for cause, nodes in unexplained.items():
        message = f"{_summary(report, cause).label} keeps models from being built."
        about = [cause] if cause in report.nodes else nodes[:1]
        alert = _alert(report, "held", "error", about, (cause,), _judged(report, BUILD, nodes[0]), message)
        yield _holding(report, alert, nodes)


def _holding(report: RunReport, alert: Alert, nodes: Sequence[str]) -> Alert:
    labels = tuple(_summary(report, node).label for node in nodes[:_NAMES_KEPT])
    return replace(alert, held=labels, held_count=len(nodes))


def _faults(report: RunReport) -> Iterator[tuple[str, Alert]]:
    """Each alert, after the id by which `held` would blame it."""
    for item in report.findings:
        # A dead rule lets nothing through, so it can wait for a pull request.
        if item.code != "unused-rule" or item.severity == "error":
            yield item.node, _finding_alert(report, item)
    for test in report.tests:
        if test.status != "pass":
            yield test.id, _test_alert(report, test)
    # A model that dbt refused for its contract has a finding that says more.
    explained = {item.node for item in report.findings if item.code == "contract-drift" and item.severity == "error"}
    explained |= {test.id for test in report.tests}
    for node in report.failed:
        if node not in explained:
            message = f"dbt failed to build {_summary(report, node).label}. Its error is in the run's log."
            yield node, _alert(report, "failed-build", "error", [node], (node,), _judged(report, BUILD, node), message)
    for node, reason in report.overrides.items():
        yield node, _override_alert(report, node, reason)
    for node, done in report.rollbacks.items():
        message = f"{done.message} Reason: {done.reason}"
        yield node, _alert(report, "rollback", "warn", [node], (node, message), _judged(report, BUILD, node), message)


def _override_alert(report: RunReport, node: str, reason: str) -> Alert:
    label = _summary(report, node).label
    if node.startswith("test."):
        message = f"The run was told to go on although the test {label} fails. Reason: {reason}"
        tested = (tested_nodes(test.id, test.nodes, test.column) for test in report.tests if test.id == node)
        nodes = next(tested, None) or [item.node for item in report.findings if item.related == node] or [node]
        return _alert(report, "test-override", "warn", nodes, (node, reason), _judged(report, "passes", node), message)
    message = f"The run was told to pass the stale source {label}. Reason: {reason}"
    return _alert(report, "freshness-override", "warn", [node], (node, reason), _judged(report, "fresh", node), message)


def _finding_alert(report: RunReport, item: Finding) -> Alert:
    cleared_by = _judged(report, item.check, item.node)
    place: dict[str, Any] = {"related": item.related, "column": item.column, "path": item.path, "line": item.line}
    message = _FRESHNESS_ERROR.sub(". dbt's error is in the run's log.", item.message)
    if item.code == "failed-test" and item.related:
        # It is the fault that the test's own alert has told of, and ends with that.
        cleared_by, test = _judged(report, DBT_TEST, item.related), item.related.split(".")[2]
        place |= {"help": item.help, "test": test}
        return _alert(report, "test-result", item.severity, [item.node], (item.related,), cleared_by, message, **place)
    if item.code == "unpublished-partition":
        cleared_by = _judged(report, BUILD, item.node)
    return _alert(
        report,
        item.code,
        item.severity,
        [item.node],
        item.identity,
        cleared_by,
        message,
        item.check,
        help=item.help,
        **place,
    )


def _test_alert(report: RunReport, test: TestResult) -> Alert:
    is_unit_test = test.id.startswith("unit_test.")
    rows = None if is_unit_test or test.status == "error" else test.failures
    if test.status == "error":
        message = f"The test {test.name} could not run. dbt's error is in the run's log."
    elif is_unit_test:
        message = f"The unit test {test.name} failed. The difference is in the run's log."
    elif rows is None:
        message = f"The test {test.name} did not pass."
    else:
        message = f"The test {test.name} found {rows:,} failing row{'' if rows == 1 else 's'}."
    nodes = tested_nodes(test.id, test.nodes, test.column)
    return _alert(
        report,
        "test-result",
        "warn" if test.status == "warn" else "error",
        nodes or [test.id],
        (test.id,),
        _judged(report, DBT_TEST, test.id),
        f"{message} {test.what_is_live or ''}".rstrip(),
        test=test.name,
        column=test.column if len(nodes) == 1 else None,
        path=test.path,
        line=test.line,
        failing_rows=rows,
        failures_query=f"select * from {test.stored_failures}" if test.stored_failures and rows is not None else None,
    )


def _alert(
    report: RunReport,
    code: str,
    severity: Severity,
    nodes: Sequence[str],
    identity: tuple[str, ...],
    cleared_by: str,
    message: str,
    check: str | None = None,
    **details: Any,
) -> Alert:
    summaries = [_summary(report, node) for node in nodes]
    subjects = tuple(
        AlertSubject(
            check=check or RUN_CODES[code],
            code=code,
            severity=severity,
            names=tuple(filter(None, (summary.label, node, details.get("test")))),
            group=summary.group,
            owner_name=summary.owner_name,
            owner_emails=summary.owner_emails,
            tags=summary.tags,
        )
        for node, summary in zip(nodes, summaries, strict=True)
    )
    downstream = tuple(dict.fromkeys(label for summary in summaries for label in summary.downstream))
    return Alert(
        key=_key(report.project, report.target, code, *identity),
        cleared_by=cleared_by,
        code=code,
        severity=severity,
        label=", ".join(summary.label for summary in summaries[:_NAMES_KEPT]),
        message=message,
        subjects=subjects,
        target=report.target,
        node=nodes[0],
        readers_see=seen.why if (seen := report.readers_see.get(nodes[0])) else "",
        exposures=_exposures(report, nodes[0]),
        downstream=downstream[:_NAMES_KEPT],
        # What lies below several nodes may overlap, so this is a lower bound.
        downstream_count=max(len(downstream), *(summary.downstream_count for summary in summaries)),
        **details,
    )


def _exposures(report: RunReport, node: str) -> tuple[str, ...]:
    """Those below the node's own table, or below a table that is stale because of it."""
    tables = report.readers_see
    affected = [tables[node]] if node in tables else []
    if node.startswith("source."):
        affected = [seen for seen in tables.values() if node in (*seen.stale_sources, *(c.node for c in seen.causes))]
    return tuple(dict.fromkeys(label_of(key) for seen in affected for key in seen.exposures))[:_EXPOSURES_KEPT]


def _summary(report: RunReport, node: str) -> NodeSummary:
    return report.nodes.get(node) or NodeSummary(label=node.split(".", 2)[-1])
