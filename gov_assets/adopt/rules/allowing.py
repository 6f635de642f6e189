"""`gov allow`: the narrowest rule that admits a reader, in every list that has to."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any

from msgspec.structs import replace

from gov_assets.adopt.rules.folders import ALL_BELOW, folders_of, path_pattern
from gov_assets.adopt.rules.lists import KEY, RuleLists, is_set_in_code, written_rules
from gov_assets.adopt.rules.readers import rule_for
from gov_assets.adopt.rules.subjects import Subject
from gov_assets.checks.authorization.access import Authorizer, exactly, guards
from gov_assets.checks.authorization.places import Keys, inherited_from, nearest_folder, shown
from gov_assets.editing.yaml_project import Entry, NotEditable
from gov_assets.editing.yaml_text import OneLine, inline, literal
from gov_assets.lineage.names import TableIndex
from gov_assets.model.baseline import Baseline
from gov_assets.model.config import Config
from gov_assets.model.errors import GovError
from gov_assets.model.graph import Graph
from gov_assets.model.project import READABLE_KINDS, Node
from gov_assets.model.wording import few

_JUDGED_BY_PATH = ("model", "snapshot", "exposure")


class Allowing:
    def __init__(self, lists: RuleLists, config: Config, reader: Subject) -> None:
        self._lists = lists
        self._project = project = lists.project
        self._authorizer = Authorizer(project, config)
        self._graph = Graph(project, TableIndex(project).twins())
        self._reader = reader
        self._readers = [node for node in reader.nodes if node.kind in _JUDGED_BY_PATH or not reader.folder]
        if not self._readers or self._readers[0].kind in ("source", "seed"):
            raise GovError(f"{reader} reads nothing. The reader comes first, and then what it may read.")
        self._rule = rule_for(project, self._readers[0])
        if reader.folder:
            self._rule = OneLine(path=literal(path_pattern((*reader.folder, ALL_BELOW))))
            # The models that the folder will get count too.
            path = f"{reader}/any/other.sql"
            self._readers.append(replace(self._readers[0], name="-", alias="-", path=path, tags=(), group=None))
        self._admitting: set[str] = set()
        self.notes: list[str] = []

    def allow(self, target: Subject) -> None:
        nodes = [node for node in target.nodes if node.kind in READABLE_KINDS]
        if not nodes:
            raise GovError(f"{target} cannot be read. The reader comes first, and then what it may read.")
        closed = [node for node in nodes if not self._admits(node)]
        on_their_own = self._at_folders(target.folder, closed) if target.folder else closed
        twins = (twin for node in nodes if not target.folder or self._is_read(node) for twin in self._guards(node))
        for node in {node.id: node for node in (*on_their_own, *twins) if node.id not in self._admitting}.values():
            self._at_node(node)
        if not self.notes:
            self.notes.append(f"{self._reader} may read {target} already.")

    def fixed(self, baseline: Baseline) -> Baseline:
        readers = {node.id for node in self._readers}
        denials = (entry for entry in baseline if entry.code == "unauthorized-reference")
        return frozenset(entry for entry in denials if entry.node in readers and entry.related in self._admitting)

    def _admits(self, node: Node) -> bool:
        return all(self._authorizer.rules_admit(reader, node) for reader in self._readers)

    def _is_read(self, node: Node) -> bool:
        return any(node.id in reader.parents for reader in self._readers)

    def _guards(self, node: Node) -> Iterator[Node]:
        for other in guards(self._graph, node, through_ref=True) if node.id in self._project.nodes else ():
            decides = KEY in other.meta or (node.kind == "source" and other.kind != "source" and not other.upstream)
            if decides and not self._admits(other):
                yield other

    def _at_folders(self, folder: tuple[str, ...], closed: list[Node]) -> list[Node]:
        """Returns the nodes with a list of their own that the reader reads. The others keep it out on purpose."""
        project = self._project
        by_place: dict[Keys, list[Node]] = {}
        own = []
        for node in closed:
            inherited = inherited_from(project, node)
            if KEY in node.meta and not inherited:
                own.append(node)
                continue
            top = next(f.keys for f in folders_of(node) if len(f.parts) >= len(folder))
            by_place.setdefault(max(top, inherited or (), key=len), []).append(node)
        for keys, nodes in sorted(by_place.items()):
            above = nearest_folder(project, keys)
            inherited_meta = self._lists.at_folder(above) if above else None
            self._add(self._lists.at_folder(keys), inherited_meta, nodes, f"{shown(keys)} in dbt_project.yml")
        if unread := [node.label for node in own if not self._is_read(node)]:
            self.notes.append(f"These have a list of their own, which stays as it is: {few(unread, 5)}.")
        return [node for node in own if self._is_read(node)]

    def _at_node(self, node: Node) -> None:
        if node.is_foreign:
            raise GovError(f"{node.label} belongs to the project {node.package}, which alone can admit a reader.")
        try:
            is_packaged = node.package != self._project.name
            if is_packaged and KEY in node.meta and not inherited_from(self._project, node):
                source = {KEY: deepcopy(node.meta[KEY])}
            else:
                source = self._lists.deciding(node) if KEY in node.meta or is_set_in_code(node) else {}
            meta = self._lists.for_node_alone(node)
            is_copy = KEY in source and KEY not in meta
            self._add(meta, source, [node], node.label)
        except NotEditable as error:
            raise GovError(f"{error}. Add this rule there: {inline(self._rule)}") from None
        if is_copy:
            self.notes.append(f"{node.label} gets its own copy of the list that it shared, so that no other opens.")

    def _add(self, meta: Entry, inherited: Entry | None, nodes: list[Node], owner: str) -> None:
        if KEY not in meta:
            shared = written_rules(inherited, owner) if inherited else self._admitted_without_rules(nodes)
            meta[KEY] = [OneLine(rule) if isinstance(rule, dict) else rule for rule in shared]
        rules = written_rules(meta, owner)
        if self._rule not in rules:
            rules.append(self._rule)
        self._admitting.update(node.id for node in nodes)
        self.notes.append(f"A new rule for {owner}: {inline(self._rule)}")

    def _admitted_without_rules(self, nodes: Iterable[Node]) -> list[Any]:
        """An exposure, or a node of the same package, would lose its access once there is a list."""
        project, rules = self._project, dict[str, OneLine]()
        for node in nodes:
            for reader in map(project.nodes.__getitem__, project.children.get(node.id, ())):
                if reader.kind not in self._authorizer.excluded_kinds and self._authorizer.rules_admit(reader, node):
                    in_package = OneLine(package_name=literal(exactly(reader.package)))
                    rule = in_package if reader.package != project.name else rule_for(project, reader)
                    rules[str(rule)] = rule
        return list(rules.values())
