"""Follows statements into the views and routines that they use."""

from collections.abc import Callable, Iterable, Sequence, Set
from contextlib import suppress

from gov_assets.model.errors import GovError
from gov_assets.model.table import Definition
from gov_assets.sql.statement import Name, Statement, is_same_table, statements

# Takes the names of tables and of routines, and gives those that the warehouse has SQL for.
Define = Callable[[Set[Name], Set[Name]], Sequence[Definition]]


class Definitions:
    """It asks about each name once. Any thread may call it."""

    def __init__(self, define: Define | None = None, is_known: Callable[[Name], bool] = lambda _: False) -> None:
        """Without `define` there is no warehouse to ask. `is_known` tells the tables not worth asking about."""
        self.can_ask = define is not None
        self._define = define
        self._is_known = is_known
        self._bodies: dict[tuple[Name, bool], list[str]] = {}

    def of_routine(self, name: Name, dialect: str) -> list[Statement]:
        return self._read(set(), {name}, dialect)

    def behind(self, given: Iterable[Statement]) -> list[Statement]:
        """The statements of all the views and routines that these use, however indirectly."""
        found: dict[str, Statement] = {}
        pending = list(given)
        while pending:
            tables = {name for each in pending for name in each.reads if not self._is_known(name)}
            bodies = self._read(tables, {name for each in pending for name in each.calls}, pending[0].dialect)
            pending = [each for each in bodies if each.text not in found]
            found |= {each.text: each for each in pending}
        return list(found.values())

    def _read(self, tables: Set[Name], routines: Set[Name], dialect: str) -> list[Statement]:
        wanted = {*((name, False) for name in tables), *((name, True) for name in routines)}
        if self._define and (new := wanted - self._bodies.keys()):
            with suppress(GovError):
                told = self._define({name for name, kind in new if not kind}, {name for name, kind in new if kind})
                for name, kind in new:
                    matching = (each for each in told if each.is_routine == kind and is_same_table(name, each.name))
                    self._bodies[name, kind] = [each.sql for each in matching]
        bodies = (body for key in sorted(wanted) for body in self._bodies.get(key, ()))
        return [statement for body in bodies for statement in statements(body, dialect)]
