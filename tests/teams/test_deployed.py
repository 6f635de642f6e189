"""A real daemon in front of one code location."""

import time

import dagster as dg
import pytest
from dagster._core.execution.backfill import PartitionBackfill
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster._core.workspace.load_target import WorkspaceFileTarget

from tests.alerts.test_daemon import daemon
from tests.support.projects import key, tiny, wait_for

pytestmark = pytest.mark.slow

WORKSPACE = {"load_from": [{"python_file": {"relative_path": "location.py", "location_name": "tiny"}}]}
SETTINGS = {
    "telemetry": {"enabled": False},
    "nux": {"enabled": False},
    "run_coordinator": {"module": "dagster.core.run_coordinator", "class": "DefaultRunCoordinator"},
}
AUTOMATED = """
import dagster as dg
from gov_assets import GovernedProject, gates_passed

days = dg.DailyPartitionsDefinition("2026-01-03", end_date="2026-01-05")
models = GovernedProject("dbt").assets(partitions_def=days)


@dg.asset(deps=["batched"], automation_condition=dg.AutomationCondition.eager() & gates_passed())
def report():
    pass


# Like the default sensor, it is evaluated in the daemon, which knows nothing of gov_assets.
automation = dg.AutomationConditionSensorDefinition(
    "automation", target="report", default_status=dg.DefaultSensorStatus.RUNNING, minimum_interval_seconds=5
)
defs = dg.Definitions(assets=[models, report], sensors=[automation], executor=dg.in_process_executor)
"""
DAYS = "select unnest(range(date '2026-01-01', date '2026-01-09', interval 1 day)) as seen"
BATCHED = """
{{ config(materialized='incremental', incremental_strategy='microbatch', event_time='seen', batch_size='day',
          begin='2026-01-01') }}
select seen from {{ ref('days') }} cross join main.unlisted
"""


def test_a_backfill_builds_its_days_and_automation_goes_on_below_a_warning(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"models/days.sql": "{{ config(event_time='seen') }}" + DAYS, "models/unlisted.sql": "select 1 as n"}
    folder = tiny(tmp_path / "dbt", files | {"models/batched.sql": BATCHED})
    folder.write({"../location.py": AUTOMATED, "../workspace.yaml": WORKSPACE, "../dagster.yaml": SETTINGS})
    target = WorkspaceFileTarget(paths=[str(tmp_path / "workspace.yaml")])
    with dg.DagsterInstance.from_config(str(tmp_path)) as instance:
        with WorkspaceProcessContext(instance, target) as workspace:
            graph = workspace.create_request_context().asset_graph
            keys = [key(name) for name in ("days", "unlisted", "batched")]
            backfill = PartitionBackfill.from_asset_partitions(
                "days", graph, ["2026-01-03", "2026-01-04"], keys, time.time(), {}, instance, False, None, None, None
            )
        with daemon(tmp_path):
            # `eager()` reacts to what happens after its first look.
            wait_for(lambda: instance.schedule_storage.get_auto_materialize_asset_evaluations(key("report"), 1))
            instance.add_backfill(backfill)
            wait_for(lambda: instance.get_latest_materialization_event(key("report")))
        check = instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(key("batched"), "authorization"))

    assert check.status.value == "FAILED"
    assert folder.sql("select day(seen) from batched order by 1") == [(3,), (4,)]
