"""How each model is published, by the project's settings."""

import re
from collections.abc import Iterator

from gov_assets.model.config import Config
from gov_assets.model.errors import GovError
from gov_assets.model.finding import Finding, finding
from gov_assets.model.project import Node, Project, reachable
from gov_assets.model.wording import count
from gov_assets.warehouses.kinds import kind_of

# The gate finds these while it publishes.
CODES = {
    "built-in-place": "A model should have been tested before it went live, and could not be.",
    "unpublished-rows": "The rows of an increment are saved, and are not live.",
    "lost-view": "A view would be, or was, dropped with the table below it.",
    "row-loss": "A new table has far fewer rows than the one that it replaces.",
    "mixed-exposure": "An exposure reads some tables that this run published, and some that it did not.",
}

_MATERIALIZATIONS = ("table", "view", "incremental", "seed")
_PERCENTAGE = re.compile(r"(\d+(?:\.\d+)?) ?%")
# Without `max_row_loss`, a table of at least this many rows is warned of when it loses over half of them.
_ROWS_WORTH_A_WARNING = 1000


def require_known_publish(project: Project) -> None:
    for node in project.of_kind("model", "seed", "exposure"):
        for key, advice in _bad_settings(node):
            place = node.yaml_path or node.path
            raise GovError(f"{place}: the meta.{key} of {node.label} is '{node.meta[key]}'. {advice}")


def _bad_settings(node: Node) -> Iterator[tuple[str, str]]:
    values: tuple[str, ...]
    if node.kind == "exposure":
        values, advice = ("together",), "On an exposure, write together."
    elif node.materialized == "view":
        values, advice = ("tested", "in_place", "together"), "Write tested, in_place or together."
    else:
        values, advice = ("tested", "in_place"), "Write tested or in_place. `together` is for an exposure or a view."
    if "publish" in node.meta and _publish(node) not in values:
        yield "publish", advice
    if node.meta.get("max_row_loss") is not None and max_row_loss(node) is None:
        yield "max_row_loss", "Write a share between 0% and 100%, such as 20%."
    if node.meta.get("keep_versions") is not None and not re.fullmatch(r"[0-9]+", str(node.meta["keep_versions"])):
        yield "keep_versions", "Write a whole number, such as 0 or 3."


def _publish(node: Node) -> str:
    return str(node.meta.get("publish", "")).strip().lower()


def is_tested_first(node: Node, config: Config, adapter: str) -> bool:
    return (
        node.kind in ("model", "seed")
        and node.materialized in _MATERIALIZATIONS
        and config.mode == "enforce"
        and (_publish(node) or config.publish) != "in_place"
        and kind_of(adapter).tests_first
    )


def publishes_together(node: Node) -> bool:
    return _publish(node) == "together"


def max_row_loss(node: Node) -> float | None:
    """In percent."""
    written = _PERCENTAGE.fullmatch(str(node.meta.get("max_row_loss")).strip())
    return float(written[1]) if written and float(written[1]) <= 100 else None


def row_loss(node: Node, before: int, after: int, is_live: bool = False) -> Finding | None:
    limit = max_row_loss(node)
    is_too_many = (before - after) * 100 > (50 if limit is None else limit) * before
    if not is_too_many or (limit is None and before < _ROWS_WORTH_A_WARNING):
        return None
    change = f"from {before:,} to {count(after, 'row')}, a loss of {(before - after) / before:.0%}"
    if limit is None:
        remedy = "check its sources. `meta: {max_row_loss: 20%}` on the model would hold such a table."
        return finding("row-loss", node.id, f"{node.label} has fallen {change}.", remedy, severity="warn")
    remedy = f"check its sources. If the loss is right, waive it with `gov waive row-loss {node.label}`."
    message = f"{node.label} {'has fallen' if is_live else 'would fall'} {change}. Its max_row_loss is {limit:g}%."
    return finding("row-loss", node.id, message, remedy)


def tables_shown_by(project: Project, node: Node) -> set[str]:
    """What an exposure or a view reads, and through views and ephemeral models what those read."""
    nodes = project.nodes

    def beneath(node_id: str) -> tuple[str, ...]:
        return nodes[node_id].parents if nodes[node_id].materialized in ("view", "ephemeral") else ()

    return reachable(node.parents, beneath)


def versions_to_keep(project: Project) -> dict[str, int]:
    """For each model and seed that keeps any."""
    shown = {key for exposure in project.of_kind("exposure") for key in tables_shown_by(project, exposure)}

    def wanted(node: Node) -> int:
        if node.meta.get("keep_versions") is not None:
            return int(node.meta["keep_versions"]) if node.is_stored else 0
        return int(node.materialized == "table" and (node.is_public or node.id in shown))

    return {node.id: number for node in project.of_kind("model", "seed") if (number := wanted(node))}
