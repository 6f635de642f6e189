"""Rolls back, and lists or discards saved increments. It needs dbt's connection, and runs no node and no hook."""

from collections.abc import Iterator

from gov_assets.engine.core.session import Session
from gov_assets.engine.protocol import Answer, Order
from gov_assets.model.errors import GovError
from gov_assets.model.project import Project
from gov_assets.publish.kept import Kept
from gov_assets.publish.names import Names
from gov_assets.publish.replay import list_saved
from gov_assets.publish.rollback import roll_back
from gov_assets.warehouses.kinds import kind_of
from gov_assets.workspace.workspace import Setup

WORK = ("roll_back", "list_saved", "discard_saved")


def answers(session: Session, project: Project, setup: Setup, order: Order) -> Iterator[Answer]:
    """One for each thing that is done, so that the caller can record it at once."""
    kind, target = kind_of(project.adapter), session.target.name
    if not (kind.tests_first and setup.warehouse):
        raise GovError(f"nothing is kept on {kind.title}, where models are built in place.")
    store, kept = setup.warehouse.store(session.connection), Kept(project, Names(kind, session.owner))
    if order.work == "roll_back":
        nodes = [project.nodes[node_id] for node_id in order.nodes]
        for node_id, rollback in roll_back(store, kept, project, setup.config, nodes, order.time):
            yield Answer(target=target, rollbacks={node_id: rollback})
    else:
        saved = list_saved(
            store,
            kept,
            project,
            next(iter(order.nodes), None),
            order.work == "discard_saved",
            lambda key: session.dbt_node(key).config,
        )
        yield Answer(target=target, saved=tuple(saved))
