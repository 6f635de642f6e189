"""What one governed build did. It is stored in the run's event log, so it is versioned."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct

from gov_assets.model.finding import Finding, Waived
from gov_assets.model.project import BUILT_KINDS
from gov_assets.model.table_status import ReadersSee

TestStatus = Literal["pass", "warn", "fail", "error"]

# Stored reports are searched for these words, so they cannot change.
NEW_ROWS_ARE_IN = "The new rows are in"
PASSED_BY_RUN = "This run passed it"
PREVIOUS_TABLE = "Readers still see the previous table"


class TestResult(Struct, frozen=True, kw_only=True):
    """A dbt data test or unit test that ran. It holds no row of data."""

    __test__ = False

    id: str
    name: str
    status: TestStatus
    # What it tests, with the node that it is attached to first.
    nodes: tuple[str, ...]
    column: str | None = None
    failures: int | None = None
    # The quoted relation that holds the failing rows.
    stored_failures: str | None = None
    path: str | None = None
    # If it failed: which rows readers see, in a few sentences.
    what_is_live: str | None = None
    # It failed, and the run was told to go on for this reason. Its status is then `warn`.
    allowed_because: str | None = None
    # The model on whose new rows it ran, if those were not published.
    unpublished: str | None = None
    # If it failed on those: on how many rows the live table fails it. None where that is not known.
    live_failures: int | None = None
    # The live table fails the test with a count of 0, as with `error_if: "= 0"`.
    fails_live_at_zero: bool = False
    # If it did not pass: its line in `path`, and its SQL.
    line: int | None = None
    sql: str | None = None

    @property
    def where_new_rows_are(self) -> str:
        """The end of `what_is_live`, which stays true when the live table changes. Empty if no rows were kept."""
        _, words, place = (self.what_is_live or "").partition(f"{NEW_ROWS_ARE_IN} ")
        return words + place


class RowCounts(Struct, frozen=True):
    """Of a table, before and after it was published. None where that is not known."""

    before: int | None = None
    after: int | None = None


class Rollback(Struct, frozen=True, kw_only=True):
    """An earlier version of a table has been published again."""

    message: str
    rows: RowCounts = RowCounts()
    reason: str = ""
    # When that version had been replaced.
    live_until: datetime | None = None


class SavedIncrement(Struct, frozen=True):
    node: str
    table: str
    # None if it only marks a gap.
    rows: int | None
    # The starts of the batches that it stands for.
    batches: tuple[str, ...] = ()
    may_be_live: bool = False
    # Why it cannot be replayed, and what to do instead.
    refusal: str | None = None


class NodeSummary(Struct, frozen=True, kw_only=True):
    label: str
    group: str | None = None
    owner_name: str | None = None
    owner_emails: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    # Labels of the nearest models and exposures below it, and how many there are in all.
    downstream: tuple[str, ...] = ()
    downstream_count: int = 0


class RunReport(Struct, frozen=True, kw_only=True):
    version: int = 1
    project: str
    target: str
    # False when the build was cancelled or broke off: what is here holds, and more was to come.
    complete: bool = True
    findings: tuple[Finding, ...] = ()
    waived: tuple[Waived, ...] = ()
    # By check, the nodes that were fully judged. A finding that is absent for them is resolved.
    evaluated: Mapping[str, tuple[str, ...]] = {}
    tests: tuple[TestResult, ...] = ()
    built: tuple[str, ...] = ()
    row_counts: Mapping[str, RowCounts] = {}
    # Nodes that dbt failed to build, with its message. That can quote data, so alerts leave it out.
    failed: Mapping[str, str] = {}
    # Each selected node that was not built, with what is at fault: itself, an ancestor or a test.
    held: Mapping[str, str] = {}
    # Stale sources and failed tests that the run was told to pass, with the stated reason.
    overrides: Mapping[str, str] = {}
    rollbacks: Mapping[str, Rollback] = {}
    # Every node that a finding, a failure, an override or a test that did not pass names.
    nodes: Mapping[str, NodeSummary] = {}
    # With `mode: warn`: what `held` would have been.
    would_hold: Mapping[str, str] = {}
    # Why dbt could not start: a project that does not parse, or a warehouse that cannot be reached.
    problem: str | None = None
    # Tests that have passed in this run, and still count as failed for other partitions.
    failing_elsewhere: tuple[str, ...] = ()
    # For the nodes that were not built: whether they have a table, where dbt knew.
    has_table: Mapping[str, bool] = {}
    # When the run ended: each table of the project with which something was wrong.
    readers_see: Mapping[str, ReadersSee] = {}
    # Nodes and tests that were at fault in an earlier run, and that the project no longer has.
    removed: tuple[str, ...] = ()


class StoredRun(Struct, frozen=True, kw_only=True):
    """What a Dagster instance still knows of a run."""

    id: str
    # When it ended. None where even that is lost.
    time: datetime | None
    job: str = ""
    # A person, a schedule or a sensor, where the run says.
    by: str | None = None
    reports: tuple[RunReport, ...] = ()
    # For each report that cannot be read, why.
    problems: tuple[str, ...] = ()
    # False while it runs, and after a kill that nothing has noticed yet.
    has_ended: bool = True
    # For a run that was killed: when it last did something. Its end may have been noticed much later.
    last_active: datetime | None = None


def unpublished(report: RunReport) -> set[str]:
    """The models, seeds and snapshots that the run set out to build, and whose tables it left as they were."""
    failed = (key for key in report.failed if key.partition(".")[0] in BUILT_KINDS)
    return {*report.held, *failed}.difference(report.built)


def merged(pieces: Sequence[RunReport]) -> RunReport:
    """The report of a build that broke off, from what it had told by then."""
    return RunReport(
        project=pieces[-1].project,
        target=pieces[-1].target,
        complete=False,
        findings=tuple({item.identity: item for piece in pieces for item in piece.findings}.values()),
        tests=tuple({test.id: test for piece in pieces for test in piece.tests}.values()),
        built=tuple(node_id for piece in pieces for node_id in piece.built),
        rollbacks={node_id: done for piece in pieces for node_id, done in piece.rollbacks.items()},
        nodes={node_id: summary for piece in pieces for node_id, summary in piece.nodes.items()},
    )


def tested_nodes(test_id: str, parents: Sequence[str], column: str | None) -> Sequence[str]:
    """Whose test it is. `parents` starts with the node that it is attached to."""
    if not (column or test_id.startswith("unit_test.")):
        return parents
    # The other parents are only what it compares with. But dbt does not say which source a test is attached to.
    if parents and parents[0].startswith("source."):
        return [parent for parent in parents if parent.startswith("source.")]
    return parents[:1]
