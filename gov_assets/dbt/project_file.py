"""What only dbt_project.yml knows."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gov_assets.dbt.settings_jinja import render_settings
from gov_assets.model.errors import GovError
from gov_assets.settings.files import load_yaml

PROJECT_FILE = "dbt_project.yml"
SELECTORS_FILE = "selectors.yml"
TOP_FILES = (
    PROJECT_FILE,
    "packages.yml",
    "dependencies.yml",
    SELECTORS_FILE,
    "vars.yml",
    "catalogs.yml",
    ".dbtignore",
    ".env",
)
_ENDINGS = (".sql", ".py", ".yml", ".yaml", ".md", ".csv", ".jinja", ".jinja2", ".j2")
_SECTIONS = ("models", "seeds", "snapshots", "sources")
_CODE_FOLDERS = {
    "model-paths": "models",
    "seed-paths": "seeds",
    "snapshot-paths": "snapshots",
    "macro-paths": "macros",
    "test-paths": "tests",
    "analysis-paths": "analyses",
    "function-paths": "functions",
    "docs-paths": "models",
}


class ProjectFile(NamedTuple):
    name: str
    vars: Mapping[str, Any] = {}
    packages_path: str = "dbt_packages"
    code_paths: tuple[str, ...] = ()
    folder_rules: Mapping[tuple[str, ...], Any] = {}
    flags: Mapping[str, Any] = {}


def read_project_file(root: Path) -> ProjectFile:
    path = root / PROJECT_FILE
    data = load_yaml(path)
    if not isinstance(data, dict) or "name" not in data:
        raise GovError(f"{path}: a dbt project needs a `name`.")

    def setting(key: str, default: Any) -> Any:
        return render_settings(data.get(key) or default, f"{path}: {key}")

    folders = (setting(key, [default]) for key, default in _CODE_FOLDERS.items())
    return ProjectFile(
        name=str(setting("name", "")),
        vars=data["vars"] if isinstance(data.get("vars"), dict) else {},
        packages_path=str(setting("packages-install-path", "dbt_packages")),
        code_paths=tuple(sorted({str(folder) for listed in folders if isinstance(listed, list) for folder in listed})),
        folder_rules=dict(found for key in _SECTIONS for found in _folder_rules(data.get(key), (key,))),
        flags=data["flags"] if isinstance(data.get("flags"), dict) else {},
    )


def _folder_rules(level: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in level.items() if isinstance(level, dict) else ():
        if key == "+meta" and isinstance(value, dict) and "authorize" in value:
            yield keys, value["authorize"]
        elif not str(key).startswith("+"):
            yield from _folder_rules(value, (*keys, str(key)))


def project_files(root: Path) -> Iterator[Path]:
    """Those of the project and of its installed packages."""
    packages = root / read_project_file(root).packages_path
    for package in (root, *sorted(path.parent for path in packages.glob(f"*/{PROJECT_FILE}"))):
        yield from (package / name for name in TOP_FILES if (package / name).is_file())
        for folder in read_project_file(package).code_paths:
            for parent, folders, names in os.walk(package / folder):
                folders.sort()
                yield from (Path(parent, name) for name in sorted(names) if name.lower().endswith(_ENDINGS))
