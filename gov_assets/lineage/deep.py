"""Room for deeply nested SQL. Parsing and analysis recurse, and on an ordinary stack that would end the process."""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")

# Address space only: a page counts once it is used.
_STACK_BYTES = 512 * 2**20
_FRAMES = 30_000
# Both limits are the whole process's.
_ONE_AT_A_TIME = threading.Lock()


def with_room(work: Callable[[], Result]) -> Result:
    with _ONE_AT_A_TIME, ThreadPoolExecutor(1) as pool:
        frames, stack = sys.getrecursionlimit(), threading.stack_size(_STACK_BYTES)
        sys.setrecursionlimit(max(frames, _FRAMES))
        try:
            return pool.submit(work).result()
        finally:
            threading.stack_size(stack)
            sys.setrecursionlimit(frames)
