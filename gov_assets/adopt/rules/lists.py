"""The lists of `meta.authorize` as the project's files spell them, to change in place."""

from collections.abc import Iterator
from typing import Any

from gov_assets.checks.authorization.places import Keys, nearest_folder
from gov_assets.dbt.layers import config_arguments
from gov_assets.dbt.project_file import PROJECT_FILE
from gov_assets.editing.yaml_project import Entry, NotEditable, ProjectYaml, child_mapping, meta_of
from gov_assets.model.project import Node

KEY = "authorize"


class RuleLists:
    """Finds the `meta` mapping in which a list stands, or is to stand."""

    def __init__(self, files: ProjectYaml) -> None:
        self.files = files
        self.project = files.project

    def at_folder(self, keys: Keys) -> Entry:
        return child_mapping(self._level(keys), "+meta")

    def rename_folder(self, keys: Keys, name: str) -> None:
        level = self._level(keys[:-1])
        level.setdefault(name, level.pop(keys[-1]))

    def _level(self, keys: Keys) -> Entry:
        level = self.files.file(PROJECT_FILE)
        for key in keys:
            # YAML reads a folder such as 2024 as a number.
            level = child_mapping(level, next((own for own in level if str(own) == key), key))
        return level

    def for_node_alone(self, node: Node) -> Entry:
        """A package's node has no entry that the project could edit, and dbt_project.yml overrides what it says."""
        if node.package != self.project.name:
            return self.at_folder(node.config_keys)
        entry = self.files.own_entry(node)
        return child_mapping(entry, "config", "meta") if node.version else meta_of(entry)

    def deciding(self, node: Node) -> Entry:
        """The one that gives this node its list, which other nodes may share."""
        folder = nearest_folder(self.project, node.config_keys)
        if folder and node.package != self.project.name:
            return self.at_folder(folder)
        if is_set_in_code(node):
            raise NotEditable(f"{node.label} sets meta.authorize in config(), in {node.path}")
        found = self.in_yaml(node) or ([self.at_folder(folder)] if folder else [])
        if not found:
            raise NotEditable(f"the meta.authorize of {node.label} is set by a macro or by an installed package")
        return found[0]

    def in_yaml(self, node: Node) -> list[Entry]:
        """Those of the node's own YAML that have a list, the most specific first."""
        if node.package != self.project.name or not (node.yaml_path or node.path.endswith((".yml", ".yaml"))):
            return []
        entries = [self.files.own_entry(node), *([self.files.entry(node)] if node.version else [])]
        if node.source_name:
            sources = self.files.file(node.path)["sources"]
            entries += [s for s in sources if any(table is entries[0] for table in s.get("tables") or ())]
        return [meta for entry in entries for meta in metas_of(entry) if KEY in meta]


def metas_of(entry: Entry) -> Iterator[Entry]:
    for holder in (entry.get("config"), entry):
        if isinstance(holder, dict) and isinstance(holder.get("meta"), dict):
            yield holder["meta"]


def written_rules(meta: Entry, owner: str) -> list[Any]:
    """The list itself. What admits nobody in another spelling becomes an empty one."""
    if meta[KEY] in (None, "", {}):
        meta[KEY] = []
    if not isinstance(meta[KEY], list):
        raise NotEditable(f"the meta.authorize of {owner} is no list; Jinja may compute it")
    rules: list[Any] = meta[KEY]
    return rules


def is_set_in_code(node: Node) -> bool:
    return KEY in node.raw_sql and any(
        key == "meta" and KEY in value for key, value, _ in config_arguments(node.raw_sql)
    )
