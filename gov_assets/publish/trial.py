"""Runs dbt's materialization on a throw-away copy of the live table, the stand-in, for the tests to read."""

from collections.abc import Callable

from gov_assets.model.errors import GovError
from gov_assets.model.project import Relation
from gov_assets.publish import seeds
from gov_assets.publish.plan import Plan
from gov_assets.publish.preview import fill_if_widened, make_stand_in
from gov_assets.publish.workbench import Staged, Workbench
from gov_assets.warehouses.store import Standing

A_BATCH_HAS_FAILED = "A batch has failed, and its batches are only published together."


class BadBatchError(Exception):
    """A batch of a microbatch model has rows that the live table would refuse too, such as too large a number."""


def try_on_stand_in(
    bench: Workbench, plan: Plan, stand_in: Relation, query_of: Callable[[Staged], str | None]
) -> str | None:
    """Makes the stand-in, and has dbt write the new rows to it.

    If only some live rows were copied, it returns a SQL condition that selects the others.
    """
    store, rest = bench.store, None
    if bench.is_increment:
        may_touch_any = plan.hooks_change_rows or bench.strategy.is_open
        increments = [each.increment for each in bench.staged]
        standing = bench.standing or store.look(bench.live) or Standing("table")
        rest = make_stand_in(store, bench.live, standing, stand_in, increments, bench.dbt.settings, may_touch_any)
        bench.dbt.set_cached(stand_in, "table")
    seeds.copy_table(bench, stand_in)
    for position, each in enumerate(bench.staged):
        _try_part(bench, plan, position, stand_in, query_of(each))
    return None if rest and fill_if_widened(store, bench.live, standing, stand_in, rest) else rest


def _try_part(bench: Workbench, plan: Plan, position: int, stand_in: Relation, query: str | None) -> None:
    """Writes the new rows, or one batch of them. Raises BadBatchError only if the live table would refuse them too."""
    part = bench.staged[position]
    try:
        part.build.try_on(stand_in, query, plan.pre_in_preview, plan.post_in_preview)
    except GovError:
        # The first batch of a new table only creates it.
        has_strategy_worked = position >= (1 if bench.is_increment else 2)
        # A pre-hook that only Apply runs may drop a constraint.
        lacks_hook = set(plan.pre_in_apply) - set(plan.pre_in_preview)
        if not has_strategy_worked or lacks_hook or bench.dbt.is_cancelled():
            raise
        bench.store.rollback()
        try:
            part.build.try_on(stand_in, query, (), ())
        except GovError:
            raise BadBatchError from None
        # The error was temporary, or came from a post-hook, which only the last batch runs.
        if part is bench.staged[-1] and plan.post_in_preview:
            raise
    bench.store.close_off(stand_in)
    bench.store.commit()
