"""The file and line that a finding points at."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from gov_assets.dbt.jinja import without_comments
from gov_assets.dbt.project_file import PROJECT_FILE
from gov_assets.model.errors import GovError
from gov_assets.model.finding import Finding, Report
from gov_assets.model.project import Node, Project, TestSettings
from gov_assets.settings.files import compose_yaml, read_text

AnyFinding = TypeVar("AnyFinding", bound=Finding)
Place = tuple[str, int | None]

_KEY_BY_CODE = {
    "invalid-rule": "authorize",
    "unused-rule": "authorize",
    "missing-contract": "access",
    "stale-source": "freshness",
    "weakened-policy": "authorize",
    "undeclared-reader": "grants",
    "missing-reader": "grants",
}
_IN_YAML = {
    "ignored-key",
    "contract-drift",
    "breaking-change",
    "unapplied-policy-tag",
    "policy-tag-drift",
    "repaired-policy-tag",
}


def git_root(folder: Path) -> Path | None:
    return next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), None)


class Locator:
    """Paths come out relative to the git root, or to the project where there is none."""

    def __init__(self, project: Project, config_path: Path | None = None, baseline_path: Path | None = None) -> None:
        self._project = project
        self._config_path = config_path
        self._baseline_path = baseline_path
        self._base = project.root and (git_root(project.root) or project.root)
        self._texts: dict[str, str | None] = {}
        self._trees: dict[str, Any] = {}

    def locate(self, findings: Iterable[AnyFinding]) -> tuple[AnyFinding, ...]:
        places = ((item, self._place(item)) for item in findings)
        return tuple(replace(item, path=self.shown(path), line=line) for item, (path, line) in places)

    def located(self, report: Report) -> Report:
        return replace(report, findings=self.locate(report.findings), waived=self.locate(report.waived))

    def shown(self, path: str) -> str | None:
        if not (path and self._project.root and self._base):
            return path or None
        full = self._project.root / path
        return (full.relative_to(self._base) if full.is_relative_to(self._base) else full).as_posix()

    def yaml_line(self, node: Node, column: str | None = None, key: str | None = None) -> int | None:
        """The line of a node's column or key in its YAML file, else of the node itself."""
        from gov_assets.settings import yaml_tree

        entries = yaml_tree.node_entries(self._tree(node.yaml_path), node)
        if column and (found := yaml_tree.column_entry(entries, column)):
            return yaml_tree.line_of(found)
        line = self._key_line(entries, key) if key else None
        return line or (yaml_tree.line_of(entries[0]) if entries else None)

    def _place(self, item: Finding) -> Place:
        if item.path and item.line:
            return item.path, item.line
        if item.code in ("expired-waiver", "unused-waiver") and self._config_path:
            return str(self._config_path), self._waiver_line(item)
        if item.code == "unmatched-upstream" and item.node not in self._project.nodes and self._config_path:
            return str(self._config_path), _search(self._text(str(self._config_path)), r"\bupstream\b")
        if item.code == "fixed-baseline-entry" and self._baseline_path:
            wanted = "".join(f'(?=.*{re.escape(part)}")' for part in item.identity[1:] if part)
            return str(self._baseline_path), _search(self._text(str(self._baseline_path)), f"(?m)^{wanted}")
        node = self._project.nodes.get(item.node) or self._project.disabled.get(item.node)
        related = self._project.nodes.get(item.related or "")
        if node is None:
            return item.path or "", item.line
        if item.code in ("unauthorized-reference", "hidden-reference") and related and node.kind != "operation":
            return self._read_place(node, related, hidden=item.code == "hidden-reference")
        if node.kind == "operation":
            return self._hook_place(node)
        if item.code == "wrong-destination" and item.related and not related:
            table = re.escape(item.related.rpartition(".")[2])
            return self._in_code(node, rf"(?i)\b{table}\b") or (node.path, 1)
        if item.code == "wrong-destination":
            return self._in_code(node, r"\b(?:database|project|schema|dataset|alias)\s*=") or (node.path, 1)
        if item.code == "undeclared-table":
            return self._table_place(node, item.related or "")
        if item.code == "failed-test" and related:
            return self.test_place(related)
        if item.code in _KEY_BY_CODE and not item.column:
            return self._key_place(node, _KEY_BY_CODE[item.code])
        if item.code in _IN_YAML or item.code in _KEY_BY_CODE or node.path == node.yaml_path:
            return self._declared_place(node, item.column)
        return (item.column and self._column_in_code(node, item.column)) or self._declared_place(node, item.column)

    def _hook_place(self, hook: Node) -> Place:
        from gov_assets.settings.yaml_tree import entry, items, line_of

        *_, key, index = ("", "", *hook.name.replace("on-run-", "on_run_").split("-"))
        key, tree = key.replace("_", "-"), self._tree(hook.path)
        listed, whole = items(tree, key), entry(tree, key)
        found = listed[int(index)] if index.isdecimal() and int(index) < len(listed) else whole and whole[0]
        return hook.path, line_of(found) if found else 1

    def _table_place(self, reader: Node, table: str) -> Place:
        """The fullest spelling of the name comes first, since another table may share its last part."""
        parts = [re.escape(part) for part in table.split(".")]
        names = [r"[\"`\]]?\s*\.\s*[\"`\[]?".join(parts[start:]) for start in range(len(parts))]
        whole = [rf"{name}(?![\w$]|[\"`]?\.)" for name in names]
        patterns = [start + name for start in (r"\b(?:from|join)\s+[\"`\[]?", r"(?<![\w$])") for name in whole]
        text = re.sub(r"--.*", "", without_comments(self._text(reader.path) or reader.raw_sql))
        matches = (re.search(pattern, text, re.IGNORECASE) for pattern in patterns)
        places = ((reader.path, text.count("\n", 0, match.end()) + 1) for match in matches if match)
        return next(places, (reader.path, 1))

    def test_place(self, test: Node) -> Place:
        from gov_assets.settings.yaml_tree import column_entry, items, line_of, node_entries

        settings = test.test or TestSettings()
        tested = self._project.nodes.get(settings.attached_to or "")
        if not (tested and settings.generic_name):
            return test.path, 1
        entries = node_entries(self._tree(test.path), tested)
        column = column_entry(entries, settings.column) if settings.column else None
        owners = [column, *entries] if column else entries
        listed = [found for owner in owners for key in ("data_tests", "tests") for found in items(owner, key)]

        def likeness(found: Any) -> tuple[bool, bool, int]:
            # dbt makes a test's name of its kind and its arguments, unless YAML gives one.
            words = list(_scalars(found))
            is_of_kind = any(word.rpartition(".")[2] == settings.generic_name for word in words)
            in_name = sum(re.sub(r"\W+", "_", word).strip("_") in test.name for word in words)
            return test.name in words, is_of_kind, in_name

        best = max(listed, key=likeness, default=None)
        return test.path, line_of(best) if best else self.yaml_line(tested, settings.column)

    def _read_place(self, reader: Node, target: Node, hidden: bool) -> Place:
        sources = [self._project.nodes[parent] for parent in reader.parents if parent.startswith("source.")]
        patterns = [_call_pattern(target)]
        if hidden:
            table = re.escape(target.relation.table)
            twins = [source for source in sources if source.relation.table.lower() == target.relation.table.lower()]
            patterns = [*map(_call_pattern, twins), rf"(?i)\.[\"`]?{table}\b", rf"(?i)\b{table}\b"]
        for pattern in patterns:
            if place := self._in_code(reader, pattern):
                return place
        if reader.yaml_path and (line := _search(self._text(reader.yaml_path), patterns[-1], self.yaml_line(reader))):
            return reader.yaml_path, line
        return self._declared_place(reader, None) if reader.path == reader.yaml_path else (reader.path, 1)

    def _in_code(self, node: Node, pattern: str, last: bool = False) -> Place | None:
        if node.path == node.yaml_path:
            return None
        # The manifest's copy has lost its leading blank lines, so the file comes first.
        line = _search(self._text(node.path) or node.raw_sql, pattern, last=last)
        return (node.path, line) if line else None

    def _column_in_code(self, node: Node, column: str) -> Place | None:
        name = re.escape(column.rpartition(".")[2])
        aliased = self._in_code(node, rf"(?i)\bas\s+[\"`]?{name}\b", last=True)
        return aliased or self._in_code(node, rf"(?i)\b{name}\b", last=True)

    def _declared_place(self, node: Node, column: str | None) -> Place:
        if not node.yaml_path:
            return node.path, 1
        if node.test and (tested := self._project.nodes.get(node.test.attached_to or "")):
            return node.yaml_path, self.yaml_line(tested, node.test.column)
        return node.yaml_path, self.yaml_line(node, column)

    def _key_place(self, node: Node, key: str) -> Place:
        """Where the key is set, by dbt's precedence: `config()`, the node's YAML, then dbt_project.yml."""
        from gov_assets.settings import yaml_tree

        if place := self._in_code(node, rf"\b{key}['\"]?\s*[:=]"):
            return place
        if node.yaml_path and (line := self._key_line(yaml_tree.node_entries(self._tree(node.yaml_path), node), key)):
            return node.yaml_path, line
        folders = [yaml_tree.child(self._tree(PROJECT_FILE), f"{node.kind}s")]
        for part in node.fqn:
            folders.insert(0, yaml_tree.child(folders[0], part))
        line = self._key_line(folders, key)
        return (PROJECT_FILE, line) if line else self._declared_place(node, None)

    @staticmethod
    def _key_line(entries: Iterable[Any], key: str) -> int | None:
        from gov_assets.settings.yaml_tree import child, entry, line_of

        for owner in entries:
            config = child(owner, "config")
            for holder in (child(config, "meta"), config, child(owner, "meta"), child(owner, "+meta"), owner):
                if found := entry(holder, key) or entry(holder, f"+{key}"):
                    return line_of(found[0])
        return None

    def _waiver_line(self, item: Finding) -> int | None:
        from gov_assets.settings.yaml_tree import items, line_of, text

        for waiver in items(self._tree(str(self._config_path)), "waivers"):
            named = (text(waiver, key) for key in ("code", "node", "related", "column"))
            if all(name in item.message for name in named if name):
                return line_of(waiver)
        return None

    def _text(self, path: str) -> str | None:
        if path not in self._texts:
            root = self._project.root
            try:
                self._texts[path] = read_text((root or Path()) / path) if root or Path(path).is_absolute() else None
            except GovError:
                self._texts[path] = None
        return self._texts[path]

    def _tree(self, path: str | None) -> Any:
        if path and path not in self._trees:
            try:
                self._trees[path] = compose_yaml(self._text(path) or "", Path(path))
            except GovError:
                self._trees[path] = None
        return self._trees.get(path or "")


def _scalars(tree: Any, depth: int = 4) -> Iterator[str]:
    """The keys and values near the top of a YAML tree."""
    if isinstance(tree.value, str):
        yield tree.value
    elif depth:
        for item in tree.value:
            for part in item if isinstance(item, tuple) else [item]:
                yield from _scalars(part, depth - 1)


def _call_pattern(target: Node) -> str:
    name = rf"""['"]{re.escape(target.name)}['"]"""
    if target.source_name:
        return (
            rf"""\bsource\s*\(\s*(?:\w+\s*=\s*)?['"]{re.escape(target.source_name)}['"]\s*,\s*(?:\w+\s*=\s*)?{name}"""
        )
    other_version = rf"""(?!\s*,\s*v(?:ersion)?\s*=(?!\s*['"]?{re.escape(target.version or "")}\b))"""
    return rf"""\bref\s*\(\s*(?:['"][^'"]*['"]\s*,\s*)?{name}{other_version}"""


def _search(text: str | None, pattern: str, from_line: int | None = None, last: bool = False) -> int | None:
    if not text:
        return None
    # What stands in a Jinja comment makes no edge.
    text = without_comments(text)
    lines = [text.count("\n", 0, match.start()) + 1 for match in re.finditer(pattern, text)]
    lines = [line for line in lines if line >= (from_line or 1)]
    return lines[-1 if last else 0] if lines else None
