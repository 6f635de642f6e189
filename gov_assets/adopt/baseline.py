"""What `gov adopt` makes of the baseline."""

from collections.abc import Set
from dataclasses import replace as replace_fields
from typing import NamedTuple

from msgspec.structs import replace

from gov_assets.adopt.new_rules import Adopted
from gov_assets.adopt.rules.lists import RuleLists, written_rules
from gov_assets.checks.authorization.access import Authorizer
from gov_assets.checks.authorization.unused import UnusedRules
from gov_assets.checks.catalog import ALL_WORDS
from gov_assets.checks.facts import Facts
from gov_assets.editing.yaml_project import NotEditable
from gov_assets.gate.judge import judge
from gov_assets.model.baseline import Baseline
from gov_assets.model.config import Config
from gov_assets.model.finding import GOVERNANCE, Finding
from gov_assets.model.project import Project
from gov_assets.model.wording import count

_FIXED = "fixed-baseline-entry"
_UNRESOLVED = "unresolved-lineage"
_DENIED = ("unauthorized-reference", "hidden-reference")


class BaselineStanding(NamedTuple):
    # Errors that neither a waiver nor the baseline lets through.
    errors: list[Finding]
    fixed: Baseline

    @property
    def new_entries(self) -> Baseline:
        # The baseline cannot excuse its own upkeep, or that of the waivers.
        return frozenset(item.identity for item in self.errors if item.check != GOVERNANCE)

    def caused_by(self, rare_edges: Baseline, project: Project) -> Baseline:
        """The errors that these edges give, and the edges of disabled nodes, which give theirs on another target."""
        edges = {(entry.node, entry.related) for entry in rare_edges}
        here = {entry for entry in self.new_entries if entry.code in _DENIED and (entry.node, entry.related) in edges}
        return frozenset(here | {e for e in rare_edges if not {e.node, e.related}.isdisjoint(project.disabled)})


def standing(
    project: Project, facts: Facts, baseline: Baseline, is_growing: bool = False, only: Set[str] = ALL_WORDS
) -> BaselineStanding:
    """With `is_growing`, also the errors that only appear once these are in the baseline."""
    now = _standing(project, facts, baseline, only)
    errors = newest = now.errors
    # The readers of a model with unresolved lineage are unresolved too, as soon as it is let through.
    while is_growing and any(item.code == _UNRESOLVED for item in newest):
        known = baseline | {item.identity for item in errors}
        newest = [item for item in _standing(project, facts, known, only).errors if item.identity not in known]
        errors = [*errors, *newest]
    return BaselineStanding(errors, now.fixed)


def _standing(project: Project, facts: Facts, baseline: Baseline, only: Set[str]) -> BaselineStanding:
    """An entry is fixed only if the gate says so: one that it could not evaluate stays."""
    config = replace(facts.config, mode="enforce", severity={**facts.config.severity, _FIXED: "warn"})
    report = judge(project, replace_fields(facts, config=config), only=only, baseline=baseline)
    notices: dict[tuple[str, ...], list[str]] = {}
    for item in report.findings:
        if item.code == _FIXED:
            notices.setdefault(item.identity[1:], []).append(item.message)
    fixed = (entry for entry in baseline if any(entry.code in message for message in notices.get(entry[1:], ())))
    return BaselineStanding(report.errors, frozenset(fixed))


def prune_rules(lists: RuleLists, config: Config, scope: Set[str]) -> Adopted:
    """An emptied list stays, since without it the folder's list or the default would admit somebody."""
    project = lists.project
    unused = UnusedRules(project, Authorizer(project, config))
    seen: set[int] = set()
    removed, refused = 0, []
    for nodes in unused.places:
        dead = {rule.number for rule in unused.of(nodes) if not unused.may_admit_elsewhere(rule)}
        for node in (node for node in nodes if dead and node.id in scope):
            try:
                rules = written_rules(lists.deciding(node), node.label)
            except NotEditable as error:
                refused.append(str(error))
                continue
            if id(rules) not in seen and len(rules) == len(node.meta["authorize"]):
                seen.add(id(rules))
                rules[:] = [rule for number, rule in enumerate(rules, 1) if number not in dead]
                removed += len(dead)
    return Adopted(project, [f"{count(removed, 'unused rule')} to remove."] if removed else [], refused)
