"""Who must approve a change to which file: each protected node's team, and the gate's own."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gov_assets.adopt.owners.file import is_owner
from gov_assets.checks.authorization.access import Authorizer
from gov_assets.dbt.project_file import PROJECT_FILE, read_project_file
from gov_assets.model.alert_config import listed
from gov_assets.model.baseline import BASELINE_NAME
from gov_assets.model.config import Config
from gov_assets.model.errors import GovError, suggestion
from gov_assets.model.project import READABLE_KINDS, Project
from gov_assets.settings.files import load_yaml
from gov_assets.settings.rule_files import find_rules

# In the order in which GitHub looks for one.
CODEOWNERS_PLACES = (".github/CODEOWNERS", "CODEOWNERS", "docs/CODEOWNERS")
_PACKAGE_LISTS = ("packages.yml", "dependencies.yml")
# They are owned whether or not they exist, since adding one is a way round too.
_IN_PROJECT = (PROJECT_FILE, BASELINE_NAME, *_PACKAGE_LISTS, "package-lock.yml", "profiles.yml", ".dbtignore")
_IN_REPOSITORY = (*CODEOWNERS_PLACES, ".github/workflows/", ".github/actions/", ".pre-commit-config.yaml")

Owners = tuple[str, ...]


class Ownership(NamedTuple):
    """Paths are relative to the repository, and a folder's ends in a slash."""

    governance: Owners
    gate_paths: list[str]
    # The files of protected nodes that have a group, with the teams of each group in them.
    teams: dict[str, dict[str, Owners]]
    # The files of other protected nodes. Any owner will do.
    ungrouped: set[str]
    # The files of nodes that need no owner.
    others: set[str]


def ownership(project: Project, config: Config, root: Path, repository: Path, config_path: Path | None) -> Ownership:
    governance = _owners(config.codeowners.governance, "codeowners.governance")
    if not governance:
        raise GovError(
            "governance.yml does not say who owns the gate's own files. Add:\n"
            'codeowners:\n  governance: "@your-org/data-platform"\n  groups: {your_dbt_group: "@your-org/its-team"}'
        )
    by_group = _teams_by_group(project, config)
    authorizer = Authorizer(project, config)
    teams: dict[str, dict[str, Owners]] = defaultdict(dict)
    ungrouped, others = set[str](), set[str]()
    for node in (*project.nodes.values(), *project.disabled.values()):
        if node.package != project.name or node.kind not in READABLE_KINDS:
            continue
        paths = _inside(repository, [root / path for path in (node.path, node.yaml_path) if path])
        is_protected = authorizer.is_protected(node) or node.access == "private"
        if node.group in by_group:
            for path in paths:
                teams[path][node.group] = by_group[node.group]
        elif node.group and is_protected:
            raise GovError(f"governance.yml: codeowners.groups has no team for the dbt group '{node.group}'.")
        else:
            (ungrouped if is_protected else others).update(paths)
    # A file that also describes models stays with their team.
    group_files = set(_inside(repository, [root / group.path for group in project.groups.values() if group.path]))
    gate = [*_gate_paths(root, repository, config_path, config.rules), *sorted(group_files - teams.keys())]
    return Ownership(governance, list(dict.fromkeys(gate)), dict(teams), ungrouped - teams.keys(), others)


def _teams_by_group(project: Project, config: Config) -> dict[str, Owners]:
    teams = {}
    for group, written in config.codeowners.groups.items():
        if group not in project.groups:
            hint = suggestion(group, project.groups)
            raise GovError(f"governance.yml: codeowners.groups names '{group}', which is no dbt group.{hint}")
        if owners := _owners(written, f"codeowners.groups.{group}"):
            teams[group] = owners
    return teams


def _owners(written: str | tuple[str, ...], place: str) -> Owners:
    owners = tuple(dict.fromkeys(word for text in listed(written) for word in text.replace(",", " ").split()))
    for owner in owners:
        if not is_owner(owner):
            raise GovError(f"governance.yml: {place}: {owner!r} is no @user, @org/team or e-mail address.")
    return owners


def _gate_paths(root: Path, repository: Path, config_path: Path | None, rules: Sequence[str]) -> list[str]:
    settings = load_yaml(root / PROJECT_FILE)
    files = [*(root / name for name in (*_IN_PROJECT, "governance.yml")), *filter(None, [config_path])]
    files += filter(None, (find_rules(name, config_path.parent if config_path else root)[0] for name in rules))
    folders = [
        *(settings.get("macro-paths") or ["macros"]),
        # dbt reads macros from here too.
        *(f"{folder}/generic" for folder in settings.get("test-paths") or ["tests"]),
        read_project_file(root).packages_path,
        *_local_packages(root),
    ]
    inside = _inside(repository, [root / str(folder) for folder in folders])
    return [*_inside(repository, files), *(f"{folder}/" for folder in inside if folder != "."), *_IN_REPOSITORY]


def _local_packages(root: Path) -> Iterator[str]:
    for name in _PACKAGE_LISTS:
        data = load_yaml(root / name) if (root / name).is_file() else None
        packages = data.get("packages") if isinstance(data, dict) else None
        for package in packages or ():
            if (
                isinstance(package, dict)
                and "local" in package
                and not root.is_relative_to((root / package["local"]).resolve())
            ):
                yield package["local"]


def _inside(repository: Path, paths: Iterable[Path]) -> list[str]:
    """Each path in the repository, and the file behind it if it is a link."""
    spellings = (spelling for path in paths for spelling in (Path(os.path.normpath(path)), path.resolve()))
    inside = (path.relative_to(repository).as_posix() for path in spellings if path.is_relative_to(repository))
    return list(dict.fromkeys(inside))
