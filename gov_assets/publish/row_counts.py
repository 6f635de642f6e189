"""How many rows a table has before and after a build. The catalog or Stage tells, and a query only if neither can."""

import contextlib

from gov_assets.checks.publishing import max_row_loss, row_loss
from gov_assets.model.errors import GovError
from gov_assets.model.project import Relation
from gov_assets.publish.workbench import Workbench
from gov_assets.warehouses.store import Standing

# Up to this size, counting a table's rows costs less than a wrong number would.
_BYTES_WORTH_COUNTING = 64 * 2**20


class RowCounter:
    def __init__(self, bench: Workbench) -> None:
        self.before: int | None = None
        self._after: int | None = None
        self._bench, self._store = bench, bench.store
        self._has_limit = max_row_loss(bench.node) is not None

    def count_before(self) -> None:
        self.before = self._of_live_table(self._bench.standing)

    def judge(self, table: Relation, known: int | None) -> None:
        """Gives the gate `row-loss`, if the table would lose too many. `known` is its count, if Stage has told it."""
        bench, node, has_limit = self._bench, self._bench.node, self._has_limit
        if bench.is_increment and not has_limit:
            return
        try:
            after = self._after = self._store.count(table) if known is None else known
            is_doubtful = self.before is None or (bench.standing and bench.standing.is_estimate and not has_limit)
            if bench.live_type == "table" and is_doubtful and (has_limit or row_loss(node, self.before or 0, after)):
                self.before = self._store.count(bench.live)
        except GovError as error:
            problem = f"The rows of {node.label} could not be counted: {bench.dbt.cause(error)}"
            if has_limit:
                raise GovError(f"{problem.rstrip('.')}. So its max_row_loss could not be checked.") from None
            bench.dbt.warn(problem)
            return
        bench.run.gate.add_findings(filter(None, [row_loss(node, self.before or 0, after)]))

    def forget_preview(self) -> None:
        """Forgets the count of the tested rows after a batch has failed, so that the live table is counted instead."""
        self._after = None

    def report(self) -> None:
        """Call it when the model is live."""
        bench = self._bench
        if bench.node.is_stored and self._after is None:
            with contextlib.suppress(GovError):
                standing = self._store.look(bench.live)
                self._after = self._of_live_table(standing and standing.just_written())
            # It was built in place. The limit can still fail the run, and hold the models downstream.
            if self._has_limit and self._after is not None and not bench.dbt.is_partial:
                lost = row_loss(bench.node, self.before or 0, self._after, is_live=True)
                bench.run.gate.add_findings(filter(None, [lost]))
        bench.run.gate.note_rows(bench.node.id, self.before, self._after)

    def _of_live_table(self, standing: Standing | None) -> int | None:
        """Its number of rows. For a large table without `max_row_loss`, that may be the catalog's estimate."""
        if standing is None or standing.kind != "table":
            return None
        if standing.is_estimate and (self._has_limit or standing.size < _BYTES_WORTH_COUNTING):
            with contextlib.suppress(GovError):
                return self._store.count(self._bench.live)
        return None if standing.is_estimate and self._has_limit else standing.row_count
