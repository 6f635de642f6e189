"""Where the manifests of other dbt projects are: `upstream` in governance.yml, and dbt-loom's own list."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlparse

from gov_assets.model.errors import GovError
from gov_assets.settings.config_file import error_at, find_config
from gov_assets.settings.files import compose_yaml, construct_yaml, load_yaml, read_text

_LOOM_CONFIG = "dbt_loom.config.yml"
_LOOM_VARIABLE = re.compile(r"\$(?:(\w+)|\{([^}]+)\})")
_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*://")


class UpstreamManifest(NamedTuple):
    path: Path
    # The file that names it.
    listed_in: Path


def listed_manifests(config_path: Path, listed: Sequence[str]) -> Iterator[UpstreamManifest]:
    for index, text in enumerate(listed):
        if _URL.match(text) or not text.strip():
            problem = "this must be the path of a manifest.json. Download the manifest first if it is elsewhere."
            raise error_at(config_path, ("upstream", index), problem)
        path = config_path.parent / os.path.expanduser(text)  # noqa: PTH111, since Path's raises for an unknown user
        yield UpstreamManifest(path / "manifest.json" if path.is_dir() else path, config_path)


def loom_config(root: Path, environ: Mapping[str, str] = os.environ) -> Path:
    return root / environ.get("DBT_LOOM_CONFIG", _LOOM_CONFIG)


def loom_manifests(root: Path, environ: Mapping[str, str] = os.environ) -> Iterator[UpstreamManifest]:
    """The entries that are local files, found as dbt-loom finds them when dbt runs in the project's folder."""
    config = loom_config(root, environ)
    if not config.is_file():
        return
    text = _LOOM_VARIABLE.sub(lambda named: environ.get(named[1] or named[2], ""), read_text(config))
    entries = _at(construct_yaml(compose_yaml(text, config), config), "manifests")
    if not isinstance(entries, list):
        raise GovError(f"{config}: dbt-loom's settings need a list of `manifests`.")
    for entry in (entry for entry in entries if _at(entry, "type") == "file"):
        named = _at(entry, "config", "path")
        if not isinstance(named, str):
            raise GovError(f"{config}: a manifest of the type file needs `config: {{path: ...}}`.")
        if named.startswith("file://"):
            named = unquote(urlparse(named).path)
        if not _URL.match(named) and ((root / named).exists() or not entry.get("optional")):
            yield UpstreamManifest(root / named, config)


def mark_keys_of(manifest: Path) -> list[str]:
    """A manifest does not say which `meta` keys are marks. Its project's governance.yml does, if that is at hand."""
    folder = manifest.resolve().parent
    for place in (folder, *([folder.parent] if (folder.parent / "dbt_project.yml").is_file() else [])):
        if place.is_dir() and (config := find_config(place)):
            keys = _at(load_yaml(config), "policy_tags", "from_meta")
            return [key for key in (keys if isinstance(keys, list) else [keys]) if isinstance(key, str)]
    return []


def _at(data: Any, *keys: str) -> Any:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data
