"""@governed_dbt_assets beside @dbt_assets."""

import json
import os
import subprocess
from pathlib import Path

import dagster as dg
import pytest
from dagster_dbt import DbtCliResource, DbtProject, dbt_assets
from msgspec.structs import replace

from gov_assets import GovernedProject, governed_dbt_assets
from gov_assets.orchestration.alerting import sensor
from gov_assets.orchestration.storage.memory import Failures
from tests.support.projects import BIN, key, load
from tests.support.receivers import Webhook
from tests.teams import team

pytestmark = pytest.mark.slow

DAY = "2026-01-03"
GATES = {"authorization", "source_freshness", "publishing"}


def shape(defs):
    graph = defs.resolve_asset_graph()
    nodes = map(graph.get, graph.get_all_asset_keys())
    jobs = {job.name: job.asset_layer.selected_asset_keys for job in defs.resolve_all_job_defs()}
    assets = {n.key: (n.parent_keys, n.group_name, n.partitions_def, n.kinds, set(n.metadata)) for n in nodes}
    return assets, jobs, {check for check in graph.asset_check_keys if check.name not in GATES}


def contents(folder):
    return {name: folder.sql(f"from {name}") for name in folder.tables()}


def test_it_is_the_same_as_dbt_assets_but_for_the_branch_that_is_at_fault(tmp_path):
    plain, gated = team.project(tmp_path / "plain"), team.project(tmp_path / "gated")
    before = team.definitions(plain, dbt_assets, dbt_executable=team.plain_dbt(plain))
    after = team.definitions(gated, governed_dbt_assets)
    assert shape(before) == shape(after)

    theirs = plain.run(defs=before, job="everything", partition_key=DAY)
    ours = gated.run(defs=after, job="everything", partition_key=DAY)
    assert (theirs.success, ours.success) == (True, True), ours.failure
    assert contents(gated) == contents(plain)
    assert contents(gated)["orders"] == [(1, DAY)]
    assert "export" in gated.tables()
    assert {name: set(found) for name, found in ours.materialized.items()} == {
        name: set(found) for name, found in theirs.materialized.items()
    }
    assert ours.materialized["orders"]["dagster/row_count"].value == 1
    assert {("reach", "authorization"), ("orders", "source_freshness"), *theirs.checks} <= set(ours.checks)

    gated.write({"models/models.yml": team.models(admits_reach=False), "models/people.sql": "select 2 as id"})
    held = gated.run(defs=after, job="marketing", partition_key="2026-01-04")
    assert "reach may not read people" in held.failure
    assert held.red == {("reach", "authorization")}
    assert contents(gated) == contents(plain) | {"people": [(2,)], "orders": [(1, "2026-01-04")]}

    ingest = gated.run(defs=after, job="ingest")
    assert (ingest.success, set(ingest.materialized)) == (True, {"orders"}), ingest.failure
    assert set(ingest.checks) == {("orders", "source_freshness")}


class Warehouse(DbtCliResource):
    def cli(self, args, **options):
        return super().cli([*args, "--threads", "1"], **options)


def with_body(folder, body, dbt=None):
    project = DbtProject(folder.root)

    @governed_dbt_assets(manifest=project.manifest_path, exclude="ranked")
    def models(context: dg.AssetExecutionContext, dbt: DbtCliResource):
        yield from body(context, dbt) or ()

    return dg.Definitions(assets=[models], resources={"dbt": dbt or Warehouse(project)})


def test_a_hold_fails_the_run_whatever_the_body_swallows_and_is_alerted_without_a_sensor(tmp_path, monkeypatch):
    monkeypatch.setattr(sensor, "WATCHED", set())
    monkeypatch.setattr("gov_assets.orchestration.running.own_op.WATCHED", sensor.WATCHED)

    def body(context, dbt):
        for command in ("run", "test"):
            yield from dbt.cli([command], context=context, raise_on_error=False).stream()

    with Webhook() as hook:
        folder = team.project(tmp_path / "p", alerts={"default": [hook.url]})
        load(folder, "orders", hours_ago=100)
        defs, instance = with_body(folder, body), dg.DagsterInstance.local_temp(str(tmp_path))
        run = folder.run(dg.AssetSelection.all(), instance, defs=defs)
        assert not run.success
        assert "raw.orders is 4.2 days old" in run.failure
        assert folder.tables() == {"people", "reach", "plan"}
        assert ("orders", "source_freshness") in run.red
        (alert,) = hook.wait()
        assert "stale-source" in [each["code"] for each in alert["findings"]]

        watcher = GovernedProject(folder.root).alerts_sensor(*defs.assets)
        watcher.evaluate_tick(dg.build_sensor_context(instance))
        assert len(hook.wait()) == 1

        passed = folder.run(
            dg.AssetSelection.assets("orders"), instance, defs=defs, tags={"gov_allow_stale/raw.orders": "Known."}
        )
        assert passed.success, passed.failure
        assert "orders" in folder.tables()

        def building(context, dbt):
            return dbt.cli(["build"], context=context).stream()

        memory = Failures(instance, "tiny", "dev")
        assert not memory.recall()
        memory.update([replace(passed.reports[-1].tests[0], status="fail")])
        unchecked = dg.AssetSelection.assets("orders").without_checks()
        rebuilt = folder.run(unchecked, instance, defs=with_body(folder, building), tags=passed.result.dagster_run.tags)
        assert rebuilt.success, rebuilt.failure
        assert not memory.recall()

    checks = dg.AssetSelection.checks(dg.AssetCheckKey(key("reach"), "authorization"))
    folder.sql("drop table plan")
    assert set(folder.run(checks, defs=defs).checks) >= {("reach", "authorization")}
    assert "plan" not in folder.tables()


def test_a_dbt_that_is_not_gated_does_not_pass_as_governed(tmp_path):
    folder = team.project(tmp_path / "p")

    def in_a_process(context, dbt):
        try:
            subprocess.run([BIN / "dbt", "build"], cwd=folder.root, check=False)
        except Exception:
            context.log.info("Never mind.")

    def pretending(context, dbt):
        yield dg.Output(None, "people")

    def usual(context, dbt):
        yield from dbt.cli(["build"], context=context).stream()

    other = DbtCliResource(folder.root, dbt_executable=team.plain_dbt(folder))
    for body, dbt, remedy in (
        (in_a_process, None, "Call dbt with `dbt.cli"),
        (pretending, None, "No gated dbt has built people"),
        (usual, other, "Set dbt_executable='dbt'"),
    ):
        run = folder.run(dg.AssetSelection.all(), defs=with_body(folder, body, dbt))
        assert remedy in run.failure
        assert not run.materialized
    assert folder.tables() == set()

    folder.write({"models/plan.sql": "select * from {{ ref('rech') }}"})
    run = folder.run(dg.AssetSelection.all(), defs=with_body(folder, usual))
    assert "'rech' which was not found" in run.reports[0].problem


COMPONENT = """
type: {kind}
attributes:
  project: "{{{{ context.project_root }}}}/../dbt"
  exclude: ranked
  cli_args: [build, {{"--vars": {{day: monday}}}}]
  include_metadata: [column_metadata]
  translation: {{group_name: analytics}}
"""
PYPROJECT = """
[project]
name = "shop"
version = "1"
[tool.dg]
directory_type = "project"
[tool.dg.project]
root_module = "shop"
"""
LOADING = """
import time
from concurrent.futures import Future
from pathlib import Path
import dagster as dg

# As `patient_metadata` does in the process of the tests.
Future.done = lambda future, done=Future.done: time.sleep(0.01) or done(future)
defs = dg.load_from_defs_folder(path_within_project=Path(__file__).parent)
"""


def test_changing_the_type_in_defs_yaml_is_the_whole_move(tmp_path):
    folder = team.project(tmp_path / "dbt")
    folder.write({"models/models.yml": team.models(admits_reach=False)})
    folder.write({"../code/pyproject.toml": PYPROJECT, "../code/src/shop/definitions.py": LOADING})
    folder.write({"../code/src/shop/__init__.py": "", "../code/src/shop/defs/__init__.py": ""})
    team.parse(folder)

    def dg_with(kind, *arguments):
        folder.write({"../code/src/shop/defs/dbt/defs.yaml": COMPONENT.format(kind=kind)})
        environ = os.environ | {
            "PATH": f"{tmp_path}/dbt-bin:{os.environ['PATH']}",
            "PYTHONPATH": f"{tmp_path}/code/src:{os.environ['PYTHONPATH']}",
        }
        options = {"cwd": tmp_path / "code", "env": environ, "capture_output": True, "text": True}
        return subprocess.run([BIN / "dg", *arguments], check=False, **options)

    (tmp_path / "dbt-bin").mkdir()
    Path(team.plain_dbt(folder)).rename(tmp_path / "dbt-bin/dbt")
    plain, gated = "dagster_dbt.DbtProjectComponent", "gov_assets.GovernedDbtProjectComponent"
    before, after = (json.loads(dg_with(kind, "list", "defs", "--json").stdout) for kind in (plain, gated))
    assert after["assets"] == before["assets"]
    assert {check["name"] for check in after["asset_checks"]} - GATES == {c["name"] for c in before["asset_checks"]}

    launched = dg_with(gated, "launch", "--assets", "*")
    assert launched.returncode != 0
    assert "reach may not read people" in launched.stderr
    assert contents(folder) == {"people": [(1,)], "orders": [(1, "monday")]}
