"""`gov history` and `gov audit` after a real `gov build`."""

import csv
import io
import json
import re
import subprocess
import uuid
from pathlib import Path

import pytest
from click.testing import CliRunner
from dagster import DagsterInstance, deserialize_value
from google.cloud.bigquery import AccessEntry, PolicyTagList, SchemaField, Table
from playwright.sync_api import expect

from gov_assets.cli.main import gov
from tests.access.test_postgres_builds import on_postgres
from tests.gate.test_bigquery_statements import on_emulator
from tests.support.data_catalog import running_catalog
from tests.support.emulator import client
from tests.support.factories import PII
from tests.support.postgres import execute, rows
from tests.support.projects import BIN, fresh_sources, load, tiny

pytestmark = pytest.mark.slow

OVERRIDE = "=the loader is being moved"
WAIVER = {"code": "unauthorized-reference", "node": "legacy", "reason": "until the rewrite", "expires": "2999-01-01"}
# What release b9a92a9 stored of the same build: the run and its report, without snapshots and tracebacks.
FIRST_RELEASE = (Path(__file__).parents[1] / "record/first_release_run.json").read_text(encoding="utf-8")
OLD_ID = json.loads(FIRST_RELEASE)["run"]["run_id"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Its one build meets every kind of fault and of exception. `dbt clean` follows it."""
    contract = {"config": {"contract": {"enforced": True}}, "columns": [{"name": "id", "data_type": "integer"}]}
    lenient = {"not_null": {"config": {"error_if": ">1000"}}}
    secret = [{"name": "id", "data_tests": [lenient]}, {"name": "email", "policy_tags": [PII]}]
    models = [
        {"name": "salaries", "config": {"meta": {"authorize": [{"name": "payroll"}]}}, "columns": secret},
        {"name": "orders"} | contract,
        {"name": "twice", "columns": [{"name": "id", "data_tests": ["unique"]}]},
    ]
    owner = {"name": "Sales", "email": "sales@acme.example"}
    board = {"name": "board", "type": "dashboard", "owner": owner, "depends_on": ["ref('report')"]}
    backup = "{{ config(post_hook='create table backup as select email as mail from {{ this }}') }}"
    files = {
        "models/schema.yml": fresh_sources("events") | {"models": models, "exposures": [board]},
        "models/twice.sql": "select 1 as id union all select 1",
        "models/report.sql": "select id from {{ ref('twice') }}",
        "models/typo.sql": "selct 1 as id",
        "models/below_typo.sql": "select 1 as id from {{ ref('typo') }}",
        "models/miscast.sql": "select cast(concat('bob', '@acme.example') as integer) as id",
        "models/salaries.sql": f"{backup} select 1 as id, 'ann@acme.example' as email",
        "models/legacy.sql": "select id from {{ ref('salaries') }}",
        "models/snoop.sql": "select id from {{ ref('salaries') }}",
        "models/orders.sql": "select 'one' as id",
        "models/visits.sql": "select id from {{ source('raw', 'events') }}",
    }
    folder = tiny(
        tmp_path_factory.mktemp("owner"),
        files,
        {"waivers": [WAIVER, WAIVER | {"code": "untagged-copy", "node": "salaries"}]},
    )
    load(folder, "events", hours_ago=100)
    result = folder.gov("build", "--allow-stale", f"raw.events={OVERRIDE}", GITHUB_TRIGGERING_ACTOR="release-bot")
    assert result.returncode == 1, result.stderr
    subprocess.run([BIN / "dbt", "clean"], cwd=folder.root, check=True, capture_output=True)
    assert not (folder.root / "target").exists()
    return folder


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    """An instance with the first release's run, and a copy of it whose report is damaged."""
    home, damaged_id = tmp_path_factory.mktemp("home"), str(uuid.uuid4())
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    damaged = FIRST_RELEASE.replace(OLD_ID, damaged_id).replace('"report": "', '"report": "cut')
    with DagsterInstance.from_config(str(home)) as instance:
        for stored in map(json.loads, (FIRST_RELEASE, damaged)):
            instance.add_run(deserialize_value(json.dumps(stored["run"])))
            for event in stored["events"]:
                instance.handle_new_event(deserialize_value(json.dumps(event)))
    return {"DAGSTER_HOME": str(home)}, damaged_id


def run(folder, *arguments, env=None, status=0):
    result = CliRunner().invoke(gov, [*arguments, "--project-dir", str(folder.root)], env=env, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def rows_of(result):
    return list(csv.DictReader(io.StringIO(result.stdout)))


def test_history_shows_a_hold_an_override_and_a_waiver_of_both_releases(built, deployment):
    runs = json.loads(run(built, "history", "--format", "json", env=deployment[0]).stdout)["runs"]

    assert {entry["id"] == OLD_ID: entry["by"] for entry in runs} == {True: None, False: "release-bot"}
    for entry in runs:
        events = {(event["kind"], event["name"]): event for event in entry["events"]}
        assert events["held", "snoop"]["message"].startswith("snoop may not read salaries.")
        assert events["held", "orders"]["code"] == "contract-drift"
        assert events["override", "raw.events"]["reason"] == OVERRIDE
        assert [events["waiver", "legacy"][key] for key in ("reason", "expires")] == ["until the rewrite", "2999-01-01"]


def test_a_damaged_report_is_named_and_the_rest_is_shown(built, deployment):
    env, damaged_id = deployment
    text, rows = run(built, "history", env=env), rows_of(run(built, "history", "--format", "csv", env=env))

    assert f"the report of run {damaged_id}" in text.stderr
    assert text.stdout.count(f"Reason: {OVERRIDE}") == 2
    assert "This is incomplete: 1 report could not be read." in text.stdout
    assert [row["run"] for row in rows if row["kind"] == "unreadable"] == [damaged_id]
    assert {row["reason"] for row in rows if row["kind"] == "override"} == {f"'{OVERRIDE}"}


def test_history_narrows_to_a_node_or_a_date(built):
    assert [row["kind"] for row in rows_of(run(built, "history", "legacy", "--format", "csv"))] == [
        "waiver",
        "published",
    ]
    assert "1 run since" in run(built, "history", "--since", "yesterday").stdout
    assert run(built, "history", "--since", "1 Jan 2999").stdout == "0 runs since 2999-01-01 00:00 UTC.\n"
    assert "Did you mean 'legacy'?" in run(built, "history", "legasy", status=2).stderr
    assert "ambiguous" in run(built, "history", "--since", "03/04/2026", status=2).stderr


def test_the_audit_finds_what_would_stop_the_next_build(built):
    audit = json.loads(run(built, "audit", "--format", "json").stdout)

    assert {(item["code"], item["node"]) for item in audit["problems"] if item["holds"]} == {
        ("contract-drift", "model.tiny.orders"),
        ("stale-source", "source.tiny.raw.events"),
        ("unauthorized-reference", "model.tiny.snoop"),
    }
    assert audit["held"] == ["model.tiny.orders", "model.tiny.snoop", "model.tiny.visits"]
    assert [item["outcome"] for item in audit["safeguards"] if item["test"]] == ["nothing", "blocks"]
    assert audit["last_run"]["held"] == [
        f"model.tiny.{n}" for n in ("below_typo", "orders", "report", "snoop", "twice")
    ]
    assert audit["last_run"]["failed"] == ["model.tiny.miscast", "model.tiny.typo"]


def test_the_inventory_of_a_selection_is_said_to_be_partial(built):
    result = run(built, "audit", "--format", "csv", "--select", "salaries")

    assert [(row["node"], row["column"], row["protected"]) for row in rows_of(result)] == [
        ("salaries", "email", "no"),
        ("salaries", "mail", "no"),
    ]
    assert "Partial: it covers only --select salaries" in result.stderr


def test_the_page_opens_with_what_the_run_has_stopped_and_holds_no_row(built, opened):
    html = run(built, "audit", "--format", "html").stdout
    page = opened(html)
    top = page.locator("main section").first

    def incident(text):
        return top.locator(".incidents tr", has_text=text)

    expect(top).to_have_class(re.compile("bad"))
    expect(top.get_by_role("heading")).to_contain_text(
        "1 test failed. dbt failed to build 2 models. 5 tables are held."
    )
    expect(incident("unique_twice_id on twice failed")).to_contain_text("report held missing because it reads twice")
    expect(incident('syntax error, at "selct"')).to_contain_text("below_typo held missing because it reads typo")
    expect(incident("miscast")).to_contain_text("A value cannot be converted")
    assert "bob@" not in html
    assert "ann@" not in html
    page.locator("#affected").get_by_role("link", name="board").click()
    expect(page.locator("aside")).to_contain_text("Owner: Sales, sales@acme.example")
    page.get_by_role("link", name="Tables outside dbt").click()
    expect(page.locator("tbody td:first-child")).to_have_text(["tiny.main.backup", "tiny.main__candidate.twice"])
    expect(page.locator("tbody tr").first).to_contain_text("statement of salaries writes to it")


def test_a_selection_knows_the_tagged_names_of_the_whole_project(built):
    built.sql("create table old_export as select 'x' as customer_email")
    audit = json.loads(run(built, "audit", "--format", "json", "--select", "report").stdout)
    built.sql("drop table old_export")

    assert [column["like"] for column in audit["unmanaged"][0]["columns"]] == ["email"]


def test_explain_follows_a_column_into_a_hooks_copy(built):
    text = run(built, "explain", "salaries.email").stdout

    assert "backup (mail) <- salaries.email: A hook or another statement of salaries copies the value here." in text


PERSON = "select 1 as id, 'ann@acme.example' as email"


def live_on_postgres(request, root):
    url = request.getfixturevalue("postgres")
    execute(url, f"create role page_reader; create schema shop; create table shop.people as {PERSON}")
    execute(url, 'create table shop."People" as table shop.people; create table shop.a_count as select 1 as n')
    execute(url, "grant usage on schema shop to page_reader; grant select on shop.people to page_reader")
    columns = [{"name": "email", "config": {"meta": {"pii": True}}}]
    files = {"models/schema.yml": {"models": [{"name": "people", "columns": columns}]}}
    governance = {"policy_tags": {"from_meta": ["pii"]}, "access": {"tags": {"pii": ["page_reader"]}}}
    html = run(on_postgres(root, url, {"people": PERSON}, files, governance), "audit", "--format", "html").stdout
    assert rows(url, "select count(*) from pg_tables where schemaname like 'shop%'") == [(3,)]
    return html, "page_reader", "Only those whom access.tags names", "named like the tagged column email"


def live_on_the_emulator(request, root):
    endpoint = request.getfixturevalue("emulator")
    lake = client(endpoint, "page")
    dataset = lake.create_dataset("shop")
    dataset.access_entries = [AccessEntry("READER", "userByEmail", "eve@acme.example")]
    lake.update_dataset(dataset, ["access_entries"])
    for name, column in (("people_v1", "email"), ("people_v0", "renamed")):
        lake.create_table(Table(f"page.shop.{name}", [SchemaField(column, "STRING", policy_tags=PolicyTagList([PII]))]))
    lake.create_table(Table("page.shop.a_count", [SchemaField("n", "INT64")]))
    config = {"alias": "people_v1"}
    people = {"name": "people", "config": config, "columns": [{"name": "email", "policy_tags": [PII]}]}
    files = {"models/people.sql": "select 'ann@acme.example' as email", "models/schema.yml": {"models": [people]}}
    governance = {"policy_tags": {"names": {"pii": PII}}, "access": {"tags": {"pii": ["group:support@acme.example"]}}}
    with running_catalog() as catalog:
        catalog.add(PII, ["group:support@acme.example"])
        folder, env = (
            on_emulator(root, endpoint, "page", files, governance),
            {"DATA_CATALOG_EMULATOR_HOST": catalog.host},
        )
        html = run(folder, "audit", "--format", "html", env=env).stdout
    return (
        html,
        "user:eve@acme.example",
        "has a policy tag or a mask in BigQuery",
        "a policy tag or a mask in the warehouse",
    )


@pytest.mark.parametrize("audit_live", [live_on_postgres, live_on_the_emulator])
def test_the_page_shows_live_tags_live_readers_and_tables_that_no_node_makes(request, tmp_path, opened, audit_live):
    html, reader, protection, suspicion = audit_live(request, tmp_path)
    page = opened(html, "#view=tags")
    listed = page.locator("tbody tr")

    expect(listed.first).to_contain_text(re.compile(f"^people.email.*protected.*{protection}"))
    page.get_by_role("link", name="Who may read").click()
    expect(listed).to_contain_text([re.compile(f"{reader}.*As the warehouse says")])
    page.get_by_role("link", name="Tables outside dbt").click()
    expect(listed).to_have_text([re.compile(suspicion), re.compile("shop.a_countNone found")])
    assert "ann@" not in html
