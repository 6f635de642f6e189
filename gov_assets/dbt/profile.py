"""The target of profiles.yml, as dbt's own code resolves it."""

import contextvars
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gov_assets.dbt.project_file import PROJECT_FILE
from gov_assets.model.errors import GovError, suggestion
from gov_assets.model.secrets import scrubbed
from gov_assets.settings.files import load_yaml

PROFILES_FILE = "profiles.yml"
_REQUIRED_VARIABLE = re.compile(r"""\benv_var\s*\(\s*\\?['"](\w+)\\?['"]\s*\)([\s|\w]*)""")


class UnknownTargetError(GovError):
    """The profile has no target of that name."""


@dataclass(frozen=True)
class Target:
    name: str
    adapter: str
    # It holds credentials.
    settings: Mapping[str, Any] = field(repr=False)
    profile: str = ""


def dbt_variable(name: str) -> str | None:
    """The environment variable for one of dbt's options, for the few that are needed before dbt can be asked."""
    return os.environ.get(f"DBT_ENGINE_{name}") or os.environ.get(f"DBT_{name}") or None


def find_profiles_dir(root: Path, given: Path | None) -> Path:
    if chosen := given or dbt_variable("PROFILES_DIR"):
        return Path(chosen).expanduser().resolve()
    candidates = (root, Path.cwd(), Path.home() / ".dbt")
    return next((folder for folder in candidates if (folder / PROFILES_FILE).is_file()), root)


def stand_ins(profiles_dir: Path) -> dict[str, str]:
    """Values for the variables that the outputs require and that are not set, as secrets are not on a fork."""
    path = profiles_dir / PROFILES_FILE
    profiles = load_yaml(path) if path.is_file() else None
    listed = profiles.values() if isinstance(profiles, dict) else ()
    outputs = str([profile.get("outputs") for profile in listed if isinstance(profile, dict)])
    unset = ((name, filters) for name, filters in _REQUIRED_VARIABLE.findall(outputs) if not os.environ.get(name))
    return {name: _stand_in(name, filters) for name, filters in unset}


def _stand_in(name: str, filters: str) -> str:
    if "bool" in filters:
        return "False"
    return "0" if re.search(r"number|int|float", filters) else f"unset_{name.lower()}"


def load_target(root: Path, profiles_dir: Path, arguments: list[str], added: Mapping[str, str] = {}) -> Target:
    """`arguments` and the `added` variables are those that dbt will get. The adapter may be another environment's."""
    path = profiles_dir / PROFILES_FILE
    if not path.is_file():
        raise GovError(f"{path} does not exist. Pass --profiles-dir or set DBT_PROFILES_DIR.")
    # dbt keeps the environment in a context variable, which is not to outlive this.
    return contextvars.copy_context().run(_resolve, root, path, arguments, {**os.environ, **added})


def _resolve(root: Path, path: Path, arguments: list[str], environ: Mapping[str, str]) -> Target:
    import click
    from dbt.cli.main import parse
    from dbt.config.profile import Profile
    from dbt.config.renderer import ProfileRenderer
    from dbt_common.context import set_invocation_context
    from dbt_common.exceptions import DbtBaseException

    set_invocation_context(environ)
    # dbt's own message for broken YAML quotes the lines, which may hold a secret.
    profiles = load_yaml(path)
    try:
        options = parse.make_context("parse", list(arguments)).params
        renderer = ProfileRenderer(options["vars"])
        name = options["profile"] or renderer.render_value(load_yaml(root / PROJECT_FILE).get("profile"))
        if not name:
            raise GovError(f"{root / PROJECT_FILE}: it names no `profile`.")
        profile = profiles.get(name) if isinstance(profiles, dict) else None
        if not isinstance(profile, dict) or not isinstance(profile.get("outputs"), dict):
            raise GovError(f"{path}: there is no profile '{name}' with `outputs`.")
        chosen = options["target"] or renderer.render_value(profile.get("target", "default"))
        if not isinstance(profile["outputs"].get(chosen), dict):
            known = [str(output) for output in profile["outputs"]]
            hint = f"It has {', '.join(known)}.{suggestion(str(chosen), known)}"
            raise UnknownTargetError(f"{path}: the profile '{name}' has no target '{chosen}'. {hint}")
        target, settings = Profile.render_profile(profile, name, chosen, renderer)
    except click.ClickException as error:
        raise GovError(f"dbt refuses its options: {error.format_message()}") from None
    except DbtBaseException as error:
        raise GovError(f"{path}: {' '.join(scrubbed(str(error), profiles).split())}") from None
    return Target(str(target), str(settings.get("type", "")), settings, name)
