"""The staged build, for a dbt that the gate cannot enter."""

import json

import pytest

from tests.support.engines import gov_dbt, programs
from tests.support.factories import PII
from tests.support.projects import BIN, fresh_sources, load, tiny

pytestmark = pytest.mark.slow

STORING = {"unique": {"config": {"store_failures": True}}}
FILES = {
    "models/sources.yml": fresh_sources("orders", "old", "missing"),
    "models/vault.sql": "{{ config(meta={'authorize': []}) }} select 1 as id",
    "models/thief.sql": "select * from {{ 'main.' ~ 'vault' }}",
    "models/fence.sql": "select * from {{ ref('thief') }}",
    "models/querying_thief.sql": "select {{ run_query('select id from main.vault')[0][0] if execute else 1 }} as id",
    "models/hooked.sql": "{{ config(post_hook='insert into {{ this }} from main.vault') }} select 1 as id",
    "models/orders.sql": "select id, 'a' as email from {{ source('raw', 'orders') }}",
    "models/orders.yml": {
        "models": [
            {
                "name": "orders",
                "columns": [
                    {"name": "email", "policy_tags": [PII], "data_tests": [STORING]},
                    {"name": "id", "data_tests": ["unique"]},
                ],
            }
        ]
    },
    "models/leak.sql": "select email from {{ ref('orders') }}",
    "models/asking.sql": """
        {% do run_query("insert into log values ('asked')") if execute %}
        select {{ run_query('select max(id) from ' ~ ref('orders'))[0][0] if execute else 1 }}
          as id -- {{ ref('orders') }}
    """,
    "models/a_hidden_reader.sql": "select id from main.orders",
    "models/of_old.sql": "select id from {{ source('raw', 'old') }}",
    "models/of_missing.sql": "select id from {{ source('raw', 'missing') }}",
}
# It has no `source freshness`.
WITHOUT_FRESHNESS = f'#!/bin/sh\n[ "$1" = source ] && exit 2\nexec {BIN}/dbt "$@"\n'
WITHOUT_A_SEAM = """
import sys
if "gov_assets.cli.gov_dbt" in sys.orig_argv or sys.orig_argv[1].endswith("gov-dbt"):
    from dbt.task.base import BaseRunner
    unwrapped = BaseRunner.safe_run
    BaseRunner.run_with_hooks = lambda self, manifest: unwrapped(self, manifest)
"""


@pytest.fixture(params=["another dbt-core", pytest.param("2.0", marks=pytest.mark.other_dbt)])
def executable(request, tmp_path):
    if request.param == "2.0":
        return str(programs("2.0") / "dbt-with-duckdb")
    (tmp_path / "other-dbt").write_text(WITHOUT_FRESHNESS)
    (tmp_path / "other-dbt").chmod(0o755)
    return str(tmp_path / "other-dbt")


def test_it_asks_the_same_gate_and_reports_what_it_cannot_see(tmp_path, executable):
    project = tiny(tmp_path / "project", FILES, **{"on-run-end": "select 1"})
    load(project, "orders")
    load(project, "old", hours_ago=99)
    project.sql("create table log (entry varchar)")

    built = project.gov("build", DBT_EXECUTABLE=executable)
    project.sql("delete from log")
    checked = project.gov("check", "--format", "json", DBT_EXECUTABLE=executable)

    assert built.returncode == 1, built.stderr
    assert project.tables() == {"log", "vault", "orders", "asking", "a_hidden_reader"}, built.stdout
    assert "4 built, 7 held, 2 failed" in built.stdout
    assert "warn[unseen-statements] models/asking.sql" in built.stdout
    assert "The test unique_orders_email was not run" in built.stdout
    assert "raw.old is 4.1 days old" in built.stdout
    report = json.loads(checked.stdout)
    errors = {item["node"].rpartition(".")[2] for item in report["findings"] if item["severity"] == "error"}
    assert errors == {"thief", "querying_thief", "hooked", "leak", "asking"}
    assert "model.tiny.asking" in report["skipped"][0]["nodes"]
    assert project.sql("from log") == []


def test_a_dbt_core_that_no_longer_goes_through_a_seam_is_noticed_and_the_staged_build_is_used(tmp_path):
    files = {name: FILES[name] for name in ("models/vault.sql", "models/thief.sql")}
    project = tiny(tmp_path, files | {"tests/empty.sql": "select 1 from {{ ref('vault') }} where false"})

    by_hand = gov_dbt(project, "build", RUN_FIRST=WITHOUT_A_SEAM)
    done = project.gov("build", RUN_FIRST=WITHOUT_A_SEAM)

    assert (by_hand.status, "cannot enter" in by_hand.output) == (2, True)
    assert (done.returncode, project.tables()) == (1, {"vault"})
    assert "Building in stages" in done.stderr
    assert "warn[built-in-place]" in done.stdout


def test_offline_such_a_dbt_core_looks_for_no_credentials(tmp_path):
    output = {"type": "bigquery", "method": "oauth", "dataset": "main"}
    files = {name: FILES[name] for name in ("models/vault.sql", "models/thief.sql")}
    files |= {"profiles.yml": {"tiny": {"target": "dev", "outputs": {"dev": output}}}}
    project = tiny(tmp_path, files)

    # Google's library would fail on this file before it looked anywhere else.
    absent = str(tmp_path / "absent.json")
    done = project.gov("check", "--offline", RUN_FIRST=WITHOUT_A_SEAM, GOOGLE_APPLICATION_CREDENTIALS=absent)

    assert (done.returncode, "thief" in done.stdout) == (1, True), done.stderr
