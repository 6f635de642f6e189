"""The checks over one set of facts, node by node -> one report."""

import dataclasses
from collections.abc import Iterable, Set
from dataclasses import dataclass, field

from msgspec.structs import replace

from gov_assets.checks.catalog import ALL_WORDS, CODES, chosen
from gov_assets.checks.check import Check, Need, Results, Unknown
from gov_assets.checks.exemptions import Exemptions
from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.concealing import Concealer
from gov_assets.lineage.names import TableIndex
from gov_assets.lineage.result import Lineage
from gov_assets.model.baseline import Baseline
from gov_assets.model.finding import GOVERNANCE, Finding, Identity, Report, Skipped, Waived, Withheld
from gov_assets.model.graph import Graph
from gov_assets.model.project import Project

_POSITIONS = {code: position for position, code in enumerate(CODES)}
_FOREIGN = "no manifest under `upstream` in governance.yml has their rules and tags"


@dataclass
class _Verdict:
    # A finding stays when the node is judged again: what held it must be in the report.
    findings: dict[Identity, Finding] = field(default_factory=dict)
    unknown: list[tuple[Check, Unknown]] = field(default_factory=list)


class Judge:
    """Prepares each check once. A node can be judged again whenever its facts have changed."""

    def __init__(
        self, graph: Graph, facts: Facts, words: Set[str] = ALL_WORDS, baseline: Baseline = frozenset()
    ) -> None:
        self._graph = graph
        self._facts = facts = dataclasses.replace(facts, baseline=baseline)
        checks = chosen(words, facts.config, has_state=facts.state is not None, is_run=facts.freshness is not None)
        self._judges = [(check, check.prepare(graph, facts)) for check in checks]
        self._exemptions = Exemptions(graph.project, facts, baseline)
        self._concealer = Concealer(graph.project, facts)
        self._verdicts: dict[str, _Verdict] = {}
        self._of_project = _Verdict()
        # The nodes that have an error, also where `mode: warn` shows it as a warning.
        self.at_fault: set[str] = set()
        for check in checks:
            self._take(self._of_project, check, check.of_project(graph, facts))

    def judge(self, node_id: str) -> None:
        node, verdict = self._graph.project.nodes[node_id], self._verdicts.setdefault(node_id, _Verdict())
        is_in_scope = node_id in self._facts.scope
        verdict.unknown = []
        for check, judge_node in self._judges:
            if node.is_foreign and Need.COLUMNS in check.needs:
                unknown = Unknown("models of other projects", _FOREIGN, set(check.codes), True, not node.upstream)
                self._take(verdict, check, [unknown])
            elif is_in_scope or Need.READERS in check.needs:
                self._take(verdict, check, judge_node(node))
        for item in self._facts.events:
            if item.node == node_id:
                self._keep(verdict, replace(item, check=CODES[item.code].check))

    def _take(self, verdict: _Verdict, check: Check, results: Results) -> None:
        for item in results:
            if isinstance(item, Unknown):
                verdict.unknown.append((check, item))
            else:
                self._keep(verdict, replace(item, check=check.name))

    def _keep(self, verdict: _Verdict, item: Finding) -> None:
        item = self._concealer.concealed(item)
        earlier = verdict.findings.get(item.identity)
        rated = self._exemptions.apply(item)
        if rated and (earlier is None or (earlier.severity, rated.severity) == ("warn", "error")):
            verdict.findings[item.identity] = rated
            if rated.severity == "error" and not isinstance(rated, Waived):
                self.at_fault.add(item.node)

    def findings(self, node_id: str | None) -> list[Finding]:
        """Those of a node, or those of no node of the project. The waived ones are among them."""
        verdict = self._of_project if node_id is None else self._verdicts.get(node_id)
        return [self._in_mode(item) for item in verdict.findings.values()] if verdict else []

    def withholds_rows(self, test_id: str) -> bool:
        return self._facts.config.mode == "enforce" and any(isinstance(i, Withheld) for i in self.findings(test_id))

    def answered(self, node_id: str) -> set[str]:
        """The checks that have a result for the node. No other may be shown as passed."""
        if node_id not in self._verdicts:
            return set()
        unknown = self._verdicts[node_id].unknown
        judged = (check for check, _ in self._judges if node_id in self._facts.scope or Need.READERS in check.needs)
        withheld = {check.name for check, item in unknown if item.withholds_result}
        # Whether a waiver or a baseline entry is still needed depends on the node's SQL.
        upkeep = () if self._graph.lacks_sql_above(node_id) else (GOVERNANCE,)
        return {*(check.name for check in judged if check.name != GOVERNANCE), *upkeep} - withheld

    def skipped(self, node_ids: Iterable[str]) -> tuple[Skipped, ...]:
        nodes: dict[tuple[Check, str, str], list[str]] = {}
        for node_id, verdict in (*((key, self._verdicts[key]) for key in node_ids), (None, self._of_project)):
            for check, item in verdict.unknown:
                if item.is_listed:
                    nodes.setdefault((check, item.what, item.reason), []).extend(filter(None, [node_id]))
        positions = {check: position for position, (check, _) in enumerate(self._judges)}
        return tuple(
            Skipped(check=check.name, what=what, reason=reason, nodes=tuple(sorted(nodes[check, what, reason])))
            for check, what, reason in sorted(nodes, key=lambda key: (positions[key[0]], key[1].startswith("live")))
        )

    def report(self) -> Report:
        found = [item for node_id in (None, *self._verdicts) for item in self.findings(node_id)]
        found = sorted([*found, *map(self._in_mode, self._exemptions.upkeep(self.was_evaluated))], key=in_order)
        return Report(
            findings=tuple(item for item in found if not isinstance(item, Waived)),
            waived=tuple(item for item in found if isinstance(item, Waived)),
            skipped=self.skipped(self._verdicts),
        )

    def was_evaluated(self, code: str, node_id: str | None) -> bool:
        """The scope, less what a check could not tell."""
        is_own_rule = any(rule.code == code for rule in self._facts.rules)
        owners = [c for c, _ in self._judges if code in c.codes or (is_own_rule and c.word == "rules")]
        if not owners or node_id is None:
            return bool(owners)
        if node_id not in self._facts.scope or node_id not in self._verdicts:
            return False
        return not any(code in item.codes for _, item in (*self._verdicts[node_id].unknown, *self._of_project.unknown))

    def _in_mode(self, item: Finding) -> Finding:
        return replace(item, severity="warn") if self._facts.config.mode == "warn" else item


def judge(project: Project, facts: Facts, *, only: Set[str] = ALL_WORDS, baseline: Baseline = frozenset()) -> Report:
    """Everything at once, where the facts are complete."""
    return having_judged(project, facts, only, baseline).report()


def having_judged(
    project: Project, facts: Facts, only: Set[str] = ALL_WORDS, baseline: Baseline = frozenset()
) -> Judge:
    graph = Graph(project, facts.lineage.twins if facts.lineage else TableIndex(project).twins())
    if facts.lineage:
        add_hidden_reads(graph, facts.lineage, facts.lineage.scope)
    judging = Judge(graph, facts, only, baseline)
    for node_id in sorted({*facts.scope, *facts.readers}):
        judging.judge(node_id)
    return judging


def add_hidden_reads(graph: Graph, lineage: Lineage, node_ids: Iterable[str]) -> None:
    """What a test or a project's hook names makes no edge: neither waits for it, nor is held with it."""
    for node_id in node_ids:
        hidden = lineage.of(node_id).hidden_reads
        if hidden and graph.project.nodes[node_id].kind in ("model", "snapshot", "seed", "function"):
            graph.add_reads(node_id, (read.target for read in hidden))


def in_order(item: Finding) -> tuple[bool, int, Identity]:
    return item.severity != "error", _POSITIONS.get(item.code, len(_POSITIONS)), item.identity
