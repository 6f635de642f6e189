"""A CODEOWNERS file as GitHub reads it: the last line that matches a path decides."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from codeowners import path_to_regex

_OWNER = re.compile(r"@[A-Za-z0-9][\w-]*(/[\w.-]+)?|[^@\s#]+@[\w-]+(\.[\w-]+)+")
_FIELD = re.compile(r"(?:\\.|\S)+")
# GitHub has no negation and no ranges, and skips a line that tries them.
_UNSUPPORTED = re.compile(r"^!|^\\#|(?<!\\)\[|\*\*\*")


class Line(NamedTuple):
    number: int
    pattern: str
    owners: tuple[str, ...]


def is_owner(text: str) -> bool:
    return _OWNER.fullmatch(text) is not None


def pattern_for(path: str) -> str:
    """A pattern for one file, or for a folder if the path ends in a slash."""
    return "/" + re.sub(r"[^\S ]|[\[\]#*\\]", "?", path).replace(" ", "\\ ")


class OwnersFile:
    def __init__(self, text: str) -> None:
        # The numbers of the lines that GitHub skips.
        self.invalid: list[int] = []
        # A managed block has thousands of plain paths, which are looked up rather than matched.
        self._plain: dict[str, Line] = {}
        self._globs: list[tuple[re.Pattern[str], Line]] = []
        for line in self._lines(text):
            if line.pattern.startswith("/") and len(line.pattern) > 1 and not re.search(r"[*?\\]", line.pattern):
                self._plain[line.pattern[1:]] = line
            else:
                self._globs.append((path_to_regex(line.pattern), line))

    def deciding_line(self, path: str) -> Line | None:
        folders = [str(folder) for folder in PurePosixPath(path).parents]
        matches = [self._plain.get(key) for key in (path, *folders, *(f"{folder}/" for folder in folders))]
        matches.append(next((line for glob, line in reversed(self._globs) if glob.search(path)), None))
        return max(filter(None, matches), default=None)

    def _lines(self, text: str) -> Iterator[Line]:
        for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
            fields = _FIELD.findall(re.split(r"(?:^|\s)#", line)[0])
            if not fields:
                continue
            if _UNSUPPORTED.search(fields[0]) or not all(map(is_owner, fields[1:])):
                self.invalid.append(number)
            else:
                yield Line(number, fields[0], tuple(fields[1:]))
