"""An automation condition for which warnings do not count.

It is made of Dagster's own conditions, since the default automation sensor passes over any other. Those cannot see a
check's severity, but they can see the tags of the run that evaluated it.
"""

from collections.abc import Sequence, Set
from typing import Any

from dagster import (
    AssetCheckResult,
    AssetCheckSeverity,
    AssetKey,
    AssetSelection,
    AutomationCondition,
    OpExecutionContext,
)

from gov_assets.model.finding import SOURCE_FRESHNESS
from gov_assets.orchestration.running import private
from gov_assets.orchestration.storage.run_log import GOVERNED_TAG

# "true" on a run whose failed checks are all warnings, or about sources or held models.
_ONLY_WARNED = "gov_assets/only_warned"


def gates_passed() -> AutomationCondition[Any]:
    """Dagster's `all_deps_blocking_checks_passed()`, but it waits for no warning and for no source's check."""
    when: Any = AutomationCondition
    passed = when.check_passed() | when.will_be_requested()
    settled = passed | (when.check_failed() & when.executed_with_tags(tag_values={_ONLY_WARNED: "true"}))
    never_run = when.missing() & ~when.in_progress() & ~when.execution_failed()

    def all_checks(condition: Any) -> Any:
        return when.all_checks_match(condition, blocking_only=True)

    dbt = AssetSelection.kind("dbt")
    # A held model was planned, and not built.
    models = when.all_deps_match(all_checks(passed) | (all_checks(settled) & ~when.execution_failed())).allow(dbt)
    sources = when.all_deps_match(all_checks(settled | never_run)).ignore(dbt)
    condition: AutomationCondition[Any] = (models & sources).with_label("gates_passed")
    return condition


class WarningTag:
    def __init__(self, context: OpExecutionContext) -> None:
        self._context = context
        self._has_failures = self._has_errors = False

    def take(self, results: Sequence[AssetCheckResult], held: Set[AssetKey]) -> None:
        """Before the results are stored."""
        for result in (result for result in results if not result.passed):
            self._has_failures = True
            is_exempt = result.asset_key in held or str(result.check_name).startswith(SOURCE_FRESHNESS)
            if result.severity == AssetCheckSeverity.ERROR and not is_exempt and not self._has_errors:
                self._has_errors = True
                self._set("false")

    def close(self) -> None:
        context = self._context
        if self._has_errors or not self._has_failures:
            return
        run = context.instance.get_run_by_id(context.run.run_id)
        # The tag would also speak for the run's other blocking checks.
        open_checks = private.blocking_checks_without(context, GOVERNED_TAG)
        for each in private.check_evaluations(context.instance, context.run.run_id) if open_checks else ():
            if each.passed or each.severity == AssetCheckSeverity.WARN:
                open_checks.discard(each.asset_check_key)
        if run and _ONLY_WARNED not in run.tags and not open_checks:
            self._set("true")

    def _set(self, value: str) -> None:
        self._context.instance.add_run_tags(self._context.run.run_id, {_ONLY_WARNED: value})
