"""Projects in memory whose rules live in real files, so that an edit can be read back as dbt would."""

import yaml
from msgspec.structs import replace

from gov_assets.adopt.rules.lists import RuleLists
from gov_assets.checks.authorization.access import Authorizer
from gov_assets.checks.authorization.places import nearest_folder
from gov_assets.dbt.project_file import read_project_file
from gov_assets.editing.edits import Edits
from gov_assets.editing.yaml_project import ProjectYaml, find_named
from gov_assets.model.config import Config
from tests.support.factories import model, project

YAML = "models/_models.yml"


def at(path, *reads, **fields):
    """The model in `models/PATH.sql`."""
    parts = path.split("/")
    return model(parts[-1], reads=reads, path=f"models/{path}.sql", fqn=("shop", *parts), **fields)


class Shop:
    def __init__(self, root, *nodes, folders=None, own=None, config=None, **fields):
        self.root, self.nodes, self.fields, self.config = root, list(nodes), fields, config or Config()
        (root / "models").mkdir(exist_ok=True)
        (root / "dbt_project.yml").write_text(yaml.safe_dump({"name": "shop", "models": {"shop": folders or {}}}))
        if own:
            entries = [{"name": name, "config": {"meta": {"authorize": rules}}} for name, rules in own.items()]
            (root / YAML).write_text(yaml.safe_dump({"version": 2, "models": entries}))

    def read(self, path):
        return yaml.safe_load((self.root / path).read_text()) if (self.root / path).exists() else {}

    def project(self, *more):
        bare = project(*self.nodes, *more, root=self.root, folder_rules=read_project_file(self.root).folder_rules)
        entries = {
            path.relative_to(self.root).as_posix(): yaml.safe_load(path.read_text()).get("models")
            for path in self.root.glob("models/**/*.yml")
        }

        def with_rules(node):
            folder = nearest_folder(bare, node.config_keys)
            meta = {"authorize": bare.folder_rules[folder]} if folder else {}
            for path, listed in entries.items():
                if entry := find_named(listed, node.name):
                    return replace(node, yaml_path=path, meta=meta | entry.get("config", {}).get("meta", {}))
            return replace(node, meta=meta | node.meta)

        return project(
            *map(with_rules, bare.nodes.values()), root=self.root, folder_rules=bare.folder_rules, **self.fields
        )

    def edit(self, change):
        lists = RuleLists(ProjectYaml(self.project(), Edits(self.root)))
        result = change(lists)
        edits = lists.files.finish()
        self.diff = edits.diff()
        edits.write()
        return result

    def denied(self, *more):
        """`reader -> node` for every edge that the rules deny, with these further models."""
        current = self.project(*more)
        authorizer = Authorizer(current, self.config)
        edges = ((reader, current.nodes[key]) for reader in current.nodes.values() for key in reader.parents)
        return {f"{reader.name} -> {read.name}" for reader, read in edges if not authorizer.admits(reader, read)}
