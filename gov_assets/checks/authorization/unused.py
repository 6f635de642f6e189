"""Rules that admit no node of the project."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain

from msgspec.structs import replace

from gov_assets.checks.authorization.access import Authorizer, ReadRule
from gov_assets.checks.authorization.places import inherited_from, place_of, shown
from gov_assets.checks.check import Check, NodeJudge
from gov_assets.checks.facts import Facts
from gov_assets.model.finding import AUTHORIZATION, Finding, finding
from gov_assets.model.graph import Graph
from gov_assets.model.project import READABLE_KINDS, Node, Project

UNUSED_RULE = "unused-rule"


class UnusedRules:
    def __init__(self, project: Project, authorizer: Authorizer) -> None:
        self._project = project
        self._authorizer = authorizer
        self._is_used: dict[str, bool] = {}

    @cached_property
    def places(self) -> list[list[Node]]:
        """The nodes that share each list that the project itself has written."""
        project, places = self._project, dict[object, list[Node]]()
        for node in project.of_kind(*READABLE_KINDS):
            is_listed = isinstance(node.meta.get("authorize"), list)
            if is_listed and (node.package == project.name or inherited_from(project, node)):
                places.setdefault(place_of(project, node), []).append(node)
        return [sorted(nodes, key=lambda node: node.id) for nodes in places.values()]

    def of(self, nodes: list[Node]) -> list[ReadRule]:
        """`nodes` are those of one place."""
        rules = self._authorizer.policy(nodes[0]).rules
        return [rule for rule in rules if not self._admits_any(rule, nodes) and not rule.problem]

    def may_admit_elsewhere(self, rule: ReadRule) -> bool:
        """Whether it could admit a node on another target, where databases and schemas have other names."""
        rest = {name: pattern for name, pattern in rule.patterns.items() if name not in ("database", "schema")}
        return any(map(rule._replace(patterns=rest).admits, self._readers))

    def _admits_any(self, rule: ReadRule, nodes: list[Node]) -> bool:
        project, text = self._project, str(rule)
        if text not in self._is_used:
            likely = (project.nodes[child] for node in nodes for child in project.children[node.id])
            self._is_used[text] = any(map(rule.admits, chain(likely, self._readers)))
        if self._is_used[text] or "package_name" not in rule.patterns:
            return self._is_used[text]
        # Its readers may be in another project, which reads a model through `ref()` or through a source.
        is_for_others = not any(map(rule.patterns["package_name"].matches, self._packages))
        return is_for_others and any(node.kind != "source" for node in nodes)

    @cached_property
    def _readers(self) -> list[Node]:
        """Also as they are in production, and those that another target may enable."""
        nodes = [*self._project.nodes.values(), *self._project.disabled.values()]
        places = ((node, node.deferred_relation) for node in nodes)
        return nodes + [replace(n, database=at.database, schema=at.schema, alias=at.table) for n, at in places if at]

    @cached_property
    def _packages(self) -> set[str]:
        return {node.package for node in self._readers if not node.is_foreign}


def _prepare(graph: Graph, facts: Facts) -> NodeJudge:
    project = graph.project
    unused = UnusedRules(project, Authorizer(project, facts.config))
    places = {nodes[0].id: nodes for nodes in unused.places}

    def judge(node: Node) -> Iterator[Finding]:
        for rule in unused.of(places[node.id]) if node.id in places else ():
            folder = inherited_from(project, node)
            owner = f"{shown(folder)} in dbt_project.yml" if folder else node.label
            message = f"The rule {rule} of {owner} admits no node of the project."
            remedy = "run `gov adopt --prune-rules --write`, which removes it."
            if unused.may_admit_elsewhere(rule):
                remedy = "remove it by hand, unless it is meant for another target."
            yield finding(UNUSED_RULE, node.id, message, remedy, severity="warn", related=str(rule))

    return judge


CHECK = Check(
    name=AUTHORIZATION,
    word="authorization",
    codes={UNUSED_RULE: "A meta.authorize rule admits no node of the project."},
    prepare=_prepare,
)
