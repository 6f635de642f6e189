"""Saved increments, for somebody who wants them published after all, or gone."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta

from gov_assets.model.errors import GovError
from gov_assets.model.project import Node, Project, Relation
from gov_assets.model.run import SavedIncrement
from gov_assets.publish.kept import Kept
from gov_assets.publish.saved import batch_starts
from gov_assets.publish.workbench import Workbench
from gov_assets.warehouses.candidates import KeptTable
from gov_assets.warehouses.store import Settings, Store

_ADDING_COLUMNS = ("append_new_columns", "sync_all_columns")


def list_saved(
    store: Store,
    kept: Kept,
    project: Project,
    node_id: str | None,
    discards: bool,
    settings_of: Callable[[str], Settings],
) -> Iterator[SavedIncrement]:
    """Of one model, or of all, also of those that the project no longer has."""
    models = [node for node in project.of_kind("model") if node.is_stored]
    kept.note_listing(store.listing({kept.names.schema(node) for node in models}))
    if discards and node_id in project.nodes:
        node = project.nodes[node_id or ""]
        turn = store.take_turn(kept.names.live(node))
        if turn.listed is not None:
            kept.note_listing(turn.listed, node)
    for key in [node_id] if node_id else sorted({*kept.node_ids(), *(node.id for node in models)}):
        stopped = (KeptTable(each.relation, False, kept.stopped_mark(key)) for each in kept.left_increments(key))
        for each in (*kept.saved(key), *stopped):
            rows = store.count(each.relation) if each.mark.has_rows else None
            if discards:
                kept.drop(store, [each])
            name = kept.names.shown(each.relation)
            batches, known = tuple(batch_starts(each.mark)), project.nodes.get(key)
            refusal = _refusal(known, batches) if known and store.strategy(settings_of(key)).replaces_periods else None
            yield SavedIncrement(key, name, rows, batches, each.mark.may_be_live, refusal)
    store.commit()


def saved_rows(bench: Workbench) -> list[KeptTable]:
    """Those of the model's saved increments that have rows."""
    kept, node = bench.run.kept, bench.node
    for entry in kept.left_increments(node.id):
        kept.adopt(bench.store, node, entry)
    if not (tables := [each for each in kept.saved(node.id) if each.mark.has_rows]):
        raise GovError(f"{node.label} has no saved rows.")
    return tables


def _refusal(node: Node, batches: Sequence[str]) -> str:
    backfill = f"`gov build --select {node.label}` with the vars of that period"
    if batches:
        end = datetime.fromisoformat(batches[-1]) + timedelta(seconds=1)
        window = f"--event-time-start {batches[0]}:00 --event-time-end {end:%Y-%m-%dT%H:%M:%S}"
        backfill = f"`gov-dbt build --select {node.label} {window}`"
    return (
        f"{node.label} replaces whole partitions, and a replay only adds rows. Correct the source, and run {backfill}."
    )


def stage_saved(bench: Workbench, tables: Sequence[KeptTable], staged: Relation) -> None:
    """The rows that are not live: by their key, and without one by all their values. The newest table wins."""
    store, may_add_columns = bench.store, bench.dbt.settings.get("on_schema_change") in _ADDING_COLUMNS
    wanted = store.columns(bench.live) if bench.is_increment and not may_add_columns else None
    for position, each in enumerate(reversed(tables)):
        columns = [name for name in store.columns(each.relation) if wanted is None or name in wanted]
        others = [*([bench.live] if bench.is_increment else []), *([staged] if position else [])]
        is_new = " and ".join(f"not {_is_in(bench, other, columns, by_key=True)}" for other in others) or "true"
        listed = ", ".join(store.name([column]) for column in columns)
        query = f"select {listed} from {store.name(each.relation)} as gov_old where {is_new}"
        name = store.name(staged)
        store.rows(f"insert into {name} ({listed}) {query}" if position else f"create table {name} as {query}")
    store.close_off(staged)
    store.commit()


def take_out_replayed(bench: Workbench, tables: Sequence[KeptTable], staged: Relation) -> None:
    """What stays saved has the key of a live row, and other values."""
    store = bench.store
    for each in tables:
        columns = list(store.columns(each.relation))
        is_done = " or ".join(_is_in(bench, other, columns, by_key=False) for other in (staged, bench.live))
        store.rows(f"delete from {store.name(each.relation)} as gov_old where {is_done}")
        if not store.count(each.relation):
            bench.run.kept.drop(store, [each])


def _is_in(bench: Workbench, table: Relation, columns: Sequence[str], by_key: bool) -> str:
    """The condition that the table has the row of `gov_old`."""
    store, settings = bench.store, bench.dbt.settings
    rows = (
        f"select * from {store.name(table)} where {store.every_partition(settings) if table == bench.live else 'true'}"
    )
    shared = store.columns(table)
    key = store.row_key([column for column in columns if column in shared])
    is_same = f"{key} in (select {key} from ({rows}) as gov_new)"
    has_key = store.strategy(settings).replaced(rows, "gov_old", None) if by_key else None
    return f"(coalesce({has_key}, false) or {is_same})" if has_key else f"({is_same})"
