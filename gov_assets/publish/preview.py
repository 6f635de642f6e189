"""The stand-in for a live table, on which an increment is tried so that the tests see the table as it would be."""

from collections.abc import Mapping, Sequence

from gov_assets.model.errors import GovError
from gov_assets.model.project import Relation
from gov_assets.model.wording import few
from gov_assets.publish.names import TableRole
from gov_assets.publish.plan import InPlace, Plan
from gov_assets.publish.saved import Increment
from gov_assets.publish.workbench import Workbench
from gov_assets.sql.statement import CHANGING_ROWS, is_same_table, statements
from gov_assets.warehouses.candidates import CANDIDATE, KeptTable
from gov_assets.warehouses.store import Settings, Standing, Store, adds_columns

MOST_BYTES_TO_COPY = 2**30


def why_no_stand_in(store: Store, live: Relation, standing: Standing, staged: Relation | None = None) -> str | None:
    """Why new rows cannot be tried on a copy of the live table. A column that `staged` has needs no sequence."""
    if standing.obstacle or standing.kind != "table":
        return standing.obstacle or f"it is a {standing.kind}"
    counted = store.generated_by_sequence(live)
    given = store.columns(staged) if counted and staged else {}
    needed = [name for name in counted if name not in given]
    return f"trying its rows would use up numbers of {few(needed)}" if needed else None


def make_stand_in(
    store: Store,
    live: Relation,
    standing: Standing,
    stand_in: Relation,
    increments: Sequence[Increment],
    settings: Settings,
    may_touch_any_row: bool,
) -> str | None:
    """Returns the condition for the live rows that it lacks, if any. Raises GovError if there can be no stand-in."""
    if reason := why_no_stand_in(store, live, standing, increments[0].table):
        raise GovError(reason)
    parts = None if may_touch_any_row or not store.has_transactions else _parts(store, live, increments, settings)
    if parts is None and store.has_transactions and standing.size > MOST_BYTES_TO_COPY:
        raise GovError("any of its rows may change, and it is over 1 GB, too large to copy")
    store.copy(live, standing, stand_in, parts[0] if parts else ("true",))
    return parts[1] if parts else None


def fill_if_widened(store: Store, live: Relation, standing: Standing, stand_in: Relation, rest: str) -> bool:
    """If dbt has widened a column of the stand-in, copies the other live rows into it, so that they get that type too.

    `rest` is the condition for those rows. Returns False if nothing was widened, or if they could not be copied.
    """
    if standing.size > MOST_BYTES_TO_COPY or (columns := store.columns(stand_in)) == store.columns(live):
        return False
    names = store.column_list(columns)
    try:
        store.rows(
            f"insert into {store.name(stand_in)} ({names}) select {names} from {store.name(live)} live where {rest}"
        )
        store.commit()
    except GovError:
        store.rollback()
        return False
    return True


def hook_obstacle(bench: Workbench, plan: Plan) -> InPlace | None:
    """Why the hooks that change the table cannot be tried on a stand-in, which has another schema and name."""
    if bench.hooks_act_on_names(plan.pre_in_preview, plan.post_in_preview):
        reason = "a hook that changes the table depends on its name or its schema"
        return InPlace(reason, "use `this` only as a whole, and name other tables with `ref()` or `source()`")
    return None


def require_only_stand_in(bench: Workbench, sql: str) -> None:
    """Refuses a hook's statement that would reach the live table, or that would act otherwise on the stand-in.

    The first happens if a macro spells the table's name out, and the second if `this.name` is used as text.
    """
    sent = statements(sql, bench.dialect)
    texts = (text for each in sent if each.verb in (*CHANGING_ROWS, "with") for text in each.strings)
    if any(CANDIDATE in text.lower() or bench.disguises.removed_from(text) != text for text in texts):
        raise bench.dbt.refusal("a hook has the table's name in a string")
    written = (name for each in sent for name in each.writes)
    if any(len(name) > 1 and is_same_table(name, bench.live) for name in written):
        raise bench.dbt.refusal("a hook names the live table")


def make_preview(bench: Workbench, table: Relation, rest: str | None, is_read: bool) -> Relation:
    """Returns what `ref()` is to give for the model: the table, or a view that adds the live rows that meet `rest`.

    Where no other run can want that name, the view has the model's own, since SQL may say `orders.id`.
    """
    kept, store = bench.run.kept, bench.store
    name = kept.names.candidate(bench.node)
    has_name = bench.is_alone and kept.is_free(name) and is_read
    # A macro that asks what the model is gets the answer that it would get for the live one.
    kind = "view" if bench.node.materialized == "view" else "table"
    if not (has_name or rest):
        bench.dbt.set_cached(table, kind)
        return table
    view = bench.use(name, is_view=True) if has_name else bench.new(TableRole.PREVIEW, is_view=True)
    query = f"select * from {store.name(table)}"
    if rest:
        # By name, since dbt moves a column to the end of the stand-in when it widens that.
        columns = store.column_list(store.columns(table))
        query = f"select {columns} from {store.name(bench.live)} as live where {rest} union all {query}"
    store.create_view(KeptTable(view, True, kept.mark(bench.node)), query)
    store.commit()
    bench.dbt.set_cached(view, kind)
    return view


def _parts(
    store: Store, live: Relation, increments: Sequence[Increment], settings: Settings
) -> tuple[list[str], str] | None:
    """The conditions for the rows that the strategy can touch, and that for all others. None if it can touch any."""
    strategy = store.strategy(settings)
    if not strategy.has_plain_keys:
        return None
    if (strategy.keys or adds_columns(settings)) and (old := store.columns(live)):
        for new in (store.columns(each.table) for each in increments):
            if _changes_columns(old, new, settings) or _depends_on_time_zone(old, new, strategy.keys):
                return None
    windows = [each.window for each in increments if each.window]
    whole_window = (min(start for start, _ in windows), max(end for _, end in windows)) if windows else None
    staged = " union all ".join(f"select * from {store.name(each.table)}" for each in increments)
    replaced = strategy.replaced(staged, "live", whole_window)
    if replaced is None:
        return ["false"], "true"
    if not strategy.keys:
        return [replaced], f"not coalesce({replaced}, false)"
    # Each is a condition of its own, since the planner makes no join of an OR.
    has_key = " and ".join(f"live.{key} is not null" for key in strategy.keys)
    return [replaced, f"not ({has_key})"], f"{has_key} and not {replaced}"


def _changes_columns(old: Mapping[str, str], new: Mapping[str, str], settings: Settings) -> bool:
    how = settings.get("on_schema_change")
    return new != old if how == "sync_all_columns" else how == "append_new_columns" and bool(new.keys() - old.keys())


def _depends_on_time_zone(old: Mapping[str, str], new: Mapping[str, str], keys: Sequence[str]) -> bool:
    """Whether a key is compared with and without a time zone. A test's session may have another zone."""
    zoned = ({name.lower() for name, kind in side.items() if "with time zone" in kind.lower()} for side in (old, new))
    return not {key.strip('"').lower() for key in keys}.isdisjoint(set.symmetric_difference(*zoned))
