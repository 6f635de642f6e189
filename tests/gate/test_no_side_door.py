"""The gate is the same however a run is launched."""

from datetime import UTC, datetime

import pytest
from dagster import (
    AssetSelection,
    ReexecutionOptions,
    build_reconstructable_job,
    build_schedule_context,
    execute_job,
    instance_for_test,
)

from gov_assets import build_definitions
from tests.support.projects import QUIET, REPOSITORY, fresh_sources, load, tiny

pytestmark = pytest.mark.slow

CHAIN = {
    "models/sources.yml": fresh_sources("orders", "events"),
    "models/orders.sql": "select id from {{ source('raw', 'orders') }}",
    "models/totals.sql": "select id from {{ ref('orders') }}",
    "models/visits.sql": "select id from {{ source('raw', 'events') }}",
}
DENIED = {
    "models/secret.sql": "{{ config(meta={'authorize': []}) }} select 1 as id",
    "models/thief.sql": "select * from {{ ref('secret') }}",
    "models/fence.sql": "select * from {{ ref('thief') }}",
}


@pytest.fixture(scope="module")
def denied_project(tmp_path_factory):
    project = tiny(tmp_path_factory.mktemp("denied"), DENIED)
    return project, build_definitions(project.root)


@pytest.fixture
def denied(denied_project):
    """With the tables that a run from before the rule would have left, so that only the gate stops `fence`."""
    project, defs = denied_project
    project.database.unlink(missing_ok=True)
    project.sql("create table secret as select 1 as id; create table thief as select 0 as id")
    return project, defs


@pytest.mark.parametrize("name", ["thief", "fence"])
@pytest.mark.parametrize("with_checks", [True, False])
def test_a_single_selected_model_is_held_for_its_own_fault_or_an_ancestors(denied, name, with_checks):
    project, defs = denied
    selection = AssetSelection.assets(name)

    run = project.run(selection if with_checks else selection.without_checks(), defs=defs)

    assert not run.success
    assert run.held == {name: "thief"}
    assert project.tables() == {"secret", "thief"}
    assert project.sql("from thief") == [(0,)]


def test_a_checks_only_run_builds_nothing(denied):
    project, defs = denied
    project.sql("drop table secret; drop table thief")

    run = project.run(AssetSelection.all_asset_checks(), defs=defs)

    assert run.red == {("thief", "authorization")}
    assert run.checks["secret", "authorization"].passed
    assert not run.success
    assert project.tables() == set()


def test_the_scheduled_run_checks_sources_and_holds_only_below_the_stale_one(tmp_path):
    project = tiny(tmp_path, CHAIN, {"schedule": {"cron": "30 4 * * *", "timezone": "Asia/Tokyo"}})
    load(project, "orders", hours_ago=72)
    load(project, "events", hours_ago=30)
    defs = build_definitions(project.root)
    schedule = defs.resolve_schedule_def("governed_build_schedule")
    tick = build_schedule_context(scheduled_execution_time=datetime.now(UTC), repository_def=defs.get_repository_def())
    (request,) = schedule.evaluate_tick(tick).run_requests

    run = project.run(defs=defs, job=schedule.job_name, tags=request.tags)

    assert (schedule.cron_schedule, schedule.execution_timezone) == ("30 4 * * *", "Asia/Tokyo")
    assert (run.red, run.yellow) == ({("orders", "source_freshness")}, {("events", "source_freshness")})
    assert project.tables() == {"visits"}
    assert not run.success


def test_only_sources_above_the_selection_are_measured_and_a_reason_passes_one(tmp_path):
    project = tiny(tmp_path, CHAIN)
    load(project, "orders", hours_ago=72)
    selection = AssetSelection.assets("orders", "totals")

    refused = project.run(AssetSelection.assets("visits"))
    passed = project.run(selection, config={"allow_stale": {"raw.orders": "the loader is being moved"}})

    assert list(refused.findings) == [("stale-source", "raw.events")]
    assert "could not be measured" in refused.findings["stale-source", "raw.events"].message
    assert refused.red == {("events", "source_freshness")}
    assert passed.success
    assert project.tables() == {"orders", "totals"}
    assert passed.reports[0].overrides == {"source.tiny.raw.orders": "the loader is being moved"}
    assert passed.findings["stale-source", "raw.orders"].severity == "warn"


def job_of(root):
    return build_definitions(root).resolve_job_def("governed_build_job")


def test_a_re_execution_does_not_reuse_the_old_verdict(tmp_path):
    project = tiny(tmp_path, CHAIN | {"models/orders.sql": "select id from {{ source('raw', 'orders') }} where oops"})
    load(project, "orders")
    load(project, "events")
    job = build_reconstructable_job("tests.gate.test_no_side_door", "job_of", (str(tmp_path),), {}, str(REPOSITORY))
    config = QUIET | {"execution": {"config": {"in_process": {}}}}
    with instance_for_test() as instance:
        first = execute_job(job, instance, config)
        project.edit("models/orders.sql", "where oops", "")
        load(project, "orders", hours_ago=72)

        again = ReexecutionOptions(first.run_id, ["tiny_dbt.governed_build"])
        second = execute_job(job, instance, config, reexecution_options=again)

    assert not first.success
    assert not second.success
    assert {event.step_key for event in second.all_events if event.is_step_start} == {"tiny_dbt.governed_build"}
    assert project.tables() == {"visits"}
