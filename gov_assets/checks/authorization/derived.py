"""Tables that the gate or dbt derives from a node. They have that node's rules, and some may not be read at all."""

import re
from collections.abc import Iterator
from functools import cached_property

from gov_assets.checks.authorization.access import Authorizer
from gov_assets.checks.authorization.denial import Denials
from gov_assets.checks.check import Check, Need
from gov_assets.checks.facts import Facts
from gov_assets.checks.failed_tests import tested_by
from gov_assets.lineage.result import Lineage
from gov_assets.model.config import Config
from gov_assets.model.finding import AUTHORIZATION, Finding, Severity, finding
from gov_assets.model.graph import Graph
from gov_assets.model.project import READABLE_KINDS, Node, Project, Relation
from gov_assets.model.tags import declared_marks, declared_tags
from gov_assets.warehouses.candidates import CANDIDATE, candidate_of

_REMEDY = "read the model with ref(). `gov unpublished` publishes saved rows, and `gov rollback` an earlier version."


class _DerivedReads:
    def __init__(self, graph: Graph, facts: Facts) -> None:
        self._project = graph.project
        self._lineage = facts.lineage or Lineage({})
        self._authorizer = Authorizer(graph.project, facts.config)

    @cached_property
    def _candidate_schemas(self) -> set[str]:
        built = {node.schema for node in self._project.nodes.values() if node.is_buildable or node.is_foreign}
        candidates = {candidate_of(Relation("", schema, "")).schema.lower() for schema in built}
        return candidates - set(map(str.lower, built))

    @cached_property
    def _failure_tables(self) -> dict[tuple[str, ...], Node]:
        """Of every test, since an earlier run may have had --store-failures."""
        return {(test.schema.lower(), test.relation.table.lower()): test for test in self._project.of_kind("test")}

    def __call__(self, node: Node) -> Iterator[Finding]:
        # A test that only counts, like an analysis, keeps nothing of what it reads.
        if node.kind in self._authorizer.excluded_kinds and not (node.test and node.test.stores_failures):
            return
        traced = self._lineage.of(node.id)
        sources = (self._project.nodes[key] for key in (*node.parents, *traced.reads) if key.startswith("source."))
        # `outside_tables` also has what the views and routines outside the project read.
        written = (*traced.undeclared, *map(".".join, traced.outside_tables), *(str(s.relation) for s in sources))
        names = [tuple(re.sub(r'["`]', "", name).lower().split(".")) for name in written]
        for name in dict.fromkeys((*names, *self._on_search_path(node))):
            if len(name) > 1 and name[-2] in self._candidate_schemas:
                table = ".".join(name[-2:])
                message = f"{node.label} reads {table}. The schema {name[-2]} holds rows that are not published."
                yield finding("unpublished-read", node.id, message, _REMEDY, related=table)
            elif (test := self._failure_tables.get(name[-2:])) and test.id != node.id:
                yield from self._failures_of(test, node)

    def _on_search_path(self, node: Node) -> Iterator[tuple[str, ...]]:
        """A name without a schema would then seem to be the model's."""
        for sql in (sql for sql in (*node.setup_sql, *node.hook_sql) if CANDIDATE in sql.lower()):
            # Here, so that a check of authorization alone does not pay for sqlglot.
            from gov_assets.sql.statement import statements

            for each in statements(sql, self._project.adapter):
                if each.verb in ("set", "use") or each.says("set_config"):
                    words = re.findall(r"\w+", each.text.lower())
                    yield from ((word, "*") for word in words if word in self._candidate_schemas)

    def _failures_of(self, test: Node, reader: Node) -> Iterator[Finding]:
        authorizer, denials = self._authorizer, Denials(self._project, self._authorizer)
        for tested in (self._project.nodes[key] for key in tested_by(test) if key != reader.id):
            if tested.kind in READABLE_KINDS and not authorizer.rules_admit(reader, tested):
                message = (
                    f"{reader.label} reads the stored failures of {test.name}, which are rows of {tested.label}. "
                    f"It may not read that. {denials.why(reader, tested)}"
                )
                severity: Severity = "error" if authorizer.enforced else "warn"
                remedy = denials.remedy(reader, tested)
                yield finding("hidden-reference", reader.id, message, remedy, severity=severity, related=tested.id)


def has_guarded_values(project: Project, config: Config, node: Node) -> bool:
    """Whether it declares a tag or a mark, or does not admit every reader."""
    has_tags = declared_tags(node) or declared_marks(node, config.policy_tags.from_meta)
    return bool(has_tags) or Authorizer(project, config).is_protected(node)


CHECK = Check(
    name=AUTHORIZATION,
    word="authorization",
    codes={"unpublished-read": "SQL reads a table in a candidate schema, whose rows are not published."},
    needs={Need.SQL},
    prepare=_DerivedReads,
)
