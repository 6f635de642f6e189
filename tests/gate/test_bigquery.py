"""Live policy tags, with real dbt-bigquery and Google's client on the emulator."""

import json

import pytest
from dagster import AssetSelection

from gov_assets import build_definitions
from tests.support.emulator import client, profile
from tests.support.factories import PII
from tests.support.projects import tiny

pytestmark = pytest.mark.slow

PROJECT = "gate-tests"
GOVERNANCE = {"authorization": {"default": "allow"}}
FILES = {
    "models/users.sql": "select 1 as id, 'a@example.com' as email, struct('555' as phone, 'Kyoto' as city) as profile",
    "models/contacts.sql": "select email as contact from {{ ref('users') }}",
    "models/schema.yml": f"""
        models:
          - name: users
            columns:
              - {{name: id, data_type: int64}}
              - {{name: email, policy_tags: [{PII}]}}
              - {{name: profile.phone, policy_tags: [{PII}]}}
          - name: contacts
            columns: [{{name: contact, policy_tags: [{PII}]}}]
    """,
}


class Lake:
    def __init__(self, endpoint):
        self.client = client(endpoint, PROJECT)

    def tables(self):
        return {table.table_id for table in self.client.list_tables("shop")}

    def tags(self, table):
        def walk(fields, prefix):
            for field in fields:
                if field.policy_tags and field.policy_tags.names:
                    yield prefix + field.name, field.policy_tags.names[0]
                yield from walk(field.fields, f"{prefix}{field.name}.")

        return dict(walk(self.client.get_table(f"shop.{table}").schema, ""))

    def strip(self, name, column):
        table = self.client.get_table(f"shop.{name}")
        fields = [field.to_api_repr() for field in table.schema]
        table.schema = [field | {"policyTags": {"names": []}} if field["name"] == column else field for field in fields]
        self.client.update_table(table, ["schema"])
        assert column not in self.tags(name)


@pytest.fixture(scope="module")
def built(tmp_path_factory, emulator):
    profiles = {"tiny": {"target": "dev", "outputs": {"dev": profile(emulator, PROJECT)}}}
    settings = {"+materialized": "table", "+persist_docs": {"columns": True}}
    project = tiny(tmp_path_factory.mktemp("lake"), FILES | {"profiles.yml": profiles}, models=settings)
    defs = build_definitions(project.root)
    return project, defs, Lake(emulator), project.run(defs=defs)


def test_a_clean_build_has_the_declared_tags_live(built):
    _, _, lake, run = built

    assert run.success, run.failure
    assert lake.tags("users") == {"email": PII, "profile.phone": PII}
    assert lake.tags("contacts") == {"contact": PII}
    assert "not_evaluated" not in run.checks["users", "policy_tag_parity"].metadata


def test_a_stripped_tag_is_found_holds_descendants_and_is_cured_by_a_rebuild(built):
    project, defs, lake, _ = built
    lake.strip("users", "email")
    lake.client.delete_table("shop.contacts")

    checked = project.run(defs=defs, job="governance_checks_job")
    live = project.gov("check", "--live", "--select", "users", "--format", "json")
    below = project.run(AssetSelection.assets("contacts"), defs=defs)

    assert checked.red == {("users", "policy_tag_parity"), ("contacts", "policy_tag_parity")}
    assert [(item["code"], item["column"]) for item in json.loads(live.stdout)["findings"]] == [
        ("policy-tag-drift", "email")
    ]
    assert (below.held, lake.tables()) == ({"contacts": "users"}, {"users"})

    assert project.run(defs=defs).success
    assert lake.tags("users") == {"email": PII, "profile.phone": PII}


def test_repair_puts_a_tag_back_and_reports_it(built):
    project, defs, lake, _ = built
    lake.strip("users", "email")
    project.write({"governance.yml": GOVERNANCE | {"policy_tags": {"repair": True}}})

    run = project.run(defs=defs, job="governance_checks_job")

    project.write({"governance.yml": GOVERNANCE})
    assert run.success, run.failure
    assert run.findings["repaired-policy-tag", "users"].column == "email"
    assert lake.tags("users") == {"email": PII, "profile.phone": PII}


def test_a_column_dropped_by_hand_is_found_by_a_checks_only_run(built):
    project, defs, lake, _ = built
    lake.client.query_and_wait("alter table shop.users drop column id")

    run = project.run(defs=defs, job="governance_checks_job")

    assert run.findings["contract-drift", "users"].column == "id"
    assert ("users", "contract_drift") in run.yellow


def test_a_failing_post_hook_leaves_a_table_built_in_place_tagged_and_a_tag_under_config_builds_none(built):
    project, _, lake, _ = built
    lake.client.delete_table("shop.users")
    dropped = {"models": [{"name": "dropped", "columns": [{"name": "n", "config": {"policy_tags": [PII]}}]}]}
    project.write({"models/dropped.sql": "select 1 as n", "models/dropped.yml": dropped})
    config = "{{ config(meta={'publish': 'in_place'}, post_hook='select nothing from nowhere') }}"
    project.edit("models/users.sql", "select", f"{config} select")

    run = project.run()

    assert set(lake.tags("users").values()) == {PII}
    assert "Its new rows are live" in run.reports[0].failed["model.tiny.users"]
    assert run.held == {"contacts": "users", "dropped": "dropped"}
    assert ("unapplied-policy-tag", "dropped") in run.findings
    assert "dropped" not in lake.tables()


def test_an_unreachable_bigquery_is_one_message_and_status_2(tmp_path, refusing_port):
    profiles = {"tiny": {"target": "dev", "outputs": {"dev": profile(f"http://127.0.0.1:{refusing_port}")}}}

    done = tiny(tmp_path, {"models/a.sql": "select 1 as id", "profiles.yml": profiles}).gov("build")

    assert (done.returncode, done.stdout) == (2, "")
    assert "error: the warehouse of the target dev cannot be reached" in done.stderr
    assert "Traceback" not in done.stderr
