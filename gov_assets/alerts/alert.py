"""What is alerted, and what is sent. All of it is stored, so a change here is a change of the state's format."""

from collections.abc import Set
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from gov_assets.alerts.routing import AlertSubject
from gov_assets.model.finding import Severity

Change = Literal["new", "repeated", "escalated", "resolved"]


class Alert(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One fault. It holds no row of data, and none of dbt's error text."""

    # The same in every run that has this fault.
    key: str
    # The fault is over when a run has evaluated this and does not show it.
    cleared_by: str
    code: str
    severity: Severity
    label: str
    message: str
    # One for each node whose people should hear of it.
    subjects: tuple[AlertSubject, ...]
    target: str | None = None
    node: str | None = None
    related: str | None = None
    column: str | None = None
    path: str | None = None
    line: int | None = None
    help: str = ""
    test: str | None = None
    failing_rows: int | None = None
    failures_query: str | None = None
    # The first few, and how many there are in all.
    held: tuple[str, ...] = ()
    held_count: int = 0
    downstream: tuple[str, ...] = ()
    downstream_count: int = 0
    readers_see: str = ""
    exposures: tuple[str, ...] = ()

    @property
    def owners(self) -> list[str]:
        return list(dict.fromkeys(filter(None, map(_owner, self.subjects))))


def _owner(subject: AlertSubject) -> str:
    name, emails = subject.owner_name or subject.group, ", ".join(subject.owner_emails)
    return f"{name} ({emails})" if name and emails else name or emails


@dataclass(frozen=True)
class Outcome:
    """What one run found, and what it looked at."""

    run_id: str | None
    ended_at: float
    alerts: tuple[Alert, ...]
    evaluated: Set[str] = frozenset()


class Notice(Struct, frozen=True, omit_defaults=True):
    change: Change
    alert: Alert
    # Everybody who knows of it or will, should this notice have to find a new receiver.
    audience: tuple[str, ...] = ()


class Message(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What one receiver is to hear of one run."""

    run_id: str | None
    notices: tuple[Notice, ...]
    # A receiver that is down for long gets a digest of the runs up to `run_id`.
    runs: int = 1
    dropped: int = 0
