"""A column's entry in YAML, with `quote: true` where dbt could not name the column otherwise."""

from contextlib import suppress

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
    # In doubt a new entry is quoted. Needless quotes cost a warning from dbt, and missing ones fail the build.
    if is_new and _needs_quotes(files.project, lineage, node, path) is not False:
        entry.setdefault("quote", True)
    return entry


def quote_for_persist_docs(files: ProjectYaml, lineage: Lineage, node: Node) -> None:
    """With `persist_docs`, dbt writes the name of every entry into SQL, so one that lacks its quotes starts to fail."""
    for column in (column for column in node.columns if column.quote is None and column.name == column_path(column)):
        if _needs_quotes(files.project, lineage, node, column.name):
            with suppress(NotEditable):
                files.column(node, column.name).setdefault("quote", True)


def _needs_quotes(project: Project, lineage: Lineage, node: Node, path: str) -> bool | None:
    """None if no SQL tells whether the column's letter case was kept."""
    is_column = path in lineage.of(node.id).layout.names
    if not (path if is_column else path.replace(".", "_")).isidentifier():
        return True
    # Only a warehouse that makes names small needs quotes to document one with capitals.
    if path == path.lower() or kind_of(project.adapter).fold_column_name is not str.lower:
        return False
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
    return None
