"""Ends Jinja that loops for ever. Jinja has no `while`, so it is enough to look at the clock in loops and macros."""

import contextlib
import time
from collections.abc import Iterator
from contextvars import ContextVar

from dbt_common.exceptions import CompilationError
from jinja2 import nodes

SECONDS = 10.0

_RUNNING = ContextVar["TimeLimit | None"]("time_limit", default=None)


class EndlessError(CompilationError):
    def __init__(self) -> None:
        super().__init__("its Jinja does not come to an end")


class TimeLimit:
    """Limits how long one node renders. Only its thread's time on a processor counts, however busy the machine is."""

    def __init__(self) -> None:
        self.has_run_out = False
        self._deadline = 0.0

    @contextlib.contextmanager
    def limited(self) -> Iterator[None]:
        self._deadline = time.thread_time() + SECONDS
        self.check()
        before = _RUNNING.set(self)
        try:
            yield
        finally:
            _RUNNING.reset(before)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For work that is not the Jinja's own, such as a query."""
        left, before = self._deadline - time.thread_time(), _RUNNING.set(None)
        try:
            yield
        finally:
            _RUNNING.reset(before)
            self._deadline = time.thread_time() + left

    def check(self) -> None:
        self.has_run_out |= time.thread_time() > self._deadline
        if self.has_run_out:
            raise EndlessError


def has_time() -> bool:
    """Jinja calls this. It raises if the time is up, and does nothing outside `limited`, as in dbt's own build."""
    if limit := _RUNNING.get():
        limit.check()
    return True


def look_at_the_clock_in(template: nodes.Template) -> None:
    """Adds a call of `has_time` to each macro, and to each turn of a loop."""
    for block in list(template.find_all((nodes.For, nodes.Macro))):
        look = nodes.Call(nodes.ImportedName(f"{__name__}.has_time"), [], [], None, None).set_lineno(block.lineno)
        if isinstance(block, nodes.For) and block.test:
            block.test = nodes.And(look, block.test, lineno=block.lineno)
        elif isinstance(block, nodes.For | nodes.Macro):
            block.body.insert(0, nodes.ExprStmt(look, lineno=block.lineno))
    template.set_environment(template.environment)  # type: ignore[arg-type]
