"""The `metadata` section of governance.yml."""

from gov_assets.model.section import Section


class MetadataConfig(Section, frozen=True):
    marker: str = "%kw_meta_v1%"
