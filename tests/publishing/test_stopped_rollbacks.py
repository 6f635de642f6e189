"""A build or a rollback stops between its copy of the live table and its last step."""

import re

import pytest

from gov_assets.model.project import Relation
from gov_assets.publish.rollback import latest_version
from gov_assets.warehouses.candidates import KeptTable, Mark
from gov_assets.warehouses.store import Standing
from tests.publishing.test_snowflake_trouble import failure
from tests.support.lakes import BigQueryShop, SnowflakeShop, refusal, relay
from tests.support.shops import Shop, models, with_tests

WORKING = "orders__gov_abcdef0000ffff1234_set"


def version(day, name="orders__version_20260101_000000", **mark):
    return KeptTable(Relation("db", "shop__candidate", name), False, Mark("us", "orders", replaced_at=day, **mark))


@pytest.mark.parametrize(
    ("versions", "chosen"),
    [
        ([], None),
        ([version("1"), version("2")], "2"),
        ([version("1", WORKING, copied_at_change="now")], None),
        ([version("1"), version("2", WORKING, copied_at_change="now")], "1"),
        # Only its name could not be changed.
        ([version("1"), version("2", WORKING, copied_at_change="earlier")], "2"),
        # Snowflake can refill a seed's table without a change that its catalog shows.
        ([version("1"), version("2", copied_at_change="now")], "2"),
        ([version("1"), version("2", WORKING, restoring="1"), version("3", WORKING, restoring="1")], "1"),
        ([version("0"), version("2", WORKING, restoring="1")], "2"),
    ],
)
def test_which_version_is_the_latest(versions, chosen):
    found = latest_version(versions, Standing("table", last_change="now"))
    assert (found and found.mark.replaced_at) == chosen


def cutting_off(replacing, is_after, refused):
    """As after a kill, nothing more gets through once the live table is about to be replaced, or has been."""
    is_cut = []

    def handle(request, forward):
        if is_cut:
            return refused
        if not re.search(replacing, request):
            return forward()
        is_cut.append(True)
        return forward() if is_after else refused

    return handle


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The .insecure_mode. connection property")
@pytest.mark.parametrize("warehouse", ["bigquery", "snowflake"])
def test_the_next_rollback_reaches_the_earlier_rows(warehouse, request, tmp_path):
    sql = "{{ config(meta={'keep_versions': 1}) }} select {{ var('load', 0) }} as id"
    names = ("early", "late", "built")
    files = models(**dict.fromkeys(names, sql)) | {"models/tests.yml": with_tests("built")}
    is_bigquery = warehouse == "bigquery"
    served = request.getfixturevalue("emulator" if is_bigquery else "fakesnow")
    replacing = "WRITE_TRUNCATE" if is_bigquery else r"(?i)create or replace \w* ?table \S+ clone"
    refused = refusal(403, "accessDenied") if is_bigquery else failure("000603")

    def rows():
        return [shop.rows(f"shop.{name}")[0][0] for name in names]

    with relay(served if is_bigquery else f"http://127.0.0.1:{served['port']}") as server:
        shop = (BigQueryShop if is_bigquery else SnowflakeShop)(tmp_path, files, served, through=server.endpoint)
        for load in (1, 2):
            assert shop.build("--vars", f"{{load: {load}}}").status == 0
        server.handle = cutting_off(replacing, False, refused)
        assert shop.build("--select", "built", "--vars", "{load: 3}").status != 0
        for name in ("early", "late"):
            server.handle = cutting_off(replacing, name == "late", refused)
            assert shop.project.gov("rollback", name, "--reason", "Wrong.").returncode == 2
        assert rows() == [2, 1, 2]

        server.handle = lambda _request, forward: forward()
        done = shop.project.gov("rollback", *names, "--reason", "Wrong.")

    assert (done.returncode, rows()) == (0, [1, 1, 1]), done.stderr
    kept = [(name, shop.rows(name)) for name in shop.names() if "__candidate" in name]
    assert {name.split(".")[1].split("__")[0] for name, found in kept if found == [(2,)]} == set(names)


KILL_AFTER = """
import os
from gov_assets.warehouses.duckdb.store import DuckDbStore
def rows(store, sql, run=DuckDbStore.rows):
    found = run(store, sql)
    return os._exit(9) if sql.startswith({!r}) else found
DuckDbStore.rows = rows
"""


@pytest.mark.slow
def test_on_duckdb_a_killed_build_and_a_killed_rollback_lose_no_table(tmp_path):
    sql = "{{ config(meta={'keep_versions': 1}) }} select {{ var('columns', 1) }} as id"
    shop = Shop(tmp_path, models(orders=sql))
    for columns in ("1", "2 as more, 2"):
        assert shop.build("--vars", f"{{columns: '{columns}'}}").status == 0
    killed = shop.project.gov("build", RUN_FIRST=KILL_AFTER.format("comment on table"))
    before = shop.everything()
    assert (killed.returncode != 0, sorted(before.values())) == (True, [[(1,)], [(2, 2)], [(2, 2)]])

    # The columns differ, so the live table is dropped and made again.
    killed = shop.project.gov("rollback", "orders", "--reason", "Wrong.", RUN_FIRST=KILL_AFTER.format("drop table"))
    assert (killed.returncode, shop.everything()) == (2, before)

    done = shop.project.gov("rollback", "orders", "--reason", "Wrong.")
    assert (done.returncode, shop.rows("shop.orders")) == (0, [(1,)]), done.stderr


@pytest.mark.slow
def test_a_rollback_that_fails_in_a_second_duckdb_database_says_what_it_has_done(tmp_path):
    sql = "{{ config(database='%s', meta={'keep_versions': 1}) }} select {{ var('load', 0) }} as id"
    attached = {"attach": [{"path": str(tmp_path / "zoo.duckdb")}]}
    shop = Shop(tmp_path, models(first=sql % "tiny", second=sql % "zoo", third=sql % "zoo"), login=attached)
    for load in (1, 2):
        assert shop.build("--vars", f"{{load: {load}}}").status == 0
    attach = f"attach '{tmp_path / 'zoo.duckdb'}';"
    ((earlier,),) = shop.sql(f"{attach} select table_name from duckdb_tables() where table_name like 'third__version%'")
    # The version's rows will not fit the live table's index.
    shop.sql(f"{attach} insert into zoo.shop__candidate.{earlier} values (1)")
    shop.sql(f"{attach} create unique index by_id on zoo.shop.third (id)")

    done = shop.project.gov("rollback", "first", "second", "third", "--reason", "Wrong.")

    assert (done.returncode, "Only first had been rolled back." in done.stderr) == (2, True), done.stderr
    assert shop.sql(f"{attach} from shop.first, zoo.shop.second, zoo.shop.third") == [(1, 2, 2)]
