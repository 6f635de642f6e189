"""Where `gov build` keeps its runs, and how a record under `target` is taken along."""

import errno
import json
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest
from dagster import deserialize_value
from filelock import FileLock

from gov_assets.orchestration import private
from gov_assets.orchestration.alert_store import InstanceStore
from gov_assets.orchestration.history import stored_runs
from gov_assets.orchestration.instances import own_instance
from gov_assets.orchestration.memory import Failures
from gov_assets.review.history.record import has_record, record_folder
from gov_assets.workspace.workspace import Workspace

RELEASED = (Path(__file__).parent / "first_release_run.json").read_text(encoding="utf-8")


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "dbt_project.yml").write_text("name: tiny")
    return Workspace(project_dir=tmp_path)


def old_record(workspace, failed_test):
    """As a release has left it. Returns the id of its run."""
    home, run_id = workspace.root / "target/gov/dagster", str(uuid.uuid4())
    home.mkdir(parents=True)
    stored = json.loads(RELEASED.replace(json.loads(RELEASED)["run"]["run_id"], run_id))
    with private.instance_in(home) as instance:
        instance.add_run(deserialize_value(json.dumps(stored["run"])))
        for event in stored["events"]:
            instance.handle_new_event(deserialize_value(json.dumps(event)))
        instance.add_dynamic_partitions("gov_assets_failed_tests_v1_tiny_dev", [failed_test])
        private.set_value(instance, "gov_assets/alerts/tiny", f"alerts of {failed_test}")
    return run_id


def file_in_old_record(workspace):
    (home := workspace.root / "target/gov/dagster").mkdir(parents=True)
    (home / "runs.db").write_text("runs")


@pytest.mark.slow
def test_runs_failed_tests_and_alerts_are_taken_along_also_from_a_second_record(workspace):
    first = old_record(workspace, "test.tiny.first")
    assert has_record(workspace)
    shutil.rmtree(workspace.root / "target")
    second = old_record(workspace, "test.tiny.second")

    assert {run.id for run in stored_runs(workspace, "tiny", None) if run.reports} == {first, second}
    shutil.rmtree(workspace.root / "target")
    with own_instance(workspace) as instance:
        failures = Failures(instance, "tiny", "dev")
        assert failures.recall().keys() == {"test.tiny.first", "test.tiny.second"}
        assert InstanceStore(instance, "tiny").read() == "alerts of test.tiny.first"
        failures.forget({"test.tiny.second"})
    with own_instance(workspace) as instance:
        assert Failures(instance, "tiny", "dev").recall().keys() == {"test.tiny.first"}


def test_git_ignores_the_record_and_looking_makes_none(workspace):
    assert (has_record(workspace), (workspace.root / ".gov").exists()) == (False, False)
    file_in_old_record(workspace)
    record_folder(workspace)
    subprocess.run(["git", "init", "-q"], cwd=workspace.root, check=True)

    status = subprocess.run(["git", "status", "--porcelain"], cwd=workspace.root, capture_output=True, text=True)
    assert status.stdout == "?? dbt_project.yml\n"


def test_a_record_is_not_moved_from_under_a_running_build_and_a_killed_run_is_still_noticed(workspace):
    file_in_old_record(workspace)
    lock = workspace.state_dir / "running/1.lock"
    with FileLock(lock):
        assert record_folder(workspace) == workspace.state_dir
    lock.touch()

    assert (record_folder(workspace) / "running/1.lock").exists()
    assert (workspace.root / ".gov/dagster/runs.db").read_text() == "runs"


def test_a_record_on_another_disk_is_copied(workspace, monkeypatch):
    file_in_old_record(workspace)
    rename = Path.rename

    def within_one_disk(source, target):
        if (".gov" in source.parts) != (".gov" in target.parts):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", within_one_disk)

    assert (record_folder(workspace) / "dagster/runs.db").read_text() == "runs"
    assert list(workspace.state_dir.iterdir()) == []


def test_a_record_under_gov_cache_dir_stays_there(workspace, monkeypatch, tmp_path):
    monkeypatch.setenv("GOV_CACHE_DIR", str(tmp_path / "volume"))

    assert record_folder(workspace, create=True).parent == tmp_path / "volume"
