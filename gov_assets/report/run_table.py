"""The end of `gov build`: the findings, then a table of what was built and held."""

import shutil
from collections import Counter

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gov_assets.model.run import RunReport
from gov_assets.model.wording import count, few
from gov_assets.report import text
from gov_assets.report.run import (
    Labeller,
    dbts_error,
    held_because,
    node_of_test,
    outcomes,
    result_in_words,
    totals_of_tests,
    warn_mode_summary,
    what_readers_see,
)
from gov_assets.report.wording import one_line

_STYLES = {"built": "green", "held": "red", "failed": "red", "warning": "yellow", "waived": "dim"}
_BUILT_LISTED = 40
_EXPOSURES_LISTED = 10


def print_run(report: RunReport, label: Labeller) -> None:
    console = Console(width=shutil.get_terminal_size((160, 24)).columns)
    for item in report.findings:
        console.print(Text(text.describe(item) + "\n"), soft_wrap=True)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in ("Result", "Node", "Why"):
        table.add_column(heading, overflow="fold", min_width=7)
    results = outcomes(report)
    for result, node, why in _rows(report, results, label):
        table.add_row(Text(result, _STYLES[result]), Text(one_line(node)), Text("\n".join(map(one_line, why))))
    if table.rows:
        console.print(table)
    warnings = sum(item.severity == "warn" for item in report.findings)
    warnings += sum(test.status == "warn" for test in report.tests)
    numbers = Counter(results.values())
    totals = (
        f"{numbers['built']} built, {numbers['held']} held, {numbers['failed']} failed, {count(warnings, 'warning')}"
    )
    console.print(Text(f"\n{totals}. dbt tests: {totals_of_tests(report)}."), soft_wrap=True)
    told = (seen for key, seen in report.readers_see.items() if key in results)
    if exposures := few((label(key) for seen in told for key in seen.exposures), _EXPOSURES_LISTED):
        console.print(Text(one_line(f"Affected exposures: {exposures}.")), soft_wrap=True)
    if with_sql := [test.name for test in report.tests if test.sql and test.status != "warn"]:
        hint = f"`gov history {with_sql[0]}` shows the SQL of that test."
        console.print(Text(one_line(hint)), soft_wrap=True)
    if summary := warn_mode_summary(report, label):
        console.print(Text(summary), soft_wrap=True)


def _rows(report: RunReport, results: dict[str, str], label: Labeller) -> list[tuple[str, str, list[str]]]:
    """One for each node, with all that there is to say of it."""
    why, warned = _reasons(report, label), [item.node for item in report.findings]
    warned += (node_of_test(test) for test in report.tests if test.status == "warn")
    shown = dict.fromkeys(why, "waived") | dict.fromkeys(warned, "warning") | results
    plain = [key for key, result in results.items() if result == "built" and key not in why]
    folded = set(plain if len(plain) > _BUILT_LISTED else ())
    rows = [("built", count(len(folded), "node"), list[str]())] if folded else []
    rows += [(shown[key], label(key), why.get(key, [])) for key in {**results, **shown} if key not in folded]
    return sorted(rows, key=lambda row: list(_STYLES).index(row[0]))


def _reasons(report: RunReport, label: Labeller) -> dict[str, list[str]]:
    tests = {test.id: test for test in report.tests}
    lines = [
        (node_id, why)
        for node_id, why in held_because(report, label).items()
        if (cause := report.held[node_id]) != node_id and not (cause in tests and node_of_test(tests[cause]) == node_id)
    ]
    lines += [(key, dbts_error(report, key)) for key in report.failed if key not in tests]
    lines += [(item.node, "warning: " * (item.severity == "warn") + item.code) for item in report.findings]
    for test in (test for test in tests.values() if test.status != "pass"):
        allowed = f" Allowed to fail: {test.allowed_because}" if test.allowed_because else ""
        error = f" {report.failed[test.id]}" if test.id in report.failed else ""
        lines.append(
            (node_of_test(test), "warning: " * (test.status == "warn") + result_in_words(test) + allowed + error)
        )
    troubled = dict.fromkeys((*(key for key, _ in lines), *(key for key in report.built if key in report.readers_see)))
    for node_id in troubled:
        seen = report.readers_see.get(node_id)
        # A table that only waits for another says nothing new.
        if not (seen and seen.state in ("held", "missing") and all(each.node != node_id for each in seen.causes)):
            lines.append((node_id, what_readers_see(report, node_id)))
    lines += [(item.node, f"waived {item.code}: {item.reason}") for item in report.waived[:_BUILT_LISTED]]
    reasons: dict[str, list[str]] = {}
    for node_id, line in dict.fromkeys(lines):
        if line:
            reasons.setdefault(node_id, []).append(line)
    return reasons
