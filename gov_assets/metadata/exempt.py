"""`severity` and `waivers` of governance.yml, applied to the findings of a metadata command."""

from collections.abc import Sequence

from msgspec.structs import replace

from gov_assets.checks.catalog import CODES
from gov_assets.checks.exemptions import Exemptions
from gov_assets.checks.facts import Facts
from gov_assets.model.config import Config
from gov_assets.model.finding import Finding, Report, Waived
from gov_assets.model.project import Project


def report_of(findings: Sequence[Finding], config: Config, project: Project | None = None) -> Report:
    codes = {item.code for item in findings}
    # Other waivers are `gov check`'s to look after.
    facts = Facts(set(), replace(config, waivers=tuple(waiver for waiver in config.waivers if waiver.code in codes)))
    exemptions = Exemptions(project or Project("", "", {}), facts, frozenset())
    rated = list(filter(None, (exemptions.apply(replace(item, check=CODES[item.code].check)) for item in findings)))
    kept = [item for item in rated if not isinstance(item, Waived)]
    waived = tuple(item for item in rated if isinstance(item, Waived))
    return Report(findings=(*kept, *exemptions.upkeep(lambda *_: False)), waived=waived)
