"""governance.yml together with the rules that it names, since only both tell which finding codes there are."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from gov_assets.checks.catalog import CODES
from gov_assets.model.alert_config import RUN_CODES
from gov_assets.model.config import Config
from gov_assets.model.errors import GovError
from gov_assets.model.finding import PROJECT_RULES
from gov_assets.model.rule import Rule
from gov_assets.settings.config_file import load_config, require_known_codes
from gov_assets.settings.upstream import UpstreamManifest, listed_manifests, loom_manifests, mark_keys_of


class Settings(NamedTuple):
    config: Config
    rules: tuple[Rule, ...] = ()
    upstream: tuple[UpstreamManifest, ...] = ()

    @property
    def checks_by_code(self) -> dict[str, str]:
        return {code: known.check for code, known in CODES.items()} | {rule.code: PROJECT_RULES for rule in self.rules}


def load_settings(path: Path | None, environ: Mapping[str, str] = os.environ, root: Path | None = None) -> Settings:
    """`root` is the dbt project's folder, where dbt-loom has its settings."""
    settings = Settings(load_config(path, environ))
    if path and settings.config.rules:
        from gov_assets.settings.rule_files import load_rules

        settings = Settings(settings.config, load_rules(path, settings.config.rules, {*CODES, *RUN_CODES}))
    if path:
        require_known_codes(path, settings.config, settings.checks_by_code)
    listed = list(listed_manifests(path, settings.config.upstream)) if path else []
    listed += loom_manifests(root, environ) if root else ()
    return _with_upstream(settings, {item.path.resolve(): item for item in listed}) if listed else settings


def _with_upstream(settings: Settings, manifests: Mapping[Path, UpstreamManifest]) -> Settings:
    """What marks a column in another project has to mark its copies here."""
    tags = settings.config.policy_tags
    keys = dict.fromkeys([*tags.from_meta, *(key for path in manifests for key in mark_keys_of(path))])
    try:
        config = replace(settings.config, policy_tags=replace(tags, from_meta=tuple(keys)))
    except ValueError as error:
        raise GovError(f"in the governance.yml of an upstream project, {error}.") from None
    return Settings(config, settings.rules, tuple(manifests.values()))


def load_for_alerts(path: Path | None) -> Config:
    """A broken rule stops the build, and must not stop the alert that says so."""
    config = load_config(path)
    return config if config.rules else load_settings(path).config
