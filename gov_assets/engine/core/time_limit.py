"""Ends Jinja that loops for ever."""

import contextlib
import ctypes
import threading
import time
from collections.abc import Iterator

from dbt_common.exceptions import CompilationError

SECONDS = 10.0
_LOOKS_PER_LIMIT = 20


class EndlessError(CompilationError):
    def __init__(self, *_: object) -> None:
        super().__init__("its Jinja does not come to an end")


class TimeLimit:
    """Limits how long one thread renders. Only time on a processor counts, so a busy machine does not use it up."""

    def __init__(self, threads: int = 1) -> None:
        """`threads` is how many may render at once, and so share the interpreter."""
        self.has_run_out = False
        self._seconds = SECONDS * threads
        self._is_paused = False
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def limited(self) -> Iterator[None]:
        if self.has_run_out:
            raise EndlessError
        done = threading.Event()
        threading.Thread(target=self._watch, args=(threading.get_ident(), done), daemon=True).start()
        try:
            yield
        finally:
            with self._lock:
                done.set()
            if self.has_run_out:
                raise EndlessError

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For work that is not the Jinja's own, such as a query."""
        with self._lock:
            was_paused, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = was_paused

    def _watch(self, thread: int, done: threading.Event) -> None:
        used, step, before = 0.0, SECONDS / _LOOKS_PER_LIMIT, time.process_time()
        while not done.wait(step):
            with self._lock:
                worked, before = time.process_time() - before, time.process_time()
                used += 0 if self._is_paused else min(worked, step)
                if used > self._seconds and not (done.is_set() or self._is_paused):
                    self.has_run_out = True
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(EndlessError))
