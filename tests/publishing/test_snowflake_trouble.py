"""Answers that fakesnow would not give, and what a schema passes on to its new tables."""

import json
import re
from collections import Counter

import pytest

from tests.publishing.test_in_production import exposure
from tests.support.lakes import SnowflakeShop, relay
from tests.support.shops import models, with_tests

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The .insecure_mode. connection property")]

KINDS = {"table": "", "merge": "{{ config(materialized='incremental', incremental_strategy='append') }}"}
CALLS = {"table": 10, "merge": 30}


def failure(number):
    said = {"data": {"errorCode": number, "sqlState": "42000"}, "code": number, "message": "No.", "success": False}
    return 200, json.dumps(said).encode()


def statement_in(request):
    return json.loads(request.split(" ", 2)[2] or "{}").get("sqlText", "")


@pytest.fixture
def served(tmp_path, fakesnow):
    """Gives a shop in which each of these models has a table with the id 1, and the relay before it."""
    with relay(f"http://127.0.0.1:{fakesnow['port']}") as server:

        def make(**sql):
            files = models(**sql) | {"models/tests.yml": with_tests(*sql)}
            shop = SnowflakeShop(tmp_path, files, fakesnow, through=server.endpoint)
            for name in sql:
                shop.sql(f"create table DB.shop.{name} as select 1 as id")
            return shop, server

        yield make


@pytest.mark.parametrize("kind", KINDS)
def test_after_a_fault_at_any_statement_the_table_is_old_or_new_and_the_report_says_which(kind, served):
    names, calls, hit = [f"m{call:02}_x" for call in range(CALLS[kind])], Counter(), {}

    def misbehave(request, forward):
        sql = re.sub(r"(?s)/\*.*?\*/", "", statement_in(request))
        named = re.search(r"m(\d\d)_x", sql.lower())
        calls[named and named[0]] += 1
        if not named or calls[named[0]] - 1 != int(named[1]):
            return forward()
        hit[named[0]] = " ".join(sql.split())
        return failure("003001" if int(named[1]) % 2 else "000603")

    shop, server = served(**dict.fromkeys(names, KINDS[kind] + "select 2 as id"))
    server.handle = misbehave
    run = shop.build()

    untrue, new = {}, [(2,)] if kind == "table" else [(1,), (2,)]
    for name in names:
        result, rows = run.results[name], shop.rows(f"shop.{name}")
        says_new = result["status"] == "success" or re.search("Its new rows are live|It was built", result["message"])
        says_old = re.search("Readers still see the previous table|It is held, and was not run", result["message"])
        if not ((rows == new and says_new) or (rows == [(1,)] and says_old)):
            untrue[name] = rows, result["message"], hit.get(name)
    assert untrue == {}, json.dumps(untrue, indent=1)
    assert len(names) * 0.6 < len(hit) < len(names)


def test_an_unknown_error_of_policy_references_counts_as_a_missing_right(served):
    shop, server = served(orders="select 2 as id")
    server.handle = lambda request, forward: failure("090999") if "policy_references" in request else forward()

    run = shop.build()

    assert (run.status, shop.rows("shop.orders")) == (0, [(2,)]), run.output
    assert "APPLY MASKING POLICY" in run.output


def test_a_group_whose_first_look_fails_is_warned_of_and_keeps_its_versions(served):
    shop, server = served(first="select 2 as id", second="select 3 as id")
    shop.project.write({"models/board.yml": {"exposures": [exposure("board", "first", "second", publish="together")]}})
    faults = [failure("000603")]
    server.handle = lambda request, forward: (
        faults.pop() if faults and "show tables like 'first'" in request.lower() else forward()
    )

    run = shop.build()

    assert (run.status, "The tables of first could not be looked at" in run.output) == (0, True), run.output
    assert sorted(shop.everything().values()) == [[(1,)], [(1,)], [(2,)], [(3,)]]


def test_a_new_table_gets_the_collation_of_the_live_schema(served):
    shop, server = served(orders="select 2 as id")
    shop.sql("alter schema DB.shop set default_ddl_collation = 'en-ci'")
    sent = []
    server.handle = lambda request, forward: sent.append(" ".join(statement_in(request).lower().split())) or forward()

    assert (shop.build().status, shop.rows("shop.orders")) == (0, [(2,)])

    steps = [word for sql in sent for word in re.findall("set default_ddl_collation = 'en-ci'|_new as| clone ", sql)]
    assert steps == ["set default_ddl_collation = 'en-ci'", "_new as", " clone "]


def test_a_rollback_drops_no_row_policy_that_cannot_be_listed(served):
    shop, server = served(orders="{{ config(meta={'keep_versions': 1}) }} select 2 as id")
    assert shop.build().status == 0

    seen = []
    for unread in (r"policy_references(?!.*VERSION)", "policy_references|get_ddl", "policy_references"):
        server.handle = lambda request, forward, unread=unread: (
            failure("000603") if re.search(unread, request) else forward()
        )
        seen.append((shop.project.gov("rollback", "orders", "--reason", "Wrong.").returncode, shop.rows("shop.orders")))

    assert seen == [(2, [(2,)]), (2, [(2,)]), (0, [(1,)])]
    shop.sql("alter table DB.shop.orders add row access policy DB.raw.own_rows on (id)")
    undoing = shop.project.gov("rollback", "orders", "--reason", "Right.")
    assert ("lacks a row access policy" in undoing.stderr, shop.rows("shop.orders")) == (True, [(1,)])
