"""Declared policy tags against the live ones."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

from gov_assets.checks.check import Unknown
from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.flow import TagFlow
from gov_assets.checks.policy_tags.ranking import Tags, by_key
from gov_assets.model.finding import Finding, Severity, finding
from gov_assets.model.project import Node
from gov_assets.model.table import LiveTable, MissingTable, UnreadableTable
from gov_assets.model.tags import declared_tags, same_tag, tag_label
from gov_assets.warehouses.base import WarehouseKind

_T = TypeVar("_T")


def drift(node: Node, kind: WarehouseKind, facts: Facts, flow: TagFlow) -> Iterator[Finding | Unknown]:
    if node.is_ephemeral:
        return
    table, declared = facts.tables.get(node.id), declared_tags(node)
    # Nothing is demanded of the warehouse for a mark.
    inherited = {path: tags for path, found in flow.required(node.id).items() if (tags := by_key(found).get(""))}
    is_tagged = bool(declared or (inherited and flow.needs_tags(node)))
    if isinstance(table, LiveTable) and table.tags is not None:
        # A data policy or a governance tag outranks a policy tag, so nothing is missing there.
        covered = {path.lower() for path in table.protected} - _lowered(table.tags).keys()
        declared = {path: tag for path, tag in declared.items() if path.lower() not in covered}
        yield from _differences(node, declared, table.tags, inherited, facts)
    elif isinstance(table, MissingTable | UnreadableTable) and kind.has_policy_tags:
        if is_tagged or node.kind == "source":
            yield _not_read(node, table, is_tagged)
    else:
        why = f"they were not looked up in {kind.title}" if kind.has_policy_tags else f"{kind.title} has no policy tags"
        reason = f"{why}, so only required and declared tags were compared"
        yield Unknown("live policy tags", reason, {"policy-tag-drift"}, is_listed=is_tagged)


def _not_read(node: Node, table: MissingTable | UnreadableTable, is_tagged: bool) -> Finding:
    start = f"The live policy tags of {node.label} could not be verified"
    if isinstance(table, UnreadableTable):
        help_text = "check that the warehouse is up and that this account may read the table's metadata."
        return finding("policy-tag-drift", node.id, f"{start}: {table.reason.removesuffix('.')}.", help_text)
    help_text = "correct the source's name, or load its table." if node.kind == "source" else f"build {node.label}."
    message = f"{start}: there is no table {node.relation}."
    return finding("policy-tag-drift", node.id, message, help_text, severity="error" if is_tagged else "warn")


def _differences(
    node: Node, declared: Mapping[str, str], live: Mapping[str, str], inherited: Mapping[str, Tags], facts: Facts
) -> Iterator[Finding]:
    spelled = {path.lower(): path for path in (*live, *declared)}
    declared, live, inherited = _lowered(declared), _lowered(live), _lowered(inherited)
    for key, path in spelled.items():
        wanted, found = declared.get(key), live.get(key)
        if wanted and found and same_tag(wanted, found):
            continue
        # A view is covered by its base table's tag. A source on a model's table has that model's.
        if node.materialized in ("view", "materialized_view") and not found and key in inherited:
            continue
        if node.kind == "source" and found and not wanted and any(same_tag(found, t) for t in inherited.get(key, ())):
            continue
        yield _difference(node, path, wanted, found, facts)


def _lowered(by_path: Mapping[str, _T]) -> dict[str, _T]:
    return {path.lower(): value for path, value in by_path.items()}


def _difference(node: Node, path: str, wanted: str | None, found: str | None, facts: Facts) -> Finding:
    declares, has = (tag_label(tag, facts.config.policy_tags) if tag else "no policy tag" for tag in (wanted, found))
    message = f"{node.label}.{path} declares {declares} and has {has} in BigQuery."
    if not wanted:
        cleared = (
            "" if node.kind == "source" else ", or give the column meta.declassified, so that a build may remove it"
        )
        help_text = f"declare the live tag in YAML{cleared}."
    elif node.kind == "source":
        help_text = "dbt does not tag sources: set the tag in BigQuery, or correct the YAML."
    else:
        repair = "" if found else ", or set policy_tags.repair in governance.yml"
        help_text = f"rebuild {node.label}{repair}."
    severity: Severity = "warn" if node.kind == "source" else "error"
    return finding("policy-tag-drift", node.id, message, help_text, severity=severity, column=path)
