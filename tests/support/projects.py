"""dbt projects on disk, run through Dagster, and looked at in DuckDB."""

import contextlib
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import duckdb
import yaml
from dagster import AssetKey, DagsterInstance, Definitions, define_asset_job

from gov_assets import build_definitions
from gov_assets.cli.example import copy_example
from gov_assets.orchestration.storage.run_log import read_reports

BIN = Path(sys.executable).parent
REPOSITORY = Path(__file__).parents[2]
_DUCKDB = duckdb.connect(config={"threads": 1})
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


class Folder:
    def __init__(self, root, name):
        self.root = root
        self.name = name
        self.database = root / f"{name}.duckdb"

    def write(self, files):
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            text = textwrap.dedent(content).lstrip("\n") if isinstance(content, str) else yaml.safe_dump(content)
            path.write_text(text, encoding="utf-8")
        return self

    def edit(self, name, old, new):
        text = (self.root / name).read_text(encoding="utf-8")
        assert old in text
        (self.root / name).write_text(text.replace(old, new), encoding="utf-8")

    @contextlib.contextmanager
    def connect(self):
        """Opens the project's database in one shared DuckDB, since starting another for each query is slow."""
        with _DUCKDB.cursor() as connection:
            name = f'"{self.database.stem}"'
            connection.execute(f"attach '{self.database}' as {name}; use {name}")
            try:
                yield connection
            finally:
                # A test's own SQL may have attached more.
                attached = "select database_name from duckdb_databases() where path is not null"
                for (other,) in _DUCKDB.execute(attached).fetchall():
                    _DUCKDB.execute(f'detach "{other}"')

    def sql(self, statement):
        with self.connect() as warehouse:
            return warehouse.execute(statement).fetchall()

    def tables(self):
        """What dbt has built."""
        built = "select table_name from information_schema.tables where table_schema like 'main%'"
        return {name for (name,) in self.sql(f"{built} and table_schema not similar to '.*(audit|candidate)'")}

    def columns(self, table):
        return {row[0]: row[1] for row in self.sql(f"describe {table}")}

    def gov(self, *arguments, **environ):
        return gov(*arguments, cwd=self.root, **environ)

    def run(self, selection=None, instance=None, config=None, defs=None, job="governed_build_job", **options):
        """`config` is the build op's; `options` go to `execute_in_process`."""
        defs = defs or build_definitions(self.root)
        if selection is not None:
            defs, job = Definitions.merge(defs, Definitions(jobs=[define_asset_job("chosen", selection)])), "chosen"
        instance = instance or DagsterInstance.ephemeral()
        run_config = QUIET | ({"ops": {f"{self.name}_dbt": {"config": config}}} if config else {})
        result = defs.resolve_job_def(job).execute_in_process(run_config, instance, raise_on_error=False, **options)
        return Run(result, instance)


class Run:
    def __init__(self, result, instance):
        self.result = result
        self.success = result.success
        self.reports = read_reports(instance, result.run_id)
        every = result.get_asset_check_evaluations()
        # It fails with every hold, so it is kept apart from the checks that find the faults.
        self.publishing = {entry.asset_key.path[-1]: entry for entry in every if entry.check_name == "publishing"}
        evaluations = [entry for entry in every if entry.check_name != "publishing"]
        self.checks = {(entry.asset_key.path[-1], entry.check_name): entry for entry in evaluations}
        self.red = {key for key, entry in self.checks.items() if not entry.passed and entry.severity.value == "ERROR"}
        self.yellow = {key for key, entry in self.checks.items() if not entry.passed} - self.red
        events = result.get_asset_materialization_events()
        self.materialized = {event.asset_key.path[-1]: event.materialization.metadata for event in events}
        self.failure = "\n".join(
            event.step_failure_data.error.to_string() for event in result.get_step_failure_events()
        )

    @property
    def held(self):
        return {_name(node): _name(cause) for report in self.reports for node, cause in report.held.items()}

    @property
    def findings(self):
        return {(item.code, _name(item.node)): item for report in self.reports for item in report.findings}


def _name(node_id):
    return node_id.split(".", 2)[2].split(".")[0] if node_id.startswith("test.") else node_id.split(".", 2)[2]


def key(path):
    return AssetKey(path.split("/"))


def example(root, *faults):
    copy_example(root, faults)
    return Folder(root, "shop")


def tiny(root, files, governance=None, threads=2, **settings):
    """A project in which only nodes with rules are protected."""
    output = {"type": "duckdb", "path": str(root / "tiny.duckdb"), "threads": threads}
    project = {"name": "tiny", "profile": "tiny", "models": {"+materialized": "table"}} | settings
    return Folder(root, "tiny").write(
        {
            "dbt_project.yml": project,
            "profiles.yml": {"tiny": {"target": "dev", "outputs": {"dev": output}}},
            "governance.yml": {"authorization": {"default": "allow"}} | (governance or {}),
        }
        | files
    )


def fresh_sources(*names):
    freshness = {"warn_after": {"count": 1, "period": "day"}, "error_after": {"count": 2, "period": "day"}}
    config = {"loaded_at_field": "loaded_at", "freshness": freshness}
    return {"sources": [{"name": "raw", "config": config, "tables": [{"name": name} for name in names]}]}


def load(folder, table, hours_ago=0):
    loaded_at = f"(now() at time zone 'UTC') - interval {hours_ago} hour"
    folder.sql(
        f"create schema if not exists raw; create or replace table raw.{table} as select 1 id, {loaded_at} loaded_at"
    )


def gov(*arguments, cwd=None, **environ):
    command = [BIN / "gov", *map(str, arguments)]
    environ = {name: value for name, value in os.environ.items() if name != "GOV_DEBUG"} | environ
    return subprocess.run(command, cwd=cwd, env=environ, capture_output=True, text=True, timeout=600, check=False)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.2)
    return result
