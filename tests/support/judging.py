"""All the rules over a project in memory."""

from datetime import date

import msgspec

from gov_assets.checks.catalog import ALL_WORDS
from gov_assets.checks.facts import Facts
from gov_assets.gate.judge import judge
from gov_assets.lineage.trace import trace
from gov_assets.model.config import Config

TODAY = date(2026, 6, 1)
ALLOW = {"authorization": {"default": "allow"}}


def judged(project, config=ALLOW, only=ALL_WORDS, baseline=frozenset(), **facts):
    scope = facts.pop("scope", project.nodes.keys())
    settings = msgspec.convert(config, Config)
    lineage = trace(project, project.nodes.keys(), facts.get("tables", {}), mark_keys=settings.policy_tags.from_meta)
    return judge(project, Facts(scope, settings, TODAY, lineage=lineage, **facts), only=only, baseline=baseline)


def brief(findings):
    """`error contract-drift orders.amount`, sorted."""
    names = ((item, item.node.split(".", 2)[-1] + (f".{item.column}" if item.column else "")) for item in findings)
    return sorted(f"{item.severity} {item.code} {name}" for item, name in names)


def results_of(check, project, facts):
    """One check's findings, and what it has skipped."""
    report = judge(project, facts, only={check.word})
    return [*report.findings, *report.skipped]
