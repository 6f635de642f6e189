"""What a warehouse's statistics give away. Some of their columns hold values of the table that they describe."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlglot import exp

from gov_assets.lineage.names import ANY_SCHEMA, STATISTICS, is_statistics
from gov_assets.lineage.no_rows import conditions
from gov_assets.lineage.reads import mention_of
from gov_assets.lineage.values import CLEAN, Rest, Row, Sources, field, row_of, sources_of
from gov_assets.sql.mentions import Mention, Part, name_parts

_SUMMARY = ("column_name", "column_type", "min", "max", "approx_unique", "avg", "std", "q25", "q50", "q75")
_SUMMARY_COUNTS = frozenset({"column_name", "column_type", "approx_unique", "count", "null_percentage"})
_OF_FUNCTIONS = {
    "pragma_storage_info": ("stats",),
    "parquet_metadata": ("stats_min", "stats_max", "stats_min_value", "stats_max_value"),
}


class Statistics(NamedTuple):
    """A catalog such as `pg_stats`, as one query reads it."""

    # Its columns that hold values of other tables.
    value_columns: tuple[str, ...]
    # The tables and the columns to which the query confines it. None stands for all.
    tables: list[Mention] | None = None
    columns: list[str] | None = None

    def row(self, values: Sources) -> Row:
        return Row(self.value_columns, [values] * len(self.value_columns), (Rest(),))

    def row_for(self, tables: Sequence[Row]) -> Row:
        if self.columns is None:
            return self.row(sources_of(tables))
        return self.row(sources_of(field(t, name) for t in tables for name in self.columns if t.find(name) is not None))


def statistics_in(item: exp.Expr, dialect: str) -> Statistics | None:
    """`item` is a table in FROM, or a call."""
    if isinstance(item, exp.Anonymous) and (columns := _OF_FUNCTIONS.get(item.name.lower())):
        # The argument of `parquet_metadata` is a path, which is read as any other.
        tables = [Mention(given.name, name_parts(given.name)) for given in item.expressions if given.is_string]
        return Statistics(columns, [] if item.name.lower() == "parquet_metadata" else tables or None)
    if not isinstance(item, exp.Table) or item.name.lower() not in STATISTICS:
        return None
    if not is_statistics(parts := mention_of(item, dialect).parts):
        return None
    schemas, names, attributes = (_allowed(item, column) for column in ("schemaname", "tablename", "attname"))
    places = [Part(schema, True) for schema in schemas] if schemas else [ANY_SCHEMA]
    confined = [
        Mention(f"{place.text}.{name}".lstrip("."), (place, Part(name, True)))
        for place in places
        for name in names or "*"
    ]
    return Statistics(STATISTICS[parts[-1].text.lower()], confined if schemas or names else None, attributes)


def _allowed(item: exp.Table, column: str) -> list[str] | None:
    """The only values of the item's column that `where` lets through: `tablename = 'a'` or `tablename in ('a')`."""
    query = item.parent_select
    if query is None or item.alias_column_names:
        return None
    for condition in conditions(query):
        values = condition.expressions if isinstance(condition, exp.In) else [condition.expression]
        named = condition.this if isinstance(condition, exp.EQ | exp.In) else None
        is_items = isinstance(named, exp.Column) and named.table.lower() in ("", item.alias_or_name.lower())
        if named and is_items and named.name.lower() == column and values and all(v.is_string for v in values):
            return [value.name for value in values]
    return None


def summarized(table: Row) -> Row:
    """The result of DuckDB's `summarize`."""
    names = (*_SUMMARY, "count", "null_percentage")
    return row_of([(name, CLEAN if name in _SUMMARY_COUNTS else table.sources) for name in names])
