"""The formats of `--format`."""

from importlib import import_module

import msgspec

from gov_assets.model.finding import Report
from gov_assets.report.wording import for_people

FORMATS = ("text", "json", "sarif", "github", "markdown")


def render(report: Report, format: str) -> str:
    if format == "json":
        return msgspec.json.format(msgspec.json.encode(report), indent=2).decode()
    renderer = import_module(f"gov_assets.report.{format}").render
    rendered: str = renderer(report if format == "sarif" else for_people(report))
    return rendered
