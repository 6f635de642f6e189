"""What Dagster shows about a table that has just been built, asked through dbt's adapter."""

from collections.abc import Callable, Sequence
from typing import Any

from gov_assets.dbt.inside.session import Session


class _Unjudged:
    def statement(self, sql: str, send: Callable[[], Any]) -> Any:
        return send()

    def call(self, method: str, amounts_to: str | None, send: Callable[[], Any]) -> Any:
        return send()


def table_facts(session: Session, node_id: str, wanted: Sequence[str]) -> dict[str, Any]:
    """By the fields of `Ran`. Trouble is logged, and does not fail the node."""
    adapter, node = session.adapter, session.manifest.nodes.get(node_id)
    if node is None or not node.is_refable or node.is_ephemeral:
        return {}
    facts: dict[str, Any] = {}

    def look_up(relation: Any) -> None:
        with session.guarded_by(_Unjudged()):
            if "column_metadata" in wanted:
                facts["columns"] = [(c.name, c.data_type) for c in adapter.get_columns_in_relation(relation)]
            # Counting a view would run its query.
            if "row_count" in wanted and node.get_materialization() != "view":
                facts["row_count"] = int(adapter.execute(f"select count(*) from {relation}", fetch=True)[1][0][0])

    try:
        session.aside(look_up, [adapter.Relation.create_from(session.config, node)])
    except Exception as error:
        session.say(f"The metadata of {node.name} could not be read: {session.scrubbed(str(error))}", "warn")
    return facts
