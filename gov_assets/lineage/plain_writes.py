"""Rewrites PostgreSQL's `select ... into t`, and a `with` that writes, as the plain statements that do the same."""

from sqlglot import exp

from gov_assets.lineage.parsing import parse, written_out
from gov_assets.lineage.values import Unsupported
from gov_assets.sql.steps import PLPGSQL, Role, Step
from gov_assets.sql.tokens import words_in


def as_plain_writes(step: Step, dialect: str) -> list[Step]:
    """Any other step stays as it is."""
    words = words_in(step.sql) if step.role is Role.OTHER and dialect in PLPGSQL else set()
    first = step.sql[:6].lower()
    if not ((first == "select" and "into" in words) or (first[:4] == "with" and words & {"into", "returning"})):
        return [step]
    try:
        (tree,) = parse(step.sql, dialect)
        plain = _created(tree) or _taken_apart(tree)
    except (Unsupported, ValueError):
        return [step]
    return [step._replace(sql=written_out(each, dialect)) for each in plain] or [step]


def _created(tree: exp.Expr) -> list[exp.Expr]:
    into = tree.args.get("into") if isinstance(tree, exp.Select) else None
    if not into or not isinstance(into.this, exp.Table) or not isinstance(into.this.this, exp.Identifier):
        return []
    properties = exp.Properties(expressions=[exp.TemporaryProperty()]) if into.args.get("temporary") else None
    return [exp.Create(this=into.pop().this, kind="TABLE", expression=tree, properties=properties)]


def _taken_apart(tree: exp.Expr) -> list[exp.Expr]:
    """Each write comes first by itself. In its place, the `with` then selects what the write returns."""
    clause = tree.args.get("with_")
    writes: list[exp.Expr] = []
    for position, cte in enumerate(clause.expressions if clause else ()):
        write = cte.this
        if not isinstance(write, exp.Insert | exp.Update | exp.Delete):
            continue
        if write.args.get("with_") or write.args.get("using") or cte.parent.args.get("recursive"):
            raise Unsupported("it writes in a way that is not understood")
        cte.set("this", _returned(write))
        write.set("returning", None)
        earlier = [each.copy() for each in cte.parent.expressions[:position]]
        write.set("with_", exp.With(expressions=earlier) if earlier else None)
        writes.append(write)
    return [*writes, tree] if writes else []


def _returned(write: exp.Expr) -> exp.Select:
    if not (returning := write.args.get("returning")):
        return exp.select(exp.null())
    target = write.this.this if isinstance(write.this, exp.Schema) else write.this
    if any(column.table.lower() in ("old", "new") for column in returning.find_all(exp.Column)):
        raise Unsupported("it writes in a way that is not understood")
    returned = exp.select(*(item.copy() for item in returning.expressions)).from_(target.copy())
    return returned.join(other.this.copy()) if (other := write.args.get("from_")) else returned
