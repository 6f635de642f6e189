"""For a terminal."""

import re

from gov_assets.model.finding import Finding, Report
from gov_assets.report.wording import one_line, place, printable, skipped_sentence, totals, waived_because


def render(report: Report) -> str:
    blocks = [describe(item) for item in report.findings]
    notes = [
        f"waived[{item.code}] {place(item)}: {item.message} Reason: {waived_because(item)}" for item in report.waived
    ]
    notes += [f"skipped[{entry.check}] {skipped_sentence(entry)}" for entry in report.skipped]
    return "\n\n".join([*blocks, "\n".join([*map(inert, map(one_line, notes)), totals(report)])])


def describe(item: Finding) -> str:
    lines = [*printable(item.message).splitlines(), *([f"help: {one_line(item.help)}"] if item.help else [])]
    heading = one_line(f"{item.severity}[{item.code}] {place(item)}")
    return "\n  ".join(map(inert, [heading, *lines]))


def inert(line: str) -> str:
    """A CI runner takes a line that starts with `::`, or holds `##[`, for a command."""
    return re.sub(r"^(\s*):(?=:)", r"\1: ", line).replace("##[", "## [")
