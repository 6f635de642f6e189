"""The YAML entry of a column that is to get a tag or a description."""

from gov_assets.editing.yaml_project import Entry, NotEditable, ProjectYaml
from gov_assets.model.project import Node
from gov_assets.model.tags import column_path


def column_entry(files: ProjectYaml, node: Node, path: str) -> Entry:
    """Made if it is missing, except under an enforced contract: there dbt builds the table from the entries."""
    if path.startswith('"'):
        raise NotEditable("another column has the same name in other letter case")
    is_new = not any(column_path(column).lower() == path.lower() for column in node.columns)
    if is_new and node.contracted:
        raise NotEditable("its contract is enforced and has no entry for it")
    entry = files.column(node, path)
    if is_new and not path.replace(".", "_").isidentifier():
        entry.setdefault("quote", True)
    return entry
