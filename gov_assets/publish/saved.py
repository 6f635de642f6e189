"""Increments that were not applied: saving them, taking out the rows that have come again, and reporting the rest."""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from gov_assets.model.errors import GovError
from gov_assets.model.finding import Finding, finding
from gov_assets.model.project import Node, Relation
from gov_assets.model.wording import count
from gov_assets.publish.kept import Kept
from gov_assets.publish.names import TableRole
from gov_assets.publish.steps import Window
from gov_assets.warehouses.candidates import KeptTable, Listed, Mark
from gov_assets.warehouses.store import Store
from gov_assets.warehouses.strategy import Strategy

# Starts the window of one batch of a microbatch model. The batch's start follows.
_BATCH = "batch "


class Increment(NamedTuple):
    table: Relation
    window: Window | None = None


def window_names(increments: Sequence[Increment]) -> tuple[str, ...]:
    return tuple(f"{_BATCH}{each.window[0]:%Y-%m-%dT%H:%M}" for each in increments if each.window)


def remove_resent_rows(store: Store, kept: Kept, node: Node, strategy: Strategy, later: Sequence[Increment]) -> None:
    """Deletes the saved rows that a later increment has brought again. It never reads the live table."""
    covered = window_names(later)
    for older in kept.saved(node.id):
        left = tuple(window for window in older.mark.windows if window not in covered)
        # If the two cannot be compared, as after a change of columns, the rows stay.
        with contextlib.suppress(GovError):
            for each in later if older.mark.has_rows else ():
                _remove_rows(store, older.relation, each, strategy)
            if store.count(older.relation) == 0 if older.mark.has_rows else older.mark.windows and not left:
                kept.drop(store, [older])
            elif left != older.mark.windows and (left or not strategy.replaces_periods):
                # Once no batch is listed, the warning advises `--replay`, which a model that replaces periods refuses.
                kept.change_mark(store, older, windows=left)


def _remove_rows(store: Store, older: Relation, later: Increment, strategy: Strategy) -> None:
    replaced = strategy.replaced(f"select * from {store.name(later.table)}", "DBT_INTERNAL_DEST", later.window)
    if replaced and not strategy.combines_rows:
        conditions = " and ".join([replaced, *(f"({predicate}\n)" for predicate in strategy.predicates)])
        # A predicate that uses `DBT_INTERNAL_SOURCE` fails here. Then only the equal rows are taken out.
        with contextlib.suppress(GovError):
            store.rows(f"delete from {store.name(older)} as DBT_INTERNAL_DEST where {conditions}")
    # Also for the rows that have no key.
    columns = list(store.columns(older))
    if set(columns) <= store.columns(later.table).keys():
        store.remove_equal_rows(older, later.table, columns)


def note_table_exists(store: Store, kept: Kept, node: Node) -> None:
    """Call it when the model has gone live. After that, a replay may not make its table from saved rows alone."""
    for each in (each for each in kept.saved(node.id) if each.mark.is_first_build):
        kept.change_mark(store, each, is_first_build=False)


def sharing_a_table(store: Store, given: Sequence[Increment]) -> list[list[Increment]]:
    """Groups neighbouring batches that have the same columns and types. Each group is saved as one table."""
    if len(given) > 1:
        with contextlib.suppress(GovError):
            return [list(group) for _, group in groupby(given, lambda each: store.columns(each.table))]
    return [[each] for each in given]


def save(
    store: Store, kept: Kept, node: Node, strategy: Strategy, given: Sequence[Increment], mark: Mark
) -> KeptTable | None:
    """Saves the rows of these increments as `<model>__unpublished_<time>`. Without rows, it keeps no table."""
    first, *others = given
    columns = store.column_list(store.columns(first.table)) if others else ""
    for other in others:
        store.rows(f"insert into {store.name(first.table)} ({columns}) select {columns} from {store.name(other.table)}")
        store.drop(Listed(other.table, False))
    if not store.count(first.table):
        store.drop(Listed(first.table, False))
        return None
    remove_resent_rows(store, kept, node, strategy, [Increment(first.table, each.window) for each in given])
    mark = replace(mark, is_unpublished=True, windows=window_names(given))
    name = kept.free_name(lambda time: kept.names.saved(node, time))
    return kept.keep(store, KeptTable(first.table, False, mark), name)


def mark_gap(store: Store, kept: Kept, node: Node, given: Sequence[Increment]) -> None:
    """For rows that broke a rule, and so must not be kept."""
    windows, marks = window_names(given), [each.mark for each in kept.saved(node.id) if not each.mark.has_rows]
    if not marks or not {window for mark in marks for window in mark.windows}.issuperset(windows):
        table = kept.names.new(node, TableRole.READY)
        store.rows(f"create table {store.name(table)} (no_rows integer)")
        mark = Mark(kept.names.owner, node.id, is_unpublished=True, windows=windows, has_rows=False)
        kept.keep(store, KeptTable(table, False, mark), kept.free_name(lambda time: kept.names.saved(node, time)))


def findings(store: Store, kept: Kept, node: Node, strategy: Strategy) -> Iterator[Finding]:
    for each in kept.saved(node.id):
        rows = None
        with contextlib.suppress(GovError):
            rows = store.count(each.relation) if each.mark.has_rows else None
        if rows != 0:
            yield _unpublished(node, strategy, each.mark, kept.names.shown(each.relation), rows)
    for entry in kept.left_increments(node.id):
        with contextlib.suppress(GovError):
            if store.look(entry.relation):
                mark, name = Mark("", node.id, may_be_live=True), kept.names.shown(entry.relation)
                item = _unpublished(node, strategy, mark, name, store.count(entry.relation))
                yield replace(item, message=f"{item.message} If that build is still under way, nothing is wrong.")


def batch_starts(mark: Mark) -> list[str]:
    return sorted(window.removeprefix(_BATCH) for window in mark.windows if window.startswith(_BATCH))


def _unpublished(node: Node, strategy: Strategy, mark: Mark, name: str, rows: int | None) -> Finding:
    subject, command = f"An increment of {node.label} was not published.", f"gov unpublished {node.label}"
    remedy = (
        f"correct the rows there, and run `{command} --replay` before the next build. "
        f"To do without them, run `{command} --discard`."
    )
    if strategy.replaces_periods:
        remedy = f"correct the data, and build that period again. To do without the rows, run `{command} --discard`."
    if batches := batch_starts(mark):
        starts = batches[0] if len(batches) == 1 else f"{batches[0]} to {batches[-1]}"
        subject = f"The batches of {node.label} that start at {starts} were not published."
        remedy = (
            "correct the data, and build those batches again with --event-time-start and --event-time-end. "
            f"To do without them, run `{command} --discard`."
        )
    where = f"{name} has {'its rows' if rows is None else count(rows, 'row')} that no later build has brought."
    if mark.may_be_live:
        subject = f"A build of {node.label} was stopped, and its increment may be live already."
    if mark.is_whole_table:
        where = f"{name} is the whole table with that increment, so it also has rows that are live."
    if not mark.has_rows:
        where = f"Its rows could not be kept, and the empty table {name} marks the gap."
        remedy = remedy if batches else f"build that period again, and then run `{command} --discard`."
    return finding("unpublished-rows", node.id, f"{subject} {where}", remedy, severity="warn", related=name)
