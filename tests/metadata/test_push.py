"""From a real PostgreSQL, through Google's client, to a server that records every write."""

import json

import pytest
from click.testing import CliRunner

from gov_assets.cli.main import gov
from tests.support.emulator import profile
from tests.support.factories import PII, SECRET
from tests.support.fault_server import DENIED, LOST_ANSWER, field
from tests.support.postgres import execute

pytestmark = pytest.mark.slow

TEXT = '名前 "q" it\'s\n{{ 1 + 1 }}'


def comment(column, description="", policy="pii"):
    return f"""comment on column {column} is $c${description}\n%kw_meta_v1%{{"mask_policy": "{policy}"}}$c$;"""


@pytest.fixture
def configure(tmp_path, monkeypatch, postgres, server):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("APP_URL", postgres)
    monkeypatch.setenv("ENDPOINT", server.endpoint)

    def configure(exclude=(), **lake):
        lake = {"project": "acme", "connection": profile("${ENDPOINT}")} | lake
        metadata = {"postgres": "${APP_URL}", "lake": lake, "exclude": exclude}
        config = {"policy_tags": {"names": {"pii": PII, "secret": SECRET}}, "metadata": metadata}
        (tmp_path / "governance.yml").write_text(json.dumps(config))

    configure()
    execute(postgres, "create table users (id int, name text);" + comment("users.name", TEXT))
    server.put("public.users", field("id", "INTEGER"), field("name"))
    return configure


@pytest.fixture
def push(configure):
    return lambda *flags: CliRunner().invoke(gov, ["metadata", "push", *flags], catch_exceptions=False)


def test_push_shows_a_diff_writes_on_request_and_only_once(push, server, postgres):
    execute(postgres, "comment on table users is 'People'")
    shown = push()
    assert (shown.exit_code, push("--check").exit_code, server.sent("PATCH")) == (0, 1, [])
    assert '+name policy tag: "pii"' in shown.stdout
    assert push("--write").stdout == shown.stdout
    assert server.tables["public.users"]["description"] == "People"
    assert server.fields("public.users")["name"] == field("name", tag=PII, description=TEXT)
    again = push("--write", "--check")
    assert (again.exit_code, again.stdout, len(server.sent("PATCH"))) == (0, "", 1)


def test_a_tag_under_the_projects_number_is_the_same_tag(push, server):
    server.put("public.users", field("name", tag=PII.replace("acme", "1234"), description=TEXT))
    assert push("--check").exit_code == 0


def test_a_concurrent_schema_change_loses_nothing(push, server):
    added = field("phone", tag=SECRET, dataPolicies=[{"name": "mask"}])
    server.faults["PATCH", "public.users"] = [lambda: server.put("public.users", field("name"), added)]
    assert push("--write").exit_code == 0
    assert server.fields("public.users") == {"name": field("name", tag=PII, description=TEXT), "phone": added}


def test_a_write_whose_answer_is_lost_is_still_shown(push, server):
    server.faults["PATCH", "public.users"] = [LOST_ANSWER]
    assert "+name policy tag" in push("--write").stdout


@pytest.mark.parametrize(
    ("lake", "name"), [({"dataset_prefix": "lake"}, "lake_my_app.a_b"), ({"dataset": "lake"}, "lake.my_app_a_b")]
)
def test_both_naming_modes_find_names_that_bigquery_does_not_take(configure, push, server, postgres, lake, name):
    execute(postgres, 'create schema "my-app"; create table "my-app"."a.b" ("E$Mail" text);')
    execute(postgres, comment('"my-app"."a.b"."E$Mail"'))
    server.put(name, field("e_mail"))
    configure(**lake)
    result = push("--write")
    assert server.fields(name)["e_mail"] == field("e_mail", tag=PII)
    assert (result.exit_code, "public.users is not replicated yet" in result.stderr) == (0, True)


def test_two_tables_with_one_lake_name_are_not_guessed(configure, push, server, postgres):
    execute(postgres, "create schema a; create schema a_b; create table a.b_c (x text); create table a_b.c (x text);")
    execute(postgres, comment("a.b_c.x"))
    server.put("lake.a_b_c", field("x"))
    configure(dataset="lake")
    assert (push("--write").exit_code, server.sent("PATCH")) == (1, [])
    configure(dataset="lake", exclude=["a_b.*"])
    assert (push("--write").exit_code, len(server.sent("PATCH"))) == (0, 1)


def test_a_tag_goes_only_with_none_and_the_flag(push, server, postgres):
    server.put("public.users", field("id", tag=SECRET, description="Kept"), field("name", tag=PII))
    execute(postgres, comment("users.name", policy="none"))
    assert "--allow-untag" in push("--write").stderr
    assert not server.sent("PATCH")
    push("--write", "--allow-untag")
    untagged = field("name", policyTags={"names": []})
    assert server.fields("public.users") == {"id": field("id", tag=SECRET, description="Kept"), "name": untagged}


def test_a_partition_takes_its_parents_policy(push, server, postgres):
    execute(postgres, "create table p (a text) partition by list (a); create table p1 partition of p default;")
    execute(postgres, comment("p.a") + "comment on column p1.a is 'Own'")
    server.put("public.p1", field("a"))
    push("--write")
    assert server.fields("public.p1")["a"] == field("a", tag=PII, description="Own")


def test_a_partitions_own_policy_is_reported_if_the_lake_has_only_its_parent(push, server, postgres, tmp_path):
    execute(postgres, "create table p (a text, b text) partition by list (a); create table p1 partition of p default;")
    execute(postgres, comment("p.a", policy="secret") + comment("p1.a") + comment("p1.b"))
    config = json.loads((tmp_path / "governance.yml").read_text())
    config["policy_tags"]["precedence"] = ["secret", "pii"]
    (tmp_path / "governance.yml").write_text(json.dumps(config))
    assert push().exit_code == 0
    server.put("public.p", field("a"), field("b"))
    result = push("--write")
    assert (result.exit_code, "public.p1.b has the policy pii" in result.stderr) == (1, True), result.stderr
    assert "public.p1.a" not in result.stderr


def test_a_bad_comment_or_a_refusal_stops_only_its_table(push, server, postgres):
    execute(postgres, "create table t (a text, b text);" + comment("t.a") + comment("t.b", policy="secrt"))
    server.put("public.t", field("a"), field("b"))
    result = push("--write")
    assert (result.exit_code, [patch.name for patch in server.sent("PATCH")]) == (1, ["public.users"])
    assert "public.t.b" in result.stderr
    execute(postgres, comment("t.b") + comment("users.name", "New"))
    server.faults["PATCH", "public.t"] = [DENIED]
    result = push("--write")
    assert (result.exit_code, server.fields("public.users")["name"]["description"]) == (2, "New")
    assert "acme.public.t: BigQuery answered 403" in result.stderr


def test_long_descriptions_are_cut_and_late_columns_reported(push, server, postgres):
    execute(postgres, comment("users.name", "語" * 2000) + "alter table users add late text;" + comment("users.late"))
    result = push("--write")
    assert server.fields("public.users")["name"]["description"] == "語" * 1023 + "…"
    assert "cut to 1,024" in result.stderr
    assert "users.late is not replicated" in result.stderr
    assert push("--check").exit_code == 0


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://owner:hunter2@{host}/postgres",
        "postgresql://owner:x@hunter2@{host}/postgres",
        "postgresql://owner:hunter2/x@{host}/postgres",
        "postgresql://owner:hunter2%zz@{host}/postgres",
        "postgre://owner:hunter2@{host}/postgres",
        "host=127.0.0.1 password=a hunter2",
    ],
)
def test_no_password_is_printed(push, monkeypatch, postgres, address):
    monkeypatch.setenv("APP_URL", address.format(host=postgres.split("@")[1].split("/")[0]))
    result = push()
    assert (result.exit_code, "PostgreSQL" in result.stderr, "hunter2" in result.output) == (2, True, False)


def test_push_is_a_dagster_job_with_a_schedule(configure, server, postgres, tmp_path):
    from gov_assets.orchestration.jobs.metadata import metadata_push_definitions

    definitions = metadata_push_definitions(tmp_path / "governance.yml")
    job = definitions.resolve_job_def("metadata_push")
    assert definitions.resolve_schedule_def("metadata_push_schedule").cron_schedule == "0 * * * *"
    assert job.execute_in_process().success
    assert server.fields("public.users")["name"] == field("name", tag=PII, description=TEXT)
    execute(postgres, comment("users.name", policy="unknown"))
    assert not job.execute_in_process(raise_on_error=False).success
