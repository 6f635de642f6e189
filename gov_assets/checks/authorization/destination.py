"""A node writes only where this target may, and lands on a table of its own."""

import re
from collections.abc import Iterator

from gov_assets.checks.check import Check, Unknown
from gov_assets.checks.facts import Facts
from gov_assets.model.finding import AUTHORIZATION, Finding, finding
from gov_assets.model.graph import Graph
from gov_assets.model.project import Node
from gov_assets.warehouses.kinds import kind_of


class Destinations:
    def __init__(self, graph: Graph, facts: Facts) -> None:
        self._graph = graph
        self._facts = facts
        self._kind = kind_of(graph.project.adapter)
        # None where this target is not restricted.
        self._allowed = facts.config.destinations.get(facts.target or "")

    def __call__(self, node: Node) -> Iterator[Finding]:
        yield from self._shared_table(node)
        if self._allowed is None:
            return
        listed = ", ".join(f"{place.database} / {place.schema}" for place in self._allowed) or "nowhere"
        limit = f"the target {self._facts.target} may only write to {listed}"
        if _has_table(node) and not self.allows(node.database, node.schema):
            remedy = f"`gov explain {node.label}` shows which setting puts it there."
            yield finding("wrong-destination", node.id, f"{node.label} lands in {node.relation}, and {limit}.", remedy)
        for table in self._facts.lineage.of(node.id).writes if self._facts.lineage else ():
            schema = table.schema or self._kind.default_schema or node.schema
            if not self.allows(table.database or node.database, schema):
                message = f"{node.label} has a statement that writes {table}, and {limit}."
                remedy = "write to a place that depends on the target, or add this one to `destinations`."
                yield finding("wrong-destination", node.id, message, remedy, related=str(table))

    def allows(self, database: str, schema: str) -> bool:
        flags = re.IGNORECASE if self._kind.folds_case else re.NOFLAG
        return self._allowed is None or any(
            re.fullmatch(place.database, database, flags) and re.fullmatch(place.schema, schema, flags)
            for place in self._allowed
        )

    def _shared_table(self, node: Node) -> Iterator[Finding]:
        twins = map(self._graph.project.nodes.__getitem__, sorted(self._graph.twins(node.id)))
        same = (o for o in twins if o.is_buildable and (self._kind.folds_case or o.relation == node.relation))
        if node.is_buildable and (other := next(same, None)):
            message = f"{node.label} and {other.label} both land on {node.relation}, so one overwrites the other."
            remedy = "give one of them another alias or schema."
            yield finding("wrong-destination", node.id, message, remedy, related=other.id)


def _has_table(node: Node) -> bool:
    return node.is_buildable or node.kind == "function" or bool(node.test and node.test.stores_failures)


def _unrestricted(_graph: Graph, facts: Facts) -> Iterator[Unknown]:
    if facts.config.destinations and facts.target not in facts.config.destinations:
        why = f"none are set for the target {facts.target}" if facts.target else "the target is unknown: pass --target"
        yield Unknown("destinations", why, {"wrong-destination"})


CHECK = Check(
    name=AUTHORIZATION,
    word="destination",
    codes={"wrong-destination": "A node writes outside this target's destinations, or lands on another's table."},
    prepare=Destinations,
    of_project=_unrestricted,
)
