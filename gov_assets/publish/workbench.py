"""What the steps of one model's build share."""

from collections.abc import Sequence
from dataclasses import dataclass

from gov_assets.model.project import Node, Relation
from gov_assets.publish.names import Disguises, TableRole
from gov_assets.publish.run import Run
from gov_assets.publish.saved import Increment
from gov_assets.publish.steps import Build, ModelSteps
from gov_assets.warehouses.candidates import KeptTable, Listed
from gov_assets.warehouses.store import Standing, Store
from gov_assets.warehouses.strategy import Strategy


@dataclass
class Staged:
    """The staged rows of a model, or of one of its batches."""

    build: Build
    table: Relation
    is_applied: bool = False

    @property
    def increment(self) -> Increment:
        return Increment(self.table, self.build.window)


class Workbench:
    def __init__(self, run: Run, node_id: str, store: Store, dbt: ModelSteps, disguises: Disguises) -> None:
        self.run, self.store, self.dbt, self.disguises = run, store, dbt, disguises
        self.dialect = run.gate.project.adapter
        self._node_id = node_id
        self.live = run.kept.names.live(self.node)
        # The live table when this build began. None if there is none, or if it could not be looked at.
        self.standing: Standing | None = None
        # `table` or `view`, if the model had one when this build began.
        self.live_type: str | None = None
        # No other run works on the model meanwhile.
        self.is_alone = False
        # It adds to the live table, and does not replace it.
        self.is_increment = False
        self.is_staged = False
        self.staged: list[Staged] = []
        # The saved increments that this build publishes, in place of the query's result.
        self.replayed: Sequence[KeptTable] = ()
        # dbt has been given the model's own query to run on the live table.
        self.is_built_directly = False
        # Readers see the new rows.
        self.is_live = False
        # Apply has failed, and may have written the rows all the same.
        self.may_be_live = False
        # The table that has all new rows: the staged one, or the stand-in once dbt has tried them on it.
        self.previewed: Relation | None = None
        # The statements that were sent for the stand-in, with the live table's name in its place.
        self.tried: set[str] = set()
        # dbt is working on a staged table or a stand-in. The gate sees those statements under the live table's name.
        self.is_trying = False
        # To be dropped at the end, the last first.
        self._tables: list[Listed] = []

    @property
    def node(self) -> Node:
        """With its SQL and its hooks, once they are known."""
        return self.run.gate.project.nodes[self._node_id]

    @property
    def strategy(self) -> Strategy:
        strategy = self.store.strategy(self.dbt.settings)
        if not self.dbt.has_own_strategy_macros:
            return strategy
        # The project's own merge may touch any row, and may add a new row's values to the old one.
        return strategy._replace(is_open=True, combines_rows=bool(strategy.keys))

    def cause(self, error: Exception) -> str:
        """For a finding, which is stored."""
        return self.run.gate.without_values(self._node_id, self.dbt.cause(error)).rstrip(".")

    def new(self, role: TableRole, is_view: bool = False) -> Relation:
        return self.use(self.run.kept.names.new(self.node, role), is_view)

    def use(self, table: Relation, is_view: bool) -> Relation:
        self._tables.append(Listed(table, is_view))
        self.disguises.add(table, self.node)
        return table

    def temporary_name(self) -> Relation:
        """For dbt's own temporary table, which dbt drops if all goes well."""
        table = self.run.kept.names.new(self.node, TableRole.TEMPORARY)
        self.disguises.add(table, self.node)
        return table._replace(table=f"{table.table}__dbt_tmp")

    def hooks_act_on_names(self, pre_hooks: Sequence[int], post_hooks: Sequence[int]) -> bool:
        """Whether these hooks would do something else to a stand-in than to the live table."""
        if not (pre_hooks or post_hooks):
            return False
        table = self.run.kept.names.new(self.node, TableRole.STAND_IN)
        self.disguises.add(table, self.node)
        return self.dbt.hooks_act_on_names(table, pre_hooks, post_hooks)

    def keep(self, table: KeptTable, name: Relation) -> KeptTable:
        kept = self.run.kept.keep(self.store, table, name)
        self.spare(table.relation)
        return kept

    def spare(self, *tables: Relation) -> None:
        """These tables are not dropped when the build ends."""
        self._tables = [entry for entry in self._tables if entry.relation not in tables]

    def drop(self, *tables: Relation) -> None:
        """Drops those of the tables that this build has made."""
        self.store.drop(*(entry for entry in reversed(self._tables) if entry.relation in tables))
        self.spare(*tables)

    def drop_all(self) -> None:
        self.drop(*(entry.relation for entry in self._tables))

    def drop_what_dbt_left(self) -> None:
        """Its temporary tables outlast an error, and have no tags."""
        if not self.store.has_transactions:
            listed = self.store.listing({self.run.kept.names.schema(self.node)})
            own = (
                entry for entry in listed if self.disguises.removed_from(entry.relation.table) != entry.relation.table
            )
            self.store.drop(*(entry for entry in own if "__dbt_" in entry.relation.table.lower()))
