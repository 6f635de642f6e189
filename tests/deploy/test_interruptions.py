"""A cancel, a kill, a dbt crash and a full disk leave no false green, no dbt behind, and a next run that works."""

import errno
import signal
import subprocess

import psutil
import pytest
from dagster import AssetCheckKey, AssetKey, DagsterInstance

from tests.support.projects import BIN, tiny, wait_for
from tests.support.receivers import Webhook

pytestmark = pytest.mark.slow

FILES = {
    "models/quick.sql": "select 1 as id",
    "models/slow.py": """
        import pathlib, time

        def model(dbt, session):
            pathlib.Path("started").touch()
            while not pathlib.Path("release").exists():
                time.sleep(0.1)
            return dbt.ref("quick")
    """,
    "models/after.sql": "select id from {{ ref('slow') }}",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return tiny(tmp_path_factory.mktemp("interrupted"), FILES)


def dbt_processes(project):
    wanted = {"gov_assets.cli.gov_dbt", "build", str(project.root)}
    return [process for process in psutil.process_iter(["cmdline"]) if wanted <= set(process.info["cmdline"] or ())]


def has_ended(process):
    """An orphan stays a zombie until init collects it."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("victim", "how", "says"),
    [
        ("run", signal.SIGTERM, "interrupted"),
        ("run", signal.SIGKILL, None),
        ("dbt", signal.SIGKILL, "ended by signal 9"),
    ],
    ids=["cancelled", "killed", "dbt crashes"],
)
def test_a_build_that_breaks_off(request, project, victim, how, says):
    if says is None:
        request.getfixturevalue("cold_start")
    (project.root / "started").unlink(missing_ok=True)
    run = subprocess.Popen([BIN / "gov", "build"], cwd=project.root, stderr=subprocess.PIPE, text=True)
    try:
        wait_for((project.root / "started").exists)
        (dbt,) = dbt_processes(project)

        (run if victim == "run" else dbt).send_signal(how)
        stderr = run.communicate(timeout=120)[1]
    finally:
        run.kill()

    wait_for(lambda: has_ended(dbt), 30)
    if says:
        assert (run.returncode, says in stderr.partition("error: ")[2], "Traceback" in stderr) == (2, True, False), (
            stderr
        )
    assert project.tables() == {"quick"}
    with DagsterInstance.local_temp(str(project.root / ".gov/dagster")) as instance:
        for name in ("slow", "after"):
            check = AssetCheckKey(AssetKey(name), "authorization")
            assert instance.get_latest_asset_check_evaluation_record(check) is None


def test_the_next_run_works(project):
    (project.root / "release").touch()

    done = project.gov("build")

    assert done.returncode == 0, done.stderr
    assert project.tables() == {"quick", "slow", "after"}


def test_a_full_disk_under_the_cache_and_a_damaged_cache_cost_no_finding(tmp_path, monkeypatch):
    files = {"models/vault.sql": "{{ config(meta={'authorize': []}) }} select 1 id", "models/thief.sql": "from vault"}
    project = tiny(tmp_path, files)
    first = project.gov("check")
    caches = [path for path in (tmp_path / "target/gov").rglob("*") if path.is_file()]
    for path in caches:
        path.write_bytes(path.read_bytes()[:-9])

    def full(path, target):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr("os.replace", full)
        run = project.run()

    assert len(caches) >= 3
    assert "hidden-reference" in first.stdout
    assert (run.held, project.tables()) == ({"thief": "thief"}, {"vault"})
    assert project.gov("check").stdout == first.stdout


def test_after_a_kill_a_failed_test_still_holds_its_children_and_its_alert_arrives(tmp_path):
    tested = {"models": [{"name": "orders", "columns": [{"name": "id", "data_tests": ["unique"]}]}]}
    files = {
        "models/quick.sql": "select 1 as id",
        "models/slow.py": FILES["models/slow.py"],
        "models/orders.sql": "select 1 as id union all select 1",
        "models/orders.yml": tested,
        "models/revenue.sql": "select id from {{ ref('orders') }}",
    }
    with Webhook() as hook:
        project = tiny(tmp_path, files, {"alerts": {"default": hook.url}})
        with subprocess.Popen([BIN / "gov", "build"], cwd=tmp_path, stderr=subprocess.PIPE, text=True) as run:
            try:
                assert any("FAIL 1 unique_orders_id" in line for line in run.stderr)
                children = dbt_processes(project)
            finally:
                run.kill()
        wait_for(lambda: all(map(has_ended, children)), 30)

        done = project.gov("build", "--select", "revenue", "--alert")

    assert (done.returncode, "revenue" in project.tables()) == (1, False)
    assert "failed-test" in done.stdout
    assert "The test unique_orders_id found 1 failing row" in hook.received[0]["message"]
