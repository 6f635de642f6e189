"""Places that are no node's table, and yet lead to a node's rows: files, and views and routines outside the project."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from gov_assets.model.project import Project
from gov_assets.model.table import Definition

_URL = re.compile(r"\w+://")


class Files:
    """The files that hold the rows of a seed, an external source or an external model."""

    def __init__(self, project: Project) -> None:
        self._root = project.root.as_posix() if project.root else ""
        self._paths = [(self._plain(path), node.id) for node in project.nodes.values() for path in node.files]

    def nodes_at(self, path: str) -> tuple[str, ...]:
        """Either path may be a pattern, or a folder that holds the other."""
        path = self._plain(path)
        found = (node_id for known, node_id in self._paths if _covers(known, path) or _covers(path, known))
        return tuple(dict.fromkeys(found))

    def _plain(self, path: str) -> str:
        path = path.replace("\\", "/").removeprefix("file://").replace("**/", "*")
        if not (_URL.match(path) or path.startswith("*")):
            path = posixpath.normpath(posixpath.join(self._root or "/", path))
        return path.lower().rstrip("/")


def _covers(pattern: str, path: str) -> bool:
    return pattern == path or fnmatchcase(path, pattern) or (bool(pattern) and path.startswith(f"{pattern}/"))


class KnownDefinitions:
    """What hooks have defined, and what the warehouse has told. Of a name that has several, all count."""

    def __init__(self) -> None:
        self._by_name: dict[tuple[str, bool], list[Definition]] = defaultdict(list)

    def add(self, definitions: Iterable[Definition]) -> set[str]:
        """Returns the last names, in lower case, of those that are new."""
        new = set()
        for definition in definitions:
            known = self._by_name[definition.name[-1].lower(), definition.is_routine]
            if definition not in known:
                known.append(definition)
                new.add(definition.name[-1].lower())
        return new

    def of(self, name: Sequence[str], is_routine: bool) -> list[Definition]:
        """A part that either name leaves out matches any. DuckDB's `database.view` leaves out the middle one."""
        wanted = [part.lower() for part in name]

        def matches(known: Sequence[str]) -> bool:
            pairs = zip(reversed(known), reversed(wanted), strict=False)
            return all(a == b or not a or not b for a, b in pairs) or [*known[:1], *known[2:]] == wanted

        candidates = self._by_name.get((wanted[-1], is_routine), ())
        return [definition for definition in candidates if matches([part.lower() for part in definition.name])]
