"""The History view's data. A waiver comes up in every run, so each event is listed once, with its runs."""

from collections.abc import Iterator, Sequence, Set

from msgspec import Struct

from gov_assets.model.wording import label_of
from gov_assets.record.history import Kind, PastEvent, Unreadable
from gov_assets.record.past import Past, RunSummary


class TimelineEntry(Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: Kind
    # Places in `Timeline.names`.
    nodes: tuple[int, ...]
    column: str | None = None
    code: str | None = None
    related: str | None = None
    message: str
    reason: str | None = None
    expires: str | None = None
    # The first and last place in `Timeline.runs` of each series of runs that had the event.
    runs: tuple[tuple[int, int], ...]


class Timeline(Struct, frozen=True):
    # Oldest first.
    runs: tuple[RunSummary, ...]
    # The id and the name of each node, which the project may no longer have.
    names: tuple[tuple[str, str], ...]
    entries: tuple[TimelineEntry, ...]
    unreadable: tuple[Unreadable, ...]


def timeline_of(past: Past, only: Set[str] | None) -> Timeline:
    """`only` are the nodes of a partial audit."""
    numbers: dict[str, int] = {}

    def entry(event: PastEvent, node_ids: Sequence[str], runs: Sequence[int]) -> Iterator[TimelineEntry]:
        shown = [key for key in node_ids if only is None or key in only]
        if shown or not node_ids:
            yield TimelineEntry(
                kind=event.kind,
                nodes=tuple(numbers.setdefault(key, len(numbers)) for key in shown),
                column=event.column,
                code=event.code,
                related=event.related,
                message=event.message,
                reason=event.reason,
                expires=event.expires,
                runs=_series(runs),
            )

    entries = [item for (event, held), runs in past.holds.items() for item in entry(event, held, runs)]
    for event, runs in past.events.items():
        entries += entry(event, [event.node] if event.node else [], runs)
    names = tuple((key, label_of(key)) for key in numbers)
    return Timeline(tuple(past.runs), names, tuple(entries), tuple(past.unreadable))


def _series(places: Sequence[int]) -> tuple[tuple[int, int], ...]:
    """1, 2, 3, 7 is (1, 3), (7, 7)."""
    known = set(places)
    firsts, lasts = (n for n in places if n - 1 not in known), (n for n in places if n + 1 not in known)
    return tuple(zip(firsts, lasts, strict=True))
