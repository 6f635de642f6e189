"""A selection that would outgrow the command line is cut into several."""

import os
from collections.abc import Sequence

from gov_assets.gate.staged.selectors import Selectors

MAX_SELECTION_CHARACTERS = 24_000 if os.name == "nt" else 400_000


def within_command_line(ordered: Sequence[str], selectors: Selectors) -> set[str]:
    """The start of the list, halved until it fits."""
    count = len(ordered)
    while (
        count > 1 and sum(len(text) + 1 for text in selectors.exactly(set(ordered[:count]))) > MAX_SELECTION_CHARACTERS
    ):
        count //= 2
    return set(ordered[:count])
