"""Which tag or mark covers which."""

from collections.abc import Hashable, Iterable

from gov_assets.model.config import PolicyTagsConfig
from gov_assets.model.tags import LIVE_PROTECTION, mark_key, tag_key

# Policy tags, and marks from `meta`.
Tags = tuple[str, ...]


def identity(tag: str) -> Hashable:
    return tag_key(tag) or tag


class Ranking:
    """`precedence`, applied to tags however their project is spelled."""

    def __init__(self, config: PolicyTagsConfig) -> None:
        ranked = [identity(config.names.get(name, name)) for name in config.precedence]
        self._ranks = {tag: rank for rank, tag in reversed(list(enumerate(ranked)))}
        self._unranked = len(ranked)

    def ordered(self, tags: Iterable[str]) -> Tags:
        """Each tag once, the strongest first."""
        distinct = {identity(tag): tag for tag in sorted(tags, reverse=True)}
        return tuple(sorted(distinct.values(), key=lambda t: (self._rank(t), mark_key(t), t == LIVE_PROTECTION, t)))

    def satisfies(self, declared: str | None, inherited: Tags) -> bool:
        """Whether it is the strongest inherited tag or ranks above it. If none is ranked, any of them will do."""
        if declared is None or not inherited:
            return not inherited
        if inherited == (LIVE_PROTECTION,):
            return True
        strongest = min(map(self._rank, inherited))
        if strongest < self._unranked:
            return self._rank(declared) <= strongest
        return identity(declared) in map(identity, inherited)

    def unmet(self, declared: Tags, inherited: Tags) -> Tags:
        """What a column inherits and does not cover. A policy tag covers no mark, and a mark only those of its key."""
        own = {mark_key(tag): tag for tag in reversed(declared)}
        groups = by_key(inherited).items()
        return tuple(tag for key, tags in groups if not self.satisfies(own.get(key), tags) for tag in tags)

    def is_ranked(self, tag: str) -> bool:
        return identity(tag) in self._ranks

    def _rank(self, tag: str) -> int:
        return self._ranks.get(identity(tag), self._unranked)


def by_key(tags: Tags) -> dict[str, Tags]:
    """The policy tags under an empty key, and the marks under theirs."""
    groups: dict[str, Tags] = {}
    for tag in tags:
        groups[mark_key(tag)] = (*groups.get(mark_key(tag), ()), tag)
    return groups
