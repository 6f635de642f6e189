"""The end of a model's build: keeps the rows that were not applied, and drops the tables that are left over."""

import contextlib
from collections.abc import Sequence

from gov_assets.model.errors import GovError
from gov_assets.model.finding import AUTHORIZATION, POLICY_TAG_PARITY, Severity, finding
from gov_assets.model.project import Relation
from gov_assets.model.run import NEW_ROWS_ARE_IN
from gov_assets.model.tags import declared_tags, declassified_paths
from gov_assets.model.wording import few
from gov_assets.publish import replay, saved
from gov_assets.publish.names import TableRole, working
from gov_assets.publish.row_counts import RowCounter
from gov_assets.publish.saved import Increment
from gov_assets.publish.workbench import Workbench
from gov_assets.warehouses.candidates import KeptTable, Listed, Mark


class Aftermath:
    def __init__(self, bench: Workbench, rows: RowCounter) -> None:
        self._bench, self._rows = bench, rows
        # Two sentences for the error of a model that was not published. This one is empty if its table is unchanged.
        self.what_became_of_live = ""
        self.where_rows_are = ""

    def clean_up(self, has_failed: bool) -> None:
        bench, node, gate = self._bench, self._bench.node, self._bench.run.gate
        try:
            bench.store.rollback()
            if bench.is_live:
                self._went_live()
            else:
                gate.rolled_back(node.id)
                bench.dbt.set_cached(node.relation, None if self.what_became_of_live else bench.live_type)
            left = [each for each in bench.staged if not each.is_applied]
            if left and bench.replayed:
                self.where_rows_are = "The saved rows are as they were."
            elif left and not (bench.is_live and len(bench.staged) == 1):
                self.where_rows_are = _keep_unpublished(bench, [each.increment for each in left])
            elif bench.is_built_directly and bench.is_increment and not bench.is_live and gate.is_held(node.id):
                _mark_undone_increment(bench)
            bench.drop_all()
            if has_failed and bench.is_staged:
                bench.drop_what_dbt_left()
        except GovError as error:
            cause = bench.dbt.cause(error)
            bench.dbt.warn(f"Tables of {node.label} may be left in {bench.live.schema}__candidate: {cause}")

    def _went_live(self) -> None:
        bench, node, store, kept = self._bench, self._bench.node, self._bench.store, self._bench.run.kept
        self.what_became_of_live = ""
        saved.note_table_exists(store, kept, node)
        applied = [each.increment for each in bench.staged if each.is_applied]
        if applied and bench.replayed:
            replay.take_out_replayed(bench, bench.replayed, applied[0].table)
        elif applied and kept.saved(node.id) and not bench.dbt.is_partial:
            saved.remove_resent_rows(store, kept, node, bench.strategy, applied)
        if not bench.is_increment and (versions := kept.versions(node.id)):
            kept.note_declassified(store, node, kept.name_version(store, node, versions[-1]), declassified_paths(node))
        with contextlib.suppress(GovError):
            # With `keep_versions`, a model that is now a view keeps those of its table.
            if not bench.dbt.is_partial and (node.is_stored or not int(node.meta.get("keep_versions") or 0)):
                kept.push_out_versions(store, node.id, bench.run.versions.get(node.id, 0))
        self._rows.report()


def _keep_unpublished(bench: Workbench, staged: Sequence[Increment]) -> str:
    """Keeps rejected rows in the candidate schema, unless they broke a rule. Returns a sentence that says where."""
    named = working(staged[0].table)
    if named and named.role == TableRole.INCREMENT:
        return _save_increment(bench, staged)
    is_spread_over_batches = staged[0].window and not bench.previewed
    if _breaks_rule(bench) or bench.is_increment or is_spread_over_batches or _is_view_on_staged_rows(bench):
        return ""
    return _keep_table(bench, staged)


def _is_view_on_staged_rows(bench: Workbench) -> bool:
    """Whether it reads the staged rows of a model that is published with it. Those are dropped, which breaks it."""
    sql = bench.staged[0].build.sql or ""
    return bench.node.materialized == "view" and bench.disguises.removed_from(sql) != sql


def _mark_undone_increment(bench: Workbench) -> None:
    """For an increment that was not staged, and that the gate has refused before dbt's commit."""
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
    return f"{NEW_ROWS_ARE_IN} {_tag_and_name(bench, rejected.relation)}."


def _save_increment(bench: Workbench, staged: Sequence[Increment]) -> str:
    store, kept, node = bench.store, bench.run.kept, bench.node
    if _breaks_rule(bench):
        saved.mark_gap(store, kept, node, staged)
        return ""
    # The increments are not dropped with the build's other tables. If saving fails, the next build finds them.
    bench.spare(*(each.table for each in staged))
    bench.drop_all()
    tagged, is_first = _tagged_columns(bench), not bench.is_increment
    mark = Mark(kept.names.owner, node.id, is_first_build=is_first, tagged=tagged, may_be_live=bench.may_be_live)
    tables = [_save_or_leave(bench, group, mark) for group in saved.sharing_a_table(store, staged)]
    names = [_tag_and_name(bench, table) for table in tables if table]
    return f"{NEW_ROWS_ARE_IN} {few(names)}." if names else ""


def _save_or_leave(bench: Workbench, increments: Sequence[Increment], mark: Mark) -> Relation | None:
    """Saves the increments as one table, or warns and leaves them where they are. Returns the table, if it has rows."""
    kept, node, staged = bench.run.kept, bench.node, increments[0].table
    try:
        table = saved.save(bench.store, kept, node, bench.strategy, increments, mark)
    except GovError as error:
        name = kept.names.shown(staged)
        message = f"An increment of {node.label} was not published, and is left in {name}: {bench.cause(error)}."
        remedy = f"see it with `gov unpublished {node.label}`."
        bench.run.gate.add_findings(
            [finding("unpublished-rows", node.id, message, remedy, severity="warn", related=name)]
        )
        return staged
    return table.relation if table else None


def save_left_increments(bench: Workbench, left: Sequence[Listed]) -> None:
    """Saves the increments that killed builds of the model have left, and gives all saved rows the tags they lack.

    An earlier build may have been killed between saving and tagging, or the model may have got a tag since.
    """
    kept, node = bench.run.kept, bench.node
    for entry in left:
        kept.adopt(bench.store, node, entry, _tagged_columns(bench))
    for each in (each for each in kept.saved(node.id) if each.mark.has_rows):
        # An error would hold a healthy build.
        _tag_and_name(bench, each.relation, severity="warn")


def _tagged_columns(bench: Workbench) -> tuple[str, ...]:
    return tuple(sorted(bench.run.gate.tagged_columns(bench.node.id)))


def _tag_and_name(bench: Workbench, table: Relation, severity: Severity = "error") -> str:
    """Gives a kept table its model's policy tags, and returns its name.

    It needs them because a role on a whole BigQuery project can read the candidate schema too.
    """
    node, name = bench.node, bench.run.kept.names.shown(table)
    try:
        bench.store.add_tags(table, declared_tags(node) if node.is_stored else {})
    except GovError as error:
        message = f"{name} has rows of {node.label}, and could not be given their tags: {bench.cause(error)}."
        item = finding("untagged-copy", node.id, message, "tag it, or drop it.", severity=severity, related=name)
        bench.run.gate.add_findings([item])
    return name
