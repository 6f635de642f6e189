"""Descriptions follow plain copies and renames.

A file of digests tells the descriptions that were carried here, which follow later changes, from those that people
wrote, which stay. Without that file, every description counts as a person's.
"""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Literal

import msgspec

from gov_assets.editing.diff import line_end
from gov_assets.editing.edits import Edits
from gov_assets.editing.yaml_project import NotEditable, ProjectYaml
from gov_assets.editing.yaml_text import literal
from gov_assets.lineage.result import Lineage
from gov_assets.metadata.lake.limits import shortened
from gov_assets.metadata.propagate.entries import column_entry
from gov_assets.model.errors import GovError
from gov_assets.model.finding import Finding, finding
from gov_assets.model.project import Node
from gov_assets.model.tags import column_path
from gov_assets.warehouses.kinds import kind_of

RECORD_NAME = "governance.descriptions.json"


class _Record(msgspec.Struct):
    version: Literal[1]
    # Digests of the text in YAML, by node and column.
    carried: dict[str, dict[str, str]]


class Descriptions:
    def __init__(self, files: ProjectYaml, lineage: Lineage) -> None:
        self._files = files
        self._lineage = lineage
        self._texts: dict[str, dict[str, str]] = {}
        self._carried = _read_record(files.edits)

    def carry(self, node: Node) -> Iterator[Finding]:
        texts, carried = self._texts_of(node.id), self._carried.setdefault(node.id, {})
        for path, origin in self._lineage.copies(node.id).items():
            key, whole = path.lower(), self._texts_of(origin.node).get(origin.path.lower())
            if not whole or (key in texts and key not in carried):
                continue
            # BigQuery refuses the whole patch, tags included, for one long description.
            limit = kind_of(self._files.project.adapter).column_description_limit
            text = shortened(whole, limit) if limit else whole
            if texts.get(key) == text:
                continue
            try:
                is_written = self._write(node, path, text)
            except NotEditable:
                # It still reaches the models below.
                texts.setdefault(key, whole)
                continue
            if is_written:
                texts[key] = text
            if is_written and text != whole:
                message = f"The description of {node.label}.{path} is cut to {limit:,} characters."
                advice = "shorten it upstream: BigQuery holds no more."
                yield finding("shortened-description", node.id, message, advice, severity="warn", column=path)

    def remember(self) -> None:
        project = self._files.project
        known = project.nodes.keys() | project.disabled.keys()
        carried = {node_id: digests for node_id, digests in self._carried.items() if digests and node_id in known}
        _put_record(self._files.edits, carried)

    def _write(self, node: Node, path: str, text: str) -> bool:
        """Goes by the file, which may be newer than the manifest."""
        entry, carried = column_entry(self._files, self._lineage, node, path), self._carried[node.id]
        written = str(entry.get("description") or "")
        if written.strip() and _digest(written) != carried.get(path.lower()):
            carried.pop(path.lower(), None)
            return False
        entry["description"] = literal(text)
        carried[path.lower()] = _digest(entry["description"])
        return True

    def _texts_of(self, node_id: str) -> dict[str, str]:
        """As dbt renders them, by path in lower case."""
        if node_id not in self._texts:
            columns = self._files.project.nodes[node_id].columns
            self._texts[node_id] = {
                column_path(column).lower(): text for column in columns if (text := (column.description or "").strip())
            }
        return self._texts[node_id]


def rename_in_record(edits: Edits, new_ids: Mapping[str, str]) -> None:
    """Renames nodes in governance.descriptions.json, so that their descriptions go on following those upstream."""
    _put_record(edits, {new_ids.get(node_id, node_id): digests for node_id, digests in _read_record(edits).items()})


def _read_record(edits: Edits) -> dict[str, dict[str, str]]:
    stored = edits.read(RECORD_NAME)
    try:
        return msgspec.json.decode(stored, type=_Record).carried if stored.strip() else {}
    except (msgspec.DecodeError, UnicodeError) as error:
        raise GovError(f"{edits.root / RECORD_NAME} cannot be read: {error}") from None


def _put_record(edits: Edits, carried: dict[str, dict[str, str]]) -> None:
    if carried != _read_record(edits):
        text = msgspec.json.format(msgspec.json.encode(_Record(1, carried), order="sorted")).decode() + "\n"
        edits.put(RECORD_NAME, text.replace("\n", line_end(edits.read(RECORD_NAME))))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
