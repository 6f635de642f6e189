"""The one error that users see."""

from collections.abc import Iterable
from difflib import get_close_matches


class GovError(Exception):
    """Could not run. The message gives cause and place, and is shown without a traceback."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error: the nearest known word, or nothing."""
    nearest = get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""
