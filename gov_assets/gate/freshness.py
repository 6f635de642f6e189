"""Measuring sources with `dbt source freshness`."""

from collections.abc import Callable, Iterable

from gov_assets.dbt.results import read_freshness
from gov_assets.dbt.selectors import pinned
from gov_assets.gate.workspace import Workspace
from gov_assets.model.project import Project
from gov_assets.model.table import Measurement

_MAX_SOURCES = 400


def with_thresholds(project: Project, node_ids: Iterable[str]) -> set[str]:
    return {node_id for node_id in node_ids if project.nodes[node_id].freshness}


def measure(
    workspace: Workspace, project: Project, source_ids: Iterable[str], log: Callable[[str], None]
) -> dict[str, Measurement]:
    """Every source gets an answer. dbt leaves out one whose query failed, and absent is not fresh."""
    sources = [project.nodes[source_id] for source_id in sorted(source_ids)]
    measured = {}
    for start in range(0, len(sources), _MAX_SOURCES):
        batch = sources[start : start + _MAX_SOURCES]
        with workspace.connected_dbt.run("source freshness", "--select", *map(pinned, batch)) as freshness:
            for event in freshness.events():
                log(event.message)
            if freshness.finish() not in (0, 1):
                raise freshness.failure()
            found = read_freshness(freshness.path("sources.json"))
        for source in batch:
            errors = (event.message for event in freshness.errors if f" in source {source.name} (" in event.message)
            reason = " ".join(next(errors, "dbt gave no result for it").split())
            result = found.get(source.id)
            is_measured = result and result.status != "unmeasured"
            measured[source.id] = result if result and is_measured else Measurement("unmeasured", reason=reason)
    return measured
