"""Has dbt render a node with no warehouse behind it, by following each way that an unknown answer could lead."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn, Protocol

from dbt.adapters.contracts.connection import AdapterResponse
from jinja2 import StrictUndefined

from gov_assets.engine.core.rehearsal import Rehearsal
from gov_assets.engine.core.session import Send, Session
from gov_assets.engine.core.unknown import MOST_RENDERINGS, Choices, UnknownValue
from gov_assets.gate.gather import Gatherer
from gov_assets.model.project import Relation, Rendered
from gov_assets.model.table import LiveColumn


class OfflineTables(Protocol):
    """What the project itself can say of a table."""

    def exists(self, table: Relation) -> bool:
        """False where that is not known."""

    def columns(self, table: Relation) -> Sequence[LiveColumn]:
        """A type is empty where it is not known."""


class Ways(NamedTuple):
    # One for each way through its conditions that ends in SQL, the everyday one first. Else the one that failed.
    renderings: list[Rendered]
    is_exhausted: bool
    reads_graph: bool
    # Its Jinja has asked the warehouse.
    has_guessed: bool


def render_project(session: Session, gatherer: Gatherer) -> dict[str, Rendered]:
    gatherer.read_dropped_tags()
    with session.adapter.connection_named("gov_assets"):
        rendered = gatherer.render(gatherer.project.nodes.keys())
    gatherer.save_cache()
    return rendered


def render_every_way(session: Session, node_id: str, tables: OfflineTables) -> Ways:
    choices, renderings, reads_graph, has_guessed = Choices(), list[Rendered](), False, False
    failure: Rendered | None = None
    for _ in range(MOST_RENDERINGS):
        rehearsal = OfflineRehearsal(session, tables, UnknownValue(choices))
        rendered = rehearsal.everything(session.dbt_node(node_id))
        reads_graph |= rehearsal.reads_graph
        has_guessed |= rehearsal.has_guessed
        if not rendered.error:
            renderings.append(rendered)
        elif rehearsal.time_limit.has_run_out or not (renderings or rehearsal.has_raised):
            return Ways([rendered], True, reads_graph, has_guessed)
        # A way that the author ends with an error builds nothing, and neither does a rare one that fails.
        failure = failure or rendered
        if is_exhausted := not choices.advance():
            break
    return Ways(renderings or [failure or rendered], is_exhausted, reads_graph, has_guessed)


class OfflineRehearsal(Rehearsal):
    def __init__(self, session: Session, tables: OfflineTables, unknown: UnknownValue) -> None:
        super().__init__(session)
        self.has_raised = self.has_guessed = False
        self._tables = tables
        self._answer = unknown

    def statement(self, sql: str, send: Send) -> Any:
        self.has_guessed = True
        self._said.append(sql.strip())
        return AdapterResponse("not sent"), self._answer

    def call(self, method: str, amounts_to: str | None, send: partial[Any]) -> Any:
        self.has_guessed = True
        if look_up := {"get_relation": self._relation, "get_columns_in_relation": self._columns}.get(method):
            with self.time_limit.paused():
                return look_up(*send.args, **send.keywords)  # type: ignore[operator]
        self._said += [amounts_to] if amounts_to else []
        return None if amounts_to or method.startswith(("cache_", "warn_", "expand_")) else self._answer

    def _relation(self, database: Any, schema: Any, identifier: Any) -> Any:
        if not (self._tables.exists(_table(database, schema, identifier)) or self._answer):
            return None
        config = self._session.config
        return self._session.adapter.Relation.create(
            database, schema, identifier, type="table", quote_policy=config.quoting
        )

    def _columns(self, relation: Any) -> list[Any]:
        if relation is None:
            return []
        column = self._session.adapter.Column
        parts = (getattr(relation, part, None) for part in ("database", "schema", "identifier"))
        table = _table(None, None, relation) if isinstance(relation, str) else _table(*parts)
        return [column(told.name, told.type or column.translate_type("TEXT")) for told in self._tables.columns(table)]

    def _context(self, dbt_node: Any, sql: str | None, variant: dict[str, Any]) -> dict[str, Any]:
        context = super()._context(dbt_node, sql, variant)
        if dbt_node.package_name != self._session.config.project_name:
            # Packages such as elementary describe every node in a hook, which would take minutes after each edit.
            context["graph"] = StrictUndefined("a package's hook that walks the graph is only searched")
        return context

    def _muted(self, context: dict[str, Any]) -> dict[str, Any]:
        context = super()._muted(context)
        raise_error = context["builtins"]["exceptions"]["raise_compiler_error"]

        def raise_on_purpose(*arguments: Any, **keywords: Any) -> NoReturn:
            self.has_raised = True
            raise raise_error(*arguments, **keywords)

        context["builtins"]["exceptions"]["raise_compiler_error"] = raise_on_purpose
        return context


def _table(*parts: Any) -> Relation:
    return Relation(*("" if part is None else str(part) for part in parts))
