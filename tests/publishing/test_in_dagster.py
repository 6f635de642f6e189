"""Publishing through Dagster: what the UI and the alerts are told, and the ways out."""

import subprocess

import pytest
from dagster import AssetCheckKey, AssetKey, AssetSelection, DagsterInstance

from gov_assets import build_definitions
from gov_assets.alerts.collect import collect
from tests.support.projects import BIN, example, tiny, wait_for
from tests.support.shops import PAUSE, Shop, models, with_tests

pytestmark = pytest.mark.slow

FILES = models(orders="select id from raw.ids", child="select id from {{ ref('orders') }}") | {
    "models/tests.yml": with_tests("orders", tests=("unique",))
}
TEST = "unique_orders_id"


def test_a_model_that_is_not_published_has_no_materialization_and_holds_its_children_in_later_runs(tmp_path):
    shop, instance = Shop(tmp_path, FILES), DagsterInstance.ephemeral()
    shop.sql("create table raw.ids as from (values (1), (1)) ids(id); create table shop.orders as select 0 as id")
    defs, child = build_definitions(tmp_path), AssetSelection.assets("child")

    def run(selection=None, **options):
        return shop.project.run(selection, instance, defs=defs, **options)

    failed = run()
    assert (failed.materialized, failed.red, failed.held) == ({}, {("orders", TEST)}, {"orders": TEST, "child": TEST})
    assert "Readers still see the previous table" in failed.checks["orders", TEST].description
    assert "The new rows are in shop__candidate.orders" in failed.failure
    ((alert,), _) = collect(failed.reports)
    assert (alert.code, "orders was not published" in alert.message) == ("test-result", True)
    assert (list(run(child).findings), shop.everything()["shop.orders"]) == ([("failed-test", "orders")], [(0,)])

    allowed = run(config={"allow_failed": {TEST: "Finance knows."}})
    assert (allowed.success, allowed.yellow, shop.rows("shop.child")) == (True, {("orders", TEST)}, [(1,), (1,)])
    assert list(allowed.reports[0].overrides.values()) == ["Finance knows."]
    assert "Finance knows." in {alert.code: alert.message for alert in collect(allowed.reports)[0]}["test-override"]

    assert not run(child).success
    tagged = run(child, tags={f"gov_allow_failed/{TEST}": "Still known."})
    assert (tagged.success, list(tagged.reports[0].overrides.values())) == (True, ["Still known."])

    shop.project.write({"governance.yml": "{authorization: {default: allow}, tests: {remember_failures: false}}"})
    assert run(child).success

    shop.project.write({"governance.yml": "authorization: {default: allow}"})
    shop.sql("delete from raw.ids where rowid = 0")
    assert run(AssetSelection.assets("orders").without_checks()).success
    assert (run(child).success, shop.rows("shop.child")) == (True, [(1,)])


def test_a_pass_on_rejected_rows_does_not_clear_a_failure_of_the_live_table(tmp_path):
    shop = Shop(tmp_path, FILES | {"models/tests.yml": with_tests("orders", tests=("unique", "not_null"))})
    shop.sql("create table raw.ids as from (values (1), (1)) ids(id)")
    defs, instance = build_definitions(tmp_path), DagsterInstance.ephemeral()

    def run(selection, **options):
        return shop.project.run(selection, instance, defs=defs, **options)

    assert run(AssetSelection.assets("orders"), config={"allow_failed": {TEST: "Known."}}).success
    shop.sql("update raw.ids set id = null where rowid = 0")
    assert run(AssetSelection.assets("orders")).red == {("orders", "not_null_orders_id")}
    assert run(AssetSelection.checks(AssetCheckKey(AssetKey("orders"), "not_null_orders_id"))).success

    assert TEST in run(AssetSelection.assets("child")).findings["failed-test", "orders"].message
    assert "shop.child" not in shop.names()


def test_a_test_that_never_finished_on_a_model_built_in_place_holds_the_children(tmp_path, postgres_server):
    files = FILES | {"tests/paused.sql": f"select 1 from {{{{ ref('orders') }}}} where {PAUSE}"}
    shop = Shop(tmp_path, files, postgres_server, {"publish": "in_place"})
    shop.sql("create table raw.ids as select 1 as id; create table raw.pause ()")

    with shop.pausing(), subprocess.Popen([BIN / "gov", "build"], cwd=tmp_path, stdout=subprocess.PIPE) as run:
        wait_for(lambda: shop.is_waiting("relation"))
        run.kill()
        run.communicate(timeout=60)

    held = shop.project.gov("build", "--select", "child")
    assert (held.returncode, "never finished" in held.stdout, "shop.child" in shop.everything()) == (1, True, False)
    assert shop.project.gov("build").returncode == 0


@pytest.mark.parametrize(
    ("files", "arguments", "says"),
    [
        ({"governance.yml": "publish: tasted"}, [], "governance.yml"),
        ({"models/odd.sql": "{{ config(meta={'publish': 'never'}) }} select 1"}, [], "models/odd.sql"),
        ({}, ["--allow-failed", "unique_order_id=Known."], f"Did you mean '{TEST}'"),
        ({}, ["--allow-failed", TEST], "needs a reason"),
    ],
)
def test_bad_input_is_a_clear_error_before_anything_runs(tmp_path, files, arguments, says):
    project = tiny(tmp_path, FILES | files)

    done = project.gov("build", *arguments)

    assert (done.returncode, says in done.stderr, "Traceback" in done.stderr) == (2, True, False), done.stderr
    assert not project.database.exists()


def test_the_examples_planted_test_fault_can_be_passed_from_the_command_line(tmp_path):
    project, reason = example(tmp_path / "shop", "test"), "unique_dim_customers_user_id=It's known."

    assert (project.gov("build").returncode, "dim_customers" in project.tables()) == (1, False)
    assert (project.gov("build", "--allow-failed", reason).returncode, "dim_customers" in project.tables()) == (0, True)
    assert "It's known." in project.gov("history").stdout
