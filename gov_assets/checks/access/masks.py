"""Columns that need a masking policy, and masking policies that a rebuild would drop."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from gov_assets.checks.check import Unknown
from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.flow import TagFlow
from gov_assets.checks.policy_tags.rebuild import may_keep_field
from gov_assets.model.finding import Finding, finding
from gov_assets.model.project import Node
from gov_assets.model.readers import Mask, Protections
from gov_assets.model.types import unquote
from gov_assets.model.wording import few
from gov_assets.warehouses.names import split

_SETS_A_MASK = re.compile(r"(?i)masking.polic|\bset\s+tag\b")


def unmasked(node: Node, wanted: Mapping[str, str | bool], live: Protections) -> Iterator[Finding | Unknown]:
    for path, policy in wanted.items():
        masks = [mask for mask in live.masks if mask.column.lower() == path.lower()]
        if any(mask.is_active and _is_named(mask, policy) for mask in masks):
            continue
        if not masks and live.hidden_masks:
            yield Unknown("live masking policies", live.hidden_masks, {"exposed-column"}, withholds_result=True)
            continue
        needs = "a masking policy" if policy is True else f"the masking policy {policy}"
        has = " and ".join(f"{m.policy}{'' if m.is_active else f', whose status is {m.status}'}" for m in masks)
        message = f"{node.label}.{path} needs {needs}, and has {has or 'none'}."
        remedy = "set the policy on the column. For a model, do so in a post-hook."
        yield finding("exposed-column", node.id, message, remedy, column=path)


def dropped_masks(node: Node, old: Protections, facts: Facts, flow: TagFlow) -> Iterator[Finding]:
    for mask in () if sets_masks(node) else old.masks:
        if not outlasts_rebuild(mask, node) and _is_needed(node, mask, facts, flow):
            message = f"{node.label}.{mask.column} has the masking policy {mask.policy}, which a rebuild would drop."
            yield _lost(node, mask, message)


def never_masked(node: Node, paths: Iterable[str], old: Iterable[Mask], readers: Sequence[str]) -> Iterator[Finding]:
    """Where nothing would set a column's policy, and the new table would have readers at once."""
    by_tag = {mask.column.lower() for mask in old if outlasts_rebuild(mask, node)}
    for path in paths if readers and not sets_masks(node) else ():
        if path.lower() not in by_tag:
            message = f"{few(readers)} would read {node.label}.{path}, and no post-hook sets its masking policy."
            remedy = "set it in a post-hook. If a tag on the schema brings it, build the model once without readers."
            yield finding("exposed-column", node.id, message, remedy, column=path)


def vanished_masks(node: Node, old: Protections, new: Protections, facts: Facts, flow: TagFlow) -> Iterator[Finding]:
    masked = {mask.column for mask in new.masks if mask.is_active}
    for mask in old.masks:
        if mask.column not in masked and _is_needed(node, mask, facts, flow):
            message = f"{node.label}.{mask.column} had the masking policy {mask.policy}, and its new table has none."
            yield _lost(node, mask, message)


def outlasts_rebuild(mask: Mask, node: Node) -> bool:
    return mask.is_inherited or (mask.is_by_tag and node.copies_tags)


def sets_masks(node: Node) -> bool:
    """A package's macro sets each mask in a query of its own, so a hook that speaks of them is taken at its word."""
    hooks = (*node.raw_hooks[node.raw_setup_count :], *node.hook_sql, *node.opaque_hooks)
    return any(map(_SETS_A_MASK.search, hooks))


def _is_needed(node: Node, mask: Mask, facts: Facts, flow: TagFlow) -> bool:
    stays = mask.is_active and may_keep_field(node, mask.column, facts)
    return stays and not flow.is_declassified(node.id, mask.column)


def _lost(node: Node, mask: Mask, message: str) -> Finding:
    remedy = "set the policy in a post-hook, or give the column meta.declassified with a reason."
    return finding("exposed-column", node.id, message, remedy, column=mask.column.lower())


def _is_named(mask: Mask, policy: str | bool) -> bool:
    """YAML may leave out the policy's database and schema."""
    parts = [] if policy is True else [unquote(part).lower() for part in split(str(policy))]
    return not parts or [part.lower() for part in mask.policy[-len(parts) :]] == parts
