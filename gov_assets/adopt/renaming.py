"""`gov adopt --renamed OLD=NEW`: what is said of a node under its old name moves to the new one."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from gov_assets.adopt.rules.lists import KEY, RuleLists, metas_of
from gov_assets.checks.authorization.access import exactly
from gov_assets.checks.authorization.patterns import Pattern
from gov_assets.checks.catalog import CODES
from gov_assets.dbt.project_file import PROJECT_FILE, read_project_file
from gov_assets.editing.yaml_project import Entry, NotEditable, find_named
from gov_assets.editing.yaml_text import literal
from gov_assets.model.baseline import Baseline
from gov_assets.model.errors import GovError, suggestion
from gov_assets.model.finding import AUTHORIZATION, DBT_TEST
from gov_assets.model.project import READABLE_KINDS, TEST_KINDS, Node, Project

# The codes whose findings can name a second node, and no column.
_ABOUT_TWO_NODES = {code for code, known in CODES.items() if known.check in (AUTHORIZATION, DBT_TEST)}
_ABOUT_TWO_NODES |= {"weakened-policy", "lost-view"}


class Renaming:
    def __init__(self, project: Project, old: str, new: str) -> None:
        known = [node for node in (*project.nodes.values(), *project.disabled.values()) if node.kind not in TEST_KINDS]
        named = [node for node in known if new in (node.name, node.label)]
        # All versions of one model, and the project's own before a source or a package's of that name.
        first = min(named, key=lambda n: (n.package != project.name, bool(n.source_name), n.id), default=None)
        if first is None:
            raise GovError(f"no node is named '{new}'.{suggestion(new, [node.label for node in known])}")
        self._project = project
        self._nodes = [node for node in named if _family(node) == _family(first)]
        self._old = old.removeprefix(f"{first.source_name}.") if first.source_name else old
        self._new = first.name
        if any(node.name == self._old and _family(node) == _family(first) for node in known):
            raise GovError(f"{old} still exists, so it has not been renamed.")
        # The new id for each old one.
        self.ids = {self._with_old_name(node.id): node.id for node in self._nodes}
        self._names = {self._with_old_name(node.label): node.label for node in self._nodes} | {self._old: self._new}

    def _with_old_name(self, text: str) -> str:
        return re.sub(rf"(?<![^.]){re.escape(self._new)}(?=(\.v[^.]*)?$)", lambda _: self._old, text, count=1)

    def in_baseline(self, baseline: Baseline) -> Baseline:
        ids = self.ids
        return frozenset(
            e._replace(node=ids.get(e.node, e.node), related=ids.get(e.related, e.related)) for e in baseline
        )

    def in_waivers(self, settings: Entry) -> None:
        waivers = settings.get("waivers")
        for waiver in waivers if isinstance(waivers, list) else filter(None, [waivers]):
            waiver.update({key: self._name_now(waiver[key]) for key in ("node", "related") if waiver.get(key)})
            if isinstance(waiver.get("only"), list):
                # An entry is "column, node", or one of the two. Only the code tells which.
                names_nodes = waiver.get("code") in _ABOUT_TWO_NODES
                parts = (str(gist).rpartition(", ") for gist in waiver["only"])
                waiver["only"] = [
                    head + comma + (self._name_now(last) if head or names_nodes else last)
                    for head, comma, last in parts
                ]

    def _name_now(self, name: Any) -> Any:
        """The new name of the renamed node, or of a test that dbt names after it. Any other name stays."""
        if name in (names := self._names | self.ids):
            return names[name]
        project = self._project
        tests = {
            project.label(key)
            for node in self._nodes
            for key in project.children.get(node.id, ())
            if project.nodes[key].test
        }
        either = f"(?:{re.escape(self._old)}|{re.escape(self._new)})".join(map(re.escape, str(name).split(self._old)))
        found = [label for label in tests if re.fullmatch(either, label)]
        is_gone = found and not any(node.label == name for node in project.nodes.values())
        return found[0] if len(found) == 1 and is_gone else name

    def in_rules(self, lists: RuleLists) -> list[str]:
        """Returns why a rule that names it could not be edited."""
        refused = []
        for node in (*self._project.nodes.values(), *self._project.disabled.values()):
            if node.kind in READABLE_KINDS and exactly(self._old) in str(node.meta.get(KEY)).replace("\\\\", "\\"):
                try:
                    # A version has its model's list too.
                    for meta in (lists.deciding(node), *lists.in_yaml(node)[1:]):
                        self._in_list(meta[KEY])
                except NotEditable as error:
                    refused.append(str(error))
        for keys in self._project.folder_rules:
            self._in_list(lists.at_folder(keys)[KEY])
        self._move_own_rules(lists)
        return refused

    def _in_list(self, rules: Any) -> None:
        node, old, new = self._nodes[0], exactly(self._old), literal(exactly(self._new))
        for rule in (rule for rule in rules if isinstance(rule, dict)) if isinstance(rules, list) else ():
            if rule.get("resource_type", node.kind) not in (node.kind, ".*"):
                continue
            for name in rule.keys() & {"name", "identifier", "alias", "path"}:
                # As one of several choices, a version's table or a file's name too.
                whole = rf"(?<![^(|/]){re.escape(old)}(?=(_v\d+|\\?\.(sql|py))?([|)]|$))"
                is_own_table = name not in ("identifier", "alias") or node.relation.table.startswith(node.name)
                if isinstance(rule[name], str) and is_own_table:
                    changed = re.sub(whole, lambda _: new, rule[name])
                    # A folder may have the old name too.
                    if name != "path" or (self._fits_path(changed) and not self._fits_path(rule[name])):
                        rule[name] = changed

    def _fits_path(self, pattern: str) -> bool:
        return any(Pattern(pattern).matches(node.path) for node in self._nodes)

    def _move_own_rules(self, lists: RuleLists) -> None:
        """dbt only warns of an entry whose model is gone, so the rules may still stand under the old name."""
        node = self._nodes[0]
        old_keys = (*node.config_keys[:-1], self._old)
        if old_keys in self._project.folder_rules and node.config_keys not in self._project.folder_rules:
            lists.rename_folder(old_keys, self._new)
        for entry in () if node.source_name else self._old_entries(lists, f"{node.kind}s"):
            if node.yaml_path is None:
                entry["name"] = literal(self._new)
                continue
            for meta in (meta for meta in metas_of(entry) if KEY in meta):
                with suppress(NotEditable):
                    lists.for_node_alone(node).setdefault(KEY, meta.pop(KEY))

    def _old_entries(self, lists: RuleLists, section: str) -> Iterator[Entry]:
        edits = lists.files.edits
        for folder in read_project_file(edits.root).code_paths:
            for path in sorted(Path(edits.root, folder).rglob("*.y*ml")):
                is_own = path.name != PROJECT_FILE and not edits.is_installed(path) and self._old in edits.read(path)
                if is_own and (entry := find_named(lists.files.file(path).get(section), self._old)):
                    yield entry


def _family(node: Node) -> tuple[str, str, str | None]:
    return node.kind, node.package, node.source_name
