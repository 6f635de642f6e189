"""Spreads work over the machine's cores. Parsing holds the interpreter's lock, so threads would not help."""

import contextlib
import functools
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from multiprocessing import current_process, get_context, parent_process
from typing import Any

Work = Callable[..., Any]

# A fork could not start, or has died.
FAILURES = (OSError, NotImplementedError, BrokenExecutor)

_MOST_PROCESSES = 4
# Set in each fork. Sent with a task, the work would be pickled, and the whole project with it.
_work: list[Work] = []


def process_count() -> int:
    """A fork is only safe on Linux, and without other threads."""
    if sys.platform != "linux" or threading.active_count() > 1 or current_process().daemon:
        return 1
    return min(len(os.sched_getaffinity(0)), _MOST_PROCESSES)


@contextlib.contextmanager
def forks(count: int, work: Work) -> Iterator[Callable[..., Future[Any]]]:
    """Gives a function that has a fork call `work` with its arguments. The forks start with the project in memory."""
    with ProcessPoolExecutor(count, get_context("fork"), _prepare, (work,)) as pool:
        yield functools.partial(pool.submit, _do)


def _prepare(work: Work) -> None:
    """A fork leaves Ctrl-C to its parent. If that is killed, the fork ends too, and does not wait for ever."""

    def end_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    _work.append(work)
    # A collection would touch every inherited object, and so copy the parent's memory.
    gc.freeze()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()


def _do(*arguments: object) -> Any:
    return _work[0](*arguments)
