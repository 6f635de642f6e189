"""All rules over one set of facts -> one report."""

from collections.abc import Iterable, Iterator, Set
from importlib import import_module

from msgspec.structs import replace

from gov_assets.checks import exemptions
from gov_assets.checks.facts import Facts
from gov_assets.dbt.locate import Locator
from gov_assets.gate.workspace import Workspace
from gov_assets.model.baseline import Baseline
from gov_assets.model.finding import CODES, Finding, Identity, Report, Skipped
from gov_assets.model.project import Project

# The names that `--only` takes, with their modules in `rules` and the codes that those give.
GROUPS: dict[str, dict[str, tuple[str, ...]]] = {
    "authorization": {"authorization.reads": ("unauthorized-reference", "invalid-rule", "hidden-reference")},
    "contract": {"contract.drift": ("contract-drift", "missing-contract"), "contract.breaking": ("breaking-change",)},
    "policy_tags": {
        "policy_tags.parity": ("missing-policy-tag", "unapplied-policy-tag", "policy-tag-drift", "unresolved-lineage")
    },
    "destination": {"authorization.destination": ("wrong-destination",)},
}
ALL_GROUPS = frozenset(GROUPS)
_OF_A_RUN = {"freshness": ("stale-source",), "failed_tests": ("failed-test",)}
_NEED_SQL = {"hidden-reference", "missing-policy-tag", "unresolved-lineage", "contract-drift"}


def judge(
    project: Project,
    facts: Facts,
    *,
    only: Set[str] = ALL_GROUPS,
    baseline: Baseline = frozenset(),
    unjudged: Set[str] = frozenset(),
) -> Report:
    """`unjudged` are nodes whose SQL, or an ancestor's, is yet to come."""
    modules = {name: codes for group in sorted(only) for name, codes in GROUPS[group].items()}
    if only != {"destination"}:
        modules["weakened"] = ("weakened-policy",)
    if facts.freshness is not None:
        modules |= _OF_A_RUN
    findings: dict[Identity, Finding] = {}
    skipped = []
    for item in (*facts.events, *_results(modules, project, facts)):
        if isinstance(item, Skipped):
            skipped.append(item)
        elif item.code != "unresolved-lineage" or item.node not in unjudged:
            earlier = findings.setdefault(item.identity, item)
            if earlier.severity == "warn" and item.severity == "error":
                findings[item.identity] = item
    codes = {code for listed in modules.values() for code in listed}
    kept, waived = exemptions.apply(
        findings.values(), project, facts, baseline, _evaluated(project, facts, codes, skipped)
    )
    return Report(
        findings=tuple(sorted(kept, key=_order)), waived=tuple(sorted(waived, key=_order)), skipped=tuple(skipped)
    )


def located(report: Report, project: Project, workspace: Workspace) -> Report:
    locator = Locator(project, workspace.config_path, workspace.baseline_path)
    return replace(report, findings=locator.locate(report.findings), waived=locator.locate(report.waived))


def _results(modules: Iterable[str], project: Project, facts: Facts) -> Iterator[Finding | Skipped]:
    for name in modules:
        if facts.state or name not in ("contract.breaking", "weakened"):
            # On use, so that `--only` also saves the imports.
            yield from import_module(f"gov_assets.checks.{name}").check(project, facts)


def _evaluated(project: Project, facts: Facts, codes: set[str], skipped: list[Skipped]) -> exemptions.Evaluated:
    without_sql: set[str] | None = None

    def evaluated(code: str, node_id: str | None) -> bool:
        nonlocal without_sql
        if code not in codes or (code in ("breaking-change", "weakened-policy") and facts.state is None):
            return False
        if node_id is None:
            return True
        if node_id not in facts.scope or (
            code in ("contract-drift", "policy-tag-drift") and node_id not in facts.tables
        ):
            return False
        if code == "stale-source":
            return node_id in (facts.freshness or {})
        if code == "wrong-destination":
            return not any(entry.what == "destinations" for entry in skipped)
        if without_sql is None:
            coded = (node for node in project.of_kind("model", "snapshot") if node.language == "sql")
            without_sql = project.with_descendants(
                n.id for n in coded if n.compiled_sql is None and n.id in facts.scope
            )
        return code not in _NEED_SQL or node_id not in without_sql

    return evaluated


def _order(item: Finding) -> tuple[bool, int, Identity]:
    return item.severity != "error", _POSITIONS[item.code], item.identity


_POSITIONS = {code: position for position, code in enumerate(CODES)}
