"""A real daemon launches a scheduled build, and its sensor delivers the warnings."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg
import psutil
import pytest
from dagster._core.definitions.run_request import InstigatorType
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteInstigatorOrigin, RemoteRepositoryOrigin
from dagster._core.scheduler.instigation import InstigatorState, InstigatorStatus, ScheduleInstigatorData

from tests.alerts.small_project import write_project

pytestmark = pytest.mark.slow

ALERTS = "{default: ['${TEAM_URL}'], email: '${SMTP_URL}', routes: [{match: {group: sales}, to: [owner]}]}"
CRON = "0 5 * * *"
DEFINITIONS = """
import gov_assets

defs = gov_assets.build_definitions({project!r})
# Only so that the test does not wait half a minute.
defs.resolve_sensor_def("governance_alerts")._min_interval = 5
"""
WORKSPACE = "load_from: [{python_file: {relative_path: kinds_definitions.py, location_name: kinds}}]"


def start_schedule_yesterday(instance):
    """The daemon then has a tick to catch up on at once."""
    repository = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin("kinds"), "__repository__")
    origin = RemoteInstigatorOrigin(repository, "governed_build_schedule")
    started = ScheduleInstigatorData(CRON, start_timestamp=time.time() - 24 * 3600)
    instance.add_instigator_state(InstigatorState(origin, InstigatorType.SCHEDULE, InstigatorStatus.RUNNING, started))


@contextmanager
def daemon(home, **variables):
    command = [Path(sys.executable).with_name("dagster-daemon"), "run", "-w", home / "workspace.yaml"]
    process = subprocess.Popen(command, cwd=home, env=os.environ | variables | {"DAGSTER_HOME": str(home)})
    try:
        yield
    finally:
        for started in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                started.kill()
        process.wait()


def test_a_scheduled_runs_warnings_reach_a_webhook_and_the_owners_mailbox(tmp_path, hook, mail):
    project = write_project(tmp_path / "kinds", ALERTS, cron=CRON)
    (tmp_path / "kinds_definitions.py").write_text(DEFINITIONS.format(project=str(project)))
    (tmp_path / "workspace.yaml").write_text(WORKSPACE)
    (tmp_path / "dagster.yaml").write_text("telemetry: {enabled: false}")
    with dg.DagsterInstance.from_config(str(tmp_path)) as instance:
        start_schedule_yesterday(instance)
        with daemon(tmp_path, TEAM_URL=hook.url, SMTP_URL=mail.url):
            (body,) = hook.wait(timeout=300)
            (letter,) = mail.wait()
        run = instance.get_run_by_id(body["run_id"])

    assert run.is_success
    assert run.tags["dagster/schedule_name"] == "governed_build_schedule"
    assert {each["test"] for each in body["findings"]} == {"on_source", "source_to_source", "on_ephemeral"}
    assert (letter.recipients, letter["Subject"]) == (["sales@example.com"], "kinds (dev): 3 warnings")
    assert f"/runs/{run.run_id}" in letter.get_content()
