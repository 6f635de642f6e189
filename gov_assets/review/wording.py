"""Phrases that the review commands share."""

from collections.abc import Iterable

from gov_assets.report.text import inert
from gov_assets.report.wording import printable


def few(names: Iterable[str], shown: int = 3) -> str:
    listed = list(dict.fromkeys(names))
    return ", ".join(listed[:shown]) + (f" and {len(listed) - shown:,} more" if len(listed) > shown else "")


def at(path: str | None, line: int | None) -> str:
    return f"{path}:{line}" if path and line else path or ""


def plain(line: str) -> str:
    """One line, with its indentation, that steers neither a terminal nor a CI runner."""
    return inert(printable(line).replace("\n", " "))
