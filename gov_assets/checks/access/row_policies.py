"""Row policies and masks go with the table that a rebuild replaces. This is checked without an `access` section too."""

import re
from collections.abc import Iterator
from functools import cached_property

from msgspec.structs import replace

from gov_assets.checks.access import masks
from gov_assets.checks.access.exposure import statements_after
from gov_assets.checks.check import Check, Need, Unknown
from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.flow import TagFlow
from gov_assets.checks.publishing import is_tested_first
from gov_assets.lineage.result import Lineage
from gov_assets.model.finding import ACCESS_PARITY, Finding, finding
from gov_assets.model.graph import Graph
from gov_assets.model.project import Node
from gov_assets.model.readers import Protections
from gov_assets.model.table import UnreadableTable
from gov_assets.model.wording import few
from gov_assets.warehouses.kinds import kind_of

_REMEDY = "put it back in a post-hook of the model. If it is no longer wanted, drop it in the warehouse first."
_WARN_MODE_REMEDY = (
    "`mode: warn` builds in place, which drops policies as plain dbt does. Create them in a post-hook of the model, "
    "or set `mode: enforce`, which carries them over."
)
_CODES = frozenset({"lost-row-policy", "exposed-column"})
_AT_STAKE = "row security that a rebuild would drop"


class _Rebuilds:
    def __init__(self, graph: Graph, facts: Facts) -> None:
        self._project = graph.project
        self._facts = facts
        self._kind = kind_of(graph.project.adapter)
        # The one node that carries the warning about a missing permission.
        self._warned_of: str | None = None

    @cached_property
    def _flow(self) -> TagFlow:
        return TagFlow(self._project, self._facts, self._facts.lineage or Lineage({}))

    def __call__(self, node: Node) -> Iterator[Finding | Unknown]:
        facts, live = self._facts, self._facts.access
        if not (node.is_buildable and self._kind.has_grants):
            return
        old, new = live.old_protections.get(node.id), live.protections.get(node.id)
        is_replaced = self._kind.replaces(node, node.id in facts.full_refreshes)
        is_tested = is_tested_first(node, facts.config, self._kind.adapter) and node.id not in facts.in_place
        # The swap carries the policies over, and is the one to tell which of them it cannot.
        is_swapped = is_replaced and is_tested and self._kind.drops_views_with_table
        if old is None or (node.raw_hooks and node.id not in facts.starting):
            yield Unknown(_AT_STAKE, "no rebuild was looked at", _CODES, is_listed=False)
        elif is_replaced and isinstance(old, Protections) and not is_swapped:
            yield from self._in_mode(node, dropped_row_policies(node, old, self._kind.adapter))
            yield from masks.dropped_masks(node, old, facts, self._flow) if old.masks else ()
        if is_replaced and isinstance(old, UnreadableTable):
            yield from self._unseen(node, old.reason, holds=facts.config.access is not None)
        elif is_replaced and isinstance(old, Protections) and (hidden := old.hidden_row_policies or old.hidden_masks):
            yield from self._unseen(node, hidden, holds=False)
        if is_swapped or not isinstance(old, Protections):
            return
        if isinstance(new, Protections):
            yield from self._in_mode(node, vanished_row_policies(node, old, new))
            yield from masks.vanished_masks(node, old, new, facts, self._flow) if old.masks else ()
        elif isinstance(new, UnreadableTable):
            message = f"The new table of {node.label} may lack the policies of the old one: {new.reason.rstrip('.')}."
            yield finding("lost-row-policy", node.id, message, "build it again when the warehouse answers.")

    def _in_mode(self, node: Node, lost: Iterator[Finding]) -> Iterator[Finding]:
        """A policy that is lost only because `mode: warn` builds in place would not hold the model when enforcing."""
        config, kind = self._facts.config, self._kind
        is_carried = config.mode == "warn" and kind.drops_views_with_table
        if not (is_carried and is_tested_first(node, replace(config, mode="enforce"), kind.adapter)):
            return lost
        # Beside the policies of a hook, none is carried over.
        if re.search(r"(?i)\bcreate\s+policy\b", "\n".join(statements_after(node, kind.adapter))):
            return lost
        return (replace(item, severity="warn", help=_WARN_MODE_REMEDY) for item in lost)

    def _unseen(self, node: Node, reason: str, holds: bool) -> Iterator[Finding | Unknown]:
        yield Unknown(_AT_STAKE, reason, _CODES, withholds_result=True)
        remedy, reason = "give dbt's role that permission. `gov doctor` tries it.", reason.rstrip(".")
        if holds:
            message = f"A rebuild of {node.label} might drop row policies or masks. They cannot be listed: {reason}."
            yield finding("lost-row-policy", node.id, message, remedy)
        elif self._warned_of in (None, node.id):
            self._warned_of = node.id
            message = f"A rebuild of this or another model may drop row policies or masks unnoticed: {reason}."
            yield finding("lost-row-policy", node.id, message, remedy, severity="warn", related="permission")


def dropped_row_policies(node: Node, old: Protections, adapter: str) -> Iterator[Finding]:
    """Before the build."""
    configured = [f"with row access policy {node.row_access_policy}"] if node.row_access_policy else []
    sent = "\n".join([*configured, *statements_after(node, adapter)])
    if lost := [policy.label for policy in old.row_policies if not re.search(policy.restored_by, sent, re.IGNORECASE)]:
        message = f"A rebuild of {node.label} would drop {few(lost, 5)}, which the model does not put back."
        yield finding("lost-row-policy", node.id, message, _REMEDY)


def vanished_row_policies(node: Node, old: Protections, new: Protections) -> Iterator[Finding]:
    """After it, since a hook may do other than it seemed to."""
    if lost := [policy.label for policy in old.row_policies if policy not in new.row_policies]:
        message = f"The old table of {node.label} had {few(lost, 5)}, which the new one lacks."
        yield finding("lost-row-policy", node.id, message, "correct the model's post-hook, and build it again.")


CHECK = Check(
    name=ACCESS_PARITY,
    word="access",
    codes={"lost-row-policy": "A rebuild would drop row security that the model does not put back."},
    needs={Need.SQL, Need.COLUMNS, Need.ACCESS},
    prepare=_Rebuilds,
)
