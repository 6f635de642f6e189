"""Who can read each node, in brief."""

from msgspec import Struct

from gov_assets.checks.access.declared import Declared
from gov_assets.checks.facts import Facts
from gov_assets.model.project import Project
from gov_assets.model.readers import Readers


class People(Struct, frozen=True):
    names: tuple[str, ...]
    # False where the warehouse was not asked, or did not tell. The names are then those of `grants` and `always`.
    is_live: bool


def people_by_node(project: Project, facts: Facts) -> dict[str, People]:
    """For each node of the scope that has a table. Nothing where `access` is off."""
    if facts.config.access is None:
        return {}
    declared, found = Declared(project, facts.config), {}
    for node in map(project.nodes.__getitem__, sorted(facts.scope)):
        live = facts.access.readers.get(node.id)
        if isinstance(live, Readers) and not live.hidden_grants:
            found[node.id] = People(tuple(sorted({name for grant in live.grants for name in grant.readers})), True)
        elif node.has_table:
            names = {grant.grantee for grant in declared.grants(node)} | declared.always
            found[node.id] = People(tuple(sorted(names)), False)
    return found
