"""The incidents of a production team, on all four warehouses. Each test looks in the warehouse."""

import json
from types import SimpleNamespace

import pytest

from tests.support.lakes import EVERY_WAREHOUSE, shop_on
from tests.support.shops import models, with_tests

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The .insecure_mode. connection property")]

SOURCES = {"sources": [{"name": "raw", "tables": [{"name": name} for name in ("orders", "customers", "many")]}]}
ORDERS, CUSTOMERS = (f"select id, n from {{{{ source('raw', '{name}') }}}}" for name in ("orders", "customers"))
NEWEST = "{{ config(materialized='incremental') }}" + ORDERS + " where n = {{ var('n', 1) }}"
VIEW = "{{{{ config(materialized='view', meta={}) }}}} select id, n from {{{{ ref('{}') }}}}".format
MANY = "{{{{ config(meta={}) }}}} select id from {{{{ source('raw', 'many') }}}}".format


def exposure(name, *reads, **meta):
    listed = {"depends_on": [f"ref('{each}')" for each in reads], "config": {"meta": meta}}
    return {"name": name, "type": "dashboard", "owner": {"name": "Finance"}, **listed}


FILES = models(
    fact=NEWEST,
    dimension=CUSTOMERS,
    middle="select id, n from {{ ref('fact') }} where id is not null",
    shown=VIEW({}, "middle"),
    lone_fact="select id, n from {{ source('raw', 'orders') }}",
    lone_dimension=CUSTOMERS,
    beneath=CUSTOMERS,
    guarding=VIEW({"publish": "together"}, "beneath"),
    bare=CUSTOMERS,
    unguarding=VIEW({}, "bare"),
    watched=MANY({}),
    limited=MANY({"max_row_loss": "20%"}),
    summed="select sum(n) as n from {{ ref('lone_fact') }}",
) | {
    "models/tests.yml": with_tests("fact", "dimension", "lone_dimension", "guarding", "unguarding", "watched")
    | SOURCES,
    "models/exposures.yml": {
        "exposures": [
            exposure("board", "fact", "shown", "dimension", publish="together"),
            exposure("report", "lone_fact", "lone_dimension"),
        ]
    },
}


def shop_with_sources(warehouse, request, root, files, governance=None):
    shop = shop_on(warehouse, request, root, files, governance, threads=1)
    whole = "int64" if warehouse == "bigquery" else "int"
    for name in ("orders", "customers"):
        shop.sql(f"create table raw.{name} (id {whole}, n {whole})")
        shop.sql(f"insert into raw.{name} values (1, 1)")
    return shop


@pytest.fixture(scope="module", params=EVERY_WAREHOUSE)
def week(request, tmp_path_factory):
    """A good build, one with a bad customer and half a delivery, and a rollback."""
    shop = shop_with_sources(request.param, request, tmp_path_factory.mktemp("week"), FILES)
    shop.sql("create table raw.digits as " + " union all ".join(f"select {n} as n" for n in range(10)))
    shop.sql("create table raw.many as select a.n as id from raw.digits a, raw.digits b, raw.digits c")
    good = shop.build()
    assert good.status == 0, good.output
    for load in ("insert into raw.orders values (2, 2)", "insert into raw.customers values (null, 2)"):
        shop.sql(load)
    shop.sql("delete from raw.many where id >= 4")
    bad = shop.build("--vars", "{n: 2}")
    tables = {name: shop.rows(f"shop.{name}") for name in bad.statuses.keys() & {key[7:-4] for key in FILES}}
    return SimpleNamespace(shop=shop, good=good, bad=bad, tables=tables, warehouse=request.param)


def messages(run, code):
    return {item["node"].rpartition(".")[2]: item["message"] for item in run.report["findings"] if item["code"] == code}


def test_a_dashboards_models_go_live_together_or_not_at_all(week):
    assert week.good.report["findings"] == []
    assert [week.tables[name] for name in ("fact", "dimension", "middle", "shown")] == [[(1, 1)]] * 4
    assert "it goes live together with the other models of board" in week.bad.results["fact"]["message"]
    assert "has 1 row that no later build has brought" in messages(week.bad, "unpublished-rows")["fact"]


def test_an_exposure_without_that_key_is_named_when_it_reads_old_and_new_tables(week):
    (item,) = (item for item in week.bad.report["findings"] if item["code"] == "mixed-exposure")

    assert (week.tables["lone_fact"], week.tables["lone_dimension"]) == ([(1, 1), (2, 2)], [(1, 1)])
    assert item["message"] == "The exposure report now reads the new lone_fact beside the old lone_dimension."
    assert "publish: together" in item["help"]


def test_the_tables_beneath_a_view_can_wait_for_its_tests(week):
    assert week.tables["beneath"] == week.tables["guarding"] == [(1, 1)]
    assert week.tables["unguarding"] == [(1, 1), (None, 2)]
    assert "publish: together" in week.bad.results["unguarding"]["message"]


def test_lost_rows_are_warned_of_and_hold_a_table_that_has_a_limit(week):
    assert (len(week.tables["watched"]), len(week.tables["limited"])) == (400, 1000)
    assert (week.bad.codes("watched", "warn"), week.bad.codes("limited")) == ({"row-loss"}, {"row-loss"})
    assert "would fall from 1,000 to 400 rows, a loss of 60%" in messages(week.bad, "row-loss")["limited"]


def test_a_rollback_is_recorded_and_can_be_undone(week):
    shop, gov = week.shop, week.shop.project.gov
    done = gov("rollback", "lone_fact", "--reason", "A stray /100.")

    assert (done.returncode, shop.rows("shop.lone_fact")) == (0, [(1, 1)]), done.stderr
    assert "It has 1 row, in place of 2" in done.stdout
    assert "took from the newer rows: summed. The next build publishes lone_fact again" in done.stdout

    assert gov("rollback", "lone_fact", "--reason", "It was right.").returncode == 0
    assert shop.rows("shop.lone_fact") == [(1, 1), (2, 2)]
    runs = json.loads(gov("history", "lone_fact", "--format", "json").stdout)["runs"]
    assert [(e["kind"], e["reason"]) for run in runs for e in run["events"]] == [
        ("rollback", "A stray /100."),
        ("rollback", "It was right."),
    ]


def test_a_rollback_changes_nothing_unless_every_model_has_a_version(week):
    done = week.shop.project.gov("rollback", "lone_fact", "watched", "--reason", "Wrong.")

    assert (done.returncode, "no earlier version of watched is kept" in done.stderr) == (2, True), done.stderr
    assert week.shop.rows("shop.lone_fact") == [(1, 1), (2, 2)]


@pytest.mark.parametrize("warehouse", EVERY_WAREHOUSE)
def test_a_known_failure_is_waived_up_to_its_rows_and_a_rejected_day_is_replayed(warehouse, request, tmp_path):
    files = models(events=NEWEST) | {"models/t.yml": with_tests("events") | SOURCES}
    shop = shop_with_sources(warehouse, request, tmp_path, files, {"mode": "warn"})
    gov = shop.project.gov
    shop.sql("insert into raw.orders values (null, 1), (2, 2), (3, 3), (null, 3), (null, 3)")

    assert "Enforcing would have held 1 node.\nFor not_null_events_id: events." in shop.build().output
    assert gov("adopt", "--run-results", "target/run_results.json", "--write").returncode == 0
    shop.project.edit("governance.yml", "mode: warn", "mode: enforce")

    tolerated = shop.build("--vars", "{n: 2}")
    assert (tolerated.status, tolerated.statuses["not_null_events_id"]) == (0, "warn"), tolerated.output
    assert [item["code"] for item in tolerated.report["waived"]] == ["failed-test"]
    live = [(1, 1), (2, 2), (None, 1)]
    assert (shop.build("--vars", "{n: 3}").status, shop.rows("shop.events")) == (1, live)

    saved = gov("unpublished").stdout.split()[1]
    assert (gov("unpublished", "events", "--replay").returncode, shop.rows("shop.events")) == (1, live)
    shop.sql(f"delete from {saved} where id is null")
    shop.sql(f"insert into {saved} values (2, 2)")
    replayed = gov("unpublished", "events", "--replay")
    assert (replayed.returncode, shop.rows("shop.events")) == (0, sorted([*live, (3, 3)], key=repr)), replayed.stdout
    assert [name for name in shop.names() if "candidate" in name] == []
