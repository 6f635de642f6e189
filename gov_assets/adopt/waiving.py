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

    def is_renewed(old: Waiver) -> bool:
        alike = [new for new in waivers if (old.code, old.node) == (new["code"], new["node"])]
        is_rebounded = old.max_rows and any("max_rows" in new and old.only == tuple(new["only"]) for new in alike)
        return bool(alike and (old.expires < today or is_rebounded))

    settings["waivers"] = [
        *(entry for entry, old in zip(listed, config.waivers, strict=True) if not is_renewed(old)),
        *waivers,
    ]
