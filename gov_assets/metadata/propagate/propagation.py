"""Carries policy tags and descriptions down the lineage, into the YAML of models and snapshots."""

import re
from collections.abc import Iterator
from typing import Any

from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.concealing import Concealer
from gov_assets.checks.policy_tags.flow import TagFlow
from gov_assets.checks.policy_tags.ranking import Tags, by_key
from gov_assets.dbt.project_file import PROJECT_FILE
from gov_assets.editing.yaml_project import NotEditable, ProjectYaml, child_mapping
from gov_assets.editing.yaml_text import literal
from gov_assets.lineage.result import Lineage
from gov_assets.metadata.propagate.columns import column_entry
from gov_assets.metadata.propagate.descriptions import Descriptions
from gov_assets.model.finding import Finding, Severity, finding
from gov_assets.model.project import Node
from gov_assets.model.tags import LIVE_PROTECTION, declared_tags, listed_tags, mark_key, mark_value, tag_label
from gov_assets.settings.files import load_yaml
from gov_assets.warehouses.kinds import kind_of


class Propagation:
    def __init__(self, files: ProjectYaml, facts: Facts) -> None:
        lineage = facts.lineage or Lineage({})
        self._files = files
        self._facts = facts
        self._lineage = lineage
        self._flow = TagFlow(files.project, facts, lineage)
        self._concealer = Concealer(files.project, facts)
        self._descriptions = Descriptions(files, lineage)
        self._applies_tags = kind_of(files.project.adapter).has_policy_tags
        self._project_file = load_yaml(files.edits.root / PROJECT_FILE)

    def run(self) -> list[Finding]:
        findings: list[Finding] = []
        # Upstream comes first, so one pass carries a description all the way.
        for node in map(self._files.project.nodes.__getitem__, self._lineage.scope):
            if node.id not in self._facts.scope:
                continue
            if node.kind in ("model", "snapshot"):
                findings += self._descriptions.carry(node)
            if self._flow.needs_tags(node):
                findings += self._carry_tags(node)
            if reason := self._flow.unresolved.get(node.id):
                message = f"{node.label} reads tagged columns and cannot be analysed: {reason.rstrip('.')}."
                advice = "state where its columns come from in meta.lineage, and run this again."
                findings.append(finding("unresolved-lineage", node.id, message, advice))
        self._descriptions.remember()
        return findings

    def _carry_tags(self, node: Node) -> Iterator[Finding]:
        # Only BigQuery needs persist_docs, but the same YAML may be built there under another target.
        needs_docs = self._applies_tags and bool(declared_tags(node))
        for path, unmet in self._flow.missing(node).items():
            if self._concealer.in_text(path) != path:
                # Its name is a tagged value, which must not get into YAML. `gov check` reports it.
                continue
            declared = by_key(self._flow.declared_on(node.id, path))
            for key, inherited in by_key(unmet).items():
                write = self._mark if key else self._tag
                if problem := self._conflict(declared.get(key, ()), inherited) or write(node, path, inherited):
                    ranking = "" if key else ", or rank the tags under policy_tags.precedence in governance.yml"
                    advice = f"give it {f'meta.{key}' if key else 'a tag'} by hand{ranking}."
                    message = f"{node.label}.{path} holds {self._labels(inherited)} and was left as it is: {problem}."
                    yield finding("metadata-conflict", node.id, message, advice, column=path)
                elif not key:
                    needs_docs = True
        if needs_docs and not node.persists_column_docs:
            try:
                self._persist_docs(node)
            except NotEditable as error:
                message = f"{node.label} needs persist_docs for its tags, and {error}."
                advice = "set `persist_docs: {columns: true}` by hand."
                severity: Severity = "error" if self._applies_tags else "warn"
                yield finding("metadata-conflict", node.id, message, advice, severity=severity)

    def _conflict(self, declared: Tags, inherited: Tags) -> str | None:
        if declared:
            return f"it is tagged {self._labels(declared)}, which does not cover that"
        if inherited == (LIVE_PROTECTION,):
            return "the column that it comes from has no policy tag to copy"
        if sum(self._flow.ranking.satisfies(tag, inherited) for tag in inherited if tag != LIVE_PROTECTION) > 1:
            return "a column takes one tag, and none of these is ranked"
        return None

    def _tag(self, node: Node, path: str, inherited: Tags) -> str | None:
        """Declares the strongest tag, or says why it cannot."""
        try:
            entry = column_entry(self._files, node, path)
        except NotEditable as error:
            return str(error)
        # The file may be newer than the manifest, or hold Jinja that gives no tag under this target.
        if written := entry.get("policy_tags"):
            tags = listed_tags(written)
            return None if tags and self._flow.ranking.satisfies(tags[0], inherited) else "it has other policy_tags"
        entry["policy_tags"] = [inherited[0]]
        if self._applies_tags and self._lineage.shape(node.id) and not (node.contracted or node.version):
            # dbt-bigquery matches letter case.
            entry["name"] = literal(path)
        return None

    def _mark(self, node: Node, path: str, inherited: Tags) -> str | None:
        key, value = mark_key(inherited[0]), mark_value(inherited[0])
        try:
            entry = column_entry(self._files, node, path)
            # dbt takes a column's meta from one place, and `config` is the one that stays supported.
            meta = child_mapping(entry, "meta") if entry.get("meta") else child_mapping(entry, "config", "meta")
        except NotEditable as error:
            return str(error)
        new = value if isinstance(value, bool) else literal(value)
        if meta.get(key) not in (None, "", new):
            return f"its meta.{key} says otherwise"
        meta[key] = new
        return None

    def _persist_docs(self, node: Node) -> None:
        if re.search(r"\bpersist_docs\s*=", node.raw_sql):
            raise NotEditable("the config() in its SQL overrides YAML")
        config = child_mapping(self._files.own_entry(node), "config")
        # dbt replaces an inherited persist_docs as a whole, so its `relation` must be repeated.
        shared = (self._files.entry(node).get("config") or {}).get("persist_docs")
        current = shared if config.get("persist_docs") is None else config["persist_docs"]
        current = self._inherited_persist_docs(node) if current is None else current
        if not isinstance(current, dict) or isinstance(current.get("columns"), str):
            raise NotEditable("Jinja computes it")
        config["persist_docs"] = {**current, "columns": True}

    def _inherited_persist_docs(self, node: Node) -> Any:
        found: Any = {}
        level = self._project_file
        for key in (f"{node.kind}s", *node.fqn):
            if not isinstance(level := level.get(key), dict):
                break
            found = level.get("+persist_docs", level.get("persist_docs", found))
        return found

    def _labels(self, tags: Tags) -> str:
        return " and ".join(tag_label(tag, self._facts.config.policy_tags) for tag in tags)
