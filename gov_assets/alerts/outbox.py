"""The messages that one receiver has yet to get, oldest first."""

from msgspec import Struct
from msgspec.structs import replace

from gov_assets.alerts.alert import Message

MAX_MESSAGES = 1000
MAX_NOTICES = 10_000
# Longer than the sensor's interval, so that a tick with nothing to store comes between. That one can fail.
_FIRST_WAIT = 60
_LONGEST_WAIT = 1800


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
