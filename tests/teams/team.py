"""A team that already runs dagster-dbt, with its own translator, partitions, body and Python assets."""

import json

import dagster as dg
from dagster_dbt import (
    DagsterDbtTranslator,
    DbtCliResource,
    DbtProject,
    build_dbt_asset_selection,
    build_schedule_from_dbt_selection,
    get_asset_key_for_model,
)

from tests.support.projects import BIN, fresh_sources, load, tiny

DAYS = dg.DailyPartitionsDefinition("2026-01-01")
# A plain `dbt --version`, which dagster-dbt would ask for, calls the network.
PLAIN_DBT = f"""#!/bin/sh
[ "$1" = --version ] && exec {BIN}/gov-dbt --version
exec {BIN}/dbt "$@"
"""


def models(admits_reach=True):
    readers = [{"resource_type": "model", "package_name": "tiny", "name": "reach"}] if admits_reach else []
    orders = {"name": "orders", "columns": [{"name": "id", "data_tests": ["unique"]}]}
    return {"models": [orders, {"name": "people", "config": {"meta": {"authorize": readers}}}]}


def project(root, **governance):
    sources = fresh_sources("orders")
    sources["sources"].append({"name": "py", "schema": "raw", "tables": [{"name": "scores"}]})
    folder = tiny(
        root,
        {
            "models/sources.yml": sources,
            "models/models.yml": models(),
            "models/orders.sql": "select id, '{{ var(\"day\", \"none\") }}' as day from {{ source('raw', 'orders') }}",
            "models/ranked.sql": "select * from {{ source('py', 'scores') }}",
            "models/people.sql": "select 1 as id",
            "models/reach.sql": "select id from {{ ref('people') }}",
            "models/plan.sql": "select id from {{ ref('reach') }}",
        },
        governance,
    )
    load(folder, "orders")
    parse(folder)
    return folder


def parse(folder):
    DbtCliResource(folder.root, dbt_executable=BIN / "gov-dbt").cli(
        ["parse"], target_path=folder.root / "target"
    ).wait()


def plain_dbt(folder):
    path = folder.root.parent / "plain-dbt"
    path.write_text(PLAIN_DBT)
    path.chmod(0o755)
    return str(path)


class Translator(DagsterDbtTranslator):
    def get_asset_key(self, props):
        return super().get_asset_key(props).with_prefix("dwh")

    def get_group_name(self, props):
        return "analytics"


class Options(dg.Config):
    full_refresh: bool = False


def definitions(folder, decorator, **resource):
    dbt_project = DbtProject(folder.root)

    @decorator(
        manifest=dbt_project.manifest_path,
        project=dbt_project,
        dagster_dbt_translator=Translator(),
        partitions_def=DAYS,
    )
    def warehouse(context: dg.AssetExecutionContext, dbt: DbtCliResource, config: Options):
        arguments = ["build", "--vars", json.dumps({"day": context.partition_key})]
        invocation = dbt.cli(arguments + ["--full-refresh"] * config.full_refresh, context=context)
        try:
            yield from invocation.stream().fetch_row_counts()
        finally:
            # dagster-dbt leaves DuckDB open, and the steps share one process here.
            invocation.adapter.connections.close_all_connections()
            invocation.adapter.cleanup_connections()
        assert invocation.get_artifact("run_results.json")["results"]

    @dg.asset(key=["dwh", "raw", "orders"], group_name="ingest")
    def ingest():
        load(folder, "orders")

    @dg.asset(key=["dwh", "py", "scores"], deps=[get_asset_key_for_model([warehouse], "orders")])
    def scores():
        folder.sql("create or replace table raw.scores as select id, 7 as score from orders")

    @dg.asset(deps=[get_asset_key_for_model([warehouse], "ranked")])
    def export():
        folder.sql("create or replace table main.export as from ranked")

    return dg.Definitions(
        assets=[ingest, warehouse, scores, export],
        jobs=[
            dg.define_asset_job("everything"),
            dg.define_asset_job("ingest", dg.AssetSelection.groups("ingest")),
            dg.define_asset_job("marketing", build_dbt_asset_selection([warehouse], "+plan orders")),
        ],
        schedules=[build_schedule_from_dbt_selection([warehouse], "nightly", "0 5 * * *", "orders")],
        resources={"dbt": DbtCliResource(dbt_project, **resource)},
    )
