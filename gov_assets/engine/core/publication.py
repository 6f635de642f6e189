"""Write-audit-publish for one model, as far as it is the same on every warehouse."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple

from gov_assets.engine.core.audit import Audit
from gov_assets.engine.core.session import Send, Session
from gov_assets.gate.gate import Gate
from gov_assets.gate.lifecycle import Phase
from gov_assets.model.finding import Finding, finding
from gov_assets.model.project import Node
from gov_assets.warehouses.kinds import kind_of


class Hook(NamedTuple):
    is_in_transaction: bool
    may_change_rows: bool


class Publication(ABC):
    """It runs on the model's thread, and gets every statement and adapter call that dbt makes there."""

    audit: Audit
    # The live table is another object than the one that was checked, so it is checked too.
    checks_live_table = False

    def __init__(self, session: Session, gate: Gate, node: Node, raise_if_held: Callable[[Phase], None]) -> None:
        self.node = node
        # What each post-hook would send, by the hook as it is written. None where that could not be told.
        self.post_hooks: Mapping[str, Sequence[str] | None] = {}
        self.is_holding = self.is_published = False
        # The live table has been changed without the tests, as by a hook whose rendering ahead did not show that.
        self.has_untested_rows = False
        self._session = session
        self._gate = gate
        self._raise_if_held = raise_if_held
        self._dialect = gate.project.adapter
        self._live = kind_of(self._dialect).relation_of(node)
        self._is_last_batch = True
        # The post-hooks that have not finished. None before the first.
        self._hooks_ahead: list[Hook] | None = None

    @abstractmethod
    def open(self) -> AbstractContextManager[None]:
        """Around all that dbt does for the model. If the block ends well, the model is live."""

    @abstractmethod
    def send(self, sql: str, running: Node, send: Send) -> Any:
        """`running` has the SQL of the model, or of the test, that dbt is running."""

    @abstractmethod
    def call(self, method: str, send: partial[Any]) -> Any:
        """One of the adapter's methods."""

    @abstractmethod
    def batch_failed(self) -> None: ...

    @abstractmethod
    def _may_change_rows(self, hook: Mapping[str, Any]) -> bool: ...

    @abstractmethod
    def _go_on(self) -> None:
        """Called before the first post-hook, and after each."""

    def start_batch(self, start: str, is_last: bool) -> None:
        self.audit.batches.append(start)
        self._hooks_ahead, self._is_last_batch = None, is_last

    def materializing(self, dbt_node: Any) -> AbstractContextManager[None]:
        return contextlib.nullcontext()

    def add_to_context(self, context: dict[str, Any]) -> None:
        """Puts a hook of the gate's own between the post-hooks. It renders to nothing, and tells how far they are."""
        given = sorted(context["post_hooks"], key=lambda hook: not hook["transaction"])
        hooks = [Hook(hook["transaction"], self._may_change_rows(hook)) for hook in given]

        def reach(position: int) -> str:
            self._hooks_ahead = hooks[position:]
            self._go_on()
            return ""

        context["gov_reach"], context["post_hooks"] = reach, [{"sql": "{{ gov_reach(0) }}", "transaction": True}]
        for position, hook in enumerate(given, 1):
            context["post_hooks"] += [hook, {**hook, "sql": f"{{{{ gov_reach({position}) }}}}"}]

    def _is_live(self, relation: Any) -> bool:
        return (getattr(relation, "schema", None), getattr(relation, "identifier", None)) == self.node.relation[1:]


def built_in_place(node: Node, reason: str) -> Finding:
    message = f"{node.label} goes live before its tests have run, because {reason}."
    remedy = "remove that cause (see docs/publishing.md), or accept it with `meta: {publish: in_place}` on the model."
    return finding("built-in-place", node.id, message, remedy, severity="warn")
