"""A column's entry in YAML, with `quote: true` where dbt could not name the column otherwise."""

from gov_assets.editing.yaml_project import Entry, NotEditable, ProjectYaml
from gov_assets.lineage.result import Lineage
from gov_assets.model.project import Node, Project
from gov_assets.model.tags import column_path
from gov_assets.sql.mentions import name_parts
from gov_assets.sql.tokens import tokens
from gov_assets.warehouses.kinds import kind_of


def column_entry(files: ProjectYaml, lineage: Lineage, node: Node, path: str) -> Entry:
    """Made if it is missing, except under an enforced contract: there dbt builds the table from the entries."""
    if path.startswith('"'):
        raise NotEditable("another column has the same name in other letter case")
    is_new = not any(column_path(column).lower() == path.lower() for column in node.columns)
    if is_new and node.contracted:
        raise NotEditable("its contract is enforced and has no entry for it")
    entry = files.column(node, path)
    has_capitals = (
        is_new and _may_be_folded(files.project, path) and _keeps_capitals(files.project, lineage, node, path)
    )
    if has_capitals or (is_new and _is_no_word(lineage, node, path)):
        entry.setdefault("quote", True)
    return entry


def may_lack_quotes(project: Project, lineage: Lineage, node: Node) -> list[str]:
    """The entries on which `persist_docs` could fail, since dbt then writes their names into SQL.

    They are not quoted for the user, because `quote` also changes the SQL of an entry's tests.
    """
    shape = lineage.shape(node.id)
    names = (column.name for column in node.columns if not column.quote and column.name == column_path(column))
    in_table = (name for name in names if not shape or name.lower() in {field.name.lower() for field in shape})
    return [name for name in in_table if _is_no_word(lineage, node, name) or _may_be_folded(project, name)]


def _is_no_word(lineage: Lineage, node: Node, path: str) -> bool:
    is_column = path in lineage.of(node.id).layout.names
    return not (path if is_column else path.replace(".", "_")).isidentifier()


def _may_be_folded(project: Project, path: str) -> bool:
    """Only a warehouse that makes names small needs quotes to document one with capitals."""
    return path != path.lower() and kind_of(project.adapter).fold_column_name is str.lower


def _keeps_capitals(project: Project, lineage: Lineage, node: Node, path: str) -> bool:
    """True also if no SQL tells. Needless quotes cost a warning from dbt, and missing ones fail the build."""
    seen: set[str] = set()
    while node.id not in seen:
        seen.add(node.id)
        names = (token.text for token in tokens(node.compiled_sql or "", project.adapter) if token.kind == "name")
        if written := [part.is_quoted for name in names for part in name_parts(name)[-1:] if part.text == path]:
            return any(written)
        if any(column.name == path and column.quote for column in node.columns):
            return True
        # A `*` has brought it.
        origin = lineage.copies(node.id).get(path)
        node = project.nodes[origin.node] if origin else node
    return True
