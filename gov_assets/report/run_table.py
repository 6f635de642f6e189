"""The end of `gov build`: the findings, then a table of what was built and held."""

import shutil

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gov_assets.model.run import RunReport
from gov_assets.model.wording import count
from gov_assets.report import text
from gov_assets.report.run import Labeller, held_because, totals_of_tests, warn_mode_summary
from gov_assets.report.wording import one_line

_STYLES = {"built": "green", "held": "red", "failed": "red", "warning": "yellow", "waived": "dim"}
_BUILT_LISTED = 40


def print_run(report: RunReport, label: Labeller) -> None:
    console = Console(width=shutil.get_terminal_size((160, 24)).columns)
    for item in report.findings:
        console.print(Text(text.describe(item) + "\n"), soft_wrap=True)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in ("Result", "Node", "Why"):
        table.add_column(heading, overflow="fold", min_width=7)
    rows = _rows(report, label)
    for result, node, why in rows:
        table.add_row(Text(result, _STYLES[result]), Text(one_line(node)), Text(one_line(why)))
    console.print(table)
    warnings = count(sum(result == "warning" for result, _, _ in rows), "warning")
    totals = f"{len(report.built)} built, {len(report.held)} held, {len(report.failed)} failed, {warnings}"
    console.print(Text(f"\n{totals}. dbt tests: {totals_of_tests(report)}."), soft_wrap=True)
    if summary := warn_mode_summary(report, label):
        console.print(Text(summary), soft_wrap=True)


def _rows(report: RunReport, label: Labeller) -> list[tuple[str, str, str]]:
    built = [("built", label(node_id), "") for node_id in report.built]
    rows = built if len(built) <= _BUILT_LISTED else [("built", count(len(built), "node"), "")]
    rows += [("held", label(node_id), why) for node_id, why in held_because(report, label).items()]
    rows += [("failed", label(node_id), message) for node_id, message in report.failed.items()]
    for item in report.findings:
        if item.severity == "warn" or item.node not in report.held:
            rows.append(("warning" if item.severity == "warn" else "failed", label(item.node), item.code))
    for test in report.tests:
        if test.status != "pass":
            rows_found = f": {count(test.failures, 'row')}" if test.failures else ""
            stored = f", stored in {test.stored_failures}" if test.stored_failures and test.failures else ""
            why = f"test {test.name}{' could not run' if test.status == 'error' else rows_found}{stored}"
            allowed = test.allowed_because and f"Allowed to fail: {test.allowed_because}"
            why = ". ".join(filter(None, (why, test.what_is_live and test.what_is_live.rstrip("."), allowed)))
            rows.append(("warning" if test.status == "warn" else "failed", ", ".join(map(label, test.nodes)), why))
    return rows + [
        ("waived", label(item.node), f"{item.code}: {item.reason}") for item in report.waived[:_BUILT_LISTED]
    ]
