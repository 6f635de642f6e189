"""What somebody on call sees in Dagster, and whether what it tells them to do works."""

import json
import re
import shlex

import dagster as dg
import pytest
from dagster_dbt import DbtCliResource, DbtProject

from gov_assets import GovernedProject, build_definitions, governed_dbt_assets
from gov_assets.alerts.collect import collect
from tests.support.projects import fresh_sources, key, load, tiny
from tests.teams import team

pytestmark = pytest.mark.slow

TAG = "projects/p/locations/us/taxonomies/1/policyTags/1"
ORDERS = """
models:
  - name: orders
    columns:
      - name: id
        description: The key.
        data_tests:
          - not_null
          - unique
          - accepted_values: {arguments: {values: [7]}, config: {severity: warn}}
      - {name: email, policy_tags: [%s], config: {meta: {sensitive: true}}}
"""


def observed(instance, asset):
    """What the asset's page shows."""
    (record,) = instance.fetch_observations(key(asset), limit=1).records
    return record.asset_observation.description, {k: v.value for k, v in record.asset_observation.metadata.items()}


def logged(instance, run):
    return [entry.user_message for entry in instance.all_logs(run.result.run_id)]


def tag_in(remedy):
    return {re.search(r"the tag `(.*?)`", remedy)[1]: "Known."}


def test_a_hold_shows_on_the_asset_until_its_cause_is_gone(tmp_path):
    sources = fresh_sources("orders")
    sources["sources"].append({"name": "again", "schema": "raw", "tables": [{"name": "orders"}]})
    files = {
        "models/sources.yml": sources,
        "models/orders.yml": ORDERS % TAG,
        "models/orders.sql": "select id, 'a' as email, loaded_at from {{ source('raw', 'orders') }}",
        "models/child.sql": "select id from {{ ref('orders') }}",
        "models/twin.sql": "select id from {{ source('again', 'orders') }}",
    }
    marks = {"policy_tags": {"names": {"pii": TAG}, "from_meta": ["sensitive"]}}
    folder = tiny(tmp_path / "dbt", files, marks, models={"+materialized": "table", "+persist_docs": {"columns": True}})
    load(folder, "orders", hours_ago=120)
    defs, instance = build_definitions(folder.root), dg.DagsterInstance.local_temp(str(tmp_path))

    def run(*names, **options):
        return folder.run(dg.AssetSelection.assets(*names) if names else None, instance, defs=defs, **options)

    stale = run()
    assert (stale.held, folder.tables()) == (dict.fromkeys(("orders", "child", "twin"), "raw.orders"), set())
    says, notice = observed(instance, "child")
    assert ("raw.orders is 5 days old" in says, notice["held_by"]) == (True, key("raw/orders"))
    assert not any(result.passed for result in stale.publishing.values())

    passed = run("twin", tags=tag_in(notice["remedy"]))
    assert (passed.success, folder.tables(), observed(instance, "twin")) == (True, {"twin"}, ("No longer held.", {}))

    load(folder, "orders")
    folder.sql("insert into raw.orders from raw.orders")
    failed = run()
    assert observed(instance, "raw/orders")[1]["age_hours"] < 1
    says, later = observed(instance, "child")
    assert ("unique_orders_id" in says, later["held_by"]) == (True, key("orders"))
    assert later["held_since"] == notice["held_since"]

    alone = run("child")
    finding = alone.findings["failed-test", "orders"]
    assert (finding.path, finding.line, "child" in folder.tables()) == ("models/orders.yml", 8, False)
    assert not alone.publishing["child"].passed
    assert "unique_orders_id on orders failed on 1 row (models/orders.yml:8)" in alone.publishing["child"].description
    errors = [
        {alert.key for alert in collect(each.reports)[0] if alert.severity == "error"} for each in (failed, alone)
    ]
    assert (errors[0], len(errors[1])) == (errors[1], 1)

    folder.sql("delete from raw.orders where rowid > 0")
    cured = run("orders")
    assert (cured.success, cured.publishing["child"].passed, observed(instance, "child")[1]) == (True, True, {})
    assert not any("expected outputs" in line for line in logged(instance, cured))
    assert "The test accepted_values_orders_id__7 on orders found 1 failing row." in logged(instance, cured)
    columns = cured.materialized["orders"]["dagster/column_schema"].value.columns
    assert [(column.name, column.type, column.description or "", column.tags) for column in columns] == [
        ("id", "INTEGER", "The key.", {}),
        ("email", "VARCHAR", "", {"policy_tag": "pii", "sensitive": "True"}),
        ("loaded_at", "TIMESTAMP", "", {}),
    ]
    assert [column.name for column in passed.materialized["twin"]["dagster/column_schema"].value.columns] == ["id"]


BY_DAY = "{% test fine(model) %}select * from {{ model }} where day = '{{ var('day', '') }}' and id < 0{% endtest %}"
DAILY = """
{{ config(materialized='incremental', meta={'publish': '%s'}) }}
select id, day from %s where day = '{{ var("day", "") }}'
"""


def test_a_partition_is_held_by_its_own_failures_and_not_by_a_source_that_has_covered_it(tmp_path):
    folder = tiny(
        tmp_path,
        {
            "macros/fine.sql": BY_DAY,
            "models/sources.yml": fresh_sources("events"),
            "models/daily.yml": {"models": [{"name": "daily", "data_tests": ["fine"]}]},
            "models/daily.sql": DAILY % ("in_place", "{{ source('raw', 'events') }}"),
            "models/child.sql": DAILY % ("tested", "{{ ref('daily') }}"),
        },
    )
    folder.sql(
        "create schema raw; create table raw.events as select *, timestamp '2018-01-03 06:00' as loaded_at "
        "from (values (-1, '2018-01-01'), (2, '2018-01-02'), (3, '2018-01-03')) given(id, day)"
    )
    team.parse(folder)
    project, days = DbtProject(folder.root), dg.DailyPartitionsDefinition("2018-01-01")

    @governed_dbt_assets(manifest=project.manifest_path, partitions_def=days)
    def own(context: dg.AssetExecutionContext, dbt: DbtCliResource):
        yield from dbt.cli(["build", "--vars", json.dumps({"day": context.partition_key})], context=context).stream()

    ours = GovernedProject(folder.root).assets(
        partitions_def=days, dbt_vars=lambda context: {"day": context.partition_key}, single_op=True
    )
    theirs, instance = dg.Definitions([own], resources={"dbt": DbtCliResource(project)}), dg.DagsterInstance.ephemeral()

    def run(day, *names, defs=None, **options):
        selection = dg.AssetSelection.assets(*names)
        defs = defs or dg.Definitions([ours])
        return folder.run(selection, instance, defs=defs, partition_key=f"2018-01-0{day}", **options)

    failed = run(1, "daily", "child")
    assert failed.held == {"child": "fine_daily_"}
    second = run(2, "daily", "child", defs=theirs)
    assert (second.success, second.yellow) == (True, {("events", "source_freshness")}), second.failure
    (alert,) = (alert for alert in collect(failed.reports)[0] if alert.code == "test-result")
    assert alert.cleared_by not in collect(second.reports)[1]
    assert observed(instance, "child")[1]["held_partitions"] == "2018-01-01"

    first = run(1, "child")
    assert "build daily for 2018-01-01" in first.findings["failed-test", "daily"].help
    assert folder.sql("select id from child") == [(2,)]

    uncovered = run(3, "daily", defs=theirs)
    remedy = tag_in(uncovered.findings["stale-source", "raw.events"].help)
    assert ("unpublished-partition", "daily") in run(3, "child", tags=remedy).findings
    assert run(3, "daily", "child", defs=theirs, tags=remedy).success
    assert folder.sql("select id from child order by 1") == [(2,), (3,)]
    assert observed(instance, "child")[1]["held_partitions"] == "2018-01-01"


def test_gov_build_takes_sources_that_share_a_key_and_its_remedies_work(tmp_path):
    sources = fresh_sources("a", "b", "untimed", "empty")
    for table in sources["sources"][0]["tables"][:2]:
        table["config"] = {"meta": {"dagster": {"asset_key": ["lake"]}}}
    sources["sources"].append({"name": "files", "schema": "main_files", "tables": [{"name": "codes"}]})
    files = {
        "models/sources.yml": sources,
        "seeds/codes.csv": "id\n1\n1\n",
        "seeds/codes.yml": {"seeds": [{"name": "codes", "columns": [{"name": "id", "data_tests": ["unique"]}]}]},
        "models/ab.sql": "select id from {{ source('raw', 'a') }} union all select id from {{ source('raw', 'b') }}",
        "models/coded.sql": "select id from {{ source('files', 'codes') }}",
        "models/timed.sql": "select 1 as n from {{ source('raw', 'untimed') }}, {{ source('raw', 'empty') }}",
    }
    folder = tiny(tmp_path, files, seeds={"+schema": "files", "+meta": {"publish": "in_place"}})
    for table in ("a", "b", "untimed", "empty"):
        load(folder, table)
    folder.sql("update raw.untimed set loaded_at = null; delete from raw.empty")

    first = folder.gov("build")
    assert (first.returncode, folder.tables()) == (1, {"ab", "codes"}), first.stderr
    assert "raw.untimed has only null timestamps in loaded_at" in first.stdout
    assert "raw.empty has no rows" in first.stdout

    for code, node in (("failed-test", "codes"), ("stale-source", "raw.empty")):
        waived = folder.gov("waive", code, node, "--reason", "Known.", "--expires", "2999-01-01", "--write")
        assert waived.returncode == 0, waived.stderr
    _, *remedy = shlex.split(re.search(r"`(gov build --allow-stale \S*untimed.*?)`", first.stdout)[1])
    second = folder.gov(*remedy, "--select", "coded", "timed")
    assert (second.returncode, folder.tables()) == (0, {"ab", "codes", "coded", "timed"}), second.stdout

    graph = build_definitions(folder.root, exclude="ab").resolve_asset_graph()
    assert graph.get(key("source/files/codes")).parent_keys == {key("files/codes")}


def retried_job(root):
    below = dg.asset(name="below", deps=["orders"])(lambda: None)
    beside = dg.asset(name="beside", deps=["healthy"])(lambda: None)
    job = dg.define_asset_job("retried", executor_def=dg.in_process_executor)
    return dg.Definitions([GovernedProject(root).assets(), below, beside], jobs=[job]).resolve_job_def("retried")


def test_no_retry_ends_green_while_an_asset_that_was_skipped_is_unbuilt(tmp_path):
    files = {
        "models/healthy.sql": "select 1 as id",
        "models/orders.sql": "from raw.orders join {{ ref('healthy') }} using (id)",
    }
    folder = tiny(tmp_path / "dbt", files)
    job = dg.build_reconstructable_job(__name__, "retried_job", (str(folder.root),))
    with dg.instance_for_test() as instance:
        first = dg.execute_job(job, instance)
        assert [event.step_key for event in first.get_step_failure_events()] == ["tiny_dbt.fail_run"]
        run = instance.get_run_by_id(first.run_id)
        assert run.tags["dagster/retry_strategy"] == "FROM_ASSET_FAILURE"
        plan = instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id)
        assets, checks = instance.run_domain.get_keys_to_reexecute(run.run_id, plan)
        assert assets == {key("orders"), key("below")}
        assert {check.name for check in checks if check.asset_key == key("orders")} == {"authorization", "publishing"}

        load(folder, "orders")
        from_failure = dg.ReexecutionOptions.from_failure(first.run_id, instance)
        again = dg.execute_job(job, instance, reexecution_options=from_failure)
        assert folder.tables() == {"healthy", "orders"}
        (failure,) = again.get_step_failure_events()
        assert "what an earlier run skipped: below." in failure.step_failure_data.error.message

        instance.report_runless_asset_event(dg.AssetMaterialization("below"))
        from_failure = dg.ReexecutionOptions.from_failure(again.run_id, instance)
        assert dg.execute_job(job, instance, reexecution_options=from_failure).success
