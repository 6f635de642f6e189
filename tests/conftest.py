import contextlib
import gc
import os
import socket
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import warm_start
from tests.support.shortcuts import take_shortcuts

# Here, and nowhere else: each module that imported a fixture would start a server of its own.
pytest_plugins = ["tests.support.emulator", "tests.support.postgres", "tests.support.lakes"]

os.environ.update(DO_NOT_TRACK="1", DAGSTER_DISABLE_TELEMETRY="1", NO_GCE_CHECK="true")
os.environ.update(SNOWFLAKE_DISABLE_PLATFORM_DETECTION="true")
for name in ("DAGSTER_HOME", "DBT_PROJECT_DIR", "DBT_PROFILES_DIR", "DBT_TARGET", "GOOGLE_APPLICATION_CREDENTIALS"):
    os.environ.pop(name, None)
os.environ["PYTHONPATH"] = str(Path(__file__).parent / "support" / "startup")
# DuckDB and SQLite wait for the disk at each commit, so the tests keep their files in memory where there is room.
with contextlib.suppress(OSError, AttributeError):
    memory = os.statvfs("/dev/shm")
    if memory.f_bavail * memory.f_frsize > 8 << 30 and not memory.f_flag & os.ST_NOEXEC:
        tempfile.tempdir = os.environ.setdefault("TMPDIR", "/dev/shm")
gc.set_threshold(50_000, 20, 100)

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


def pytest_configure(config):
    """The workers inherit the variable."""
    if sys.platform == "linux" and not hasattr(config, "workerinput") and config.getoption("markexpr") != "not slow":
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        os.environ[warm_start.VARIABLE] = stack.enter_context(warm_start.running_server())


@pytest.fixture(autouse=True)
def _same_folder_afterwards(monkeypatch):
    """dagster-dbt changes the folder on several threads, and can end in a project that is about to be deleted."""
    monkeypatch.chdir(Path.cwd())


@pytest.fixture
def cold_start(monkeypatch):
    """Each command is a new Python process, as it is for a user."""
    monkeypatch.delenv(warm_start.VARIABLE, raising=False)


@pytest.fixture
def refusing_port():
    """It is bound and not listened on, so that no other program can answer there."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow"):
        take_shortcuts()


def pytest_collection_finish():
    """What has been imported lives to the end, and need not be searched for garbage."""
    gc.freeze()


def pytest_collection_modifyitems(items):
    """The longest files start first and the quick ones last, so that the workers end together."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: (item.path not in slow, item.path.parent.name not in ("teams", "deploy", "gate")))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI a skip is a failure, unless the test reads files that are no part of the project."""
    report = yield
    if report.skipped and os.environ.get("CI") and "public_artifacts" not in item.fixturenames:
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report
