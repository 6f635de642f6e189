"""What all builds of one run share, and what publishing does before the first and after the last."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

from gov_assets.checks.publishing import versions_to_keep
from gov_assets.gate.gate import Gate
from gov_assets.model.errors import GovError
from gov_assets.model.project import Node, Relation
from gov_assets.publish import saved
from gov_assets.publish.kept import Kept
from gov_assets.publish.names import Names
from gov_assets.publish.outlook import is_worth_staging
from gov_assets.publish.plan import InPlace, Plan
from gov_assets.publish.together import mixed_exposures
from gov_assets.sql.definitions import Define, Definitions
from gov_assets.sql.statement import Name
from gov_assets.warehouses.candidates import CANDIDATE
from gov_assets.warehouses.kinds import kind_of
from gov_assets.warehouses.store import Settings, Store

_PERMISSIONS = "give dbt's account the permissions in docs/publishing.md"


class Run:
    def __init__(self, gate: Gate, owner: str, define: Define | None) -> None:
        self.gate = gate
        self.kind = kind_of(gate.project.adapter)
        self.kept = Kept(gate.project, Names(self.kind, owner))
        self.definitions = Definitions(define, self._holds_own_rows)
        # The models that cannot be staged, whatever their code is.
        self.obstacles: dict[str, InPlace] = {}
        # The candidate schemas that are ready.
        self.schemas: set[Relation] = set()
        self.is_prepared = False

    @cached_property
    def versions(self) -> dict[str, int]:
        return versions_to_keep(self.gate.project)

    @cached_property
    def _tables(self) -> dict[Name, Node]:
        nodes = (node for node in self.gate.project.nodes.values() if node.is_buildable)
        return {tuple(part.lower() for part in self.kind.relation_of(node)[1:]): node for node in nodes}

    def is_in_project(self, name: Name) -> bool:
        return tuple(part.lower() for part in name[-2:]) in self._tables

    def _holds_own_rows(self, name: Name) -> bool:
        """Whether it is certain to have no definition that leads to another table."""
        node = self._tables.get(tuple(part.lower() for part in name[-2:]))
        return node.is_stored if node else len(name) > 1 and name[-2].lower().endswith(CANDIDATE)

    def prepare(self, store: Store, settings: Mapping[str, Settings]) -> Iterator[str]:
        """`settings` has the models that are tested first. Gives what went wrong, none of which stops the run."""
        gate, names, nodes = self.gate, self.kept.names, self.gate.project.nodes
        self.is_prepared = True
        built = {key for key in gate.selected if nodes[key].is_buildable}
        reported = (key for key in gate.scope if nodes[key].materialized == "incremental")
        try:
            self.kept.note_listing(store.listing({names.schema(nodes[key]) for key in {*built, *reported}}))
            if built:
                self.kept.drop_abandoned(store, built - settings.keys())
        except GovError as error:
            yield f"What is kept in the candidate schemas could not be seen to: {error}"
        found: dict[Relation, str | None] = {}
        for node in (nodes[key] for key in settings if self._may_need_schema(nodes[key]) and not gate.is_held(key)):
            schema = names.schema(node)
            if node.id in self.obstacles:
                continue
            if reason := store.obstacle_of(settings[node.id]):
                self.obstacles[node.id] = InPlace(reason, "use a table of the warehouse's own")
                continue
            if schema not in found:
                found[schema] = _prepared(store, schema, names.live(node)._replace(table=""))
            if reason := found[schema]:
                self.obstacles[node.id] = InPlace(reason, _PERMISSIONS)
        self.schemas = {schema for schema, reason in found.items() if not reason}

    def _may_need_schema(self, node: Node) -> bool:
        plan = self.gate.plan
        has_use = node.id in plan.groups or node.id in self.versions or self.kept.saved(node.id) or node.raw_hooks
        return bool(has_use) or is_worth_staging(node, Plan(), plan.gating_tests.get(node.id, ()))

    def close(self, store: Store, settings_of: Callable[[str], Settings]) -> None:
        gate, nodes = self.gate, self.gate.project.nodes
        for node in (nodes[key] for key in sorted(gate.scope) if nodes[key].kind == "model"):
            if self.kept.saved(node.id) or self.kept.left_increments(node.id):
                gate.add_findings(list(saved.findings(store, self.kept, node, store.strategy(settings_of(node.id)))))
        built = {key for key in gate.selected if nodes[key].is_buildable}
        # Rows are counted only once they are live, which includes some batches of a failed microbatch model.
        live = {key for key in built if gate.state.of(key).is_live or key in gate.reporter.row_counts}
        gate.add_findings(list(mixed_exposures(gate.project, live, built - live)))


def _prepared(store: Store, candidates: Relation, live: Relation) -> str | None:
    try:
        return store.prepare(candidates, live)
    except GovError as error:
        return f"the schema {candidates.schema} could not be prepared: {error}"
