"""The copy of the ledger that one run leaves in the instance for the next."""

from datetime import timedelta

import dagster as dg
import pytest

from gov_assets.model.run import RunReport
from gov_assets.orchestration.storage import ledger as ledger_store
from gov_assets.orchestration.storage import private
from gov_assets.orchestration.storage.run_log import record_report

pytestmark = pytest.mark.slow


def store(instance, name):
    @dg.op
    def build(context: dg.OpExecutionContext):
        record_report(context, RunReport(project="shop", target="dev", built=(name,)))

    return dg.GraphDefinition("nightly", node_defs=[build]).execute_in_process(instance=instance).run_id


def test_a_run_reads_only_what_the_copy_lacks_and_starts_again_if_that_is_damaged(monkeypatch):
    def builds():
        ledger = ledger_store.ledger_so_far(instance, "shop", "dev", running)
        return {name: len(versions) for name, versions in ledger.versions.items()}

    with dg.instance_for_test() as instance:
        first, running = store(instance, "a"), store(instance, "b")
        assert builds() == builds() == {"a": 1, "b": 1}

        monkeypatch.setattr(ledger_store, "_SETTLED_AFTER", timedelta(seconds=-5))
        assert builds() == {"a": 1, "b": 1}
        instance.delete_run(first)
        assert builds() == {"a": 1, "b": 1}

        private.set_value(instance, "gov_assets/ledger/shop/dev", "damaged")
        assert builds() == {"b": 1}
