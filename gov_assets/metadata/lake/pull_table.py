"""Brings the YAML entry of one source table up to date with its BigQuery resource."""

from collections.abc import Iterator

from gov_assets.dbt.jinja import calls
from gov_assets.editing.yaml_project import Entry, child_list, ensure_named
from gov_assets.editing.yaml_text import literal
from gov_assets.model.config import Config
from gov_assets.model.finding import Finding, finding
from gov_assets.model.project import Node
from gov_assets.model.tags import column_path, declared_tags, same_tag, tag_label
from gov_assets.model.types import parse_type
from gov_assets.warehouses.bigquery.schema import Resource, is_leaf, sql_type, tag_of, walk_fields

# Columns that BigQuery offers and does not list in a schema.
_PSEUDO_COLUMNS = frozenset({"_partitiontime", "_partitiondate", "_table_suffix", "_file_name"})


def update_table(entry: Entry, table: Resource, node: Node | None, config: Config) -> Iterator[Finding]:
    """`node` is the entry as dbt renders it, or None for a new one. What reads the same after Jinja is left alone."""
    rendered = {column_path(column).lower(): column for column in (node.columns if node else ())}
    tags = {path.lower(): tag for path, tag in declared_tags(node).items()} if node else {}
    if not _describe(entry, table, node.description if node else None) and node:
        yield _kept_doc_block(node, None)
    fields = dict(walk_fields(table))
    for path, field in fields.items():
        column = ensure_named(child_list(entry, "columns"), path, any_case=True)
        known, live, declared = rendered.get(path.lower()), tag_of(field), tags.get(path.lower())
        if not _has_type(known.data_type if known else None, field):
            column["data_type"] = _written_type(field, column.get("data_type"))
        if not _describe(column, field, known.description if known else None) and node:
            yield _kept_doc_block(node, path)
        if live and not (declared and same_tag(live, declared)):
            # BigQuery may give the project's number where governance.yml has its id.
            column["policy_tags"] = [config.policy_tags.names.get(tag_label(live, config.policy_tags), live)]
        elif declared and not live and node:
            yield _kept_tag(node, path, tag_label(declared, config.policy_tags))
    gone = rendered.keys() - {path.lower() for path in fields} - _PSEUDO_COLUMNS
    yield from (_gone(node, rendered[path].name) for path in sorted(gone) if node)


def _describe(entry: Entry, resource: Resource, rendered: str | None) -> bool:
    """False where a docs block stands in the way."""
    text = resource.get("description") or ""
    if text.strip() in ("", (rendered or "").strip()):
        return True
    if any(call.name == "doc" for call in calls(str(entry.get("description")))):
        return False
    entry["description"] = literal(text)
    return True


def _has_type(declared: str | None, field: Resource) -> bool:
    kind, live = parse_type(declared, "bigquery"), parse_type(sql_type(field), "bigquery")
    return kind == live or (not is_leaf(field) and kind == live._replace(fields=()))


def _written_type(field: Resource, before: object) -> str:
    """A struct's members follow as dotted columns, so its own type stays bare unless a person spelled it out."""
    if is_leaf(field):
        return sql_type(field).lower()
    if "<" in str(before):
        return sql_type(field)
    return "array" if field.get("mode") == "REPEATED" else "struct"


def _kept_doc_block(node: Node, column: str | None) -> Finding:
    message = f"{node.label}{f'.{column}' if column else ''} keeps its docs block, though BigQuery has another text."
    advice = "change the docs block, or remove the description to take BigQuery's."
    return finding("metadata-conflict", node.id, message, advice, severity="warn", column=column)


def _kept_tag(node: Node, column: str, tag: str) -> Finding:
    message = f"{node.label}.{column} keeps its tag {tag}, though it has none in BigQuery."
    advice = "tag the column in BigQuery, or remove the tag from YAML by hand."
    return finding("metadata-conflict", node.id, message, advice, severity="warn", column=column)


def _gone(node: Node, column: str) -> Finding:
    message = f"{node.label}.{column} is declared, and {node.relation} has no such column."
    return finding("not-in-lake", node.id, message, "remove the entry if it is gone.", severity="warn", column=column)
