"""A source that is too old, or whose age is unknown, holds what is built from it."""

import shlex
from collections.abc import Iterator
from functools import partial
from typing import Literal

from gov_assets.checks.check import Check, Need, Unknown
from gov_assets.checks.facts import Facts
from gov_assets.model.finding import SOURCE_FRESHNESS, Finding, finding
from gov_assets.model.project import Node
from gov_assets.model.run import PASSED_BY_RUN
from gov_assets.model.table import Measurement
from gov_assets.model.wording import count


def is_passed(facts: Facts, source_id: str) -> bool:
    """Whether this run builds from the source although it may be stale."""
    return source_id in facts.overrides or _covers_window(facts, source_id)


def _covers_window(facts: Facts, source_id: str) -> bool:
    measured = (facts.freshness or {}).get(source_id)
    loaded_at = measured.loaded_time if measured else None
    return bool(facts.window_end and loaded_at and loaded_at >= facts.window_end)


def _judge(facts: Facts, source: Node) -> Iterator[Finding | Unknown]:
    measured = (facts.freshness or {}).get(source.id)
    if measured is None:
        yield Unknown("freshness", "it was not measured", {"stale-source"}, withholds_result=True, is_listed=False)
    elif measured.status == "warn":
        remedy = "check the job that loads it."
        yield finding("stale-source", source.id, _problem(source, measured), remedy, severity="warn")
    elif measured.status != "pass" and is_passed(facts, source.id):
        reason = facts.overrides.get(source.id) or "it was loaded after the end of the run's time window."
        message = f"{_problem(source, measured)} {PASSED_BY_RUN}: {reason}"
        yield finding("stale-source", source.id, message, "load it.", severity="warn")
    elif measured.status != "pass":
        remedy = f"load it, or {how_to_pass('stale', source.label)}"
        yield finding("stale-source", source.id, _problem(source, measured), remedy)


def how_to_pass(what: Literal["stale", "failed"], name: str) -> str:
    """It names the run tag, since that works in every kind of op, and the run config does not."""
    command = f"gov build --allow-{what} {shlex.quote(f'{name}=REASON')}"
    return f"pass it once: give a Dagster run the tag `gov_allow_{what}/{name}` with the reason, or run `{command}`."


def _problem(source: Node, measured: Measurement) -> str:
    if measured.status == "unmeasured" or source.freshness is None:
        return f"The freshness of {source.label} could not be measured: {(measured.reason or '').rstrip('.')}."
    limit = source.freshness.warn_after if measured.status == "warn" else source.freshness.error_after
    if not (measured.loaded_at or "").startswith("0001"):
        age = f"is {_span(measured.age_seconds)} old"
    elif measured.has_rows is None:
        age = "is empty or has only null timestamps"
    else:
        age = f"has only null timestamps in {source.freshness.loaded_at}" if measured.has_rows else "has no rows"
    return f"{source.label} {age}, and its {measured.status}_after is {_span(limit)}."


def _span(seconds: float | None) -> str:
    seconds = seconds or 0
    unit, size = ("day", 86400) if seconds >= 2 * 86400 else ("hour", 3600) if seconds >= 3600 else ("minute", 60)
    return count(round(seconds / size, 1), unit)


CHECK = Check(
    name=SOURCE_FRESHNESS,
    description="It was loaded within its thresholds.",
    codes={"stale-source": "A source is too old, or its age could not be measured."},
    needs={Need.RUN},
    declared_on=lambda graph, _config: (source.id for source in graph.project.of_kind("source") if source.freshness),
    prepare=lambda _graph, facts: partial(_judge, facts),
)
