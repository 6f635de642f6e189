"""`meta.authorize`: who may read a node."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from gov_assets.checks.authorization.patterns import Pattern
from gov_assets.model.config import Config
from gov_assets.model.errors import suggestion
from gov_assets.model.graph import Graph
from gov_assets.model.project import READABLE_KINDS, Node, Project

# A rule with one rung needs all before it. `alias` stands for `identifier`.
LADDER = ("resource_type", "database", "schema", "identifier", "tags")
PROPERTIES = (*LADDER, "alias", "name", "package_name", "group", "path")
_FIELDS = {"resource_type": "kind", "package_name": "package"}
_DEFAULT_EXCLUDED = ("test", "analysis")
# These only describe a model, and dbt-authorized-models does not see them.
_NO_READERS = frozenset({"unit_test", "metric", "semantic_model", "saved_query"})


def reader_values(reader: Node, name: str) -> tuple[str, ...]:
    """What a property is for this reader. One matching value is enough."""
    if name == "tags":
        return reader.tags
    if name == "group":
        return (reader.group,) if reader.group else ()
    return (reader.relation.table if name in ("identifier", "alias") else getattr(reader, _FIELDS.get(name, name)),)


class ReadRule(NamedTuple):
    number: int
    patterns: Mapping[str, Pattern]
    shape_problem: str | None = None

    @property
    def problem(self) -> str | None:
        broken = (f"{name} '{p.text}' {p.problem}" for name, p in self.patterns.items() if p.problem)
        return self.shape_problem or next(broken, None)

    def failed_properties(self, reader: Node) -> list[str]:
        return [name for name, p in self.patterns.items() if not any(map(p.matches, reader_values(reader, name)))]

    def admits(self, reader: Node) -> bool:
        for name, pattern in self.patterns.items():
            if not any(map(pattern.matches, reader_values(reader, name))):
                return False
        return not self.shape_problem

    def __str__(self) -> str:
        return "{" + ", ".join(f"{name}: {pattern.text}" for name, pattern in self.patterns.items()) + "}"


class Policy(NamedTuple):
    rules: tuple[ReadRule, ...] = ()
    is_open: bool = False
    # False where the node has no `meta.authorize`. An empty list is declared, and admits nobody.
    is_declared: bool = True

    def admits(self, reader: Node) -> bool:
        return self.is_open or any(rule.admits(reader) for rule in self.rules)

    def nearest_rule(self, reader: Node) -> ReadRule | None:
        valid = [rule for rule in self.rules if not rule.problem]

        def distance(rule: ReadRule) -> tuple[int, int]:
            failed = len(rule.failed_properties(reader))
            return failed, failed - len(rule.patterns)

        return min(valid, key=distance, default=None)


# For another project's model without rules, by whether dbt's `access` makes it public.
_BY_ACCESS = {is_public: Policy(is_open=is_public, is_declared=False) for is_public in (True, False)}


class Authorizer:
    """Judges edges for one project. Most nodes share their rules, so each list is parsed once."""

    def __init__(self, project: Project, config: Config) -> None:
        scoped = project.vars.get(project.name)
        variables = {**project.vars, **(scoped if isinstance(scoped, dict) else {})}
        settings = variables.get("dbt_authorized_models")
        settings = settings if isinstance(settings, dict) else {}
        excluded = settings.get("exclude_resource_types", _DEFAULT_EXCLUDED) or ()
        self.enforced = str(settings.get("enforce", True)).lower() not in ("false", "no", "off", "0")
        self.excluded_kinds = _NO_READERS | ({excluded} if isinstance(excluded, str) else set(map(str, excluded)))
        self._project_name = project.name
        self._allows_by_default = config.authorization.default == "allow"
        self._allows_packages = config.authorization.packages == "allow"
        self._policies: dict[str, Policy] = {}
        self._by_object: dict[int, tuple[Policy, Any]] = {}
        self._patterns: dict[str, Pattern] = {}

    def policy(self, node: Node) -> Policy:
        declared = node.meta.get("authorize")
        if declared is None and (node.is_foreign or node.is_ruled_upstream):
            return _BY_ACCESS[node.is_public or node.is_ruled_upstream]
        return self.policy_of(declared)

    def policy_of(self, declared: Any) -> Policy:
        """From a value of `meta.authorize`."""
        if id(declared) not in self._by_object:
            key = repr(declared)
            if key not in self._policies:
                self._policies[key] = self._parse(declared)
            # The value is kept too, so that no other object gets its id.
            self._by_object[id(declared)] = self._policies[key], declared
        return self._by_object[id(declared)][0]

    def is_protected(self, node: Node) -> bool:
        return node.kind in READABLE_KINDS and not self.policy(node).is_open

    def admits(self, reader: Node, target: Node) -> bool:
        if reader.kind in self.excluded_kinds or target.kind not in READABLE_KINDS:
            return True
        return self.rules_admit(reader, target)

    def rules_admit(self, reader: Node, target: Node) -> bool:
        """Also for a kind of reader that is not judged, such as a test."""
        if reader.kind == "operation" and reader.package == target.package != self._project_name:
            return True
        policy = self.policy(target)
        if target.is_foreign and not policy.is_declared and reader.package == target.package:
            return target.access != "private" or reader.group == target.group
        if self._allows_packages and not policy.is_declared and self.is_of_package(reader, target.package):
            return True
        return policy.admits(reader) or (reader.kind == "exposure" and not policy.is_declared)

    def is_of_package(self, reader: Node, package: str) -> bool:
        """A generic test belongs to the package that defines it, wherever it is used."""
        return package != self._project_name and package in (reader.package, *defining_packages(reader))

    def _parse(self, declared: Any) -> Policy:
        if declared is None:
            return Policy(is_open=self._allows_by_default, is_declared=False)
        if declared in ("*", ["*"]):
            return Policy(is_open=True)
        if declared in ("", {}):
            return Policy()
        if not isinstance(declared, list):
            return Policy((ReadRule(1, {}, 'it must be "*" or a list of rules'),))
        return Policy(tuple(self._rule(number, rule) for number, rule in enumerate(declared, 1)))

    def _rule(self, number: int, rule: Any) -> ReadRule:
        if problem := _shape_problem(rule):
            return ReadRule(number, {}, problem)
        for text in rule.values():
            if text not in self._patterns:
                self._patterns[text] = Pattern(text)
        return ReadRule(number, {name: self._patterns[text] for name, text in rule.items()})


def defining_packages(node: Node) -> list[str]:
    """Of the generic test that this node uses."""
    macros = (key.split(".", 2) for key in node.macros) if node.test else ()
    return [package for _, package, name in macros if name.startswith("test_")]


def exactly(text: str) -> str:
    """The pattern that matches this text alone."""
    return re.sub(r"[.^$*+?{}\[\]\\|()]", r"\\\g<0>", text)


def rule_naming(reader: Node) -> dict[str, str]:
    """It names no database or schema, since those differ between targets."""
    return {"resource_type": reader.kind, "package_name": exactly(reader.package), "name": exactly(reader.name)}


def guards(graph: Graph, named: Node, through_ref: bool) -> list[Node]:
    """The other nodes on this node's table whose rules, if they have any, its readers must pass too."""
    others = map(graph.project.nodes.__getitem__, graph.twins(named.id))
    # A source on a model's table describes what dbt builds, and says nothing of who may `ref()` the model.
    skips_sources = through_ref and named.kind in ("model", "snapshot")
    return [other for other in others if not (skips_sources and other.kind == "source")]


def _shape_problem(rule: Any) -> str | None:
    if rule == "*":
        return '"*" must stand alone'
    if not isinstance(rule, dict) or not rule:
        return "a rule must be a mapping with at least one property"
    for name, value in rule.items():
        if name not in PROPERTIES:
            return f"'{name}' is no property.{suggestion(name, PROPERTIES)}".rstrip(".")
        if not isinstance(value, str):
            return f"{name} must be one regular expression, in quotes, and is {value!r}"
    present = {"identifier" if name == "alias" else name for name in rule}
    highest = max((rung for rung, name in enumerate(LADDER) if name in present), default=0)
    if missing := [name for name in LADDER[:highest] if name not in present]:
        return f"a rule with {LADDER[highest]} also needs {', '.join(missing)} (use '.*' for any)"
    return None
