"""Saved increments, for somebody who wants them published after all, or gone."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from gov_assets.model.errors import GovError
from gov_assets.model.project import Node, Project, Relation
from gov_assets.model.run import SavedIncrement
from gov_assets.model.wording import few, label_of
from gov_assets.publish.kept import Kept
from gov_assets.publish.plan import Plan, words_of_unread_hooks
from gov_assets.publish.saved import batch_starts
from gov_assets.publish.workbench import Workbench
from gov_assets.sql.statement import is_same_table, statements
from gov_assets.warehouses.candidates import KeptTable
from gov_assets.warehouses.store import Settings, Store, adds_columns

_NUMBER = re.compile(r"(?i)(\w*int(eger)?|numeric|decimal|double( precision)?|float|real)(\(.*\))?$")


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
        tables = [*kept.saved(key), *stopped]
        refusal = _refusal(store, kept, project, key, tables, settings_of) if tables and not discards else None
        for each in tables:
            rows = store.count(each.relation) if each.mark.has_rows else None
            if discards:
                kept.drop(store, [each])
            name = kept.names.shown(each.relation)
            yield SavedIncrement(key, name, rows, tuple(batch_starts(each.mark)), each.mark.may_be_live, refusal)
    store.commit()


def saved_rows(bench: Workbench) -> list[KeptTable]:
    """Those of the model's saved increments that have rows."""
    kept, node = bench.run.kept, bench.node
    if not (tables := [each for each in kept.saved(node.id) if each.mark.has_rows]):
        raise GovError(f"{node.label} has no saved rows.")
    return tables


def _refusal(
    store: Store,
    kept: Kept,
    project: Project,
    node_id: str,
    tables: Sequence[KeptTable],
    settings_of: Callable[[str], Settings],
) -> str | None:
    """Why a replay would do harm, as far as that is known before the model is rendered."""
    node, label = project.nodes.get(node_id), label_of(node_id)
    if node is None or node.materialized != "incremental":
        return (
            f"{label} is no longer an incremental model of the project, so no rows can be added to it. Copy what you "
            f"need from {kept.names.shown(tables[0].relation)}, and run `gov unpublished {label} --discard`."
        )
    if store.strategy(settings_of(node_id)).replaces_periods:
        return _backfill_instead(node, batch_starts(tables[0].mark))
    is_whole = any(each.mark.is_first_build or each.mark.is_whole_table for each in tables)
    if not (is_whole or ((live := store.look(kept.names.live(node))) and live.kind == "table")):
        return (
            f"{label} has no table. If its saved increments made one, later builds would never load the older rows. "
            f"Run `gov build --select {label}` first."
        )
    return None


def require_harmless_hooks(bench: Workbench, plan: Plan) -> None:
    """Refuses the replay if a post-hook writes a table that the model, or one upstream of it, reads.

    Such a hook may move a watermark or empty an inbox. A replay runs no query, so newer rows would be skipped.
    """
    gate, node = bench.run.gate, bench.node
    written = [*plan.written_afterwards, *((word,) for word in words_of_unread_hooks(node))]
    above = [gate.project.nodes[key] for key in sorted(gate.graph.above([node.id]))] if written else []
    scripts = (sql for each in above for sql in (each.compiled_sql or "", *each.branch_sql, *each.setup_sql))
    sent = [each for sql in scripts for each in statements(sql, bench.dialect)]
    reads = (name for each in (*sent, *bench.run.definitions.behind(sent)) for name in each.reads)
    for name in (name for name in reads if not is_same_table(name, bench.live)):
        if any(is_same_table(name, table) for table in written):
            raise GovError(
                f"{node.label} cannot be replayed, because a post-hook may change {'.'.join(name)}, which decides "
                "the rows of its next build. That hook has not run for the saved rows, so correct the source, and "
                "build the model again."
            )


def _backfill_instead(node: Node, batches: Sequence[str]) -> str:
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
    store, newest_first = bench.store, [each.relation for each in reversed(tables)]
    columns = {each.relation: _columns_to_replay(bench, each) for each in reversed(tables)}
    fold = store.fold_column
    # dbt would take another spelling than the live table's for a new column.
    live = {fold(name): name for name in (store.columns(bench.live) if bench.is_increment else ())}
    every = {fold(n): (live.get(fold(n), n), kind) for found in columns.values() for n, kind in found.items()}
    queries = []
    for position, table in enumerate(newest_first):
        others = [*([bench.live] if bench.is_increment else []), *newest_first[:position]]
        is_new = " and ".join(f"not {_is_in(bench, other, columns[table], by_key=True)}" for other in others) or "true"
        own = set(map(fold, columns[table]))
        values = (
            f"{store.name([name]) if key in own else f'cast(null as {kind})'} as {store.name([name])}"
            for key, (name, kind) in every.items()
        )
        queries.append(f"select {', '.join(values)} from {store.name(table)} as gov_old where {is_new}")
    # In one statement, so that each column gets a type that fits the values of all tables.
    store.rows(f"create table {store.name(staged)} as {' union all '.join(queries)}")
    store.close_off(staged)
    store.commit()


def _columns_to_replay(bench: Workbench, saved: KeptTable) -> Mapping[str, str]:
    """The saved columns and their types. One that the live table lacks is left out, unless dbt would add it."""
    columns = bench.store.columns(saved.relation)
    live = bench.store.types_in(bench.live, columns) if bench.is_increment else {}
    if bench.is_increment and not adds_columns(bench.dbt.settings):
        columns = {name: columns[name] for name in live}
    _require_same_tags(bench, saved, list(columns))
    if added := [name for name in columns if name not in live]:
        _require_current_columns(bench, saved.relation, added)
    if bench.dbt.settings.get("on_schema_change") == "sync_all_columns":
        for name, live_type in live.items():
            _require_fitting_values(bench, saved.relation, name, columns[name], live_type)
    return columns


def _require_fitting_values(bench: Workbench, saved: Relation, column: str, own_type: str, live_type: str) -> None:
    """Refuses a replay that would round or cut saved values. Text is exempt, since dbt widens its column."""
    if own_type == live_type or ("char" in own_type.lower() and "char" in live_type.lower()):
        return
    store, name = bench.store, bench.store.name([column])
    is_changed = f"cast(cast({name} as {live_type}) as {own_type}) <> {name}"
    with contextlib.suppress(GovError):
        if not store.rows(f"select 1 from {store.name(saved)} where {is_changed} limit 1"):
            return
    raise GovError(
        f"{bench.node.label} cannot be replayed, because the saved {column} is {own_type}, and its values do not fit "
        f"the live table's {live_type}. Build the model first, so that its table gets the new type."
    )


def _require_same_tags(bench: Workbench, saved: KeptTable, columns: Sequence[str]) -> None:
    """Refuses saved values for a column that has lost its tag. The model may hash it now, and they are plain."""
    lost = set(saved.mark.tagged) - bench.run.gate.tagged_columns(bench.node.id)
    if exposed := sorted(path for path in lost if path.partition(".")[0] in map(str.lower, columns)):
        raise GovError(
            f"{bench.node.label} cannot be replayed, because {few(exposed)} had a tag when the rows were saved, and "
            f"has none now. Drop it from {bench.run.kept.names.shown(saved.relation)}, or build the rows again."
        )


def _require_current_columns(bench: Workbench, saved: Relation, columns: Sequence[str]) -> None:
    """Refuses a saved column that the model no longer selects, since dbt would add it to the live table again."""
    selected = bench.run.gate.selected_columns(bench.node.id)
    if selected and (removed := [name for name in columns if name.lower() not in selected]):
        raise GovError(
            f"{bench.node.label} cannot be replayed, because it no longer selects {few(removed)}. "
            f"Drop or rename it in {bench.run.kept.names.shown(saved)}."
        )


def take_out_replayed(bench: Workbench, tables: Sequence[KeptTable], staged: Relation) -> None:
    """What stays saved has the key of a live row, and other values."""
    store = bench.store
    for each in tables:
        columns = store.columns(each.relation)
        is_done = " or ".join(_is_in(bench, other, columns, by_key=False) for other in (staged, bench.live))
        store.rows(f"delete from {store.name(each.relation)} as gov_old where {is_done}")
        if not store.count(each.relation):
            bench.run.kept.drop(store, [each])


def _is_in(bench: Workbench, table: Relation, columns: Mapping[str, str], by_key: bool) -> str:
    """The condition that the table has the row of `gov_old`, which has these columns and types."""
    store, settings = bench.store, bench.dbt.settings
    rows = (
        f"select * from {store.name(table)} where {store.every_partition(settings) if table == bench.live else 'true'}"
    )
    shared = store.types_in(table, columns)
    # 2.5 is stored there as 2.50.
    numbers = {
        n: kind for n, kind in shared.items() if kind != columns[n] and all(map(_NUMBER.match, (kind, columns[n])))
    }
    is_same = (
        f"{store.row_key(list(shared), numbers)} in (select {store.row_key(list(shared))} from ({rows}) as gov_new)"
    )
    has_key = store.strategy(settings).replaced(rows, "gov_old", None) if by_key else None
    return f"(coalesce({has_key}, false) or {is_same})" if has_key else f"({is_same})"
