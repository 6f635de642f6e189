"""`severity` and `waivers` of governance.yml, applied to the findings of a metadata command."""

from collections.abc import Sequence

from msgspec.structs import replace

from gov_assets.checks import exemptions
from gov_assets.checks.facts import Facts
from gov_assets.model.config import Config
from gov_assets.model.finding import Finding, Report
from gov_assets.model.project import Project


def report_of(findings: Sequence[Finding], config: Config, project: Project | None = None) -> Report:
    codes = {item.code for item in findings}
    # Other waivers are `gov check`'s to look after.
    facts = Facts(set(), replace(config, waivers=tuple(waiver for waiver in config.waivers if waiver.code in codes)))
    kept, waived = exemptions.apply(findings, project or Project("", "", {}), facts, frozenset(), lambda *_: False)
    return Report(findings=tuple(kept), waived=tuple(waived))
