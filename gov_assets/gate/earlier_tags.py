"""Remembers which tags the columns of incremental models and snapshots have had.

dbt keeps such a column, with its values, after it has left the SQL and the YAML. Then nothing else says what it holds.
Without this file the gate assumes more tags, and never fewer.
"""

import contextlib
from collections.abc import Iterable
from pathlib import Path

import msgspec

from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.blind_spots import BlindSpots
from gov_assets.checks.policy_tags.flow import tag_flow
from gov_assets.model.project import Node, Project
from gov_assets.settings.files import replace_file

FILE_NAME = "column_tags.json"

# By table, and by column in lower case.
EarlierTags = dict[str, dict[str, tuple[str, ...]]]


def recall(folder: Path | None) -> EarlierTags:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((folder / FILE_NAME).read_bytes(), type=EarlierTags) if folder else {}
    return {}


def remember(folder: Path | None, project: Project, facts: Facts, written: Iterable[Node]) -> None:
    """Adds what this run has written. Old rows stay in such a table, so only a full refresh ends a column's tags."""
    nodes = [node for node in written if node.keeps_old_columns]
    if not (folder and nodes and facts.lineage):
        return
    flow, known = tag_flow(project, facts), recall(folder)
    blind = BlindSpots(project, facts, flow)
    blind.catch_up()
    for node in nodes:
        traced, table = facts.lineage.of(node.id), str(node.relation)
        columns = known[table] = {} if node.id in facts.full_refreshes else known.get(table, {})
        for name in () if blind.origin(node.id) else set(traced.layout.names) - set(traced.old_columns):
            carried = (tags for path, tags in flow.carried(node.id).items() if path.partition(".")[0] == name)
            columns[name.lower()] = tuple(sorted(set(columns.get(name.lower(), ())).union(*carried)))
    with contextlib.suppress(OSError):
        replace_file(folder / FILE_NAME, msgspec.json.encode(known))
