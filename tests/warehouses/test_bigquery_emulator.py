from concurrent.futures import ThreadPoolExecutor

import pytest

from gov_assets.model.errors import GovError
from gov_assets.model.table import LiveColumn, MissingTable
from tests.support import emulator as support
from tests.support.factories import PII, model, source
from tests.support.warehouses import open_warehouse

pytestmark = pytest.mark.slow
ADDRESSES = LiveColumn("addresses", "ARRAY<STRUCT<zip STRING, floor INT64>>")


@pytest.fixture(scope="module")
def warehouse(emulator, tmp_path_factory):
    client = support.client(emulator, "db")
    client.create_dataset("raw")
    for statement in (
        "create table raw.users (id int64, addresses array<struct<zip string, floor int64>>)",
        "create view raw.user_ids as select id from raw.users",
        "create table raw.events_20260101 (id int64)",
        "create table raw.events_20260102 (id int64, ok bool)",
    ):
        client.query(statement).result()
    return open_warehouse("bigquery", support.profile(emulator, "db"), tmp_path_factory.mktemp("project"))


def test_tables_views_and_missing_ones_are_told_apart(warehouse):
    nodes = [source("users"), source("user_ids"), source("absent"), model("no_dataset"), source("none_*")]
    users, view, *absent = warehouse.read_tables(nodes).values()
    assert (users.columns, users.is_view, view.is_view) == ((LiveColumn("id", "INT64"), ADDRESSES), False, True)
    assert absent == [MissingTable()] * 3


def test_a_wildcard_has_the_columns_of_its_newest_table(warehouse):
    [events] = warehouse.read_tables([source("events_*")]).values()
    assert events.columns == (LiveColumn("id", "INT64"), LiveColumn("ok", "BOOL"))


def test_a_restored_nested_tag_is_live(warehouse):
    assert warehouse.restore_tags(source("users"), {"addresses.zip": PII}) == ("addresses.zip",)
    [users] = warehouse.read_tables([source("users")]).values()
    assert users.tags == {"addresses.zip": PII}


def test_a_query_is_described(warehouse):
    assert warehouse.describe("select addresses, 1.5 as x from db.raw.users") == (ADDRESSES, LiveColumn("x", "FLOAT64"))
    with pytest.raises(GovError, match="absent"):
        warehouse.describe("select * from db.raw.absent")


def test_the_emulator_takes_inserts_into_one_table_from_several_threads(emulator):
    lake = support.client(emulator, "many-writers")
    lake.create_dataset("raw")
    lake.query_and_wait("create table raw.log (n int64)")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: lake.query_and_wait(f"insert into raw.log values ({n})"), range(120)))

    assert lake.get_table("raw.log").num_rows == 120
