"""What a cast does to the fields of a struct."""

from sqlglot import exp

from gov_assets.lineage.values import CLEAN, Row, Value, array_of, sources


def as_type(value: Value, kind: exp.Expr | None, by_name: bool) -> Value:
    if not isinstance(kind, exp.DataType) or not kind.expressions:
        return sources(value)
    if kind.this in (exp.DType.ARRAY, exp.DType.LIST):
        return array_of(as_type(value, kind.expressions[0], by_name))
    if kind.this != exp.DType.STRUCT:
        return sources(value)
    names = [member.name if isinstance(member, exp.ColumnDef) else "" for member in kind.expressions]
    kinds = [member.args.get("kind") if isinstance(member, exp.ColumnDef) else member for member in kind.expressions]
    values = _fields_for(value, names, by_name)
    return Row(names, [as_type(inner, kind, by_name) for inner, kind in zip(values, kinds, strict=True)])


def _fields_for(value: Value, names: list[str], by_name: bool) -> list[Value]:
    if not isinstance(value, Row):
        return [value] * len(names)
    if by_name and any(name.lower() in value.index for name in names):
        return [value.find(name) or CLEAN for name in names]
    renamed = value.renamed(names)
    return list(renamed.values) if len(renamed.values) == len(names) else [value.sources] * len(names)
