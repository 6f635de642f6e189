"""`gov waive`: a waiver for exactly the findings that a node has now."""

from collections.abc import Sequence
from datetime import date
from typing import Any

from gov_assets.checks.exemptions import gist
from gov_assets.editing.yaml_project import Entry
from gov_assets.model.config import Config, Waiver
from gov_assets.model.finding import Finding
from gov_assets.model.project import Node, Project


def waiver_for(
    project: Project, node: Node, findings: Sequence[Finding], reason: str, expires: date, max_rows: int | None = None
) -> Entry:
    namesakes = [other for other in project.nodes.values() if node.label in (other.label, other.name)]
    name = node.label if all(other.id == node.id for other in namesakes) else node.id
    only = sorted({gist(item, project) for item in findings})
    bound = {} if max_rows is None else {"max_rows": max_rows}
    return {"code": findings[0].code, "node": name, "only": only, **bound, "reason": reason, "expires": expires}


def add_waivers(settings: Entry, config: Config, waivers: Sequence[Entry], today: date) -> None:
    """Each takes the place of an expired one for the same code and node, and of another bound on the same tests.

    `config` is what `settings` reads as.
    """
    written: Any = settings.get("waivers") or []
    listed = written if isinstance(written, list) else [written]

    def renews(new: Entry, old: Waiver) -> bool:
        is_rebounded = old.max_rows and "max_rows" in new and old.only == tuple(new["only"])
        return (old.code, old.node) == (new["code"], new["node"]) and bool(old.expires < today or is_rebounded)

    # In the old one's place, so that the comments there stay with it.
    entries, left = [], list(waivers)
    for entry, old in zip(listed, config.waivers, strict=True):
        successors = [new for new in waivers if renews(new, old)]
        entries += [new for new in successors if new in left] if successors else [entry]
        left = [new for new in left if new not in successors]
    settings["waivers"] = [*entries, *left]
