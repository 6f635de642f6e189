"""The dbt tests that are failing, kept between runs in the Dagster instance."""

from collections.abc import Iterable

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
        ran = {test.id: test.status for test in results if not test.id.startswith("unit_test.")}
        failing = {test_id for test_id, status in ran.items() if status in ("fail", "error")}
        if failing - before:
            self._instance.add_dynamic_partitions(self._name, sorted(failing - before))
        for test_id in before & ran.keys() - failing:
            self._instance.delete_dynamic_partition(self._name, test_id)
