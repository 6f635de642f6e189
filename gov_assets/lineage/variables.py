"""What the variables of one block of statements may hold. A later assignment adds to an earlier one, as in a loop."""

from collections.abc import Iterable

from gov_assets.lineage.result import Known
from gov_assets.lineage.values import CLEAN, Row, Sources, Value, doubt, merge, merge_by_name, nested, sources
from gov_assets.sql.steps import Step

UNFOLLOWED_VARIABLE = "it uses a variable or a cursor that is not followed"


class Variables:
    def __init__(self, steps: Iterable[Step]) -> None:
        self._types: dict[str, set[str]] = {}
        for step in steps:
            if step.declares is not None and step.into:
                self._types.setdefault(step.into[0], set()).add(step.declares)
        # The variables that the block declares.
        self.values: dict[str, Value] = dict.fromkeys(self._types, CLEAN)
        # What any other variable, parameter or cursor may hold. It counts as part of all that the block writes.
        self.loose = CLEAN

    def assign(self, step: Step, result: Row) -> None:
        """Puts the result of the step's query into its variables."""
        is_placed = result.known is Known.FULLY and len(result.values) == len(step.into)
        if not step.into:
            self.assign_any(result.sources)
        for position, target in enumerate(step.into):
            name, *path = target.split(".")
            if name not in self._types:
                self.assign_any(result.sources)
            elif len(step.into) == 1 and not path and self._takes_names(name, step):
                self._add(name, result)
            else:
                self._add(name, sources(result.values[position]) if is_placed else result.sources, path)

    def assign_any(self, values: Sources) -> None:
        self.loose |= doubt(UNFOLLOWED_VARIABLE, values)

    def _takes_names(self, name: str, step: Step) -> bool:
        """A record gets the query's column names. A `%rowtype` keeps its own, and is filled by position."""
        words = step.sql.lower().split()
        table = words[3] if words[:3] == ["select", "*", "from"] and words[3:] else "record"
        return self._types[name] <= {"record", table, f"{table}%rowtype"}

    def _add(self, name: str, new: Value, path: list[str] | None = None) -> None:
        old = self.values[name]
        if isinstance(old, Row) and path:
            self.values[name] = merge_by_name(old, nested(path, new), structs_by_name=True)
        elif isinstance(old, Row) and isinstance(new, Row) and list(old.names[: len(new.names)]) != list(new.names):
            self.values[name] = old.sources | new.sources
        else:
            self.values[name] = merge(old, new, by_name=True)
