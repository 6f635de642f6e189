"""The dbt tests that are failing or have never finished, kept between runs in the Dagster instance."""

from collections.abc import Iterable, Set

from dagster import DagsterInstance

from gov_assets.model.run import TestResult


class FailedTests:
    """Kept as dynamic partition keys: a set that every kind of instance offers, and that two runs can edit at once."""

    def __init__(self, instance: DagsterInstance, project: str, target: str) -> None:
        self._instance = instance
        self._name = f"gov_assets_failed_tests_v1_{project}_{target}"

    def recall(self) -> frozenset[str]:
        return frozenset(self._instance.get_dynamic_partitions(self._name))

    def update(self, results: Iterable[TestResult]) -> None:
        before = self.recall()
        # A failed unit test keeps its model from being rebuilt, so it leaves no bad data behind.
        ran = [test for test in results if not test.id.startswith("unit_test.")]
        # A run that was told to pass a failure speaks for itself alone.
        failing = {test.id for test in ran if test.status in ("fail", "error") or test.allowed_because}
        self.remember(failing - before)
        self.forget(before & {test.id for test in ran} - failing)

    def remember(self, test_ids: Set[str]) -> None:
        if test_ids:
            self._instance.add_dynamic_partitions(self._name, sorted(test_ids))

    def forget(self, test_ids: Set[str]) -> None:
        for test_id in test_ids:
            self._instance.delete_dynamic_partition(self._name, test_id)
