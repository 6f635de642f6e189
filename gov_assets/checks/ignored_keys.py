"""Finds rules and tags that have no effect, because their key is misspelt or stands in the wrong place."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from gov_assets.checks.check import Check, Need
from gov_assets.checks.facts import Facts
from gov_assets.checks.publishing import is_tested_first
from gov_assets.model.finding import AUTHORIZATION, Finding, Severity, finding
from gov_assets.model.keys import COLUMN_KEYS, NODE_KEYS, TAGS_KEY, meant_key
from gov_assets.model.project import READABLE_KINDS, Column, Node
from gov_assets.model.tags import column_path

_CODE = "ignored-key"


class _Ignored(NamedTuple):
    written: str
    meant: str
    value: Any
    # "meta", "config", or nothing for a key beside the name.
    under: str
    column: Column | None

    def described(self, node: Node) -> str:
        owner = f"{node.label}.{column_path(self.column)}" if self.column else node.label
        return f"`{self.written}` {f'under the {self.under} of' if self.under else 'on'} {owner}"


def _ignored(node: Node, column: Column | None, keys: Sequence[str], in_meta: Sequence[str]) -> Iterator[_Ignored]:
    """The keys of a node or of a column that stand for one of `keys`. Only those of `in_meta` work in its `meta`."""
    meta: Mapping[str, Any] = node.meta
    if column:
        meta = (column.meta or {}) | (column.config.meta or {} if column.config else {})
    found = [(key, value, "meta") for key, value in meta.items() if key not in in_meta]
    for stray in node.stray_keys:
        if stray.column == (column and column.name):
            found.append((stray.key, stray.value, "config" if stray.is_in_config else ""))
    for written, value, under in found:
        meant = meant_key(written, keys)
        is_set_rightly = meant in in_meta and meant in meta
        if meant and value is not None and not is_set_rightly:
            yield _Ignored(written, meant, value, under, column)


def _columns_with_keys(node: Node) -> Iterator[Column]:
    return (each for each in node.columns if each.meta or (each.config and each.config.meta) or node.stray_keys)


def misplaced_tags(node: Node, mark_keys: Sequence[str]) -> Iterator[Finding]:
    """On any warehouse: a tag that is not read is not followed either."""
    for column in _columns_with_keys(node):
        for item in _ignored(node, column, (TAGS_KEY, *mark_keys), mark_keys):
            is_tag = item.meant == TAGS_KEY and TAGS_KEY not in mark_keys
            if not item.value or (is_tag and column.policy_tags):
                continue
            place = "directly under the column, beside its name" if is_tag else "under the column's `config.meta`"
            # `contains_phi` is one letter away from `contains_pii`, and may well be meant.
            severity: Severity = "error" if is_tag or item.written == item.meant else "warn"
            message = f"{item.described(node)} has no effect, so the column counts as untagged."
            remedy = f"write `{item.meant}` {place}."
            yield finding(
                "unapplied-policy-tag", node.id, message, remedy, severity=severity, column=column_path(column)
            )


def _idle_in_place(facts: Facts, adapter: str, node: Node) -> Iterator[Finding]:
    """Warns of keys that only work on a model that is tested first. Not under `mode: warn`, which is temporary."""
    if node.kind == "snapshot" or not node.is_stored or facts.config.mode != "enforce":
        return
    for key in ("max_row_loss", "keep_versions"):
        if node.meta.get(key) not in (None, 0, "0") and not is_tested_first(node, facts.config, adapter):
            message = f"`{key}` under the meta of {node.label} has no effect, because it is built in place."
            remedy = "let it be tested first, as docs/publishing.md describes, or remove the key."
            yield finding(_CODE, node.id, message, remedy, severity="warn", related=key)


def _judge(facts: Facts, adapter: str, node: Node) -> Iterator[Finding]:
    if node.is_foreign or not (node.kind == "exposure" or (node.kind in READABLE_KINDS and node.id in facts.scope)):
        return
    yield from _idle_in_place(facts, adapter, node)
    if node.has_joined_rules:
        message = f"The `authorize` list of {node.label} does not replace its model's, because dbt joins the two."
        remedy = "move the model's list to each version that should have it."
        yield finding(_CODE, node.id, message, remedy, related="authorize")
    of_columns = (*COLUMN_KEYS, *facts.config.policy_tags.from_meta)
    found = list(_ignored(node, None, (*NODE_KEYS, TAGS_KEY), NODE_KEYS))
    for column in _columns_with_keys(node):
        found += _ignored(node, column, (*COLUMN_KEYS, "authorize"), of_columns)
    for item in found:
        if item.meant == TAGS_KEY:
            remedy = f"write `{TAGS_KEY}` under each column that needs the tag."
        else:
            owner = "the column's" if item.meant in COLUMN_KEYS else f"the {node.kind}'s"
            remedy = f"write `{item.meant}` under {owner} `config.meta`."
        # Another tool's `authorized: true` is no list of rules.
        is_rule = item.meant == "authorize" and isinstance(item.value, list) and node.kind != "exposure"
        yield finding(
            _CODE,
            node.id,
            f"{item.described(node)} has no effect.",
            remedy,
            severity="error" if is_rule else "warn",
            related=item.written,
            column=column_path(item.column) if item.column else None,
        )


CHECK = Check(
    name=AUTHORIZATION,
    word="authorization",
    codes={_CODE: "One of the gate's keys has no effect, as when it is misspelt or misplaced."},
    needs={Need.READERS},
    prepare=lambda graph, facts: partial(_judge, facts, graph.project.adapter),
)
