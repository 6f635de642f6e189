"""Carries policy tags and descriptions down the lineage, into the YAML of models and snapshots."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace as replace_fields
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.concealing import Concealer
from gov_assets.checks.policy_tags.flow import TagFlow
from gov_assets.checks.policy_tags.ranking import Tags, by_key
from gov_assets.dbt.project_file import PROJECT_FILE
from gov_assets.editing.yaml_project import NotEditable, ProjectYaml, child_mapping, find_named
from gov_assets.editing.yaml_text import literal
from gov_assets.lineage.result import FieldRef, Lineage
from gov_assets.metadata.propagate.descriptions import Descriptions
from gov_assets.metadata.propagate.entries import column_entry, may_lack_quotes
from gov_assets.model.finding import Finding, Severity, finding
from gov_assets.model.project import READABLE_KINDS, Column, Node, Project
from gov_assets.model.tags import (
    LIVE_PROTECTION,
    column_path,
    declared_tags,
    listed_tags,
    mark_key,
    mark_value,
    tag_label,
)
from gov_assets.model.wording import few
from gov_assets.settings.files import load_yaml
from gov_assets.warehouses.kinds import kind_of

PARTS = ("tags", "descriptions")


class TaggedColumn(NamedTuple):
    """A column that gets a tag or a mark, as people name it."""

    column: str
    origin: str
    # It is computed from the tagged value, which may or may not show through.
    is_derived: bool


class Propagation:
    def __init__(self, files: ProjectYaml, facts: Facts, parts: Set[str] = frozenset(PARTS)) -> None:
        self.tagged: list[TaggedColumn] = []
        # The nodes that get a tag or persist_docs, as they will be.
        self.amended: dict[str, Node] = {}
        self._derived: set[str] = set()
        self._parts = parts
        self._spellings = Spellings(files)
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
            if node.kind in ("model", "snapshot") and "descriptions" in self._parts:
                findings += self._descriptions.carry(node)
            if "tags" not in self._parts:
                continue
            if self._flow.needs_tags(node):
                findings += self._carry_tags(node)
            if reason := self._flow.why_unresolved(node):
                message = f"{node.label} reads tagged columns and cannot be analysed: {reason.rstrip('.')}."
                advice = "state where its columns come from in meta.lineage, and run this again."
                findings.append(finding("unresolved-lineage", node.id, message, advice))
        if "descriptions" in self._parts:
            self._descriptions.remember()
        return findings

    @property
    def project(self) -> Project:
        """As it will be once the tags are written."""
        return replace_fields(self._files.project, nodes={**self._files.project.nodes, **self.amended})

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
                else:
                    needs_docs |= not key
                    self._note(node, path, inherited)
        if needs_docs and not node.persists_column_docs:
            try:
                self._persist_docs(node)
                self.amended[node.id] = replace(self.amended.get(node.id, node), persists_column_docs=True)
            except NotEditable as error:
                message = f"{node.label} needs persist_docs for its tags, and {error}."
                advice = "set `persist_docs: {columns: true}` by hand."
                severity: Severity = "error" if self._applies_tags else "warn"
                yield finding("metadata-conflict", node.id, message, advice, severity=severity)

    def _upstream(self, node: Node, path: str, tags: Tags) -> list[FieldRef]:
        """The column itself, and then each field that its tag comes through."""
        return self._flow.chain(node.id, path, tags)[::-1] or [FieldRef(node.id, path)]

    def _note(self, node: Node, path: str, tags: Tags) -> None:
        project, chain = self._files.project, self._upstream(node, path, tags)
        # What happened above the last table that holds it was listed there.
        start = next((n for n, ref in enumerate(chain) if n and project.nodes[ref.node].is_stored), len(chain) - 1)
        origin = f"{project.label(chain[start].node)}.{chain[start].path}"
        is_computed = any(ref.path in self._lineage.of(ref.node).computed for ref in chain[:start])
        # If a person declassifies a derived column, its copies need no tag either.
        if is_derived := is_computed or origin.lower() in self._derived:
            self._derived.add(f"{node.label}.{path}".lower())
        self.tagged.append(TaggedColumn(f"{node.label}.{path}", origin, is_derived))

        node, key = self.amended.get(node.id, node), mark_key(tags[0])
        old = next((c for c in node.columns if column_path(c).lower() == path.lower()), Column(path))
        new = (
            replace(old, meta={**(old.meta or {}), key: mark_value(tags[0])})
            if key
            else replace(old, policy_tags=[tags[0]])
        )
        new = replace(new, name=path) if not key and self._respells(node) else new
        self.amended[node.id] = replace(node, columns=(*(c for c in node.columns if c is not old), new))

    def _respells(self, node: Node) -> bool:
        """dbt-bigquery matches letter case."""
        return bool(self._applies_tags and self._lineage.shape(node.id) and not (node.contracted or node.version))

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
            entry = column_entry(self._files, self._lineage, node, path)
        except NotEditable as error:
            return str(error)
        # The file may be newer than the manifest, or hold Jinja that gives no tag under this target.
        if written := entry.get("policy_tags"):
            tags = listed_tags(written)
            return None if tags and self._flow.ranking.satisfies(tags[0], inherited) else "it has other policy_tags"
        entry["policy_tags"] = self._spellings.of(inherited[0], self._upstream(node, path, inherited))
        if self._respells(node):
            entry["name"] = literal(path)
        return None

    def _mark(self, node: Node, path: str, inherited: Tags) -> str | None:
        key, value = mark_key(inherited[0]), mark_value(inherited[0])
        try:
            entry = column_entry(self._files, self._lineage, node, path)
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
        if not self._applies_tags and (names := may_lack_quotes(self._files.project, self._lineage, node)):
            raise NotEditable(f"dbt would then fail if {few(names)} needs `quote: true`")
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


class Spellings:
    def __init__(self, files: ProjectYaml) -> None:
        self._files = files

    def of(self, tag: str, upstream: Iterable[FieldRef]) -> Any:
        """The value for `policy_tags`: the Jinja of the nearest column that it comes from, or else the usual one."""
        written = self._in_jinja.get(tag, {})
        nearest = (written[key] for ref in upstream if (key := FieldRef(ref.node, ref.path.lower())) in written)
        uses = Counter(map(repr, written.values()))
        return deepcopy(next(nearest, None) or max(written.values(), key=lambda v: uses[repr(v)], default=[tag]))

    @cached_property
    def _in_jinja(self) -> dict[str, dict[FieldRef, Any]]:
        """A package's YAML does not count, since its vars may be its own."""
        files, found = self._files, defaultdict[str, dict[FieldRef, Any]](dict)
        for node in files.project.of_kind(*READABLE_KINDS):
            is_own = node.package == files.project.name
            for column in (column for column in node.columns if column.policy_tags and is_own):
                with suppress(NotEditable):
                    entries = (files.own_entry(node), files.entry(node))
                    named = filter(None, (find_named(entry.get("columns"), column.name) for entry in entries))
                    value, tags = next(named, {}).get("policy_tags"), listed_tags(column.policy_tags)
                    if len(tags) == 1 and any("{{" in text or "{%" in text for text in listed_tags(value)):
                        found[tags[0]][FieldRef(node.id, column_path(column).lower())] = value
        return found
