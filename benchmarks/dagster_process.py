"""One process that loads or runs a project's definitions: `dagster_process.py plain|governed load|run PROJECT`."""

import sys
from pathlib import Path

import dagster as dg
from dagster_dbt import DbtCliResource, dbt_assets


def plain(project: Path) -> dg.Definitions:
    @dbt_assets(manifest=project / "target/manifest.json")
    def models(context: dg.AssetExecutionContext, dbt: DbtCliResource):
        yield from dbt.cli(["build"], context=context).stream()

    dbt = DbtCliResource(project_dir=project, profiles_dir=project)
    return dg.Definitions(assets=[models], jobs=[dg.define_asset_job("governed_build_job")], resources={"dbt": dbt})


def governed(project: Path) -> dg.Definitions:
    from gov_assets import build_definitions

    return build_definitions(project, manifest=project / "target/manifest.json")


if __name__ == "__main__":
    side, work, folder = sys.argv[1:]
    defs = {"plain": plain, "governed": governed}[side](Path(folder).resolve())
    if work == "load":
        defs.get_repository_def().load_all_definitions()
    else:
        with dg.instance_for_test({"telemetry": {"enabled": False}}) as instance:
            defs.resolve_job_def("governed_build_job").execute_in_process(instance=instance)
