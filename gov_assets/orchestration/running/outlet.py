"""How results leave the op, so that a fault stops what is below it and nothing else.

Dagster abandons every step below a failed op. So where other assets wait for some of the models, the build op succeeds,
gives no output for a model that is at fault, and leaves failing the run to a later op.
"""

from collections.abc import Iterator, Sequence, Set
from typing import Any

from dagster import (
    AssetCheckResult,
    AssetCheckSeverity,
    AssetKey,
    AssetMaterialization,
    Failure,
    OpExecutionContext,
    Output,
)

from gov_assets.orchestration.defining.automation import WarningTag
from gov_assets.orchestration.defining.private import output_names
from gov_assets.orchestration.running import private
from gov_assets.orchestration.running.retries import retry_from_asset_failure

# The output that starts the later op.
FAULTS = "faults"


class ResultOutlet:
    def __init__(self, context: OpExecutionContext) -> None:
        self._context = context
        private.allow_checks_without_outputs(context)
        awaited = private.awaited_assets(context)
        self._events = private.CheckEvents(context, awaited)
        self._tag = WarningTag(context)
        self._outputs = output_names(context.assets_def)
        self._specs = context.assets_def.specs_by_key
        self._own_checks = private.checks_of_op(context)
        self._awaited = awaited if FAULTS in context.op_def.output_dict else set()
        # What is kept back until it is known whether its asset is sound, and whether this op fails.
        self._built: dict[AssetKey, dict[str, Any]] = {}
        self._results: list[AssetCheckResult] = []

    def built(self, key: AssetKey, metadata: dict[str, Any]) -> Iterator[Any]:
        # Dagster wants a parent's output first.
        parents = (dep.asset_key for dep in self._specs[key].deps)
        if key in self._awaited or not self._built.keys().isdisjoint(parents):
            self._built[key] = metadata
        elif self._outputs[key] in self._context.op_def.output_dict:
            yield Output(None, self._outputs[key], metadata=metadata)
        else:
            yield from self._materializations(key, metadata)

    def checked(self, results: Sequence[AssetCheckResult], held: Set[AssetKey] = frozenset()) -> Iterator[Any]:
        self._tag.take(results, held)
        now: list[AssetCheckResult] = []
        for result in results:
            is_kept = result.asset_key in self._built or (self._awaited and _is_error(result))
            (self._results if is_kept else now).append(result)
        yield from self._check_events(now)

    def close(self, failure: Failure | None, unsound: Set[AssetKey]) -> Iterator[Any]:
        """Raises the failure, unless a later op will."""
        errors = [result for result in self._results if _is_error(result)]
        unsound = {*unsound, *(result.asset_key for result in errors if result.asset_key)}
        yield from self._release(unsound)
        yield from self._check_events([result for result in self._results if not _is_error(result)])
        self._tag.close()
        policy = private.retry_policy(self._context)
        will_retry = failure and failure.allow_retries and policy and self._context.retry_number < policy.max_retries
        if failure and self._awaited and not will_retry:
            # Yielded, they would fail this op.
            for evaluation in self._events.evaluations(errors):
                self._context.log_event(evaluation)  # type: ignore[arg-type]
            if self._awaited - (self._built.keys() - unsound):
                retry_from_asset_failure(self._context)
            yield Output(None, FAULTS, metadata={**failure.metadata, FAULTS: failure.description})
            return
        yield from self._check_events(errors)
        if failure:
            raise failure

    def break_off(self) -> Iterator[Any]:
        """The tables stand, although nothing below them will run."""
        yield from self._release(set(self._built))
        yield from self._check_events(self._results)

    def _release(self, unsound: Set[AssetKey]) -> Iterator[Any]:
        for key, metadata in self._built.items():
            if key in unsound:
                yield from self._materializations(key, metadata)
            else:
                yield Output(None, self._outputs[key], metadata=metadata)

    def _materializations(self, key: AssetKey, metadata: dict[str, Any]) -> Iterator[AssetMaterialization]:
        context = self._context
        is_partitioned = self._specs[key].partitions_def and private.has_partitions(context)
        partitions: Sequence[str | None] = context.partition_keys if is_partitioned else (None,)
        for partition in partitions:
            yield AssetMaterialization(key, metadata=metadata, partition=partition)

    def _check_events(self, results: Sequence[AssetCheckResult]) -> Iterator[Any]:
        own = [result for result in results if (result.asset_key, result.check_name) in self._own_checks]
        yield from self._events.of(own)
        yield from self._events.evaluations(
            [result for result in results if (result.asset_key, result.check_name) not in self._own_checks]
        )


def _is_error(result: AssetCheckResult) -> bool:
    return not result.passed and result.severity == AssetCheckSeverity.ERROR
