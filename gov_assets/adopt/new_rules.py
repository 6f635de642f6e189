"""Least-privilege `meta.authorize` rules for the nodes that have none."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace as replace_fields
from typing import Any, NamedTuple

from msgspec.structs import replace

from gov_assets.adopt.rules.lists import KEY, RuleLists
from gov_assets.adopt.rules.readers import NodeReaders, rule_for
from gov_assets.editing.yaml_project import NotEditable
from gov_assets.model.baseline import Baseline
from gov_assets.model.config import Config
from gov_assets.model.project import Project
from gov_assets.model.wording import count


class Adopted(NamedTuple):
    # The project as it will be once the edits are written.
    project: Project
    summary: Sequence[str] = ()
    # Why a node that needs rules got none.
    refused: Sequence[str] = ()
    # Today's edges that the new rules deny.
    rare_edges: Baseline = Baseline()


def plan_rules(readers: NodeReaders, config: Config, scope: Set[str], *, open_to_all: bool) -> dict[str, list[Any]]:
    """The value of `meta.authorize`, by node."""
    project, nodes = readers.project, readers.nodes
    versions: dict[tuple[str, str], set[str]] = defaultdict(set)
    for node in nodes.values():
        if node.version:
            versions[node.package, node.name].add(node.id)
    planned: dict[str, list[Any]] = {}
    for node in readers.chosen(scope):
        reading = readers.of(node.id)
        is_kept_in_package = node.package != project.name and all(nodes[r].package == node.package for r in reading)
        if KEY in node.meta or (is_kept_in_package and config.authorization.packages == "allow"):
            continue
        if open_to_all:
            planned[node.id] = ["*"]
        # Under deny by default, a node without readers needs no rule to say so.
        elif reading or config.authorization.default == "allow":
            rules = (
                rule_for(project, reader, versions[reader.package, reader.name] <= reading)
                for reader in map(nodes.__getitem__, sorted(reading))
            )
            planned[node.id] = list({str(rule): rule for rule in rules}.values())
    return planned


def write_rules(lists: RuleLists, planned: Mapping[str, list[Any]]) -> Adopted:
    project = lists.project
    nodes, refused = dict(project.nodes), []
    for node_id, rules in sorted(planned.items()):
        node = project.nodes.get(node_id) or project.disabled[node_id]
        try:
            if node.package != project.name:
                raise NotEditable(f"{node.label} belongs to the installed package {node.package}")
            lists.for_node_alone(node).setdefault(KEY, rules)
        except NotEditable as error:
            refused.append(str(error))
            continue
        if node_id in nodes:
            nodes[node_id] = replace(node, meta={**node.meta, KEY: rules})
    written = len(planned) - len(refused)
    summary = [f"Rules for {count(written, 'node')}."] if written else []
    return Adopted(replace_fields(project, nodes=nodes), summary, refused)
