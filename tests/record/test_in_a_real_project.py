"""A week of a small shop, run by `gov build` on DuckDB. After each step, the state is compared with the live rows."""

import csv
import io
import json
import re
from types import SimpleNamespace

import dagster as dg
import pytest
from playwright.sync_api import expect

from gov_assets import build_definitions
from gov_assets.alerts.collect import collect
from gov_assets.orchestration.storage.run_log import read_reports
from tests.support.browser import browser_page
from tests.support.projects import fresh_sources, key, load, tiny

pytestmark = pytest.mark.slow

TAG = "projects/p/locations/us/taxonomies/1/policyTags/1"
TESTS = f"""
models:
  - name: orders
    columns:
      - name: id
        data_tests:
          - not_null
          - unique
      - {{name: email, policy_tags: [{TAG}]}}
  - name: events
    columns:
      - {{name: id, data_tests: [not_null]}}
      - {{name: email, policy_tags: [{TAG}]}}
  - name: shown
    columns: [{{name: id, data_tests: [not_null]}}]
exposures:
  - {{name: board, type: dashboard, owner: {{name: Finance}}, depends_on: ["ref('child')", "ref('orders')"]}}
  - {{name: clockface, type: dashboard, owner: {{name: Finance}}, depends_on: ["ref('timed')"]}}
"""
FILES = {
    "models/sources.yml": fresh_sources("clock"),
    "models/tests.yml": TESTS,
    "models/orders.sql": "select id, 'ann' as email from raw.ids",
    "models/child.sql": "select id from {{ ref('orders') }}",
    "models/events.sql": "{{ config(materialized='incremental') }} select id, 'ann' as email from raw.batch",
    "models/beneath.sql": "select id from raw.ids",
    "models/shown.sql": "{{ config(materialized='view') }} select id from {{ ref('beneath') }}",
    "models/timed.sql": "select id from {{ source('raw', 'clock') }}",
}
TESTED = ("orders", "events", "shown")
OVERRIDES = [
    f"--allow-failed={test}=Known." for test in ("not_null_orders_id", "unique_orders_id", "not_null_events_id")
]


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    root, steps = tmp_path_factory.mktemp("week"), {}
    home = tmp_path_factory.mktemp("home")
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    settings = {"+materialized": "table", "+persist_docs": {"columns": True}}
    shop = tiny(root, FILES, {"severity": {"undeclared-table": "off"}}, models=settings)
    instance = dg.DagsterInstance.from_config(str(home))

    def gov(*arguments):
        return shop.gov(*arguments, DAGSTER_HOME=str(home), COLUMNS="400")

    def step(name, *arguments):
        done = gov(*arguments)
        (report,) = read_reports(instance, instance.get_runs(limit=1)[0].run_id)
        bad = {table for table in TESTED if shop.sql(f"from {table} where id is null")}
        steps[name] = SimpleNamespace(done=done, report=report, bad=bad)
        steps[name].seen = {node.rpartition(".")[2]: seen for node, seen in report.readers_see.items()}

    load(shop, "clock")
    shop.sql("create table raw.ids as select 1 as id; create table raw.batch as select 1 as id")
    step("good", "build")
    shop.sql("insert into raw.ids values (null), (1); update raw.batch set id = null")
    load(shop, "clock", hours_ago=120)
    step("bad", "build")
    steps["bad"].on_rejected_rows = [shop.sql(test.sql) for test in steps["bad"].report.tests if "orders" in test.id]
    step("passed", "build", *OVERRIDES, "--allow-stale", "raw.clock=Late.")
    shop.sql("update raw.batch set id = 3")
    again = shop.run(instance=instance, defs=build_definitions(root))
    notices = {
        name: instance.fetch_observations(key(name), limit=1).records[0].asset_observation.metadata
        for name in ("orders", "child")
    }
    history = gov("history", "orders").stdout
    step("rolled back", "rollback", "orders", "--reason", "Bad rows.")
    load(shop, "clock")
    shop.sql("create table main.crm_export as select 'ann' as email")
    yield SimpleNamespace(
        steps=steps,
        again=again,
        notices=notices,
        history=history,
        page=gov("audit", "--format", "html").stdout,
        gov=gov,
        shop=shop,
    )
    instance.dispose()


@pytest.fixture(scope="module")
def audit(week):
    return json.loads(re.search(r'id="audit">(.*?)</script>', week.page)[1])


def states(seen):
    return {name: each.state for name, each in seen.items()}


@pytest.mark.parametrize("name", ["good", "bad", "passed"])
def test_a_table_is_failing_exactly_when_its_live_rows_are_bad(week, name):
    step = week.steps[name]

    assert {table for table, state in states(step.seen).items() if state == "failing"} == step.bad


def test_a_hold_has_every_failing_test_with_its_place_and_what_it_holds(week):
    step = week.steps["bad"]
    orders = step.seen["orders"]

    assert states(step.seen) == dict.fromkeys(("orders", "child", "events", "timed"), "held") | {"shown": "failing"}
    assert {(cause.line, cause.failing_rows) for cause in orders.causes} == {(6, 1), (7, 1)}
    assert (orders.holds, orders.exposures) == (("model.tiny.child",), ("exposure.tiny.board",))
    assert step.seen["child"].causes == orders.causes
    assert [len(rows) for rows in step.on_rejected_rows] == [1, 1]


def test_an_unchanged_view_is_not_said_to_keep_its_bad_rows_back(week):
    (test,) = (test for test in week.steps["bad"].report.tests if test.name == "not_null_shown_id")

    assert test.what_is_live.startswith("Readers see bad rows: the live shown fails not_null_shown_id on 1 row.")


def test_the_terminal_lists_each_node_once_and_counts_what_it_lists(week):
    printed = week.steps["bad"].done.stdout
    rows = re.findall(r"(?m)^(built|held|failed) +(\S+)", printed)

    assert sorted(name for _, name in rows) == ["beneath", "child", "events", "orders", "raw.clock", "shown", "timed"]
    assert "1 built, 5 held, 1 failed" in printed
    assert [result for result, _ in rows] == ["built", *["held"] * 5, "failed"]


def test_a_run_that_passes_a_stale_source_names_the_dashboard(week):
    step = week.steps["passed"]
    (alert,) = (alert for alert in collect([step.report])[0] if alert.code == "freshness-override")

    assert (alert.exposures, "raw.clock is 5 days old" in step.seen["timed"].why) == (("clockface",), True)
    assert re.search("Affected exposures: .*clockface", step.done.stdout)


def test_after_an_override_every_place_says_that_the_live_table_fails(week):
    alerts = [alert for alert in collect(week.again.reports)[0] if alert.label == "orders"]
    texts = (
        week.again.publishing["orders"].description,
        week.notices["orders"]["readers_see"].value,
        week.again.failure,
        week.history.rpartition("After the latest run")[2],
        *(alert.readers_see for alert in alerts),
    )

    assert len(alerts) == 2
    for text in texts:
        assert "the live table fails the test unique_orders_id on 1 row, since an override (Known.)" in text
    assert "Readers still see" not in " ".join((*texts[:2], *(alert.message for alert in alerts)))


def test_an_increment_says_that_its_bad_row_is_live_and_how_to_remove_it(week):
    check = week.again.checks["events", "not_null_events_id"]
    sql = check.metadata["sql"].value.removeprefix("```sql").removesuffix("```")

    assert "the live events fails not_null_events_id on 1 row. Correct the data, then delete" in check.description
    assert len(week.shop.sql(sql)) == 1


def test_the_notice_offers_a_tag_for_each_test_and_links_a_victim_to_its_cause(week):
    notice, victim = week.notices["orders"], week.notices["child"]

    assert set(re.findall(r"gov_allow_failed/(\w+)", notice["remedy"].value)) == {
        "not_null_orders_id",
        "unique_orders_id",
    }
    assert set(re.findall(r"models/tests.yml:(\d+)", victim["not_built"].value)) == {"6", "7"}
    assert (notice["holds"].value, victim["held_by"].value) == ("child", key("orders"))


def test_the_failure_of_a_run_starts_with_its_causes(week):
    (event,) = week.again.result.get_step_failure_events()
    lines = event.step_failure_data.user_failure_data.description.splitlines()

    assert [line.strip() for line in lines if "It holds" in line] == ["It holds: timed.", "It holds: child."]
    assert (lines[0].partition(":")[0], lines[-1]) == ("raw.clock", "Built 1, held 5, failed 1.")


def test_the_audit_agrees_with_the_warehouse_after_a_rollback_and_a_reload(week, audit):
    seen = {node.rpartition(".")[2]: each for node, each in audit["readers_see"].items()}
    first_run = audit["timeline"]["runs"][0]["time"]

    assert week.steps["rolled back"].bad == {"events", "shown"}
    assert {name: each["state"] for name, each in seen.items()} == {
        "orders": "rolled-back",
        "child": "held",
        "events": "failing",
        "shown": "failing",
        "timed": "waiting",
    }
    assert seen["orders"]["built_at"] == first_run


def test_the_page_has_every_copy_and_its_download_is_the_record(week, tmp_path):
    (file := tmp_path / "audit.html").write_text(week.page, encoding="utf-8")
    with browser_page(offline=True) as page:
        page.goto(file.as_uri())
        expect(page.locator(".incidents tr", has_text="raw.clock is gone")).to_contain_text("wait for a build")
        page.goto(f"{file.as_uri()}#view=tags&q=email")
        expect(page.locator("tbody")).to_contain_text("crm_export")
        found = " ".join(page.locator("tbody td:first-child").all_text_contents())
        page.goto(f"{file.as_uri()}#view=history")
        with page.expect_download() as download:
            page.get_by_role("button", name="Download this period as CSV").click()
        downloaded = download.value.path().read_text(encoding="utf-8")

    for table in ("main.crm_export", "candidate.orders.", "orders__version_", "events__unpublished_"):
        assert table in found
    printed = week.gov("history", "--format", "csv", "--until", "today").stdout
    assert sorted(csv.reader(io.StringIO(downloaded))) == sorted(csv.reader(io.StringIO(printed)))


def test_a_project_that_does_not_parse_still_gets_a_page(week, tmp_path):
    week.shop.write({"models/slip.sql": "select * from {{ ref('ordres') }}"})
    done = week.gov("audit", "--format", "html")
    (week.shop.root / "models/slip.sql").unlink()
    (file := tmp_path / "audit.html").write_text(done.stdout, encoding="utf-8")

    assert (done.returncode, "ordres" in done.stderr) == (2, True)
    with browser_page(offline=True) as page:
        page.goto(file.as_uri())
        expect(page.locator("main section").first).to_contain_text(re.compile("cannot be read.*slip.sql.*ordres", re.S))
        expect(page.locator("nav a")).to_have_text(["Summary", "History"])
        page.get_by_role("link", name="History").click()
        expect(page.locator("#extent")).to_contain_text("5 runs")
