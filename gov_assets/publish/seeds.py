"""dbt empties a seed's table and fills it again. So the file is tested in a copy of that table."""

import contextlib

from gov_assets.model.errors import GovError
from gov_assets.model.project import Relation
from gov_assets.model.wording import few
from gov_assets.publish.plan import InPlace, Plan
from gov_assets.publish.workbench import Workbench
from gov_assets.warehouses.store import Standing

_REMEDY = "give the seed `full_refresh: true`"


def obstacle(bench: Workbench, plan: Plan) -> InPlace | None:
    """Why the copy would not behave as the table does."""
    if not _is_refilled(bench):
        return None
    if set(plan.pre_in_apply) - set(plan.pre_in_stage):
        return InPlace("a pre-hook changes the table that its file is loaded into", _REMEDY)
    if bench.standing and bench.standing.obstacle:
        return InPlace(bench.standing.obstacle, _REMEDY)
    with contextlib.suppress(GovError):
        if counted := bench.store.generated_by_sequence(bench.live):
            return InPlace(f"trying its rows would use up numbers of {few(counted)}", _REMEDY)
    return None


def copy_table(bench: Workbench, to: Relation) -> None:
    """Does nothing for any other node, or where dbt would make a new table."""
    if _is_refilled(bench):
        bench.store.copy(bench.live, bench.standing or Standing("table"), to, ("false",))
        bench.dbt.set_cached(to, "table")


def _is_refilled(bench: Workbench) -> bool:
    has_table = bench.node.kind == "seed" and bench.live_type == "table"
    return has_table and bench.store.refills_seeds and not bench.dbt.is_full_refresh
