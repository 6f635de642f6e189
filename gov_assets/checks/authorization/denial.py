"""Why a read is denied, and what would admit it."""

import json
import shlex
from collections import Counter
from functools import cached_property

from gov_assets.checks.authorization.access import Authorizer, Policy, exactly, reader_values, rule_naming
from gov_assets.checks.authorization.places import shadowed_folder, shown
from gov_assets.model.project import TEST_KINDS, Node, Project


class Denials:
    def __init__(self, project: Project, authorizer: Authorizer) -> None:
        self._project = project
        self._authorizer = authorizer

    def why(self, reader: Node, target: Node) -> str:
        policy = self._authorizer.policy(target)
        if target.is_foreign and not policy.is_declared:
            return f"{target.label} belongs to {target.package}, where its access is {target.access or 'protected'}."
        return _by_policy(reader, target, policy) + self._shadowing(reader, target)

    def remedy(self, reader: Node, target: Node) -> str:
        project, policy = self._project, self._authorizer.policy(target)
        if target.is_foreign and not policy.is_declared:
            return f"read something else, or ask the owner of {target.package} to make {target.label} public."
        command = f"`gov allow {self._argument(reader)} {self._argument(target)} --write`"
        rule = ", ".join(f"{name}: {_in_yaml(text)}" for name, text in rule_naming(reader).items())
        if target.is_foreign:
            asking = f"ask the owner of {target.package} to add `- {{{rule}}}` to meta.authorize of {target.label}"
            return f"read something else, or {asking}."
        adding = f"add `- {{{rule}}}` to meta.authorize of {target.label}, as {command} does."
        if self._authorizer.is_of_package(reader, target.package) and not policy.is_declared:
            return f"set `authorization: {{packages: allow}}` in governance.yml, or run {command}."
        if not self._has_rules:
            return f"this project has no rules yet. Run `gov adopt --write` to admit today's readers, or {adding}"
        group = project.groups.get(target.group or "")
        owner = group and (", ".join(group.owner_emails) or group.owner_name)
        return f"read something else, or ask {owner or 'its owner'} to {adding}{self._renaming(reader, policy)}"

    def _shadowing(self, reader: Node, target: Node) -> str:
        folder = shadowed_folder(self._project, target)
        if folder is None or "authorize" not in target.meta:
            return ""
        would_admit = self._authorizer.policy_of(self._project.folder_rules[folder]).admits(reader)
        effect = f", which would admit {reader.label}" if would_admit else ""
        return f"\nThe list of {target.label} shadows that of its folder, {shown(folder)} in dbt_project.yml{effect}."

    def _renaming(self, reader: Node, policy: Policy) -> str:
        """Where a rule would admit the reader under a name that no node has."""
        for rule in policy.rules:
            old = rule.patterns["name"].text if not rule.problem and rule.failed_properties(reader) == ["name"] else ""
            if old and old == exactly(old) and old not in self._names:
                return (
                    f" If it was called {old}, run `gov adopt --renamed {shlex.quote(f'{old}={reader.name}')} --write`."
                )
        return ""

    def _argument(self, node: Node) -> str:
        is_clear = self._labels[node.label] == 1 and node.kind not in TEST_KINDS
        return shlex.quote(node.label if is_clear else node.id)

    @cached_property
    def _labels(self) -> Counter[str]:
        return Counter(node.label for node in self._project.nodes.values())

    @cached_property
    def _names(self) -> set[str]:
        return {node.name for node in (*self._project.nodes.values(), *self._project.disabled.values())}

    @cached_property
    def _has_rules(self) -> bool:
        return any("authorize" in node.meta for node in self._project.nodes.values())


def _by_policy(reader: Node, target: Node, policy: Policy) -> str:
    if not policy.rules:
        return f"{target.label} has {'an empty' if policy.is_declared else 'no'} meta.authorize, so nobody may."
    rule = policy.nearest_rule(reader)
    if rule is None:
        return f"The meta.authorize of {target.label} is invalid, and admits nobody."
    failures = (
        f"{name} must match '{rule.patterns[name].text}' and is "
        + (", ".join(f"'{value}'" for value in reader_values(reader, name)) or "not set")
        for name in rule.failed_properties(reader)
    )
    return f"The nearest rule is {rule}: {'; '.join(failures)}."


def _in_yaml(text: str) -> str:
    is_plain = text.isidentifier() and text.lower() not in ("y", "n", "yes", "no", "on", "off", "true", "false", "null")
    return text if is_plain else json.dumps(text, ensure_ascii=False)
