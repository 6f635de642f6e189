"""Random histories that run for real, on DuckDB. After each step, the state is compared with the live rows."""

import random
import subprocess
from datetime import UTC, datetime

import dagster as dg
import duckdb
import pytest

from gov_assets.model.graph import Graph
from gov_assets.orchestration.storage.history import past_runs
from gov_assets.record.state import Present, status_of
from gov_assets.workspace.workspace import Workspace
from tests.support.projects import BIN, tiny, wait_for
from tests.support.shops import models, with_tests

pytestmark = pytest.mark.slow

# Each row has the number of the step that has loaded it.
FILES = models(
    orders="{{ config(meta={'keep_versions': 3}) }} select id, step from raw.ids",
    child="select id, step from {{ ref('orders') }}",
    last="select count(*) as n from {{ ref('child') }}, range({{ var('rows', 1) }}) r where hash(r.range) > 0",
) | {"models/tests.yml": with_tests("orders")}
PLAIN = {"authorization": {"default": "allow"}, "severity": {"undeclared-table": "off"}}
WAIVER = {"code": "failed-test", "node": "orders", "reason": "Few.", "expires": "2999-01-01", "max_rows": 5}
# By step: whether it loads a bad row, and its command.
STEPS = {
    "good": (False, ["build"]),
    "hold": (True, ["build"]),
    "override": (True, ["build", "--allow-failed", "not_null_orders_id=Known."]),
    "waiver": (True, ["build"]),
    "partial": (False, ["build", "--select", "orders"]),
    "rollback": (False, ["rollback", "orders", "--reason", "Why not."]),
    "kill": (False, ["build", "--vars", "{rows: 1000000000000}"]),
}


def kill_once_child_is_built(shop, instance, arguments):
    def builds():
        return len(instance.fetch_materializations(dg.AssetKey("child"), limit=99).records)

    before = builds()
    with subprocess.Popen([BIN / "gov", *arguments], cwd=shop.root, stderr=subprocess.DEVNULL) as run:
        try:
            wait_for(lambda: builds() > before)
        finally:
            run.kill()

    def is_free():
        try:
            return shop.sql("select 1")
        except duckdb.IOException:
            return False

    wait_for(is_free)


@pytest.mark.parametrize("seed", [1, 2])
def test_the_state_agrees_with_the_live_rows(tmp_path, monkeypatch, seed):
    (home := tmp_path / "home").mkdir()
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    monkeypatch.setenv("DAGSTER_HOME", str(home))
    shop, chance = tiny(tmp_path / "shop", FILES), random.Random(seed)
    shop.sql("create schema raw")
    workspace, starts = Workspace(project_dir=shop.root), []
    graph, history = Graph(workspace.parse()), ["good", *chance.sample(sorted(STEPS.keys() - {"good"}), 6)]

    with dg.DagsterInstance.from_config(str(home)) as instance:
        for number, step in enumerate(history):
            is_bad, arguments = STEPS[step]
            shop.write({"governance.yml": PLAIN | {"waivers": [WAIVER] * (step == "waiver")}})
            shop.sql(f"create or replace table raw.ids as select {'null::int' if is_bad else 1} id, {number} step")
            starts.append(datetime.now(UTC).replace(microsecond=0))
            if step == "kill":
                kill_once_child_is_built(shop, instance, arguments)
            else:
                shop.gov(*arguments)
            tables = status_of(past_runs(workspace, "tiny", "dev", instance).ledger, graph, now=Present()).tables
            for name in ("orders", "child"):
                seen, ((key, loaded_in),) = tables[f"model.tiny.{name}"], shop.sql(f"from {name}")
                where = history[: number + 1], name
                assert (seen.state == "failing") == (name == "orders" and key is None), where
                assert starts[loaded_in] <= seen.built_at, where
                assert all(seen.built_at <= start for start in starts[loaded_in + 1 :]), where
                if step == "hold" and seen.state != "failing":
                    assert seen.state in ("held", "rolled-back"), where
                elif loaded_in == number and key is not None:
                    assert seen.state == "current", where
