"""What publishing asks of a warehouse. These statements are the gate's own, and are not judged."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple, Protocol

from gov_assets.model.project import Relation
from gov_assets.model.readers import DependentView
from gov_assets.warehouses.candidates import KeptTable, Listed, Mark
from gov_assets.warehouses.names import literal, quoted
from gov_assets.warehouses.strategy import Strategy, sql_list

# A model's dbt config.
Settings = Mapping[str, Any]

# Among a table's protections, where the warehouse would not list them.
UNLISTED_POLICIES = "policies that were not listed"
_COMBINING = ("merge_clauses", "merge_update_set_expressions", "merge_update_condition")


def adds_columns(settings: Settings) -> bool:
    """Whether dbt adds an increment's new columns to the table."""
    return settings.get("on_schema_change") in ("append_new_columns", "sync_all_columns")


class Standing(NamedTuple):
    """What the warehouse's catalog says of a table now."""

    # `table`, `view`, or the warehouse's word for anything else.
    kind: str
    # By the catalog, where that costs nothing.
    row_count: int | None = None
    is_estimate: bool = False
    size: int = 0
    # Why a stand-in would not behave as it does.
    obstacle: str | None = None
    # Rows are streaming in, which a clone lacks.
    is_streaming: bool = False
    # The warehouse's own account of it.
    details: Mapping[str, Any] = {}
    # Tells it from another table of the same name. Empty on DuckDB, which has nothing that lasts.
    identity: str = ""
    # What the catalog tells of its latest change. If this differs from an earlier look, the table has been written.
    # None where there are transactions. Snowflake's stays the same if new rows have the old ones' number and size.
    last_change: str | None = None

    def just_written(self) -> "Standing":
        """An estimate does not know of the latest rows yet."""
        return self._replace(row_count=None) if self.is_estimate else self


class Turn(NamedTuple):
    """What a run finds when it starts on a model."""

    # No other run works on the model until this one's connection closes.
    is_alone: bool
    live: Standing | None
    # The candidate schema, if another run may have changed it while this one waited.
    listed: Sequence[Listed] | None = None


class Losses(NamedTuple):
    """What stood on the old table, and cannot stand on the new one."""

    views: Sequence[DependentView] = ()
    # A few words on each row policy.
    policies: Sequence[str] = ()
    # Views that are dropped as under dbt, since a hook makes them again.
    remade: Sequence[Relation] = ()


class Carrier(Protocol):
    """Carries the views and row policies of a table over to its successor, in dbt's transaction."""

    # dbt has no transaction open here, so nothing can wait for its commit.
    is_outside_transaction: bool

    def before_rename(self) -> Sequence[str]:
        """Returns the row policies that are certain to be lost."""

    def before_cascade(self) -> None: ...

    def finish(self, backup: Relation | None, version: KeptTable | None) -> tuple[Losses, bool]:
        """`backup` is the old table under its new name. Also returns whether that was kept as the version."""

    def end_transaction(self) -> None:
        """Commits the one that it has opened where dbt had none."""

    def mark_policies_of_hooks(self) -> None: ...


class Store(ABC):
    """Every method raises GovError for what the warehouse refuses."""

    # Otherwise each statement is final, and a clone costs nothing.
    has_transactions = False
    has_session = True
    has_policy_tags = False
    # A copy can bring a table's masks and row policies along.
    copies_protections = False
    # dbt's temporary tables are real ones, which the model's readers could query.
    has_lasting_temporary_tables = False
    # Without a full refresh, dbt empties a seed's table and fills it again, so its columns keep their types.
    refills_seeds = True
    # A sentence on the tables of which this warehouse cannot keep a version.
    without_versions = ""
    # The hidden column that tells equal rows apart, if there is one.
    row_id: str | None = None

    @abstractmethod
    def rows(self, sql: str) -> list[Any]:
        """Returns the rows of the last statement."""

    def name(self, parts: Sequence[str]) -> str:
        return quoted(parts)

    @abstractmethod
    def prepare(self, candidates: Relation, live: Relation) -> str | None:
        """Readies the candidate schema beside the live one. Says why not, if nothing can be staged there."""

    @abstractmethod
    def listing(self, schemas: Set[Relation]) -> list[Listed]:
        """At least these candidate schemas. One that does not exist holds nothing."""

    @abstractmethod
    def look(self, table: Relation) -> Standing | None: ...

    @abstractmethod
    def columns(self, table: Relation) -> Mapping[str, str]:
        """Each column's type, by its name."""

    def take_turn(self, live: Relation) -> Turn:
        return Turn(False, self.look(live))

    def count(self, table: Relation) -> int:
        return int(self.rows(f"select count(*) from {self.name(table)}")[0][0])

    @property
    def is_in_transaction(self) -> bool:
        return False

    def strategy(self, settings: Settings) -> Strategy:
        name = settings.get("incremental_strategy") or "default"
        if name == "microbatch":
            return Strategy(event_time=settings.get("event_time"))
        if name == "insert_overwrite":
            return Strategy(replaces_all=True)
        predicates = sql_list(settings.get("predicates") or settings.get("incremental_predicates"))
        # dbt joins the predicates of delete+insert with AND, and without parentheses.
        has_or = re.search(r"(?i)\bor\b", " ".join(predicates))
        is_open = bool(has_or) or any(settings.get(key) for key in ("merge_clauses", "merge_on_using_columns"))
        if name in ("default", "merge", "delete+insert"):
            combines = any(map(settings.get, _COMBINING))
            return Strategy(sql_list(settings.get("unique_key")), predicates, is_open=is_open, combines_rows=combines)
        return Strategy(is_open=name != "append")

    def begin(self) -> None:  # noqa: B027
        """Does nothing if a transaction is open."""

    def commit(self) -> None:  # noqa: B027
        """Leaves the connection as a new one would be."""

    def rollback(self) -> None:  # noqa: B027
        """Likewise."""

    def obstacle_of(self, settings: Settings) -> str | None:
        """Why a model with these settings cannot be staged."""
        is_iceberg = str(settings.get("table_format") or "").lower() == "iceberg" or settings.get("catalog_name")
        return "it is a table of an Iceberg catalog" if is_iceberg or settings.get("catalog") else None

    def settings_to_leave_out(self, settings: Settings, may_go_live: bool) -> Sequence[str]:
        """Those that a staged table must not get. One that `may_go_live` as it is needs its layout."""
        return ()

    def every_partition(self, settings: Settings) -> str:
        """A condition that all rows of the live table meet, and that a query of it may have to have."""
        return "true"

    def changes_columns(self, settings: Settings) -> bool:
        """Whether dbt's table has other columns than the query."""
        return False

    def may_lack_key(self, error: str) -> bool:
        """Whether a query may have failed only because new rows lack the primary key of the live table."""
        return False

    def close_off(self, table: Relation) -> None:  # noqa: B027
        """Takes back what a new table has been granted by default. It counts from the next commit."""

    @abstractmethod
    def copy(self, table: Relation, standing: Standing, to: Relation, where: Sequence[str] = ("true",)) -> None:
        """A table with the same definition. Unless it is a clone, it has the rows that meet one of the conditions.

        In those the table is called `live`, and no row may meet two.
        """

    def generated_by_sequence(self, table: Relation) -> Sequence[str]:
        """The columns whose default uses up a number."""
        return ()

    def create_view(self, view: KeptTable, query: str) -> None:
        """Makes a marked view, by the next commit."""
        name = self.name(view.relation)
        self.begin()
        self.rows(f"create view {name} as {query}; {self._marking(view)}")

    def can_put_in_place(self, live: Relation, settings: Settings, has_constraints: bool) -> bool:
        return False

    def put_in_place(self, staged: Relation, standing: Standing, to: Relation, settings: Settings) -> Sequence[str]:
        """Does what dbt's `create table` would. Returns the columns whose policy tags it had to put back."""
        raise NotImplementedError

    def carrier(self, live: Relation, hook_policies: Set[str], hook_views: Sequence[Sequence[str]]) -> Carrier | None:
        """Where dbt drops views and row policies with a table. The hooks create those that are named."""
        return None

    def add_tags(self, table: Relation, tags: Mapping[str, str]) -> Sequence[str]:
        """Sets each policy tag whose column has none, and returns those columns."""
        return ()

    def remove_tags(self, table: Relation) -> None:  # noqa: B027
        """So that dbt's account can read it, as it could the result of its own query."""

    def protections(self, table: Relation) -> Mapping[str, str | None]:
        """A few words on each tag, mask and row policy that `restore` does not carry over, with its column if any."""
        return {}

    def definition(self, table: Relation) -> tuple[tuple[str, str], ...]:
        """The statements that make the table anew. Empty where a kept version needs none to be restored."""
        return ()

    @abstractmethod
    def restore(self, version: KeptTable, live: Relation, replaced: KeptTable) -> None:
        """Makes the version the live table, and drops it. It can be called again after it has failed halfway.

        With transactions it counts from the next commit, and keeps the old table as `replaced`. Otherwise the caller
        has made that copy.
        """

    def drop(self, *tables: Listed | KeptTable) -> None:
        """Those that exist, in this order."""
        for table in tables:
            self.rows(f"drop {_kind(table)} if exists {self.name(table.relation)}")

    def mark(self, kept: KeptTable) -> None:
        self.rows(self._marking(kept))

    def mark_of(self, kept: KeptTable) -> Mark:
        """The table's mark as it is stored. PostgreSQL adds the names of indexes to it while it keeps a version."""
        return kept.mark

    def _marking(self, kept: KeptTable) -> str:
        return f"comment on {_kind(kept)} {self.name(kept.relation)} is {literal(kept.mark.as_comment())}"

    def rename(self, kept: KeptTable, to: Relation) -> None:
        self.rows(f"alter {_kind(kept)} {self.name(kept.relation)} rename to {self.name([to.table])}")

    def row_key(self, columns: Sequence[str], types: Mapping[str, str] = {}) -> str:
        """An expression that is equal for equal rows. Columns in `types` are cast first, so that 2.5 equals 2.50."""
        values = (f"cast({self.name([n])} as {types[n]})" if n in types else self.name([n]) for n in columns)
        return f"cast(row({', '.join(f'cast({value} as text)' for value in values)}) as text)"

    def fold_column(self, name: str) -> str:
        """The name in lower case, if this warehouse ignores the letter case of quoted columns."""
        return name

    def column_list(self, columns: Iterable[str]) -> str:
        return ", ".join(self.name([column]) for column in columns)

    def types_in(self, table: Relation, columns: Iterable[str]) -> dict[str, str]:
        """The type that each of these columns has in the table. One that the table lacks is left out."""
        fold = self.fold_column
        found = {fold(name): kind for name, kind in self.columns(table).items()}
        return {name: found[fold(name)] for name in columns if fold(name) in found}

    def remove_equal_rows(self, table: Relation, other: Relation, columns: Sequence[str]) -> None:
        """Each row of the other table takes one equal row out. Without `row_id`, equal rows go all or not at all."""
        key, own, theirs = self.row_key(columns), self.name(table), self.name(other)
        counted = f"(select {key} as gov_key, count(*) as gov_count from {theirs} group by 1) as theirs"
        if self.row_id:
            numbered = f"{self.row_id} as gov_id, {key} as gov_key, row_number() over (partition by {key}) as gov_count"
            wanted, chosen, mine = self.row_id, "mine.gov_id", f"select {numbered} from {own}"
        else:
            wanted, chosen = key, "mine.gov_key"
            mine = f"select {key} as gov_key, count(*) as gov_count from {own} group by 1"
        matching = "on mine.gov_key = theirs.gov_key where mine.gov_count <= theirs.gov_count"
        self.rows(
            f"delete from {own} where {wanted} in (select {chosen} from ({mine}) as mine join {counted} {matching})"
        )


def _kind(table: Listed | KeptTable) -> str:
    return "view" if table.is_view else "table"
