"""Ways round the parts of Dagster that are slow with thousands of checks. All of them use what is not public."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from dagster import (
    AssetCheckEvaluation,
    AssetCheckKey,
    AssetCheckResult,
    AssetKey,
    GraphDefinition,
    OpExecutionContext,
    OutputMapping,
)
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as Target,
)
from dagster._core.definitions.dependency import NodeHandle
from dagster._core.storage.event_log.sqlite.sqlite_event_log import INDEX_SHARD_NAME, SqliteEventLogStorage


class IndexedGraph(GraphDefinition):
    """Dagster searches all outputs for each output. Here they all come from the last op."""

    @cached_property
    def _mappings_by_output(self) -> dict[str, OutputMapping]:
        return {mapping.graph_output_name: mapping for mapping in self.output_mappings}

    def get_output_mapping(self, output_name: str) -> OutputMapping:
        return self._mappings_by_output[output_name]

    def resolve_output_to_destinations(self, output_name: str, handle: NodeHandle | None) -> Sequence[Any]:
        return []


class CheckEvents:
    """An AssetCheckResult is stored as an output and an evaluation. Only a later step needs the output."""

    def __init__(self, context: OpExecutionContext) -> None:
        self._instance = context.instance
        # With a partition, Dagster knows best which materialization a check describes.
        self._needs_results = len(context.job_def.graph.nodes) > 1 or context.has_partition_key
        specs = context.assets_def.node_check_specs_by_output_name.values()
        self._blocking = {spec.key for spec in specs if spec.blocking}
        self._targets: dict[AssetKey | None, Target | None] = {}

    def of(self, results: Sequence[AssetCheckResult]) -> Iterator[AssetCheckResult | AssetCheckEvaluation]:
        return iter(results) if self._needs_results else self.evaluations(results)

    def evaluations(self, results: Sequence[AssetCheckResult]) -> Iterator[AssetCheckEvaluation]:
        """An asset's checks come after its materialization, so that is looked up once."""
        new = [key for key in {result.asset_key for result in results} - self._targets.keys() if key]
        self._targets |= dict.fromkeys(new)
        for record in self._instance.get_asset_records(new) if new else ():
            if latest := record.asset_entry.last_materialization_record:
                target = Target(storage_id=latest.storage_id, run_id=latest.run_id, timestamp=latest.timestamp)
                self._targets[record.asset_entry.asset_key] = target
        for result in results:
            fields = result._asdict()
            yield AssetCheckEvaluation(
                **fields,
                target_materialization_data=self._targets[result.asset_key],
                blocking=AssetCheckKey(fields["asset_key"], fields["check_name"]) in self._blocking,
            )


@contextlib.contextmanager
def event_log_kept_open(context: OpExecutionContext) -> Iterator[None]:
    """Dagster connects to SQLite anew for each event, and SQLite rewrites its log whenever the last connection ends."""
    storage = context.instance.event_log_storage
    with contextlib.ExitStack() as connections:
        if isinstance(storage, SqliteEventLogStorage):
            for shard in (INDEX_SHARD_NAME, context.run.run_id):
                with contextlib.suppress(sqlite3.Error):
                    idle = connections.enter_context(contextlib.closing(sqlite3.connect(storage.path_for_shard(shard))))
                    idle.execute("select count(*) from sqlite_master").fetchall()
        yield
