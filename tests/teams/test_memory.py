"""Failures by partition, in a Dagster instance."""

import random
from datetime import UTC, datetime, timedelta

import dagster as dg

from gov_assets.model.run import TestResult
from gov_assets.orchestration.running.partitions import RunPartitions, Span, names_of
from gov_assets.orchestration.storage.memory import Failures, StoredSet

TEST = "test.shop.unique"


def days(first, last):
    start, end = (datetime(2018, 1, 1, tzinfo=UTC) + timedelta(days=day) for day in (first - 1, last))
    return RunPartitions((Span(window=(start, end)),))


def record(instance, partitions, status, **options):
    result = TestResult(id=TEST, name="unique", status=status, nodes=("model.shop.orders",))
    Failures(instance, "shop", "prod", partitions).update([result], **options)


def failing(instance, partitions):
    return Failures(instance, "shop", "prod", partitions).recall()


def test_a_day_is_held_exactly_if_its_latest_run_failed():
    instance, chance, failed = dg.DagsterInstance.ephemeral(), random.Random(1), set()
    for _ in range(25):
        first, last = sorted(chance.choices(range(1, 8), k=2))
        status, ran = chance.choice(["pass", "fail"]), set(range(first, last + 1))
        record(instance, days(first, last), status)
        failed = failed | ran if status == "fail" else failed - ran
        assert {day for day in range(1, 8) if failing(instance, days(day, day))} == failed


def test_a_run_without_partitions_sees_every_failure_and_clears_them_only_for_a_model_that_has_none():
    instance = dg.DagsterInstance.ephemeral()
    record(instance, days(1, 31), "fail")
    record(instance, days(2, 2), "pass")
    record(instance, RunPartitions(), "pass")
    assert names_of(failing(instance, RunPartitions())[TEST]) == "2018-01-01, 2018-01-03 to 2018-01-31"

    record(instance, RunPartitions(), "pass", clears_all_of={"model.shop.orders"})
    assert failing(instance, RunPartitions()) == {}


def test_a_key_holds_its_own_partition_and_those_of_another_kind():
    def region(name):
        return RunPartitions((Span(name),), {"eu", "us"}.__contains__)

    instance = dg.DagsterInstance.ephemeral()
    record(instance, region("eu"), "fail")
    record(instance, region("us"), "pass")
    colour = RunPartitions((Span("red"),), {"red"}.__contains__)
    held = [bool(failing(instance, each)) for each in (region("eu"), region("us"), colour, days(1, 1))]
    assert held == [True, False, True, True]


def test_any_text_can_be_stored():
    stored, texts = StoredSet(dg.DagsterInstance.ephemeral(), "texts", str), {"a -> ... -> b", "é\n\t....", "\\.."}
    stored.change(add=texts)
    assert set(stored.read()) == texts
    stored.change(remove=texts)
    assert stored.read() == []
