"""dbt empties a seed's table and fills it again. So the file is tested in a copy of that table."""

import contextlib

from gov_assets.model.errors import GovError
from gov_assets.model.project import Relation
from gov_assets.publish.plan import InPlace, Plan
from gov_assets.publish.preview import why_no_stand_in
from gov_assets.publish.workbench import Workbench
from gov_assets.warehouses.store import Standing

_REMEDY = "give the seed `full_refresh: true`"


def obstacle(bench: Workbench, plan: Plan) -> InPlace | None:
    """Why the seed has to be loaded into its live table before its tests, if a copy would behave otherwise."""
    if not _is_refilled(bench):
        return None
    if set(plan.pre_in_apply) - set(plan.pre_in_stage):
        return InPlace("a pre-hook changes the table that its file is loaded into", _REMEDY)
    with contextlib.suppress(GovError):
        if reason := why_no_stand_in(bench.store, bench.live, bench.standing or Standing("table")):
            return InPlace(reason, _REMEDY)
    return None


def copy_table(bench: Workbench, to: Relation) -> None:
    """Makes an empty copy of a seed's live table. Does nothing for a model, or where dbt would make a new table."""
    if _is_refilled(bench):
        bench.store.copy(bench.live, bench.standing or Standing("table"), to, ("false",))
        bench.dbt.set_cached(to, "table")


def _is_refilled(bench: Workbench) -> bool:
    has_table = bench.node.kind == "seed" and bench.live_type == "table"
    return has_table and bench.store.refills_seeds and not bench.dbt.is_full_refresh
