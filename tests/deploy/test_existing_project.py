"""The public parts inside a Dagster project that has definitions of its own."""

import subprocess

import pytest
from dagster import (
    AssetKey,
    AssetSelection,
    AutomationCondition,
    DagsterInstance,
    DailyPartitionsDefinition,
    Definitions,
    asset,
    evaluate_automation_conditions,
)
from dagster_dbt import DagsterDbtTranslator, DbtProject, get_asset_key_for_model

from gov_assets import GovernedProject, build_definitions
from tests.support.projects import BIN, QUIET, Run, fresh_sources, load, tiny

pytestmark = pytest.mark.slow

THEFT = {
    "models/vault.sql": "{{ config(meta={'authorize': []}) }} select 1 as id",
    "models/thief.sql": "select id from {{ ref('vault') }}",
}
SANDWICH = THEFT | {
    "models/sources.yml": fresh_sources("loaded", "scored"),
    "models/first.sql": "select id from {{ source('raw', 'loaded') }}",
    "models/last.sql": "select id from {{ source('raw', 'scored') }}",
    "models/also.sql": "select id from {{ source('raw', 'loaded') }} join {{ ref('last') }} using (id)",
}


class Prefixed(DagsterDbtTranslator):
    def get_asset_key(self, properties):
        return super().get_asset_key(properties).with_prefix("dw")

    def get_automation_condition(self, properties):
        return AutomationCondition.missing()


def python_assets(project, seen):
    @asset(key=["dw", "raw", "loaded"])
    def loaded() -> None:
        load(project, "loaded")

    @asset(key=["dw", "raw", "scored"], deps=[AssetKey(["dw", "first"])])
    def scored() -> None:
        project.sql("create or replace table raw.scored as select id, now() as loaded_at from first")

    @asset(deps=[AssetKey(["dw", "last"])])
    def exported() -> None:
        seen.extend(project.sql("from last"))

    return [loaded, scored, exported]


def execute(job, instance=None, **options):
    instance = instance or DagsterInstance.ephemeral()
    return Run(job.execute_in_process(QUIET, instance, raise_on_error=False, **options), instance)


@pytest.fixture(scope="module")
def sandwich(tmp_path_factory):
    return tiny(tmp_path_factory.mktemp("sandwich"), SANDWICH)


@pytest.mark.parametrize("layout", ["a graph for each layer", "one op"])
def test_python_assets_before_between_and_after_with_the_users_translator(sandwich, layout):
    sandwich.database.unlink(missing_ok=True)
    governed, seen = GovernedProject(sandwich.root), []
    if layout == "one op":
        dbt = [governed.assets(translator=Prefixed(), select="first last also vault thief", single_op=True)]
    else:
        layers = {"before": "first", "after": "last also", "apart": "vault thief"}
        dbt = [governed.assets(name=name, select=select, translator=Prefixed()) for name, select in layers.items()]
    defs = Definitions(assets=[*dbt, *python_assets(sandwich, seen)], sensors=[governed.alerts_sensor(*dbt)])
    Definitions.validate_loadable(defs)
    thief = AssetKey(["dw", "thief"])
    keys = defs.resolve_all_asset_keys()
    job = defs.resolve_implicit_global_asset_job_def()

    healthy = execute(job, asset_selection=[key for key in keys if key.path[-1] not in ("thief", "vault")])
    held = execute(job, asset_selection=[thief])

    assert healthy.success, healthy.failure
    assert (seen, sandwich.tables()) == ([(1,)], {"first", "last", "also"})
    assert (held.success, held.held) == (False, {"thief": "thief"})
    assert get_asset_key_for_model(dbt[-1:], "thief") == thief


def test_a_run_that_automation_requests_is_gated(tmp_path):
    project, instance = tiny(tmp_path, THEFT), DagsterInstance.ephemeral()
    defs = build_definitions(project.root, translator=Prefixed())

    tick = evaluate_automation_conditions(defs, instance)
    requested = [key for key in defs.resolve_all_asset_keys() if tick.get_num_requested(key)]
    run = execute(defs.resolve_implicit_global_asset_job_def(), instance, asset_selection=requested)

    assert len(requested) == 2
    assert (run.red, project.tables()) == ({("thief", "authorization")}, {"vault"})


def test_daily_partitions_pass_vars_and_a_backfill_is_judged_with_them(tmp_path):
    daily = """
        {{ config(materialized='incremental') }}
        select '{{ var("start", "") }}' as day {{ 'from main.vault' if var('start', '') == '2026-01-02' }}
    """
    project = tiny(tmp_path, {"models/vault.sql": THEFT["models/vault.sql"], "models/daily.sql": daily})
    defs = build_definitions(
        project.root,
        partitions_def=DailyPartitionsDefinition("2026-01-01"),
        dbt_vars=lambda context: {"start": context.partition_key_range.start},
    )
    Definitions.validate_loadable(defs)
    days = {"dagster/asset_partition_range_start": "2026-01-02", "dagster/asset_partition_range_end": "2026-01-04"}

    one_day = project.run(defs=defs, partition_key="2026-01-01")
    backfill = project.run(defs=defs, tags=days)
    checks = project.run(defs=defs, job="governance_checks_job")

    assert one_day.success, one_day.failure
    assert backfill.held == {"daily": "daily"}
    assert {event.partition for event in backfill.result.get_asset_materialization_events()} == {
        f"2026-01-0{day}" for day in (2, 3, 4)
    }
    assert project.sql("from daily") == [("2026-01-01",)]
    assert checks.success, checks.failure


def test_a_dbt_project_with_a_state_path_holds_a_breaking_change(tmp_path):
    def files(kind):
        columns = [{"name": "id", "data_type": kind}]
        described = {"name": "promised", "config": {"contract": {"enforced": True}}, "columns": columns}
        return {"models/promised.sql": f"select 1::{kind} as id", "models/schema.yml": {"models": [described]}}

    project = tiny(tmp_path, files("bigint"))
    subprocess.run([BIN / "dbt", "-q", "parse", "--target-path", "prod"], cwd=tmp_path, check=True)
    project.write(files("integer"))

    run = project.run(AssetSelection.all(), defs=build_definitions(DbtProject(tmp_path, state_path="prod")))

    assert list(run.findings) == [("breaking-change", "promised")]
    assert (run.red, project.tables()) == ({("promised", "contract_drift")}, set())


def test_a_defs_yaml_is_enough_under_dg(tmp_path):
    project = tiny(tmp_path / "analytics", THEFT)
    component = {"type": "gov_assets.GovernedDbtComponent", "attributes": {"project_dir": "../../../analytics"}}
    files = {
        "../pyproject.toml": '[tool.dg]\ndirectory_type = "project"\n[tool.dg.project]\nroot_module = "site_defs"\n',
        "../site_defs/__init__.py": "",
        "../site_defs/defs/__init__.py": "",
        "../site_defs/defs/dbt/defs.yaml": component,
        "../site_defs/definitions.py": """
            from pathlib import Path
            import dagster as dg
            defs = dg.load_from_defs_folder(path_within_project=Path(__file__).parent)
        """,
    }
    project.write(files)

    done = subprocess.run(
        [BIN / "dg", "launch", "--assets", "*"], cwd=tmp_path, capture_output=True, text=True, check=False
    )

    assert "thief may not read vault" in done.stderr + done.stdout
    assert done.returncode != 0
    assert project.tables() == {"vault"}
