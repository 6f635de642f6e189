"""The real webserver in a real browser."""

import os
import re
import subprocess
import urllib.request

import dagster as dg
import pytest
from playwright.sync_api import expect

from gov_assets.cli.example import FAULTS
from tests.support.browser import browser_page
from tests.support.projects import BIN, REPOSITORY, example, wait_for
from tests.support.receivers import free_port

pytestmark = pytest.mark.slow


def answers(url):
    try:
        with urllib.request.urlopen(f"{url}/server_info", timeout=5):
            return True
    except OSError:
        return False


@pytest.fixture
def served(tmp_path):
    shop = example(tmp_path / "shop", "reference", "test", "stale")
    settings = {"telemetry": {"enabled": False}, "nux": {"enabled": False}}
    # Without a daemon nothing takes a run off the queue.
    settings["run_coordinator"] = {"module": "dagster.core.run_coordinator", "class": "DefaultRunCoordinator"}
    shop.write({"../home/dagster.yaml": settings})
    port = free_port()
    environ = os.environ | {"DAGSTER_HOME": str(tmp_path / "home"), "DBT_PROJECT_DIR": str(shop.root)}
    command = [BIN / "dagster-webserver", "-w", REPOSITORY / "workspace.yaml", "-h", "127.0.0.1", "-p", str(port)]
    server = subprocess.Popen(command, env=environ, cwd=tmp_path)
    try:
        wait_for(lambda: answers(f"http://127.0.0.1:{port}"))
        yield shop, f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait(60)


def test_somebody_on_call_finds_each_cause_and_finishes_the_run(served):
    shop, url = served
    instance = dg.DagsterInstance.from_config(str(shop.root.parent / "home"))
    instance.report_runless_asset_event(dg.AssetMaterialization(["marts", "campaign_plan"], metadata={"before": 1}))
    with instance, browser_page(viewport={"width": 1360, "height": 760}) as page:

        def shows(*texts):
            for text in texts:
                expect(page.get_by_text(text).first).to_be_visible(timeout=120_000)

        def go(path):
            """Within the app, since loading it again takes seconds."""
            page.evaluate("path => history.pushState({}, '', path)", path)
            page.evaluate("dispatchEvent(new PopStateEvent('popstate', {state: {}}))")

        page.set_default_timeout(120_000)
        page.route(lambda address: not address.startswith(url), lambda route: route.abort())
        page.goto(f"{url}/locations/gov_assets/jobs/governed_build_job")
        page.get_by_role("button", name="Materialize all").click()
        page.get_by_text("Launched run").wait_for()
        # The graph's page keeps a core busy.
        go("/deployment/locations")
        first = wait_for(lambda: next((run for run in instance.get_runs() if run.is_finished), None), 400)
        assert "revenue" in shop.tables()
        assert shop.tables().isdisjoint({"dim_customers", "campaign_reach", "campaign_plan", "daily_activity"})

        go("/assets/marts/dim_customers?view=checks&checkDetail=publishing")
        shows("unique_dim_customers_user_id on dim_customers failed", "dim_customers was not published")
        go("/assets/raw/events")
        shows("What visitors did on the site.", "raw.events is 5 days old")
        go("/assets/marts/campaign_plan?view=checks&checkDetail=publishing")
        shows("held by campaign_reach", "Since")
        go("/assets/marts/campaign_plan?view=events")
        shows("held_since")
        page.get_by_role("row").filter(has_text="held_by").get_by_role("link").click()
        page.wait_for_url("**/assets/marts/campaign_reach*")
        page.get_by_role("tab", name="Checks").click()
        shows("models/marts/marketing/campaign_reach.sql:3", "gov allow campaign_reach revenue --write")
        go("/locations/gov_assets/sensors/governance_alerts")
        page.get_by_role("button", name="Preview tick result").click()
        page.get_by_role("button", name="Continue").click()
        shows("A preview sends nothing")

        for name in ("reference", "test", "stale"):
            shop.edit(FAULTS[name].path, FAULTS[name].new, FAULTS[name].old)
        go(f"/runs/{first.run_id}")
        shows("It holds: campaign_plan.")
        page.get_by_role("button", name="arrow_drop_down").click()
        page.get_by_role("menuitem", name="From asset failure").click()
        page.wait_for_url(lambda address: first.run_id not in address)
        page.goto("about:blank")
        wait_for(lambda: all(run.is_finished for run in instance.get_runs()), 400)
        assert instance.get_runs()[0].is_success
        assert shop.tables() >= {"dim_customers", "campaign_reach", "campaign_plan", "daily_activity"}

        page.goto(f"{url}/assets/marts/campaign_plan")
        shows("Execution Duration")
        page.get_by_role("tab", name="Checks").click()
        expect(page.get_by_text("Succeeded", exact=True).nth(3)).to_be_visible(timeout=120_000)
        expect(page.get_by_text(re.compile("^(Not evaluated|Failed)$", re.IGNORECASE))).to_have_count(0)
        go("/assets/raw/events")
        shows("raw.events is fresh.")
        go("/assets/staging/stg_events")
        shows("happened_on", "BIGINT")
        go("/assets/marts/dim_customers")
        shows("policy_tag: pii")
