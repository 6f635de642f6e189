"""What the statements of a node put into places other than its own table."""

from collections.abc import Iterable

from sqlglot import exp

from gov_assets.lineage.names import Name
from gov_assets.lineage.result import Copy, FieldRef
from gov_assets.lineage.script import Piece
from gov_assets.lineage.summary import summary
from gov_assets.lineage.values import Row, Value, fields_in, sources_of
from gov_assets.lineage.writes import updates_on_conflict


def copy_of(table: str, row: Row, holders: tuple[str, ...] = (), is_by_position: bool = False) -> Copy:
    numbered = Row([name or f"column {n}" for n, name in enumerate(row.names, 1)], row.values, row.rests)
    traced = summary("", numbered)
    fields: dict[str, frozenset[FieldRef]] = dict(traced.inputs)
    for path, doubts in traced.doubts.items():
        fields[path] = fields.get(path, frozenset()).union(*(doubt.fields for doubt in doubts))
    whole = tuple(dict.fromkeys(rest.node for rest in row.rests if rest.node and not rest.known))
    return Copy(table, fields, holders=holders, is_by_position=is_by_position, starred=whole)


def unfollowed(piece: Piece, followed: Iterable[Name], in_sight: Iterable[Value]) -> list[Copy]:
    """For its writes that were not understood. All that it reads could be in those, and all that the session holds."""
    tables = [piece.fills[name] for name in sorted(piece.fills.keys() - set(followed))]
    fields = {"": fields_in(sources_of(in_sight))} if tables else {}
    return [Copy(table, fields, whole=tuple(sorted(piece.reads))) for table in tables]


def is_by_position(statement: exp.Expr) -> bool:
    is_named = isinstance(statement.this, exp.Schema) or statement.args.get("by_name") or updates_on_conflict(statement)
    return isinstance(statement, exp.Insert) and bool(statement.expression) and not is_named


def exported(statement: exp.Expr) -> exp.Expr | None:
    """The query, or the table, whose rows a statement writes to a file."""
    if isinstance(statement, exp.Export):
        return statement.this  # type: ignore[no-any-return]
    if isinstance(statement, exp.Copy) and not statement.args.get("kind"):
        return statement.this if isinstance(statement.this, exp.Query | exp.Table) else None
    return None
