"""The layers that a project follows: which folders are alike, and which of them commonly read which."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Set
from typing import NamedTuple

from gov_assets.checks.authorization.places import Keys
from gov_assets.model.project import reachable

Edge = tuple[str, str]
# The reading layer, and the one that is read.
Pair = tuple[Keys, Keys]

_MANY = 5
# dbt's conventions make these a layer, however little else shows it.
_LAYER_NAMES = frozenset({"staging", "stage", "stg", "base", "intermediate", "int", "final", "marts"})


class Habit(NamedTuple):
    """How much one layer reads another."""

    readers: int
    # The number of nodes in the reading layer.
    size: int
    # It is the next step inside one domain, as where a single model gathers much of the folder beside it.
    is_next_step: bool

    @property
    def is_common(self) -> bool:
        """The fewer they are, the larger their share has to be: 2%, 10%, or a third for a single one."""
        one_in = 50 if self.readers >= _MANY else 10 if self.readers > 1 else 3
        return self.is_next_step or self.readers * one_in >= self.size

    @property
    def is_strong(self) -> bool:
        return self.readers >= _MANY and self.readers * 10 >= self.size


class Layering:
    def __init__(self, homes: Mapping[str, Keys], edges: Iterable[Edge], ranks: Mapping[str, int]) -> None:
        """`homes` has each node's folder, `edges` each reader with what it reads, and `ranks` each node's depth."""
        self._homes = homes
        self._edges = list(edges)
        self._ranks = ranks

    def layered_folders(self) -> set[Keys]:
        """The folders that hold layers, and are not just one: much of what they read is one way between subfolders."""
        between, outward = Counter[Pair](), Counter[Keys]()
        for reader, read in ((self._homes[a], self._homes[b]) for a, b in self._edges):
            shared = sum(reader[: end + 1] == read[: end + 1] for end in range(min(len(reader), len(read))))
            outward.update(folder for folder in _down_to(reader) if len(folder) > shared)
            if shared >= 2 and reader != read:
                between[reader[: shared + 1], read[: shared + 1]] += 1
        order, within = Counter[Keys](), Counter[Keys]()
        for (reader, read), number in between.items():
            folder, one_way = max(reader, read, key=len)[:-1], max(number - 2 * between[read, reader], 0)
            order[folder] += one_way
            within.update(dict.fromkeys(_down_to(folder), one_way))
        sizes = Counter(folder for home in self._homes.values() for folder in _down_to(home))
        found = {folder for folder, edges in within.items() if edges * 4 >= max(sizes[folder], 2 * outward[folder])}
        found |= {home[:-1] for home in sizes if home[-1].lower() in _LAYER_NAMES and order[home[:-1]]}
        return {folder for folder in found if found.issuperset(_down_to(folder)[1:])}

    def layers(self, split: Set[Keys]) -> dict[str, Keys]:
        """A folder that is split is one layer for its own files, and each subfolder is another."""

        def layer(home: Keys) -> Keys:
            return next((home[:end] for end in range(2, len(home)) if home[:end] not in split), home)

        return {node_id: layer(home) for node_id, home in self._homes.items()}

    def common_pairs(self, layers: Mapping[str, Keys]) -> set[Pair]:
        """The strongest habits settle the order. A weak one that would close a circle goes against the layers."""
        members: dict[Keys, list[int]] = defaultdict(list)
        for node_id, layer in layers.items():
            members[layer].append(self._ranks.get(node_id, 0))
        depth = {layer: sum(ranks) / len(ranks) for layer, ranks in members.items()}
        numbers = Counter((layers[reader], read) for reader, read in {(a, layers[b]) for a, b in self._edges})
        covered = Counter((reader, layers[read]) for reader, read in {(layers[a], b) for a, b in self._edges})

        def habit_of(reader: Keys, read: Keys) -> Habit:
            is_beside = len(read) > 3 and reader[:-1] == read[:-1]
            is_next_step = is_beside and covered[reader, read] * 5 >= len(members[read]) and covered[reader, read] > 1
            return Habit(numbers[reader, read], len(members[reader]), is_next_step)

        habits = {pair: habit_of(*pair) for pair in numbers if pair[0] != pair[1]}
        reads: dict[Keys, list[Keys]] = defaultdict(list)
        common = set()
        for reader, read in sorted(habits, key=lambda p: (-habits[p].readers, depth[p[0]] < depth[p[1]], p)):
            habit = habits[reader, read]
            goes_against = reader in reachable([read], reads.__getitem__)
            if habit.is_strong if goes_against else habit.is_common:
                common.add((reader, read))
                reads[reader] += [] if goes_against else [read]
        return common


def _down_to(folder: Keys) -> list[Keys]:
    return [folder[:end] for end in range(2, len(folder) + 1)]
