"""The sensor that delivers alerts. A `run_status_sensor` would lose them: it moves on even when its body fails."""

import time
from collections.abc import Callable, Set

from dagster import AssetKey, DefaultSensorStatus, SensorDefinition, SensorEvaluationContext, SkipReason, sensor

from gov_assets.model.config import Config
from gov_assets.model.errors import GovError
from gov_assets.orchestration.alerting.delivery import Round, mark_start
from gov_assets.orchestration.alerting.store import AlertStore, Busy, CursorStore, InstanceStore
from gov_assets.orchestration.storage.private import has_value_store, is_preview, location_name
from gov_assets.orchestration.storage.run_log import GOVERNED_TAG
from gov_assets.workspace.settings import load_for_alerts
from gov_assets.workspace.workspace import Workspace

# With the time-out of the last request, a tick stays under half of the 60 seconds that Dagster allows.
_READ_SECONDS = 4
_SEND_SECONDS = 8

# The projects for which this process has defined a sensor.
WATCHED: set[str] = set()


def project_sensor(
    workspace: Workspace, project: str, asset_keys: Set[AssetKey], name: str = "governance_alerts"
) -> SensorDefinition:
    return governance_alerts_sensor(
        lambda: load_for_alerts(workspace.reloaded().config_path), project=project, asset_keys=asset_keys, name=name
    )


def governance_alerts_sensor(
    load_config: Callable[[], Config],
    *,
    project: str,
    asset_keys: Set[AssetKey],
    name: str = "governance_alerts",
    clock: Callable[[], float] = time.time,
) -> SensorDefinition:
    """Sends what the project's governed runs found to the receivers in governance.yml."""
    WATCHED.add(project)

    def deliver(context: SensorEvaluationContext, store: AlertStore) -> tuple[int, list[str]]:
        reader = f"{location_name(context)}/{name}"
        try:
            config = load_config()
        except GovError as error:
            mark_start(store, reader, clock())
            return 0, [str(error)]
        alerting = Round(context.instance, store, config.alerts, project, context.log, clock)
        alerting.take_new_runs(reader, asset_keys, _READ_SECONDS)
        problems = alerting.send(_SEND_SECONDS)
        for problem in problems:
            context.log.error(problem)
        return alerting.sent, problems

    @sensor(
        name=name,
        description=f"Tells owners of the warnings, failed gates and failed tests of {project}, and of their end.",
        default_status=DefaultSensorStatus.RUNNING,
        minimum_interval_seconds=30,
        metadata={GOVERNED_TAG: project},
    )
    def governance_alerts(context: SensorEvaluationContext) -> SkipReason:
        if is_preview(context):
            return SkipReason("A preview sends nothing. `gov alerts test` shows where an alert would go.")
        if has_value_store(context.instance):
            store = InstanceStore(context.instance, project)
            try:
                with store.leased(wait=False):
                    sent, problems = deliver(context, store)
            except Busy as error:
                return SkipReason(f"Waiting: {error}.")
        else:
            cursor = CursorStore(context.cursor)
            sent, problems = deliver(context, cursor)
            if cursor.cursor != context.cursor:
                # A failed tick loses its cursor. The next one that has nothing to store fails in its place.
                context.update_cursor(cursor.cursor)
                return SkipReason(" ".join([_summary(sent), *problems]))
        if problems:
            raise GovError("\n".join([*problems, _summary(sent)]))
        return SkipReason(_summary(sent))

    return governance_alerts


def _summary(sent: int) -> str:
    return f"Messages sent: {sent}." if sent else "Nothing was sent."
