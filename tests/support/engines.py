"""gov-dbt and dbt as a user runs them, in this environment or in that of another version."""

import json
import os
import subprocess

import pytest

from scripts.engines import UnavailableError, install
from tests.support.projects import BIN

# `make test-versions` repeats whole files of tests on another dbt-core.
DEFAULT_VERSION = os.environ.get("GOV_TEST_DBT", "1.11")


def programs(version):
    try:
        return BIN if version == "1.11" else install(version)
    except UnavailableError as error:
        pytest.skip(str(error))


class Invocation:
    def __init__(self, program, project, *arguments, logs_sql=False, **environ):
        """Only with `logs_sql` does it have `sent`, since writing dbt's log is a tenth of a build."""
        # Under pytest dbt raises where it would otherwise send a blank event.
        base = {name: value for name, value in os.environ.items() if name not in ("PYTEST_CURRENT_TEST", "GOV_DEBUG")}
        log, target = project.root / "logs/dbt.log", project.root / "target"
        log.unlink(missing_ok=True)
        settings = {"DBT_LOG_FORMAT_FILE": "json", "DBT_USE_COLORS": "false"}
        settings["DBT_LOG_LEVEL_FILE"] = "debug" if logs_sql else "none"
        done = subprocess.run(
            [program, *arguments],
            cwd=project.root,
            env=base | settings | environ,
            capture_output=True,
            text=True,
            timeout=400,
        )
        self.status, self.output = done.returncode, done.stdout + done.stderr
        if logs_sql:
            self.sent = _sent(log)
        self.results = {name_of(r["unique_id"]): r for r in _read(target / "run_results.json").get("results", ())}
        self.statuses = {name: result["status"] for name, result in self.results.items()}
        self.report = _read(target / "governance.json")

    def codes(self, name, severity="error"):
        found = self.report["findings"]
        return {item["code"] for item in found if (name_of(item["node"]), item["severity"]) == (name, severity)}

    def sent_by(self, name):
        return [sql for sender, sql in self.sent if sender == name]


def gov_dbt(project, *arguments, version=DEFAULT_VERSION, **options):
    return Invocation(programs(version) / "gov-dbt", project, *arguments, **options)


def name_of(node_id):
    name = node_id.split(".", 2)[-1]
    return name.split(".")[0] if node_id.startswith("test.") else name


def _sent(log):
    """Each statement, after the name of its node."""
    lines = log.read_text().splitlines() if log.exists() else ()
    events = (json.loads(line) for line in lines if line.startswith("{") and '"SQLQuery"' in line)
    queries = (event["data"] for event in events if event["info"]["name"] == "SQLQuery")
    return [(name_of(q.get("node_info", {}).get("unique_id", "")), q.get("sql", "")) for q in queries]


def _read(path):
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
