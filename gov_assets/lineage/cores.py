"""Spreads work over the machine's cores. Parsing holds the interpreter's lock, so threads would not help."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from multiprocessing import current_process, get_context

Work = Callable[[Sequence[str]], bytes]

_MOST_PROCESSES = 4
# Set in each fork. Sent with a task, the work would be pickled, and the whole project with it.
_work: list[Work] = []


def process_count() -> int:
    """A fork is only safe on Linux, and without other threads."""
    if sys.platform != "linux" or threading.active_count() > 1 or current_process().daemon:
        return 1
    return min(len(os.sched_getaffinity(0)), _MOST_PROCESSES)


def spread(items: Sequence[str], processes: int, here: Callable[[Sequence[str]], object], in_fork: Work) -> list[bytes]:
    """Does one share of the items `here`, and returns what forks have made of the others.

    A fork that cannot start, or fails, gives no result. The caller then does that share, and meets any error itself.
    """
    with (
        contextlib.suppress(OSError, NotImplementedError, BrokenExecutor),
        ProcessPoolExecutor(processes - 1, get_context("fork"), _work.append, (in_fork,)) as pool,
    ):
        others = [pool.submit(_do, items[rank::processes]) for rank in range(1, processes)]
        here(items[::processes])
        return [other.result() for other in others if not other.exception()]
    return []


def _do(items: Sequence[str]) -> bytes:
    return _work[0](items)
