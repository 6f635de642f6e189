"""Phrases that the formats share."""

import re
from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import replace

from gov_assets.model.finding import Finding, Report, Skipped, Waived
from gov_assets.model.wording import count

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
AnyFinding = TypeVar("AnyFinding", bound=Finding)


def printable(text: str) -> str:
    """Without the characters that would steer a terminal."""
    return _CONTROL.sub(" ", text)


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def place(item: Finding) -> str:
    return f"{item.path}:{item.line}" if item.path and item.line else item.path or ""


def waived_because(item: Waived) -> str:
    return f"{item.reason} (until {item.expires})" if item.expires else item.reason


def skipped_sentence(entry: Skipped) -> str:
    nodes = f" for {count(len(entry.nodes), 'node')}" if entry.nodes else ""
    return f"{entry.what}{nodes}: {entry.reason}"


def totals(report: Report) -> str:
    errors = len(report.errors)
    parts = [count(errors, "error"), count(len(report.findings) - errors, "warning")]
    return ", ".join(parts + ([f"{len(report.waived)} waived"] if report.waived else []))


def entries(findings: Iterable[AnyFinding]) -> tuple[AnyFinding, ...]:
    """All the breaks of one model are one entry, with the place and the severity of the first."""
    merged: dict[object, AnyFinding] = {}
    for position, item in enumerate(findings):
        key = (item.node, getattr(item, "reason", "")) if item.code == "breaking-change" else position
        first = merged.get(key)
        merged[key] = replace(first, message=f"{first.message}\n{item.message}", column=None) if first else item
    return tuple(merged.values())


def for_people(report: Report) -> Report:
    return replace(report, findings=entries(report.findings), waived=entries(report.waived))
