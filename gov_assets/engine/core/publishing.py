"""Decides for one build which models are tested before they go live, and which have to be built in place."""

from collections.abc import Callable, Set
from typing import Any

from gov_assets.checks.publishing import is_tested_first
from gov_assets.engine.core.audit import Audit
from gov_assets.engine.core.publication import Publication, built_in_place
from gov_assets.engine.core.session import Session
from gov_assets.gate.candidates import Candidates
from gov_assets.gate.gate import Gate
from gov_assets.gate.gather import Gatherer
from gov_assets.gate.lifecycle import Phase
from gov_assets.gate.plan import gated_models
from gov_assets.lineage.statements import literal_reads
from gov_assets.model.errors import GovError
from gov_assets.model.project import Node, Relation
from gov_assets.warehouses.kinds import kind_of
from gov_assets.warehouses.transaction import candidate_of

# Each batch keeps a temporary table until the commit, and PostgreSQL's default lock table has room for no more.
MOST_BATCHES = 500


def tests_to_run_first(session: Session, gatherer: Gatherer, selected: Set[str], allowed: Set[str]) -> dict[str, str]:
    """For each selected test that can stop a model from being published, that model."""
    project, config = gatherer.project, gatherer.setup.config
    if not any(is_tested_first(project.nodes[node_id], config, project.adapter) for node_id in selected):
        return {}
    return {
        test_id: model_id
        for test_id, model_id in gated_models(gatherer.graph, lambda node: literal_reads(node, gatherer.index)).items()
        if {test_id, model_id} <= selected
        and test_id not in allowed
        and session.can_fail(test_id)
        and is_tested_first(project.nodes[model_id], config, project.adapter)
    }


class Publishing:
    def __init__(self, session: Session, gate: Gate, gatherer: Gatherer) -> None:
        self._session = session
        self._gate = gate
        self._gatherer = gatherer
        self._kind = kind_of(gate.project.adapter)
        self._candidates = Candidates(gate.project, f"{gate.project.name}/{session.config.credentials.schema}")
        # Why each model has to be built in place against its settings.
        self._obstacles: dict[str, str] = {}

    def _is_tested_first(self, node_id: str) -> bool:
        node = self._gate.project.nodes.get(node_id)
        return node is not None and is_tested_first(node, self._gatherer.setup.config, self._kind.adapter)

    def _needs_candidate(self, node_id: str) -> bool:
        return node_id in self._gate.plan.gating_tests or self._session.is_microbatch(node_id)

    def prepare(self) -> None:
        """After the start hooks: makes the candidate schemas, and clears them of what deleted models have left."""
        gate, session, nodes = self._gate, self._session, self._gate.project.nodes
        if self._kind.transaction is None:
            return
        models = [key for key in sorted(gate.selected) if self._is_tested_first(key) and not gate.is_held(key)]
        custom = (key for key in models if not session.has_dbts_materialization(key))
        self._obstacles = dict.fromkeys(custom, "the project replaces dbt's own materialization")
        try:
            transaction = self._kind.transaction(session.connection())
            # Where a rename blocks nobody, the candidate schema is only made when there are rows to keep.
            users = filter(self._needs_candidate, models) if transaction.renaming_blocks_readers else models
            schemas = {key: self._candidate_schema(nodes[key]) for key in users}
            found = transaction.obstacles(set(schemas.values())) if schemas else {}
            self._obstacles |= {key: found[schema] for key, schema in schemas.items() if schema in found}
            self._candidates.take(transaction.kept_tables())
            if any(nodes[key].is_buildable for key in gate.selected):
                self._candidates.drop_abandoned(
                    transaction, lambda k: k in gate.selected and not self._is_tested_first(k)
                )
            transaction.commit()
        except GovError as error:
            raise GovError(f"the candidate schemas could not be prepared: {session.cause(error)}") from None
        self._gatherer.in_place.update(self._obstacles)

    def _candidate_schema(self, node: Node) -> Relation:
        return candidate_of(self._kind.relation_of(node))._replace(table="")

    def publication_of(self, runner: Any, raise_if_held: Callable[[Phase], None]) -> Publication | None:
        """None for a node that is built in place."""
        node, session = self._gate.project.nodes[runner.node.unique_id], self._session
        if self._kind.transaction is None or not self._is_tested_first(node.id):
            return None
        if session.is_microbatch(node.id) and len(runner.get_batches(runner.node)) > MOST_BATCHES:
            self._obstacles[node.id] = f"it has over {MOST_BATCHES} batches to build, too many for one transaction"
            self._gatherer.in_place.add(node.id)
        if node.id in self._obstacles:
            return None
        transaction = self._kind.transaction(session.connection(node.id))
        audit = Audit(session, self._gate, node, transaction, self._candidates)
        return Publication(session, self._gate, node, transaction, audit, raise_if_held)

    def warn_if_untested(self, node: Node) -> None:
        """Call it when a model is about to be built in place."""
        if node.id in self._obstacles and node.id in self._gate.plan.gating_tests:
            self._gate.add_findings([built_in_place(node, self._obstacles[node.id])])

    def warn_of_unpublished_rows(self, node_ids: Set[str]) -> None:
        """Call it when the nodes have ended, since their builds may make up for the rows."""
        self._gate.add_findings(list(self._candidates.findings(node_ids)))
