"""Tells whether a node's Jinja acts on a table's name, as in `this.schema` or `{% if model.name == 'orders' %}`.

A staged table has another name, so such Jinja would do something else than under plain dbt. It is rendered with
both names, and with no connection.
"""

import contextlib
import copy
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gov_assets.engine.core.offline import OfflineRehearsal
from gov_assets.engine.core.session import READ_AS, Session
from gov_assets.engine.core.unknown import Choices, UnknownValue
from gov_assets.model.project import UNDECLARED_WORD, Relation
from gov_assets.model.table import LiveColumn
from gov_assets.publish.names import Disguises


class _AnyTable:
    def exists(self, table: Relation) -> bool:
        return True

    def columns(self, table: Relation) -> Sequence[LiveColumn]:
        return [LiveColumn(UNDECLARED_WORD, "")]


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
    # A misspelt test has no macro.
    packages = {macro.package_name for macro in map(session.manifest.macros.get, node.depends_on.macros) if macro}
    # Most tests are dbt's own, which only read the table.
    if getattr(node, "test_metadata", None) and packages <= session.dbts_packages:
        return False
    return _differs(session, lambda rendering, _is_live: rendering.of_sql(node), tables, disguises)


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
        rendering = _Rendering(session, _AnyTable(), UnknownValue(Choices()))
        reading = READ_AS.set({} if is_live else tables)
        try:
            with session.guarded_by(rendering):
                return disguises.removed_from("\n".join(render(rendering, is_live))).lower()
        finally:
            READ_AS.reset(reading)

    live, staged = text(True), text(False)
    if live == staged:
        return False
    # Jinja that reads the clock gives other digits each time.
    return re.sub(r"\d+", "", live) != re.sub(r"\d+", "", staged) or live == text(True)
