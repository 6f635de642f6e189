"""Users' regular expressions, matched against the whole value and never for long."""

import re
import warnings
from collections.abc import Iterator

_SECONDS = 0.3
_REPEAT = re.compile(r"(?:[*+]|\{\d*,\}|\{(?:\d*,)?\d{2,}\})(?!\+)")
_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|.", re.DOTALL)
_BACKTRACKS = "can backtrack without end"


class Pattern:
    """`problem` says why it matches nothing. A match that runs out of time sets it too."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.problem: str | None = None
        self._matches: dict[str, bool] = {}
        try:
            with warnings.catch_warnings(action="ignore"):
                self._compiled = re.compile(text)
        except (re.error, RecursionError, OverflowError) as error:
            self.problem = f"is no regular expression ({error})"
        groups = list(_repeated_groups(text))
        self._is_always_quick = not groups and sum(map(text.count, "*+?{")) <= 2
        if not self.problem and any(map(_repeats_ambiguously, groups)):
            self.problem = _BACKTRACKS

    def matches(self, value: str) -> bool:
        if self.problem:
            return False
        if value not in self._matches:
            self._matches[value] = self._fullmatch(value)
        return self._matches[value]

    def _fullmatch(self, value: str) -> bool:
        if self._is_always_quick:
            return self._compiled.fullmatch(value) is not None
        # `re` cannot be given a time limit.
        import regex

        try:
            return regex.fullmatch(self.text, value, timeout=_SECONDS) is not None
        except TimeoutError:
            self.problem = _BACKTRACKS
        except regex.error as error:
            self.problem = f"is no regular expression ({error})"
        return False


def _repeated_groups(text: str) -> Iterator[str]:
    opened = []
    for token in _TOKEN.finditer(text):
        if token[0] == "(":
            opened.append(token.start())
        elif token[0] == ")" and opened:
            start = opened.pop()
            if _REPEAT.match(text, token.end()):
                yield text[start : token.end()]


def _repeats_ambiguously(group: str) -> bool:
    """`(a+)+` takes "aa" as one round or as two, so a failing match tries every split."""
    try:
        body = re.compile(group)
    except re.error:
        return False
    if group.startswith("(?>"):
        return False
    runs = (letter * length for letter in {*filter(str.isalnum, group), *"aA0"} for length in (1, 2, 3))
    return any(body.fullmatch(run) and body.fullmatch(run * 2) for run in runs)
