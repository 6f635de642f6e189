"""Finds tables that are read without being a source or a model, and generic tests that no macro defines."""

from collections.abc import Iterator
from functools import partial

from gov_assets.checks.authorization.access import Authorizer
from gov_assets.checks.check import Check, Need, NodeJudge, Unknown
from gov_assets.checks.facts import Facts
from gov_assets.lineage.result import Lineage
from gov_assets.model.errors import suggestion
from gov_assets.model.finding import AUTHORIZATION, DBT_TEST, Finding, finding
from gov_assets.model.graph import Graph
from gov_assets.model.project import Node

_CODE = "undeclared-table"
_REMEDY = "declare it as a source, and read it with source()."


def _prepare(graph: Graph, facts: Facts) -> NodeJudge:
    project, lineage = graph.project, facts.lineage or Lineage({})
    excluded_kinds = Authorizer(project, facts.config).excluded_kinds
    hooks = project.of_kind("operation")

    def is_made_by_hook(table: str) -> bool:
        made = (str(written).lower() for hook in hooks for written in lineage.of(hook.id).writes)
        return any(f".{table}".lower().endswith(f".{name}") or name.endswith(f".{table}".lower()) for name in made)

    def judge(node: Node) -> Iterator[Finding | Unknown]:
        if node.lacks_sql:
            yield Unknown("undeclared tables", "no compiled SQL", {_CODE}, is_listed=False)
        # A package's hooks keep its own books, which the project can do nothing about.
        if node.kind in excluded_kinds or (node.kind == "operation" and node.package != project.name):
            return
        for table in lineage.of(node.id).undeclared:
            if not is_made_by_hook(table):
                message = f"{node.label} reads {table}, which is no model, seed, snapshot or source."
                yield finding(_CODE, node.id, message, _REMEDY, severity="warn", related=table)

    return judge


CHECK = Check(
    name=AUTHORIZATION,
    word="authorization",
    codes={_CODE: "SQL reads a table that is no node, no catalog and not of its own making."},
    needs={Need.SQL},
    prepare=_prepare,
)


def _unknown_test(graph: Graph, facts: Facts, node: Node) -> Iterator[Finding]:
    """A run that executes the test fails it with dbt's own message."""
    if node.lacks_macro and node.test and node.id not in facts.selected:
        name, macros = node.test.generic_name or node.name, graph.project.macros.values()
        hint = suggestion(
            name, [macro.name.removeprefix("test_") for macro in macros if macro.name.startswith("test_")]
        )
        message = f"{node.label} uses the test '{name}', which no macro defines.{hint}"
        yield finding("unknown-test", node.id, message, "correct its name, or install the package that has it.")


UNKNOWN_TESTS = Check(
    name=DBT_TEST,
    codes={"unknown-test": "A generic test is misspelt, or its package is not installed."},
    prepare=lambda graph, facts: partial(_unknown_test, graph, facts),
)
