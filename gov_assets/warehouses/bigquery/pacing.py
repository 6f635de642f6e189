"""Keeps concurrent calls within a quota, and notices when a service is down."""

import threading
import time


class Pace:
    """Spaces calls evenly."""

    def __init__(self, per_second: float) -> None:
        self._gap = 1 / per_second
        self._next = 0.0
        self._lock = threading.Lock()

    def wait(self) -> None:
        with self._lock:
            now = time.monotonic()
            turn = max(now, self._next)
            self._next = turn + self._gap
        time.sleep(turn - now)


class Outage:
    """Once several calls have given up with no answer to anyone meanwhile, the next ones need not try."""

    def __init__(self, calls: int, seconds: float) -> None:
        self._calls = calls
        self._seconds = seconds
        self._answered_at = self._until = float("-inf")
        self._unanswered = 0
        self._reason = ""
        self._lock = threading.Lock()

    def reason(self) -> str | None:
        return self._reason if time.monotonic() < self._until else None

    def answered(self) -> None:
        with self._lock:
            self._answered_at = time.monotonic()
            self._unanswered = 0
            self._until = float("-inf")

    def gave_up(self, started_at: float, reason: str) -> None:
        with self._lock:
            self._unanswered += self._answered_at < started_at
            if self._unanswered >= self._calls:
                self._reason = reason
                self._until = time.monotonic() + self._seconds
