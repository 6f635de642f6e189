"""Runs as a deployment has them: a sensor asks, the daemon queues and launches, and PostgreSQL stores the events."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import dagster as dg
import yaml

from benchmarks.dagster_process import definitions
from scripts.postgres import running_postgres

JOB = "governed_build_job"
ASKED_AT = "asked_at"
_PATIENCE_SECONDS = 900


def location(side: str, project: str, home: str) -> dg.Definitions:
    """The side's definitions, and a sensor that asks for a run when a file with the side's name appears."""

    @dg.sensor(job_name=JOB, minimum_interval_seconds=1, default_status=dg.DefaultSensorStatus.RUNNING)
    def on_request() -> dg.RunRequest | None:
        if not Path(home, side).exists():
            return None
        Path(home, side).unlink()
        return dg.RunRequest(tags={ASKED_AT: str(time.time())})

    return dg.Definitions.merge(definitions(side, project), dg.Definitions(sensors=[on_request]))


@contextlib.contextmanager
def running_daemon(sides: Sequence[str], project: Path) -> Iterator[dg.DagsterInstance]:
    with running_postgres() as url, tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        settings = {
            "storage": {"postgres": {"postgres_url": url.replace("postgresql:", "postgresql+psycopg2:")}},
            "run_queue": {"dequeue_interval_seconds": 1},
            "telemetry": {"enabled": False},
        }
        (home / "dagster.yaml").write_text(yaml.safe_dump(settings))
        for side in sides:
            arguments = (side, str(project), folder)
            (home / f"{side}.py").write_text(f"from benchmarks.daemon import location\ndefs = location{arguments}\n")
        command = [Path(sys.executable).with_name("dagster-daemon"), "run", *(f"-f{home}/{side}.py" for side in sides)]
        environ = os.environ | {"DAGSTER_HOME": folder, "PYTHONPATH": str(Path(__file__).parent.parent)}
        with dg.DagsterInstance.from_config(folder) as instance:
            daemon = subprocess.Popen(command, env=environ, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            try:
                yield instance
            finally:
                # The daemon sometimes misses a signal, and goes on running.
                while daemon.poll() is None:
                    daemon.terminate()
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        daemon.wait(30)


def seconds_of_run(instance: dg.DagsterInstance, side: str) -> float:
    """From the sensor's request to the run's end."""
    before = instance.get_runs_count()
    Path(instance.root_directory, side).touch()
    for _ in range(_PATIENCE_SECONDS):
        time.sleep(1)
        if instance.get_runs_count() > before and (record := instance.get_run_records(limit=1)[0]).end_time:
            if not record.dagster_run.is_success:
                break
            seconds = record.end_time - float(record.dagster_run.tags[ASKED_AT])
            print(f"  {side}: {seconds:.2f} s", file=sys.stderr, flush=True)
            return seconds
    sys.exit(f"The run of {side} did not succeed.")


def medians(sides: Sequence[str], project: Path, rounds: int) -> dict[str, float]:
    with running_daemon(sides, project) as instance:
        taken = [[seconds_of_run(instance, side) for side in sides] for _ in range(rounds)]
    return dict(zip(sides, map(statistics.median, zip(*taken, strict=True)), strict=True))
