"""What a build tells its caller as it goes. Each event is plain data, since it may come from another process."""

from msgspec import Struct

from gov_assets.dbt.results import NodeResult
from gov_assets.model.finding import Report
from gov_assets.model.run import RunReport, TestResult
from gov_assets.model.table import Measurement


class NodeVerdict(Struct, frozen=True, kw_only=True):
    """What the checks of one asset show."""

    node: str
    # With the findings of the ephemeral models in it, and of its tests, since those are no assets.
    report: Report
    # The checks that have a result.
    answered: frozenset[str]
    measurement: Measurement | None = None
    # Each declassified column, with the reason.
    declassified: tuple[tuple[str, str], ...] = ()


class NodeRan(Struct, frozen=True, kw_only=True, tag=True):
    """A node's new rows are live, or a test has run."""

    result: NodeResult
    invocation_id: str = ""
    test: TestResult | None = None
    # For each column, the nodes and columns that it comes from.
    column_lineage: dict[str, list[tuple[str, str]]] = {}
    # Set if nothing later in the run can add to the verdict.
    verdict: NodeVerdict | None = None
    # The rows of the table that it has replaced or added to, and of the table now.
    rows_before: int | None = None
    row_count: int | None = None
    # If the caller asked for them: the name and type of each column.
    columns: list[tuple[str, str]] | None = None


class FindingsFound(Struct, frozen=True, tag=True):
    """New findings and failed tests. The build waits until the caller has stored them, so that a kill loses none."""

    report: RunReport


class TestsDue(Struct, frozen=True, tag=True):
    """A model is about to be built in place. Until these tests have run, they count as failed.

    Sent again with `is_withdrawn` if the model's table has not changed after all.
    """

    __test__ = False

    tests: tuple[str, ...]
    is_withdrawn: bool = False


class BuildEnded(Struct, frozen=True, tag=True):
    report: RunReport
    # Those that no `NodeRan` has carried.
    verdicts: tuple[NodeVerdict, ...] = ()
    # The ids of all nodes, enabled or not, as this run has parsed them. A code location may know an older project.
    node_ids: frozenset[str] = frozenset()


BuildEvent = NodeRan | FindingsFound | TestsDue | BuildEnded
