"""A source that is too old, or whose age is unknown, holds what is built from it."""

from collections.abc import Iterator
from functools import partial

from gov_assets.checks.check import Check, Need, Unknown
from gov_assets.checks.facts import Facts
from gov_assets.model.finding import SOURCE_FRESHNESS, Finding, finding
from gov_assets.model.project import Node
from gov_assets.model.table import Measurement

_REMEDY = "load it, or pass it once with a reason: `allow_stale` in the run config, or `gov build --allow-stale`."


def _judge(facts: Facts, source: Node) -> Iterator[Finding | Unknown]:
    measured = (facts.freshness or {}).get(source.id)
    if measured is None:
        yield Unknown("freshness", "it was not measured", {"stale-source"}, withholds_result=True, is_listed=False)
    elif measured.status == "warn":
        remedy = "check the job that loads it."
        yield finding("stale-source", source.id, _problem(source, measured), remedy, severity="warn")
    elif measured.status != "pass" and (reason := facts.overrides.get(source.id)):
        message = f"{_problem(source, measured)} This run passed it: {reason}"
        yield finding("stale-source", source.id, message, "load it.", severity="warn")
    elif measured.status != "pass":
        yield finding("stale-source", source.id, _problem(source, measured), _REMEDY)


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


CHECK = Check(
    name=SOURCE_FRESHNESS,
    description="It was loaded within its thresholds.",
    codes={"stale-source": "A source is too old, or its age could not be measured."},
    needs={Need.RUN},
    declared_on=lambda graph, _config: (source.id for source in graph.project.of_kind("source") if source.freshness),
    prepare=lambda _graph, facts: partial(_judge, facts),
)
