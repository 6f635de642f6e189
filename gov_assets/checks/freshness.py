"""A source that is too old, or whose age is unknown, holds what is built from it."""

from collections.abc import Iterator

from gov_assets.checks.facts import Facts
from gov_assets.model.finding import Finding, finding
from gov_assets.model.project import Node, Project
from gov_assets.model.table import Measurement

_REMEDY = "load it, or pass it once with a reason: `allow_stale` in the run config, or `gov build --allow-stale`."


def check(project: Project, facts: Facts) -> Iterator[Finding]:
    for source_id, measured in (facts.freshness or {}).items():
        if source_id not in facts.scope or measured.status == "pass":
            continue
        source = project.nodes[source_id]
        message = _problem(source, measured)
        if measured.status == "warn":
            yield finding("stale-source", source.id, message, "check the job that loads it.", severity="warn")
        elif reason := facts.overrides.get(source.id):
            yield finding(
                "stale-source", source.id, f"{message} This run passed it: {reason}", "load it.", severity="warn"
            )
        else:
            yield finding("stale-source", source.id, message, _REMEDY)


def _problem(source: Node, measured: Measurement) -> str:
    if measured.status == "unmeasured" or source.freshness is None:
        return f"The freshness of {source.label} could not be measured: {(measured.reason or '').rstrip('.')}."
    limit = source.freshness.warn_after if measured.status == "warn" else source.freshness.error_after
    age = "has no rows" if (measured.loaded_at or "").startswith("0001") else f"is {_span(measured.age_seconds)} old"
    return f"{source.label} {age}, and its {measured.status}_after is {_span(limit)}."


def _span(seconds: float | None) -> str:
    seconds = seconds or 0
    unit, size = ("days", 86400) if seconds >= 2 * 86400 else ("hours", 3600) if seconds >= 7200 else ("minutes", 60)
    return f"{round(seconds / size, 1):g} {unit}"
