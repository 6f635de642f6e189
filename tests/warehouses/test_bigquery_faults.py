"""Google's client against a server that misbehaves."""

import threading
from dataclasses import replace

import pytest

from gov_assets.model.errors import GovError
from gov_assets.model.table import LiveColumn, LiveTable, MissingTable, UnreadableTable
from gov_assets.warehouses.bigquery.tables import BigQueryWarehouse
from tests.support import fault_server
from tests.support.factories import PII, SECRET, model
from tests.support.fault_server import BROKEN, CHANGED, DENIED, HANG, HTML, LOST_ANSWER, QUICK, QUOTA, RATE_LIMIT, field

pytestmark = pytest.mark.slow
server = fault_server.server
USERS = model("users")


def read(server, retry=QUICK):
    return BigQueryWarehouse(server.api(retry)).read_tables([USERS])[USERS.id]


def restore(server, **tags):
    return BigQueryWarehouse(server.api()).restore_tags(USERS, tags)


@pytest.mark.parametrize("fault", [RATE_LIMIT, QUOTA, BROKEN, HTML])
def test_a_passing_fault_is_retried(server, fault):
    server.put("main.users", field("email", tag=PII))
    server.faults["GET", "main.users"] = [fault, fault]
    assert read(server) == LiveTable((LiveColumn("email", "STRING"),), {"email": PII})


@pytest.mark.parametrize(
    ("fault", "calls", "reason"),
    [(RATE_LIMIT, 4, "403: Exceeded rate"), (DENIED, 1, "403: Access Denied"), (BROKEN, 3, "500"), (HTML, 3, "answer")],
)
def test_a_lasting_fault_makes_the_table_unreadable_after_bounded_retries(server, fault, calls, reason):
    server.always = fault
    assert reason in read(server).reason
    assert len(server.requests) == calls


def test_an_answer_that_is_no_table_is_unreadable(server):
    server.always = {"hello": "world"}
    assert isinstance(read(server), UnreadableTable)


def test_a_hang_times_out(server):
    server.always = HANG
    assert read(server, replace(QUICK, timeout=0.1)) == UnreadableTable("BigQuery did not answer within 0.1 seconds")


def test_a_refused_connection_is_unreadable(server):
    server.shutdown()
    server.server_close()
    assert "cannot reach BigQuery" in read(server).reason


def test_404_is_a_missing_table(server):
    assert read(server) == MissingTable()
    assert len(server.requests) == 1


def test_an_outage_is_reported_without_asking_for_every_table(server):
    server.always = BROKEN
    states = BigQueryWarehouse(server.api()).read_tables(model(f"m{i}") for i in range(500))
    assert len(states) == 500
    assert all("500" in state.reason for state in states.values())
    assert len(server.requests) < 50


def test_calls_resume_after_an_outage(server):
    server.put("main.users", field("id"))
    warehouse = BigQueryWarehouse(server.api(replace(QUICK, outage=0)))
    server.always = BROKEN
    warehouse.read_tables(model(f"m{i}") for i in range(8))
    server.always = None
    assert isinstance(warehouse.read_tables([USERS])[USERS.id], LiveTable)


def test_bad_tables_do_not_spoil_the_others(server):
    for i in range(40):
        server.put(f"main.m{i}", field("id"))
        server.faults["GET", f"main.m{i}"] = [DENIED if i < 20 else BROKEN] * 9 if i < 20 or i % 5 == 0 else []
    states = BigQueryWarehouse(server.api()).read_tables(model(f"m{i}") for i in range(40))
    assert sum(isinstance(state, LiveTable) for state in states.values()) == 16


def test_tables_are_read_concurrently(server):
    together = threading.Barrier(4, timeout=4)
    for i in range(4):
        server.put(f"main.m{i}", field("id"))
        server.faults["GET", f"main.m{i}"] = [lambda: together.wait() and None]
    BigQueryWarehouse(server.api()).read_tables(model(f"m{i}") for i in range(4))
    assert not together.broken


def test_repair_adds_missing_tags_and_leaves_the_rest_alone(server):
    masked = field("card", tag=SECRET, dataPolicies=[{"name": "mask"}], futureKey=1)
    server.put("main.users", field("Email", description="Mail"), masked, field("addr", "RECORD", fields=[field("zip")]))
    assert restore(server, email=PII, card=PII, addr=PII, gone=PII, **{"addr.zip": PII}) == ("email", "addr.zip")
    [patch] = server.sent("PATCH")
    assert patch.headers["If-Match"] == "etag-0"
    address = field("addr", "RECORD", fields=[field("zip", tag=PII)])
    assert patch.body == {"schema": {"fields": [field("Email", tag=PII, description="Mail"), masked, address]}}


@pytest.mark.parametrize("protection", [{"tag": SECRET}, {"dataPolicies": [{"name": "mask"}]}])
def test_repair_writes_nothing_to_a_column_with_another_tag_or_a_data_policy(server, protection):
    server.put("main.users", field("email", **protection))
    assert restore(server, email=PII) == ()
    assert not server.sent("PATCH")


def test_repair_keeps_a_concurrent_schema_change(server):
    server.put("main.users", field("email"))
    server.faults["PATCH", "main.users"] = [lambda: server.put("main.users", field("email"), field("new", tag=SECRET))]
    assert restore(server, email=PII) == ("email",)
    assert list(server.fields("main.users").values()) == [field("email", tag=PII), field("new", tag=SECRET)]


@pytest.mark.parametrize("fault", [LOST_ANSWER, RATE_LIMIT])
def test_repair_is_reported_after_a_passing_fault(server, fault):
    server.put("main.users", field("email"))
    server.faults["PATCH", "main.users"] = [fault]
    assert restore(server, email=PII) == ("email",)


@pytest.mark.parametrize(("fault", "reason"), [(CHANGED, "changed 5 times"), (DENIED, "Access Denied")])
def test_a_repair_that_cannot_succeed_is_an_error(server, fault, reason):
    server.put("main.users", field("email"))
    server.faults["PATCH", "main.users"] = [fault] * 9
    with pytest.raises(GovError, match=reason):
        restore(server, email=PII)
