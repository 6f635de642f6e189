"""The state of production: which tables past runs have left held or failed, why, and who reads them."""

from collections.abc import Iterator, Mapping, Sequence, Set
from datetime import datetime
from typing import Literal

from msgspec import Struct

from gov_assets.audit.problems import ways_down
from gov_assets.checks.publishing import tables_shown_by
from gov_assets.model.graph import Graph
from gov_assets.model.project import Project
from gov_assets.model.table_status import Cause
from gov_assets.model.wording import count, few, label_of, moment
from gov_assets.record.cadence import have_stopped
from gov_assets.record.history import events_of_test
from gov_assets.record.past import Past, RunSummary
from gov_assets.record.state import Status
from gov_assets.report.failures import failure_in_words, without_warehouse_error

_RUNS_SHOWN = 5


class LastRun(Struct, frozen=True):
    id: str
    time: datetime
    # Also those that an earlier run stopped, and that no run has published since.
    held: tuple[str, ...]
    failed: tuple[str, ...]


class StoppedTable(Struct, frozen=True, kw_only=True):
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
    stopped: tuple[StoppedTable, ...] = ()


class AffectedExposure(Struct, frozen=True):
    node: str
    # The tables above it that are stopped, stale or rolled back, or that have a failing test.
    tables: tuple[str, ...]
    # When the oldest table that it shows was built, and what is wrong with the sources of those tables.
    built_at: datetime | None = None
    stale: tuple[str, ...] = ()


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


def production_of(past: Past, status: Status, graph: Graph, scope: Set[str], now: datetime) -> Production:
    """Nodes that have left the project are left out, since no run could ever publish them again."""
    found = (*_faults(past, status, graph, scope), *_warnings(past, status, graph.project, scope))
    incidents = sorted(found, key=lambda item: (item.level != "error", -len(item.stopped)))
    tables = {key: seen for key, seen in sorted(status.tables.items()) if key in scope}
    published = {key: seen.built_at for key, seen in tables.items() if seen.built_at}
    unbuilt = [key for key in tables if not past.ledger.live(key).built_at and key not in status.stops]
    notes, silence = tuple(_notes(past, graph.project, unbuilt)), _silence(past, now)
    is_broken = any(item.level == "error" for item in incidents)
    health: Literal["unknown", "healthy", "warning", "broken"]
    if not past.runs:
        health = "unknown"
    elif is_broken or (past.unfinished and past.unfinished[0].outcome == "broke-off"):
        health = "broken"
    elif (
        incidents
        or silence
        or past.unfinished
        or _may_miss_runs(past)
        or not published
        or past.runs[-1].outcome == "failed"
    ):
        health = "warning"
    else:
        health = "healthy"
    return Production(
        health=health,
        verdict=f"{silence} {_verdict(past, status, incidents, len(unbuilt) < len(tables))}".lstrip(),
        notes=notes,
        runs=tuple(reversed(past.runs[-_RUNS_SHOWN:])),
        incidents=tuple(incidents),
        exposures=tuple(_exposures(status, graph, scope)),
        published=published,
    )


def _silence(past: Past, now: datetime) -> str:
    builds = [run for run in past.runs if run.published or run.held or run.failed]
    scheduled = [run.time for run in builds if (run.by or "").startswith("the schedule ")]
    if not have_stopped([run.time for run in builds], scheduled, now):
        return ""
    hours = int((now - builds[-1].time).total_seconds() // 3600)
    age = count(hours // 24, "day") if hours >= 48 else count(hours, "hour")
    return f"Runs have stopped: the last build was {age} ago."


def _faults(past: Past, status: Status, graph: Graph, scope: Set[str]) -> Iterator[Incident]:
    """One for each node at fault. A finding that has stopped no run yet is listed with the rules' findings."""
    nodes = graph.project.nodes
    by_root: dict[str, list[str]] = {}
    for node_id, stop in sorted(status.stops.items()):
        if node_id in scope and (stop.has_failed or not nodes[node_id].is_ephemeral):
            # If what stopped it is gone, another fault may hold it now.
            others = status.tables[node_id].causes if node_id in status.tables else ()
            standing = (cause.node for cause in others if cause.node in status.causes)
            by_root.setdefault(stop.root if stop.root in status.causes else next(standing, stop.root), []).append(
                node_id
            )
    for root, causes in status.causes.items():
        if root in scope and any(cause.kind == "test" for cause in causes):
            by_root.setdefault(root, [])
    for root, node_ids in sorted(by_root.items()):
        yield _incident(past, status, graph, root, node_ids)


def _incident(past: Past, status: Status, graph: Graph, root: str, node_ids: Sequence[str]) -> Incident:
    node = graph.project.nodes.get(root)
    ways = ways_down(graph, [root] if node else []) if node_ids else {}
    nearness = {key: place for place, key in enumerate(ways)}
    stopped = tuple(
        StoppedTable(
            node=key,
            state="failed" if status.stops[key].has_failed else "held",
            reads=ways[key].reads if key in ways else None,
            since=status.stops[key].since,
            partitions=past.partitions.get(key),
        )
        for key in sorted(node_ids, key=lambda key: nearness.get(key, len(ways)))
    )
    causes = status.causes.get(root, ())
    if not causes:
        why = f"The fault of {label_of(root)} is gone. These tables wait for a build."
        was = few((fault.cause.sentence for fault in past.ledger.faults.get(root, {}).values()), 1)
        detail = f"What a run found then: {without_warehouse_error(was)}" if was else ""
        return Incident(cause=root, node=root, level="cured", why=why, detail=detail, stopped=stopped)

    def in_words(cause: Cause) -> str:
        if cause.kind == "build" and cause.id in past.dbt_messages:
            return failure_in_words(
                past.dbt_messages[cause.id], "\n".join((node.raw_sql, *node.raw_hooks)) if node else ""
            )
        still = (
            f" It still fails for {past.partitions[cause.id]}."
            if cause.kind == "test" and cause.id in past.partitions
            else ""
        )
        return (cause.sentence if cause.kind == "test" else without_warehouse_error(cause.message)) + still

    seen, stop = status.tables.get(root), status.stops.get(root)
    detail = seen.why if seen and (stop or seen.state == "failing") else ""
    if stop and stop.is_live:
        detail = "It failed after it was published, so its new rows are live."
    elif kept := next((cause.detail for cause in causes if cause.detail), ""):
        detail = f"{detail} {kept}".lstrip()
    was_let_in = not stopped and all(cause.id in past.warned_tests for cause in causes)
    return Incident(
        cause=causes[0].id,
        node=root,
        level="warning" if was_let_in else "error",
        why=" ".join(dict.fromkeys(map(in_words, causes))),
        detail=detail,
        stopped=stopped,
    )


def _warnings(past: Past, status: Status, project: Project, scope: Set[str]) -> Iterator[Incident]:
    told = {cause.id for causes in status.causes.values() for cause in causes}
    for node_id in sorted(scope & status.tables.keys()):
        seen = status.tables[node_id]
        untold = [cause for cause in seen.causes if cause.id not in told]
        told.update(cause.id for cause in untold)
        is_gone = seen.state == "missing" and past.ledger.live(node_id).built_at and node_id not in status.stops
        if untold:
            why = " ".join(cause.sentence for cause in untold)
            yield Incident(cause=untold[0].id, node=node_id, level="warning", why=why, detail=seen.why)
        elif (seen.state == "rolled-back" or is_gone) and node_id not in status.causes:
            yield Incident(cause=node_id, node=node_id, level="warning", why=seen.why)
    for test_id, test in sorted(past.warned_tests.items()):
        if test_id not in told and test_id in project.nodes and not scope.isdisjoint((test_id, *test.nodes[:1])):
            event = next(events_of_test(test))
            yield Incident(cause=test_id, node=event.node or test_id, level="warning", why=event.message)
    for node_id, found in sorted(past.warnings.items()):
        for item in found if node_id in scope else ():
            remedy = item.help[:1].upper() + item.help[1:]
            yield Incident(cause=node_id, node=node_id, level="warning", why=item.message, detail=remedy)
    passed = {source for key, seen in status.tables.items() if key in scope for source in seen.stale_sources}
    for source in sorted(passed - status.causes.keys()):
        why = f"A run was told to use {project.label(source)} although it was stale. Tables below it wait for a build."
        yield Incident(cause=source, node=source, level="warning", why=why)


def _exposures(status: Status, graph: Graph, scope: Set[str]) -> Iterator[AffectedExposure]:
    project = graph.project
    by_exposure: dict[str, set[str]] = {}
    for node_id in scope & status.tables.keys():
        for exposure in status.tables[node_id].exposures:
            by_exposure.setdefault(exposure, set()).add(node_id)
    # An exposure may also read a source at fault, directly or through tables that were built before.
    for source in (key for key in scope & status.causes.keys() if project.nodes[key].kind == "source"):
        if any(cause.code in ("stale-source", "test-result") for cause in status.causes[source]):
            for exposure in (key for key in graph.below([source]) if project.nodes[key].kind == "exposure"):
                by_exposure.setdefault(exposure, {source})
    for node_id, troubled in sorted(by_exposure.items()):
        direct, shown = graph.reads(node_id), tables_shown_by(project, project.nodes[node_id]) & status.tables.keys()
        times = [status.tables[key].built_at for key in shown if project.nodes[key].is_stored]
        sources = {
            source
            for key in troubled
            for source in (status.tables[key].stale_sources if key in status.tables else [key])
        }
        yield AffectedExposure(
            node_id,
            tuple(sorted(troubled, key=lambda key: (key not in direct, key))),
            min(filter(None, times), default=None),
            tuple(text for source in sorted(sources) for text in _staleness(status, project, source)),
        )


def _staleness(status: Status, project: Project, source: str) -> list[str]:
    if source not in status.causes:
        return [f"{project.label(source)} was stale when those tables were built."]
    return [cause.message for cause in status.causes[source] if cause.code == "stale-source"]


def _verdict(past: Past, status: Status, incidents: Sequence[Incident], has_published: bool) -> str:
    if not past.runs:
        return f"No run is known for the target {past.target}, so the state of its tables is unknown."
    stopped = {
        item.node: item.state for incident in incidents for item in incident.stopped if incident.level != "cured"
    }
    states = list(stopped.values())
    at_fault = (cause for item in incidents if item.level == "error" for cause in status.causes[item.node])
    tests = len({cause.id for cause in at_fault if cause.kind == "test"})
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
    if waiting := sum(len(item.stopped) for item in incidents if item.level == "cured"):
        sentences.append(f"{count(waiting, 'table')} {'waits' if waiting == 1 else 'wait'} for a build.")
    if not sentences:
        outcome = "succeeded, and" if past.runs[-1].outcome == "succeeded" else "found errors, but"
        sentences.append(
            f"The latest run {outcome} no table is held." if has_published else "No run has published a table."
        )
    if failing := len({item.node for item in incidents} & status.failures.keys() & status.tables.keys()):
        sentences.append(f"Readers see rows that failed a test in {count(failing, 'table')}.")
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
