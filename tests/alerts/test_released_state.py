"""stored_v1.json is what the first release left in a Dagster instance after one run."""

import json
from pathlib import Path

import dagster as dg

from gov_assets.alerts.memory import STATE_VERSION, AlertState
from gov_assets.alerts.packing import unpack
from gov_assets.orchestration.alerting.store import InstanceStore
from gov_assets.orchestration.running import private
from gov_assets.orchestration.storage.memory import Failures
from gov_assets.orchestration.storage.run_log import read_reports
from tests.support.projects import QUIET

STORED = json.loads(Path(__file__).with_name("stored_v1.json").read_text())


def test_the_run_report_the_alert_state_and_the_failed_tests_open_whole():
    @dg.op
    def as_released(context):
        metadata = {key: dg.MetadataValue.json(value) for key, value in STORED["event_metadata"].items()}
        private.store_event(context, "Recorded the governance report.", metadata)

    instance = dg.DagsterInstance.ephemeral()
    run = dg.job(name="old")(lambda: as_released() and None).execute_in_process(QUIET, instance)
    instance.daemon_cursor_storage.set_cursor_values(STORED["instance_values"])
    for name, keys in STORED["dynamic_partitions"].items():
        instance.add_dynamic_partitions(name, keys)

    (report,) = read_reports(instance, run.run_id)
    assert [(item.code, item.related) for item in report.findings] == [("unauthorized-reference", "model.shop.orders")]
    assert report.held == {"model.shop.revenue": "model.shop.revenue"}
    assert Failures(instance, "shop", "prod").recall() == {report.tests[0].id: []}
    state = unpack(InstanceStore(instance, "shop").read(), AlertState, STATE_VERSION)
    assert sorted(fault.alert.code for fault in state.faults.values()) == ["test-result", "unauthorized-reference"]
    assert all(fault.told for fault in state.faults.values())
