"""Where `gov build` keeps its runs, and how a record under `target` is taken along."""

import errno
import json
import os
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest
from dagster import deserialize_value
from filelock import FileLock

from gov_assets.model.errors import GovError
from gov_assets.orchestration.alerting.store import InstanceStore
from gov_assets.orchestration.storage import private
from gov_assets.orchestration.storage.history import stored_runs
from gov_assets.orchestration.storage.instances import own_instance
from gov_assets.orchestration.storage.memory import Failures
from gov_assets.record.folder import has_record, record_folder, require_intact
from gov_assets.settings.cache import user_cache_folder
from gov_assets.workspace.workspace import Workspace
from tests.support import warm_start
from tests.support.projects import BIN, tiny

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


def as_ordinary_user(*command, cwd):
    """root may write anything, unless it gives up those rights."""
    dropping = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    # A warm start would be a fork of a process that has them.
    environ = {name: value for name, value in os.environ.items() if name not in (warm_start.VARIABLE, "GOV_DEBUG")}
    return subprocess.run([*dropping, *command], cwd=cwd, env=environ, capture_output=True, text=True, timeout=300)


@pytest.mark.slow
def test_a_build_stops_if_it_cannot_use_the_record_that_has_a_failed_test(tmp_path):
    files = {
        "models/parent.sql": "{{ config(meta={'publish': 'in_place'}) }} select null::int as id",
        "models/child.sql": "select * from {{ ref('parent') }}",
        "models/tests.yml": {"models": [{"name": "parent", "columns": [{"name": "id", "data_tests": ["not_null"]}]}]},
    }
    project, record = tiny(tmp_path, files), tmp_path / ".gov"
    assert project.gov("build", "--select", "parent").returncode == 1

    record.chmod(0o555)
    stopped = as_ordinary_user(BIN / "gov", "build", "--select", "child", cwd=tmp_path)
    record.chmod(0o755)
    held = project.gov("build", "--select", "child")

    assert (stopped.returncode, "Traceback" in stopped.stderr) == (2, False)
    assert f"the record of runs in {record / 'dagster'} cannot be read or written" in stopped.stderr
    assert (held.returncode, "failed-test" in held.stdout) == (1, True)
    assert project.tables() == {"parent"}
    assert not (tmp_path / "target/gov/dagster").exists()


OPENING = """
from pathlib import Path
from gov_assets.record.folder import record_folder, require_intact
from gov_assets.workspace.workspace import Workspace
require_intact(record_folder(Workspace(project_dir=Path.cwd())) / "dagster")
"""


@pytest.mark.parametrize(
    ("record", "path", "mode"),
    [(".gov", ".gov", 0), (".gov", ".gov/dagster/history/runs.db", 0o444), ("target/gov", "target/gov", 0o555)],
)
def test_no_part_of_a_record_may_be_out_of_reach(workspace, record, path, mode):
    (history := workspace.root / record / "dagster/history").mkdir(parents=True)
    (history / "runs.db").write_text("runs")
    (workspace.root / path).chmod(mode)

    done = as_ordinary_user(BIN / "python", "-c", OPENING, cwd=workspace.root)
    (workspace.root / path).chmod(0o755)

    assert "Permission denied" in done.stderr.splitlines()[-1]
    assert [found.parent for found in workspace.root.rglob("runs.db")] == [history]


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("")])
def test_a_record_that_has_lost_its_list_of_runs_is_not_taken_for_a_new_one(workspace, damage):
    (history := workspace.root / ".gov/dagster/history").joinpath("runs").mkdir(parents=True)
    for name in ("runs.db", f"runs/{uuid.uuid4()}.db"):
        (history / name).write_text("rows")
    require_intact(history.parent)
    damage(history / "runs.db")

    with pytest.raises(GovError, match=r"runs\.db is missing or empty"):
        own_instance(workspace)


def test_a_record_that_a_read_only_project_kept_in_the_users_cache_is_taken_along(workspace, monkeypatch, tmp_path):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "home" / name)
    (home := user_cache_folder(workspace.root) / "dagster").mkdir(parents=True)
    (home / "runs.db").write_text("runs")

    assert (record_folder(workspace) / "dagster/runs.db").read_text() == "runs"
    assert record_folder(workspace) == workspace.root / ".gov"


def test_a_record_under_gov_cache_dir_stays_there(workspace, monkeypatch, tmp_path):
    monkeypatch.setenv("GOV_CACHE_DIR", str(tmp_path / "volume"))

    assert record_folder(workspace, create=True).parent == tmp_path / "volume"
