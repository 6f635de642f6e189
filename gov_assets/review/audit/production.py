"""The state of production: which tables past runs have left held or failed, why, and who reads them."""

from collections.abc import Iterator, Mapping, Sequence, Set
from datetime import datetime
from typing import Literal

from msgspec import Struct

from gov_assets.checks.failed_tests import tested_by
from gov_assets.model.graph import Graph
from gov_assets.model.project import Project
from gov_assets.model.wording import count, few
from gov_assets.report.failures import failure_in_words
from gov_assets.review.audit.problems import ways_down
from gov_assets.review.history.history import events_of_test, label_of
from gov_assets.review.history.past import Past, RunSummary
from gov_assets.review.wording import moment

_RUNS_SHOWN = 5


class LastRun(Struct, frozen=True):
    id: str
    time: datetime
    # Also those that an earlier run stopped, and that no run has published since.
    held: tuple[str, ...]
    failed: tuple[str, ...]


class Stopped(Struct, frozen=True, kw_only=True):
    node: str
    state: Literal["held", "failed"]
    # The parent through which the fault reaches it. None where the fault is its own.
    reads: str | None
    since: datetime
    partitions: str | None


class Incident(Struct, frozen=True, kw_only=True):
    """One fault that a run has met, with the tables that it has stopped."""

    # The node or test at fault, and the node on which that shows.
    cause: str
    node: str
    # `cured`: a later run has shown that the fault is gone, and has not built the stopped tables.
    level: Literal["error", "warning", "cured"]
    why: str
    detail: str = ""
    stopped: tuple[Stopped, ...] = ()


class AffectedExposure(Struct, frozen=True):
    node: str
    # The tables above it that are stopped, or that have a failing test.
    tables: tuple[str, ...]


class Production(Struct, frozen=True, kw_only=True):
    health: Literal["unknown", "healthy", "warning", "broken"]
    verdict: str
    # What else a reader must know to trust the verdict.
    notes: tuple[str, ...]
    # The latest first.
    runs: tuple[RunSummary, ...]
    incidents: tuple[Incident, ...]
    exposures: tuple[AffectedExposure, ...]
    # When each table was last published.
    published: Mapping[str, datetime]

    def stopped(self, state: str | None = None) -> tuple[str, ...]:
        found = (item for incident in self.incidents for item in incident.stopped)
        return tuple(sorted(item.node for item in found if state in (None, item.state)))

    def last_run(self) -> LastRun | None:
        if not self.runs:
            return None
        return LastRun(self.runs[0].id, self.runs[0].time, self.stopped("held"), self.stopped("failed"))


def production_of(past: Past, graph: Graph, scope: Set[str]) -> Production:
    """Nodes that have left the project are left out, since no run could ever publish them again."""
    nodes = graph.project.nodes
    incidents = sorted(_incidents(past, graph, scope), key=lambda item: (item.level != "error", -len(item.stopped)))
    tables = [key for key in sorted(scope) if nodes[key].is_buildable]
    published = {key: past.runs[past.last_good[key]].time for key in tables if key in past.last_good}
    unbuilt = [key for key in tables if key not in published and not past.is_stopped(key)]
    notes = tuple(_notes(past, graph.project, unbuilt))
    is_broken = any(item.level == "error" for item in incidents)
    health: Literal["unknown", "healthy", "warning", "broken"]
    if not past.runs:
        health = "unknown"
    elif is_broken or (past.unfinished and past.unfinished[0].outcome == "broke-off"):
        health = "broken"
    elif incidents or past.unfinished or _may_miss_runs(past) or not published or past.runs[-1].outcome == "failed":
        health = "warning"
    else:
        health = "healthy"
    return Production(
        health=health,
        verdict=_verdict(past, incidents, bool(published)),
        notes=notes,
        runs=tuple(reversed(past.runs[-_RUNS_SHOWN:])),
        incidents=tuple(incidents),
        exposures=tuple(_exposures(graph, incidents)),
        published=published,
    )


def _incidents(past: Past, graph: Graph, scope: Set[str]) -> Iterator[Incident]:
    nodes = graph.project.nodes
    by_cause: dict[str, list[str]] = {}
    for node_id, stop in sorted(past.stops.items()):
        if node_id in scope and past.is_stopped(node_id) and not (stop.state == "held" and nodes[node_id].is_ephemeral):
            by_cause.setdefault(stop.cause, []).append(node_id)
    for test_id, (_, run) in past.bad_tests.items():
        is_in_scope = test_id in nodes and (test_id in scope or not scope.isdisjoint(tested_by(nodes[test_id])))
        if is_in_scope and past.still_stands(test_id, run):
            by_cause.setdefault(test_id, [])
    for cause, node_ids in sorted(by_cause.items()):
        yield _incident(past, graph, cause, node_ids)
    for node_id, found in sorted(past.warnings.items()):
        for item in found if node_id in scope else ():
            remedy = item.help[:1].upper() + item.help[1:]
            yield Incident(cause=node_id, node=node_id, level="warning", why=item.message, detail=remedy)


def _incident(past: Past, graph: Graph, cause: str, node_ids: Sequence[str]) -> Incident:
    node = graph.project.nodes.get(cause)
    shown_on = [] if node is None else list(tested_by(node)) if node.test else [cause]
    ways = ways_down(graph, shown_on) if node_ids else {}
    nearness = {key: place for place, key in enumerate(ways)}
    stopped = tuple(
        Stopped(
            node=key,
            state=past.stops[key].state,
            reads=ways[key].reads if key in ways else None,
            since=past.stops[key].since,
            partitions=past.partitions.get(key),
        )
        for key in sorted(node_ids, key=lambda key: nearness.get(key, len(ways)))
    )
    level: Literal["error", "warning", "cured"] = "error"
    last = max((past.stops[key] for key in node_ids), key=lambda stop: stop.run, default=None)
    why, detail = last.why.removeprefix(f"Because of {label_of(cause)}: ") if last else "", ""
    if cause in past.bad_tests:
        test = past.bad_tests[cause][0]
        why, detail = next(events_of_test(test)).message, test.what_is_live or ""
        why += f" It still fails for {past.partitions[cause]}." if cause in past.partitions else ""
        if test.allowed_because:
            detail = f"The run was told to publish anyway: {test.allowed_because}"
        # A test gets another id when its arguments change.
        shown_on = shown_on or list(test.nodes)
        level = "warning" if test.status == "warn" else "error"
    elif last and last.dbt_message is not None:
        why = failure_in_words(last.dbt_message, "\n".join((node.raw_sql, *node.raw_hooks)) if node else "")
        if past.last_good.get(cause) == last.run and node and node.is_buildable:
            detail = "It failed after it was published, so its new rows are live."
    if last and cause not in node_ids and (node is None or not past.still_stands(cause, last.run)):
        level, detail = "cured", "That has been put right, and these tables have not been built since."
    return Incident(cause=cause, node=next(iter(shown_on), cause), level=level, why=why, detail=detail, stopped=stopped)


def _exposures(graph: Graph, incidents: Sequence[Incident]) -> Iterator[AffectedExposure]:
    troubled = {item.node for incident in incidents for item in incident.stopped}
    troubled |= {incident.node for incident in incidents if incident.level == "error"} & graph.project.nodes.keys()
    for node_id in sorted(graph.below(troubled)):
        if graph.project.nodes[node_id].kind == "exposure":
            direct = graph.reads(node_id)
            tables = sorted(graph.above([node_id]) & troubled, key=lambda key: (key not in direct, key))
            yield AffectedExposure(node_id, tuple(tables))


def _verdict(past: Past, incidents: Sequence[Incident], has_published: bool) -> str:
    if not past.runs:
        return f"No run is known for the target {past.target}, so the state of its tables is unknown."
    stopped = {item.node: item.state for incident in incidents for item in incident.stopped}
    states = list(stopped.values())
    tests = sum(item.level == "error" and item.cause.partition(".")[0] in ("test", "unit_test") for item in incidents)
    sentences = []
    if past.unfinished:
        run = "The latest run" if past.unfinished[0] is past.runs[-1] else "A recent run"
        sentences.append(f"{run} {'broke off' if past.unfinished[0].outcome == 'broke-off' else 'has not ended'}.")
    if tests:
        sentences.append(f"{count(tests, 'test')} failed.")
    if failed := states.count("failed"):
        are_models = all(key.startswith("model.") for key, state in stopped.items() if state == "failed")
        sentences.append(f"dbt failed to build {count(failed, 'model' if are_models else 'node')}.")
    if held := states.count("held"):
        sentences.append(f"{count(held, 'table')} {'is' if held == 1 else 'are'} held.")
    if not sentences:
        outcome = "succeeded, and" if past.runs[-1].outcome == "succeeded" else "found errors, but"
        sentences.append(
            f"The latest run {outcome} no table is held." if has_published else "No run has published a table."
        )
    if warnings := sum(item.level == "warning" for item in incidents):
        sentences.append(f"The runs left {count(warnings, 'warning')}.")
    if _may_miss_runs(past):
        sentences.append("A later run cannot be read.")
    return " ".join(sentences)


def _may_miss_runs(past: Past) -> bool:
    return bool(past.problem) or any(not entry.time or entry.time >= past.runs[-1].time for entry in past.unreadable)


def _notes(past: Past, project: Project, unbuilt: Sequence[str]) -> Iterator[str]:
    if past.problem:
        yield f"The runs cannot be read: {past.problem}"
    if past.unreadable:
        yield f"{count(len(past.unreadable), 'run report')} cannot be read. `gov history` says why."
    if past.unfinished:
        run, problem = past.unfinished
        how = "broke off" if run.outcome == "broke-off" else "is still running, or was killed"
        yield f"The run of {moment(run.time)} {how}. {problem or 'Its log in Dagster says how far it got.'}"
    if past.runs and unbuilt:
        yield f"No known run has published {few(map(project.label, unbuilt))}."
    if not past.runs and past.other_targets:
        yield f"Runs are known for {few(sorted(past.other_targets))}. Choose the target with `--target`."
    elif not past.runs and not past.problem:
        yield "`gov build` records its runs. To see those of a Dagster deployment, set DAGSTER_HOME to its folder."
