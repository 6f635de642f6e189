"""GovernedProject among a team's Python assets, partitions and automation."""

import dagster as dg
import pytest
from dagster_dbt import DbtProject

from gov_assets import GovernedProject, GovError, gates_passed
from tests.support.projects import fresh_sources, key, load, tiny
from tests.teams import team

pytestmark = pytest.mark.slow

ALL = dg.AssetSelection.all()


def reading(name, condition=None):
    return dg.asset(name=f"below_{name}", deps=[key(name)], automation_condition=condition)(lambda: None)


def steps(run):
    return {event.step_key for event in run.result.all_events if event.is_step_start}


def test_python_assets_are_left_alone_unless_they_are_below_a_fault(tmp_path):
    folder = team.project(tmp_path)
    folder.write(
        {
            "models/models.yml": team.models(admits_reach=False),
            "models/orders.sql": "{{ config(meta={'publish': 'in_place'}) }} from {{ source('raw', 'orders') }}",
        }
    )

    @dg.asset(key=["raw", "orders"], group_name="ingest")
    def ingest():
        load(folder, "orders")
        folder.sql("insert into raw.orders from raw.orders")

    models = GovernedProject(folder.root).assets(exclude="ranked", include_metadata=["row_count", "column_metadata"])
    defs = dg.Definitions(assets=[ingest, models, *map(reading, ("people", "reach", "plan", "orders"))])

    only_ingest = folder.run(dg.AssetSelection.groups("ingest"), defs=defs)
    assert only_ingest.success, only_ingest.failure
    assert steps(only_ingest) == {"raw__orders", "tiny_dbt.source_freshness"}
    assert only_ingest.checks["orders", "source_freshness"].passed
    assert folder.tables() == set()

    for selection in (ALL, (ALL - dg.AssetSelection.groups("ingest")).without_checks()):
        run = folder.run(selection, defs=defs)
        assert not run.success
        assert "reach may not read people" in run.failure
        assert set(run.materialized) == {"orders", "people", "below_people"}
        assert folder.tables() == {"orders", "people"}
        if selection is ALL:
            assert run.red == {("reach", "authorization"), ("orders", "unique_orders_id")}
            assert run.materialized["orders"]["dagster/row_count"].value == 2
            assert [c.name for c in run.materialized["people"]["dagster/column_schema"].value.columns] == ["id"]
            folder.sql("delete from raw.orders where rowid > 0")
            defs = dg.Definitions(assets=[ingest, models, *map(reading, ("people", "reach", "plan"))])


def test_gates_passed_waits_for_an_error_and_not_for_a_warning_or_a_sources_check(tmp_path):
    folder = team.project(tmp_path)
    folder.write({"models/models.yml": team.models(admits_reach=False), "models/orders.sql": "select 1 as id"})
    folder.write(
        {"models/warned.sql": "select id from main.orders", "models/fed.sql": "from {{ source('raw', 'orders') }}"}
    )
    models = GovernedProject(folder.root).assets(exclude="ranked")
    names = ("warned", "reach", "people")

    def requested(condition):
        readers = [reading(name, condition) for name in names]
        source_reader = dg.asset(name="below_raw", deps=[key("raw/orders")], automation_condition=condition)(
            lambda: None
        )
        result = dg.evaluate_automation_conditions(dg.Definitions(assets=[models, source_reader, *readers]), instance)
        return {name for name in (*names, "raw") if result.get_num_requested(key(f"below_{name}"))}

    instance = dg.DagsterInstance.ephemeral()
    assert requested(gates_passed()) == {"raw"}
    run = folder.run(ALL, instance, defs=dg.Definitions(assets=[models]))
    assert run.yellow == {("warned", "authorization")}
    assert requested(gates_passed()) == {"warned", "people", "raw"}
    assert "warned" not in requested(dg.AutomationCondition.all_deps_blocking_checks_passed())
    assert gates_passed().is_serializable


@pytest.mark.parametrize("single_op", [False, True])
def test_our_job_selects_no_gate_check_and_each_still_reports_and_blocks(tmp_path, single_op):
    drifting = "{{ config(meta={'publish': 'in_place'}, access='public', post_hook=[]) }} select 1 as id"
    typed = {"models": [{"name": "orders", "columns": [{"name": "id", "data_type": "integer"}]}]}
    folder = tiny(tmp_path, {"models/orders.sql": drifting, "models/orders.yml": typed})
    folder.write({"governance.yml": {"severity": {"missing-contract": "off"}}})
    project, instance = GovernedProject(folder.root), dg.DagsterInstance.ephemeral()
    models, reader = project.assets(single_op=single_op), reading("orders")
    defs = dg.Definitions(assets=[models, reader], jobs=[project.job(models, reader)])

    def is_requested():
        waiting = reading("orders", dg.AutomationCondition.all_deps_blocking_checks_passed())
        return bool(dg.evaluate_automation_conditions([models, waiting], instance).total_requested)

    good = folder.run(instance=instance, defs=defs)
    assert (set(good.materialized), good.checks["orders", "contract_drift"].passed) == (
        {"orders", "below_orders"},
        True,
    )
    assert not instance.all_logs(good.result.run_id, of_type=dg.DagsterEventType.ASSET_CHECK_EVALUATION_PLANNED)
    assert is_requested()

    # As when a run is killed between a table and its checks. The earlier results do not speak for the new table.
    instance.report_runless_asset_event(dg.AssetMaterialization("orders"))
    assert not is_requested()

    folder.edit("models/orders.sql", "[]", "'alter table {{ this }} alter id type text'")
    bad = folder.run(instance=instance, defs=defs)
    assert (bad.success, bad.red, set(bad.materialized)) == (False, {("orders", "contract_drift")}, {"orders"})
    assert not is_requested()


MICROBATCH = """
{{ config(materialized='incremental', incremental_strategy='microbatch', event_time='at', batch_size='day',
          begin='2026-01-01') }}
select *, '{{ var("who") }}' as who from {{ ref('days') }}
"""
POSITIVE = "{% test holds(model, rule) %}select * from {{ model }} where not ({{ rule }}){% endtest %}"


def test_partitions_state_flags_and_tests_are_as_a_team_expects(tmp_path):
    tests = [{"holds": {"arguments": {"rule": rule}}} for rule in ("n < 0", "n > 0")]
    wrong = {"name": "wrong", "model": "one", "given": [], "expect": {"rows": [{"n": 2}]}}
    typed = {"name": "days", "columns": [{"name": "n", "data_type": "integer"}]}
    folder = tiny(
        tmp_path,
        {
            "models/days.sql": "{{ config(event_time='at') }} select unnest(range(date '2026-01-01', date "
            "'2026-01-09', interval 1 day)) as \"at\", 1 as n".replace('"at"', "seen"),
            "models/batched.sql": MICROBATCH.replace("'at'", "'seen'"),
            "models/one.sql": "select 1 as n",
            "macros/holds.sql": POSITIVE,
            "models/models.yml": {"models": [{"name": "one", "data_tests": tests}, typed], "unit_tests": [wrong]},
        },
    )
    folder.edit("models/days.sql", "'at'", "'seen'")
    project = GovernedProject(DbtProject(folder.root, state_path="prod"), defer=True)
    models = project.assets(
        partitions_def=team.DAYS, exclude="test_type:unit", cli_args=["build", "--vars", "{who: me}", "--threads", "1"]
    )
    backfill = {"dagster/asset_partition_range_start": "2026-01-03", "dagster/asset_partition_range_end": "2026-01-04"}
    run = folder.run(ALL, defs=dg.Definitions(assets=[models]), tags=backfill)

    assert folder.sql("select day(seen), who from batched order by 1") == [(3, "me"), (4, "me")]
    assert "one" not in folder.tables()
    assert sorted(test.status for test in run.reports[0].tests) == ["fail", "pass"]
    assert run.red == {("one", "holds_one_n_0")}
    assert (
        "breaking changes: there is no manifest.json"
        in run.checks["days", "contract_drift"].metadata["not_evaluated"].value
    )

    for arguments, remedy in (
        ({"cli_args": ["--select", "a"]}, "`select`"),
        ({"include_metadata": ["rows"]}, "row_count"),
    ):
        with pytest.raises(GovError, match=remedy):
            project.assets(**arguments)


def test_nodes_that_share_an_asset_key_load_as_in_dagster_dbt(tmp_path):
    sources = fresh_sources("a", "b")
    for table in sources["sources"][0]["tables"]:
        table["config"] = {"meta": {"dagster": {"asset_key": ["lake"]}}}
    folder = tiny(
        tmp_path,
        {
            "models/sources.yml": sources,
            "models/ab.sql": "select id from {{ source('raw', 'a') }} join {{ source('raw', 'b') }} using (id)",
        },
    )
    with pytest.raises(GovError, match=r"raw\.a"):
        folder.run()


def test_gov_build_takes_names_that_dagster_does_not_take_for_an_output(tmp_path):
    files = {
        "models/sources.yml": fresh_sources("Order Lines") | {"models": [{"name": "sales", "versions": [{"v": 1}]}]},
        "models/sales_v1.sql": "{{ config(alias='All Sales') }} select id from {{ source('raw', 'Order Lines') }}",
        "models/café.sql": "from {{ ref('sales') }}",
    }
    folder = tiny(tmp_path, files)
    load(folder, '"Order Lines"')

    done = folder.gov("build")

    assert (done.returncode, folder.sql("from café")) == (0, [(1,)]), done.stderr
