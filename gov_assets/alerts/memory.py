"""Who has been told what, and so who must be told next. Time is an argument, and nothing here does I/O."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from gov_assets.alerts.alert import Alert, Change, Message, Notice, Outcome
from gov_assets.alerts.routing import (
    LOG,
    AlertSubject,
    find_receiver,
    receivers_for,
    silence_for,
    stand_ins,
    unreachable_owner,
)
from gov_assets.model.alert_config import AlertsConfig
from gov_assets.model.finding import Severity

STATE_VERSION = 1
MAX_FAULTS = 10_000
MAX_RUNS = 2000
_FORGET_AFTER = 90 * 86400
# About a day of back-off.
_OWNER_TRIES = 50
MAX_MESSAGES = 1000
MAX_NOTICES = 10_000
# Longer than the sensor's interval, so that a tick with nothing to store comes between. That one can fail.
_FIRST_WAIT = 60
_LONGEST_WAIT = 1800
_OVERRIDES = ("test-override", "freshness-override")


class Outbox(Struct, omit_defaults=True):
    messages: list[Message] = []
    failures: int = 0
    retry_at: float = 0
    error: str = ""

    def add(self, message: Message) -> None:
        self.messages.append(message)
        if len(self.messages) > MAX_MESSAGES or sum(len(each.notices) for each in self.messages) > MAX_NOTICES:
            self.messages = [self._digest()]

    def sent(self, count: int) -> None:
        """The first `count` notices of the first message have arrived."""
        first = self.messages.pop(0)
        if rest := first.notices[count:]:
            self.messages.insert(0, replace(first, notices=rest, dropped=0))
        self.failures, self.retry_at, self.error = 0, 0, ""

    def failed(self, error: str, now: float) -> None:
        self.retry_at = now + min(_FIRST_WAIT * 2**self.failures, _LONGEST_WAIT)
        self.failures += 1
        self.error = error

    def _digest(self) -> Message:
        """The last word on each fault. If even that is too much, errors are kept first and the rest is counted."""
        latest = {notice.alert.key: notice for message in self.messages for notice in message.notices}
        ranked = sorted(latest.values(), key=lambda item: (item.change == "resolved", item.alert.severity != "error"))
        return Message(
            run_id=self.messages[-1].run_id,
            notices=tuple(ranked[:MAX_NOTICES]),
            runs=sum(message.runs for message in self.messages),
            dropped=sum(message.dropped for message in self.messages) + len(ranked[MAX_NOTICES:]),
        )


class Told(Struct, omit_defaults=True):
    severity: Severity
    # None while the message waits in the receiver's outbox.
    at: float | None = None


class Fault(Struct, omit_defaults=True):
    alert: Alert
    run_id: str | None
    seen_at: float
    told: dict[str, Told] = {}
    # How many of the alert's subjects were under a silence when it was last looked at.
    silenced: int = 0


class Position(Struct):
    """How far a sensor has read: from a time on, and then by status past an event's id."""

    since: float
    after: dict[str, int] = {}


class AlertState(Struct):
    version: int = STATE_VERSION
    faults: dict[str, Fault] = {}
    outboxes: dict[str, Outbox] = {}
    # The latest runs that were taken in, so that a sensor and `gov build --alert` do not both take one.
    runs: list[str] = []
    positions: dict[str, Position] = {}


# What is about to be queued, by receiver.
_Batch = dict[str, list[Notice]]


@dataclass
class Memory:
    state: AlertState
    config: AlertsConfig
    environ: Mapping[str, str]
    # Routes that did not reach whom they name.
    warnings: dict[str, None] = field(default_factory=dict)

    def observe(self, outcome: Outcome, now: float) -> None:
        """Queues one message for each receiver to whom the run is news."""
        if outcome.run_id:
            if outcome.run_id in self.state.runs:
                return
            self.state.runs = [*self.state.runs[1 - MAX_RUNS :], outcome.run_id]
        batch: _Batch = defaultdict(list)
        for alert in outcome.alerts:
            fault = self.state.faults.setdefault(alert.key, Fault(alert, outcome.run_id, outcome.ended_at))
            # `gov build --alert` may have taken in a later run than the sensor has.
            if fault.seen_at <= outcome.ended_at:
                fault.alert, fault.run_id, fault.seen_at = alert, outcome.run_id, outcome.ended_at
                if alert.code in _OVERRIDES:
                    # Dagster's Launchpad keeps a run's tags, so the same override may be used again unawares.
                    fault.told = {}
                self._announce(fault, now, batch)
        self._resolve(outcome, batch)
        self._queue(Message(run_id=outcome.run_id, notices=()), batch)
        self._forget(now)

    def review(self, now: float) -> None:
        """Catches up with what changes between runs: silences end, and receivers leave governance.yml."""
        self._reroute(now)
        batches: dict[str | None, _Batch] = defaultdict(lambda: defaultdict(list))
        for fault in self.state.faults.values():
            if fault.silenced and len(fault.alert.subjects) - len(self._audible(fault.alert, now)) < fault.silenced:
                self._announce(fault, now, batches[fault.run_id])
        for run_id, batch in batches.items():
            self._queue(Message(run_id=run_id, notices=()), batch)

    def delivered(self, receiver_id: str, message: Message, now: float) -> None:
        outbox = self.state.outboxes[receiver_id]
        outbox.sent(len(message.notices))
        if not outbox.messages:
            del self.state.outboxes[receiver_id]
        for notice in message.notices:
            fault = self.state.faults.get(notice.alert.key)
            if fault and receiver_id in fault.told and notice.change != "resolved":
                fault.told[receiver_id].at = now

    def _audible(self, alert: Alert, now: float) -> list[AlertSubject]:
        return [subject for subject in alert.subjects if not silence_for(self.config, subject, now)]

    def _receivers(self, subjects: list[AlertSubject]) -> list[str]:
        if not subjects:
            return []
        for subject in subjects:
            if warning := unreachable_owner(self.config, subject, self.environ):
                self.warnings[warning] = None
        return [receiver.id for receiver in receivers_for(self.config, *subjects, environ=self.environ) or [LOG]]

    def _announce(self, fault: Fault, now: float, batch: _Batch) -> None:
        alert = fault.alert
        audible = self._audible(alert, now)
        fault.silenced = len(alert.subjects) - len(audible)
        if alert.severity == "warn":
            # So that a return to error counts as a rise.
            for told in fault.told.values():
                told.severity = "warn"
        changes = {
            receiver: change
            for receiver in self._receivers(audible)
            if (change := self._change(fault.told.get(receiver), alert.severity, now))
        }
        fault.told |= {receiver: Told(alert.severity) for receiver in changes}
        for receiver, change in changes.items():
            batch[receiver].append(Notice(change, alert, tuple(fault.told)))

    def _change(self, told: Told | None, severity: Severity, now: float) -> Change | None:
        if told is None:
            return "new"
        if (told.severity, severity) == ("warn", "error"):
            return "escalated"
        if told.at is not None and now - told.at >= self.config.repeat_interval().total_seconds():
            return "repeated"
        return None

    def _resolve(self, outcome: Outcome, batch: _Batch) -> None:
        standing = {alert.key for alert in outcome.alerts}
        for key, fault in list(self.state.faults.items()):
            passed = fault.alert.cleared_by in outcome.evaluated and key not in standing
            if passed and fault.seen_at <= outcome.ended_at:
                del self.state.faults[key]
                for receiver in fault.told:
                    if find_receiver(self.config, receiver, self.environ):
                        batch[receiver].append(Notice("resolved", fault.alert, tuple(fault.told)))

    def _queue(self, heading: Message, batch: _Batch) -> None:
        for receiver, notices in batch.items():
            self.state.outboxes.setdefault(receiver, Outbox()).add(replace(heading, notices=tuple(notices)))

    def _reroute(self, now: float) -> None:
        """What waited for a URL that has since been corrected or removed goes where the routes now say."""
        for key, outbox in list(self.state.outboxes.items()):
            receiver = find_receiver(self.config, key, self.environ)
            # A wrong address is corrected in dbt, where it cannot be seen from here, so it is given up in time.
            if receiver and not (receiver.address and outbox.failures >= _OWNER_TRIES):
                continue
            instead = [each.id for each in stand_ins(self.config)] if receiver else None
            for message in self.state.outboxes.pop(key).messages:
                batch: _Batch = defaultdict(list)
                for notice in message.notices:
                    self._pass_on(notice, key, instead, now, batch)
                self._queue(message, batch)

    def _pass_on(self, notice: Notice, gone: str, instead: list[str] | None, now: float, batch: _Batch) -> None:
        alert = notice.alert
        audible = self._audible(alert, now)
        heirs = [receiver for receiver in instead or self._receivers(audible) if receiver not in notice.audience]
        for receiver in heirs:
            batch[receiver].append(replace(notice, audience=(*notice.audience, *heirs)))
        if (fault := self.state.faults.get(alert.key)) and notice.change != "resolved":
            fault.told.pop(gone, None)
            fault.told |= {receiver: Told(alert.severity) for receiver in heirs}
            fault.silenced = len(alert.subjects) - len(audible)

    def _forget(self, now: float) -> None:
        """No run evaluates a deleted model again. To forget too much costs only a repeat or a word of resolution."""
        oldest = now - max(_FORGET_AFTER, self.config.repeat_interval().total_seconds())
        recent = [item for item in self.state.faults.items() if item[1].seen_at >= oldest]
        if len(recent) > MAX_FAULTS:
            recent = sorted(recent, key=lambda item: item[1].seen_at)[-MAX_FAULTS:]
        self.state.faults = dict(recent)
