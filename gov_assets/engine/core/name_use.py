"""Tells whether a node's Jinja acts on a table's name, as in `this.schema` or `{% if model.name == 'orders' %}`.

A staged table has another name, so such Jinja would do something else than under plain dbt. It is rendered with
both names, and with no connection.
"""

import contextlib
import copy
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from gov_assets.engine.core.offline import OfflineRehearsal
from gov_assets.engine.core.session import READ_AS, Session
from gov_assets.engine.core.unknown import MOST_RENDERINGS, Choices, UnknownValue
from gov_assets.model.project import Relation
from gov_assets.model.table import LiveColumn
from gov_assets.publish.names import Disguises
from gov_assets.sql.tokens import tokens


class _AnyTable(NamedTuple):
    unknown: UnknownValue

    def exists(self, table: Relation) -> bool:
        return True

    def columns(self, table: Relation) -> Sequence[LiveColumn]:
        return [LiveColumn(self.unknown, self.unknown)]


class _Rendering(OfflineRehearsal):
    """Each method returns all that the Jinja has given or sent, as far as it got."""

    def of_sql(self, dbt_node: Any) -> list[str]:
        for variant in self._variants(dbt_node):
            self._said += self._branch(dbt_node, variant)
        return self._said

    def of_hooks(self, dbt_node: Any, hooks: Sequence[Any]) -> list[str]:
        for variant in self._variants(dbt_node):
            context = self._context(dbt_node, None, variant)
            for hook in hooks:
                with contextlib.suppress(Exception), self.time_limit.limited():
                    self._said.append(str(context["render"](hook.sql)))
        return self._said


def under_name(session: Session, dbt_node: Any, table: Relation) -> Any:
    """A copy of the node whose `this` is that table."""
    node = copy.copy(dbt_node)
    node.schema, node.alias, node.defer_relation = table.schema, table.table, None
    node.relation_name = str(session.relation(table))
    return node


def sql_acts_on_names(session: Session, node_id: str, tables: Mapping[str, Relation], disguises: Disguises) -> bool:
    """Whether its SQL changes in more than their names, when `ref()` of those models gives these tables."""
    node = session.dbt_node(node_id)
    return not _is_dbts_test(session, node) and _differs(
        session, lambda rendering, _is_live: rendering.of_sql(node), tables, disguises
    )


def sent_by_test(session: Session, test_id: str) -> list[str]:
    """What a test may send, with the names that `ref()` gives now. Nothing for dbt's own tests."""
    node = session.dbt_node(test_id)
    return [] if _is_dbts_test(session, node) else _every_way(session, lambda each: each.of_sql(node), READ_AS.get())


def _is_dbts_test(session: Session, node: Any) -> bool:
    """Whether it is a built-in test such as `unique` that the project has not overridden, and so only reads."""
    # A misspelt test depends on a macro that does not exist.
    names = {macro.name for macro in map(session.manifest.macros.get, node.depends_on.macros) if macro}
    return bool(getattr(node, "test_metadata", None)) and _own_macro_names(session).isdisjoint(
        name.rpartition("__")[2] for name in names
    )


def hooks_act_on_names(
    session: Session, dbt_node: Any, hooks: Sequence[Any], table: Relation, disguises: Disguises
) -> bool:
    """The same for these hooks of the node, when `this` is that table and `ref()` gives what it gives now."""
    staged = under_name(session, dbt_node, table)

    def render(rendering: _Rendering, is_live: bool) -> list[str]:
        return rendering.of_hooks(dbt_node if is_live else staged, hooks)

    return _differs(session, render, READ_AS.get(), disguises)


def _differs(
    session: Session,
    render: Callable[[_Rendering, bool], list[str]],
    tables: Mapping[str, Relation],
    disguises: Disguises,
) -> bool:
    def text(is_live: bool) -> str:
        sent = _every_way(session, lambda rendering: render(rendering, is_live), {} if is_live else tables)
        return "\n".join(map(disguises.removed_from, sent)).lower()

    live, staged = text(True), text(False)
    if live == staged or _code(session, live) == _code(session, staged):
        return False
    # Jinja that reads the clock gives other digits each time.
    return re.sub(r"\d+", "", live) != re.sub(r"\d+", "", staged) or live == text(True)


def _code(session: Session, sql: str) -> list[str]:
    """The tokens of the SQL, without its comments."""
    return [token.text for token in tokens(sql, session.target.adapter)]


def _every_way(
    session: Session, render: Callable[[_Rendering], list[str]], tables: Mapping[str, Relation]
) -> list[str]:
    """All SQL that the Jinja could give or send. An `if` on a query's result is rendered as true and as false."""
    choices, sent, reading = Choices(), list[str](), READ_AS.set(tables)
    try:
        for _ in range(MOST_RENDERINGS):
            unknown = UnknownValue(choices)
            with session.guarded_by(rendering := _Rendering(session, _AnyTable(unknown), unknown)):
                sent += render(rendering)
            if not choices.advance():
                break
    finally:
        READ_AS.reset(reading)
    return sent


@cache
def _own_macro_names(session: Session) -> set[str]:
    """Without a prefix such as `default__`, since a project's `default__test_unique` overrides dbt's `test_unique`."""
    return {macro.name.rpartition("__")[2] for macro in session.own_macros()}
