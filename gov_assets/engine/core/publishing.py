"""Decides for one build which models are tested before they go live, and which have to be built in place."""

from collections.abc import Callable, Set
from typing import Any

from gov_assets.checks.contract import drift
from gov_assets.checks.publishing import is_tested_first
from gov_assets.engine.core.copy_audit import drop_leftovers
from gov_assets.engine.core.in_transaction import TransactionPublication
from gov_assets.engine.core.on_copy import CopyPublication
from gov_assets.engine.core.publication import Publication, built_in_place
from gov_assets.engine.core.session import Session
from gov_assets.gate.candidates import Candidates
from gov_assets.gate.gate import Gate
from gov_assets.gate.gather import Gatherer
from gov_assets.gate.lifecycle import Phase
from gov_assets.gate.plan import gated_models
from gov_assets.gate.turns import Turn
from gov_assets.lineage.statements import literal_reads
from gov_assets.model.errors import GovError
from gov_assets.model.project import Node, Relation
from gov_assets.model.tags import declared_tags
from gov_assets.warehouses.candidates import CandidateSchemas, KeptTable, kept_among
from gov_assets.warehouses.copies import TURN, Copies
from gov_assets.warehouses.kinds import kind_of
from gov_assets.warehouses.transaction import Transaction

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
        warehouse = gatherer.setup.warehouse
        self._copies = warehouse.copies() if warehouse else None
        self._on_copies: Set[str] = frozenset()

    def _is_tested_first(self, node_id: str) -> bool:
        node = self._gate.project.nodes.get(node_id)
        return node is not None and is_tested_first(node, self._gatherer.setup.config, self._kind.adapter)

    def _needs_candidate(self, node_id: str) -> bool:
        return node_id in self._gate.plan.gating_tests or self._session.is_microbatch(node_id)

    def _is_worth_a_copy(self, node: Node) -> bool:
        """One statement that nothing can reject goes live in one step anyway."""
        if node.materialized == "view":
            return self._needs_candidate(node.id)
        return bool(self._needs_candidate(node.id) or declared_tags(node) or node.raw_hooks or drift.applies_to(node))

    def prepare(self) -> None:
        """After the start hooks: makes the candidate schemas, and clears them of what deleted models have left."""
        gate, session, nodes = self._gate, self._session, self._gate.project.nodes
        models = [key for key in sorted(gate.selected) if self._is_tested_first(key) and not gate.is_held(key)]
        custom = (key for key in models if not session.has_dbts_materialization(key))
        self._obstacles = dict.fromkeys(custom, "the project replaces dbt's own materialization")
        try:
            if self._kind.transaction:
                self._prepare_transactions(self._kind.transaction(session.connection()), models)
            elif self._copies:
                self._prepare_copies(self._copies, [nodes[key] for key in models if key not in self._obstacles])
        except GovError as error:
            raise GovError(f"the candidate schemas could not be prepared: {session.cause(error)}") from None
        self._gatherer.in_place.update(self._obstacles)

    def _prepare_transactions(self, transaction: Transaction, models: list[str]) -> None:
        # Where a rename blocks nobody, the candidate schema is only made when there are rows to keep.
        users = filter(self._needs_candidate, models) if transaction.renaming_blocks_readers else models
        schemas = {key: self._candidate_schema(self._gate.project.nodes[key]) for key in users}
        found = transaction.obstacles(set(schemas.values())) if schemas else {}
        self._obstacles |= {key: found[schema] for key, schema in schemas.items() if schema in found}
        self._drop_abandoned(transaction, transaction.kept_tables())
        transaction.commit()

    def _prepare_copies(self, copies: Copies, models: list[Node]) -> None:
        project, relation_of = self._gate.project, self._kind.relation_of
        users = [node for node in models if node.materialized == "incremental" or self._is_worth_a_copy(node)]
        places = {self._candidate_schema(node): relation_of(node)._replace(table="") for node in users}
        found = {schema: copies.prepare(schema, live) for schema, live in places.items()}
        for node in users:
            read = (project.nodes[key] for key in project.inlined_parents(node.id))
            sources = [relation_of(source) for source in read if source.kind == "source"]
            obstacle = "it is a Python model" if node.language == "python" else found[self._candidate_schema(node)]
            if obstacle := obstacle or copies.obstacle_of(self._session.dbt_node(node.id).config, sources):
                self._obstacles[node.id] = obstacle
        self._on_copies = {node.id for node in users}
        listed = [entry for schema, obstacle in found.items() if not obstacle for entry in copies.listing(schema)]
        self._drop_abandoned(copies, kept_among([(*entry.relation, entry.is_view, entry.comment) for entry in listed]))
        known = {self._candidates.place_of(relation_of(node)) for node in project.of_kind("model")}
        for table in (entry.relation for entry in listed if entry.relation.table.endswith(TURN)):
            candidate = table._replace(table=table.table.removesuffix(TURN))
            turn = Turn(copies, candidate, self._candidates.owner)
            if candidate not in known and turn.try_to_take(only_own=True):
                drop_leftovers(copies, candidate, listed if turn.follows_killed_run else [])
                turn.give_back(None)

    def _drop_abandoned(self, schemas: CandidateSchemas, kept: list[KeptTable]) -> None:
        selected = self._gate.selected
        self._candidates.take(kept)
        if any(self._gate.project.nodes[key].is_buildable for key in selected):
            self._candidates.drop_abandoned(schemas, lambda key: key in selected and not self._is_tested_first(key))

    def _candidate_schema(self, node: Node) -> Relation:
        return self._candidates.place_of(self._kind.relation_of(node))._replace(table="")

    def publication_of(self, runner: Any, raise_if_held: Callable[[Phase], None]) -> Publication | None:
        """None for a node that is built in place."""
        gate, session, node = self._gate, self._session, self._gate.project.nodes[runner.node.unique_id]
        if not self._is_tested_first(node.id) or node.id in self._obstacles:
            return None
        if self._copies and node.id in self._on_copies:
            is_worth_it = self._is_worth_a_copy(node)
            return CopyPublication(session, gate, node, self._copies, self._candidates, raise_if_held, is_worth_it)
        if self._kind.transaction is None:
            return None
        if session.is_microbatch(node.id) and len(runner.get_batches(runner.node)) > MOST_BATCHES:
            self._obstacles[node.id] = f"it has over {MOST_BATCHES} batches to build, too many for one transaction"
            self._gatherer.in_place.add(node.id)
            return None
        transaction = self._kind.transaction(session.connection(node.id))
        return TransactionPublication(session, gate, node, transaction, self._candidates, raise_if_held)

    def warn_if_untested(self, node: Node) -> None:
        """Call it when a model is about to be built in place."""
        if node.id in self._obstacles and node.id in self._gate.plan.gating_tests:
            self._gate.add_findings([built_in_place(node, self._obstacles[node.id])])

    def warn_of_unpublished_rows(self, node_ids: Set[str]) -> None:
        """Call it when the nodes have ended, since their builds may make up for the rows."""
        self._gate.add_findings(list(self._candidates.findings(node_ids)))
