"""What a name means at one place in a query."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from dataclasses import field as default

from sqlglot import exp

from gov_assets.lineage.result import Known
from gov_assets.lineage.values import CLEAN, Row, Sources, Value, doubt, field, merge, merge_all, side_by_side
from gov_assets.model.project import UNKNOWN_WORD

# Words that parse as columns and that no table lists.
_NOT_COLUMNS = frozenset(
    """_dbt_max_partition _partitiontime _partitiondate _table_suffix _file_name _change_type
    _change_timestamp rowid ctid xmin xmax oid tableoid level default current_user session_user user
    current_role current_schema current_catalog sysdate localtime localtimestamp nanosecond microsecond
    millisecond second minute hour day dayofweek dayofyear week isoweek month quarter year isoyear date monday
    tuesday wednesday thursday friday saturday sunday
    """.split()  # noqa: SIM905
)


@dataclass
class Context:
    """What all the scopes of one statement share."""

    dialect: str
    # The columns of a table in the warehouse, or None where the name is a CTE's or an array's.
    table: Callable[[exp.Expr], Row | None]
    # Queries hold expressions and expressions hold queries; this is the way back.
    query: Callable[[exp.Expr, Scope], Row]
    # Whether DuckDB's COLUMNS() may stand in the statement, which is costly to look for.
    selects_by_pattern: bool = False
    keys: list[Sources] = default(default_factory=list)
    # What a literal holds, where Jinja has fetched values that it could have written there.
    literal: Callable[[str], Sources] | None = None
    # The arguments of the calls that hand them to something outside the warehouse's tables.
    sent: list[Sources] = default(default_factory=list)
    # What the arguments of each call of an unknown function hold, by the `id` of the call.
    arguments: dict[int, Sources] = default(default_factory=dict)
    # Whether `where false` and `limit 0` count. A model's own SQL often has them only in CI, or with `--empty`.
    heeds_no_rows: bool = False
    # The FROM items of the SELECT that ended last.
    last_ranges: dict[str, Value] = default(default_factory=dict)

    @property
    def structs_by_name(self) -> bool:
        return self.dialect != "bigquery"


class Scope:
    __slots__ = (
        "aliases",
        "all_ctes",
        "chosen",
        "context",
        "ctes",
        "is_beside",
        "parent",
        "ranges",
        "rows",
        "variables",
    )

    def __init__(self, context: Context, parent: Scope | None = None) -> None:
        self.context = context
        self.parent = parent
        # What `*` covers, and each FROM item by its name in lower case.
        self.rows: list[Row] = []
        self.ranges: dict[str, Value] = {}
        # The SELECT's own earlier aliases, and the parameters of a lambda.
        self.aliases: dict[str, Value] = {}
        self.variables: dict[str, Value] = {}
        # The CTEs that are defined so far, and all of the same WITH.
        self.ctes: dict[str, Callable[[], Row | None]] = {}
        self.all_ctes: dict[str, Callable[[], Row | None]] = {}
        # The column that COLUMNS() stands for at the moment.
        self.chosen: Value | None = None
        # The FROM items beside a subquery that is not marked LATERAL, which it seldom means.
        self.is_beside = False

    def child(self) -> Scope:
        return Scope(self.context, self)

    def beside(self) -> Scope:
        scope = Scope(self.context, self.parent)
        scope.rows, scope.ranges, scope.is_beside = self.rows, self.ranges, True
        return scope

    def outwards(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def add_range(self, name: str, value: Value) -> None:
        other = self.ranges.get(name.lower())
        self.ranges[name.lower()] = value if other is None else merge(other, value, by_name=True)

    def star(self) -> Row:
        return side_by_side(next((scope.rows for scope in self.outwards() if scope.rows), []))

    def cte(self, name: str, even_later: bool = False) -> Row | None:
        for scope in self.outwards():
            ctes = scope.all_ctes if even_later else scope.ctes
            if name in ctes and (row := ctes[name]()) is not None:
                return row
        return None

    def knows(self, name: str) -> bool:
        return any(scope._known(name.lower()) is not None for scope in self.outwards())

    def resolve(self, parts: Sequence[str]) -> Value:
        """`a`, `t.a`, `t.a.b` or `schema.t.a`. A name that nothing explains could be anything in sight."""
        is_unknown = UNKNOWN_WORD in parts[-1].lower() and not self.knows(parts[-1])
        found = None if is_unknown else self.find(parts)
        if found is not None:
            return found
        if parts[0].lower() in _NOT_COLUMNS and not is_unknown:
            return CLEAN
        in_sight = [row for scope in self.outwards() for row in scope.rows]
        if is_unknown:
            return doubt("it selects something that only the warehouse can name", *in_sight)
        return doubt(f"it reads {'.'.join(parts)}, which is in none of its tables", *in_sight)

    def find(self, parts: Sequence[str]) -> Value | None:
        value, used = self._qualifier(parts) if len(parts) > 1 else (None, 0)
        if value is None:
            value, used = self._name(parts[0]), 1
        if value is None:
            return None
        for name in parts[used:]:
            if isinstance(value, Row) and name.lower() in _NOT_COLUMNS and value.find(name) is None:
                return CLEAN
            value = field(value, name)
        return value

    def whole(self, parts: Sequence[str]) -> Value:
        """What stands before `.*`, where a table's name comes before a column's."""
        value, used = self._qualifier([*parts, "*"])
        return value if value is not None and used == len(parts) else self.resolve(parts)

    def _qualifier(self, parts: Sequence[str]) -> tuple[Value | None, int]:
        """The FROM item that a dotted name starts with, and how many parts name it."""
        first = parts[0].lower()
        scope: Scope | None = self
        while scope:
            if first in scope.variables:
                return scope.variables[first], 1
            if first in scope.ranges:
                return scope.ranges[first], 1
            column = next((row.index[first] for row in scope.rows if first in row.index), None)
            if isinstance(column, Row) or (column is not None and self.context.dialect == "bigquery"):
                break
            for used in range(2, min(len(parts), 4)):
                # The column may name a schema and a database that FROM leaves out.
                for start in range(1 if self.context.dialect == "bigquery" else used):
                    if (name := ".".join(parts[start:used]).lower()) in scope.ranges:
                        return scope.ranges[name], used
            scope = scope.parent
        return None, 0

    def _name(self, name: str) -> Value | None:
        """A table that is known in part may hold any name, so the search goes on outwards and keeps both."""
        key = name.lower()
        found: list[Value] = []
        scope: Scope | None = self
        while scope:
            if not (scope.is_beside and found):
                known = scope._known(key)
                if known is not None:
                    return merge_all([known, *found]) if found else known
                found += [guess for row in scope.rows if row.known is not Known.FULLY for guess in row.guesses(name)]
                if key in scope.aliases and (not found or self._may_mean_alias(scope)):
                    return merge_all([scope.aliases[key], *found])
            scope = scope.parent
        if not found:
            rows = [row for scope in self.outwards() for row in scope.rows]
            found = [guess for row in rows for guess in row.guesses(name, unlikely=True)]
            found = found or [guess for row in rows for guess in row.guesses(name)]
        return merge_all(found) if found else None

    def _known(self, key: str) -> Value | None:
        if key in self.variables:
            return self.variables[key]
        dialect = self.context.dialect
        # In BigQuery a table's name hides a column's. Snowflake has no whole-row values.
        if dialect == "bigquery" and key in self.ranges:
            return self.ranges[key]
        columns = [row.index[key] for row in self.rows if key in row.index]
        if columns:
            return merge_all(columns)
        return None if dialect == "snowflake" else self.ranges.get(key)

    def _may_mean_alias(self, owner: Scope) -> bool:
        """BigQuery and PostgreSQL cannot reuse an alias, so there it is a column if any table could hold it."""
        if self.context.dialect not in ("bigquery", "postgres"):
            return True
        return owner is self and all(row.known is not Known.PARTLY for row in self.rows)
