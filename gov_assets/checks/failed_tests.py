"""dbt forgets a failed test when its run ends, so a later run of the child alone would build on bad data."""

from collections.abc import Iterator, Sequence

from gov_assets.checks.check import Check, Need, NodeJudge, Unknown
from gov_assets.checks.facts import Facts
from gov_assets.checks.freshness import how_to_pass
from gov_assets.model.finding import DBT_TEST, Finding, finding
from gov_assets.model.graph import Graph
from gov_assets.model.project import Node, Project
from gov_assets.model.wording import count


def tested_by(test: Node) -> Sequence[str]:
    """The nodes whose descendants are held when the test has failed."""
    return [test.test.attached_to] if test.test and test.test.attached_to else test.parents


def _prepare(graph: Graph, facts: Facts) -> NodeJudge:
    failed: dict[str, list[Node]] = {}
    for test in map(graph.project.nodes.__getitem__, sorted(facts.failed_tests)):
        if test.test and test.test.severity == "error":
            for tested in tested_by(test):
                failed.setdefault(tested, []).append(test)
    builds = bool(facts.unbuilt)

    def judge(node: Node) -> Iterator[Finding | Unknown]:
        if node.id not in facts.tested:
            yield Unknown("tests", "none has passed in this run", set(), withholds_result=True, is_listed=False)
        if node.id in facts.only_tested:
            return
        if node.id in failed:
            yield from (_failed_test(facts, node, test) for test in failed[node.id])
        elif builds and node.is_buildable and (partitions := facts.failed_partitions.get(node.id)):
            message = f"{node.label} was not published for {partitions} in an earlier run, and has not been since."
            yield finding("unpublished-partition", node.id, message, f"materialize {node.label} for {partitions}.")

    return judge


def _failed_test(facts: Facts, node: Node, test: Node) -> Finding:
    where = f" for {facts.failed_partitions[test.id]}" if test.id in facts.failed_partitions else ""
    cure = f"build {node.label}" if node.is_buildable else "run the test again"
    return finding(
        "failed-test",
        node.id,
        f"The test {test.name} on {node.label} failed or never finished{where} in an earlier run, "
        "and has not passed since.",
        f"correct the data and {cure}{where}, or {how_to_pass('failed', test.name)}",
        severity="warn" if test.id in facts.overrides else "error",
        related=test.id,
        column=test.test.column if test.test else None,
    )


def is_cut_off(test: Node, failures: int) -> bool:
    """Whether the test stopped counting at its `limit`, so that any number of rows may fail it."""
    return bool(test.test and test.test.limit and failures >= test.test.limit)


def tolerated(project: Project, test: Node, failures: int) -> Iterator[Finding]:
    """What a waiver with `max_rows` has to match, on any of the nodes that the test is about."""
    for node in map(project.nodes.__getitem__, tested_by(test)):
        message = f"The test {test.name} on {node.label} fails on {count(failures, 'row')}."
        column = test.test.column if test.test else None
        yield finding(
            "failed-test", node.id, message, "correct the data.", severity="warn", related=test.id, column=column
        )


CHECK = Check(
    name=DBT_TEST,
    codes={
        "failed-test": "An ancestor's test failed in an earlier run and has not passed since.",
        "unpublished-partition": "The same partition of an ancestor was not published in an earlier run.",
    },
    needs={Need.RUN},
    prepare=_prepare,
)
