"""Has dbt render a copy of a node with no connection, to learn its statements before any is sent."""

import contextlib
import copy
from collections import UserDict
from collections.abc import Callable
from datetime import UTC, datetime, time, timedelta
from functools import cache, partial
from typing import Any

from dbt.adapters.contracts.connection import AdapterResponse
from dbt.artifacts.resources.v1.components import InjectedCTE
from dbt.clients.jinja import MacroGenerator
from dbt.compilation import Compiler, inject_ctes_into_sql
from dbt.context.providers import generate_runtime_model_context
from dbt.contracts.graph.nodes import BatchContext
from dbt.hooks import get_hook_dict
from dbt_common.utils.dict import AttrDict
from jinja2 import StrictUndefined

from gov_assets.engine.core.adapter_calls import is_look_up
from gov_assets.engine.core.session import Send, Session
from gov_assets.engine.core.time_limit import TimeLimit
from gov_assets.model.errors import GovError
from gov_assets.model.project import Fetched, Hook, Rendered

_DBTS_GRAPH_KEYS = frozenset(
    "nodes sources exposures metrics groups semantic_models saved_queries functions unit_tests".split()  # noqa: SIM905
)
_NO_RUN: dict[str, Any] = {"results": [], "schemas": [], "database_schemas": []}
# They are rendered while dbt parses or compiles, and take no part in a materialization.
_NO_PART_IN_BUILDING = ("generate_", "test_", "ref", "source")


class _UnknownError(Exception):
    """The Jinja has used the answer to something that was not sent."""


class Rehearsal:
    """Renders one node with no connection, and records what its Jinja would send until that needs an answer."""

    def __init__(self, session: Session) -> None:
        self.time_limit = TimeLimit()
        self.reads_graph = False
        self._session = session
        self._said: list[str] = []
        self._fetched: list[Fetched] = []
        self._vars: dict[str, Any] = {}
        self._has_asked = False
        # Why the first statement that was not sent, was not.
        self._withheld: str | None = None
        self._unreachable: GovError | None = None

    def statement(self, sql: str, send: Send) -> Any:
        return self._not_sent(sql, None)

    def _not_sent(self, sql: str, reason: str | None) -> Any:
        self._said.append(sql.strip())
        return AdapterResponse("not sent"), self._unknown(reason)

    def call(self, method: str, amounts_to: str | None, send: partial[Any]) -> Any:
        if method.startswith(("cache_", "warn_")):
            return None
        if method == "get_relation" and self._session.adapter.cache.schemas:
            return send()
        unknown = self._unknown(None)
        if is_look_up(method):
            raise _UnknownError(unknown._undefined_hint)
        self._said += [amounts_to] if amounts_to else []
        return None if amounts_to or method.startswith("expand_") else unknown

    def _unknown(self, reason: str | None) -> StrictUndefined:
        self._withheld = self._withheld or reason or "it asks the warehouse"
        return StrictUndefined(reason or "it asks the warehouse", exc=_UnknownError)  # type: ignore[arg-type]

    def everything(self, dbt_node: Any) -> Rendered:
        """Its SQL, and all that goes with it."""
        with self._session.guarded_by(self):
            sql = unknown = error = None
            try:
                sql = self._sql(dbt_node, self._variants(dbt_node)[0])
            except Exception as failure:
                if self._unreachable:
                    raise self._unreachable from None
                # The error of a query can quote rows, so it is not passed on.
                unknown = self._withheld or ("a query of its Jinja failed" if self._has_asked else None)
                unknown = None if self.time_limit.has_run_out else unknown
                error = None if unknown else self._session.scrubbed(str(failure))
            if self._has_asked and (unbuilt := self._unbuilt_parent(dbt_node)):
                sql, unknown = None, f"it asks the warehouse, where {unbuilt} is not built yet"
            queries, asked = self._take(), self._has_asked or (self._withheld is not None and sql is None)
        rest = self.companions(dbt_node, sql, has_first=True)
        return Rendered(
            sql=sql,
            branches=rest.branches,
            setup=(*queries, *rest.setup),
            hooks=rest.hooks,
            opaque=rest.opaque,
            by_hook=rest.by_hook,
            fetched=tuple(self._fetched),
            unknown=unknown,
            error=error,
            asked=asked or self._has_asked,
        )

    def companions(self, dbt_node: Any, sql: str | None, has_first: bool = False) -> Rendered:
        """Its hooks and header, and the other branches of an incremental model. `opaque` has the unfinished hooks.

        `has_first` says that `sql` is the first branch.
        """
        config, variants = dbt_node.config, self._variants(dbt_node)
        branches, setup, hooks, unfinished = (list[str]() for _ in range(4))
        sent: dict[tuple[str, int], list[str]] = {}
        with self._session.guarded_by(self):
            for variant in variants:
                self._vars = {}
                if len(variants) > 1 and not (has_first and variant is variants[0]):
                    branches += self._branch(dbt_node, variant)
                    setup += self._take()
                for when, found in (("pre", setup), ("post", hooks)):
                    listed = config.get(f"{when}_hook")
                    context = self._context(dbt_node, sql, variant) if listed else {}
                    for position, hook in enumerate(listed or ()):
                        try:
                            with self.time_limit.limited():
                                self._said.append(str(context["render"](hook.sql)).strip())
                        except Exception:
                            unfinished.append(hook.sql)
                        sent.setdefault((when, position), []).extend(filter(None, self._said))
                        found += self._take()
        setup.append(header := str(config.get("sql_header") or "").strip())
        by_hook = [Hook("header", header, (header,))] if header else []
        for when, position in sorted(sent):
            hook, said = config.get(f"{when}_hook")[position], tuple(dict.fromkeys(sent[when, position]))
            unrendered = hook.sql if hook.sql in unfinished else None
            by_hook.append(Hook("pre" if when == "pre" else "post", hook.sql, said, hook.transaction, unrendered))
        others = tuple(branch for branch in dict.fromkeys(branches) if branch and branch != sql)
        return Rendered(
            branches=others, setup=tuple(setup), hooks=tuple(hooks), opaque=tuple(unfinished), by_hook=tuple(by_hook)
        )

    def is_custom(self, dbt_node: Any) -> bool:
        """Whether code of the project takes part in its materialization."""
        session, node_id = self._session, dbt_node.unique_id
        is_dbts = session.has_dbts_materialization(node_id) and not _replaces_dbts_macros(session)
        return bool(session.materialization(node_id)) and not is_dbts

    def materialization(self, dbt_node: Any, sql: str) -> list[str]:
        """Its statements but for the hooks, as far as they go without being sent."""
        session = self._session
        macro = session.materialization(dbt_node.unique_id)
        with session.guarded_by(self), contextlib.suppress(Exception):
            context = self._context(dbt_node, sql, {"pre_hooks": [], "post_hooks": []})
            MacroGenerator(macro, context, stack=context["context_macro_stack"])()
        return self._take()

    def _take(self) -> list[str]:
        said, self._said = self._said, []
        return said

    def _branch(self, dbt_node: Any, variant: dict[str, Any]) -> list[str]:
        """The SQL for one answer of `is_incremental()`, if its Jinja gets that far."""
        with contextlib.suppress(Exception):
            return [self._sql(dbt_node, variant) or ""]
        return []

    def _variants(self, dbt_node: Any) -> list[dict[str, Any]]:
        if dbt_node.config.get("materialized") != "incremental":
            return [{}]
        return [{"is_incremental": lambda: False}, {"is_incremental": lambda: True}]

    def _sql(self, dbt_node: Any, variant: dict[str, Any]) -> str | None:
        if str(getattr(dbt_node, "language", "")) != "sql" or str(dbt_node.resource_type) == "seed":
            return None
        if str(dbt_node.resource_type) == "operation":
            return str(get_hook_dict(self._compiled(dbt_node, _NO_RUN).compiled_code).get("sql") or "")
        node, ctes = self._compiled(dbt_node, variant), dict[str, InjectedCTE]()
        self._add_ctes(node, ctes)
        return str(inject_ctes_into_sql(node.compiled_code, list(ctes.values())))

    def _add_ctes(self, node: Any, ctes: dict[str, InjectedCTE]) -> None:
        """dbt's own way would leave the ephemeral models compiled, and the build would then use that SQL."""
        for cte in node.extra_ctes:
            if cte.id not in ctes:
                # Its queries are its own, and judged with it.
                said, fetched = list(self._said), list(self._fetched)
                try:
                    ephemeral = self._compiled(self._session.dbt_node(cte.id), {})
                finally:
                    self._said, self._fetched = said, fetched
                self._add_ctes(ephemeral, ctes)
                name = self._session.adapter.Relation.add_ephemeral_prefix(ephemeral.identifier)
                ctes[cte.id] = InjectedCTE(id=cte.id, sql=f" {name} as (\n{ephemeral.compiled_code}\n)")

    def _compiled(self, dbt_node: Any, variant: dict[str, Any]) -> Any:
        node, compiler = self._copy(dbt_node), Compiler(self._session.config)
        create = compiler._create_node_context
        compiler._create_node_context = lambda *given: self._muted(create(*given))  # type: ignore[method-assign]
        with self.time_limit.limited():
            return compiler._compile_code(node, self._session.manifest, dict(variant))

    def _context(self, dbt_node: Any, sql: str | None, variant: dict[str, Any]) -> dict[str, Any]:
        node = self._copy(dbt_node)
        if sql is not None:
            node.compiled_code = sql
        context = generate_runtime_model_context(node, self._session.config, self._session.manifest)
        context.update(variant)
        return self._muted(context)

    def _copy(self, dbt_node: Any) -> Any:
        node = copy.copy(dbt_node)
        # Rendering changes these in place.
        for name in ("config", "depends_on", "constraints"):
            if hasattr(node, name):
                setattr(node, name, copy.deepcopy(getattr(node, name)))
        if any(column.constraints for column in node.columns.values()):
            node.columns = copy.deepcopy(node.columns)
        if str(node.resource_type) != "seed":
            node.extra_ctes, node.extra_ctes_injected = [], False
        if node.config.get("incremental_strategy") == "microbatch" and getattr(node, "batch", "") is None:
            start = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
            node.batch = BatchContext(f"{start:%Y%m%d}", start, start + timedelta(days=1))
        return node

    def _muted(self, context: dict[str, Any]) -> dict[str, Any]:
        """Returns the context with logs, file writes and commits turned off, so that rendering has no effect."""
        builtins = context["builtins"]
        dbts_var = builtins["var"]

        def var(name: str, *default: Any, **keywords: Any) -> Any:
            value = dbts_var(name, *default, **keywords)
            is_shared = isinstance(value, list | dict) and dbts_var.has_var(name)
            return self._vars.setdefault(name, copy.deepcopy(value)) if is_shared else value

        var.has_var = dbts_var.has_var  # type: ignore[attr-defined]
        muted = dict.fromkeys(("log", "print", "write"), _nothing) | {
            "exceptions": {**builtins["exceptions"], "warn": _nothing},
            "graph": _GraphCopy(
                builtins["graph"], _graph_copies(self._session), partial(setattr, self, "reads_graph", True)
            ),
            "store_result": partial(_store_result, builtins["store_result"], context["_sql_results"]),
            "var": var,
        }
        # A macro of the project may have taken one of these names, and reach dbt's own through `builtins`.
        context.update({name: value for name, value in muted.items() if context[name] is builtins[name]})
        context["builtins"] = builtins | muted
        # dbt's own would take the node's transaction for ended, although nothing was sent.
        context["adapter"].commit = self._note_commit
        return context

    def _note_commit(self) -> None:
        self._said.append("commit")

    def _unbuilt_parent(self, dbt_node: Any) -> str | None:
        """A look-up of a table that is not there gives no columns, and so SQL that will never run."""
        session = self._session
        for parent in filter(
            None, map(session.manifest.nodes.get, () if session.defers else dbt_node.depends_on.nodes)
        ):
            if parent.is_ephemeral_model:
                missing = self._unbuilt_parent(parent)
            else:
                missing = (
                    None if session.adapter.get_relation(parent.database, parent.schema, parent.alias) else parent.name
                )
            if missing:
                return str(missing)
        return None


def _store_result(
    store: Callable[..., str], results: dict[str, Any], name: str, response: Any, agate_table: Any = None
) -> str:
    if not isinstance(agate_table, StrictUndefined | str):
        return store(name, response, agate_table)
    results[name] = AttrDict(response=response, data=agate_table, table=agate_table)
    return ""


def _nothing(*_arguments: Any, **_keywords: Any) -> str:
    return ""


class _GraphCopy(UserDict[str, Any]):
    """Jinja can change `graph`. Each part is copied when it is first read, and all rehearsals share that copy."""

    def __init__(self, graph: dict[str, Any], copies: dict[int, Any], on_read: Callable[[], None]) -> None:
        super().__init__(graph)
        self._shared = {key: id(part) for key, part in graph.items() if key in _DBTS_GRAPH_KEYS}
        self._copies = copies
        self._on_read = on_read
        # What a macro has added may change during the run.
        self.data.update({key: copy.deepcopy(part) for key, part in graph.items() if key not in self._shared})

    def __getitem__(self, key: str) -> Any:
        self._on_read()
        part = super().__getitem__(key)
        if self._shared.get(key) != id(part):
            return part
        if id(part) not in self._copies:
            self._copies[id(part)] = copy.deepcopy(part)
        return self._copies[id(part)]


@cache
def _graph_copies(_session: Session) -> dict[int, Any]:
    return {}


@cache
def _replaces_dbts_macros(session: Session) -> bool:
    """Whether the project has an incremental strategy, or a macro that dbt's own materializations would call."""
    builtin, macros = session.dbts_packages, session.manifest.macros.values()
    searched = {session.config.project_name, *(session.config.get_macro_search_order("dbt") or ())} - builtin
    own = {macro.name.rpartition("__")[2] for macro in macros if macro.package_name in builtin}
    names = (macro.name.rpartition("__")[2] for macro in macros if macro.package_name in searched)
    return any(n.startswith("get_incremental_") or (n in own and not n.startswith(_NO_PART_IN_BUILDING)) for n in names)


def fetched_by(sql: str, result: Any) -> tuple[Fetched, ...]:
    """What a query has handed to Jinja, if it has rows. `result` is what the adapter's `execute` returns."""
    table = result[1] if isinstance(result, tuple) and len(result) == 2 else None
    if not hasattr(table, "column_names") or table is None or not table.rows:
        return ()
    columns = (dict.fromkeys(_text(value) for value in column if value is not None) for column in table.columns)
    return (Fetched(sql.strip(), tuple(table.column_names), tuple(map(tuple, columns))),)


def _text(value: Any) -> str:
    """agate reads a date as its midnight."""
    return str(value.date() if isinstance(value, datetime) and value.time() == time() else value)
