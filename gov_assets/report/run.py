"""A run in words: what was held, and why."""

from collections import Counter
from collections.abc import Callable, Sequence

from gov_assets.model.project import Node, Project
from gov_assets.model.run import PREVIOUS_TABLE, RunReport, TestResult
from gov_assets.model.wording import count, few
from gov_assets.report.wording import one_line

Labeller = Callable[[str], str]

_LISTED = 20
_PER_NODE = 5


def faults(report: RunReport) -> dict[str, str]:
    """Each node or test that fails the run, with a few words on why."""
    codes: dict[str, list[str]] = {}
    for item in report.findings:
        if item.severity == "error" and item.code not in codes.setdefault(item.node, []):
            codes[item.node].append(item.code)
    tests = {test.id: "test failed" for test in report.tests if test.status in ("fail", "error")}
    return dict.fromkeys(report.failed, "failed in dbt") | tests | {key: ", ".join(own) for key, own in codes.items()}


def bad_rows_are_live(project: Project, test_id: str) -> str | None:
    """For a test that has failed on a live table: that readers see those rows, and how to get rid of them."""
    test = project.nodes[test_id]
    attached = test.test and test.test.attached_to
    tables = [
        node for node in map(project.nodes.get, [attached] if attached else test.parents) if node and node.is_buildable
    ]
    return f"The bad rows are live in {few(node.label for node in tables)}. {how_to_remove(tables)}" if tables else None


def how_to_remove(tables: Sequence[Node]) -> str:
    """How to get bad rows out of these live tables."""
    if any(node.kind == "snapshot" for node in tables):
        return "A snapshot keeps its history, so correct the data and delete those rows from it."
    if any(node.materialized == "incremental" for node in tables):
        return "Correct the data, then delete those rows or do a full refresh."
    if all(node.materialized == "view" for node in tables):
        return "Correct the data, and build the tables that it reads."
    return "Correct the data, and build again."


def node_of_test(test: TestResult) -> str:
    """The node on which a test's result is listed."""
    return test.unpublished or next(iter(test.nodes), test.id)


def outcomes(report: RunReport) -> dict[str, str]:
    """`built`, `held` or `failed`, once for each node. A table that went live and is at fault has failed."""
    tests = {test.id: test for test in report.tests}
    failed = (node_of_test(tests[key]) if key in tests else key for key in faults(report))
    return dict.fromkeys(report.built, "built") | dict.fromkeys(failed, "failed") | dict.fromkeys(report.held, "held")


def result_in_words(test: TestResult) -> str:
    rows = f" on {count(test.failures, 'row')}" if test.failures else ""
    place = f" ({test.path}:{test.line})" if test.path and test.line else ""
    stored = f" They are stored in {test.stored_failures}." if test.stored_failures and test.failures else ""
    return f"The test {test.name} {'could not run' if test.status == 'error' else f'failed{rows}'}{place}.{stored}"


def what_readers_see(report: RunReport, node_id: str) -> str:
    """What the record says of the table, and where its failed tests have left the new rows."""
    tests = [test for test in report.tests if test.what_is_live and node_of_test(test) == node_id]
    if node_id not in report.readers_see:
        return " ".join(dict.fromkeys(test.what_is_live or "" for test in tests))
    said = " ".join((report.readers_see[node_id].why, *(test.where_new_rows_are for test in tests[:1]))).rstrip()
    return "" if said in report.failed.get(node_id, "") else said


def dbts_error(report: RunReport, node_id: str) -> str:
    """Without our sentence about the old table, if `what_readers_see` says that with the table's time."""
    is_repeated = what_readers_see(report, node_id).startswith(PREVIOUS_TABLE)
    return report.failed[node_id].replace(f"{PREVIOUS_TABLE}.", "") if is_repeated else report.failed[node_id]


def held_because(report: RunReport, label: Labeller) -> dict[str, str]:
    found = faults(report)
    why = {node_id: found.get(cause, "at fault") for node_id, cause in report.held.items()}
    return {
        key: why[key] if cause == key else f"held by {label(cause)} ({why[key]})" for key, cause in report.held.items()
    }


def cause_rows(report: RunReport, label: Labeller) -> list[tuple[str, str, str, str]]:
    """For each node at fault: its name, what is wrong, what readers see, and the other nodes that it holds."""
    tests = {test.id: test for test in report.tests}
    wrong: dict[str, list[str]] = {}
    for item in report.findings:
        if item.severity == "error":
            wrong.setdefault(item.node, []).append(f"{item.code}. {one_line(item.message)}")
    for test in tests.values():
        if test.status in ("fail", "error"):
            wrong.setdefault(node_of_test(test), []).append(result_in_words(test))
    for node_id in (key for key in report.failed if key not in tests):
        wrong.setdefault(node_id, []).append(f"failed in dbt. {one_line(dbts_error(report, node_id))}")
    held: dict[str, list[str]] = {}
    for node_id, cause in report.held.items():
        root = node_of_test(tests[cause]) if cause in tests else cause
        wrong.setdefault(root, ["at fault."])
        if root != node_id:
            held.setdefault(root, []).append(label(node_id))
    return [
        (label(key), _first_few(wrong[key]), what_readers_see(report, key), few(held.get(key, ()), _LISTED))
        for key in sorted(wrong, key=lambda key: -len(held.get(key, ())))
    ]


def _first_few(sentences: Sequence[str]) -> str:
    more = f" And {count(len(sentences) - _PER_NODE, 'more fault')}." if len(sentences) > _PER_NODE else ""
    return " ".join(sentences[:_PER_NODE]) + more


def failure_summary(report: RunReport, label: Labeller) -> str | None:
    """The causes, those that hold most first, and then the totals. None for a run that succeeded."""
    rows, lines = cause_rows(report, label), list[str]()
    if not rows:
        return None
    for name, wrong, seen, held in rows[:_LISTED]:
        lines += filter(None, (f"{name}: {wrong}", seen and f"  {seen}", held and f"  It holds: {held}."))
    if len(rows) > _LISTED:
        lines.append(f"And {count(len(rows) - _LISTED, 'more cause')}.")
    totals = Counter(outcomes(report).values())
    return "\n".join([*lines, f"Built {totals['built']}, held {totals['held']}, failed {totals['failed']}."])


def warn_mode_summary(report: RunReport, label: Labeller) -> str | None:
    """What `mode: enforce` would have held."""
    if not report.would_hold:
        return None
    held: dict[str, list[str]] = {}
    for node_id, cause in report.would_hold.items():
        held.setdefault(cause, []).append(label(node_id))
    lines = [f"The mode is warn. Enforcing would have held {count(len(report.would_hold), 'node')}."]
    lines += [f"For {label(cause)}: {few(below, _LISTED)}." for cause, below in list(held.items())[:_LISTED]]
    return "\n".join(lines)


def totals_of_tests(report: RunReport) -> str:
    statuses = Counter(test.status for test in report.tests)
    return f"{statuses['pass']} passed, {statuses['warn']} warned, {statuses['fail'] + statuses['error']} failed"
