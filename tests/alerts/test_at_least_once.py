"""Random outages, time-outs and restarts, against a second and simpler account of what each receiver is owed."""

from collections import Counter
from contextlib import suppress
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from gov_assets.alerts import dispatch
from gov_assets.alerts.dispatch import Dispatch
from gov_assets.alerts.memory import STATE_VERSION, AlertState, Memory
from gov_assets.alerts.packing import pack, unpack
from gov_assets.alerts.routing import url_receivers
from gov_assets.model.errors import GovError
from tests.alerts import reports

CONFIG = reports.settings(
    routes=[{"match": {"node": "a"}, "to": "pager", "continue": True}, {"to": ["chat", "mail"]}], repeat_after="100w"
)
HEARS = {"pager": "a", "chat": "abc", "mail": "abc"}

RUN = st.dictionaries(st.sampled_from("abc"), st.sampled_from(["pass", "warn", "fail"]))
TICK = st.fixed_dictionaries(
    {
        "runs": st.lists(RUN, max_size=3),
        "wait": st.sampled_from([30, 100, 4000]),
        "health": st.fixed_dictionaries({name: st.sampled_from(["up", "up", "down", "hangs"]) for name in HEARS}),
        "saves_before_crash": st.none() | st.integers(0, 5),
    }
)


class Crash(Exception):
    pass


class World:
    """The receivers and the stored state, which outlive every process. It serves as the transport."""

    def __init__(self):
        self.stored, self.now, self.runs = pack(AlertState()), 0, []
        self.heard = {name: [] for name in HEARS}
        # How often a crash came between sending a notice and recording it.
        self.excused = Counter()

    def tick(self, runs, wait, health, saves_before_crash):
        self.now += wait
        self.runs += runs
        self.health, self.saves_left, self.sent = health, saves_before_crash, []
        self.memory = Memory(unpack(self.stored, AlertState, STATE_VERSION), CONFIG, {})
        for index, run in enumerate(self.runs):
            tests = (reports.result(status, name) for name, status in run.items())
            self.memory.observe(reports.outcome(str(index), index, reports.report(*tests)), self.now)
        with suppress(Crash), patch.object(dispatch, "Thread", self.thread), patch.object(dispatch, "SEND_TIMEOUT", 0):
            self.save()
            Dispatch(self.memory, self, self.save, lambda: self.now).run(60)

    def save(self):
        if self.saves_left == 0:
            self.excused.update(set(self.sent) & self.still_queued())
            raise Crash
        self.saves_left = self.saves_left and self.saves_left - 1
        self.stored = pack(self.memory.state)

    def still_queued(self):
        outboxes = unpack(self.stored, AlertState, STATE_VERSION).outboxes
        boxes = [(receiver.url, outboxes[receiver.id]) for receiver in url_receivers(CONFIG) if receiver.id in outboxes]
        return {(name, item) for name, box in boxes for item in items(box.messages[0])}

    def thread(self, target, args, daemon):
        """A request is answered before its thread has started, or never. That keeps every example repeatable."""
        if self.health[args[0].url] != "hangs":
            target(*args)
        return self

    def start(self):
        pass

    def capacity(self, receiver):
        return 1 if receiver.url == "mail" else None

    def send(self, receiver, message):
        if self.health[receiver.url] == "down":
            raise GovError("down")
        self.heard[receiver.url] += items(message)
        self.sent += [(receiver.url, item) for item in items(message)]


def items(message):
    return [(int(message.run_id), notice.alert.test, notice.change) for notice in message.notices]


def owed(runs, tests):
    news = {
        ("pass", "warn"): "new",
        ("pass", "fail"): "new",
        ("warn", "fail"): "escalated",
        ("warn", "pass"): "resolved",
        ("fail", "pass"): "resolved",
    }
    last = dict.fromkeys(tests, "pass")
    for index, run in enumerate(runs):
        for test in run.keys() & set(tests):
            if change := news.get((last[test], run[test])):
                yield index, test, change
            last[test] = run[test]


@settings(max_examples=300)
@given(st.lists(TICK, min_size=1, max_size=8))
def test_no_alert_is_lost_and_only_a_crash_before_recording_repeats_one(ticks):
    world = World()
    for tick in ticks:
        world.tick(**tick)
    world.tick([], 4000, dict.fromkeys(HEARS, "up"), None)

    for name, tests in HEARS.items():
        heard = world.heard[name]
        assert Counter(heard) == {item: 1 + world.excused[name, item] for item in owed(world.runs, tests)}
        assert heard == sorted(heard, key=lambda item: item[0])
    assert unpack(world.stored, AlertState, STATE_VERSION).outboxes == {}
