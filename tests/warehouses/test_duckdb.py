import subprocess
import sys
import threading

import duckdb
import pytest

from gov_assets.model.errors import GovError
from gov_assets.model.table import LiveColumn, LiveTable, MissingTable
from gov_assets.warehouses.duckdb.tables import DuckDbWarehouse
from tests.support.factories import model, source
from tests.support.warehouses import open_warehouse

ID = (LiveColumn("id", "INTEGER"),)


def execute(path, sql):
    with duckdb.connect(path) as connection:
        connection.execute(sql)


def read(folder, *nodes, **settings):
    return list(open_warehouse("duckdb", {"path": "db.duckdb"} | settings, folder).read_tables(nodes).values())


@pytest.fixture
def folder(tmp_path):
    execute(tmp_path / "db.duckdb", "create table Users (id int); create view v as from users")
    return tmp_path


@pytest.fixture
def writer(folder):
    """Another process that holds the file's lock until its input closes."""
    code = "import duckdb; held = duckdb.connect('db.duckdb'); print(flush=True); open(0).read()"
    with subprocess.Popen(
        [sys.executable, "-c", code], cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        yield process


def test_tables_views_and_missing_ones_are_told_apart(folder):
    states = read(folder, model("users"), model("v"), model("absent"))
    assert states == [LiveTable(ID), LiveTable(ID, is_view=True), MissingTable()]


def test_a_secret_variable_stays_out_of_an_error(folder, monkeypatch):
    monkeypatch.setenv("DBT_ENV_SECRET_PLACE", "hunter2")
    (folder / "hunter2.duckdb").write_text("no database")

    (state,) = read(folder, model("users"), path="hunter2.duckdb")

    assert ("*****.duckdb" in str(state), "hunter2" in str(state)) == (True, False)


def test_no_connection_is_kept_and_a_broken_view_is_unreadable(folder):
    warehouse = open_warehouse("duckdb", {"path": "db.duckdb"}, folder)
    warehouse.read_tables([model("v")])
    execute(folder / "db.duckdb", "drop table users")
    assert "does not exist" in warehouse.read_tables([model("v")])["model.shop.v"].reason


def test_a_missing_file_is_not_created(tmp_path):
    assert read(tmp_path, model("users"), attach=[{"path": "other.duckdb"}]) == [MissingTable()]
    assert not list(tmp_path.iterdir())


def test_a_file_that_is_no_database_is_unreadable(tmp_path):
    (tmp_path / "db.duckdb").write_text("not a database" * 999)
    assert "db.duckdb" in read(tmp_path, model("users"))[0].reason


def test_what_has_no_lasting_table_is_left_out(folder):
    files = [source("a", relation_name="'data/a.csv'"), source("b", meta={"plugin": "excel"})]
    assert read(folder, *files) == []
    assert read(folder, model("users", database="memory"), path=":memory:") == []


def test_attached_databases_are_read_and_fail_alone(folder):
    (folder / "bad.duckdb").write_text("not a database" * 999)
    attach = [{"path": "db.duckdb", "alias": "lake"}, {"path": "bad.duckdb"}]
    good, bad = read(
        folder, model("users", database="lake"), model("x", database="bad"), path=":memory:", attach=attach
    )
    assert good == LiveTable(ID)
    assert "bad.duckdb" in bad.reason


def test_a_query_is_described_with_the_profiles_settings_and_the_projects_files(folder):
    (folder / "people.csv").write_text("name\nAda\n")
    warehouse = open_warehouse("duckdb", {"path": "db.duckdb", "settings": {"integer_division": True}}, folder)
    columns = warehouse.describe("select id / 2 as id, name from users, 'people.csv' -- comment\n;")
    assert columns == (*ID, LiveColumn("name", "VARCHAR"))
    with pytest.raises(GovError, match="absent"):
        warehouse.describe("select absent from users")


def test_a_lock_is_waited_for(folder, writer):
    threading.Timer(0.2, writer.stdin.close).start()
    assert read(folder, model("users")) == [LiveTable(ID)]


def test_a_lasting_lock_is_unreadable(folder, writer):
    [state] = DuckDbWarehouse({"path": "db.duckdb"}, folder, lock_wait=0).read_tables([model("users")]).values()
    assert "lock" in state.reason
