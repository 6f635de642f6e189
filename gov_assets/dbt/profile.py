"""The target of profiles.yml that dbt will use."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gov_assets.dbt.project_file import PROJECT_FILE, read_project_file
from gov_assets.dbt.settings_jinja import render_settings
from gov_assets.model.errors import GovError, suggestion
from gov_assets.settings.files import load_yaml

PROFILES_FILE = "profiles.yml"


@dataclass(frozen=True)
class Target:
    name: str
    adapter: str
    # It holds credentials.
    settings: Mapping[str, Any] = field(repr=False)
    profile: str = ""


def find_profiles_dir(root: Path, given: Path | None) -> Path:
    if chosen := given or os.environ.get("DBT_PROFILES_DIR"):
        return Path(chosen).expanduser().resolve()
    candidates = (root, Path.cwd(), Path.home() / ".dbt")
    return next((folder for folder in candidates if (folder / PROFILES_FILE).is_file()), root)


def load_target(root: Path, profiles_dir: Path, name: str | None, variables: Mapping[str, Any]) -> Target:
    path = profiles_dir / PROFILES_FILE
    profile_name = os.environ.get("DBT_PROFILE") or read_project_file(root).profile
    if not profile_name:
        raise GovError(f"{root / PROJECT_FILE}: it names no `profile`.")
    if not path.is_file():
        raise GovError(f"{path} does not exist. Pass --profiles-dir or set DBT_PROFILES_DIR.")
    profiles = load_yaml(path)
    profile = profiles.get(profile_name) if isinstance(profiles, dict) else None
    if not isinstance(profile, dict) or not isinstance(profile.get("outputs"), dict):
        raise GovError(f"{path}: there is no profile '{profile_name}' with `outputs`.")
    outputs = profile["outputs"]
    name = name or str(render_settings(profile.get("target", "default"), f"{path}: target", variables))
    if not isinstance(outputs.get(name), dict):
        known = [str(output) for output in outputs]
        raise GovError(
            f"{path}: the profile '{profile_name}' has no target '{name}'. "
            f"It has {', '.join(known)}.{suggestion(name, known)}"
        )
    settings = render_settings(outputs[name], f"{path}: {name}", variables)
    return Target(name, str(settings.get("type", "")), settings, profile_name)
