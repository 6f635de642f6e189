"""What `gov adopt` makes of the baseline."""

from dataclasses import replace as replace_fields
from typing import NamedTuple

from msgspec.structs import replace

from gov_assets.checks.facts import Facts
from gov_assets.gate.judge import judge
from gov_assets.model.baseline import Baseline
from gov_assets.model.finding import GOVERNANCE, Finding
from gov_assets.model.project import Project

_FIXED = "fixed-baseline-entry"


class Standing(NamedTuple):
    # Errors that neither a waiver nor the baseline lets through.
    errors: list[Finding]
    fixed: Baseline

    @property
    def new_entries(self) -> Baseline:
        # The baseline cannot excuse its own upkeep, or that of the waivers.
        return frozenset(item.identity for item in self.errors if item.check != GOVERNANCE)


def standing(project: Project, facts: Facts, baseline: Baseline) -> Standing:
    """An entry is fixed only if the gate says so: one that it could not evaluate stays."""
    config = replace(facts.config, mode="enforce", severity={**facts.config.severity, _FIXED: "warn"})
    report = judge(project, replace_fields(facts, config=config), baseline=baseline)
    notices: dict[tuple[str, ...], list[str]] = {}
    for item in report.findings:
        if item.code == _FIXED:
            notices.setdefault(item.identity[1:], []).append(item.message)
    fixed = (entry for entry in baseline if any(entry.code in message for message in notices.get(entry[1:], ())))
    return Standing(report.errors, frozenset(fixed))
