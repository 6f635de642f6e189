"""The one answer to "what do readers see?"."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime

from gov_assets.checks.failed_tests import tested_by
from gov_assets.model.graph import Graph
from gov_assets.model.project import Node
from gov_assets.model.run import PREVIOUS_TABLE
from gov_assets.model.table_status import Cause, ReadersSee, State
from gov_assets.model.wording import count, few, label_of, moment
from gov_assets.record.ledger import FOUND_BY_BUILDING, Ledger, LiveFailure, RecordedFault, Stop, Version
from gov_assets.report.run import how_to_remove


@dataclass(frozen=True)
class Present:
    """What the caller has just found in the project and the warehouse, which is newer than any run."""

    # The findings that would hold a build now.
    causes: Sequence[Cause] = ()
    # Whether a finding, by its code and its node, has been looked for and is gone.
    is_cured: Callable[[str, str], bool] = lambda _code, _node_id: False
    # Whether a node has a table, where the warehouse has said.
    has_table: Mapping[str, bool] = field(default_factory=dict)


@dataclass(frozen=True)
class Status:
    # Every model, seed and snapshot.
    tables: Mapping[str, ReadersSee]
    # The nodes that a run has stopped, and that have not been built since.
    stops: Mapping[str, Stop]
    # By the node at fault, the faults that stand.
    causes: Mapping[str, Sequence[Cause]]
    # By node, also for a source: the tests that its live rows fail.
    failures: Mapping[str, Sequence[LiveFailure]]


_BATCHES = "Batches that succeeded may be live. After a full refresh, the table has only those."
_UNTESTED = "A run has put new rows live, or was about to, and their tests have not passed."


def status_of(
    ledger: Ledger,
    graph: Graph,
    partitioned: Set[str] = frozenset(),
    now: Present | None = None,
    remembered: Set[str] = frozenset(),
) -> Status:
    """`partitioned` are the models and tests that are still held or failing for some partition.
    `remembered` are the tests that have failed or never finished.

    Without `now`, the graph may be older than the latest run, as that of a code location is.
    """
    return _Reckoning(ledger, graph, partitioned, now, remembered).status()


class _Reckoning:
    def __init__(
        self, ledger: Ledger, graph: Graph, partitioned: Set[str], now: Present | None, remembered: Set[str]
    ) -> None:
        self._ledger, self._graph, self._nodes, self._now = ledger, graph, graph.project.nodes, now
        self._partitioned = partitioned
        self._has_table = now.has_table if now else {}
        self._stops = {
            key: stop
            for key, stop in ledger.stops.items()
            if key in self._nodes and (key in partitioned or not stop.is_over)
        }
        self._causes: dict[str, list[Cause]] = {}
        found = [fault.cause for own in ledger.faults.values() for fault in own.values() if self._stands(fault)]
        present = {(cause.node, cause.code) for cause in now.causes} if now else set()
        for cause in (*(each for each in found if (each.node, each.code) not in present), *(now.causes if now else ())):
            self._causes.setdefault(cause.node, []).append(cause)
        self._roots_above: dict[str, list[str]] = {}
        for root in sorted(self._causes.keys() & self._nodes.keys()):
            for node_id in graph.below([root]):
                self._roots_above.setdefault(node_id, []).append(root)
        self._below_source: dict[str, set[str]] = {}
        # By node, the remembered tests for which no run has stored a failure.
        self._unfinished: dict[str, list[Cause]] = {}
        failed = {cause.id for cause in found if cause.code == "test-result"}
        owed = (remembered - failed - partitioned) & self._nodes.keys()
        for test in map(self._nodes.__getitem__, sorted(owed)):
            for node_id in tested_by(test):
                self._unfinished.setdefault(node_id, []).append(_unfinished_test(test, node_id))
        self._exposures: dict[str, list[str]] = {}
        for exposure in graph.project.of_kind("exposure"):
            for node_id in graph.above([exposure.id]):
                self._exposures.setdefault(node_id, []).append(exposure.id)

    def status(self) -> Status:
        failures = {key: found for key, node in self._nodes.items() if (found := list(self._failures(node)))}
        holds: dict[str, list[str]] = {}
        for node_id, stop in sorted(self._stops.items()):
            for root in self._roots_of(node_id, stop):
                if root != node_id and self._nodes[node_id].is_buildable:
                    holds.setdefault(root, []).append(node_id)
        tables = {
            key: self._table(node, failures.get(key, ()), holds.get(key, ()))
            for key, node in self._nodes.items()
            if node.is_buildable
        }
        return Status(tables, self._stops, self._causes, failures)

    def _roots_of(self, node_id: str, stop: Stop) -> list[str]:
        """The nodes whose faults hold it. A run names one, and there may be more."""
        roots = dict.fromkeys((stop.root, *self._roots_above.get(node_id, ())))
        return [root for root in roots if root in self._causes]

    def _stands(self, fault: RecordedFault) -> bool:
        cause = fault.cause
        if cause.id not in self._nodes and (self._now or fault.seen < self._ledger.reports):
            return False
        if fault.is_gone:
            is_about_rows = cause.kind != "finding" or cause.code in FOUND_BY_BUILDING
            return is_about_rows and cause.id in self._partitioned
        if self._now and cause.kind == "finding" and cause.code not in FOUND_BY_BUILDING:
            return not self._now.is_cured(cause.code, cause.node)
        return True

    def _failures(self, node: Node) -> Iterator[LiveFailure]:
        for failure in self._ledger.live(node.id).failures:
            test = self._nodes.get(failure.cause.id)
            keeps_rows = node.kind == "snapshot" or node.materialized in ("incremental", "view")
            if failure.is_inherited and not (keeps_rows or failure.cause.id in self._partitioned):
                continue
            if node.id in tested_by(test) if test else not self._now and failure.cause.id in self._standing_ids(node):
                yield failure

    def _standing_ids(self, node: Node) -> set[str]:
        return {cause.id for cause in self._causes.get(node.id, ())}

    def _stale(self, node: Node, live: Version) -> dict[str, str]:
        """By source, a sentence on it."""
        found = {}
        for cause in live.stale:
            if cause.node in self._nodes and cause.node not in self._below_source:
                self._below_source[cause.node] = self._graph.below([cause.node])
            if node.id in self._below_source.get(cause.node, ()):
                found[cause.node] = f"It was built from a stale source. At that time: {cause.message}"
        for root in self._roots_above.get(node.id, ()):
            found |= {cause.node: cause.message for cause in self._causes[root] if cause.code == "stale-source"}
        return found

    def _table(self, node: Node, failures: Sequence[LiveFailure], holds: Sequence[str]) -> ReadersSee:
        live, stop = self._ledger.live(node.id), self._stops.get(node.id)
        roots = self._roots_of(node.id, stop) if stop else []
        causes = {(each.id, each.message): each for root in roots for each in self._causes[root]}
        holding = list(causes.values())
        state, stale = self._state(node, live, failures, bool(holding)), self._stale(node, live)
        has_failed_batch = node.incremental_strategy == "microbatch" and stop and (stop.has_failed or stop.has_new_rows)
        sentences = list(_what_is_seen(state, node, live, failures))
        unfinished = self._unfinished.get(node.id, []) if state in ("current", "unknown") else []
        if unfinished:
            state, sentences = "unknown", [_UNTESTED]
        if has_failed_batch and state in ("held", "waiting"):
            sentences = [
                _BATCHES,
                f"If no batch succeeded, readers still see the previous table, {_built(live.built_at)}.",
            ]
        elif has_failed_batch:
            sentences.append(_BATCHES)
        if stop and not stop.is_live and not holding:
            sentences.append("What held it is gone, and it waits for a build.")
        elif stop and stop.root != node.id and holding:
            sentences.append(f"It is held by {few(label_of(cause.node) for cause in holding)}.")
        if stop and state in ("held", "waiting") and not (live.built_at or self._is_known_to_exist(node.id)):
            sentences.append("Whether there is such a table is not known.")
        # Its new rows went live, and then a check found a fault.
        own = self._causes[node.id] if holds and not stop else []
        if own and state == "current":
            sentences.append(f"It has a fault, which holds {count(len(holds), 'table')}.")
        told = {cause.id for cause in (*holding, *own)}
        others = (*unfinished, *(each.cause for each in failures))
        is_gone = state == "missing" and live.built_at
        is_troubled = bool(stop or stale or own or unfinished or is_gone) or state in ("failing", "rolled-back")
        return ReadersSee(
            state=state,
            built_at=None if state == "missing" else live.built_at,
            why=" ".join((*sentences, *(text for source, text in stale.items() if source not in told))),
            causes=(*holding, *own, *(cause for cause in others if cause.id not in told)),
            is_held=bool(holding),
            holds=tuple(holds),
            stale_sources=tuple(stale),
            exposures=tuple(self._exposures.get(node.id, ())) if is_troubled else (),
        )

    def _is_known_to_exist(self, node_id: str) -> bool:
        return node_id in self._has_table or node_id in self._ledger.has_table

    def _state(self, node: Node, live: Version, failures: Sequence[LiveFailure], has_cause: bool) -> State:
        stop = self._stops.get(node.id)
        was_there = self._ledger.has_table.get(node.id, True) if stop and not stop.is_live else True
        if self._ledger.reports and not self._has_table.get(node.id, was_there):
            return "missing"
        if failures:
            return "failing"
        if live.rollback_reason is not None:
            return "rolled-back"
        if stop and not stop.is_live:
            return "held" if has_cause else "waiting"
        return "current" if live.built_at else "unknown"


def _what_is_seen(state: State, node: Node, live: Version, failures: Sequence[LiveFailure]) -> Iterator[str]:
    built = _built(live.built_at)
    if state == "failing":
        for failure in failures:
            rows = f" on {count(failure.cause.failing_rows, 'row')}" if failure.cause.failing_rows else ""
            kind = "view" if node.materialized == "view" else "table"
            since = (
                f"since {failure.let_in_by} on {moment(failure.since)}"
                if failure.let_in_by
                else f"as a run first found on {moment(failure.since)}"
            )
            yield f"Readers see bad rows: the live {kind} fails the test {label_of(failure.cause.id)}{rows}, {since}."
        yield f"It was {built}." if live.built_at else "No known run has built it."
        yield how_to_remove([node])
    elif state == "rolled-back":
        yield f"Readers see an earlier version, {built}."
        yield f"It was rolled back on {moment(live.live_from or datetime.min)}: {live.rollback_reason}"
    elif state in ("held", "waiting") and node.materialized == "view":
        yield f"Readers still see the previous view, {built}. It shows whatever its tables hold now."
    elif state in ("held", "waiting"):
        yield f"{PREVIOUS_TABLE}, {built}."
    elif state == "current":
        yield f"Readers see the latest table, {built}."
    elif state == "missing" and live.built_at:
        yield f"It was {built}, but the warehouse has no table of its name now."
    else:
        yield "It does not exist for readers yet." if state == "missing" else "No known run has built it."


def _unfinished_test(test: Node, node_id: str) -> Cause:
    message = f"The test {test.name} on {label_of(node_id)} failed or never finished."
    return Cause(kind="test", id=test.id, node=node_id, code="failed-test", message=message, help="build it again.")


def _built(time: datetime | None) -> str:
    return f"built on {moment(time)}" if time else "which no known run has built"
