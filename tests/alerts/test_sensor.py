"""The sensor and `deliver_run` on a real instance. The ops stand in for the build, and only record reports."""

import time
from concurrent.futures import ThreadPoolExecutor

import dagster as dg
import pytest

from gov_assets.alerts.memory import AlertState
from gov_assets.alerts.packing import pack
from gov_assets.model.config import Config
from gov_assets.model.errors import GovError
from gov_assets.orchestration.alerting import runs as alert_runs
from gov_assets.orchestration.alerting import sensor
from gov_assets.orchestration.alerting.delivery import deliver_run
from gov_assets.orchestration.alerting.store import InstanceStore
from gov_assets.orchestration.storage.private import get_value, set_value
from gov_assets.orchestration.storage.run_log import GOVERNED_TAG, read_reports, record_report
from tests.alerts.reports import report, result, settings

pytestmark = pytest.mark.slow

WARN, PASS = report(result()), report(result("pass"))
KEY = "gov_assets/alerts/shop"


def build(*reports, name="orders", error=None, project="shop", deps=()):
    @dg.asset(name=name, op_tags={GOVERNED_TAG: project} if project else {}, deps=deps)
    def asset(context: dg.AssetExecutionContext):
        for each in reports:
            record_report(context.op_execution_context, each)
        if error:
            raise error

    return asset


class Deployment:
    def __init__(self, instance, hook):
        self.instance, self.hook = instance, hook
        self.config = Config(alerts=settings(default=hook.url))
        self.cursor = None
        self.ahead = 0

    def run(self, *assets):
        return dg.materialize(assets, instance=self.instance, raise_on_error=False).run_id

    def tick(self, name="governance_alerts"):
        """Like the daemon, it keeps no cursor from a tick that raises."""
        definition = sensor.governance_alerts_sensor(
            self.load_config,
            project="shop",
            asset_keys={dg.AssetKey("orders")},
            name=name,
            clock=lambda: time.time() + self.ahead,
        )
        with dg.build_sensor_context(self.instance, cursor=self.cursor) as context:
            outcome = definition.evaluate_tick(context)
        self.cursor = outcome.cursor
        return outcome.skip_message

    def load_config(self):
        if isinstance(self.config, GovError):
            raise self.config
        return self.config

    def heard(self):
        return [
            [f"{each['change']} {each['severity']} {each['code']}" for each in body["findings"] + body["resolved"]]
            for body in self.hook.received
        ]


@pytest.fixture
def shop(tmp_path, hook):
    with dg.instance_for_test({"telemetry": {"enabled": False}}, temp_dir=str(tmp_path)) as instance:
        yield Deployment(instance, hook)


@pytest.fixture(params=["table", "cursor"])
def anywhere(shop, request, monkeypatch):
    """With the state in the instance's table, and in the cursor as on Dagster+."""
    if request.param == "cursor":
        monkeypatch.setattr(sensor, "has_value_store", lambda instance: False)
    return shop


def test_runs_of_every_ending_arrive_once_and_in_order(anywhere, monkeypatch):
    monkeypatch.setattr(alert_runs, "_PAGE", 1)
    first = anywhere.run(build(WARN))
    anywhere.run(build(report(result("fail")), error=dg.Failure()))
    anywhere.run(build(PASS))
    assert read_reports(anywhere.instance, first) == [WARN]
    assert anywhere.tick() == "Messages sent: 3."
    for anywhere.ahead in (0, 100, 200):
        assert anywhere.tick() == "Nothing was sent."
    assert anywhere.heard() == [
        ["new warn test-result"],
        ["escalated error test-result"],
        ["resolved error test-result"],
    ]


def test_a_dead_receiver_fails_ticks_until_it_has_its_message(anywhere, other_hook):
    anywhere.config = Config(alerts=settings(default=[anywhere.hook.url, other_hook.url]))
    anywhere.hook.status = 500
    anywhere.run(build(WARN))
    with pytest.raises(GovError, match=r"alerts.default\[0\].*HTTP status 500"):
        assert "HTTP status 500" in anywhere.tick()
        anywhere.tick()
    anywhere.hook.status, anywhere.ahead = 200, 61
    assert anywhere.tick() == "Messages sent: 1."
    assert len(anywhere.hook.received) == len(other_hook.received) == 1


def test_a_run_that_dies_is_an_error_until_one_reports(shop):
    shop.run(build(error=MemoryError("row 'ada@example.com'")))
    shop.run(build(PASS))
    shop.tick()
    assert shop.heard() == [["new error unfinished-run"], ["resolved error unfinished-run"]]
    assert "ada@" not in str(shop.hook.received)


def test_a_run_that_never_started_is_known_by_its_plan(shop):
    job = dg.Definitions(assets=[build()]).resolve_implicit_global_asset_job_def()
    shop.instance.report_run_failed(shop.instance.create_run_for_job(job))
    shop.tick()
    assert shop.heard() == [["new error unfinished-run"]]


def test_a_cancelled_run_delivers_what_it_had_found(shop):
    @dg.asset(op_tags={GOVERNED_TAG: "shop"})
    def orders(context: dg.AssetExecutionContext):
        try:
            context.instance.report_run_canceling(context.run)
            raise dg.DagsterExecutionInterruptedError
        finally:
            record_report(context.op_execution_context, report(result(), complete=False))

    assert shop.instance.get_run_by_id(shop.run(orders)).status == dg.DagsterRunStatus.CANCELED
    shop.tick()
    assert shop.heard() == [["new warn test-result", "new warn unfinished-run"]]


def test_a_second_build_counts_as_dead_only_if_it_began(shop):
    shop.run(build(PASS, error=dg.Failure()), build(name="later", deps=["orders"]))
    assert shop.tick() == "Nothing was sent."
    shop.run(build(PASS), build(name="later", deps=["orders"], error=OSError()))
    shop.tick()
    assert shop.heard() == [["new error unfinished-run"]]


def test_other_runs_and_other_projects_are_left_alone(shop):
    shop.run(build(name="python", project=None, error=OSError()))
    shop.run(build(report(result(), project="bank"), name="loans", project="bank", error=OSError()))
    shop.run(build(PASS), build(name="python", project=None, error=OSError(), deps=["orders"]))
    shop.instance.delete_run(shop.run(build(WARN)))
    assert shop.tick() == "Nothing was sent."


def test_a_new_sensor_does_not_replay_history(shop):
    shop.run(build(WARN))
    shop.ahead = 25 * 3600
    assert shop.tick() == "Nothing was sent."


def test_a_broken_governance_yml_delays_alerts_and_loses_none(shop):
    good, shop.config = shop.config, GovError("governance.yml:3: unknown key")
    shop.run(build(WARN))
    with pytest.raises(GovError, match="unknown key"):
        shop.tick()
    shop.config, shop.ahead = good, 3 * 86400
    assert shop.tick() == "Messages sent: 1."


def test_without_a_receiver_alerts_go_to_the_tick_log(shop, capfd):
    shop.config = Config()
    shop.run(build(WARN))
    shop.tick()
    assert "The test positive found 7 failing rows." in "".join(capfd.readouterr())


@pytest.mark.parametrize(("stored", "cause"), [("{é", "damaged"), (pack(AlertState(version=2)), "format version 2")])
def test_state_that_cannot_be_read_is_set_aside_and_reported(shop, stored, cause):
    set_value(shop.instance, KEY, stored)
    shop.run(build(WARN))
    with pytest.raises(GovError, match=cause):
        shop.tick()
    assert get_value(shop.instance, f"{KEY}/unreadable") == stored
    assert shop.heard() == [["new error alerting-problem"], ["new warn test-result"]]
    assert shop.tick() == "Nothing was sent."


def test_a_report_from_a_later_release_is_reported_and_passed(shop):
    shop.run(build(report(version=2)))
    shop.run(build(WARN))
    shop.tick()
    assert shop.heard() == [["new error alerting-problem"], ["new warn test-result"]]


def test_the_command_line_and_sensors_share_one_memory(shop):
    shop.config = Config(alerts=settings(default=shop.hook.url, repeat_after="0s"))
    assert deliver_run(shop.instance, shop.run(build(WARN)), shop.config, "shop") == []
    assert shop.tick() == shop.tick("another") == "Nothing was sent."
    run_id = shop.run(build(PASS))
    with ThreadPoolExecutor() as pool:
        command = pool.submit(deliver_run, shop.instance, run_id, shop.config, "shop")
        shop.tick()
    assert command.result() == []
    assert shop.heard() == [["new warn test-result"], ["resolved warn test-result"]]


def test_the_next_command_delivers_what_a_dead_receiver_missed(shop):
    shop.hook.status = 500
    (problem,) = deliver_run(shop.instance, shop.run(build(WARN)), shop.config, "shop")
    assert "HTTP status 500" in problem
    shop.hook.status = 200
    assert deliver_run(shop.instance, shop.run(build(WARN)), shop.config, "shop") == []
    assert shop.heard() == [["new warn test-result"]]


def test_the_sensor_waits_while_another_process_delivers(shop):
    shop.run(build(WARN))
    with InstanceStore(shop.instance, "shop").leased(wait=False):
        assert shop.tick().startswith("Waiting")
    assert shop.tick() == "Messages sent: 1."


def test_the_lease_of_a_killed_process_runs_out(shop):
    shop.run(build(WARN))
    set_value(shop.instance, f"{KEY}/lease", f"killed {int(time.time()) - 1}")
    assert shop.tick() == "Messages sent: 1."
