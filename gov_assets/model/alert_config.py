"""The `alerts` section of governance.yml."""

from gov_assets.model.section import Section


class AlertsConfig(Section, frozen=True):
    default: tuple[str, ...] = ()
