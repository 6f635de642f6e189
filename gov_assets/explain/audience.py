"""Which of the project's nodes may read a node, whether or not they do."""

import re
from collections import defaultdict
from collections.abc import Hashable

from gov_assets.checks.authorization.access import Authorizer, Policy, guards, reader_values
from gov_assets.checks.authorization.patterns import Pattern
from gov_assets.checks.facts import Facts
from gov_assets.lineage.names import TableIndex
from gov_assets.model.graph import Graph
from gov_assets.model.project import Node, Project


class Audiences:
    """After `gov adopt` every node has rules of its own, so trying each on every reader would take too long."""

    def __init__(self, project: Project, facts: Facts, authorizer: Authorizer) -> None:
        self._graph = Graph(project, facts.lineage.twins if facts.lineage else TableIndex(project).twins())
        self._authorizer = authorizer
        self.readers = {n.id: n for n in project.of_kind("model", "snapshot", "exposure") if not n.is_foreign}
        # These can be admitted without a rule.
        self._unruled = {
            node.id
            for node in self.readers.values()
            if node.package != project.name or node.kind == "exposure" or node.kind in authorizer.excluded_kinds
        }
        self._by_value: dict[str, dict[str, set[str]]] = {}
        self._matching: dict[tuple[str, str], set[str]] = {}
        self._known: dict[Hashable, tuple[str, ...]] = {}

    def of(self, node: Node) -> tuple[str, ...]:
        """The node itself may be among them."""
        others = self.other_rulers(node)
        policy, is_private = self._authorizer.policy(node), node.access == "private"
        key = id(policy), node.package, node.is_foreign, is_private, is_private and node.group, *(o.id for o in others)
        if key not in self._known:
            self._known[key] = tuple(
                reader.id
                for reader in map(self.readers.__getitem__, sorted(self._candidates(policy)))
                if all(self._authorizer.admits(reader, guard) for guard in (node, *others))
                and (not is_private or reader.group == node.group)
            )
        return self._known[key]

    def other_rulers(self, node: Node) -> list[Node]:
        """The other nodes on its table whose rules a reader must pass too."""
        return [other for other in guards(self._graph, node, through_ref=True) if "authorize" in other.meta]

    def upstream_of(self, node: Node) -> list[Node]:
        """The other projects' models on this node's table."""
        others = map(self._graph.project.nodes.__getitem__, self._graph.twins(node.id))
        return [other for other in others if other.upstream]

    def _candidates(self, policy: Policy) -> set[str]:
        if policy.is_open:
            return set(self.readers)
        found = set(self._unruled)
        for rule in policy.rules:
            if matches := sorted((self._match(name, pattern) for name, pattern in rule.patterns.items()), key=len):
                found |= matches[0].intersection(*matches[1:])
        return found

    def _match(self, name: str, pattern: Pattern) -> set[str]:
        if name not in self._by_value:
            self._by_value[name] = defaultdict(set)
            for reader in self.readers.values():
                for value in reader_values(reader, name):
                    self._by_value[name][value].add(reader.id)
        if (name, pattern.text) not in self._matching:
            readers = self._by_value[name]
            is_literal = re.escape(pattern.text) == pattern.text
            values = [pattern.text] if is_literal else list(filter(pattern.matches, readers))
            self._matching[name, pattern.text] = set().union(*(readers.get(value, ()) for value in values))
        return self._matching[name, pattern.text]
