"""Markdown, for a pull request's summary and for Dagster's UI."""

import re
from collections.abc import Iterable, Sequence

from gov_assets.model.finding import Finding, Report, Waived
from gov_assets.report.wording import entries, one_line, place, skipped_sentence, totals, waived_because

# GitHub cuts a summary at 1 MiB, and a comment at 65,536 characters.
_MAX_ROWS = 100
_MAX_TABLES = 10
_MARKUP = re.compile(r"[\\`*\[\]|~#!$]|(?<![^\W_])_|_(?![^\W_])|:(?=[\w+-]+:|//)|(?<=www)\.")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
# Any @ but the one in an e-mail address, which notifies nobody and has to stay fit for copying.
_MENTION = re.compile(r"(?<![^\W_])@|@(?![\w-]+\\?\.\w)")


def render(report: Report) -> str:
    sections = [f"## Governance: {totals(report)}"]
    if report.findings:
        sections.append(findings_table(report.findings))
    if report.waived:
        sections += ["### Waived", waived_table(report.waived)]
    if report.skipped:
        sections += ["### Not evaluated", "\n".join(f"- {escape(skipped_sentence(entry))}" for entry in report.skipped)]
    return "\n\n".join(sections)


def findings_table(findings: Sequence[Finding]) -> str:
    rows = [(f"{item.severity}: {item.code}", place(item), item.message, item.help) for item in entries(findings)]
    return table(("Finding", "Where", "What", "Remedy"), rows)


def findings_for_narrow_pane(findings: Sequence[Finding]) -> str:
    """A table for each, because a long path would leave four columns no room."""
    findings = entries(findings)
    tables = [
        table((item.severity, item.code), [("Where", place(item)), ("What", item.message), ("Remedy", item.help)])
        for item in findings[:_MAX_TABLES]
    ]
    return "\n\n".join(tables) + _more(len(findings) - _MAX_TABLES)


def waived_table(waived: Sequence[Waived]) -> str:
    rows = [(item.code, place(item), item.message, waived_because(item)) for item in waived]
    return table(("Finding", "Where", "What", "Reason"), rows)


def table(headings: Sequence[str], rows: Sequence[Iterable[str]]) -> str:
    cells = [headings, ["---"] * len(headings), *(map(escape, row) for row in rows[:_MAX_ROWS])]
    return "\n".join(f"| {' | '.join(row)} |" for row in cells) + _more(len(rows) - _MAX_ROWS)


def _more(left_out: int) -> str:
    return f"\n\nAnd {left_out} more." if left_out > 0 else ""


def escape(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", one_line(text)).translate(_ENTITIES)
    return _MENTION.sub("@\N{WORD JOINER}", escaped)


def code_block(text: str, language: str) -> str:
    """Its fence is longer than any in the text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
