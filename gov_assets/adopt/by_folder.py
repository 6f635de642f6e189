"""Writes the rules by folder, and says what they mean for today's edges."""

import re
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import replace as replace_fields
from typing import Any

from msgspec.structs import replace

from gov_assets.adopt.folder_rules import FolderPlanner
from gov_assets.adopt.new_rules import Adopted
from gov_assets.adopt.rules.lists import KEY, RuleLists, is_set_in_code, metas_of
from gov_assets.adopt.rules.readers import NodeReaders
from gov_assets.checks.authorization.access import Authorizer, exactly
from gov_assets.checks.authorization.places import inherited_from, nearest_folder
from gov_assets.editing.yaml_project import NotEditable
from gov_assets.model.config import Config
from gov_assets.model.finding import Identity
from gov_assets.model.project import READABLE_KINDS, Node, Project
from gov_assets.model.wording import count, few

_NAMING = {"resource_type", "package_name", "name"}
_NAMING_A_VERSION = _NAMING | {"database", "schema", "identifier"}


def adopt_by_folder(
    lists: RuleLists, readers: NodeReaders, config: Config, scope: Set[str], *, replacing: bool
) -> Adopted:
    project, nodes = readers.project, readers.nodes
    before = Authorizer(project, config)
    chosen = readers.chosen(scope)
    own = [node for node in chosen if KEY in node.meta and not inherited_from(project, node)]
    replaced = {node.id for node in own if replacing and _is_adopted(node, config) and _removed(lists, node)}
    # dbt_project.yml would override the rules that a package has on its own nodes.
    ruled_packages = {node.package for node in own} - {project.name}
    bare = [node for node in chosen if KEY not in node.meta or node.id in replaced]
    needy = {n.id for n in bare if n.package not in ruled_packages and not nearest_folder(project, n.config_keys)}
    # An edge that a rule denies today is no habit to keep.
    edges = {
        (reader, node.id)
        for node in bare
        for reader in (*readers.of(node.id), *readers.storing_tests(node.id))
        if KEY not in node.meta or before.rules_admit(nodes[reader], node)
    }
    planner = FolderPlanner(readers, config.authorization, needy, {edge for edge in edges if edge[1] in needy})
    planned = planner.plan()
    for keys, rules in planned.items():
        lists.at_folder(keys)[KEY] = rules

    ruled = replace_fields(project, folder_rules={**project.folder_rules, **planned})
    after = {key: _inheriting(ruled, n) if KEY not in n.meta or key in replaced else n for key, n in nodes.items()}
    ruled = replace_fields(ruled, nodes={key: after[key] for key in project.nodes})
    authorizer = Authorizer(ruled, config)
    denied = {edge for edge in edges if not authorizer.admits(nodes[edge[0]], after[edge[1]])}
    rare = (edge for edge in denied if not readers.is_in_other_branch(*edge))
    summary = [f"Rules for {count(len(planned), 'folder')}."] if planned else []
    if replaced:
        summary.append(f"They take the place of the rules of {count(len(replaced), 'node')}.")
    if kept := [node.label for node in own if node.id not in replaced and node.package == project.name]:
        why = "which no adoption has written" if replacing else "and --replace removes those of an earlier adoption"
        summary.append(f"These keep their own rules, {why}: {few(kept, 5)}.")
    refused = [f"the package {name} has rules of its own, which a folder's would override" for name in ruled_packages]
    entries = frozenset(Identity("unauthorized-reference", reader, "", read) for reader, read in rare)
    return Adopted(ruled, summary, sorted(refused), entries)


def _inheriting(project: Project, node: Node) -> Node:
    folder = nearest_folder(project, node.config_keys) if node.kind in READABLE_KINDS else None
    meta = {key: value for key, value in node.meta.items() if key != KEY}
    return replace(node, meta=meta | ({KEY: project.folder_rules[folder]} if folder else {}))


def _is_adopted(node: Node, config: Config) -> bool:
    """Whether its list is one that `gov adopt` writes."""
    rules = node.meta[KEY]
    if rules == []:
        return config.authorization.default == "allow"
    return rules in ("*", ["*"]) or (isinstance(rules, list) and all(map(_names_one_node, rules)))


def _names_one_node(rule: Any) -> bool:
    if not isinstance(rule, Mapping) or rule.keys() not in (_NAMING, _NAMING_A_VERSION):
        return False
    return all(exactly(re.sub(r"\\(.)", r"\1", str(rule[name]))) == rule[name] for name in _NAMING)


def _removed(lists: RuleLists, node: Node) -> bool:
    """False where the list is not the node's alone, or another would come to light below it."""
    with suppress(NotEditable):
        written = [] if is_set_in_code(node) else lists.in_yaml(node)
        if len(written) == 1 and any(meta is written[0] for meta in metas_of(lists.files.own_entry(node))):
            del written[0][KEY]
            lists.files.tidy(node)
            return True
    return False
