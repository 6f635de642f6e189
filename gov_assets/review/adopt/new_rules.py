"""Least-privilege `meta.authorize` rules for the nodes that have none."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from dataclasses import replace as replace_fields
from typing import Any, NamedTuple

from msgspec.structs import replace

from gov_assets.checks.authorization.access import Authorizer, guards
from gov_assets.dbt.jinja import calls
from gov_assets.dbt.layers import Layers
from gov_assets.editing.yaml_project import NotEditable, ProjectYaml, child_mapping, meta_of
from gov_assets.editing.yaml_text import OneLine, literal
from gov_assets.lineage.names import TableIndex
from gov_assets.model.config import Config
from gov_assets.model.graph import Graph
from gov_assets.model.project import READABLE_KINDS, Node, Project
from gov_assets.review.placement import naming_macro


class Adopted(NamedTuple):
    # The project as it will be once the edits are written.
    project: Project
    written: int
    # Why a node that needs rules got none.
    refused: list[str]


def plan_rules(
    project: Project, config: Config, layers: Layers, scope: Set[str], *, open_to_all: bool
) -> dict[str, list[Any]]:
    """The value of `meta.authorize`, by node."""
    # A node that Jinja disables here may be enabled on another target.
    elsewhere = [node for node in project.disabled.values() if _is_enabled_by_jinja(node, layers)]
    nodes = {node.id: node for node in (*elsewhere, *project.nodes.values())}
    readers = _readers(nodes, Authorizer(project, config).excluded_kinds)
    shared = _readers_through_twins(project, readers)
    versions: dict[tuple[str, str], set[str]] = defaultdict(set)
    for node in nodes.values():
        if node.version:
            versions[node.package, node.name].add(node.id)
    planned: dict[str, list[Any]] = {}
    for node in nodes.values():
        is_selected = node.id in scope or (node.id in project.disabled and scope >= project.nodes.keys())
        if node.kind not in READABLE_KINDS or "authorize" in node.meta or node.is_foreign or not is_selected:
            continue
        if open_to_all:
            planned[node.id] = ["*"]
        # Under deny by default, a node without readers needs no rule to say so.
        elif readers[node.id] or shared[node.id] or config.authorization.default == "allow":
            # With rules of its own, it also judges those who read its table through another node.
            readers[node.id] |= shared[node.id]
            rules = (
                _rule(project, nodes[reader], versions[nodes[reader].package, nodes[reader].name] <= readers[node.id])
                for reader in sorted(readers[node.id])
            )
            planned[node.id] = list({str(rule): rule for rule in rules}.values())
    return planned


def write_rules(files: ProjectYaml, planned: Mapping[str, list[Any]]) -> Adopted:
    project = files.project
    nodes, refused = dict(project.nodes), []
    for node_id, rules in sorted(planned.items()):
        node = project.nodes.get(node_id) or project.disabled[node_id]
        try:
            entry = files.own_entry(node)
            meta = child_mapping(entry, "config", "meta") if node.version else meta_of(entry)
        except NotEditable as error:
            refused.append(str(error))
            continue
        meta.setdefault("authorize", rules)
        if node_id in nodes:
            nodes[node_id] = replace(node, meta={**node.meta, "authorize": rules})
    return Adopted(replace_fields(project, nodes=nodes), len(planned) - len(refused), refused)


def _rule(project: Project, reader: Node, all_versions_read: bool) -> OneLine:
    """It names no database or schema, since those differ between targets."""
    rule = OneLine(resource_type=reader.kind, package_name=_exactly(reader.package), name=_exactly(reader.name))
    has_plain_alias = reader.alias == f"{reader.name}_v{reader.version}" and not naming_macro(project, reader, "alias")
    # Only the table's name tells one version from another.
    if not all_versions_read and has_plain_alias:
        rule.update(database=".*", schema=".*", identifier=_exactly(reader.alias))
    return rule


def _exactly(name: str) -> str:
    return literal(re.sub(r"[.^$*+?{}\[\]\\|()]", r"\\\g<0>", name))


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
