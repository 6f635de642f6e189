"""governance.yml together with the rules that it names, since only both tell which finding codes there are."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from gov_assets.checks.catalog import CODES
from gov_assets.model.alert_config import RUN_CODES
from gov_assets.model.config import Config
from gov_assets.model.finding import PROJECT_RULES
from gov_assets.model.rule import Rule
from gov_assets.settings.config_file import load_config, require_known_codes


class Settings(NamedTuple):
    config: Config
    rules: tuple[Rule, ...] = ()

    @property
    def checks_by_code(self) -> dict[str, str]:
        return {code: known.check for code, known in CODES.items()} | {rule.code: PROJECT_RULES for rule in self.rules}


def load_settings(path: Path | None, environ: Mapping[str, str] = os.environ) -> Settings:
    settings = Settings(load_config(path, environ))
    if path and settings.config.rules:
        from gov_assets.settings.rule_files import load_rules

        settings = Settings(settings.config, load_rules(path, settings.config.rules, {*CODES, *RUN_CODES}))
    if path:
        require_known_codes(path, settings.config, settings.checks_by_code)
    return settings


def load_for_alerts(path: Path | None) -> Config:
    """A broken rule stops the build, and must not stop the alert that says so."""
    config = load_config(path)
    return config if config.rules else load_settings(path).config
