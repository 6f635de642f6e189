"""What one run leaves for the next in the Dagster instance: failed tests, and partitions that were not published."""

from collections.abc import Iterable, Sequence, Set
from hashlib import sha256
from typing import Generic, TypeVar

import msgspec
from dagster import DagsterInstance

from gov_assets.model.run import TestResult
from gov_assets.orchestration.running.partitions import RunPartitions, Span

Entry = TypeVar("Entry")

_NO_PARTITIONS = RunPartitions()


class StoredSet(Generic[Entry]):
    """Kept as dynamic partition keys: a set that every kind of instance offers, and that two runs can edit at once."""

    def __init__(self, instance: DagsterInstance, name: str, kind: type[Entry]) -> None:
        self._instance = instance
        self._name = f"gov_assets_{name}"
        self._kind = kind

    def read(self) -> list[Entry]:
        keys = self._instance.get_dynamic_partitions(self._name)
        return [msgspec.json.decode(key.partition(" ")[2], type=self._kind) for key in keys]

    def change(self, add: Iterable[Entry] = (), remove: Iterable[Entry] = ()) -> None:
        """It adds first, so that a kill in between forgets nothing."""
        added = set(map(self._key, add))
        if added:
            self._instance.add_dynamic_partitions(self._name, sorted(added))
        for key in set(map(self._key, remove)) - added:
            self._instance.delete_dynamic_partition(self._name, key)

    @staticmethod
    def _key(entry: Entry) -> str:
        # Dagster refuses three dots in a key, and MySQL tells keys apart by their start.
        text = msgspec.json.encode(entry).decode().replace("..", ".\\u002e")
        return f"{sha256(text.encode()).hexdigest()[:12]} {text}"


class Failures:
    """The dbt tests that are failing or have never finished. With partitions, also the models that were not published.

    A failure in a partition is only seen by runs that read that partition, and only cleared by a run of it.
    """

    def __init__(
        self, instance: DagsterInstance, project: str, target: str, partitions: RunPartitions = _NO_PARTITIONS
    ) -> None:
        self._instance = instance
        self._partitions = partitions
        self._name = f"gov_assets_failed_tests_v1_{project}_{target}"
        self._by_partition = StoredSet(instance, f"failed_partitions_v1_{project}_{target}", tuple[str, Span])

    def recall(self) -> dict[str, list[Span]]:
        """By the id of the test or model. A test that failed outside any partition has no span."""
        found: dict[str, list[Span]] = {}
        for node_id, span in self._by_partition.read():
            if self._partitions.reads(span):
                found.setdefault(node_id, []).append(span)
        return {test_id: [] for test_id in self._instance.get_dynamic_partitions(self._name)} | found

    def add_those_of(self, other: "Failures") -> None:
        self.remember(other._instance.get_dynamic_partitions(other._name), "")
        self._by_partition.change(add=other._by_partition.read())

    def in_any_partition(self) -> set[str]:
        return {node_id for node_id, _ in self._by_partition.read()}

    def update(self, results: Iterable[TestResult], clears_all_of: Set[str] = frozenset()) -> None:
        """A test that passes on one of the models in `clears_all_of` has passed for every partition."""
        # A failed unit test keeps its model from being rebuilt, so it leaves no bad data behind.
        ran = [test for test in results if not test.id.startswith("unit_test.")]
        passed: dict[str, bool] = {}
        for test in ran:
            # A run that was told to pass a failure speaks for itself alone.
            if test.status in ("fail", "error") or test.allowed_because:
                self.remember([test.id], test.nodes[0] if test.nodes else "")
            else:
                passed[test.id] = not clears_all_of.isdisjoint(test.nodes[:1])
        self.forget(passed.keys(), {test_id for test_id, is_whole in passed.items() if is_whole})

    def remember(self, test_ids: Sequence[str], model_id: str) -> None:
        if spans := self._partitions.of_node(model_id):
            self._by_partition.change(add=[(test_id, span) for test_id in test_ids for span in spans])
        elif test_ids:
            self._instance.add_dynamic_partitions(self._name, sorted(test_ids))

    def remember_unpublished(self, model_ids: Iterable[str]) -> None:
        self._by_partition.change(add=[(key, span) for key in model_ids for span in self._partitions.of_node(key)])

    def forget(self, node_ids: Set[str], everywhere: Set[str] = frozenset()) -> None:
        """For the partitions of this run, and for all partitions of the nodes in `everywhere`."""
        if not node_ids:
            return
        for test_id in node_ids & set(self._instance.get_dynamic_partitions(self._name)):
            self._instance.delete_dynamic_partition(self._name, test_id)
        old = [entry for entry in self._by_partition.read() if entry[0] in node_ids]
        left = {(key, rest) for key, span in old if key not in everywhere for rest in self._partitions.rest_of(span)}
        self._by_partition.change(add=left - set(old), remove=set(old) - left)
