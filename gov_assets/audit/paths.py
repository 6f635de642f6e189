"""The part of the column flow that the page can draw. Fields are numbered, since there can be very many."""

from collections.abc import Iterable

from msgspec import Struct

from gov_assets.explain.flow import FlowField
from gov_assets.explain.tagged import Tagged


class Paths(Struct, frozen=True):
    # Node and column.
    fields: tuple[tuple[str, str], ...]
    # From, into, and whether it is a plain copy.
    steps: tuple[tuple[int, int, bool], ...]
    # As `Gap`: node, reason, into, fields and reads. A field that is not on the page is -1.
    gaps: tuple[tuple[str, str, int | None, tuple[int, ...], tuple[str, ...]], ...]


def paths_through(tags: Tagged, listed: Iterable[FlowField]) -> Paths:
    columns, start = tags.columns, [part for field in set(listed) for part in tags.parts(field)]
    numbers = {field: number for number, field in enumerate(sorted(columns.above(start) | columns.below(start)))}
    return Paths(
        tuple((field.node, field.column) for field in numbers),
        tuple(
            (numbers[source], number, columns.step(source, into).copied)
            for into, number in numbers.items()
            for source in columns.inputs(into)
            if source in numbers
        ),
        tuple(
            (
                gap.node,
                gap.reason,
                None if gap.into is None else numbers.get(gap.into, -1),
                tuple(sorted(numbers[field] for field in gap.fields if field in numbers)),
                gap.reads,
            )
            for gap in columns.gaps
        ),
    )
