"""Drains a backlog of runs through the alert sensor into a local webhook, and times each tick.

    python -m benchmarks.alert_backlog [--runs 500] [--failures 10] [--models 2000]

Exit status 1 if an alert is missing, repeated or out of order, or if a tick takes more than 30 seconds.
"""

import argparse
import sys
import time
from unittest.mock import patch

import dagster as dg

from gov_assets.model.alert_config import AlertsConfig
from gov_assets.model.config import Config
from gov_assets.model.run import NodeSummary, RunReport, TestResult
from gov_assets.orchestration.alerting import sensor
from gov_assets.orchestration.storage.run_log import record_report
from tests.support.receivers import Webhook

TICK_LIMIT = 30


def make_report(run: int, failures: int, models: int) -> RunReport:
    """Every model is judged and has a test that passes. Each run also has failures of its own."""
    nodes = tuple(f"model.shop.model_{index}" for index in range(models))
    passing = [TestResult(id=f"test.shop.ok_{node}", name=f"ok_{node}", status="pass", nodes=(node,)) for node in nodes]
    failing = [
        TestResult(
            id=f"test.shop.check_{number}",
            name=f"check_{number}",
            status="warn",
            nodes=(nodes[number % models],),
            failures=number + 1,
            stored_failures=f"shop.audit.check_{number}",
        )
        for number in range(run * failures, (run + 1) * failures)
    ]
    return RunReport(
        project="shop",
        target="prod",
        evaluated=dict.fromkeys(("authorization", "contract_drift", "policy_tag_parity"), nodes),
        tests=(*passing, *failing),
        built=nodes,
        nodes={test.nodes[0]: NodeSummary(label=test.nodes[0], owner_emails=("a@example.com",)) for test in failing},
    )


def make_backlog(instance: dg.DagsterInstance, runs: int, failures: int, models: int) -> list[str]:
    numbers = iter(range(runs))

    @dg.op
    def build(context: dg.OpExecutionContext) -> None:
        record_report(context, make_report(next(numbers), failures, models))

    @dg.job
    def backlog() -> None:
        build()

    quiet = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
    return [backlog.execute_in_process(quiet, instance=instance).run_id for _ in range(runs)]


def drain(instance: dg.DagsterInstance, place: str, run_ids: list[str], failures: int) -> bool:
    with Webhook() as hook:
        config = Config(alerts=AlertsConfig(default=(hook.url,)))
        alerts = sensor.governance_alerts_sensor(lambda: config, project="shop", asset_keys=set())
        ticks, cursor, outcome = [], None, None
        while outcome is None or outcome.skip_message != "Nothing was sent.":
            start = time.perf_counter()
            with dg.build_sensor_context(instance, cursor=cursor) as context:
                outcome = alerts.evaluate_tick(context)
            ticks.append(time.perf_counter() - start)
            cursor = outcome.cursor
    heard = [item["test"] for body in hook.received for item in body["findings"]]
    in_order = [body["run_id"] for body in hook.received] == run_ids
    complete = heard == [f"check_{number}" for number in range(len(run_ids) * failures)]
    print(
        f"state in the {place}: {len(hook.received)} messages, {len(heard)} alerts, in order: {in_order and complete}; "
        f"{len(ticks) - 1} ticks, longest {max(ticks):.1f} s, {sum(ticks[:-1]):.1f} s in all; "
        f"idle tick {ticks[-1]:.2f} s" + (f"; cursor {len(cursor) / 1000:.0f} kB" if cursor else "")
    )
    return in_order and complete and max(ticks) <= TICK_LIMIT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--failures", type=int, default=10, help="failing checks in each run")
    parser.add_argument("--models", type=int, default=2000)
    options = parser.parse_args()
    with dg.instance_for_test({"telemetry": {"enabled": False}}) as instance:
        run_ids = make_backlog(instance, options.runs, options.failures, options.models)
        passed = drain(instance, "instance's table", run_ids, options.failures)
        with patch.object(sensor, "has_value_store", return_value=False):
            passed &= drain(instance, "cursor", run_ids, options.failures)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
