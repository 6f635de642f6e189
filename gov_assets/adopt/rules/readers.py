"""Who reads each node, on this target and on any other, and the rule that names one reader."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set

from gov_assets.checks.authorization.access import Authorizer, defining_packages, exactly, guards, rule_naming
from gov_assets.dbt.jinja import calls
from gov_assets.dbt.layers import Layers
from gov_assets.editing.yaml_text import OneLine, literal
from gov_assets.explain.placement import naming_macro
from gov_assets.lineage.names import TableIndex
from gov_assets.model.graph import Graph
from gov_assets.model.project import READABLE_KINDS, Node, Project


class NodeReaders:
    def __init__(self, project: Project, authorizer: Authorizer, layers: Layers) -> None:
        self.project = project
        # A node that Jinja disables here may be enabled on another target.
        elsewhere = [node for node in project.disabled.values() if _is_enabled_by_jinja(node, layers)]
        self.nodes = {node.id: node for node in (*elsewhere, *project.nodes.values())}
        self._direct = _readers(self.nodes, authorizer.excluded_kinds)
        self._shared = _readers_through_twins(project, self._direct)
        # For each installed package, one use of its generic tests in each other package.
        self._using_tests: dict[str, dict[str, str]] = defaultdict(dict)
        for test in project.of_kind("test"):
            for package in set(defining_packages(test)) - {project.name, test.package}:
                self._using_tests[package][test.package] = test.id

    def of(self, node_id: str) -> set[str]:
        """With rules of its own, a node also judges those who read its table through another node."""
        return self._direct[node_id] | self._shared[node_id]

    def storing_tests(self, node_id: str) -> Iterator[str]:
        """Tests of something else, which can only store what they read of the node if it admits them."""
        # A package's tests may keep their state in its tables, as Elementary's do. That only shows when they run.
        yield from self._using_tests[self.nodes[node_id].package].values()
        for test in map(self.nodes.__getitem__, self.project.children.get(node_id, ())):
            stores = test.test and test.test.stores_failures and test.test.generic_name != "relationships"
            if test.test and stores and len(test.parents) > 1 and test.test.attached_to != node_id:
                yield test.id

    def is_in_other_branch(self, reader_id: str, node_id: str) -> bool:
        """Whether an enabled node's code names another in a branch that this target does not take."""
        nodes = self.project.nodes
        is_named = reader_id in self._direct[node_id] and reader_id in nodes and node_id in nodes
        return is_named and node_id not in nodes[reader_id].parents

    def chosen(self, scope: Set[str]) -> list[Node]:
        """The nodes that can have rules. The disabled ones are chosen with the whole project."""
        is_whole = scope >= self.project.nodes.keys()
        readable = (node for node in self.nodes.values() if node.kind in READABLE_KINDS and not node.is_foreign)
        return [node for node in readable if node.id in scope or (is_whole and node.id in self.project.disabled)]


def rule_for(project: Project, reader: Node, any_version: bool = False) -> OneLine:
    rule = OneLine({name: literal(text) for name, text in rule_naming(reader).items()})
    has_plain_alias = reader.alias == f"{reader.name}_v{reader.version}" and not naming_macro(project, reader, "alias")
    # Only the table's name tells one version from another.
    if not any_version and has_plain_alias:
        rule.update(database=".*", schema=".*", identifier=literal(exactly(reader.alias)))
    return rule


def _is_enabled_by_jinja(node: Node, layers: Layers) -> bool:
    settings = layers.settings(node, ["enabled"])
    return bool(settings) and (settings[-1].computed or settings[-1].conditional)


def _readers(nodes: Mapping[str, Node], excluded_kinds: Set[str]) -> dict[str, set[str]]:
    by_name: dict[str, list[Node]] = defaultdict(list)
    for node in nodes.values():
        if node.kind in READABLE_KINDS:
            by_name[node.name].append(node)
    readers: dict[str, set[str]] = defaultdict(set)
    for node in nodes.values():
        if node.kind not in excluded_kinds:
            for read in {*node.parents, *_named_in_code(node, by_name)} - {node.id}:
                readers[read].add(node.id)
    return readers


def _readers_through_twins(project: Project, readers: Mapping[str, Set[str]]) -> dict[str, set[str]]:
    graph = Graph(project, TableIndex(project).twins())
    shared: dict[str, set[str]] = defaultdict(set)
    for named in project.nodes.values():
        for other in guards(graph, named, through_ref=True):
            shared[other.id] |= readers.get(named.id, set()) - {other.id}
    return shared


def _named_in_code(reader: Node, by_name: Mapping[str, list[Node]]) -> Iterator[str]:
    """Calls in every branch of the code: `{% if target.name == 'prod' %}` makes an edge on that target only."""
    for call in calls(reader.raw_sql):
        version = call.keywords.pop("v", None) or call.keywords.pop("version", None)
        first, second, *_ = (*call.arguments, *call.keywords.values(), "", "")
        if call.name == "source":
            yield from (node.id for node in by_name.get(second or "", ()) if node.source_name == first)
        if call.name != "ref" or first is None or second is None:
            continue
        named = [node for node in by_name.get(second or first, ()) if not node.source_name]
        in_package = [node for node in named if node.package == (first if second else reader.package)]
        for node in in_package or ([] if second else named):
            if node.version == (version or node.latest_version):
                yield node.id
