"""What publishing asks of a warehouse whose transactions also cover creating, renaming and dropping tables."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from gov_assets.model.project import Relation
from gov_assets.model.readers import DependentView
from gov_assets.warehouses.candidates import CandidateSchemas, KeptTable
from gov_assets.warehouses.names import quoted


class Turn(NamedTuple):
    """What a run finds when it is its turn at a model. Another run may have changed it since dbt looked."""

    # `table`, `view` or `materialized_view`. None if there is nothing under the model's name.
    live_type: str | None
    kept: Sequence[KeptTable]


class Losses(NamedTuple):
    """What stood on the old table, and cannot stand on the new one."""

    views: Sequence[DependentView] = ()
    # A few words on each row policy.
    policies: Sequence[str] = ()


class SavedRows(NamedTuple):
    """Rows in a temporary file, where they outlast a rollback."""

    # The statement's part that declares them: `("id" integer, ...)`.
    columns: str
    insert_into: Callable[[Relation], None]


class Transaction(CandidateSchemas):
    """The transaction on one of dbt's connections. What it sends is the gate's own, and is not judged.

    Every method raises GovError for what the warehouse refuses.
    """

    # Readers wait for a table that an open transaction has renamed. So the rename is put off until the tests are over.
    renaming_blocks_readers = False
    # A statement that fails can be undone alone.
    has_savepoints = False
    # A Python model may write through a connection of its own, which sees nothing that is uncommitted.
    python_writes_outside = False

    def __init__(self, connection: Any) -> None:
        """`connection` is dbt's object, whose `transaction_open` has to stay true to the facts."""
        self._connection = connection

    @abstractmethod
    def begin(self) -> None:
        """Does nothing if a transaction is open."""

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def rollback(self) -> None: ...

    @abstractmethod
    def begin_read_only(self) -> None:
        """Ends the open transaction, and starts one in which the warehouse refuses every write."""

    @abstractmethod
    def obstacles(self, schemas: set[Relation]) -> dict[Relation, str]:
        """Readies these candidate schemas. Says for each in which nothing can be published safely, why not."""

    @abstractmethod
    def kept_tables(self) -> list[KeptTable]:
        """All that have a mark, in every candidate schema."""

    def take_turn(self, live: Relation) -> Turn | None:
        """Waits for any other run that builds this table. None if only one process can have the database open."""
        return None

    def has_written(self, live: Relation) -> bool:
        """Whether the warehouse knows of an uncommitted write to the table, as by a function that a query called."""
        return False

    def may_call_change(self, sql: str, live: Relation) -> bool:
        """Whether the procedure or function that the statement calls looks as if it changed the table."""
        return False

    def row_changes(self, live: Relation) -> object:
        """A value that differs once this transaction has changed more rows of the table."""
        return None

    def start_tests(self) -> None:
        """Call it once before `end_test`."""

    @abstractmethod
    def end_test(self, keeps_writes: bool) -> bool:
        """Returns False if an error in the test has ended the transaction."""

    def move(self, table: Relation, to: Relation) -> None:
        raise NotImplementedError

    def swap(self, new: Relation, live: Relation) -> None:
        """Replaces the live table, and points the views on it at the new one."""
        raise NotImplementedError

    def note_dependents(self, live: Relation) -> None:
        """Call it before a statement that may drop them, so that `carry_over` can make them again."""

    def dependent_names(self, live: Relation) -> set[str]:
        return set()

    def forget_view(self, name: Sequence[str]) -> None:
        """A hook is about to create this view. Under plain dbt the old one would be gone by then."""

    def carry_over(self, live: Relation, hooks_name_policies: bool) -> Losses:
        """Call it last before the commit. Gives the new table the row security of the old one."""
        return Losses()

    def keep_as_it_is(self, table: Relation, kept: KeptTable) -> bool:
        """Commits the rejected table where it is kept, if the transaction holds no other write."""
        return False

    @abstractmethod
    def saved_rows(self, query: str) -> AbstractContextManager[SavedRows]: ...

    @abstractmethod
    def drop(self, relation: Relation) -> None:
        """A table or a view, if it exists."""

    @abstractmethod
    def keeping(self, kept: KeptTable) -> AbstractContextManager[None]:
        """The block creates the table. It is then marked, closed to everybody but dbt's role, and committed."""

    def drop_kept(self, kept: KeptTable) -> None:
        self.rows(f"drop {'view' if kept.is_view else 'table'} if exists {quoted(kept.relation)} cascade")

    def mark(self, kept: KeptTable) -> None:
        comment = literal(kept.mark.as_comment())
        self.rows(f"comment on {'view' if kept.is_view else 'table'} {quoted(kept.relation)} is {comment}")

    def holds_all_rows(self, table: Relation, of: Relation) -> bool:
        """Compared as text, since JSON has no equality."""
        texts = ", ".join(f"cast({quoted([name])} as text)" for name in self.column_names(of))
        missing = f"select {texts} from {quoted(of)} except select {texts} from {quoted(table)}"
        return bool(texts and self.rows(f"select exists (select 1 from {quoted(of)}) and not exists ({missing})")[0][0])

    def column_names(self, table: Relation) -> list[str]:
        where = f"table_catalog = {literal(table.database)} and table_schema = {literal(table.schema)}"
        query = f"select column_name from information_schema.columns where {where} and table_name = "
        return [name for (name,) in self.rows(f"{query}{literal(table.table)} order by ordinal_position")]


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
