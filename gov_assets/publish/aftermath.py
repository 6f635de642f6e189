"""What becomes of staged rows that were not applied."""

from collections.abc import Sequence

from gov_assets.model.errors import GovError
from gov_assets.model.finding import AUTHORIZATION, POLICY_TAG_PARITY, finding
from gov_assets.model.tags import declared_tags
from gov_assets.publish import saved
from gov_assets.publish.names import TableRole, working
from gov_assets.publish.saved import Increment
from gov_assets.publish.workbench import Workbench
from gov_assets.warehouses.candidates import KeptTable


def keep_unpublished(bench: Workbench, staged: Sequence[Increment]) -> str:
    """Returns a sentence on where they are, if anywhere."""
    named = working(staged[0].table)
    if named and named.role == TableRole.INCREMENT:
        return _save_increment(bench, staged)
    return "" if _breaks_rule(bench) or bench.is_increment else _keep_table(bench, staged)


def mark_undone_increment(bench: Workbench) -> None:
    """For one that was not staged, and that the gate has refused before dbt's commit."""
    store, kept, node = bench.store, bench.run.kept, bench.node
    if not (bench.dbt.is_partial or store.prepare(kept.names.schema(node), bench.live._replace(table=""))):
        saved.mark_gap(store, kept, node, ())


def _breaks_rule(bench: Workbench) -> bool:
    """Whether the rows may hold what the model must not read, or must not hold without a tag."""
    gate = bench.run.gate
    cause = gate.state.of(bench.node.id).cause
    if cause is None or cause not in gate.graph.above([bench.node.id]):
        return False
    is_unjudged = gate.state.of(cause).error is not None and cause == bench.node.id
    return is_unjudged or any(item.check in (AUTHORIZATION, POLICY_TAG_PARITY) for item in gate.errors_of(cause))


def _keep_table(bench: Workbench, staged: Sequence[Increment]) -> str:
    """Keeps the rejected table as the tests saw it, for people to look at."""
    kept, node = bench.run.kept, bench.node
    name, table = kept.names.candidate(node), bench.previewed or staged[0].table
    bench.drop(name)
    rejected = bench.keep(KeptTable(table, node.materialized == "view", kept.mark(node)), name)
    bench.store.add_tags(rejected.relation, declared_tags(node) if node.is_stored else {})
    return f"The new rows are in {kept.names.shown(rejected.relation)}."


def _save_increment(bench: Workbench, staged: Sequence[Increment]) -> str:
    store, kept, node = bench.store, bench.run.kept, bench.node
    if _breaks_rule(bench):
        saved.mark_gap(store, kept, node, staged)
        return ""
    # The increments are not dropped with the build's other tables. If saving fails, the next build finds them.
    bench.give_away(*(each.table for each in staged))
    bench.drop_all()
    try:
        table = saved.save(store, kept, node, store.strategy(bench.dbt.settings), staged, bench.may_be_live)
    except GovError as error:
        name = kept.names.shown(staged[0].table)
        message = f"An increment of {node.label} was not published, and is left in {name}: {bench.dbt.cause(error)}."
        remedy = f"see it with `gov unpublished {node.label}`."
        bench.run.gate.add_findings(
            [finding("unpublished-rows", node.id, message, remedy, severity="warn", related=name)]
        )
        return f"The new rows are in {name}."
    return f"The new rows are in {kept.names.shown(table.relation)}." if table else ""
