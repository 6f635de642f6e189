"""What `gov check` prints without --verbose: every error, and counts of the rest."""

from collections import Counter

from gov_assets.model.finding import IN_BASELINE, Report
from gov_assets.model.project import Project
from gov_assets.model.wording import count, few
from gov_assets.report.text import describe, inert
from gov_assets.report.wording import for_people, one_line

_MOST_WARNINGS = 5
_MOST_NAMES = 10
_MOST_GREEN_LINES = 9


def render(report: Report, project: Project) -> str:
    report = for_people(report)
    warnings = [item for item in report.findings if item.severity != "error"]
    is_counted = len(warnings) > _MOST_WARNINGS
    codes = Counter(item.code for item in warnings).most_common()
    notes = [f"warnings: {', '.join(f'{number} {code}' for code, number in codes)}"] if is_counted else []
    notes += _not_evaluated(report, project)
    baselined = sum(item.reason == IN_BASELINE and not item.expires for item in report.waived)
    counts = [count(len(report.errors), "error"), count(len(warnings), "warning")]
    passed = {"baselined": baselined, "waived": len(report.waived) - baselined}
    counts += [f"{number} {word}" for word, number in passed.items() if number]
    hint = " (--verbose lists them)" if notes or report.waived else ""
    blocks = list(map(describe, report.errors if is_counted else report.findings))
    ending = [*map(inert, map(one_line, notes)), ", ".join(counts) + hint]
    text = "\n\n".join([*blocks, "\n".join(ending)])
    if report.errors or text.count("\n") < _MOST_GREEN_LINES:
        return text
    return "\n".join([*(inert(" ".join(block.split())) for block in blocks), *ending])


def _not_evaluated(report: Report, project: Project) -> list[str]:
    """A model whose SQL is not known is named, since nothing else would tell its author."""
    nodes: dict[str, set[str]] = {}
    for entry in report.skipped:
        nodes.setdefault(entry.what, set()).update(entry.nodes)
    unrendered = sorted(map(project.label, nodes.pop("hidden references", ())))
    parts = [f"{what} ({count(len(ids), 'node')})" if ids else what for what, ids in nodes.items()]
    named = f"not evaluated: the SQL of {count(len(unrendered), 'model')}: {few(unrendered, _MOST_NAMES)}"
    return [*([named] if unrendered else []), *([f"not evaluated: {', '.join(parts)}"] if parts else [])]
