"""Writes the tables of BigQuery datasets into dbt's sources."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from gov_assets.dbt.project_file import PROJECT_FILE
from gov_assets.editing.yaml_project import Entry, NotEditable, ProjectYaml, child_list, ensure_named, find_named
from gov_assets.metadata.lake.pull_table import update_table
from gov_assets.model.config import Config
from gov_assets.model.errors import GovError
from gov_assets.model.finding import Finding, finding
from gov_assets.model.project import Node, Relation
from gov_assets.settings.files import load_yaml
from gov_assets.warehouses.base import NotFoundError
from gov_assets.warehouses.bigquery.schema import Resource
from gov_assets.warehouses.bigquery.tables import newest_shard, relation_of

if TYPE_CHECKING:
    from gov_assets.warehouses.bigquery.api import BigQueryApi


class Dataset(NamedTuple):
    project: str
    name: str

    def __str__(self) -> str:
        return f"{self.project}.{self.name}"


class Pull:
    def __init__(self, api: BigQueryApi, files: ProjectYaml, config: Config, default_project: str) -> None:
        self._api = api
        self._files = files
        self._config = config
        self._default_project = default_project
        project = files.project
        self._built = {relation_of(node) for node in project.nodes.values() if node.is_buildable}
        self._sources: dict[Dataset, list[Node]] = defaultdict(list)
        for node in (*project.nodes.values(), *project.disabled.values()):
            if node.kind == "source":
                self._sources[Dataset(*relation_of(node)[:2])].append(node)
        self._named = {node.source_name: dataset for dataset, nodes in self._sources.items() for node in nodes}

    def run(self, names: Sequence[str]) -> list[Finding]:
        """`names` are `[project.]dataset`. Without any, the datasets of the project's sources are pulled."""
        own = [dataset for dataset, nodes in self._sources.items() if any(map(self._is_editable, nodes))]
        datasets = list(dict.fromkeys(map(self._dataset, names))) or sorted(own)
        if not datasets:
            raise GovError("the project has no sources yet. Name the datasets to pull")
        return [item for dataset in datasets for item in self._pull(dataset)]

    def _is_editable(self, node: Node) -> bool:
        return node.id in self._files.project.nodes and node.package == self._files.project.name

    def _dataset(self, text: str) -> Dataset:
        match = re.fullmatch(r"(?:([\w.:-]+)[.:])?(\w+)", text)
        if not match:
            raise GovError(f"'{text}' is no dataset. Write DATASET or PROJECT.DATASET")
        known = [dataset for dataset in self._sources if dataset.name == match[2]]
        return Dataset(match[1] or (known[0].project if len(known) == 1 else self._default_project), match[2])

    def _pull(self, dataset: Dataset) -> Iterator[Finding]:
        try:
            listed = self._api.list_tables(*dataset)
        except GovError as error:
            raise GovError(f"cannot list the dataset {dataset}: {error}") from None
        declared = self._sources.get(dataset, [])
        tables = {node.id: relation_of(node).table for node in declared}
        known, shards = set(tables.values()), tuple(table[:-1] for table in tables.values() if table.endswith("*"))
        new = [name for name in sorted(listed) if name not in known and not name.startswith(shards)]
        new = [name for name in new if Relation(*dataset, name) not in self._built]
        targets = [(node, newest_shard(listed, tables[node.id])) for node in declared if self._is_editable(node)]
        wanted = sorted({*new, *(name for _, name in targets if name in listed)})
        resources = dict(zip(wanted, self._api.each(lambda name: self._get(dataset, name), wanted), strict=True))
        for node, name in targets:
            yield from self._update(node, resources.get(name))
        for name in new:
            if resource := resources[name]:
                yield from update_table(self._new_entry(dataset, name), resource, None, self._config)

    def _get(self, dataset: Dataset, table: str) -> Resource | None:
        try:
            with suppress(NotFoundError):
                return self._api.get_table(Relation(*dataset, table))
        except GovError as error:
            raise GovError(f"cannot read {dataset}.{table}, so nothing was edited: {error}") from None
        return None

    def _update(self, node: Node, resource: Resource | None) -> Iterator[Finding]:
        if resource is None:
            message = f"{node.label} is declared, and there is no {node.relation}."
            yield finding("not-in-lake", node.id, message, "remove the entry if the table is gone.", severity="warn")
            return
        try:
            yield from update_table(self._files.entry(node), resource, node, self._config)
        except NotEditable as error:
            yield finding("metadata-conflict", node.id, f"{node.label} was not updated: {error}.", "edit it by hand.")

    def _new_entry(self, dataset: Dataset, table: str) -> Entry:
        declared = self._sources.get(dataset, [])
        sibling = next(filter(self._is_editable, declared), None)
        source = self._source_of(sibling) if sibling else self._new_source(dataset)
        tables = child_list(source, "tables")
        # Another table, under an identifier, may have taken this one's name.
        taken = {node.name for nodes in self._sources.values() for node in nodes if node.source_name == source["name"]}
        name = table
        while name in taken or find_named(tables, name):
            name += "_"
        entry = ensure_named(tables, name)
        if name != table:
            entry["identifier"] = table
        if not table.isidentifier():
            entry["quoting"] = {"identifier": True}
        return entry

    def _source_of(self, node: Node) -> Entry:
        table = self._files.entry(node)
        sources: list[Entry] = self._files.file(node.path)["sources"]
        return next(source for source in sources if any(entry is table for entry in source.get("tables") or ()))

    def _new_source(self, dataset: Dataset) -> Entry:
        name = dataset.name
        if self._named.setdefault(name, dataset) != dataset or dataset in self._sources:
            name = re.sub(r"\W", "_", str(dataset))
        source = self._files.source(self._sources_file, name)
        if dataset.project != self._default_project:
            source.setdefault("database", dataset.project)
        if name != dataset.name:
            source.setdefault("schema", dataset.name)
        return source

    @cached_property
    def _sources_file(self) -> str:
        folders = load_yaml(self._files.edits.root / PROJECT_FILE).get("model-paths") or ["models"]
        return str(PurePosixPath(folders[0], "sources.yml"))
