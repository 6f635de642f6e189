"""dbt forgets a failed test when its run ends, so a later run of the child alone would build on bad data."""

from collections.abc import Iterator

from gov_assets.checks.facts import Facts
from gov_assets.model.finding import Finding, finding
from gov_assets.model.project import Project


def check(project: Project, facts: Facts) -> Iterator[Finding]:
    for test in map(project.nodes.__getitem__, sorted(facts.failed_tests)):
        if test.test is None or test.test.severity != "error":
            continue
        for tested in [test.test.attached_to] if test.test.attached_to else test.parents:
            if tested in facts.scope:
                label = project.label(tested)
                yield finding(
                    "failed-test",
                    tested,
                    f"The test {test.name} on {label} failed in an earlier run, and has not passed since.",
                    f"fix the data, then run the test again or build {label}.",
                    related=test.id,
                    column=test.test.column,
                )
