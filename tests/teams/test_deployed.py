"""A real daemon and the real UI, in front of one code location."""

import contextlib
import os
import re
import subprocess
import time

import dagster as dg
import pytest
from dagster._core.execution.backfill import PartitionBackfill
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster._core.workspace.load_target import WorkspaceFileTarget
from playwright.sync_api import expect

from gov_assets import build_definitions
from tests.alerts.test_daemon import daemon
from tests.deploy.test_ui import answers, photograph
from tests.support.browser import browser_page
from tests.support.projects import BIN, fresh_sources, key, load, tiny, wait_for
from tests.support.receivers import Webhook, free_port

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


SERVED = """
import dagster as dg
from gov_assets import build_definitions

below = dg.asset(name="export", deps=["healthy"])(lambda: None)
own = {"assets": [below], "jobs": [dg.define_asset_job("everything")], "executor": dg.in_process_executor}
defs = dg.Definitions.merge(build_definitions("dbt"), dg.Definitions(**own))
"""


def test_the_ui_leads_to_a_stale_source_previews_the_sensor_and_builds_what_was_held(tmp_path):
    models = {"models/orders.sql": "from {{ source('raw', 'orders') }}", "models/healthy.sql": "select 1 as id"}
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with contextlib.ExitStack() as stack:
        hook = stack.enter_context(Webhook())
        settings = {"alerts": {"default": [hook.url]}}
        folder = tiny(tmp_path / "dbt", models | {"models/sources.yml": fresh_sources("orders")}, settings)
        folder.write({"../location.py": SERVED, "../workspace.yaml": WORKSPACE, "../dagster.yaml": SETTINGS})
        load(folder, "orders", hours_ago=100)
        instance = stack.enter_context(dg.DagsterInstance.from_config(str(tmp_path)))
        command = [BIN / "dagster-webserver", "-w", "workspace.yaml", "-h", "127.0.0.1", "-p", str(port)]
        server = subprocess.Popen(command, env=os.environ | {"DAGSTER_HOME": str(tmp_path)}, cwd=tmp_path)
        stack.callback(server.wait, 60)
        stack.callback(server.terminate)
        wait_for(lambda: answers(url))
        page = stack.enter_context(browser_page())
        page.set_default_timeout(60_000)
        expect.set_options(timeout=60_000)
        page.route(lambda address: not address.startswith(url), lambda route: route.abort())

        def finished_runs(count):
            return len(runs := [run for run in instance.get_runs() if run.is_finished]) == count and runs

        try:
            page.goto(f"{url}/locations/tiny/jobs/everything")
            page.get_by_role("button", name="Materialize all").click()
            page.get_by_text("Launched run").wait_for()
            (failed,) = wait_for(lambda: finished_runs(1))
            assert failed.is_failure
            assert instance.get_latest_materialization_event(key("export"))

            page.goto(f"{url}/assets/orders")
            expect(page.get_by_text("raw.orders is 4.2 days old").first).to_be_visible()
            page.get_by_role("row").filter(has_text="held_by").get_by_role("link").click()
            expect(page).to_have_url(re.compile("/assets/raw/orders"))
            expect(page.get_by_text("age_hours").first).to_be_visible()

            page.goto(f"{url}/locations/tiny/sensors/governance_alerts")
            page.get_by_role("button", name="Preview tick result").click()
            page.get_by_role("button", name="Continue").click()
            expect(page.get_by_text("A preview sends nothing").first).to_be_visible()
            assert hook.received == []
            build_definitions(folder.root).resolve_sensor_def("governance_alerts").evaluate_tick(
                dg.build_sensor_context(instance)
            )
            assert hook.wait()[0]["run_id"] == failed.run_id

            load(folder, "orders")
            page.goto(f"{url}/runs/{failed.run_id}")
            page.get_by_role("button", name=re.compile("^Re-execute")).locator("xpath=following::button[1]").click()
            page.get_by_text("From asset failure").click()
            again = wait_for(lambda: finished_runs(2), 120)[0]
        finally:
            photograph(page, "last")

    assert again.is_success
    assert again.asset_selection == {key("orders")}
    assert folder.tables() == {"orders", "healthy"}
