"""Which model's rows a table in a candidate schema holds."""

import re
from collections.abc import Iterable

from gov_assets.model.project import Project, Relation
from gov_assets.publish.names import working
from gov_assets.warehouses.candidates import candidate_of, with_suffix
from gov_assets.warehouses.kinds import kind_of

_TIMED = re.compile(r"(?i)__(unpublished|version)_\d{8}_\d{6}$")
_NOTES = {
    "": "It holds rows of {} that were built and not published, and is kept until the next build.",
    "unpublished": "It is a saved increment of {}, and is kept until its rows are published or discarded.",
    "version": "It is an earlier version of {}, which is kept for a rollback.",
    "working": "A build of {} is working with it, or was killed and has left it.",
}


def kept_tables(tables: Iterable[Relation], project: Project) -> dict[Relation, tuple[str, str]]:
    """For each table that publishing keeps: the model's id, and a sentence on the table."""
    kind, found = kind_of(project.adapter), {}
    by_schema: dict[str, dict[str, str]] = {}
    for node in (node for node in project.nodes.values() if node.is_buildable):
        place = candidate_of(kind.relation_of(node), kind.fold_column_name)
        by_schema.setdefault(place.schema.lower(), {})[place.table] = node.id
    for table in tables:
        timed, is_working = _TIMED.search(table.table), working(table) is not None
        start = table.table.lower().partition("__gov_")[0]
        models = [
            node_id
            for name, node_id in by_schema.get(table.schema.lower(), {}).items()
            if (name.lower().startswith(start) if is_working else _is_named_after(table.table, name, timed))
        ]
        # A build's own table has only the start of its model's name.
        if len(models) == 1:
            note = _NOTES["working" if is_working else timed[1].lower() if timed else ""]
            found[table] = models[0], note.format(project.label(models[0]))
    return found


def _is_named_after(table: str, live: str, timed: re.Match[str] | None) -> bool:
    return table.lower() == (with_suffix(live, timed[0]) if timed else live).lower()
