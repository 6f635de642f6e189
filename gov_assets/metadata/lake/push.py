"""Sets the descriptions and policy tags of the lake's tables from PostgreSQL's comments."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from gov_assets.metadata.exempt import report_of
from gov_assets.metadata.lake.limits import (
    lake_relations,
)
from gov_assets.metadata.lake.push_table import TableChange, TableComments, not_in_lake
from gov_assets.metadata.postgres.extras import needing_postgres
from gov_assets.model.config import Config
from gov_assets.model.errors import GovError
from gov_assets.model.finding import Finding, Report, finding
from gov_assets.model.metadata_config import LakeConfig
from gov_assets.model.project import Relation
from gov_assets.model.section import expand_variables
from gov_assets.model.tags import tag_key
from gov_assets.warehouses.base import Access, NotFoundError
from gov_assets.warehouses.bigquery import open_api
from gov_assets.warehouses.bigquery.schema import Resource
from gov_assets.workspace.settings import load_settings

if TYPE_CHECKING:
    from gov_assets.metadata.postgres.live import CommentedTable
    from gov_assets.warehouses.bigquery.api import BigQueryApi


@dataclass
class PushOutcome:
    """What became of one table."""

    relation: Relation
    changes: list[TableChange] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    # Why BigQuery could not be read or written.
    failure: str | None = None

    def diff(self) -> str:
        lines = [f"--- {self.relation}", f"+++ {self.relation}"] if self.changes else []
        for what, old, new in self.changes:
            values = (("-", old), ("+", new))
            lines += [f"{sign}{what}: {json.dumps(text, ensure_ascii=False)}" for sign, text in values if text]
        return "".join(f"{line}\n" for line in lines)


class PushResult(NamedTuple):
    diff: str
    # How many tables.
    changed: int
    report: Report
    failures: list[str]


def push(config_path: Path | None, environ: Mapping[str, str], *, write: bool, allow_untag: bool) -> PushResult:
    config = load_settings(config_path, environ).config
    if config_path is None or config.metadata.postgres is None or config.metadata.lake is None:
        raise GovError(f"push needs metadata.postgres and metadata.lake in {config_path or 'governance.yml'}")
    with needing_postgres():
        from gov_assets.metadata.postgres.live import read_tables
    lake = msgspec.convert(_expanded(msgspec.to_builtins(config.metadata.lake), environ), LakeConfig)
    api = open_api(Access({"method": "oauth", "project": lake.project, **lake.connection}, config_path.parent))
    tables = read_tables(expand_variables(config.metadata.postgres, environ))
    outcomes = _Push(api, config, lake, write, allow_untag).run(tables)
    return PushResult(
        diff="".join(outcome.diff() for outcome in outcomes),
        changed=sum(bool(outcome.changes) for outcome in outcomes),
        report=report_of([item for outcome in outcomes for item in outcome.findings], config),
        failures=[f"{outcome.relation}: {outcome.failure}" for outcome in outcomes if outcome.failure],
    )


@dataclass(frozen=True)
class _Push:
    api: BigQueryApi
    config: Config
    lake: LakeConfig
    write: bool
    allow_untag: bool

    def run(self, tables: Sequence[CommentedTable]) -> list[PushOutcome]:
        for name, tag in self.config.policy_tags.names.items():
            if tag_key(tag) is None:
                raise GovError(f"policy_tags.names.{name} is not projects/P/locations/L/taxonomies/T/policyTags/N")
        covered = [table for table in tables if self.config.metadata.covers(table.schema, table.name)]
        claims = Counter(relation for table in covered for relation in self._relations(table))
        commented = [t for t in covered if t.comment or any(any(t.comments_on(column)) for column in t.columns)]
        return self.api.each(lambda table: self._push_table(table, claims), commented)

    def _relations(self, table: CommentedTable) -> list[Relation]:
        return lake_relations(self.lake, table.schema, table.name)

    def _push_table(self, table: CommentedTable, claims: Counter[Relation]) -> PushOutcome:
        wanted = TableComments(table, self.config, self.allow_untag)
        first = self._relations(table)[0]
        if wanted.invalid:
            return PushOutcome(first, findings=wanted.invalid)
        relations = [relation for relation in self._relations(table) if claims[relation] == 1]
        if not relations:
            message = f"{table} and another table both map to {first}, so it is left untouched."
            advice = "put the one that is not replicated in metadata.exclude."
            return PushOutcome(first, findings=[finding("metadata-conflict", str(table), message, advice)])
        try:
            for relation in relations:
                with suppress(NotFoundError):
                    return self._apply(wanted, relation)
            if table.is_partition and _has_own_comments(table):
                return PushOutcome(first, findings=self._lost_in_parent(table, wanted))
        except GovError as error:
            return PushOutcome(relation, failure=str(error))
        message = f"{table} is not replicated yet: there is no {first}."
        return PushOutcome(first, findings=[] if table.is_partition else [not_in_lake(str(table), None, message)])

    def _lost_in_parent(self, table: CommentedTable, wanted: TableComments) -> list[Finding]:
        """Partitions are often replicated as their parent alone, whose tags then have to cover theirs."""
        while table.parents:
            table = table.parents[0]
            for relation in self._relations(table):
                with suppress(NotFoundError):
                    self.api.get_table(relation)
                    return list(wanted.not_covered_by(table))
        return []

    def _apply(self, wanted: TableComments, relation: Relation) -> PushOutcome:
        outcome = PushOutcome(relation)

        def edit(resource: Resource) -> None:
            changes, outcome.findings = wanted.apply(resource)
            # After a patch whose answer was lost, the next pass finds nothing left to change.
            outcome.changes = changes or outcome.changes

        if self.write:
            self.api.edit_table(relation, edit)
        else:
            edit(self.api.get_table(relation))
        return outcome


def _has_own_comments(partition: CommentedTable) -> bool:
    """Also those of a partition above it. Without any, it has the policies of the whole table."""
    return partition.is_partition and (
        any(partition.columns.values()) or any(map(_has_own_comments, partition.parents))
    )


def _expanded(value: Any, environ: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _expanded(item, environ) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_expanded(item, environ) for item in value]
    return expand_variables(value, environ) if isinstance(value, str) else value
