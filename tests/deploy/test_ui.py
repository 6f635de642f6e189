"""The real webserver in a real browser. With SCREENSHOTS set to a folder, it leaves pictures there."""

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


def photograph(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.wait_for_timeout(3000)
        page.screenshot(path=f"{folder}/{name}.png")


def cure(shop, name):
    shop.edit(FAULTS[name].path, FAULTS[name].new, FAULTS[name].old)


def test_somebody_on_call_finds_each_cause_and_finishes_the_run(served):
    shop, url = served
    expect.set_options(timeout=90_000)
    with browser_page(viewport={"width": 1360, "height": 860}) as page:

        def shows(path, *texts):
            page.goto(f"{url}/assets/{path}")
            for text in texts:
                expect(page.get_by_text(text).first).to_be_visible()
            photograph(page, re.sub(r"\W+", "-", f"{path} {texts[0]}")[:80])

        page.set_default_timeout(120_000)
        page.route(lambda address: not address.startswith(url), lambda route: route.abort())
        page.goto(f"{url}/locations/gov_assets/jobs/governed_build_job")
        page.get_by_role("button", name="Materialize all").click()
        page.get_by_text("Launched run").wait_for()
        page.goto(f"{url}/runs")
        page.locator("a[href^='/runs/']").filter(has_text=re.compile("^[0-9a-f]{8}$")).first.click()
        expect(page.get_by_text("Failure", exact=True).first).to_be_visible(timeout=400_000)
        first_run = page.url
        assert "revenue" in shop.tables()
        assert shop.tables().isdisjoint({"dim_customers", "campaign_reach", "campaign_plan", "daily_activity"})

        authorization = "marts/campaign_reach?view=checks&checkDetail=authorization"
        shows(authorization, "models/marts/marketing/campaign_reach.sql:3", "gov allow campaign_reach revenue --write")
        shows("marts/dim_customers", "dim_customers was not published", "held_since")
        shows("marts/dim_customers?view=checks&checkDetail=publishing", "Readers still see", "Remedy")
        shows("raw/events", "raw.events is 5 days old")
        shows("marts/campaign_plan", "held by campaign_reach", "held_since")
        page.get_by_role("row").filter(has_text="held_by").get_by_role("link").click()
        page.wait_for_url("**/assets/marts/campaign_reach*")

        cure(shop, "reference")
        with dg.DagsterInstance.from_config(str(shop.root.parent / "home")) as instance:
            shop.run(dg.AssetSelection.assets(["marts", "campaign_reach"]), instance)
        shows("marts/campaign_reach?view=checks&checkDetail=publishing", "failed or never finished in an earlier run")

        cure(shop, "test")
        cure(shop, "stale")
        page.goto(first_run)
        page.get_by_role("button", name="arrow_drop_down").click()
        page.get_by_role("menuitem", name="From asset failure").click()
        page.wait_for_url(lambda address: address.split("?")[0] != first_run.split("?")[0])
        expect(page.get_by_text("Success", exact=True).first).to_be_visible(timeout=400_000)

        shows("marts/campaign_plan", "Execution Duration")
        expect(page.get_by_text("held_since")).to_have_count(0)
        shows("marts/campaign_plan?view=checks", "publishing")
        expect(page.get_by_text("Succeeded", exact=True).nth(3)).to_be_visible()
        expect(page.get_by_text(re.compile("Not evaluated|Failed", re.IGNORECASE))).to_have_count(0)
        shows("raw/events", "raw.events is fresh.", "age_hours")
        shows("staging/stg_events", "TIMESTAMP")

    assert shop.tables() >= {"dim_customers", "campaign_reach", "campaign_plan", "daily_activity"}
