"""Packaging, and ops that share nothing but the Dagster instance."""

import os
import subprocess
import sys
import zipfile
from contextlib import closing

import psycopg2
import pytest
import yaml
from dagster import AssetKey, AssetObservation, DagsterEventType, DagsterInstance, DagsterRunStatus
from dagster_cloud_cli.config.models import load_dagster_cloud_yaml

from gov_assets.orchestration.storage.connection import event_log_kept_open
from gov_assets.orchestration.storage.run_log import read_reports
from tests.support.projects import BIN, REPOSITORY, fresh_sources, load, tiny

FILES = {
    "models/sources.yml": fresh_sources("orders", "events"),
    "models/orders.sql": "select id from {{ source('raw', 'orders') }}",
    "models/visits.sql": "select id from {{ source('raw', 'events') }}",
}
# Each process that loads it moves to a folder of its own, which is its temporary folder and its cache too.
LOCATION = """
    import os, tempfile
    from gov_assets import build_definitions

    own = tempfile.tempdir = tempfile.mkdtemp(dir=os.environ["SCRATCH"])
    os.environ["GOV_CACHE_DIR"] = own
    os.chdir(own)
    defs = build_definitions(os.environ["PROJECT"], manifest=os.environ["PROJECT"] + "/target/manifest.json")
"""


def test_dagster_cloud_yaml_passes_dagsters_validator():
    (location,) = load_dagster_cloud_yaml((REPOSITORY / "dagster_cloud.yaml").read_text()).locations

    assert location.code_source.module_name == "gov_assets.definitions"


@pytest.fixture
def packaged(tmp_path):
    output = {"type": "duckdb", "path": "{{ env_var('WAREHOUSE') }}"}
    project = tiny(
        tmp_path / "project", FILES | {"profiles.yml": {"tiny": {"target": "dev", "outputs": {"dev": output}}}}
    )
    subprocess.run(
        [BIN / "dbt", "-q", "parse"], cwd=project.root, env=os.environ | {"WAREHOUSE": "tiny.duckdb"}, check=True
    )
    return project


def snapshot(root):
    return {path: path.stat().st_mtime_ns for path in (root, *root.rglob("*"))}


@pytest.mark.slow
def test_the_code_location_loads_from_a_packaged_manifest_without_dbt_or_a_warehouse(packaged):
    (packaged.root / "models/orders.sql").touch()
    before = snapshot(packaged.root)
    code = "from gov_assets.definitions import defs; defs.validate_loadable(defs); print(len(defs.assets[0].keys))"
    environ = os.environ | {"DBT_PROJECT_DIR": str(packaged.root), "DBT_EXECUTABLE": "no-such-dbt"}

    done = subprocess.run([sys.executable, "-c", code], env=environ, capture_output=True, text=True, check=False)

    assert done.stdout == "2\n", done.stderr
    assert snapshot(packaged.root) == before


@pytest.mark.slow
def test_two_runs_at_once_on_postgresql_with_each_op_in_a_process_and_folder_of_its_own(packaged, tmp_path, postgres):
    home = tmp_path / "home"
    settings = {
        "storage": {"postgres": {"postgres_url": postgres.replace("postgresql:", "postgresql+psycopg2:")}},
        "telemetry": {"enabled": False},
    }
    packaged.write(
        {"../home/dagster.yaml": yaml.safe_dump(settings), "../location.py": LOCATION, "../scratch/.keep": ""}
    )
    before, processes, warehouses = snapshot(packaged.root), [], []
    with DagsterInstance.from_config(str(home)) as instance:
        for stale, fresh in (("orders", "events"), ("events", "orders")):
            warehouse = tiny(tmp_path / stale, {})
            load(warehouse, stale, hours_ago=99)
            load(warehouse, fresh)
            places = {"DAGSTER_HOME": home, "PROJECT": packaged.root, "SCRATCH": tmp_path / "scratch"}
            environ = os.environ | {
                name: str(path) for name, path in (places | {"WAREHOUSE": warehouse.database}).items()
            }
            command = [BIN / "dagster", "job", "execute", "-f", tmp_path / "location.py", "-j", "governed_build_job"]
            processes.append(subprocess.Popen(command, cwd=tmp_path, env=environ, stderr=subprocess.DEVNULL))
            warehouses.append(warehouse)
        for process in processes:
            process.wait(400)

        assert [warehouse.tables() for warehouse in warehouses] == [{"visits"}, {"orders"}]
        runs = instance.get_runs()
        assert [run.status for run in runs] == [DagsterRunStatus.FAILURE] * 2
        for run in runs:
            starts = instance.all_logs(run.run_id, of_type=DagsterEventType.STEP_START)
            assert len({entry.dagster_event.pid for entry in starts}) == 2
            assert [item.code for item in read_reports(instance, run.run_id)[0].findings] == ["stale-source"]
            assert not instance.all_logs(run.run_id, of_type=DagsterEventType.LOADED_INPUT)
    assert snapshot(packaged.root) == before


@pytest.mark.slow
def test_the_wheel_holds_the_example_and_nothing_that_a_run_left(tmp_path):
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, REPOSITORY]
    subprocess.run(command, check=True, capture_output=True)

    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()

    assert {"gov_assets/example/dbt_project.yml", "gov_assets/example/macros/shop_data.sql"} <= set(names)
    assert not [name for name in names if "/target/" in name or name.endswith(".duckdb")]


@pytest.mark.slow
def test_a_step_keeps_one_connection_to_postgresql_and_outlives_its_loss(tmp_path, postgres):
    url = postgres.replace("postgresql:", "postgresql+psycopg2:") + "?application_name=step"
    settings = {"storage": {"postgres": {"postgres_url": url}}, "telemetry": {"enabled": False}}
    (tmp_path / "dagster.yaml").write_text(yaml.safe_dump(settings))
    of_step = "from pg_stat_activity where application_name = 'step'"
    with DagsterInstance.from_config(str(tmp_path)) as instance, closing(psycopg2.connect(postgres)) as watcher:
        watcher.autocommit, cursor = True, watcher.cursor()

        def connection_after_an_event():
            instance.report_runless_asset_event(AssetObservation("kept_open"))
            cursor.execute(f"select pid {of_step} order by backend_start desc")
            return cursor.fetchone()

        with event_log_kept_open(instance, "run"):
            first = connection_after_an_event()
            assert connection_after_an_event() == first
            cursor.execute(f"select pg_terminate_backend(pid, 10000) {of_step}")
            assert connection_after_an_event() not in (first, None)

        assert len(instance.fetch_observations(AssetKey("kept_open"), limit=9).records) == 3
