"""Phrases that messages share."""

from collections.abc import Iterable
from datetime import datetime


def count(number: float, noun: str) -> str:
    return f"{number:.15g} {noun}{'' if number == 1 else 's'}"


def moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"


def label_of(node_id: str) -> str:
    """`source.shop.raw.users` is `raw.users`. The id of a generic test ends in a hash."""
    kind, *parts = node_id.split(".")
    if len(parts) < 2:
        return node_id
    return parts[1] if kind == "test" else ".".join(parts[1:])


def few(names: Iterable[str], shown: int = 3) -> str:
    listed = list(dict.fromkeys(names))
    return ", ".join(listed[:shown]) + (f" and {len(listed) - shown:,} more" if len(listed) > shown else "")
