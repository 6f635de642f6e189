"""Faults, kills and other writers while a model is published on the emulator.

By default each call gets one kind of fault. With GOV_TEST_FAULTS=all it gets each kind.
"""

import json
import os
import re
import threading
from collections import Counter

import pytest
from google.cloud.bigquery import PolicyTagList, SchemaField, Table

from tests.support.factories import PII
from tests.support.lakes import BigQueryShop, refusal, relay
from tests.support.shops import models, with_tests

pytestmark = pytest.mark.slow

FAULTS = {
    "denied": (403, "accessDenied"),
    "invalid": (400, "invalid"),
    "throttled": (429, "rateLimitExceeded"),
    "broken": (503, "backendError"),
    "lost": (500, "backendError"),
}
KINDS = {"table": "", "merge": "{{ config(materialized='incremental', unique_key='id') }}"}
# More than a model of that kind makes, so that the last ones meet no fault.
CALLS = {"table": 26, "merge": 32}
OLD, NEW = [(1, "old")], [(1, "new")]
QUERY = "select 1 as id, 'new' as email"
COLUMNS = [{"name": "id", "data_tests": ["not_null"]}, {"name": "email", "policy_tags": [PII]}]
TAGS = {"email": PII}
REJECTED = {"rejected": KINDS["merge"] + "select cast(null as int64) as id, 'new' as email"}


def shop_with_old_tables(root, emulator, server, sql_by_name, threads=4):
    schema = {"models/schema.yml": {"models": [{"name": name, "columns": COLUMNS} for name in sql_by_name]}}
    shop = BigQueryShop(root, models(**sql_by_name) | schema, emulator, through=server.endpoint, threads=threads)
    fields = [SchemaField("id", "INT64"), SchemaField("email", "STRING", policy_tags=PolicyTagList([PII]))]
    for name in sql_by_name:
        shop.client.create_table(Table(f"{shop.database}.shop.{name}", fields))
    shop.sql(";".join(f"insert into shop.{name} values (1, 'old')" for name in sql_by_name))
    return shop


@pytest.mark.parametrize("kind", KINDS)
def test_after_a_fault_at_any_call_the_table_is_tagged_and_old_or_new_and_the_report_says_which(
    kind, tmp_path, emulator
):
    is_all = os.environ.get("GOV_TEST_FAULTS") == "all"
    # Twelve letters of a model's name are in the names of its working tables.
    plans = {
        f"m{call:02}{fault[:3]}_x": (call, fault)
        for call in range(CALLS[kind])
        for number, fault in enumerate(FAULTS)
        if is_all or number == call % len(FAULTS)
    }
    calls, jobs, hit, polled = Counter(), {}, {}, set()

    def misbehave(request, forward):
        named = (
            jobs.get(word, word) for word in re.findall(r"m\d\d[a-z]{3}_x|(?:gov_assets_)?[0-9a-f-]{32,}", request)
        )
        name = next((word for word in named if word in plans), None)
        # How often a job is asked about depends on how long it takes, so only the first time counts.
        if name is None or request in polled:
            return forward()
        polled.update([request] if re.match(r"GET \S+/(jobs|queries)/", request) else [])
        jobs.update(dict.fromkeys(re.findall(r'"jobId": "([\w-]+)"', request), name))
        calls[name] += 1
        call, fault = plans[name]
        if calls[name] - 1 != call:
            return forward()
        if fault == "lost":
            forward()
        hit[name] = " ".join(re.sub(r"/\*.*?\*/|\\n", "", request).split())[:400]
        return refusal(*FAULTS[fault])

    with relay(emulator) as server:
        shop = shop_with_old_tables(tmp_path, emulator, server, dict.fromkeys(plans, KINDS[kind] + QUERY))
        server.handle = misbehave
        run = shop.build()

    untrue = {}
    for name, (_, fault) in plans.items():
        result, rows = run.results[name], shop.rows(f"shop.{name}")
        says_new = result["status"] == "success" or re.search(
            "new rows are live|It was built|may see the new", result["message"]
        )
        says_old = re.search("Readers still see the previous table|It is held, and was not run", result["message"])
        is_true = (rows == NEW and says_new) or (rows == OLD and says_old)
        # dbt itself does not ask again for the result of a query.
        is_final = fault in ("denied", "invalid") or re.search("/(jobs|queries)/(?!gov_assets)", hit.get(name, ""))
        is_outlasted = is_final or result["status"] == "success"
        if not (is_true and is_outlasted and shop.tags(f"shop.{name}") == TAGS):
            untrue[name] = rows, result["message"], hit.get(name)
    assert untrue == {}, json.dumps(untrue, indent=1)
    assert len(plans) * 0.7 < len(hit) < len(plans)


def failed_job(request, reason):
    status = {"state": "DONE", "errorResult": {"reason": reason, "message": f"{reason}: it cannot be done"}}
    return 200, json.dumps(json.loads(request.split(" ", 2)[2]) | {"status": status}).encode()


@pytest.fixture(scope="module")
def refused(tmp_path_factory, emulator):
    """The copy jobs of each model are answered as its name says."""
    jobs = Counter()
    sql = {
        "denied": QUERY,
        "denied_moved": "{{ config(cluster_by='id') }}" + QUERY,
        "once_broken": QUERY,
        "unreachable": QUERY,
        "not_cloned": KINDS["merge"] + QUERY,
    }

    def misbehave(request, forward):
        name = '"copy": {' in request and next(name for name in reversed(sql) if f'"{name}' in request)
        jobs[name] += 1
        if name in ("denied", "denied_moved"):
            return refusal(403, "Permission datacatalog.categories.fineGrainedGet denied")
        if name == "unreachable":
            return refusal(503, "backendError")
        if name == "not_cloned" or (name, jobs[name]) == ("once_broken", 1):
            return failed_job(request, "invalid" if name == "not_cloned" else "backendError")
        return forward()

    with relay(emulator) as server:
        shop = shop_with_old_tables(tmp_path_factory.mktemp("refused"), emulator, server, sql)
        server.handle = misbehave
        return shop, shop.build()


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("denied", "fineGrainedGet"),
        ("denied_moved", "fineGrainedGet"),
        ("not_cloned", "could not be tried on a copy"),
        ("once_broken", ""),
    ],
)
def test_a_refused_copy_or_clone_fails_no_healthy_model(refused, name, warning):
    shop, run = refused
    said = [item["message"] for item in run.report["findings"] if item["node"].endswith(f".{name}")]

    assert (run.statuses[name], shop.rows(f"shop.{name}"), shop.tags(f"shop.{name}")) == ("success", NEW, TAGS), said
    assert [warning in message for message in said] == [True] * bool(warning), said


def test_a_copy_that_nobody_confirms_is_reported_as_such(refused):
    shop, run = refused

    assert "has not confirmed the copy" in run.results["unreachable"]["message"]
    assert (shop.rows("shop.unreachable"), shop.tags("shop.unreachable")) == (OLD, TAGS)


def test_saved_rows_that_cannot_be_tagged_are_named_and_a_later_build_tags_them(tmp_path, emulator):
    def refuse_tags(request, forward):
        return refusal(403, "accessDenied") if re.match(r"(GET|PATCH) \S+__unpublished_", request) else forward()

    with relay(emulator) as server:
        shop = shop_with_old_tables(tmp_path, emulator, server, REJECTED)
        server.handle = refuse_tags
        run = shop.build()
        (saved,) = (name for name in shop.names() if "__candidate" in name)
        assert (shop.rows(saved), shop.tags(saved), shop.rows("shop.rejected")) == ([(None, "new")], {}, OLD)

        (shop.root / "models/rejected.sql").write_text(KINDS["merge"] + QUERY)
        server.handle = lambda request, forward: forward()
        shop.build()

    assert (shop.rows(saved), shop.tags(saved), shop.rows("shop.rejected")) == ([(None, "new")], TAGS, NEW)
    assert f"The new rows are in {saved}." in run.results["rejected"]["message"]
    assert "not_null_rejected_id failed" in run.results["rejected"]["message"]
    assert [saved in item["message"] for item in run.report["findings"] if item["code"] == "untagged-copy"] == [True]


def test_an_increment_that_a_failure_or_a_kill_has_left_gets_its_tags(tmp_path, emulator):
    def refuse_mark(request, forward):
        return refusal(403, "accessDenied") if "is_unpublished" in request else forward()

    with relay(emulator) as server:
        shop = shop_with_old_tables(tmp_path, emulator, server, REJECTED)
        server.handle = refuse_mark
        run = shop.build()
        (left,) = (name for name in shop.names() if "__candidate" in name)
        assert (shop.tags(left), left in run.results["rejected"]["message"]) == (TAGS, True)

        # The name says when its build began.
        killed_long_ago = re.sub("(__gov_.{6}).{8}", r"\g<1>60000000", left)
        shop.sql(f"create table {killed_long_ago} as select 2 as id, 'lost' as email")
        server.handle = lambda request, forward: forward()
        shop.build()

    assert shop.tags("shop__candidate.rejected__unpublished_20210114_082536") == TAGS


def test_no_write_is_lost_to_a_kill_or_to_another_writer(tmp_path, emulator):
    is_testing, may_go_on, tested = threading.Event(), threading.Event(), []

    def pause_tests(request, forward):
        if "dbt_internal_test" in request:
            tested.append("candidate" if "__candidate" in request else "live")
            is_testing.set()
            may_go_on.wait(100)
        return forward()

    def ids():
        return [row[0] for row in shop.rows("shop.days")]

    files = models(days="{{ config(materialized='incremental') }} select {{ var('day') }} as id")
    with relay(emulator) as server:
        server.handle = pause_tests
        shop = BigQueryShop(tmp_path, files | {"models/t.yml": with_tests("days")}, emulator, through=server.endpoint)
        shop.sql("create table shop.days as select 1 as id")

        with shop.building("--vars", "{day: 2}"):
            assert is_testing.wait(100)
        assert ids() == [1]

        is_testing.clear()
        with shop.building("--vars", "{day: 3}") as overtaken:
            assert is_testing.wait(100)
            shop.sql("insert into shop.days values (9)")
            may_go_on.set()
            assert (overtaken.wait(100), ids()) == (0, [1, 3, 9])

    assert tested == ["candidate", "candidate", "live"]
    (left,) = (name for name in shop.names() if name.endswith("_add"))
    assert (shop.rows(left), left in (tmp_path / "background.log").read_text()) == ([(2,)], True)
