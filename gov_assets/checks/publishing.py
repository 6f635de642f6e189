"""Which models are tested before they go live, by the project's settings."""

from gov_assets.model.config import Config
from gov_assets.model.errors import GovError
from gov_assets.model.project import Node, Project
from gov_assets.warehouses.kinds import kind_of

# The gate finds these while it publishes.
CODES = {
    "built-in-place": "A model should have been tested before it went live, and could not be.",
    "unpublished-rows": "The rows of a rejected increment are saved, and are not live.",
    "lost-view": "A view would be, or was, dropped with the table below it.",
}

_VALUES = ("tested", "in_place")
_MATERIALIZATIONS = ("table", "view", "incremental")


def require_known_publish(project: Project) -> None:
    for node in project.of_kind("model"):
        if "publish" in node.meta and str(node.meta["publish"]).lower() not in _VALUES:
            raise GovError(
                f"{node.path}: the meta.publish of {node.label} is '{node.meta['publish']}'. Write tested or in_place."
            )


def is_tested_first(node: Node, config: Config, adapter: str) -> bool:
    kind = kind_of(adapter)
    return (
        node.kind == "model"
        and node.materialized in _MATERIALIZATIONS
        and config.mode == "enforce"
        and str(node.meta.get("publish", config.publish)).lower() == "tested"
        and (kind.transaction is not None or kind.publishes_copies)
    )
