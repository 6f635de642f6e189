"""dbt as one model's job needs it: its tests, its connection and its cache of relations."""

import copy
import inspect
import re
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import replace
from functools import cache
from typing import Any

from dbt.flags import get_flags
from dbt_common.events.contextvars import log_contextvars

from gov_assets.engine.core.name_use import hooks_act_on_names, sent_by_test, sql_acts_on_names
from gov_assets.engine.core.session import READ_AS, Refusal, Session
from gov_assets.gate.lifecycle import Phase
from gov_assets.model.project import Relation, reachable
from gov_assets.publish.names import Disguises
from gov_assets.publish.steps import TestOutcome

_MAKES_TABLE = re.compile(r"(?:\w+__)?(?:get_)?create_table_as(?:_sql)?")
# Only dbt's own names. A custom strategy's macro matters to no model but those that name the strategy.
_ADDS_TO_TABLE = re.compile(
    r"(?:\w+__)?get_(?:incremental_)?(?:default|append|merge|delete_insert|insert_overwrite|microbatch)(?:_merge)?_sql"
    r"|bq_generate_incremental_\w*build_sql"
)
_RUNS_TEST = re.compile(r"materialization_test_\w+")


class DbtSteps:
    def __init__(
        self, session: Session, node: Any, disguises: Disguises, raise_if_held: Callable[[Phase], None]
    ) -> None:
        self.settings = node.config
        self.is_full_refresh = session.is_full_refresh(node)
        self.is_partial = bool(getattr(get_flags(), "EMPTY", False) or getattr(get_flags(), "SAMPLE", None))
        constrained = (getattr(each, "constraints", ()) for each in (node, *node.columns.values()))
        self.has_constraints = bool(node.config.contract.enforced and any(constrained))
        self.has_own_table_macros = _has_macro(session, _MAKES_TABLE)
        self.has_own_strategy_macros = _has_macro(session, _ADDS_TO_TABLE)
        self.has_own_test_macros = _has_macro(session, _RUNS_TEST)
        self.raise_if_held = raise_if_held
        self.cached_type, self.set_cached, self.cause = session.cached_type, session.set_cached, session.cause
        self._session, self._node, self._disguises = session, node, disguises

    def is_cancelled(self) -> bool:
        return self._session.scheduling.is_cancelled

    def forget_views(self) -> None:
        self._session.forget_views_on(self._session.adapter.Relation.create_from(self._session.config, self._node))

    def read_as(self, tables: Mapping[str, Relation]) -> None:
        READ_AS.set(tables)

    def test_acts_on_names(self, test_id: str) -> bool:
        return sql_acts_on_names(self._session, test_id, READ_AS.get(), self._disguises)

    def sent_by_test(self, test_id: str) -> list[str]:
        return sent_by_test(self._session, test_id)

    def hooks_act_on_names(self, table: Relation, pre_hooks: Sequence[int], post_hooks: Sequence[int]) -> bool:
        config = self._node.config
        hooks = [*(config.pre_hook[n] for n in pre_hooks), *(config.post_hook[n] for n in post_hooks)]
        return hooks_act_on_names(self._session, self._node, hooks, table, self._disguises)

    def run_test(self, test_id: str, on_own_connection: bool) -> TestOutcome:
        """Runs a test ahead of its turn. dbt logs the result later, when the test's turn comes."""
        session = self._session
        test, stored_as = session.manifest.nodes[test_id], session.manifest.nodes[test_id].config.store_failures_as
        runner = session.task.get_runner_type(test)(session.config, session.adapter, test, 0, 0)

        def run(_: None = None) -> Any:
            with log_contextvars(node_info=test.node_info):
                return inspect.unwrap(type(runner).safe_run)(
                    runner, with_own_ephemerals(session, test_id, READ_AS.get().keys())
                )

        # A view would go with the staged rows.
        test.config.store_failures_as = "table" if stored_as == "view" else stored_as
        try:
            result = session.in_parallel(run, [None])[0] if on_own_connection else run()
        finally:
            test.config.store_failures_as = stored_as
            session.work_for(self._node)
        if test.should_store_failures and str(result.status) != "error":
            # dbt does not cache that table, and would not drop it if the test has to run again.
            session.set_cached(Relation(test.database, test.schema, test.alias), "table")
        # The SQL of a failed test goes on naming the rows that it failed on.
        if str(result.status) in ("pass", "warn"):
            restore_names(runner, self._disguises)
        error = str(result.message) if str(result.status) == "error" else ""
        return TestOutcome(str(result.status), result.failures, result, error)

    def forget_test(self, test_id: str) -> None:
        forget_sql(self._session.manifest.nodes[test_id])

    def close_connection(self) -> None:
        self._session.close_connection()

    def refusal(self, message: str) -> Exception:
        return Refusal(message)

    def warn(self, message: str) -> None:
        self._session.say(message, "warn")


def restore_names(runner: Any, disguises: Disguises) -> None:
    """In the node's compiled SQL, which goes into dbt's artifacts."""
    sql = getattr(runner.node, "compiled_code", None)
    if sql and (live := disguises.removed_from(sql)) != sql:
        runner.node.compiled_code = live
        runner.node.extra_ctes = [replace(cte, sql=disguises.removed_from(cte.sql)) for cte in runner.node.extra_ctes]
        runner.compiler._write_node(runner.node)


def forget_sql(node: Any) -> Any:
    """dbt puts the ephemeral models into a node's SQL only once."""
    if hasattr(node, "compiled_code") and node.resource_type != "seed":
        node.compiled, node.compiled_code, node.extra_ctes, node.extra_ctes_injected = False, None, [], False
    return node


def with_own_ephemerals(session: Session, node_id: str, staged: Set[str]) -> Any:
    """The manifest to compile it with. dbt compiles an ephemeral model once for all, and this reader needs its own."""
    nodes = session.manifest.nodes

    def parents(key: str) -> list[str]:
        is_inlined = key == node_id or (key in nodes and nodes[key].is_ephemeral_model)
        return list(getattr(nodes[key].depends_on, "nodes", ())) if is_inlined else []

    inlined = [nodes[key] for key in reachable([node_id], parents) if key in nodes and nodes[key].is_ephemeral_model]
    if all(staged.isdisjoint(node.depends_on.nodes) for node in inlined):
        return session.manifest
    manifest = object.__new__(type(session.manifest))
    copies = {node.unique_id: forget_sql(copy.copy(node)) for node in inlined}
    manifest.__dict__.update(session.manifest.__dict__, nodes=nodes | copies)
    return manifest


@cache
def _has_macro(session: Session, pattern: re.Pattern[str]) -> bool:
    """Among those that dbt would take in place of its own."""
    searched = {session.config.project_name, *(session.config.get_macro_search_order("dbt") or ())}
    macros = session.own_macros()
    # A package's materialization may count without being in the search order.
    return any(pattern.fullmatch(m.name) and (m.package_name in searched or pattern is _RUNS_TEST) for m in macros)
