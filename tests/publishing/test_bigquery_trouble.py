"""Faults, kills, overlapping runs and other writers while a model is published on the emulator."""

import json
import re
import threading
from collections import Counter

import pytest

from tests.support.factories import PII
from tests.support.lakes import BigQueryShop, refusal, relay
from tests.support.projects import wait_for
from tests.support.shops import models, with_tests

pytestmark = pytest.mark.slow

# From the end of a model's test on. The last ones come after the copy.
CALLS = 12
PASSING = {"throttled": (429, "rateLimitExceeded"), "broken": (503, "backendError"), "unanswered": (500, "lost")}
NAMES = [f"denied_{n}_x" for n in range(CALLS)] + [f"{name}_x" for name in (*PASSING, "silent", "unreachable")]
OLD, NEW = [(1, "old")], [(2, "new")]


@pytest.fixture(scope="module")
def faulty(tmp_path_factory, emulator):
    calls, tested, faults, sent = Counter(), set(), Counter(), Counter()

    def misbehave(request, forward):
        name = next(iter(re.findall(r"[a-z]+(?:_\d+)?_x", request)), "")
        kind, is_copy = name.removesuffix("_x"), '"copy": {' in request
        if name not in tested:
            tested.update([name] if name and "dbt_internal_test" in request else [])
            return forward()
        calls[name] += 1
        # Each request fails once, and the one that is sent again goes through.
        sent[request] += 1
        is_first_try = sent[request] % 2
        if kind == f"denied_{calls[name] - 1}":
            fault = refusal(403, "accessDenied")
        elif kind in PASSING and is_first_try:
            fault = refusal(*PASSING[kind])
        elif kind in ("silent", "unreachable") and is_copy:
            fault = refusal(503, "backendError")
        else:
            return forward()
        if kind in ("unanswered", "silent"):
            forward()
        faults[name] += 1
        return fault

    columns = [{"name": "id", "data_tests": ["not_null"]}, {"name": "email", "policy_tags": [PII]}]
    files = models(**dict.fromkeys(NAMES, "select 2 as id, 'new' as email"))
    files["models/schema.yml"] = {"models": [{"name": name, "columns": columns} for name in reversed(NAMES)]}
    with relay(emulator) as server:
        server.handle = misbehave
        shop = BigQueryShop(tmp_path_factory.mktemp("faults"), files, emulator, through=server.endpoint, threads=6)
        shop.sql(";".join(f"create table shop.{name} as select 1 as id, 'old' as email" for name in NAMES))
        return shop, shop.build(), faults


@pytest.mark.parametrize("name", NAMES)
def test_the_live_table_is_entirely_old_or_new_and_the_report_says_which(faulty, name):
    shop, run, faults = faulty
    rows, result = shop.rows(f"shop.{name}"), run.results[name]
    says_live = re.search("Its new rows are live|It was built", result["message"]) or result["status"] == "success"

    assert faults[name]
    if says_live:
        assert (rows, shop.tags(f"shop.{name}")) == (NEW, {"email": PII})
    else:
        assert (rows, "Readers still see the previous table" in result["message"]) == (OLD, True), result["message"]


def test_faults_that_pass_are_outlasted_and_a_denial_falls_on_either_side_of_the_copy(faulty):
    shop, run, faults = faulty

    assert {run.statuses[f"{name}_x"] for name in (*PASSING, "silent")} == {"success"}
    assert all(faults[f"{name}_x"] >= CALLS for name in PASSING), faults
    assert "has not confirmed the copy" in run.results["unreachable_x"]["message"]
    assert (shop.rows("shop.denied_0_x"), shop.rows(f"shop.denied_{CALLS - 1}_x")) == (OLD, NEW)


def test_no_write_is_lost_to_a_kill_to_another_run_or_to_another_writer(tmp_path, emulator):
    is_testing, may_go_on = threading.Event(), threading.Event()

    def pause_tests(request, forward):
        if "dbt_internal_test" in request:
            is_testing.set()
            may_go_on.wait(200)
        return forward()

    def wait_for_test():
        assert is_testing.wait(200)
        is_testing.clear()

    def ids():
        return [row[0] for row in shop.rows("shop.days")]

    files = models(days="{{ config(materialized='incremental') }} select {{ var('day') }} as id")
    with relay(emulator) as server:
        server.handle = pause_tests
        shop = BigQueryShop(tmp_path, files | {"models/t.yml": with_tests("days")}, emulator, through=server.endpoint)
        shop.sql("create table shop.days as select 1 as id")

        with shop.building("--vars", "{day: 2}"):
            wait_for_test()
        assert (ids(), len(shop.rows("shop__candidate.days"))) == ([1], 2)
        # Its lease would end within a minute.
        turn = shop.client.get_table("shop__candidate.days__turn")
        turn.description = json.dumps(json.loads(turn.description) | {"until": 0})
        shop.client.update_table(turn, ["description"])

        with shop.building("--vars", "{day: 3}") as first:
            wait_for_test()
            with shop.building("--vars", "{day: 4}", name="second") as second:
                wait_for(lambda: "Waiting for another run" in (tmp_path / "second.log").read_text())
                may_go_on.set()
                assert (first.wait(200), second.wait(200), ids()) == (0, 0, [1, 3, 4])

        for event in (is_testing, may_go_on):
            event.clear()
        with shop.building("--vars", "{day: 5}") as overtaken:
            wait_for_test()
            shop.sql("delete from shop.days where id = 1")
            may_go_on.set()
            assert (overtaken.wait(200), ids()) == (1, [3, 4])

    (saved,) = (name for name in shop.names() if "__unpublished" in name)
    assert "the live table was changed during the build" in (tmp_path / "background.log").read_text()
    assert (5,) in shop.rows(saved)
