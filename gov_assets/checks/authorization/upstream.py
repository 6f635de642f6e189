"""Finds a manifest under `upstream` whose rules and tags apply to nothing, as when it was written for a dev target."""

from collections.abc import Iterator
from functools import partial

from gov_assets.checks.check import Check
from gov_assets.checks.facts import Facts
from gov_assets.model.finding import AUTHORIZATION, Finding, finding
from gov_assets.model.graph import Graph
from gov_assets.model.project import Node
from gov_assets.model.wording import few

_CODE = "unmatched-upstream"


def _remedy(name: str) -> str:
    return f"list a manifest of {name} that was written for the target that your sources read."


def _of_source(graph: Graph, source: Node) -> Iterator[Finding]:
    for other in graph.project.unmatched_upstream:
        if table := other.namesakes.get(source.id):
            message = (
                f"{source.label} is {source.relation}, and the manifest of {other.name} has that table as {table}. "
                f"It matches none of your sources, so the rules and tags of {other.name} apply to nothing."
            )
            yield finding(_CODE, source.id, message, _remedy(other.name), related=other.name)


def _of_project(graph: Graph, _facts: Facts) -> Iterator[Finding]:
    project = graph.project
    for other in project.unmatched_upstream:
        if not other.namesakes:
            ours = sorted({".".join(filter(None, source.relation[:2])) for source in project.of_kind("source")})
            message = (
                f"The manifest of {other.name} matches none of your sources. Its tables are in "
                f"{few(other.schemas) or 'no schema'}, and your sources are in {few(ours) or 'none'}."
            )
            remedy = f"{_remedy(other.name).removesuffix('.')}, or take it off the list."
            yield finding(_CODE, project.name, message, remedy, severity="warn", related=other.name)


CHECK = Check(
    name=AUTHORIZATION,
    word="authorization",
    other_word="policy_tags",
    codes={_CODE: "The manifest of another project matches none of the sources, so its rules and tags are off."},
    prepare=lambda graph, _facts: partial(_of_source, graph),
    of_project=_of_project,
)
