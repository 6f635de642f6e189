"""A table never ends up less protected by a build. dbt replaces it first, and then sends all tags in one patch."""

from collections.abc import Iterator

from gov_assets.checks.check import Unknown
from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.flow import TagFlow
from gov_assets.model.finding import Finding, finding
from gov_assets.model.project import Node
from gov_assets.model.table import LiveTable, UnreadableTable
from gov_assets.model.tags import column_path, declared_tags, tag_key, tag_label
from gov_assets.warehouses.base import WarehouseKind

_KEEPS_ITS_TABLE = ("incremental", "snapshot")
_SETS_PROTECTION = ("data_polic", "data_governance_tags")


def failing_patch(node: Node, kind: WarehouseKind, facts: Facts) -> Iterator[Finding]:
    tags = declared_tags(node) if node.is_buildable and node.persists_column_docs else {}
    if not tags:
        return
    limit, location = kind.column_description_limit, facts.locations.get(node.id, "").lower()
    start = f"{kind.title} would reject the tags of {node.label}, and leave its new table without any"
    for column in node.columns:
        path, length = column_path(column), len(column.description or "")
        tag = tags.get(path, "")
        if limit and length > limit:
            message = f"{start}: the description of {path} has {length:,} characters, and may have {limit:,}."
            yield finding("unapplied-policy-tag", node.id, message, "shorten the description.", column=path)
        elif location and tag_key(tag) and (other := tag.split("/")[3].lower()) != location:
            message = f"{start}: the tag of {path} is from {other}, and the dataset {node.schema} is in {location}."
            remedy = f"use the tag of a taxonomy in {location}."
            yield finding("unapplied-policy-tag", node.id, message, remedy, column=path)


def lost_protection(node: Node, facts: Facts, flow: TagFlow) -> Iterator[Finding | Unknown]:
    """What somebody has set on the live table, and YAML does not know of."""
    table = facts.old_tables.get(node.id)
    if isinstance(table, UnreadableTable):
        yield Unknown("tags that a rebuild would remove", "the old table could not be read", {"policy-tag-drift"})
    if not isinstance(table, LiveTable) or node.id not in facts.unbuilt or not flow.needs_tags(node):
        return
    declared = {path.lower(): tag for path, tag in declared_tags(node).items()}
    for path, what in _at_risk(node, table, declared, facts, flow):
        if not flow.is_declassified(node.id, path):
            message = f"{node.label}.{path} has {what} in the warehouse, which this build would remove."
            remedy = "declare the tag on the column, or give it meta.declassified with a reason."
            yield finding("policy-tag-drift", node.id, message, remedy, column=path)


def _at_risk(
    node: Node, table: LiveTable, declared: dict[str, str], facts: Facts, flow: TagFlow
) -> Iterator[tuple[str, str]]:
    is_replaced = node.materialized not in _KEEPS_ITS_TABLE or node.id in facts.full_refreshes
    # The patch clears the tag of each column that YAML lists, also on a table that stays.
    patched = {column_path(column) for column in node.columns} if node.persists_column_docs else set()
    for path, tag in (table.tags or {}).items():
        new = declared.get(path.lower())
        # A change of tags is only known to protect less where `precedence` says so.
        is_weaker = new is None or (flow.ranking.is_ranked(tag) and not flow.ranking.satisfies(new, (tag,)))
        if is_weaker and (may_keep_field(node, path, facts) if is_replaced else path in patched):
            yield path, f"the tag {tag_label(tag, facts.config.policy_tags)}"
    hooks = " ".join((*node.raw_hooks, *node.hook_sql)).lower()
    for path in table.protected if is_replaced and not any(word in hooks for word in _SETS_PROTECTION) else ():
        if path.lower() not in declared and may_keep_field(node, path, facts):
            yield path, "a data policy or a governance tag"


def may_keep_field(node: Node, path: str, facts: Facts) -> bool:
    """Whether the new table may have the field. One that goes takes its values along, and only SQL tells."""
    if node.lacks_sql:
        return False
    if facts.lineage is None or not facts.lineage.has_shape(node.id):
        return True
    return any(f"{path.lower()}.".startswith(f"{known.lower()}.") for known in facts.lineage.inputs(node.id))
