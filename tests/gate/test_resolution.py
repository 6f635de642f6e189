"""A build lands where dbt would, and what keeps dbt from starting is told to somebody."""

import subprocess

import pytest
from dagster import DagsterInstance, build_sensor_context
from dagster_dbt import DbtProject

from gov_assets import build_definitions
from gov_assets.dbt.profile import load_target
from tests.support.projects import BIN, tiny
from tests.support.receivers import Webhook

pytestmark = pytest.mark.slow


def output(schema, **more):
    return {"type": "duckdb", "path": "tiny.duckdb", "schema": schema, **more}


PROFILES = {
    "tiny": {"target": "dev", "outputs": {"dev": output("tiny_dev"), "prod": output("tiny_prod")}},
    "other": {"target": "dev", "outputs": {"dev": output("other_dev"), "prod": output("other_prod")}},
}


def schemas(project):
    return {schema for (schema,) in project.sql("select table_schema from information_schema.tables")}


def test_dbts_own_variables_and_a_dbt_projects_profile_decide_where_it_lands(tmp_path):
    project = tiny(tmp_path, {"profiles.yml": PROFILES, "models/a.sql": "select 1 as id"})

    done = project.gov("build", DBT_ENGINE_TARGET="prod", DBT_TARGET="dev", DBT_ENGINE_PROFILE="other")
    assert (done.returncode, schemas(project)) == (0, {"other_prod"})
    assert "target prod" in done.stderr

    assert project.run(defs=build_definitions(DbtProject(tmp_path, profile="other"))).success
    assert schemas(project) == {"other_prod", "other_dev"}


def test_a_password_with_jinja_in_it_is_taken_as_dbt_takes_it(tmp_path, monkeypatch):
    settings = {"type": "postgres", "password": "{{ env_var('PASSWORD') }}"}
    tiny(tmp_path, {"profiles.yml": {"tiny": {"target": "dev", "outputs": {"dev": settings}}}})
    monkeypatch.setenv("PASSWORD", "k3{%x9")

    target = load_target(tmp_path, tmp_path, ["--project-dir", str(tmp_path), "--profiles-dir", str(tmp_path)])

    assert target.settings["password"] == "k3{%x9"


def test_a_waived_breaking_change_is_built_with_state_modified(tmp_path):
    def files(*names):
        columns = [{"name": name, "data_type": "int"} for name in names]
        described = {
            "name": "promised",
            "config": {"contract": {"enforced": True}},
            "columns": columns,
            "versions": [{"v": 1}],
        }
        return {
            "models/promised.sql": "select " + ", ".join(f"1 as {n}" for n in names),
            "models/a.yml": {"models": [described]},
        }

    waiver = {"code": "breaking-change", "node": "promised", "reason": "Agreed.", "expires": "2999-01-01"}
    project = tiny(tmp_path, files("a", "b"), {"waivers": [waiver]})
    subprocess.run([BIN / "dbt", "-q", "parse", "--target-path", "prod"], cwd=tmp_path, check=True)
    project.write(files("a"))

    done = project.gov("build", "--select", "state:modified+", "--state", "prod")

    assert done.returncode == 0, done.stderr
    assert list(project.columns("promised_v1")) == ["a"]


def test_a_project_that_does_not_parse_is_alerted_with_dbts_message(tmp_path):
    with (
        Webhook() as hook,
        DagsterInstance.local_temp(str(tmp_path), overrides={"telemetry": {"enabled": False}}) as instance,
    ):
        project = tiny(tmp_path / "project", {"models/orders.sql": "select 1 as id"}, {"alerts": {"default": hook.url}})
        build_definitions(project.root)
        project.write({"models/revenue.sql": "from {{ ref('order') }}"})

        done = project.gov("build", "--alert")
        # A scheduled run loads the definitions anew.
        defs = build_definitions(project.root)
        run = project.run(instance=instance, defs=defs)
        defs.resolve_sensor_def("governance_alerts").evaluate_tick(build_sensor_context(instance=instance))

    assert (done.returncode, run.success, "Traceback" in done.stderr) == (2, False, False)
    assert len(hook.received) == 2
    assert all("depends on a node named 'order'" in message["message"] for message in hook.received)


def test_a_profile_that_cannot_connect_is_alerted_without_its_secret(tmp_path):
    broken = output("main", path="no/such/hunter22/x.duckdb", settings={"s3_secret_access_key": "hunter22"})
    files = {"models/a.sql": "select 1 as id", "profiles.yml": {"tiny": {"target": "dev", "outputs": {"dev": broken}}}}
    with Webhook() as hook:
        done = tiny(tmp_path, files, {"alerts": {"default": hook.url}}).gov("build", "--alert")

    (message,) = hook.received
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert "x.duckdb" in message["message"]
    assert "hunter22" not in str(message) + done.stderr + done.stdout
