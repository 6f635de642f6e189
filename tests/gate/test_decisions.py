"""Holding, order, freshness, failed tests, hidden reads and shared tables, in memory."""

import sqlite3

import pytest

from gov_assets.gate.events import FindingsFound
from gov_assets.model.project import Freshness
from gov_assets.model.table import LiveColumn, LiveTable, MissingTable
from gov_assets.warehouses import kinds
from gov_assets.warehouses.base import Access, Warehouse, WarehouseKind
from tests.support.factories import PII, column, data_test, model, node, project, source
from tests.support.gating import Build
from tests.support.judging import ALLOW, brief

WATCHED = Freshness(error_after=60, loaded_at="loaded_at")


def duck(*nodes):
    return project(*nodes, adapter="duckdb")


def reader(name, *reads, hidden=(), **fields):
    tables = [f"db.main.{table}" for table in (*reads, *hidden)]
    return model(name, "select 1 as id" + (f" from {', '.join(tables)}" if tables else ""), reads=reads, **fields)


def test_a_fault_holds_its_descendants_also_from_an_ancestor_that_is_not_selected():
    graph = duck(
        reader("vault", authorize=[]), reader("thief", hidden=["vault"]), reader("fence", "thief"), reader("x")
    )

    assert Build(graph).held == {"thief": "thief", "fence": "thief"}
    assert (Build(graph, ["fence", "x"]).held, Build(graph, ["fence", "x"]).built) == ({"fence": "thief"}, {"x"})


def test_a_hidden_read_is_ordered_after_what_it_reads_and_after_its_tests():
    graph = duck(reader("a", hidden=["z"]), reader("y"), reader("z", "y"), data_test("z_test", "z"))

    assert Build(graph).order == ["y", "z", "z_test", "a"]
    assert Build(graph, failing=["z_test"]).held == {"a": "z_test"}
    assert Build(graph, failing=["y"]).held == {"z": "y", "a": "y"}


def test_the_hidden_read_of_an_unselected_ancestor_orders_too():
    graph = duck(reader("a", "between"), reader("between", hidden=["z"]), reader("z"))

    assert Build(graph, ["a", "z"]).order == ["z", "a"]


def test_hidden_reads_in_a_cycle_do_not_wait_for_ever():
    assert Build(duck(reader("a", hidden=["b"]), reader("b", hidden=["a"]))).built == {"a", "b"}


def test_a_stale_source_holds_also_those_who_read_it_by_name_and_only_what_is_above_is_measured():
    graph = duck(
        source("old", schema="main", freshness=WATCHED),
        source("apart", freshness=WATCHED),
        reader("declared", "old"),
        reader("hiding", hidden=["old"]),
        reader("free"),
    )

    build = Build(graph, stale=["old"])

    assert (build.held, build.built, build.measured) == ({"declared": "old", "hiding": "old"}, {"free"}, ["old"])


def test_a_wildcard_without_a_column_to_measure_is_not_fresh():
    shards = source("events", alias="events_*", freshness=Freshness(error_after=60))

    build = Build(project(shards, model("visits", "select 1 as id", reads=["events"])))

    assert (build.held, build.measured) == ({"visits": "events"}, [])
    assert "loaded_at_field" in build.report.findings[0].message


def test_a_test_that_failed_earlier_holds_hidden_readers_too_until_it_runs_again():
    graph = duck(reader("orders"), data_test("unique", "orders"), reader("revenue", hidden=["orders"]))

    assert Build(graph, ["revenue"], failed_before=["unique"]).held == {"revenue": "orders"}
    assert Build(graph, ["orders", "revenue"], failed_before=["unique"]).built == {"orders", "revenue"}


def test_a_failed_test_is_told_before_anything_else_runs():
    build = Build(duck(reader("orders"), data_test("unique", "orders"), reader("z", "orders")), failing=["unique"])

    assert [
        [test.name for test in event.report.tests] for event in build.events if isinstance(event, FindingsFound)
    ] == [["unique"]]


@pytest.mark.parametrize(
    ("named", "other", "is_held"),
    [
        ("seed", "source", True),
        ("source", "source", True),
        ("source", "seed", True),
        ("model", "source", False),
        ("snapshot", "source", False),
    ],
)
def test_a_reader_must_be_admitted_by_the_other_nodes_on_the_table(named, other, is_held):
    def on_table(kind, name, **fields):
        sql = "select 1 as id" if kind in ("model", "snapshot") else None
        return node(
            kind, name, alias="shared", compiled_sql=sql, source_name="raw" if kind == "source" else None, **fields
        )

    nodes = on_table(named, "named", authorize="*"), on_table(other, "other", authorize=[])

    build = Build(duck(*nodes, model("reader", "select id from db.main.shared", reads=["named"])))

    assert ("reader" in build.held, "reader" in build.built) == (is_held, not is_held)


def test_a_reader_of_a_source_waits_for_the_model_on_its_table():
    graph = duck(reader("z"), source("copy", schema="main", alias="z"), model("a", "from db.main.z", reads=["copy"]))

    assert Build(graph).order == ["z", "a"]
    assert Build(graph, failing=["z"]).held == {"a": "z"}


def test_tags_flow_through_unselected_models_and_hidden_reads():
    users = source("users", columns=[column("email", tag=PII)])
    view = model("passing", "select email from db.raw.users", materialized="view")
    graph = duck(users, view, model("leak", "select email as contact from db.main.passing", reads=["passing"]))

    assert "error missing-policy-tag leak.contact" in brief(Build(graph, ["leak"]).report.findings)


def test_one_run_shows_the_faults_below_a_held_model_too():
    graph = duck(reader("vault", authorize=[]), reader("first", "vault"), reader("second", "first", hidden=["vault"]))

    assert Build(graph).held == {"first": "first", "second": "second"}


def test_in_warn_mode_nothing_is_held_and_the_run_says_what_would_have_been():
    graph = duck(reader("vault", authorize=[]), reader("thief", "vault"), reader("fence", "thief"))

    build = Build(graph, config=ALLOW | {"mode": "warn"})

    assert (build.built, build.held) == ({"vault", "thief", "fence"}, {})
    assert brief(build.report.findings) == ["warn unauthorized-reference thief"]
    assert build.run.would_hold == dict.fromkeys(["model.shop.fence", "model.shop.thief"], "model.shop.thief")


def test_a_node_on_which_the_gate_raises_is_held_and_the_others_are_built(monkeypatch):
    from gov_assets.checks.authorization.destination import Destinations

    def broken(_self, judged):
        yield from [1 / 0] if judged.name == "odd" else []

    monkeypatch.setattr(Destinations, "__call__", broken)

    build = Build(duck(reader("odd"), reader("child", "odd"), reader("free")), config=ALLOW | {"mode": "warn"})

    assert (build.held, build.built) == ({"odd": "odd", "child": "odd"}, {"free"})
    assert "ZeroDivisionError" in build.run.failed["model.shop.odd"]


class SqliteWarehouse(Warehouse):
    """The module of a new warehouse, as docs/development.md describes it."""

    def __init__(self, access):
        self._path = access.folder / access.settings["path"]

    def read_tables(self, nodes):
        with sqlite3.connect(self._path) as connection:
            found = {
                n.id: connection.execute("select name, type from pragma_table_info(?)", [n.alias]).fetchall()
                for n in nodes
            }
        return {
            key: LiveTable(tuple(LiveColumn(*row) for row in rows)) if rows else MissingTable()
            for key, rows in found.items()
        }

    def describe(self, sql):
        return (LiveColumn("id", "integer"),)

    def restore_tags(self, node, tags):
        return ()


def test_a_new_warehouse_is_one_value_in_one_list_and_its_tables_are_verified(tmp_path, monkeypatch):
    sqlite = WarehouseKind("sqlite", "SQLite", open=SqliteWarehouse, has_grants=False)
    monkeypatch.setattr(kinds, "KINDS", [*kinds.KINDS, sqlite])
    with sqlite3.connect(tmp_path / "db") as connection:
        connection.execute("create table orders (id text)")
    orders = reader("orders", contracted=True, columns=[column("id", "integer", tag=PII)])
    warehouse = kinds.kind_of("sqlite").open(Access({"path": "db"}, tmp_path))

    build = Build(project(orders, reader("child", "orders"), adapter="sqlite"), warehouse=warehouse)

    assert (build.built, build.held) == ({"orders"}, {"child": "orders"})
    assert brief(build.report.findings) == ["error contract-drift orders.id"]
    assert "SQLite has no policy tags" in str(build.report.skipped)
