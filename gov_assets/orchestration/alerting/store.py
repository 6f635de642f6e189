"""Where the memory of alerts is kept: the instance's table of values, or else the sensor's cursor.

The table is the better place. It can be written in the middle of a tick and in one that fails, `gov build --alert`
can share it, and it is not copied into every tick. Dagster+ offers only the cursor.
"""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from dagster import DagsterInstance

from gov_assets.model.errors import GovError
from gov_assets.orchestration.storage.private import get_value, set_value

_LEASE_SECONDS = 60
_SETTLE_SECONDS = 0.1


class Busy(GovError):
    def __init__(self) -> None:
        super().__init__("another process is delivering this project's alerts")


class AlertStore(Protocol):
    def read(self) -> str | None: ...

    def write(self, text: str) -> None: ...

    def set_aside(self, text: str) -> str:
        """Keeps state that cannot be read, and says where."""


class CursorStore:
    def __init__(self, cursor: str | None) -> None:
        self.cursor = cursor

    def read(self) -> str | None:
        return self.cursor

    def write(self, text: str) -> None:
        self.cursor = text

    def set_aside(self, text: str) -> str:
        return "as the cursor of the sensor's earlier ticks"


class InstanceStore:
    def __init__(self, instance: DagsterInstance, project: str) -> None:
        self._instance = instance
        self._key = f"gov_assets/alerts/{project}"
        self._holder = uuid.uuid4().hex

    def read(self) -> str | None:
        return get_value(self._instance, self._key)

    def write(self, text: str) -> None:
        holder, expiry = self._lease()
        if holder != self._holder:
            raise Busy
        if expiry - time.time() < _LEASE_SECONDS * 0.75:
            self._set_lease(_LEASE_SECONDS)
        set_value(self._instance, self._key, text)

    def set_aside(self, text: str) -> str:
        set_value(self._instance, f"{self._key}/unreadable", text)
        return f"under the key {self._key}/unreadable in the instance's kvs table"

    @contextmanager
    def leased(self, *, wait: bool) -> Iterator[None]:
        """Keeps other writers out. The lease of a process that was killed runs out by itself."""
        give_up = time.monotonic() + (_LEASE_SECONDS + 5 if wait else 0)
        while not self._take_lease():
            if time.monotonic() >= give_up:
                raise Busy
            time.sleep(_SETTLE_SECONDS * 3)
        try:
            yield
        finally:
            if self._lease()[0] == self._holder:
                self._set_lease(-_LEASE_SECONDS)

    def _take_lease(self) -> bool:
        if self._lease()[1] > time.time():
            return False
        # The table has no compare-and-set. Of two that write at once, the one whose value stays has won.
        self._set_lease(_LEASE_SECONDS)
        time.sleep(_SETTLE_SECONDS)
        return self._lease()[0] == self._holder

    def _lease(self) -> tuple[str, float]:
        holder, _, expiry = (get_value(self._instance, f"{self._key}/lease") or "").partition(" ")
        return holder, int(expiry) if expiry.isdecimal() else 0

    def _set_lease(self, seconds: int) -> None:
        set_value(self._instance, f"{self._key}/lease", f"{self._holder} {int(time.time()) + seconds}")
