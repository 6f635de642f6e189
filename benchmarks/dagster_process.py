"""Loads or runs a project's definitions: `dagster_process.py plain|decorated|governed load|run PROJECT`."""

import sys
from importlib import metadata
from pathlib import Path

import dagster as dg
from dagster_dbt import DbtCliResource, dbt_assets
from packaging.version import Version


class Dbt(DbtCliResource):
    @property
    def _cli_version(self) -> Version:
        """dagster-dbt would run `dbt --version`, which takes seconds and asks the network."""
        return Version(metadata.version("dbt-core"))


def plain(project: Path, decorator=dbt_assets) -> dg.Definitions:
    @decorator(manifest=project / "target/manifest.json")
    def models(context: dg.AssetExecutionContext, dbt: DbtCliResource):
        yield from dbt.cli(["build"], context=context).stream()

    dbt = Dbt(project_dir=project, profiles_dir=project)
    return dg.Definitions(assets=[models], jobs=[dg.define_asset_job("governed_build_job")], resources={"dbt": dbt})


def decorated(project: Path) -> dg.Definitions:
    from gov_assets import governed_dbt_assets

    return plain(project, governed_dbt_assets)


def governed(project: Path) -> dg.Definitions:
    from gov_assets import build_definitions

    return build_definitions(project, manifest=project / "target/manifest.json")


def definitions(side: str, folder: str) -> dg.Definitions:
    return {"plain": plain, "decorated": decorated, "governed": governed}[side](Path(folder).resolve())


def job(side: str, folder: str) -> dg.JobDefinition:
    return definitions(side, folder).resolve_job_def("governed_build_job")


if __name__ == "__main__":
    side, work, folder = sys.argv[1:]
    if work == "load":
        definitions(side, folder).get_repository_def().load_all_definitions()
    else:
        # With Dagster's default executor, which loads the definitions again in a process for each step.
        runnable = dg.build_reconstructable_job(
            "dagster_process", "job", (side, folder), {}, str(Path(__file__).parent)
        )
        with dg.instance_for_test({"telemetry": {"enabled": False}}) as instance:
            sys.exit(not dg.execute_job(runnable, instance).success)
