"""Below a model whose lineage is unresolved, nothing counts as clean."""

from gov_assets.checks.exemptions import Exemptions
from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.flow import TagFlow, is_stated
from gov_assets.lineage.result import Known, Lineage
from gov_assets.model.finding import Waived, finding
from gov_assets.model.project import READABLE_KINDS, Node, Project


class BlindSpots:
    def __init__(self, project: Project, facts: Facts, flow: TagFlow) -> None:
        self._project = project
        self._flow = flow
        self._lineage = facts.lineage or Lineage({})
        self._exemptions = Exemptions(project, facts, facts.baseline)
        # For each node that may hold a tagged value anywhere, the model at which the trail was lost.
        self._origins: dict[str, str] = {}
        self._seen = 0

    def catch_up(self) -> None:
        """After the flow has. Nodes are traced upstream first."""
        traced, self._seen = self._lineage.traced[self._seen :], len(self._lineage.traced)
        for node in map(self._project.nodes.__getitem__, traced):
            self._origins.pop(node.id, None)
            if node.kind in READABLE_KINDS and self._flow.why_unresolved(node):
                self._origins[node.id] = node.id
            elif node.kind in READABLE_KINDS and (parents := self.above(node)):
                self._origins[node.id] = self._origins[parents[0]]

    def origin(self, node_id: str) -> str | None:
        return self._origins.get(node_id)

    def above(self, node: Node) -> list[str]:
        """The blind spots from which it takes a value. Counting rows, or filtering by them, takes none."""
        traced = self._lineage.of(node.id)
        blind = [read for read in traced.reads if read in self._origins] if self._origins else []
        if not blind or (is_stated(node) and not traced.problem):
            return []
        if traced.problem or traced.doubts or traced.layout.known is Known.PARTLY or node.kind == "source":
            return blind
        kept = (refs for path, refs in traced.inputs.items() if not self._flow.is_declassified(node.id, path))
        taken = {ref.node for refs in kept for ref in refs}
        return [read for read in blind if read in taken]

    def is_let_through(self, node_id: str) -> bool:
        """Whether its finding holds nothing: it is waived, in the baseline, or no error."""
        node = self._project.nodes[node_id]
        if node.is_foreign:
            return True
        if node.kind == "source":
            return any(map(self.is_let_through, self.above(node)))
        rated = self._exemptions.apply(finding("unresolved-lineage", node_id, "", ""))
        return rated is None or isinstance(rated, Waived) or rated.severity != "error"


def may_hold_tags(project: Project, facts: Facts, node_id: str) -> bool:
    flow = TagFlow(project, facts, facts.lineage or Lineage({}))
    blind = BlindSpots(project, facts, flow)
    blind.catch_up()
    return bool(flow.carried(node_id) or flow.declared(node_id) or blind.origin(node_id))
