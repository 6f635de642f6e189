"""Row security goes with the table that a rebuild replaces."""

import re
from collections.abc import Iterator

from gov_assets.checks.access.exposure import statements_after
from gov_assets.model.finding import Finding, finding
from gov_assets.model.project import Node
from gov_assets.model.readers import Protections
from gov_assets.model.wording import few

_REMEDY = "put it back in a post-hook of the model. If it is no longer wanted, drop it in the warehouse first."


def dropped_row_policies(node: Node, old: Protections, adapter: str, is_swapped: bool) -> Iterator[Finding]:
    """Before the build. Swapping a tested table in carries the policies over, unless hooks create their own."""
    configured = [f"with row access policy {node.row_access_policy}"] if node.row_access_policy else []
    sent = "\n".join([*configured, *statements_after(node, adapter)])
    if is_swapped and not re.search(r"(?i)\bcreate\s+policy\b", sent):
        return
    if lost := [policy.label for policy in old.row_policies if not re.search(policy.restored_by, sent, re.IGNORECASE)]:
        message = f"A rebuild of {node.label} would drop {few(lost, 5)}, which the model does not put back."
        yield finding("lost-row-policy", node.id, message, _REMEDY)


def vanished_row_policies(node: Node, old: Protections, new: Protections) -> Iterator[Finding]:
    """After it, since a hook may do other than it seemed to."""
    if lost := [policy.label for policy in old.row_policies if policy not in new.row_policies]:
        message = f"The old table of {node.label} had {few(lost, 5)}, which the new one lacks."
        yield finding("lost-row-policy", node.id, message, "put it back now, and correct the model's post-hook.")
