"""An asset's columns as Dagster shows them.

The UI takes names and types from the latest materialization. It takes descriptions and tags from the definition.
"""

from collections import defaultdict
from collections.abc import Iterable

from dagster import AssetSpec, TableColumn, TableSchema

from gov_assets.model.config import PolicyTagsConfig
from gov_assets.model.project import Node
from gov_assets.model.tags import declared_marks, declared_tags, mark_key, mark_value, tag_label
from gov_assets.model.types import unquote

COLUMN_SCHEMA = "dagster/column_schema"


def with_column_tags(spec: AssetSpec, node: Node, config: PolicyTagsConfig) -> AssetSpec:
    """Adds the node's policy tags and marks. A struct also gets those of its fields."""
    found = [(path, "policy_tag", tag_label(tag, config)) for path, tag in declared_tags(node).items()]
    for path, marks in declared_marks(node, config.from_meta).items():
        found += [(path, mark_key(mark), str(mark_value(mark))) for mark in marks]
    if not found:
        return spec
    tags, columns = defaultdict[str, dict[str, str]](dict), _declared_columns(spec)
    for path, key, value in found:
        name, dot, field = path.partition(".")
        columns.setdefault(name.casefold(), TableColumn(name))
        tags[name.casefold()][f"{key}{dot}{field}"] = value
        tags[path.casefold()][key] = value
    tagged = (
        TableColumn(column.name, column.type, column.description, column.constraints, {**column.tags, **tags[name]})
        for name, column in columns.items()
    )
    return spec.merge_attributes(metadata={COLUMN_SCHEMA: TableSchema(list(tagged))})


def built_schema(spec: AssetSpec, columns: Iterable[tuple[str, str]]) -> TableSchema:
    """The names and types of the table that was built, with the descriptions and tags of the definition."""
    declared = _declared_columns(spec)
    known = ((name, kind, declared.get(name.casefold()) or TableColumn(name)) for name, kind in columns)
    return TableSchema([TableColumn(name, kind, column.description, tags=column.tags) for name, kind, column in known])


def _declared_columns(spec: AssetSpec) -> dict[str, TableColumn]:
    schema = spec.metadata.get(COLUMN_SCHEMA)
    columns = getattr(getattr(schema, "value", schema), "columns", ())
    return {unquote(column.name).casefold(): column for column in columns}
