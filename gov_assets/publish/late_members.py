"""Which members of a group cannot be pointed at the others' new rows, and so are built once those are live."""

from collections.abc import Sequence

from gov_assets.publish.late_tests import NewRows, needs_live_name, why_late
from gov_assets.publish.plan import InPlace
from gov_assets.publish.run import Run
from gov_assets.publish.together import Member
from gov_assets.sql.statement import Statement


def why_after_group(run: Run, node_id: str, member: Member, sent: Sequence[Statement]) -> InPlace | None:
    """`sent` is the member's query, and what its Jinja has asked."""
    project = run.gate.project
    above = run.gate.graph.above([node_id]) if member.others else set()
    for other, table in member.others.items():
        rows, label = NewRows(run.kept.names.live(project.nodes[other]), table), project.label(other)
        if any(needs_live_name(each, rows) for each in sent):
            return InPlace(f"its SQL uses the name of {label}, and not only its rows", "give that table an alias")
        # dbt itself promises new rows only of the models upstream.
        how = other in above and why_late(sent, [rows], [member.plans[other]], run.definitions, run.is_in_project)
        if how:
            return InPlace(f"it would miss the new {label}, since it {how}", f"read {label} only through `ref()`")
    return None
