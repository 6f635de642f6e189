"""Ephemeral models, whose SQL dbt copies into their readers as CTEs."""

from collections.abc import Mapping

from gov_assets.model.project import Node, Project, reachable
from gov_assets.sql.mentions import EPHEMERAL_PREFIX, ephemeral_bodies

# A schema that no warehouse has. Its tables are ephemeral models.
EPHEMERAL_SCHEMA = "gov__ephemeral"


def injected(node: Node, project: Project) -> dict[str, str]:
    """The ephemeral models whose CTEs the node's SQL holds, by the names that dbt's versions give these."""

    def ephemeral_parents(node_id: str) -> list[str]:
        return [parent for parent in project.nodes[node_id].parents if project.nodes[parent].is_ephemeral]

    parents = ephemeral_parents(node.id)
    if not parents:
        return {}
    models = [project.nodes[node_id] for node_id in sorted(reachable(parents, ephemeral_parents))]
    return {model.name.lower(): model.id for model in models} | {model.alias.lower(): model.id for model in models}


def as_reads(sql: str, ephemerals: Mapping[str, str], dialect: str) -> str:
    """The SQL with each ephemeral model's body replaced by a read of that model."""
    bodies = ephemeral_bodies(sql, dialect) if ephemerals else {}
    numbers = {name: number for number, name in enumerate(ephemerals)}
    for name, (start, end) in reversed(bodies.items()):
        if name in numbers:
            sql = f"{sql[:start]}select * from {EPHEMERAL_SCHEMA}.e{numbers[name]}{sql[end:]}"
    return sql


def borrowed_sql(node: Node, project: Project) -> str | None:
    """An ephemeral model's SQL, cut out of a reader's, with its own ephemeral parents put back in."""

    def readers(node_id: str) -> list[str]:
        return project.children[node_id] if project.nodes[node_id].is_ephemeral else []

    for reader_id in sorted(reachable([node.id], readers)):
        reader = project.nodes[reader_id]
        sql, names = reader.compiled_sql or "", injected(reader, project)
        bodies = {name: sql[start:end] for name, (start, end) in ephemeral_bodies(sql, project.adapter).items()}
        own = next((body for name, body in bodies.items() if names.get(name) == node.id), None)
        if own is not None:
            needed = injected(node, project)
            ctes = ", ".join(f"{EPHEMERAL_PREFIX}{name} as ({body})" for name, body in bodies.items() if name in needed)
            return f"with {ctes} select * from ({own}) as borrowed" if ctes else own
    return None
