"""The trial run of a model's materialization on a stand-in, before its tests."""

from collections.abc import Callable
from functools import partial

from gov_assets.model.errors import GovError
from gov_assets.model.project import Relation
from gov_assets.publish import seeds
from gov_assets.publish.plan import Plan
from gov_assets.publish.preview import fill_if_widened, make_stand_in
from gov_assets.publish.workbench import Staged, Workbench
from gov_assets.warehouses.store import Standing

A_BATCH_HAS_FAILED = "A batch has failed, and its batches are only published together."


class BadBatchError(Exception):
    """Its rows do not fit into the table, so they would fail in Apply too."""


def try_on_stand_in(
    bench: Workbench, plan: Plan, stand_in: Relation, query_of: Callable[[Staged], str | None]
) -> str | None:
    """Has dbt apply the staged rows to a stand-in. Returns the condition for the live rows that this lacks."""
    store, rest = bench.store, None
    if bench.is_increment:
        may_touch_any = plan.hooks_change_rows or bench.strategy.is_open
        increments = [each.increment for each in bench.staged]
        standing = bench.standing or store.look(bench.live) or Standing("table")
        rest = make_stand_in(store, bench.live, standing, stand_in, increments, bench.dbt.settings, may_touch_any)
        bench.dbt.set_cached(stand_in, "table")
    seeds.copy_table(bench, stand_in)
    for each in bench.staged:
        _try_part(bench, plan, each, stand_in, query_of(each))
    return None if rest and fill_if_widened(store, bench.live, standing, stand_in, rest) else rest


def _try_part(bench: Workbench, plan: Plan, part: Staged, stand_in: Relation, query: str | None) -> None:
    """Raises BadBatchError for a batch that fails twice although the first one has worked."""
    attempt = partial(part.build.try_on, stand_in, query, plan.pre_in_preview, plan.post_in_preview)
    try:
        attempt()
    except GovError:
        # Then the stand-in may be at fault, and not the rows.
        has_hooks = part is bench.staged[-1] and plan.post_in_preview
        if part is bench.staged[0] or has_hooks or bench.dbt.is_cancelled():
            raise
        bench.store.rollback()
        try:
            attempt()
        except GovError:
            raise BadBatchError from None
    bench.store.close_off(stand_in)
    bench.store.commit()
