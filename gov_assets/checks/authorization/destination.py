"""A node lands only where this target may write, and on a table of its own."""

import re
from collections.abc import Iterator

from gov_assets.checks.facts import Facts
from gov_assets.model.config import Destination
from gov_assets.model.finding import AUTHORIZATION, Finding, Skipped, finding
from gov_assets.model.project import Node, Project


def check(project: Project, facts: Facts) -> Iterator[Finding | Skipped]:
    writers = [node for node in project.nodes.values() if _writes(node)]
    # BigQuery's datasets and tables are case-sensitive; other warehouses fold names.
    folds_case = project.adapter != "bigquery"
    yield from _shared_tables(writers, facts, folds_case)
    destinations = facts.config.destinations
    if destinations and facts.target not in destinations:
        reason = (
            f"none are set for the target {facts.target}" if facts.target else "the target is unknown: pass --target"
        )
        yield Skipped(check=AUTHORIZATION, what="destinations", reason=reason)
    if facts.target is None or facts.target not in destinations:
        return
    allowed = destinations[facts.target]
    for node in writers:
        if node.id in facts.scope and not any(_contains(place, node, folds_case) for place in allowed):
            listed = ", ".join(f"{place.database} / {place.schema}" for place in allowed) or "nowhere"
            yield finding(
                "wrong-destination",
                node.id,
                f"{node.label} lands in {node.relation}, and the target {facts.target} may only write to {listed}.",
                f"`gov explain {node.label}` shows which setting puts it there.",
            )


def _writes(node: Node) -> bool:
    return node.is_buildable or node.kind == "function" or bool(node.test and node.test.stores_failures)


def _contains(place: Destination, node: Node, folds_case: bool) -> bool:
    flags = re.IGNORECASE if folds_case else re.NOFLAG
    return bool(re.fullmatch(place.database, node.database, flags) and re.fullmatch(place.schema, node.schema, flags))


def _shared_tables(writers: list[Node], facts: Facts, folds_case: bool) -> Iterator[Finding]:
    by_table: dict[str, list[Node]] = {}
    for node in writers:
        if node.is_buildable:
            table = str(node.relation)
            by_table.setdefault(table.lower() if folds_case else table, []).append(node)
    for sharing in by_table.values():
        for node in sharing if len(sharing) > 1 else ():
            other = min((entry for entry in sharing if entry is not node), key=lambda entry: entry.id)
            if node.id in facts.scope:
                yield finding(
                    "wrong-destination",
                    node.id,
                    f"{node.label} and {other.label} both land on {node.relation}, so one overwrites the other.",
                    "give one of them another alias or schema.",
                    related=other.id,
                )
