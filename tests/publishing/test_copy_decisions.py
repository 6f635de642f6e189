"""What decides, without a warehouse, where a statement goes and whose turn it is."""

from functools import partial

import pytest

from gov_assets.gate.turns import LONGEST_LEASE, SHORTEST_LEASE, Turn
from gov_assets.lineage.names import is_staging
from gov_assets.lineage.purposes import Reach, reaches_of, separable
from gov_assets.lineage.redirect import may_reach_live, redirected
from gov_assets.model.errors import GovError
from gov_assets.model.project import Relation
from gov_assets.warehouses.copies import Version
from tests.support.factories import model

LIVE = Relation("acme-prod", "shop", "orders")
NODE = model("orders", database="acme-prod", schema="shop")


@pytest.mark.parametrize(
    ("sql", "own", "expected"),
    [
        ("from acme-prod.shop.orders", "all", "from `acme-prod`.`c`.`orders`"),
        (
            "from `acme-prod.shop.orders` where shop.orders.id",
            "all",
            "from `acme-prod`.`c`.`orders` where `c`.`orders`.`id`",
        ),
        ("from other.shop.orders, shop.Orders, 'shop.orders'", "all", None),
        ("create table shop.orders as from shop.orders", "created", "create table `c`.`orders` as from shop.orders"),
        (
            "merge shop.orders using shop.orders__dbt_tmp1",
            "none",
            "merge shop.orders using `acme-prod`.`c`.`orders__dbt_tmp1`",
        ),
    ],
)
def test_only_the_models_own_table_is_redirected(sql, own, expected):
    staging = partial(is_staging, node=NODE)

    assert redirected(sql, LIVE, "c", "bigquery", own=own, is_staging=staging) == (expected or sql)


def test_snowflake_folds_names_without_quotes():
    live, sql = Relation("DB", "SHOP", "ORDERS"), 'from db.Shop."ORDERS", db.shop."orders"'

    assert redirected(sql, live, "C", "snowflake") == 'from "DB"."C"."ORDERS", db.shop."orders"'
    assert may_reach_live("select * from orders", live, "snowflake")
    assert may_reach_live("select * from identifier('shop.orders')", live, "snowflake")
    assert not may_reach_live("with orders as (select 'orders' as a) select * from orders", live, "snowflake")


@pytest.mark.parametrize(
    ("sql", "reach"),
    [
        ("select current_date()", Reach.NOTHING),
        ("create temp table t as select * from shop.orders", Reach.NOTHING),
        ("alter session set query_tag = 'x'", Reach.NOTHING),
        ("update shop.orders set a = 1 where true", Reach.OWN_TABLE),
        ("alter table shop.orders set options (description = 'x')", Reach.OWN_TABLE),
        ("create or replace row access policy p on shop.orders filter using (true)", Reach.OWN_TABLE),
        ("grant `roles/bigquery.dataViewer` on table shop.orders to 'allUsers'", Reach.LIVE_TABLE_ONLY),
        ("create search index i on shop.orders (all columns)", Reach.LIVE_TABLE_ONLY),
        ("insert into raw.log values (1)", Reach.ELSEWHERE),
        ("export data options (uri = 'gs://b/*') as select * from shop.orders", Reach.ELSEWHERE),
        ("create stream s on table shop.orders", Reach.ELSEWHERE),
        ("call raw.notify()", Reach.ELSEWHERE),
        ("if true then call raw.notify()", Reach.ELSEWHERE),
    ],
)
def test_what_a_hook_reaches(sql, reach):
    assert reaches_of(sql, NODE, "bigquery") == [reach]


def test_a_script_with_variables_stays_whole():
    assert len(separable("update a set b = 1; insert into c select 1;", "bigquery")) == 2
    assert len(separable("declare n int64; update a set b = n; insert into c select n", "bigquery")) == 1


class Turns:
    def __init__(self):
        self.text, self.now = None, 1000.0

    def read_turn(self, _table):
        return self.text

    def swap_turn(self, _table, old, new):
        self.text = new if self.text == old else self.text
        return self.text == new

    def drop(self, _table):
        self.text = None

    def new(self, owner="shop"):
        return Turn(self, LIVE, owner, lambda: self.now)


def test_a_turn_lasts_while_it_is_renewed_and_a_run_that_lost_it_knows():
    turns = Turns()
    first, second = turns.new(), turns.new()
    assert (first.try_to_take(), second.try_to_take()) == (True, False)

    for _ in range(200):
        turns.now += first.lease / 3
        assert (first.renew(), second.try_to_take()) == (True, False)
    assert first.lease == LONGEST_LEASE

    turns.now += LONGEST_LEASE + 1
    assert (second.try_to_take(), second.follows_killed_run, second.lease) == (True, True, SHORTEST_LEASE)
    first.give_back(None)
    assert (first.renew(), second.renew()) == (False, True)


def test_another_writer_is_remembered_for_a_week_and_a_change_of_metadata_is_none():
    turns, version = Turns(), Version("1", 5, "columns")
    assert not Version("2", 5, "described").has_other_rows_than(version)
    assert Version("2", 5, "columns").has_other_rows_than(version)

    seen = []
    for days in (0, 6, 2):
        turns.now += days * 86400
        turn = turns.new()
        assert turn.try_to_take()
        if days == 0:
            turn.note_other_writer()
        seen.append((turn.found.version, turn.has_other_writer))
        turn.give_back(version)

    assert seen == [(None, True), (version, True), (version, False)]


def test_a_table_that_is_no_turn_is_left_alone():
    turns = Turns()
    turns.text = "Somebody's notes."

    with pytest.raises(GovError, match="was not made by the gate"):
        turns.new().try_to_take()
