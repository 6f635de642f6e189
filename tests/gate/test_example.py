"""The example shop, with real dbt through Dagster. Every gate is checked in the warehouse."""

import pytest
from dagster import AssetSelection

from gov_assets import build_definitions
from tests.support.projects import example, key
from tests.support.receivers import Webhook

pytestmark = pytest.mark.slow

MODELS = {
    *("stg_users", "stg_products", "stg_orders", "stg_order_items", "stg_events", "int_order_lines"),
    *("dim_orders", "revenue", "finance_summary", "dim_customers", "campaign_reach", "campaign_plan", "daily_activity"),
}


# They are published together.
DASHBOARD = ("campaign_plan", "daily_activity")
# Each fault's node, its failing check, the place of its finding, and what it holds.
FAULTS = {
    "reference": ("campaign_reach", "authorization", "campaign_reach.sql:3", {"campaign_reach", *DASHBOARD}),
    "contract": ("dim_orders", "contract_drift", "sales.yml:2", {"dim_orders", "revenue", "finance_summary"}),
    "tag": ("dim_customers", "policy_tag_parity", ".sql:7", {"dim_customers", "campaign_reach", "campaign_plan"}),
    "stale": ("events", "source_freshness", "sources.yml:6", {"stg_events", "daily_activity"}),
}


@pytest.mark.parametrize("planted", [("reference", "contract"), ("tag", "stale")], ids=" and ".join)
def test_a_fault_holds_its_model_and_descendants_and_nothing_else(tmp_path, planted):
    shop, faults = example(tmp_path, *planted), [FAULTS[name] for name in planted]
    causes = {name: at_fault for at_fault, _, _, held in faults for name in held}

    run = shop.run()

    assert shop.tables() == MODELS - causes.keys() == run.materialized.keys()
    assert (run.success, run.red) == (False, {fault[:2] for fault in faults})
    assert all(place in run.checks[at_fault, check].metadata["findings"].value for at_fault, check, place, _ in faults)
    assert run.held.keys() == causes.keys()
    assert all(name in run.failure for name in causes)
    observed = {
        event.asset_key.path[-1]: event.asset_observation_data.asset_observation.metadata
        for event in run.result.get_asset_observation_events()
    }
    assert {name: observed[name]["held_by"].value.path[-1] for name in causes} == causes


def test_a_warning_leaves_the_run_green_and_reaches_a_webhook(tmp_path):
    shop = example(tmp_path, "warning")
    shop.edit("governance.yml", '# alerts:\n#   default: ["${DATA_TEAM_URL}"]', 'alerts: {default: ["${HOOK}"]}')

    with Webhook() as hook:
        done = shop.gov("build", "--alert", HOOK=hook.url)

    assert done.returncode == 0, done.stderr
    assert shop.tables() == MODELS
    assert "13 built, 0 held, 0 failed, 1 warning" in done.stdout
    assert "START sql view model" in done.stderr
    (message,) = hook.received
    assert "order_status_is_known" in message["message"]
    assert "misplaced" not in str(message)
    assert shop.sql("select value_field from main_dbt_test__audit.order_status_is_known") == [("misplaced",)]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    shop = example(tmp_path_factory.mktemp("shop"))
    return shop, shop.run()


def test_the_clean_example_builds_on_an_empty_warehouse_with_every_check_green(built):
    shop, run = built
    assets, _sources = build_definitions(shop.root).assets

    assert run.success
    assert shop.tables() == MODELS
    assert len(run.checks) + len(run.publishing) == len(list(assets.check_keys))
    assert all(result.passed for result in run.checks.values())
    parity = run.checks["dim_customers", "policy_tag_parity"].metadata
    assert "identifies nobody" in parity["declassified"].value
    assert "duckdb" in parity["not_evaluated"].value.lower()
    (origin,) = run.materialized["dim_customers"]["dagster/column_lineage"].value.deps_by_column["contact"]
    assert (origin.asset_key, origin.column_name) == (key("staging/stg_users"), "email_address")


def test_assets_show_owners_descriptions_and_columns_and_declare_their_checks(built):
    assets, sources = build_definitions(built[0].root).assets
    spec = assets.specs_by_key[key("marts/dim_orders")]

    def declared(name):
        return {check.asset_key.path[-1] for check in assets.check_specs if check.name == name and check.blocking}

    assert spec.owners == ["sales@shop.example"]
    assert spec.description.startswith("One row for each order")
    assert "toys_amount" in [column.name for column in spec.metadata["dagster/column_schema"].columns]
    for tagged in (assets.specs_by_key[key("marts/dim_customers")], sources.specs_by_key[key("raw/users")]):
        assert {"policy_tag": "pii"} in [column.tags for column in tagged.metadata["dagster/column_schema"].columns]
    assert declared("authorization") == MODELS
    assert declared("contract_drift") == {"dim_orders"}
    assert declared("policy_tag_parity") == {"stg_users", "dim_customers", "campaign_reach", "campaign_plan"}
    assert declared("source_freshness") == {"users", "products", "orders", "order_items", "events"}


@pytest.mark.parametrize("enforced", ["true", "false"])
def test_a_new_department_leaves_dim_orders_as_it_was(built, tmp_path, enforced):
    shop = example(tmp_path)
    shop.database.write_bytes(built[0].database.read_bytes())
    shop.edit("models/marts/sales/sales.yml", "enforced: true", f"enforced: {enforced}")
    # Without its loader, so that the edit below stays whatever the date.
    shop.edit("dbt_project.yml", "on-run-start:", "# on-run-start:")
    shop.sql("update raw.products set department = 'sports' where id = 6; delete from raw.orders where id = 101")
    before = shop.columns("main_marts.dim_orders"), shop.sql("from main_marts.dim_orders order by all")

    run = shop.run(AssetSelection.assets(key("marts/dim_orders")).downstream())

    assert (shop.columns("main_marts.dim_orders"), shop.sql("from main_marts.dim_orders order by all")) == before
    assert run.red == {("dim_orders", "contract_drift")}
    assert run.findings["contract-drift", "dim_orders"].column == "sports_amount"
    assert not run.success
