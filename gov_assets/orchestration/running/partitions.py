"""The partitions of a run, in a form that can be stored and compared with those of other assets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from functools import partial

from dagster import OpExecutionContext, TimeWindowPartitionsDefinition
from msgspec import Struct

from gov_assets.model.wording import few
from gov_assets.orchestration.defining.specs import Specs
from gov_assets.orchestration.running import private


class Span(Struct, frozen=True, array_like=True):
    """A time window, which may be many partitions long, or the key of any other kind of partition."""

    key: str = ""
    window: tuple[datetime, datetime] | None = None

    def __str__(self) -> str:
        if self.window is None:
            return self.key
        start, end = self.window
        if start.time() != time() or end.time() != time():
            return f"{start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M}"
        first, last = start.date(), end.date() - timedelta(days=1)
        return str(first) if first == last else f"{first} to {last}"

    def without(self, other: "Span") -> list["Span"]:
        if not (self.window and other.window):
            return [] if self == other else [self]
        (start, end), (other_start, other_end) = self.window, other.window
        pieces = (start, min(end, other_start)), (max(start, other_end), end)
        return [Span(window=piece) for piece in pieces if piece[0] < piece[1]]


def names_of(spans: Iterable[Span]) -> str:
    return few(sorted(set(map(str, spans))), 5)


def names_by_node(failed: Mapping[str, Sequence[Span]]) -> dict[str, str]:
    """The partitions of each test or model, as a message lists them. One without partitions is left out."""
    return {node_id: names_of(spans) for node_id, spans in failed.items() if spans}


@dataclass(frozen=True)
class RunPartitions:
    """Without spans, the run has no partition."""

    spans: tuple[Span, ...] = ()
    # Whether a key is one of the partitions that the run's assets have.
    is_own_key: Callable[[str], bool] | None = None
    # The selected models that have no partitions, and so are built whole.
    whole: frozenset[str] = frozenset()

    @classmethod
    def of(cls, context: OpExecutionContext, selected: Specs) -> "RunPartitions":
        whole = frozenset(selected.node_by_asset[spec.key] for spec in selected.assets if not spec.partitions_def)
        if not private.has_partitions(context):
            return cls(whole=whole)
        of_assets = (spec.partitions_def for spec in selected.assets if spec.partitions_def)
        definition = next(of_assets, None) or private.run_partitions_def(context)
        if not isinstance(definition, TimeWindowPartitionsDefinition):
            is_own = partial(private.has_partition, context.instance, definition) if definition else None
            return cls(tuple(Span(str(key)) for key in context.partition_keys), is_own, whole)
        keys = context.partition_key_range
        first, last = map(definition.time_window_for_partition_key, (keys.start, keys.end))
        return cls((Span(window=(first.start, last.end)),), None, whole)

    @property
    def window(self) -> tuple[datetime, datetime] | None:
        return self.spans[0].window if self.spans else None

    def of_node(self, node_id: str) -> tuple[Span, ...]:
        return () if node_id in self.whole else self.spans

    def reads(self, span: Span) -> bool:
        """Whether this run may read that partition of a model above. If it cannot be told, it may."""
        if not self.spans or self.whole or self.rest_of(span) != [span]:
            return True
        if span.window or self.window:
            return not (span.window and self.window)
        return not (self.is_own_key and self.is_own_key(span.key))

    def rest_of(self, span: Span) -> list[Span]:
        """What this run leaves of it."""
        if span.window and self.window:
            return span.without(self.spans[0])
        return [] if span in self.spans else [span]
