"""How often Google's clients are made to call, and what becomes of a refusal."""

import json
import threading
from collections import Counter
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import msgspec
import pytest
import requests
from google.auth.credentials import AnonymousCredentials
from google.cloud.bigquery import Client

from gov_assets.checks.check import Need
from gov_assets.gate.gather import Gatherer
from gov_assets.model.config import Config
from gov_assets.model.project import Relation
from gov_assets.model.readers import Authorized, TagAccess
from gov_assets.rendering.renderer import ManifestRenderer
from gov_assets.warehouses.bigquery.api import BigQueryApi
from gov_assets.warehouses.bigquery.tables import BigQueryWarehouse
from gov_assets.warehouses.bigquery.taxonomies import EMULATOR_VARIABLE
from gov_assets.workspace.workspace import Setup
from tests.support.data_catalog import running_catalog
from tests.support.emulator import profile
from tests.support.factories import PII, model, project
from tests.support.fault_server import QUICK
from tests.support.gating import Build
from tests.support.judging import ALLOW
from tests.support.warehouses import open_warehouse

SETTINGS = ALLOW | {"access": {}}
GRANTS = {"roles/bigquery.dataViewer": ["group:finance@acme.example"]}
TAXONOMY = PII.partition("/policyTags/")[0]


class Clock(threading.local):
    """Time stands still, so what a call sleeps is the second at which it is sent."""

    slept = 0.0

    def monotonic(self):
        return 0.0

    def sleep(self, seconds):
        self.slept = seconds


class Service:
    """Answers in place of the client's HTTP session."""

    is_mtls = False

    def __init__(self, nodes, clock):
        self.nodes, self.clock = nodes, clock
        self.calls, self.failing, self.access, self.policies = [], {}, [], []
        client = Client("db", AnonymousCredentials(), _http=self)
        self.warehouse = BigQueryWarehouse(BigQueryApi(lambda: client, QUICK))

    def request(self, url, **_):
        path, query = urlsplit(url).path.split("/")[6:], parse_qs(urlsplit(url).query)
        method = {1: "dataset", 2: "list", 3: "iam" if ":" in path[-1] else "table", 4: "rows"}[len(path)]
        self.calls.append((method, self.clock.slept))
        response = requests.Response()
        response.request = requests.Request("GET", url).prepare()
        response.status_code = self.failing.get(method, 200)
        answer = getattr(self, method)(path[0], query) if response.ok else {"error": {"message": "Refused"}}
        response._content = json.dumps(answer).encode()
        return response

    def dataset(self, _name, query):
        assert query["accessPolicyVersion"] == ["3"]
        return {"access": self.access}

    def list(self, name, _query):
        return {"tables": [self.entry(node) for node in self.nodes if node.schema == name]}

    def entry(self, node):
        reference = {"projectId": "db", "datasetId": node.schema, "tableId": node.name}
        return {"tableReference": reference, "type": node.materialized.upper()}

    def table(self, _name, _query):
        return self.entry(self.nodes[0])

    def iam(self, _name, _query):
        return {"bindings": [{"role": role, "members": members} for role, members in GRANTS.items()]}

    def rows(self, _name, query):
        at = int(query.get("pageToken", [0])[0])
        listed = [{"rowAccessPolicyReference": {"policyId": name}} for name in self.policies[at : at + 1]]
        return {"rowAccessPolicies": listed} | ({"nextPageToken": str(at + 1)} if self.policies[at + 1 :] else {})

    def counts(self):
        return Counter(method for method, _ in self.calls)


@pytest.fixture
def serving(monkeypatch):
    monkeypatch.setattr("gov_assets.warehouses.bigquery.calls.time", clock := Clock())
    return lambda *nodes: Service(nodes, clock)


def test_2000_tables_take_two_calls_each_and_stay_within_the_quotas(serving):
    service = serving(*(model(f"t{n}", "select 1 as id", schema=f"d{n % 20}", grants=GRANTS) for n in range(2000)))
    shop = project(*service.nodes)
    setup = Setup(msgspec.convert(SETTINGS, Config), warehouse=service.warehouse)

    Gatherer(shop, setup, ManifestRenderer(shop, {})).read_live(shop.nodes.keys(), {Need.ACCESS})

    busiest = Counter((method, int(second)) for method, second in service.calls)
    assert service.counts() == {"dataset": 20, "list": 20, "iam": 2000, "rows": 2000}
    assert all(calls <= (25 if method == "iam" else 100) for (method, _), calls in busiest.items())


def test_a_build_asks_only_about_what_it_judges_and_about_a_dataset_once(serving):
    service = serving(
        *(model(f"granted{n}", "select 1 as id", grants=GRANTS) for n in range(5)),
        *(model(f"view{n}", "select 1 as id", materialized="view", reads=["granted0"]) for n in range(5)),
        model("elsewhere", "select 1 as id", schema="other", grants=GRANTS),
    )
    selected = [node.name for node in service.nodes[1:-1]]

    build = Build(project(*service.nodes), selected, SETTINGS, warehouse=service.warehouse)

    assert (len(build.built), len(build.run.evaluated["access_parity"])) == (9, 10)
    assert service.counts() - Counter(table=99) == {"dataset": 1, "list": 1, "iam": 5, "rows": 4}


@pytest.mark.parametrize(
    ("method", "status", "permission"),
    [
        ("iam", 403, "bigquery.tables.getIamPolicy"),
        ("iam", 503, "bigquery.tables.getIamPolicy"),
        ("dataset", 403, "bigquery.datasets.get"),
        ("rows", 403, "bigquery.rowAccessPolicies.list"),
    ],
)
def test_a_refusal_or_an_outage_leaves_the_check_without_a_result(serving, method, status, permission):
    service = serving(model("t", "select 1 as id", grants=GRANTS))
    service.failing[method] = status

    build = Build(project(*service.nodes), config=SETTINGS, warehouse=service.warehouse)

    # A rebuild could drop the row policies that cannot be listed.
    outcome = (set(), ["lost-row-policy"]) if method == "rows" else ({"t"}, [])
    assert (build.built, [item.code for item in build.report.findings]) == outcome
    assert "access_parity" not in build.run.evaluated
    assert any(f"This needs {permission}" in entry.reason for entry in build.report.skipped)


def test_row_policies_are_read_to_the_last_page(serving):
    hook = "create or replace row access policy `first` on {{ this }} filter using (true)"
    service = serving(model("t", "select 1 as id", raw_hooks=(hook,)))
    service.policies = ["first", "second", "first_too"]

    build = Build(project(*service.nodes), config=SETTINGS, warehouse=service.warehouse)

    assert build.held == {"t": "t"}
    assert "drop the row access policy second, the row access policy first_too," in build.report.errors[0].message


def test_an_authorized_dataset_stands_for_the_views_in_it(serving):
    service = serving(model("v", schema="side", materialized="view"), model("t", schema="side"))
    service.access = [{"dataset": {"dataset": {"projectId": "db", "datasetId": "side"}, "targetTypes": ["VIEWS"]}}]

    assert service.warehouse.read_authorized({("db", "main")}) == {
        ("db", "main"): (Authorized("view", Relation("db", "side", "v"), exists=True, is_by_dataset=True),)
    }


@pytest.fixture
def catalog(monkeypatch):
    with running_catalog() as stand_in:
        monkeypatch.setenv(EMULATOR_VARIABLE, stand_in.host)
        yield stand_in


def read_tags(*tags):
    return open_warehouse("bigquery", profile("http://127.0.0.1:1"), Path()).read_tags(tags)


def test_the_readers_of_a_tag_include_those_above_it_and_each_policy_is_read_once(catalog):
    tags = [f"{TAXONOMY}/policyTags/{number}" for number in range(5)]
    for number, tag in enumerate(tags):
        catalog.add(tag, [f"user:{number}@acme.example"], parent=tags[0] if number else "")
    catalog.readers[TAXONOMY] = ["group:all@acme.example"]
    absent = [f"{TAXONOMY}/policyTags/9", PII.replace("taxonomies/1", "taxonomies/9")]

    found = read_tags(*tags, *absent)

    readers = [grant.grantee for grant in found[tags[4]].readers.grants]
    assert readers == ["user:4@acme.example", "user:0@acme.example", "group:all@acme.example"]
    assert [found[tag] for tag in absent] == [TagAccess(exists=False)] * 2
    assert catalog.calls == {"GetTaxonomy": 2, "ListPolicyTags": 3, "GetIamPolicy": 6}


@pytest.mark.parametrize("kind", ["COLUMN_LEVEL_SECURITY_POLICY", "DATA_MASKING_POLICY"])
def test_any_data_policy_enforces_a_taxonomy(catalog, kind):
    catalog.add(PII, is_enforced=False)
    catalog.policies = [(PII.replace("taxonomies/1", "taxonomies/2"), kind)] * 2
    assert read_tags(PII)[PII].is_enforced is False

    catalog.policies.append((PII, kind))
    assert read_tags(PII)[PII].is_enforced is True


def test_a_refusal_by_data_catalog_names_the_permission(catalog):
    catalog.add(PII, is_enforced=False)
    catalog.denied = {"GetIamPolicy", "ListDataPolicies"}
    partly = read_tags(PII)[PII]
    catalog.denied = {"GetTaxonomy"}

    assert partly.readers.hidden_grants.endswith("This needs datacatalog.taxonomies.getIamPolicy")
    assert partly.is_enforced.reason.endswith("This needs bigquery.dataPolicies.list")
    assert read_tags(PII)[PII].reason.endswith("This needs datacatalog.taxonomies.get")


def test_beside_an_emulator_the_real_data_catalog_is_not_asked(monkeypatch):
    monkeypatch.delenv(EMULATOR_VARIABLE, raising=False)

    assert f"Set {EMULATOR_VARIABLE}" in read_tags(PII)[PII].reason
