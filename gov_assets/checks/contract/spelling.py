"""Where the letter case of a column's name matters."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gov_assets.checks.facts import Facts
from gov_assets.lineage.result import FieldRef, Lineage
from gov_assets.model.project import Node, Project
from gov_assets.model.table import LiveTable
from gov_assets.model.tags import is_quoted
from gov_assets.model.types import Field, unquote
from gov_assets.warehouses.kinds import kind_of


def misspelled(node: Node, shape: Sequence[Field], project: Project, facts: Facts) -> Iterator[tuple[str, str]]:
    """The name in an enforced contract and the one in SQL, where dbt would take them for two columns."""
    kind = kind_of(project.adapter)
    fold = kind.fold_column_name
    selected = {field.name.casefold(): field.name for field in shape} if node.contracted else {}
    exact = {unquote(field.name) for field in shape} if selected else set()
    for column in node.columns if selected else ():
        declared = unquote(column.name)
        name = selected.get(declared.casefold())
        if name is None or declared in exact or (fold and (not is_quoted(column) or declared == fold(name))):
            continue
        if not kind.spells_columns_as_table or _is_certain(FieldRef(node.id, name), project, facts):
            yield declared, name


def _is_certain(field: FieldRef, project: Project, facts: Facts) -> bool:
    """A copied column is spelled as its table spells it, which a source's YAML need not."""
    seen = {field}
    while facts.lineage and (origin := _copied_from(field, facts.lineage)) and origin not in seen:
        if origin.path.casefold() != field.path.casefold() or isinstance(facts.tables.get(origin.node), LiveTable):
            return True
        if project.nodes[origin.node].kind != "seed" and facts.lineage.shape(origin.node) is None:
            return False
        seen.add(field := origin)
    return True


def _copied_from(field: FieldRef, lineage: Lineage) -> FieldRef | None:
    copies = lineage.copies(field.node).items()
    return next((origin for path, origin in copies if path.casefold() == field.path.casefold()), None)


def with_twins(fields: Sequence[Field], declaring: Node | None, adapter: str) -> Sequence[Field]:
    """`"contact"` beside `CONTACT` gets its quotes, as in lineage. `declaring` has the YAML that lists the fields."""
    fold = kind_of(adapter).fold_column_name
    counts = Counter(field.name.casefold() for field in fields) if fold else Counter()
    if fold is None or len(counts) == len(fields):
        return fields
    quoted = {unquote(column.name) for column in declaring.columns if is_quoted(column)} if declaring else None
    twins = {f.name for f in fields if counts[f.name.casefold()] > 1 and f.name != fold(f.name)}
    twins &= twins if quoted is None else quoted
    return [field._replace(name=f'"{field.name}"') if field.name in twins else field for field in fields]
