"""Gathers and judges what has to be known about a node before each phase of its life."""

import contextlib
import os
import traceback
from collections.abc import Callable, Iterable, Iterator, Set

from msgspec.structs import replace

from gov_assets.checks.contract import drift
from gov_assets.checks.project_rules.rules import NEEDS_READERS_SQL, rated_flags
from gov_assets.gate import freshness
from gov_assets.gate.gather import Gatherer
from gov_assets.gate.judge import Judge
from gov_assets.gate.lifecycle import Broke, Event, Judged, Phase, State
from gov_assets.gate.repair import repair, restore_tags
from gov_assets.gate.request import Request
from gov_assets.model.finding import Finding
from gov_assets.model.project import Node, Relation
from gov_assets.model.table import Measurement, TableState
from gov_assets.warehouses.kinds import kind_of
from gov_assets.warehouses.names import quoted


class Inspector:
    """Call it with the gatherer's lock held. That lock is given up whenever the warehouse is asked."""

    def __init__(self, gatherer: Gatherer, request: Request, selected: Set[str], measure: freshness.Measure) -> None:
        self._gatherer = gatherer
        self._request = request
        self._selected = selected
        self._measure_sources = measure
        self._project, self._graph = gatherer.project, gatherer.graph
        nodes, exposures = self._project.nodes, self._project.of_kind("exposure")
        self.scope = self._graph.above(selected | request.checked)
        self.unbuilt = {node_id for node_id in selected if nodes[node_id].test is None}
        self.tested: set[str] = set()
        self._only_tested = self.scope - self._graph.above(self.unbuilt | request.checked)
        # What dbt has made of each node, for a caller that shows the columns.
        self.new_tables: dict[str, TableState | None] = {}
        self._measured = dict(request.freshness or {})
        self._freshness = None if request.freshness is None else dict[str, Measurement]()
        self.facts = gatherer.facts(
            self.scope,
            readers={node.id for node in exposures if not selected.isdisjoint(node.parents)},
            freshness=self._freshness,
            overrides=request.overrides(self._project) | request.allowed_tests(self._project),
            # A remembered failure is ignored if this run executes the test again, or builds no model.
            failed_tests=(request.failed_tests & nodes.keys()) - selected if request.models else frozenset(),
            failed_partitions={key: names for key, names in request.failed_partitions.items() if key not in selected},
            only_tested=self._only_tested,
            window_end=request.window_end,
            tested=self.tested,
            unbuilt=self.unbuilt,
            selected=selected,
        )
        self.judge = Judge(self._graph, self.facts, baseline=gatherer.setup.baseline)
        self.has_begun = False
        self._findings = self.judge.findings(None)
        self._errors: list[Broke] = []

    def take_results(self) -> tuple[list[Event], list[Finding]]:
        """What the lifecycle and the caller have to hear of the work done since the last call."""
        at_fault = frozenset(self.judge.at_fault if self.facts.config.mode == "enforce" else ())
        results: tuple[list[Event], list[Finding]] = [Judged(at_fault), *self._errors], self._findings
        self._errors, self._findings = [], []
        return results

    def check_manifest(self) -> None:
        """Judges what can be told before any statement is sent."""
        if NEEDS_READERS_SQL in rated_flags(self.facts.config):
            self._gatherer.render(below := self._graph.above(self._graph.below(self.scope)))
            self._gatherer.trace(below)
            self._gatherer.rendered -= below
        self.judge_nodes(self.scope | self.facts.readers)

    def check_surroundings(self) -> None:
        """After the start hooks: measures the sources, and looks at the nodes that are below nothing selected."""
        gatherer, selected, checked = self._gatherer, self._selected, self._request.checked
        self.has_begun = True
        if selected and any("on-run-start" in hook.tags for hook in self._project.of_kind("operation")):
            # One of those hooks may have loaded a source that was stale.
            self._measured = {key: found for key, found in self._measured.items() if found.status == "pass"}
        self._measure(self._graph.above(self._request.models) | checked)
        self.judge_nodes(gatherer.read_destinations(self.unbuilt, with_old_tables=True))
        self.judge_nodes(gatherer.access.read_before_rebuild(self.unbuilt) if gatherer.access else ())
        settled = self.scope - self._graph.below(selected)
        if selected and self.facts.config.mode == "enforce":
            # No query is sent for a node that is known to be at fault.
            settled -= self._graph.below(self.judge.at_fault & self._project.nodes.keys())
        gatherer.read_tables(settled)
        gatherer.render(settled)
        gatherer.trace(settled)
        # The SQL may have shown that one of them reads a selected node without `ref()`.
        changing = self._graph.below(selected)
        self.catch_up(settled - changing)
        gatherer.suppose_rebuilt(frozenset() if selected else checked)
        gatherer.dry_run_if_it_works(k for k in checked - changing if drift.has_fixed_columns(self._project.nodes[k]))
        self.judge_nodes(gatherer.changed & self.scope - changing)

    def check(self, node_id: str, phase: Phase, state: State) -> bool:
        """Takes one step towards knowing all that the phase needs. Returns True if there was nothing left to learn."""
        gatherer, node = self._gatherer, self._project.nodes[node_id]
        if phase is Phase.WRITING and node_id not in gatherer.starting:
            gatherer.starting.add(node_id)
            gatherer.changed.update([node_id] if gatherer.access and gatherer.access.has_news_at_start(node_id) else [])
        if node.kind == "operation":
            self.scope.add(node_id)
        elif self._check_ancestors(node, state):
            return False
        gatherer.trace({node_id} & gatherer.rendered)
        if (node.kind == "operation" or node.test) and node_id in gatherer.changed:
            gatherer.trace_named(node_id, self._selected, may_read_tables=self.has_begun)
        if self.judge_nodes(gatherer.changed & {node_id}):
            return False
        # Last, so that the SQL of a model at fault is not sent even for a dry run.
        if phase is Phase.WRITING and drift.needs_dry_run(node) and node_id not in gatherer.dry_run_columns:
            return not gatherer.dry_run(node_id)
        return True

    def _check_ancestors(self, node: Node, state: State) -> bool:
        """Returns True if it has learnt something."""
        gatherer, hidden_count = self._gatherer, self._graph.hidden_count
        # Hidden reads come first: the table that such a read names may not have been rebuilt yet.
        ancestors = self._graph.above([node.id]) - {node.id}
        unrendered = ancestors - gatherer.rendered
        gatherer.render(unrendered - state.pending(unrendered))
        gatherer.trace((ancestors | {node.id}) & gatherer.rendered)
        if self._graph.hidden_count > hidden_count:
            return True
        if node.is_buildable:
            self._measure(ancestors)
            # It may read one of those without `ref()`.
            gatherer.changed |= ancestors & self._only_tested
            self._only_tested -= ancestors
        return self.catch_up(ancestors)

    def catch_up(self, node_ids: Set[str]) -> bool:
        """Collects facts for these nodes, and judges those whose facts changed. Returns True if there were any.

        The set must include all its own ancestors.
        """
        gatherer, unselected = self._gatherer, node_ids - self._selected
        gatherer.read_tables(unselected)
        gatherer.render(node_ids)
        repair(gatherer, unselected & gatherer.changed)
        gatherer.trace(node_ids)
        gatherer.read_access(unselected)
        gatherer.changed |= node_ids - self.scope
        self.scope |= node_ids
        self._errors += (Broke(key, gatherer.errors[key]) for key in gatherer.errors.keys() & unselected)
        return self.judge_nodes(gatherer.changed & node_ids)

    def check_table(self, node_id: str, lacks_tags: bool) -> None:
        """Looks at the table that dbt has made. `lacks_tags` says that dbt was stopped before it set the tags."""
        gatherer, node = self._gatherer, self._project.nodes[node_id]
        if is_read := self._needs_table(node):
            gatherer.read_tables({node_id}, again=True)
            gatherer.written.add(node_id)
        if self._request.wants_columns and node.is_buildable and gatherer.warehouse:
            known = self.facts.tables if is_read and node.columns else gatherer.warehouse.read_tables([node])
            self.new_tables[node_id] = known.get(node_id)
        if lacks_tags:
            restore_tags(gatherer, node)
        repair(gatherer, [node_id])
        gatherer.trace({node_id})
        if gatherer.access:
            gatherer.changed |= gatherer.access.read_rebuilt(node_id)

    def check_candidate(self, node_id: str, candidate: Relation, with_protections: bool) -> None:
        """Its columns and tags. Who can read it is only known once it is live."""
        gatherer, node = self._gatherer, self._project.nodes[node_id]
        database, schema, table = candidate
        stand_in = replace(node, database=database, schema=schema, alias=table, relation_name=quoted(candidate))
        if gatherer.warehouse and gatherer.is_worth_reading(node) and self._needs_table(node):
            gatherer.take_tables(gatherer.warehouse.read_tables([stand_in]))
            gatherer.written.add(node_id)
        gatherer.trace({node_id})
        if gatherer.access and with_protections:
            gatherer.changed |= gatherer.access.read_candidate(stand_in)

    def _needs_table(self, node: Node) -> bool:
        is_compared = drift.applies_to(node) or kind_of(self._project.adapter).has_policy_tags
        # Any other table is only read for the columns that its SQL does not tell.
        return is_compared or self._gatherer.may_differ_from_sql(node) or not self._gatherer.lineage.has_shape(node.id)

    def check_unrun(self) -> None:
        """Judges the nodes that never ran, without a statement of theirs, so that one run shows every fault."""
        gatherer, nodes = self._gatherer, self._project.nodes
        unrun = {key for key in self.scope if nodes[key].kind != "operation" and not nodes[key].test}
        gatherer.rendered -= {key for key in self._selected if nodes[key].lacks_sql}
        self.scope |= gatherer.gather(unrun, rebuilt=self._selected)
        self.judge_nodes(gatherer.changed & self.scope | self.tested)

    def check_old_tables(self) -> None:
        """Judges the tables that held and failed models have left in place."""
        gatherer, nodes = self._gatherer, self._project.nodes
        unrun = {key for key in self.scope if nodes[key].kind != "operation" and not nodes[key].test}
        gatherer.read_tables(self.unbuilt, may_be_missing=True)
        repair(gatherer, gatherer.changed & self.scope)
        gatherer.trace(unrun)
        gatherer.read_access(unrun)
        self.judge_nodes(gatherer.changed & self.scope)

    def add_findings(self, findings: Iterable[Finding]) -> None:
        for item in findings:
            self._gatherer.events.append(item)
            self.scope.add(item.node)
            self._gatherer.trace({item.node})
            self.judge_nodes([item.node])

    def _measure(self, node_ids: Set[str]) -> None:
        if self._freshness is None:
            return
        wanted = freshness.with_thresholds(self._project, node_ids - self._freshness.keys())
        measure = self._gatherer.lock.released_in(self._measure_sources)
        measured = freshness.measure(measure, self._project, wanted - self._measured.keys())
        self._freshness |= {key: self._measured[key] for key in wanted & self._measured.keys()} | measured
        self.scope |= wanted
        self.judge_nodes(wanted)

    def judge_nodes(self, node_ids: Iterable[str]) -> bool:
        """Returns True if there was any node to judge."""
        ordered = sorted(node_ids)
        self._gatherer.changed.difference_update(ordered)
        for node_id in ordered:
            with failing_closed(node_id, self._errors.append):
                self.judge.judge(node_id)
                self._findings += self.judge.findings(node_id)
        return bool(ordered)


@contextlib.contextmanager
def failing_closed(node_id: str, report: Callable[[Broke], object]) -> Iterator[None]:
    """A node that the gate could not judge is held, whatever the mode."""
    try:
        yield
    except Exception as error:
        is_debugging = os.environ.get("GOV_DEBUG")
        cause = "".join(traceback.format_exception(error)) if is_debugging else f"{type(error).__name__}: {error}"
        report(Broke(node_id, f"The gate could not judge it. {cause}", holds=True))
