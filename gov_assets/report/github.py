"""GitHub Actions annotations."""

from gov_assets.model.finding import Finding, Report
from gov_assets.report.wording import printable, skipped_sentence, totals, waived_because


def render(report: Report) -> str:
    lines = [
        _annotation("error" if item.severity == "error" else "warning", item, f"{item.message}\nhelp: {item.help}")
        for item in report.findings
    ]
    lines += [_annotation("notice", item, f"{item.message}\nWaived: {waived_because(item)}") for item in report.waived]
    lines += [f"::notice title=skipped::{_data(skipped_sentence(entry))}" for entry in report.skipped]
    return "\n".join([*lines, totals(report)])


def _annotation(level: str, item: Finding, text: str) -> str:
    properties = {"file": item.path, "line": item.line, "title": item.code}
    listed = ",".join(f"{name}={_property(str(value))}" for name, value in properties.items() if value)
    return f"::{level} {listed}::{_data(text)}"


def _data(text: str) -> str:
    return printable(text).replace("%", "%25").replace("\n", "%0A")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
