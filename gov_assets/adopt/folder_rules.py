"""`gov adopt --by folder`: the project's layers as a few lists in dbt_project.yml."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from typing import Any

from gov_assets.adopt.layering import Edge, Layering
from gov_assets.adopt.rules.folders import ALL_BELOW, OWN_FILES, folders_of, path_pattern
from gov_assets.adopt.rules.readers import NodeReaders, rule_for
from gov_assets.checks.authorization.access import exactly
from gov_assets.checks.authorization.places import Keys
from gov_assets.editing.yaml_text import OneLine, literal
from gov_assets.model.config import AuthorizationConfig
from gov_assets.model.graph import build_order
from gov_assets.model.project import Node

_CODED_KINDS = ("model", "snapshot")


class FolderPlanner:
    def __init__(self, readers: NodeReaders, config: AuthorizationConfig, needy: Set[str], edges: Set[Edge]) -> None:
        """`needy` are the nodes that are to get their rules from a folder, and `edges` the reads of them."""
        self._readers = readers
        self._project = readers.project
        self._config = config
        self._needy = needy
        self._edges = edges
        involved = {reader for reader, _ in edges} | needy
        self._nodes = {key: n for key, n in readers.nodes.items() if key in involved or n.kind in _CODED_KINDS}
        self._homes = {key: self._home(node) for key, node in self._nodes.items()}
        self._layering = Layering(self._homes, edges, self._ranks())

    def _home(self, node: Node) -> Keys:
        """A package is one layer, and so are all exposures, hooks or tests."""
        is_placed = node.package == self._project.name and (node.id in self._needy or node.kind in _CODED_KINDS)
        if not is_placed:
            return node.config_keys[0], node.package
        return node.config_keys[:-1] if node.source_name else folders_of(node)[-1].keys

    def _ranks(self) -> dict[str, int]:
        ranks: dict[str, int] = {}
        for key in build_order(self._project, self._project.nodes.keys()):
            ranks[key] = 1 + max((ranks.get(parent, 0) for parent in self._project.nodes[key].parents), default=0)
        return ranks

    def plan(self) -> dict[Keys, list[Any]]:
        """The list of each folder that cannot inherit it from the folder above."""
        split = {home[:2] for home in self._homes.values() if home[1] == self._project.name}
        split |= self._layering.layered_folders()
        layers = self._layering.layers(split)
        admitted: dict[Keys, set[Keys]] = {layers[key]: set() for key in self._needy}
        for reader, read in self._layering.common_pairs(layers):
            admitted[read].add(reader)
        named: dict[Keys, set[str]] = defaultdict(set)
        for reader_id, read_id in self._edges:
            if self._nodes[reader_id].kind not in _CODED_KINDS or layers[reader_id] == layers[read_id]:
                admitted[layers[read_id]].add(layers[reader_id])
            # The baseline cannot hold an edge that this target does not have.
            elif self._readers.is_in_other_branch(reader_id, read_id):
                named[layers[read_id]].add(reader_id)
        describer = _Describer(self._project.name, self._nodes, layers, split)
        lists: dict[Keys, list[Any]] = {}
        for layer, others in sorted(admitted.items()):
            readers = others | ({layer} if layer[0] == "models" else set())
            rules = list(describer.rules(readers))
            apart = (self._nodes[key] for key in sorted(named[layer]) if layers[key] not in readers)
            rules += [rule_for(self._project, reader, any_version=True) for reader in apart]
            above = next((lists[layer[:end]] for end in range(len(layer), 0, -1) if layer[:end] in lists), None)
            if rules != above and (above is not None or self._needs_list(layer, readers, rules)):
                lists[layer] = rules
        return lists

    def _needs_list(self, layer: Keys, readers: Set[Keys], rules: list[Any]) -> bool:
        if layer[1] != self._project.name and self._config.packages == "allow":
            return any(reader[1] != layer[1] for reader in readers)
        return bool(rules) or self._config.default == "allow"


class _Describer:
    """Layers -> the rules that admit their nodes."""

    def __init__(self, project: str, nodes: Mapping[str, Node], layers: Mapping[str, Keys], split: Set[Keys]) -> None:
        self._project = project
        # `model-paths` may list several folders, so a layer may have several paths.
        self._paths: dict[Keys, set[tuple[str, ...]]] = defaultdict(set)
        for node in nodes.values():
            if node.package == project and node.kind in _CODED_KINDS:
                layer = layers[node.id]
                parts = next(folder.parts for folder in folders_of(node) if folder.keys == layer)
                self._paths[layer].add((*parts, OWN_FILES if layer in split else ALL_BELOW))

    def rules(self, readers: Set[Keys]) -> Iterator[OneLine]:
        paths = sorted({path for layer in readers for path in self._paths.get(layer, ())})
        yield from (OneLine(path=literal(path_pattern(path))) for path in paths)
        others = sorted(layer for layer in readers if layer not in self._paths)
        for package in sorted({package for _, package in others} - {self._project}):
            yield OneLine(package_name=literal(exactly(package)))
        for section, package in others:
            if package == self._project:
                yield OneLine(resource_type=section.removesuffix("s"))
