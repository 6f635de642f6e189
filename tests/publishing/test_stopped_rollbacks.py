"""A build or a rollback stops between its copy of the live table and its last step."""

import re
from datetime import datetime
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from gov_assets.model.errors import GovError
from gov_assets.model.project import Relation
from gov_assets.publish.rollback import choose
from gov_assets.warehouses.candidates import KeptTable, Mark
from tests.publishing.test_odd_projects import incremental
from tests.publishing.test_snowflake_trouble import failure
from tests.support.lakes import BigQueryShop, SnowflakeShop, refusal, relay
from tests.support.shops import Shop, models, with_tests


def version(day, restoring=None):
    mark = Mark("us", "orders", replaced_at=f"2026-01-0{day}", restoring=restoring and f"2026-01-0{restoring}")
    return KeptTable(Relation("db", "shop__candidate", str(day)), False, mark)


@pytest.mark.parametrize(
    ("versions", "to", "restored", "finished"),
    [
        ([version(2), version(4)], None, "4", None),
        ([version(2), version(4)], 1, "2", None),
        ([version(2), version(4), version(6, restoring=2)], None, "2", "6"),
        ([version(2), version(4), version(6, restoring=2)], 1, "2", "6"),
        ([version(2), version(4), version(6, restoring=2)], 3, "4", None),
        ([version(4), version(6, restoring=2)], None, None, "6"),
        # A build has replaced the table since.
        ([version(2), version(4, restoring=2), version(6)], None, "6", None),
    ],
)
def test_which_version_is_restored_and_which_rollback_is_finished(versions, to, restored, finished):
    choice = choose(None, versions, to and datetime(2026, 1, to))
    assert [table and table.relation.table for table in choice] == [restored, finished]


def test_after_a_build_the_copy_of_a_stopped_rollback_does_not_stand_for_the_live_table():
    stopped = version(6, restoring=2)
    stopped = stopped._replace(mark=replace(stopped.mark, is_outdated=True))

    assert choose(None, [version(2), stopped], None) == (version(2), None)
    with pytest.raises(GovError, match=r"has been built since.*--to '2026-01-05 23:59:59'"):
        choose(SimpleNamespace(label="orders"), [stopped], None)
    assert choose(None, [stopped], datetime(2026, 1, 5, 23, 59, 59)) == (stopped, None)


def cutting_off(pattern, is_after, refused):
    """As after a kill, nothing more gets through from the request that matches, or from the next."""
    is_cut = []

    def handle(request, forward):
        if is_cut:
            return refused
        if not re.search(pattern, request):
            return forward()
        is_cut.append(True)
        return forward() if is_after else refused

    return handle


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The .insecure_mode. connection property")
@pytest.mark.parametrize("warehouse", ["bigquery", "snowflake"])
def test_the_next_rollback_reaches_the_earlier_rows_and_can_be_undone(warehouse, request, tmp_path):
    query = "{{ config(meta={'keep_versions': 1}) }} select {{ var('load', 0) }} as id"
    sql = dict.fromkeys(("built", "replaced", "dropped", "renamed"), query) | {"growing": incremental(query)}
    files = models(**sql) | {"models/tests.yml": with_tests("built")}
    is_bigquery = warehouse == "bigquery"
    served = request.getfixturevalue("emulator" if is_bigquery else "fakesnow")
    replacing = "WRITE_TRUNCATE" if is_bigquery else r"(?i)create or replace \w* ?table \S+ clone"
    refused = refusal(403, "accessDenied") if is_bigquery else failure("000603")
    stops = {
        "growing": (replacing, False),
        "replaced": (replacing, True),
        "dropped": (r"(?i)(^delete|drop table) .*__version_", True),
        "renamed": (r"(?i)rename to .*__version_", True),
    }

    def rows():
        return [[row[0] for row in shop.rows(f"shop.{name}")] for name in sql]

    with relay(served if is_bigquery else f"http://127.0.0.1:{served['port']}") as server:
        shop = (BigQueryShop if is_bigquery else SnowflakeShop)(tmp_path, files, served, through=server.endpoint)
        for name in sql:
            shop.sql(f"create table shop.{name} as select 1 as id")
        assert shop.build("--full-refresh", "--vars", "{load: 2}").status == 0
        server.handle = cutting_off(replacing, False, refused)
        assert shop.build("--select", "built", "--vars", "{load: 3}").status != 0
        for name, stop in stops.items():
            server.handle = cutting_off(*stop, refused)
            assert shop.project.gov("rollback", name, "--reason", "Wrong.").returncode == 2
        server.handle = lambda _request, forward: forward()
        assert shop.build("--select", "growing", "--vars", "{load: 3}").status == 0
        assert rows() == [[2], [1], [1], [1], [2, 3]]

        for wanted in ([[1]] * 5, [[2], [2], [2], [2], [2, 3]]):
            done = shop.project.gov("rollback", *sql, "--reason", "Wrong.")
            assert (done.returncode, rows()) == (0, wanted), done.stderr


@pytest.mark.slow
def test_a_copy_becomes_a_version_although_other_builds_start_before_its_table_is_replaced(emulator, tmp_path):
    sql = "{{ config(meta={'keep_versions': 1}) }} select cast({{ var('load', 0) }} as int64) as id"
    others = []

    def let_others_pass(request, forward):
        if "WRITE_TRUNCATE" in request and '"copy"' in request and not others:
            for name in ("second", "third"):
                with shop.building("--vars", "{load: 'null'}", name=name) as other:
                    others.append(other.wait(100))
        return forward()

    with relay(emulator) as server:
        files = models(orders=sql) | {"models/tests.yml": with_tests("orders")}
        shop = BigQueryShop(tmp_path, files, emulator, through=server.endpoint)
        shop.sql("create table shop.orders as select 1 as id")
        server.handle = let_others_pass
        assert (shop.build("--vars", "{load: 2}").status, others, shop.rows("shop.orders")) == (0, [1, 1], [(2,)])

        done = shop.project.gov("rollback", "orders", "--reason", "Wrong.")

    assert (done.returncode, shop.rows("shop.orders")) == (0, [(1,)]), done.stderr


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The .insecure_mode. connection property")
def test_on_snowflake_a_build_that_stops_at_the_rename_keeps_the_version_of_a_seed(fakesnow, tmp_path):
    files = {
        "seeds/codes.csv": "id\n2\n",
        "seeds/all.yml": "seeds: [{name: codes, config: {meta: {keep_versions: 1}}}]",
    }
    with relay(f"http://127.0.0.1:{fakesnow['port']}") as server:
        shop = SnowflakeShop(tmp_path, files, fakesnow, through=server.endpoint)
        shop.sql("create table DB.shop.codes as select 1 as id")
        server.handle = cutting_off("(?i)rename to", False, failure("000603"))
        shop.build()
        server.handle = lambda _request, forward: forward()
        assert shop.rows("shop.codes") == [(2,)]

        done = shop.project.gov("rollback", "codes", "--reason", "Wrong.")

    assert (done.returncode, shop.rows("shop.codes")) == (0, [(1,)]), done.stderr


KILL_AT_RENAME = """
import os
from gov_assets.warehouses.duckdb.store import DuckDbStore
DuckDbStore.rename = lambda *_: os._exit(9)
"""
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
    shop.sql("create table shop.orders as select 1 as id")
    # The first is killed just after its commit, and the second just before.
    first = shop.project.gov("build", "--vars", "{columns: '2 as more, 2'}", RUN_FIRST=KILL_AT_RENAME)
    second = shop.project.gov("build", RUN_FIRST=KILL_AFTER.format("comment on table"))
    before = shop.everything()
    assert (first.returncode != 0, second.returncode != 0) == (True, True)
    assert sorted(before.values()) == [[(1,)], [(2, 2)], [(2, 2)]]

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
