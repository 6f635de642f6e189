"""`gov doctor` is also our own test that a warehouse does what the gate relies on."""

import json
import re
import secrets

import pytest

from tests.support.factories import PII
from tests.support.lakes import BigQueryShop, SnowflakeShop, refusal, relay
from tests.support.shops import Shop

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The .insecure_mode. connection property")]

FILES = {"models/orders.sql": "select 1 as id"}
TAGS = {"policy_tags": {"names": {"pii": PII}}}


def doctor(shop):
    done = shop.project.gov("doctor")
    lines = re.findall(r"^(ok|FAILED|skipped) +(.*)$", done.stdout, re.M)
    return done, {word: [text for each, text in lines if each == word] for word in ("ok", "FAILED", "skipped")}


@pytest.mark.parametrize(
    ("warehouse", "count"), [("duckdb", 12), ("postgres", 16), ("bigquery", 18), ("snowflake", 16)]
)
def test_it_passes_and_leaves_nothing_behind(warehouse, count, request, tmp_path):
    shop = {
        "duckdb": lambda: Shop(tmp_path, FILES),
        "postgres": lambda: Shop(tmp_path, FILES, request.getfixturevalue("postgres_server")),
        "bigquery": lambda: BigQueryShop(tmp_path, FILES, request.getfixturevalue("emulator"), TAGS),
        "snowflake": lambda: SnowflakeShop(tmp_path, FILES, request.getfixturevalue("fakesnow")),
    }[warehouse]()

    done, lines = doctor(shop)

    assert (done.returncode, len(lines["ok"]), len(lines["skipped"])) == (0, count, 1), done.stdout + done.stderr
    assert shop.everything() == {}


def test_a_database_in_a_missing_folder_is_not_said_to_answer(tmp_path):
    done, _ = doctor(Shop(tmp_path, FILES, login={"path": "nowhere/shop.duckdb"}))

    assert (done.returncode, "a folder that does not exist" in done.stderr) == (2, True), done.stdout


def test_it_names_a_missing_permission_and_a_route_that_cannot_work(tmp_path, postgres_server):
    role, alerts = f"weak_{secrets.token_hex(3)}", {"alerts": {"default": "${NO_SUCH_WEBHOOK}"}}
    shop = Shop(tmp_path, FILES, postgres_server, alerts, login={"user": role, "password": "weak"})
    assert doctor(shop)[0].returncode == 2

    shop.sql(f"create role {role} login password 'weak'")
    done, lines = doctor(shop)

    assert (done.returncode, lines["FAILED"][1:]) == (1, ["dbt can create a schema and build in it."]), done.stdout
    assert "permission denied for database" in done.stdout
    assert "NO_SUCH_WEBHOOK" in done.stdout


def test_it_fails_where_copies_lose_their_tags_or_row_policies_may_not_be_listed(tmp_path, emulator):
    def misbehave(request, forward):
        if "rowAccessPolicies" in request:
            return refusal(403, "accessDenied")
        answer = forward()
        if '"copy": {' in request:
            to = json.loads(request.split(" ", 2)[2])["configuration"]["copy"]["destinationTable"]
            shop.client.get_job(json.loads(answer[1])["jobReference"]["jobId"]).result()
            table = shop.client.get_table(f"{to['datasetId']}.{to['tableId']}")
            table.schema = [field.to_api_repr() | {"policyTags": {"names": []}} for field in table.schema]
            shop.client.update_table(table, ["schema"])
        return answer

    with relay(emulator) as server:
        server.handle = misbehave
        shop = BigQueryShop(tmp_path, FILES, emulator, TAGS, through=server.endpoint)
        done, lines = doctor(shop)

    assert done.returncode == 1
    assert {
        "A tagged column can be copied into place, and keeps its tag.",
        "dbt's account can list row policies and masks.",
    } < set(lines["FAILED"]), done.stdout
    assert "lost its tag when the tested table was copied, and it was put back" in done.stdout
    assert "bigquery.rowAccessPolicies.list" in done.stdout
    assert "A good build is published." in lines["ok"]
