"""Shortcuts through parts of Dagster that are not public. They change no result.

The gate declares several checks for each model, and Dagster's cost for a check is high, in places quadratic.
"""

import contextlib
import copy
import functools
import gc
from collections.abc import Iterator
from typing import Any

from dagster import Nothing, Out, OutputMapping
from dagster._core.definitions.output import OutputDefinition, OutputPointer
from dagster._core.definitions.utils import check_valid_name

_OF_OP = OutputDefinition(Nothing, is_required=False)
_OF_GRAPH = OutputDefinition()
_MANY_OBJECTS = 100_000


@contextlib.contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Loading makes millions of objects and frees few, so Python would search them for cycles again and again."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        # `get_freeze_count` is slow, so it is only worth asking after a large load.
        if gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
            # This moves them to the oldest generation without a search.
            gc.freeze()
            gc.unfreeze()
        gc.enable()


def _named(template: OutputDefinition, name: str | None) -> OutputDefinition:
    output = copy.copy(template)
    output._name = check_valid_name(name or template.name)
    return output


class _OptionalNothing(Out):
    def to_definition(self, annotation_type: type, name: str | None, *_: Any, **__: Any) -> OutputDefinition:
        return _named(_OF_OP, name)


# An output that has no value and may be left out.
OPTIONAL = _OptionalNothing(Nothing, is_required=False)


class SameName(OutputMapping):
    """Dagster works these out anew for each subset of the graph."""

    @functools.cached_property
    def maps_from(self) -> OutputPointer:
        return OutputPointer(self.mapped_node_name, self.mapped_node_output_name)

    @functools.cached_property
    def _definition(self) -> OutputDefinition:
        return _named(_OF_GRAPH, self.graph_output_name)

    def get_definition(self, is_dynamic: bool) -> OutputDefinition:
        return self._definition


def speed_up_jobs(repository: Any) -> None:
    """Dagster resolves a repository's jobs when they are first asked for."""
    for name in ("get_job", "get_all_jobs"):
        setattr(repository, name, without_garbage_collection()(getattr(repository, name)))
