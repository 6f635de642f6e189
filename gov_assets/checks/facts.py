"""What the checks know besides the project. During a build, its collections grow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import TYPE_CHECKING

from gov_assets.model.baseline import Baseline
from gov_assets.model.config import Config
from gov_assets.model.finding import Finding
from gov_assets.model.graph import Graph
from gov_assets.model.project import Project
from gov_assets.model.readers import LiveAccess
from gov_assets.model.rule import Rule
from gov_assets.model.table import Measurement, TableState

if TYPE_CHECKING:
    from gov_assets.lineage.result import Lineage


@dataclass(frozen=True)
class Facts:
    # The nodes to judge. It holds their ancestors too.
    scope: Set[str]
    config: Config = field(default_factory=Config)
    today: date = field(default_factory=date.today)
    target: str | None = None
    # None when no rule that is asked for reads SQL.
    lineage: Lineage | None = None
    # Tables that were looked up, by node. One that is about to be rebuilt is left out: that is its cure.
    tables: Mapping[str, TableState] = field(default_factory=dict)
    # The columns that a model's SQL would give, where the warehouse was asked.
    dry_run_columns: Mapping[str, TableState] = field(default_factory=dict)
    # The tables that this run is about to replace or add to, as they were before it.
    old_tables: Mapping[str, TableState] = field(default_factory=dict)
    # The incremental models and snapshots whose tables it makes anew.
    full_refreshes: Set[str] = frozenset()
    # The tags that the columns of such tables had in earlier runs, by table and by column in lower case.
    earlier_tags: Mapping[str, Mapping[str, tuple[str, ...]]] = field(default_factory=dict)
    # The nodes whose entry in `tables` is the table that this run has just written.
    written: Set[str] = frozenset()
    # Where the table of a node with tags lands, such as `EU`.
    locations: Mapping[str, str] = field(default_factory=dict)
    # Who can read the tables, where `access` is on and the warehouse was asked.
    access: LiveAccess = field(default_factory=LiveAccess)
    baseline: Baseline = frozenset()
    # Production's project.
    state: Project | None = None
    # Nodes outside the scope, judged only for what they read inside it.
    readers: Set[str] = frozenset()
    # None when no source was measured.
    freshness: Mapping[str, Measurement] | None = None
    # Stale sources and failed tests that the run passes, with the stated reason.
    overrides: Mapping[str, str] = field(default_factory=dict)
    # Tests that failed in an earlier run, and that this run does not repeat.
    failed_tests: Set[str] = frozenset()
    # The partitions in which those tests failed, or in which a model that this run does not build was not published.
    failed_partitions: Mapping[str, str] = field(default_factory=dict)
    # Nodes that only this run's tests read. Nothing is built on them, so their earlier failures stop nothing.
    only_tested: Set[str] = frozenset()
    # The end of the time window that this run builds.
    window_end: datetime | None = None
    # Nodes of which a test has passed in this run.
    tested: Set[str] = frozenset()
    # Nodes that this run was asked to build, and has not built so far.
    unbuilt: Set[str] = frozenset()
    # The nodes and tests that this run executes.
    selected: Set[str] = frozenset()
    # Nodes whose hooks are known: in a build, those whose turn has come.
    starting: Set[str] = frozenset()
    # Models that this run builds in place, although their settings ask for testing them first.
    in_place: Set[str] = frozenset()
    # Why the SQL of a node is not known, where more can be said than that it was not compiled.
    why_no_sql: Mapping[str, str] = field(default_factory=dict)
    # dbt's message for each model or snapshot whose Jinja is wrong.
    broken: Mapping[str, str] = field(default_factory=dict)
    rules: Sequence[Rule] = ()
    # What was found while the facts were gathered: tags that were put back, contracts that dbt refused.
    events: Sequence[Finding] = ()

    def awaits_sql(self, graph: Graph, node_id: str) -> bool:
        """Whether its SQL, or that of a node above it, is missing only because the run has not got that far."""
        nodes = graph.project.nodes
        return bool(self.unbuilt) and any(nodes[key].lacks_sql for key in graph.above([node_id]) & self.unbuilt)
