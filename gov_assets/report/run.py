"""A run in words: what was held, and why."""

from collections import Counter
from collections.abc import Callable

from gov_assets.model.project import Project
from gov_assets.model.run import RunReport
from gov_assets.model.wording import count, few
from gov_assets.report.wording import one_line

Labeller = Callable[[str], str]

_LISTED = 20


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
    if not tables:
        return None
    if any(node.kind == "snapshot" for node in tables):
        remedy = "A snapshot keeps its history, so correct the data and delete those rows from it."
    elif any(node.materialized == "incremental" for node in tables):
        remedy = "Correct the data, then delete those rows or do a full refresh."
    else:
        remedy = "Correct the data, and build again."
    return f"The bad rows are live in {few(node.label for node in tables)}. {remedy}"


def held_because(report: RunReport, label: Labeller) -> dict[str, str]:
    found = faults(report)
    why = {node_id: found.get(cause, "at fault") for node_id, cause in report.held.items()}
    return {
        key: why[key] if cause == key else f"held by {label(cause)} ({why[key]})" for key, cause in report.held.items()
    }


def failure_summary(report: RunReport, label: Labeller) -> str | None:
    """None for a run that succeeded."""
    found = faults(report)
    if not found and not report.held:
        return None
    messages = {item.node: item.message for item in reversed(report.findings)} | dict(report.failed)
    messages |= {test.id: test.what_is_live for test in report.tests if test.what_is_live}
    held: dict[str, list[str]] = {}
    for node_id, cause in report.held.items():
        held.setdefault(cause, []).append(label(node_id))
    lines = [f"Built {len(report.built)}, held {len(report.held)}, failed {len(report.failed)}."]
    for cause, why in list(found.items())[:_LISTED]:
        below = held.get(cause, [])
        more = f" and {len(below) - _LISTED} more" if len(below) > _LISTED else ""
        holds = f" Held: {', '.join(below[:_LISTED])}{more}." if below else ""
        lines.append(f"{label(cause)}: {why}. {one_line(messages.get(cause, ''))}".rstrip() + holds)
    if len(found) > _LISTED:
        lines.append(f"And {count(len(found) - _LISTED, 'more fault')}.")
    return "\n".join(lines)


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
