"""Has dbt stage, try and apply a compiled model. Each step is dbt's own macro, on a copy of the node."""

import contextlib
import copy
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from dbt.artifacts.resources.types import ModelLanguage
from dbt.artifacts.schemas.batch_results import BatchResults
from dbt.artifacts.schemas.results import RunStatus
from dbt.task import run as run_module
from dbt.task.run import ModelRunner

from gov_assets.engine.core.name_use import under_name
from gov_assets.engine.core.session import Session, is_batch
from gov_assets.model.errors import GovError
from gov_assets.model.project import Relation
from gov_assets.publish.steps import Watcher, Window

# They wait for Apply.
_OF_LIVE_TABLE = ("indexes", "grant_access_to")
_SQL_KEYS = ("sql", "compiled_code")


class DbtBuild:
    def __init__(self, session: Session, runner: Any, node: Any, as_judged: Callable[[str], str]) -> None:
        """`as_judged` gives a statement the names that it would have under plain dbt."""
        self.row_count: int | None = None
        self._session, self._runner, self._node, self._as_judged = session, runner, node, as_judged
        self._response: Any = None
        self._is_python = str(getattr(node, "language", "")) == "python"

    @property
    def sql(self) -> str | None:
        return None if self._is_python else getattr(self._node, "compiled_code", None)

    @property
    def window(self) -> Window | None:
        return tuple(self._runner.batches[self._runner.batch_idx]) if is_batch(self._runner) else None

    def _context(self, node: Any) -> dict[str, Any]:
        """Calls dbt's function through our patch, so that the guard knows which statements come from hooks."""
        context: dict[str, Any] = vars(run_module)["generate_runtime_model_context"](
            node, self._session.config, self._session.manifest
        )
        return context

    def _variant(self, table: Relation | None = None, query: str | None = None) -> Any:
        """The same model under another name, or with another query."""
        node = under_name(self._session, self._node, table) if table else copy.copy(self._node)
        node.config = copy.deepcopy(node.config)
        if query is not None:
            node.compiled_code, node.language = query, ModelLanguage.sql
        if table:
            node.config.grants, node.config.persist_docs = {}, {}
            _leave_out(node, _OF_LIVE_TABLE)
            _without_constraints(node)
        return node

    @contextlib.contextmanager
    def _as_dbt_runs_it(self, context: dict[str, Any]) -> Iterator[None]:
        """With the model's own compute and query tag, where the adapter has those."""
        adapter = self._session.adapter
        state = adapter.pre_model_hook(context["config"])
        try:
            tag = context["set_query_tag"]() if "unset_query_tag" in context else None
            yield
            if "unset_query_tag" in context:
                context["unset_query_tag"](tag)
        finally:
            adapter.post_model_hook(context["config"], state)

    def run_pre_hooks(self, positions: Sequence[int], outside_too: bool) -> None:
        if positions and self._node.config.pre_hook:
            context = self._context(self._node)
            hooks = _chosen(context["pre_hooks"], positions)
            with self._as_dbt_runs_it(context):
                for is_inside in (False, True) if outside_too else (True,):
                    context["run_hooks"](hooks, inside_transaction=is_inside)

    def run_post_hooks(self, table: Relation, positions: Sequence[int]) -> None:
        context = self._context(self._variant(table))
        context["run_hooks"](_chosen(context["post_hooks"], positions))

    def stage(self, table: Relation, leave_out: Sequence[str], checks_contract: bool, has_constraints: bool) -> None:
        if self._node.resource_type == "seed":
            self.try_on(table, None, (), ())
            return
        node, is_view = self._variant(), self._node.config.materialized == "view"
        _leave_out(node, leave_out)
        if not has_constraints:
            _without_constraints(node)
        if not checks_contract:
            node.config.contract = replace(node.config.contract, enforced=False)
        context, relation = self._context(node), self._session.relation(table, "view" if is_view else "table")
        with self._as_dbt_runs_it(context):
            if is_view:
                code = context["get_create_view_as_sql"](relation, node.compiled_code)
            elif self._is_python:
                code = context["create_table_as"](False, relation, node.compiled_code, "python")
            else:
                code = self._declarations(context) + context["create_table_as"](False, relation, node.compiled_code)
            self._write(context["write"], node, code)
            if self._is_python:
                self._response = self._session.adapter.submit_python_job(context["model"], code)
            else:
                self._response = self._session.adapter.execute(code)[0]
                self.row_count = self._response.rows_affected

    def _declarations(self, context: dict[str, Any]) -> str:
        """dbt-bigquery declares `_dbt_max_partition` in its incremental materialization."""
        config, declare = self._node.config, context.get("declare_dbt_max_partition")
        is_declared = "_dbt_max_partition" in (config.get("sql_header") or "")
        if declare is None or is_declared or config.materialized != "incremental" or not config.get("partition_by"):
            return ""
        layout = self._session.adapter.parse_partition_by(config.get("partition_by"))
        return str(declare(context["this"], layout, self._node.compiled_code))

    def _write(self, write: Callable[[str], str], node: Any, code: str) -> str:
        """The file under target/run shows what plain dbt's would."""
        write(self._as_judged(code))
        self._node.build_path = node.build_path
        return ""

    def staged_result(self) -> Any:
        """For a batch, so that dbt goes on to the next."""
        self._runner.relation_exists, results = (
            True,
            BatchResults(successful=[self._runner.batches[self._runner.batch_idx]]),
        )
        return self._runner._build_run_result(
            self._node, time.time(), RunStatus.Success, [], "STAGED", batch_results=results
        )

    def answer(self) -> Any:
        return self._response, None

    def document(self, table: Relation) -> None:
        node = self._variant(table)
        node.config.persist_docs = {"columns": bool(self._node.config.persist_docs.get("columns"))}
        context = self._context(node)
        context["persist_docs"](context["this"].incorporate(type="table"), context["model"])

    def try_on(
        self, stand_in: Relation, query: str | None, pre_hooks: Sequence[int], post_hooks: Sequence[int]
    ) -> None:
        def adjust(context: dict[str, Any]) -> None:
            context["pre_hooks"] = _chosen(context["pre_hooks"], pre_hooks)
            context["post_hooks"] = _chosen(context["post_hooks"], post_hooks)
            context["write"] = lambda _code: ""

        node = self._variant(stand_in, query)
        # dbt 1.12 would point the view of a model's latest version at the stand-in.
        if getattr(node, "version", None) is not None:
            node.latest_version = None
        # dbt raises for a failed model, but only sets the status of a failed batch.
        if str(self._execute(node, adjust).status) != "success":
            raise GovError("a batch has failed there, with the error that dbt's log shows")

    def apply(
        self, query: str | None, pre_hooks: Sequence[int] | None, watcher: Watcher, temporary: Relation | None
    ) -> Any:
        node = self._node if query is None else self._variant(query=query)

        def adjust(context: dict[str, Any]) -> None:
            write = context["write"]
            context["write"] = lambda code: self._write(write, node, code)
            if pre_hooks is not None:
                context["pre_hooks"] = _chosen(context["pre_hooks"], pre_hooks)
            if temporary:
                context["make_temp_relation"] = lambda *_, **__: self._session.relation(temporary, "table")
            self._report_to(watcher, context)

        result = self._execute(node, adjust)
        result.node = self._node
        return result

    def _execute(self, node: Any, adjust: Callable[[dict[str, Any]], None]) -> Any:
        with self._session.adjusting_context(adjust):
            return self._runner.execute(node, self._session.manifest)

    def _report_to(self, watcher: Watcher, context: dict[str, Any]) -> None:
        create_table_as, store_result, run_hooks = (
            context[k] for k in ("create_table_as", "store_result", "run_hooks")
        )
        store_raw_result, commit = context["store_raw_result"], context["adapter"].commit

        def making(temporary: bool, relation: Any, *arguments: Any, **keywords: Any) -> Any:
            statement = create_table_as(temporary, relation, *arguments, **keywords)
            if not temporary and not watcher.is_in_hook:
                watcher.making_table(str(statement), self._session.stored(relation))
            return statement

        def storing(store: Callable[..., str], name: str, *arguments: Any, **keywords: Any) -> str:
            if name == "main" and not watcher.is_in_hook:
                watcher.sent_main()
            return store(name, *arguments, **keywords)

        def running(hooks: Any, *arguments: Any, **keywords: Any) -> Any:
            if hooks is context["post_hooks"]:
                watcher.starting_post_hooks()
                hooks = [hook for position, hook in enumerate(hooks) if position not in watcher.hooks_done]
            was_in_hook, watcher.is_in_hook = watcher.is_in_hook, True
            try:
                with self._with_own_sql(context):
                    return run_hooks(hooks, *arguments, **keywords)
            finally:
                watcher.is_in_hook = was_in_hook

        context["adapter"].commit = partial(watcher.committing, commit)
        context.update(
            create_table_as=making,
            store_result=lambda *arguments, **keywords: storing(store_result, *arguments, **keywords),
            store_raw_result=lambda *arguments, **keywords: storing(store_raw_result, *arguments, **keywords),
            run_hooks=running,
        )

    @contextlib.contextmanager
    def _with_own_sql(self, context: dict[str, Any]) -> Iterator[None]:
        """A hook may log the model's SQL."""
        places = [
            (place, key, place[key]) for place in (context, context["model"]) for key in _SQL_KEYS if place.get(key)
        ]
        for place, key, query in places:
            place[key] = self._as_judged(self._node.compiled_code or query)
        try:
            yield
        finally:
            for place, key, query in places:
                place[key] = query


def only_adding(session: Session, dbt_node: Any) -> tuple[Any, Any]:
    """A runner and a node for a replay. Without a key, each adapter's default strategy only inserts."""
    node = copy.copy(dbt_node)
    node.config = config = copy.deepcopy(node.config)
    config.incremental_strategy, config.unique_key, config.pre_hook, config.full_refresh = None, None, [], False
    # Then dbt inserts the saved columns, and drops none.
    config.on_schema_change = "fail" if config.on_schema_change == "fail" else "append_new_columns"
    _leave_out(node, ("sql_header", "incremental_predicates", "predicates", "merge_clauses", "merge_on_using_columns"))
    node.compiled_code, node.extra_ctes_injected = None, True
    return ModelRunner(session.config, session.adapter, node, 0, 0), node


def _chosen(hooks: Sequence[Any], positions: Sequence[int]) -> list[Any]:
    """Only the first batch has pre-hooks, and only the last has post-hooks."""
    return [hook for position, hook in enumerate(hooks) if position in positions]


def _leave_out(node: Any, keys: Sequence[str]) -> None:
    for key in keys:
        node.config._extra.pop(key, None)


def _without_constraints(node: Any) -> None:
    if hasattr(node, "constraints"):
        node.constraints = []
    node.columns = {name: replace(column, constraints=[]) for name, column in node.columns.items()}
