"""What publishing has dbt do. The engine implements it, so that nothing in this package knows dbt's own code."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple, Protocol

from gov_assets.gate.lifecycle import Phase
from gov_assets.model.project import Relation
from gov_assets.warehouses.store import Settings

# Sends a statement, and returns the adapter's answer.
Send = Callable[[str], Any]
Window = tuple[datetime, datetime]


class Watcher(Protocol):
    """Hears how far dbt's materialization has got. It changes no statement."""

    # The positions of the post-hooks that have run already.
    hooks_done: Sequence[int]
    is_in_hook: bool

    def making_table(self, statement: str, table: Relation) -> None:
        """dbt has rendered the statement that makes the model's new table."""

    def sent_main(self) -> None: ...

    def starting_post_hooks(self) -> None: ...

    def committing(self, commit: Callable[[], Any]) -> None: ...


class Build(Protocol):
    """A model or a seed as dbt has compiled it, or one batch of a microbatch model. Hooks are given by position."""

    @property
    def sql(self) -> str | None: ...

    @property
    def window(self) -> Window | None: ...

    # The rows that Stage's statement has affected, if the warehouse said.
    row_count: int | None

    def run_pre_hooks(self, positions: Sequence[int], outside_too: bool) -> None:
        """Where there are no transactions, dbt leaves out the hooks that have `transaction: false`."""

    def stage(self, table: Relation, leave_out: Sequence[str], checks_contract: bool, has_constraints: bool) -> None:
        """Stores the result of its query, without the settings to leave out, and does not commit."""

    def try_on(
        self, stand_in: Relation, query: str | None, pre_hooks: Sequence[int], post_hooks: Sequence[int]
    ) -> None:
        """Runs dbt's materialization on another table, with the query in place of its own."""

    def apply(
        self, query: str | None, pre_hooks: Sequence[int] | None, watcher: Watcher, temporary: Relation | None
    ) -> Any:
        """Runs dbt's materialization on the live table, and returns dbt's result. None stands for the model's own."""

    def run_post_hooks(self, table: Relation, positions: Sequence[int]) -> None:
        """With that table as `this`."""

    def document(self, table: Relation) -> None:
        """Sets the descriptions and policy tags of its columns."""

    def answer(self) -> Any:
        """The adapter's answer to Stage's statement."""


class TestOutcome(NamedTuple):
    # `pass`, `warn`, `fail` or `error`.
    status: str
    failures: int | None
    # dbt's own, which it reports when the test's turn comes.
    result: Any
    # Why it could not run.
    error: str = ""


class ModelSteps(Protocol):
    """dbt, as it works on one model."""

    settings: Settings
    is_full_refresh: bool
    # The run has --empty or --sample.
    is_partial: bool
    has_constraints: bool
    # The project replaces a macro with which dbt makes a table, or adds to one.
    has_own_table_macros: bool
    has_own_strategy_macros: bool
    # A package may run the tests, and leave anything in their session.
    has_own_test_macros: bool

    def cached_type(self, table: Relation) -> str | None:
        """`table`, `view` and so on, by dbt's cache. None if there is nothing of that name."""

    def set_cached(self, table: Relation, kind: str | None) -> None: ...

    def forget_views(self) -> None:
        """Tells dbt's cache that the views on the model's table will outlast it."""

    def read_as(self, tables: Mapping[str, Relation]) -> None:
        """From now on `ref()` of these models gives these tables."""

    def test_acts_on_names(self, test_id: str) -> bool:
        """Whether its Jinja does something else because `ref()` gives other names than the live ones."""

    def hooks_act_on_names(self, table: Relation, pre_hooks: Sequence[int], post_hooks: Sequence[int]) -> bool:
        """The same for these hooks, with that table as `this`."""

    def sent_by_test(self, test_id: str) -> list[str]:
        """The statements that its Jinja may send, and its SQL. This sends none."""

    def run_test(self, test_id: str, on_own_connection: bool) -> TestOutcome: ...

    def forget_test(self, test_id: str) -> None:
        """dbt will compile and run it again."""

    def close_connection(self) -> None:
        """The next statement opens a new one."""

    def is_cancelled(self) -> bool:
        """Whether the run is being stopped, as by Ctrl-C."""

    def raise_if_held(self, phase: Phase) -> None: ...

    def refusal(self, message: str) -> Exception:
        """An error that dbt takes for the node's own."""

    def cause(self, error: Exception) -> str:
        """On one line, and without secrets."""

    def warn(self, message: str) -> None: ...
