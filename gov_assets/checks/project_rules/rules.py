"""Runs a team's rules on each node, and makes findings of the audit flags that have a severity."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gov_assets.checks.check import Check, Need, Unknown
from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.flow import TagFlow, lookup
from gov_assets.checks.policy_tags.ranking import by_key
from gov_assets.checks.project_rules.flag_kinds import FLAGS
from gov_assets.lineage.result import Lineage
from gov_assets.model.config import Config
from gov_assets.model.finding import PROJECT_RULES, Finding, finding
from gov_assets.model.graph import Graph
from gov_assets.model.project import READABLE_KINDS, Column, Node
from gov_assets.model.rule import Rule
from gov_assets.model.tags import column_path, listed_tags

if TYPE_CHECKING:
    from gov_assets.checks.project_rules.flags import Flagger
    from gov_assets.checks.project_rules.safeguards import Safeguards

_JUDGED_KINDS = READABLE_KINDS | {"exposure"}
# This flag is about how other models use the node, so it needs their SQL before the node is built.
NEEDS_READERS_SQL = "warn-test-on-key"


def rated_flags(config: Config) -> set[str]:
    return {code for code in FLAGS if config.severity.get(code, "off") != "off"}


class _Rules:
    def __init__(self, graph: Graph, facts: Facts) -> None:
        self._graph = graph
        self._facts = facts
        self._flags = rated_flags(facts.config)
        self._lineage = facts.lineage or Lineage({})
        self._flow = TagFlow(graph.project, facts, self._lineage)

    def __call__(self, node: Node) -> Iterator[Finding | Unknown]:
        if node.kind not in _JUDGED_KINDS:
            return
        self._flow.catch_up()
        for rule in self._facts.rules:
            yield from self._applied(rule, node)
        if self._flags:
            yield from self._flagged(node)

    def _applied(self, rule: Rule, node: Node) -> Iterator[Finding | Unknown]:
        from gov_assets.checks.project_rules.views import view_of

        without_lineage = []

        def tags_of(owner: Node, column: Column) -> tuple[str, ...]:
            if self._graph.lacks_sql_above(owner.id):
                without_lineage.append(owner.id)
            inherited = {path.lower(): tags for path, tags in self._flow.required(owner.id).items()}
            tags = by_key(lookup(inherited, column_path(column)) or ()).get("", ())
            return tuple(dict.fromkeys((*listed_tags(column.policy_tags), *tags)))

        found = _run(rule, node, view_of(node.id, self._graph.project, tags_of))
        if without_lineage:
            reason = "it asks for inherited policy tags, and some SQL is not known"
            yield Unknown(f"the rule {rule.code}", reason, {rule.code}, withholds_result=True)
        # What it made of the node's own tags may change once the run has got to that SQL.
        if found and not (node.id in without_lineage and self._facts.awaits_sql(self._graph, node.id)):
            yield found

    def _flagged(self, node: Node) -> Iterator[Finding]:
        safeguards, flagger = self._auditors
        nodes = self._graph.project.nodes
        tests = (nodes[child] for child in self._graph.project.children[node.id] if nodes[child].test)
        own = [item for owner in (node, *tests) for item in safeguards.of(owner) if item.node == node.id]
        for flag in flagger.of(node, own, holds_tags=bool(self._flow.carried(node.id))):
            if flag.code in self._flags:
                advice = FLAGS[flag.code].help
                message, remedy = f"{node.label}: {flag.message}", advice[0].lower() + advice[1:]
                yield finding(flag.code, node.id, message, remedy, column=flag.column)

    @cached_property
    def _auditors(self) -> "tuple[Safeguards, Flagger]":
        from gov_assets.checks.project_rules.flags import Flagger
        from gov_assets.checks.project_rules.safeguards import Safeguards
        from gov_assets.dbt.layers import Layers

        project, config = self._graph.project, self._facts.config
        layers = Layers(project, project.root or Path(os.devnull))
        return Safeguards(project, config, os.environ), Flagger(project, config, self._lineage, layers)


def _run(rule: Rule, node: Node, view: object) -> Finding | None:
    """One finding for a node, however many messages: a waiver and the baseline name a code and a node."""
    try:
        # A `print` must not end up in a command's JSON.
        with redirect_stdout(sys.stderr):
            given = rule.function(view)
            messages = [given] if isinstance(given, str) else [] if given is None else list(given)
        if wrong := [type(message).__name__ for message in messages if not isinstance(message, str)]:
            raise TypeError(f"a rule yields text, and this one gave {wrong[0]}")
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == rule.path]
        line = lines[-1] if lines else rule.line
        place = f"{Path(rule.path).name}:{line}"
        message = f"The rule {rule.code} ({place}) could not judge {node.label}: {type(error).__name__}: {error}"
        invalid = finding("invalid-rule", node.id, message, "correct the rule.", related=rule.code)
        return replace(invalid, path=rule.path, line=line)
    text = "\n".join(dict.fromkeys(messages))
    return finding(rule.code, node.id, text, rule.description, severity=rule.severity) if messages else None


CHECK = Check(
    name=PROJECT_RULES,
    word="rules",
    description="It keeps the project's own rules.",
    codes={code: f"{kind.title}." for code, kind in FLAGS.items()},
    needs={Need.SQL, Need.COLUMNS},
    is_used=lambda config: bool(config.rules or rated_flags(config)),
    declared_on=lambda graph, _config: (node.id for node in graph.project.nodes.values() if node.is_buildable),
    prepare=_Rules,
)
