"""Putting back policy tags that a table has lost."""

from collections.abc import Iterable

from gov_assets.checks.authorization.destination import Destinations
from gov_assets.gate.gather import Gatherer
from gov_assets.model.errors import GovError
from gov_assets.model.finding import finding
from gov_assets.model.project import Node
from gov_assets.model.table import LiveTable
from gov_assets.model.tags import declared_tags, tag_key, tag_label
from gov_assets.warehouses.kinds import kind_of


def repair(gatherer: Gatherer, node_ids: Iterable[str]) -> None:
    """With `policy_tags.repair`, for those of the nodes whose tables have been read."""
    config = gatherer.setup.config.policy_tags
    for node in map(gatherer.project.nodes.__getitem__, sorted(node_ids) if config.repair else ()):
        tags = {path.casefold(): tag for path, tag in declared_tags(node).items()}
        for path in restore_tags(gatherer, node):
            message = (
                f"{node.label}.{path} had lost its tag {tag_label(tags[path.casefold()], config)}, which was put back."
            )
            remedy = "find out what removed it: the column was unprotected until now."
            gatherer.events.append(
                finding("repaired-policy-tag", node.id, message, remedy, severity="warn", column=path)
            )


def restore_tags(gatherer: Gatherer, node: Node) -> tuple[str, ...]:
    """Sets the declared tags that the node's table lacks, and returns those columns."""
    table, warehouse = gatherer.tables.get(node.id), gatherer.warehouse
    if not (
        warehouse
        and kind_of(gatherer.project.adapter).has_policy_tags
        and node.is_stored
        and node.materialized != "materialized_view"
        and isinstance(table, LiveTable)
    ):
        return ()
    live = {path.casefold() for path in table.tags or {}}
    lost = {path: tag for path, tag in declared_tags(node).items() if path.casefold() not in live and tag_key(tag)}
    # It is a write, so it stays inside the target's destinations too.
    if not lost or not Destinations(gatherer.graph, gatherer.facts({node.id})).allows(node.database, node.schema):
        return ()
    try:
        restored = warehouse.restore_tags(node, lost)
    except GovError as error:
        # The drift itself is found in the table, which stays as it was read.
        message = f"The tags of {node.label} could not be put back: {error}"
        gatherer.events.append(finding("policy-tag-drift", node.id, message, "check the IAM roles of this target."))
        return ()
    if restored:
        gatherer.take_tables(warehouse.read_tables([node]))
    return restored
