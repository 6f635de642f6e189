"""For the start-up checks of the private names that we use in dbt and Dagster."""

import inspect
from typing import Any


def has_attribute(owner: Any, name: str) -> bool:
    """Whether a module or class has this name. A declared field counts, and so does one that `__init__` sets."""
    for base in getattr(owner, "__mro__", ()):
        initializer = getattr(inspect.unwrap(base.__init__), "__code__", None)
        if name in inspect.get_annotations(base) or (initializer and name in initializer.co_names):
            return True
    return hasattr(owner, name)
