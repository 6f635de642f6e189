"""Runs take turns at a table, where the warehouse has no lock for that.

A turn is a lease, written in a small table beside the candidate. The run renews it while it builds, so the turn of a
killed run ends by itself. The same table remembers how the last build left an incremental table.
"""

import time
import uuid
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from gov_assets.model.errors import GovError
from gov_assets.model.project import Relation
from gov_assets.warehouses.copies import TURN, Copies, Version

# The lease grows with the build, since BigQuery takes only 1,500 changes of a table in a day.
SHORTEST_LEASE, LONGEST_LEASE = 45, 600
DAYS_IN_PLACE = 7


class Record(msgspec.Struct, frozen=True, tag_field="gov_assets_turn", tag=1):
    owner: str
    # Empty while nobody has the turn. Times are in seconds since 1970.
    holder: str = ""
    until: float = 0
    version: Version | None = None
    other_writer_until: float = 0


class Turn:
    def __init__(self, copies: Copies, candidate: Relation, owner: str, now: Callable[[], float] = time.time) -> None:
        self.table = candidate._replace(table=candidate.table + TURN)
        # As this run found it when it took the turn.
        self.found = self._record = Record(owner)
        # The next run is to clean up, as after a kill.
        self.has_leftovers = False
        self._copies = copies
        self._owner = owner
        self._now = now
        self._holder = uuid.uuid4().hex
        self._taken_at = 0.0

    @property
    def follows_killed_run(self) -> bool:
        return bool(self.found.holder)

    @property
    def has_other_writer(self) -> bool:
        return self._record.other_writer_until > self._now()

    @property
    def lease(self) -> float:
        return min(max(SHORTEST_LEASE, (self._now() - self._taken_at) / 4), LONGEST_LEASE)

    def try_to_take(self, only_own: bool = False) -> bool:
        text = self._copies.read_turn(self.table)
        try:
            self.found = msgspec.json.decode(text, type=Record) if text else Record(self._owner)
        except msgspec.DecodeError:
            raise GovError(f"{self.table} was not made by the gate, which needs that name. Rename it") from None
        if (self.found.holder and self.found.until > self._now()) or (only_own and self.found.owner != self._owner):
            return False
        self._taken_at = self._now()
        # Without a version, so that the writes of a run that is killed are not taken for another writer's.
        taken = Record(self._owner, self._holder, self._taken_at + self.lease, None, self.found.other_writer_until)
        return self._write(text, taken)

    def renew(self) -> bool:
        """False if another run has taken the turn over."""
        return self._write(self._text(), replace(self._record, until=self._now() + self.lease))

    def note_other_writer(self) -> None:
        self._write(self._text(), replace(self._record, other_writer_until=self._now() + DAYS_IN_PLACE * 86400))

    def give_back(self, version: Version | None) -> None:
        """With the version of the table that the next build should find, if that build adds to it."""
        if self.has_leftovers:
            self._write(self._text(), replace(self._record, until=0))
        elif version:
            self._write(self._text(), replace(self._record, holder="", until=0, version=version))
        elif self._record.until > self._now() + SHORTEST_LEASE / 3 or self.renew():
            self._copies.drop(self.table)

    def _text(self) -> str:
        return msgspec.json.encode(self._record).decode()

    def _write(self, old: str | None, new: Record) -> bool:
        if has_won := self._copies.swap_turn(self.table, old, msgspec.json.encode(new).decode()):
            self._record = new
        return has_won
