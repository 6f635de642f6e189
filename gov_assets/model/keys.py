"""The keys that a dbt project writes for the gate, and which other spellings are slips for them."""

import re
from collections.abc import Iterable
from functools import lru_cache

TAGS_KEY = "policy_tags"
# In the `meta` of a node, and in that of a column.
NODE_KEYS = ("authorize", "lineage", "publish", "max_row_loss", "keep_versions")
COLUMN_KEYS = ("declassified",)
# One letter is all that tells a shorter word from another, as with `pii` and `phi`.
_LONG = 6


def meant_key(written: str, keys: Iterable[str]) -> str | None:
    """The one of `keys` that it is, or from which it is one typing slip away."""
    keys = tuple(keys)
    return written if written in keys else next((key for key in keys if _is_slip(written, key)), None)


@lru_cache(maxsize=4096)
def _is_slip(written: str, key: str) -> bool:
    """Letter case and separators aside: one letter more, less or different, or two that have changed places."""
    a, b = (re.sub(r"[-_ ]", "", text.lower()) for text in (written, key))
    if a == b or len(key) < _LONG:
        return a == b
    start = next((at for at, pair in enumerate(zip(a, b, strict=False)) if pair[0] != pair[1]), min(len(a), len(b)))
    a, b = a[start:], b[start:]
    return a[1:] in (b, b[1:]) or a == b[1:] or (a[:2] == b[1::-1] and a[2:] == b[2:])
