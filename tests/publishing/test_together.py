"""Groups in every shape, and rollbacks in detail, on the warehouses that run here for real."""

import secrets
import time
from datetime import UTC, date, datetime, timedelta

import pytest
from dagster import AssetSelection, DagsterInstance, DailyPartitionsDefinition, Definitions

from gov_assets import GovernedProject, build_definitions
from gov_assets.alerts.collect import collect
from gov_assets.orchestration.storage.run_log import read_reports
from tests.publishing.test_in_production import exposure
from tests.support.factories import PII
from tests.support.projects import QUIET
from tests.support.shops import WAREHOUSES, Shop, models, on, with_tests

pytestmark = pytest.mark.slow

TODAY = date.today()
IDS = "select id, day from raw.ids"
KEY = "(['id'] if target.type == 'postgres' else none)"
SHAPES = models(
    base="{{ config(event_time='day') }}" + IDS,
    inlined="{{ config(materialized='ephemeral') }} select * from {{ ref('base') }}",
    through_ephemeral="select * from {{ ref('inlined') }}",
    qualified="select base.id, day from {{ ref('base') }}",
    batched=f"""{{{{ config(materialized='incremental', incremental_strategy='microbatch', event_time='day',
        batch_size='day', unique_key={KEY}, begin='{TODAY - timedelta(1)}') }}}} select * from {{{{ ref('base') }}}}""",
    contracted="{{ config(access='public') }} select id from {{ ref('base') }}",
    naming="select id, '{{ ref('base') }}' as origin from {{ ref('base') }}",
    below_naming="select id from {{ ref('naming') }}",
    last="select id from {{ ref('through_ephemeral') }} where id <= 100 union all select id from raw.extra",
    outside=IDS,
    downstream="select * from {{ ref('base') }}",
) | {
    "models/tests.yml": with_tests("last", "batched"),
    "models/more.yml": """
        models: [{name: contracted, columns: [{name: id, data_type: int}]}]
        unit_tests:
          - {name: passes_on, model: contracted, given: [{input: ref('base'), rows: [{id: 7}]}],
             expect: {rows: [{id: 7}]}}
    """,
    "models/board.yml": {
        "exposures": [
            exposure("board", "base", "last", "qualified", "batched", publish="together"),
            exposure("wall", "base", "contracted", "below_naming", publish="Together"),
        ]
    },
}
MEMBERS = ("base", "through_ephemeral", "qualified", "batched", "contracted", "naming", "below_naming", "last")


@pytest.mark.parametrize("warehouse", WAREHOUSES)
def test_members_read_each_others_new_rows_and_others_are_not_held_for_them(warehouse, request, tmp_path):
    shop = Shop(tmp_path, SHAPES, on(warehouse, request), login={"threads": 3})
    shop.sql("create table raw.ids as select 1 as id, current_date as day; create table raw.extra (id int)")

    def ids():
        return {name: [row[0] for row in shop.rows(f"shop.{name}")] for name in (*MEMBERS, "outside", "downstream")}

    first = shop.build()
    assert (first.status, set(map(tuple, ids().values()))) == (0, {(1,)}), first.output
    assert [name for name in MEMBERS if "built-in-place" in first.codes(name, "warn")] == ["naming", "below_naming"]
    assert (
        "candidate"
        not in shop.rows("shop.naming")[0][1]
        + (tmp_path / "target/manifest.json").read_text().partition('"macros": {')[0]
    )

    shop.sql("insert into raw.ids values (2, current_date); insert into raw.extra values (null)")
    bad = shop.build()
    assert ids() == {**dict.fromkeys((*MEMBERS, "downstream"), [1]), "outside": [1, 2]}, bad.output  # noqa: RUF024

    assert shop.build("--select", "base", "qualified").status == 0
    assert (ids()["qualified"], ids()["last"]) == ([1, 2], [1])


@pytest.mark.parametrize("warehouse", WAREHOUSES)
def test_a_view_with_an_error_in_its_sql_holds_the_tables_beneath_it(warehouse, request, tmp_path):
    view = "{{ config(materialized='view', meta={'publish': 'together'}) }} select id from {{ ref('base') }}"
    shop = Shop(tmp_path, models(base="select id from raw.ids", shown=view), on(warehouse, request))
    shop.sql("create table raw.ids as select 1 as id")
    assert shop.build().status == 0
    shop.sql("insert into raw.ids values (2)")
    shop.project.edit("models/shown.sql", "select id", "select mistyped")

    run = shop.build()

    assert (run.status, shop.rows("shop.base")) == (1, [(1,)]), run.output
    assert shop.rows("shop.shown") == [(1,)]
    assert "mistyped" in run.output


def test_a_view_in_a_group_may_name_a_table_of_its_own_schema_alone(tmp_path):
    view = "{{ config(materialized='view', meta={'publish': 'together'}) }} select * from {{ ref('base') }}, beside"
    shop = Shop(tmp_path, models(base="select 1 as id", shown=view))
    shop.sql("create table shop.beside as select 2 as n")

    run = shop.build()

    assert (run.status, shop.rows("shop.shown")) == (0, [(1, 2)]), run.output


def test_a_partition_of_a_group_goes_live_whole_or_not_at_all(tmp_path):
    daily = "{{{{ config(materialized='incremental') }}}} select * from raw.{} where day = '{{{{ var('day', '') }}}}'"
    files = models(fact=daily.format("facts"), dimension=daily.format("dimensions")) | {
        "models/t.yml": with_tests("dimension"),
        "models/e.yml": {"exposures": [exposure("board", "fact", "dimension", publish="together")]},
    }
    shop, instance = Shop(tmp_path, files), DagsterInstance.ephemeral()
    shop.sql("create table raw.facts as from (values (1, '2018-01-01'), (2, '2018-01-02')) as v (id, day)")
    shop.sql("create table raw.dimensions as select nullif(id, 1) as id, day from raw.facts")
    assets = GovernedProject(tmp_path).assets(
        partitions_def=DailyPartitionsDefinition("2018-01-01"),
        dbt_vars=lambda context: {"day": context.partition_key},
    )

    def run(day):
        done = shop.project.run(AssetSelection.all(), instance, defs=Definitions([assets]), partition_key=day)
        return sorted(done.held), [[row[0] for row in shop.rows(f"shop.{name}")] for name in ("fact", "dimension")]

    assert run("2018-01-02") == ([], [[2], [2]])
    assert run("2018-01-01") == (["dimension", "fact"], [[2], [2]])
    shop.sql("update raw.dimensions set id = 1 where id is null")
    assert run("2018-01-01") == ([], [[1, 2], [1, 2]])


def test_if_an_apply_fails_the_report_says_what_is_new_and_the_other_increments_are_saved(tmp_path):
    files = models(
        a_first=IDS,
        b_failing="{{ config(post_hook='insert into raw.nowhere values (1)') }}" + IDS,
        c_growing="{{ config(materialized='incremental') }}" + IDS,
    ) | {"models/e.yml": {"exposures": [exposure("board", "a_first", "b_failing", "c_growing", publish="together")]}}
    shop = Shop(tmp_path, files)
    shop.sql("create table raw.ids as select 1 as id, 2 as day")

    run = shop.build()

    assert "b_failing could not be applied. Only a_first went live" in run.results["c_growing"]["message"]
    (saved,) = (item["related"] for item in run.report["findings"] if item["code"] == "unpublished-rows")
    assert [name for name in shop.everything() if name.startswith("shop.")] == ["shop.a_first"]
    assert shop.rows(saved) == [(1, 2)]


def test_a_rollback_keeps_views_grants_and_policies_and_runs_no_hook(tmp_path, postgres_server):
    reader = f"reader_{secrets.token_hex(3)}"
    config = "meta={'keep_versions': 2}, indexes=[{'columns': ['id']}], post_hook='update {{ this }} set id = id * 10'"
    shop = Shop(
        tmp_path, models(orders=f"{{{{ config({config}) }}}} select {{{{ var('id', 0) }}}} as id"), postgres_server
    )
    times = []
    for number in (1, 2, 3, 4):
        assert shop.build("--vars", f"{{id: {number}}}").status == 0
        times.append(datetime.now(UTC))
        # Versions are named by the second, so their names are only in order if the builds are that far apart.
        time.sleep(1)
    assert shop.build("--empty").status == 0
    shop.sql(f"""
        create role {reader}; grant select on shop.orders to {reader}; create view public.outside as table shop.orders;
        alter table shop.orders enable row level security; create policy own on shop.orders using (id > 0)
    """)
    versions = [rows for name, rows in sorted(shop.everything().items()) if "__version_" in name]
    assert versions == [[(20,)], [(30,)], [(40,)]]

    too_early = shop.project.gov("rollback", "orders", "--reason", "Wrong.", "--to", times[0].isoformat())
    assert (too_early.returncode, "was not kept, or a rollback" in too_early.stderr) == (2, True), too_early.stderr

    done = shop.project.gov("rollback", "orders", "--reason", "Wrong.", "--to", times[2].isoformat())

    assert (done.returncode, shop.rows("public.outside")) == (0, [(30,)]), done.stderr
    assert shop.sql(f"""
        select has_table_privilege('{reader}', oid, 'select'), relrowsecurity, relhasindex,
          (select count(*) from pg_policy where polrelid = pg_class.oid)
        from pg_class where oid = 'shop.orders'::regclass
    """) == [(True, True, True, 1)]
    assert shop.sql("select count(*) from information_schema.table_privileges where grantee = " + repr(reader)) == [
        (1,)
    ]


def test_a_version_expires_is_not_kept_under_a_foreign_key_and_must_not_bring_a_tagged_column_back(
    tmp_path, postgres_server
):
    kept = "{{ config(meta={'keep_versions': 1}) }} select id {{ var('more', '') }} from {{ source('raw', 'people') }}"
    email = {"name": "email"}
    sources = {"sources": [{"name": "raw", "tables": [{"name": "people", "columns": [email]}]}]}
    shop = Shop(tmp_path, models(people=kept, pointed_at=kept) | {"models/s.yml": sources}, postgres_server)
    shop.sql("create table raw.people as select 1 as id, 'a@example.com' as email")
    assert shop.build("--vars", "{more: ', email'}").status == 0
    shop.sql(
        "alter table shop.pointed_at add primary key (id); create table raw.child (id int references shop.pointed_at)"
    )
    email["policy_tags"] = [PII]
    shop.project.write({"models/s.yml": sources})
    assert shop.build().status == 0
    (version,) = (name for name in shop.everything() if "__version_" in name)

    done = shop.project.gov("rollback", "people", "--reason", "Wrong.")
    assert (done.returncode, "has the tagged column email" in done.stderr) == (2, True), done.stderr
    assert (version.startswith("shop__candidate.people__"), shop.rows("shop.people")) == (True, [(1,)])

    ((comment,),) = shop.sql(f"select obj_description('{version}'::regclass)")
    shop.sql(f"comment on table {version} is '{comment.replace(str(datetime.now(UTC).year), '2020')}'")
    assert (shop.build("--select", "pointed_at").status, version in shop.everything()) == (0, False)


def test_the_job_rolls_back_and_is_alerted_and_dagster_shows_the_rows_of_each_publish(tmp_path):
    shop = Shop(
        tmp_path,
        models(orders="{{ config(access='public') }} select id from raw.ids")
        | {"models/orders.yml": {"models": [{"name": "orders", "columns": [{"name": "id", "data_type": "int"}]}]}},
    )
    shop.sql("create table raw.ids as select 1 as id")
    assert shop.project.gov("build").returncode == 0
    shop.sql("insert into raw.ids values (2)")
    assert shop.project.gov("build").returncode == 0
    assert "It was published with 2 rows. It had 1 row before." in shop.project.gov("history", "orders").stdout

    defs, instance = build_definitions(tmp_path), DagsterInstance.ephemeral()
    config = {"ops": {"roll_back": {"config": {"models": ["orders"], "reason": "A stray row."}}}}
    result = defs.resolve_job_def("governance_rollback").execute_in_process(QUIET | config, instance)

    ((alert,), _) = collect(read_reports(instance, result.run_id))
    assert (shop.rows("shop.orders"), alert.code, alert.message.endswith("Reason: A stray row.")) == (
        [(1,)],
        "rollback",
        True,
    )
    shown = shop.project.run(instance=instance, defs=defs).materialized["orders"]
    assert (shown["rows_before"].value, shown["dagster/row_count"].value) == (1, 2)


def test_the_rollback_of_an_incremental_model_says_that_later_builds_only_add_to_it(tmp_path):
    config = "{{ config(materialized='incremental', meta={'keep_versions': 1}) }}"
    shop = Shop(tmp_path, models(days=config + "select {{ var('day', 0) }} as day"))
    assert shop.build("--vars", "{day: 1}").status == shop.build("--vars", "{day: 2}", "--full-refresh").status == 0

    done = shop.project.gov("rollback", "days", "--reason", "Wrong.")

    assert (shop.rows("shop.days"), "Later builds only add to it" in done.stdout) == ([(1,)], True), done


def test_gov_waive_bounds_a_failed_test_and_offers_error_if(tmp_path):
    shop = Shop(tmp_path, models(orders="select id from raw.ids") | {"models/t.yml": with_tests("orders", limit=2)})
    shop.sql("create table raw.ids as select null::int as id")
    gov, expiry = shop.project.gov, ("--expires", str(TODAY + timedelta(3)))
    assert gov("build").returncode == 1

    unbounded, done = (
        gov("waive", "failed-test", "orders", "--max-rows", rows, "--reason", "Friday.", *expiry, "--write")
        for rows in "21"
    )

    assert (unbounded.returncode, "stops counting failed rows at its `limit`" in unbounded.stderr) == (2, True)
    assert (done.returncode, 'error_if: ">1"' in done.stderr) == (0, True), done.stderr
    assert (gov("build").returncode, shop.rows("shop.orders")) == (0, [(None,)])
    assert "Reason: Friday." in gov("history").stdout
    shop.sql("insert into raw.ids values (null)")
    assert (gov("build").returncode, shop.rows("shop.orders")) == (1, [(None,)])


@pytest.mark.parametrize(
    ("meta", "arguments", "says"),
    [
        ({"max_row_loss": "lots"}, ["build"], "Write a share between 0% and 100%"),
        ({"max_row_loss": 0.2}, ["check", "--offline"], "the meta.max_row_loss of orders is '0.2'"),
        ({"keep_versions": -1}, ["build"], "Write a whole number"),
        ({"publish": "together"}, ["build"], "for an exposure or a view"),
        ({}, ["rollback", "ordrs", "--reason", "Wrong."], "Did you mean 'orders'"),
        ({}, ["rollback", "orders", "--reason", " "], "needs a model and a reason"),
        ({}, ["rollback", "orders", "--reason", "Wrong.", "--to", "soon"], "--to: 'soon' is no date"),
        ({}, ["adopt", "--run-results", "dbt_project.yml"], "not a run_results.json"),
    ],
)
def test_a_bad_value_gets_its_cause_and_changes_nothing(tmp_path, meta, arguments, says):
    shop = Shop(tmp_path, models(orders=f"{{{{ config(meta={meta}) }}}} select 1 as id"))

    done = shop.project.gov(*arguments)

    assert (done.returncode, says in done.stderr, shop.everything()) == (2, True, {}), done.stderr
