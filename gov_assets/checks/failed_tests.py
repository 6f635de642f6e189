"""dbt forgets a failed test when its run ends, so a later run of the child alone would build on bad data."""

from collections.abc import Iterator

from gov_assets.checks.check import Check, Need, NodeJudge, Unknown
from gov_assets.checks.facts import Facts
from gov_assets.model.finding import DBT_TEST, Finding, finding
from gov_assets.model.graph import Graph
from gov_assets.model.project import Node


def _prepare(graph: Graph, facts: Facts) -> NodeJudge:
    failed: dict[str, list[Node]] = {}
    for test in map(graph.project.nodes.__getitem__, sorted(facts.failed_tests)):
        if test.test and test.test.severity == "error":
            for tested in [test.test.attached_to] if test.test.attached_to else test.parents:
                failed.setdefault(tested, []).append(test)

    def judge(node: Node) -> Iterator[Finding | Unknown]:
        if node.id not in facts.tested:
            yield Unknown("tests", "none has passed in this run", set(), withholds_result=True, is_listed=False)
        for test in failed.get(node.id, ()):
            yield finding(
                "failed-test",
                node.id,
                f"The test {test.name} on {node.label} failed or never finished in an earlier run, "
                "and has not passed since.",
                f"fix the data, then run the test again or build {node.label}.",
                severity="warn" if test.id in facts.overrides else "error",
                related=test.id,
                column=test.test.column if test.test else None,
            )

    return judge


CHECK = Check(
    name=DBT_TEST,
    codes={"failed-test": "An ancestor's test failed in an earlier run and has not passed since."},
    needs={Need.RUN},
    prepare=_prepare,
)
