"""dbt's selection syntax, for `--select`. Asking dbt takes seconds, and `--manifest` has no dbt to ask."""

import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from gov_assets.model.errors import GovError
from gov_assets.model.project import TEST_KINDS, Node, Project

_TERM = re.compile(r"(@)?(?:(\d*)(\+))?(?:([\w.]+):)?(.*?)(?:(\+)(\d*))?")

# Answers a `method:value` that is not known here.
Fallback = Callable[[str], set[str]]


def select(
    project: Project, selectors: Iterable[str], fallback: Fallback, strict: bool = True, with_tests: bool = False
) -> set[str]:
    """Spaces are a union, commas an intersection. If `strict`, a name that matches nothing is an error.

    With `with_tests`, `orders,test_type:generic` selects the generic tests that read `orders`, as in dbt. That applies
    to each intersection that has no model in it.
    """
    selected: set[str] = set()
    for union in " ".join(selectors).split():
        sides = [_term(project, term, fallback, strict) for term in union.split(",")]
        shared = set.intersection(*sides)
        if with_tests and len(sides) > 1 and not any(project.nodes[key].is_buildable for key in shared):
            shared = set.intersection(*(side | tests_reading(project, side) for side in sides))
        selected |= shared
    return selected


def tests_reading(project: Project, node_ids: set[str]) -> set[str]:
    return {test.id for test in project.of_kind(*TEST_KINDS) if not node_ids.isdisjoint(test.parents)}


def _term(project: Project, term: str, fallback: Fallback, strict: bool) -> set[str]:
    parsed = _TERM.fullmatch(term)
    if not parsed or not parsed[5]:
        raise GovError(f"'{term}' is no dbt selector.")
    at, depth_up, up, method, value, down, depth_down = parsed.groups()
    method = method or ("path" if "/" in value else "file" if value.endswith((".sql", ".py", ".csv")) else "fqn")
    if (method, value) == ("package", "this"):
        value = project.name
    if method in _METHODS:
        found = {node.id for node in project.nodes.values() if _METHODS[method](node, value)}
        is_known = found or any(_METHODS[method](node, value) for node in project.disabled.values())
        if strict and not is_known and method in ("fqn", "path", "file", "source", "exposure"):
            raise GovError(f"the selector '{term}' matches nothing in {project.name}.")
    else:
        found = fallback(f"{method}:{value}") & project.nodes.keys()
    if at:
        return project.with_ancestors(project.with_descendants(found))
    above = _steps(found, lambda node_id: project.nodes[node_id].parents, depth_up) if up else set()
    below = _steps(found, project.children.__getitem__, depth_down) if down else set()
    return found | above | below


def _steps(start: set[str], neighbours: Callable[[str], Sequence[str]], depth: str) -> set[str]:
    seen, edge, left = set(start), start, int(depth) if depth else -1
    while edge and left:
        edge = {neighbour for node_id in edge for neighbour in neighbours(node_id)} - seen
        seen |= edge
        left -= 1
    return seen


def _fqn(node: Node, value: str) -> bool:
    if node.kind == "source":
        return False
    if "." not in value and fnmatchcase(node.name, value):
        return True
    if node.version and "_".join(node.fqn[-2:]) == "_".join(value.split(".")[-2:]):
        return True
    names = (".".join(node.fqn), ".".join(node.fqn[1:]))
    return any(fnmatchcase(name, value) or name.startswith(f"{value}.") for name in names)


def _path(node: Node, value: str) -> bool:
    path, pattern = PurePosixPath(node.path), PurePosixPath("/", value)
    places = [path, *path.parents, PurePosixPath(node.yaml_path or path)]
    return any(PurePosixPath("/", place) == pattern or _globs(place, pattern) for place in places)


def _globs(place: PurePosixPath, pattern: PurePosixPath) -> bool:
    if "**" in pattern.parts:
        return any(fnmatchcase(f"/{place}", str(pattern).replace("/**", deep)) for deep in ("", "/*"))
    return PurePosixPath("/", place).match(str(pattern))


def _source(node: Node, value: str) -> bool:
    parts = value.split(".")
    wanted = {1: ["*", *parts, "*"], 2: ["*", *parts]}.get(len(parts), parts)
    return node.kind == "source" and all(map(fnmatchcase, (node.package, node.source_name or "", node.name), wanted))


_METHODS: dict[str, Callable[[Node, str], bool]] = {
    "fqn": _fqn,
    "path": _path,
    "file": lambda node, value: any(fnmatchcase(getattr(PurePosixPath(node.path), p), value) for p in ("name", "stem")),
    "source": _source,
    "exposure": lambda node, value: node.kind == "exposure" and fnmatchcase(node.name, value.rpartition(".")[2]),
    "tag": lambda node, value: any(fnmatchcase(tag, value) for tag in node.tags),
    "group": lambda node, value: fnmatchcase(node.group or "", value) and bool(node.group),
    "access": lambda node, value: node.kind == "model" and node.access == value,
    "package": lambda node, value: fnmatchcase(node.package, value),
    "resource_type": lambda node, value: node.kind == value,
    "config.materialized": lambda node, value: node.materialized == value,
}
