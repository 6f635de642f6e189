"""Which sources are measured, and what counts as an answer."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from gov_assets.model.project import Node, Project
from gov_assets.model.table import Measurement

# Asks dbt how fresh the sources are, and runs no hook. A source that is left out was not measured.
Measure = Callable[[Sequence[Node]], Mapping[str, Measurement]]

_WILDCARD = "a wildcard table has no modification time of its own, and always looks fresh. Give it a loaded_at_field"


def with_thresholds(project: Project, node_ids: Iterable[str]) -> set[str]:
    return {node_id for node_id in node_ids if project.nodes[node_id].freshness}


def measure(ask: Measure, project: Project, source_ids: Iterable[str]) -> dict[str, Measurement]:
    """Every source gets an answer. One of which dbt says nothing is not fresh."""
    sources = [project.nodes[source_id] for source_id in sorted(source_ids)]
    measurable = [source for source in sources if not _is_bare_wildcard(source)]
    found = ask(measurable) if measurable else {}
    return {
        source.id: found.get(source.id)
        or Measurement("unmeasured", reason=_WILDCARD if _is_bare_wildcard(source) else "dbt gave no result for it")
        for source in sources
    }


def _is_bare_wildcard(source: Node) -> bool:
    return "*" in source.relation.table and not (source.freshness and source.freshness.loaded_at)
