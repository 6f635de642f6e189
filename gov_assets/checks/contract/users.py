"""Who still uses what a model loses, in the project as it is now."""

import re

from gov_assets.checks.facts import Facts
from gov_assets.model.graph import Graph
from gov_assets.model.project import Node, Project, reachable

_USERS = ("model", "snapshot", "exposure")
_STAR = re.compile(r"(?i)(?:select|distinct|from\b[^;]*\bselect|[,.])\s*\*|\bstar\s*\(")
# A quoted text is matched too, so that no comment starts inside it.
_COMMENT = re.compile(r"""('[^'\n]*'|"[^"\n]*")|--.*|/\*(?s:.*?)\*/|\{#(?s:.*?)#\}""")
_COMPUTED = re.compile(r"\{\{(?!-?\s*(?:ref|source|config|this)\b)")


def users_of(model: Node, column: str | None, graph: Graph, facts: Facts) -> list[Node]:
    """In doubt, a reader counts."""
    nodes, name = graph.project.nodes, column and column.rpartition(".")[2]
    # `null as email` makes a column of that name, and uses none.
    mention = re.compile(rf"""(?i)(\bas\s+["`]?)?\b{re.escape(name or "")}\b""")

    def uses(reader: Node, parent: str) -> bool:
        if not name or reader.kind == "exposure" or reader.language != "sql":
            return True
        code = _code(reader)
        if any(not found[1] for found in mention.finditer(code)) or (reader.lacks_sql and _COMPUTED.search(code)):
            return True
        if reader.columns and reader.contracted and not any(mention.fullmatch(entry.name) for entry in reader.columns):
            return False
        return bool(_STAR.search(code)) and not _narrows(reader, parent, facts)

    def users(node_id: str) -> list[str]:
        readers = map(nodes.__getitem__, graph.readers(node_id))
        # A source on the model's table only passes it on.
        return [r.id for r in readers if r.kind == "source" or (r.kind in _USERS and uses(r, node_id))]

    return [nodes[key] for key in reachable([model.id], users) - {model.id} if nodes[key].kind in _USERS]


def users_of_removed(model: Node, project: Project) -> list[Node]:
    """dbt refuses a `ref()` of it, so they name its table, or read a source on it."""
    table = model.relation.table
    named = re.compile(rf"""(?i)\b{re.escape(model.schema)}["`]?\.["`]?{re.escape(table)}\b""")
    sources = {source.id for source in project.of_kind("source") if named.fullmatch(f"{source.schema}.{source.alias}")}
    return [
        node for node in project.of_kind(*_USERS) if sources.intersection(node.parents) or named.search(_code(node))
    ]


def _code(node: Node) -> str:
    texts = (node.compiled_sql or node.raw_sql, *node.branch_sql, *node.setup_sql, *node.hook_sql, *node.raw_hooks)
    return _COMMENT.sub(lambda found: found[1] or " ", "\n".join((*texts, node.snapshot_key, node.snapshot_time)))


def _narrows(reader: Node, parent: str, facts: Facts) -> bool:
    """Whether the reader's `*` only feeds a later list of named columns, as in an import CTE."""
    if facts.lineage is None or parent not in facts.lineage.reads(reader.id):
        return False
    offered = facts.lineage.inputs(parent).keys()
    passed = {ref.path for ref in facts.lineage.copies(reader.id).values() if ref.node == parent}
    return facts.lineage.has_shape(reader.id) and not passed >= offered
