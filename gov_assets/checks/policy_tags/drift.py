"""Declared policy tags against the live ones."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.flow import TagFlow, Tags
from gov_assets.model.finding import POLICY_TAG_PARITY, Finding, Severity, Skipped, finding
from gov_assets.model.project import Node, Project
from gov_assets.model.table import LiveTable, MissingTable, UnreadableTable
from gov_assets.model.tags import declared_tags, same_tag, tag_label

_T = TypeVar("_T")
_WAREHOUSES = {"duckdb": "DuckDB", "postgres": "PostgreSQL", "snowflake": "Snowflake"}


def drift(nodes: Iterable[Node], project: Project, facts: Facts, flow: TagFlow | None) -> Iterator[Finding | Skipped]:
    not_compared = []
    for node in nodes:
        if node.is_ephemeral:
            continue
        table, declared = facts.tables.get(node.id), declared_tags(node)
        inherited = flow.required(node.id) if flow else {}
        is_tagged = bool(declared or (inherited and node.is_stored))
        if isinstance(table, LiveTable) and table.tags is not None:
            yield from _differences(node, declared, table.tags, inherited, facts)
        elif isinstance(table, MissingTable | UnreadableTable) and project.adapter == "bigquery":
            if is_tagged or node.kind == "source":
                yield _not_read(node, table, is_tagged)
        elif is_tagged:
            not_compared.append(node.id)
    if not_compared:
        reason = _why_not_compared(project.adapter)
        yield Skipped(check=POLICY_TAG_PARITY, what="live policy tags", reason=reason, nodes=tuple(not_compared))


def _why_not_compared(adapter: str) -> str:
    if adapter == "bigquery":
        return "they were not looked up in BigQuery, so only required and declared tags were compared"
    return f"{_WAREHOUSES.get(adapter, adapter)} has no policy tags, so only required and declared tags were compared"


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
        if node.materialized == "view" and not found and key in inherited:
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
        cleared = "" if node.kind == "source" else ", or the next build removes it"
        help_text = f"declare the live tag in YAML{cleared}."
    elif node.kind == "source":
        help_text = "dbt does not tag sources: set the tag in BigQuery, or correct the YAML."
    else:
        repair = "" if found else ", or set policy_tags.repair in governance.yml"
        help_text = f"rebuild {node.label}{repair}."
    severity: Severity = "warn" if node.kind == "source" else "error"
    return finding("policy-tag-drift", node.id, message, help_text, severity=severity, column=path)
