"""Phrases that messages share."""

from collections.abc import Iterable


def count(number: float, noun: str) -> str:
    return f"{number:.15g} {noun}{'' if number == 1 else 's'}"


def few(names: Iterable[str], shown: int = 3) -> str:
    listed = list(dict.fromkeys(names))
    return ", ".join(listed[:shown]) + (f" and {len(listed) - shown:,} more" if len(listed) > shown else "")
