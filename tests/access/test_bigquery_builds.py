"""One governed build with real dbt-bigquery on the emulator, and a stand-in for Data Catalog."""

import json

import pytest
from google.cloud.bigquery import AccessEntry

from tests.gate.test_bigquery_statements import on_emulator, rows, tables
from tests.support.data_catalog import running_catalog
from tests.support.emulator import client
from tests.support.engines import gov_dbt, name_of
from tests.support.factories import PII, SECRET

pytestmark = pytest.mark.slow

PROJECT = "readers"
IDLE = "projects/acme/locations/us/taxonomies/2/policyTags/1"
VIEWER = "roles/bigquery.dataViewer"
ROW = "select 2 as id, 'new' as email"
AUTHORIZED = f"{{{{ config(materialized='view', grant_access_to=[{{'project': '{PROJECT}', 'dataset': 'raw'}}]) }}}}"
TAGS = {"guarded": PII, "leaking": SECRET, "idle": IDLE}
GOVERNANCE = {
    "policy_tags": {"names": {"pii": PII, "secret": SECRET}},
    "access": {"tags": {"pii": ["group:Support@acme.example"], "secret": ["group:support@acme.example"]}},
}
FILES = {f"models/{name}.sql": ROW for name in (*TAGS, "secured")} | {
    "models/revenue.sql": f"""
        {{{{ config(meta={{'authorize': [{{'name': 'report'}}]}},
                  grants={{'{VIEWER}': ['group:Finance@acme.example']}}) }}}} {ROW}
    """,
    "models/report.sql": "select id from {{ ref('revenue') }}",
    "models/window.sql": f"{AUTHORIZED} select 1 as id",
    "models/greeter.sql": "select id from {{ source('raw', 'people') }}",
    "models/schema.yml": {
        "models": [{"name": name, "columns": [{"name": "email", "policy_tags": [tag]}]} for name, tag in TAGS.items()],
        "sources": [
            {"name": "raw", "tables": [{"name": "people", "config": {"meta": {"authorize": [{"name": "greeter"}]}}}]}
        ],
    },
}


def admit(lake, name, *entries):
    dataset = lake.get_dataset(name)
    dataset.access_entries = [AccessEntry.from_api_repr(entry) for entry in entries]
    lake.update_dataset(dataset, ["access_entries"])


def view(name):
    return {"view": {"projectId": PROJECT, "datasetId": "side", "tableId": name}}


@pytest.fixture(scope="module")
def catalog():
    with running_catalog() as stand_in:
        stand_in.add(PII, ["group:support@acme.example"])
        stand_in.add(SECRET, ["user:eve@acme.example"], parent=PII)
        stand_in.add(IDLE, is_enforced=False)
        yield stand_in


@pytest.fixture(scope="module")
def lake(emulator):
    lake = client(emulator, PROJECT)
    for name in ("shop", "raw", "side"):
        lake.create_dataset(name)
    for statement in (
        "create table raw.people as select 1 as id",
        "create view side.peephole as select id from raw.people",
        "create table shop.secured as select 1 as id, 'old' as email",
        "create row access policy own_rows on shop.secured grant to ('allUsers') filter using (id > 0)",
    ):
        lake.query_and_wait(statement)
    owner = {"role": "OWNER", "specialGroup": "projectOwners"}
    admit(lake, "shop", owner, {"role": "READER", "userByEmail": "Stray@acme.example"})
    admit(lake, "raw", owner, view("peephole"), view("gone"))
    return lake


@pytest.fixture(scope="module")
def shop(tmp_path_factory, emulator, lake):
    return on_emulator(tmp_path_factory.mktemp("readers"), emulator, PROJECT, FILES, GOVERNANCE)


@pytest.fixture(scope="module")
def run(shop, catalog):
    return gov_dbt(shop, "build", logs_sql=True, DATA_CATALOG_EMULATOR_HOST=catalog.host)


def findings(run, name):
    return {(i["severity"], i["code"], i["related"]) for i in run.report["findings"] if name_of(i["node"]) == name}


def test_a_stray_dataset_reader_is_found_and_holds_what_is_built_from_the_table(run, lake):
    assert findings(run, "revenue") == {("error", "undeclared-reader", "user:stray@acme.example")}
    assert lake.get_iam_policy(f"{PROJECT}.shop.revenue")[VIEWER] == {"group:Finance@acme.example"}
    assert "report" not in tables(lake)
    assert len(lake.get_dataset("shop").access_entries) == 2


def test_a_view_that_is_authorized_on_a_dataset_whose_node_does_not_admit_it_is_found(run, lake):
    assert findings(run, "raw.people") == {
        ("error", "unauthorized-view", f"{PROJECT}.side.peephole"),
        ("warn", "unauthorized-view", f"{PROJECT}.side.gone"),
    }
    assert "greeter" not in tables(lake)


@pytest.mark.parametrize(
    ("name", "code", "related"),
    [
        ("window", "unauthorized-view", f"{PROJECT}.raw"),
        ("leaking", "exposed-column", "user:eve@acme.example"),
        ("idle", "unenforced-policy-tag", None),
    ],
)
def test_it_is_held_before_it_sends_anything(run, lake, name, code, related):
    assert findings(run, name) == {("error", code, related)}
    assert (run.sent_by(name), name in tables(lake)) == ([], False)
    assert len(lake.get_dataset("raw").access_entries) == 3


def test_a_table_with_a_row_policy_is_not_replaced(run, lake):
    assert run.codes("secured") == {"lost-row-policy"}
    assert rows(lake, "shop.secured") == [(1, "old")]


def test_a_tag_that_only_its_listed_readers_can_read_is_built_and_the_limits_are_said(run, lake):
    said = {entry["what"] for entry in run.report["skipped"] if "model.tiny.guarded" in entry["nodes"]}

    assert (findings(run, "guarded"), rows(lake, "shop.guarded")) == (set(), [(2, "new")])
    assert said == {"roles on the project, its folders and its organization", "the members of groups"}


def test_gov_access_lists_tables_datasets_tags_and_authorized_views(run, shop, catalog):
    done = shop.gov("access", "--format", "json", DATA_CATALOG_EMULATOR_HOST=catalog.host)
    answer = json.loads(done.stdout)

    assert done.returncode == 0, done.stderr
    assert {(way["label"], way["grantee"], way["kind"], way["declared"]) for way in answer["grants"]} >= {
        ("revenue", "group:finance@acme.example", "table", True),
        ("revenue", "user:stray@acme.example", "dataset", False),
        ("revenue", "projectOwners", "owner", None),
        ("guarded", "group:support@acme.example", "tag", True),
        ("raw.people", f"view:{PROJECT}.side.peephole", "authorized", None),
    }
    assert answer["limits"] == {"model.tiny.secured": ["the row access policy own_rows"]}
    assert "the members of groups" in {gap["what"] for gap in answer["not_seen"]}
