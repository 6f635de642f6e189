"""Empties the outboxes: each receiver's in order, and all receivers at once."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from queue import Empty, SimpleQueue
from threading import Thread

from msgspec.structs import replace

from gov_assets.alerts.alert import Message
from gov_assets.alerts.memory import Memory
from gov_assets.alerts.routing import Receiver, find_receiver
from gov_assets.alerts.transport import Transport
from gov_assets.model.errors import GovError

SEND_TIMEOUT = 15.0
_AT_ONCE = 32


@dataclass
class Dispatch:
    memory: Memory
    transport: Transport
    # Stores the state. It is called after every answer, so that a crash repeats as little as can be.
    save: Callable[[], None]
    clock: Callable[[], float] = time.time
    sent: int = 0
    # The real time by which each receiver must have answered.
    _deadlines: dict[str, float] = field(default_factory=dict)
    _answers: SimpleQueue[tuple[str, Message | str]] = field(default_factory=SimpleQueue)

    def run(self, seconds: float, *, back_off: bool = True) -> None:
        """Starts requests for so many seconds, and waits for the last of them."""
        stop = time.monotonic() + seconds
        outboxes = self.memory.state.outboxes
        due = [key for key, outbox in outboxes.items() if not back_off or outbox.retry_at <= self.clock()]
        waiting = sorted(due, key=lambda key: outboxes[key].failures)
        while True:
            while waiting and len(self._deadlines) < _AT_ONCE and time.monotonic() < stop:
                self._start(waiting.pop(0))
            if not self._deadlines:
                return
            receiver_id, answer = self._next_answer()
            if isinstance(answer, str):
                outboxes[receiver_id].failed(answer, self.clock())
            else:
                self.memory.delivered(receiver_id, answer, self.clock())
                self.sent += 1
                if receiver_id in outboxes:
                    waiting.append(receiver_id)
            self.save()

    def problems(self) -> list[str]:
        problems = self.transport.problems()
        for receiver_id, outbox in self.memory.state.outboxes.items():
            if outbox.failures:
                cause = problems.get(receiver_id) or f"{self._receiver(receiver_id).name}: {outbox.error}"
                retry = datetime.fromtimestamp(outbox.retry_at, UTC)
                waiting = f"Messages kept: {len(outbox.messages)}. Next try from {retry:%Y-%m-%d %H:%M:%S} UTC"
                problems[receiver_id] = f"{cause}. {waiting}"
        return [f"{problem}." for problem in problems.values()]

    def _receiver(self, receiver_id: str) -> Receiver:
        receiver = find_receiver(self.memory.config, receiver_id, self.memory.environ)
        assert receiver, "Memory.review leaves no outbox without a receiver"
        return receiver

    def _start(self, receiver_id: str) -> None:
        self._deadlines[receiver_id] = time.monotonic() + SEND_TIMEOUT
        message = self.memory.state.outboxes[receiver_id].messages[0]
        # A daemon thread, so that a request that never ends cannot keep the process alive.
        Thread(target=self._send, args=(self._receiver(receiver_id), message), daemon=True).start()

    def _send(self, receiver: Receiver, message: Message) -> None:
        answer: Message | str
        try:
            answer = replace(message, notices=message.notices[: self.transport.capacity(receiver)])
            self.transport.send(receiver, answer)
        except GovError as error:
            answer = str(error)
        self._answers.put((receiver.id, answer))

    def _next_answer(self) -> tuple[str, Message | str]:
        """What a receiver has taken, or why it has not."""
        while True:
            first = min(self._deadlines, key=self._deadlines.__getitem__)
            try:
                receiver_id, answer = self._answers.get(timeout=max(self._deadlines[first] - time.monotonic(), 0))
            except Empty:
                receiver_id, answer = first, f"it did not answer in {SEND_TIMEOUT:g} seconds"
            # An answer that comes after its time-out has no deadline left.
            if self._deadlines.pop(receiver_id, None) is not None:
                return receiver_id, answer
