"""Keeps a re-execution from ending green while assets that the first run skipped are still unbuilt.

Dagster's "From failure" repeats no skipped step, and the steps below a held model are skipped ones.
"""

from collections.abc import Iterator

from dagster import (
    AssetKey,
    AssetRecordsFilter,
    AssetSelection,
    DagsterInstance,
    DagsterRun,
    Failure,
    OpExecutionContext,
)

from gov_assets.model.wording import few
from gov_assets.orchestration.running import private

_STRATEGY_TAG = "dagster/retry_strategy"


def retry_from_asset_failure(context: OpExecutionContext) -> None:
    """For automatic retries. The tag goes on the run, since Dagster's implicit job has none of ours."""
    if context.run.tags.get(_STRATEGY_TAG) != "ALL_STEPS":
        context.instance.add_run_tags(context.run.run_id, {_STRATEGY_TAG: "FROM_ASSET_FAILURE"})


def require_nothing_skipped(context: OpExecutionContext) -> None:
    graph, unbuilt, first = private.asset_graph(context), set[AssetKey](), context.run
    below = AssetSelection.assets(*context.assets_def.keys).downstream().resolve(graph)
    for run in _earlier_runs(context.instance, context.run):
        for key, skipped_at in private.skipped_assets(context, run.run_id):
            is_partitioned = graph.get(key).is_partitioned and private.has_partitions(context)
            partitions = context.partition_keys if is_partitioned else None
            since = AssetRecordsFilter(key, asset_partitions=partitions, after_timestamp=skipped_at)
            if key in below and not context.instance.fetch_materializations(since, limit=1).records:
                unbuilt.add(key)
                first = run
    if unbuilt:
        names = few(sorted(key.to_user_string() for key in unbuilt), 10)
        raise Failure(
            f'The models are built. But "From failure" does not repeat what an earlier run skipped: {names}. '
            f'Materialize those assets, or re-execute the run {first.run_id[:8]} "From asset failure".',
            allow_retries=False,
        )


def _earlier_runs(instance: DagsterInstance, run: DagsterRun) -> Iterator[DagsterRun]:
    while run.parent_run_id and (parent := instance.get_run_by_id(run.parent_run_id)):
        run = parent
        yield run
