"""What is sent when. The clock is an argument, so nothing sleeps."""

from datetime import UTC, datetime

import pytest

from gov_assets.alerts import memory
from gov_assets.alerts.collect import finished, unfinished_run
from gov_assets.alerts.memory import STATE_VERSION, AlertState, Memory
from gov_assets.alerts.packing import pack, unpack
from gov_assets.alerts.routing import find_receiver
from tests.alerts.reports import ORDERS, RAW, USERS, finding, outcome, report, result, settings

START = datetime(2027, 3, 1, tzinfo=UTC).timestamp()
WARN, FAIL, PASS = (report(result(status)) for status in ("warn", "fail", "pass"))
SILENCE = {"match": {"node": "orders"}, "reason": "being fixed", "expires": "2027-03-02"}


class Timeline:
    def __init__(self, **keys):
        self.config = settings(**{"default": "team"} | keys)
        self.state = AlertState()
        self.down = set()

    def at(self, hour, *reports, ended=None):
        """One tick, after a restart. Returns who heard what."""
        now = START + hour * 3600
        self.state = unpack(pack(self.state), AlertState, STATE_VERSION)
        mind = Memory(self.state, self.config, {})
        mind.review(now)
        if reports:
            mind.observe(outcome(f"run-{hour}", START + (ended or hour) * 3600, *reports), now)
        heard = []
        for key, box in list(self.state.outboxes.items()):
            name = find_receiver(self.config, key, {}).url or "log"
            while box.messages and name not in self.down:
                heard += [f"{name}: {notice.change}" for notice in box.messages[0].notices]
                mind.delivered(key, box.messages[0], now)
        return heard


def test_a_fault_is_sent_at_first_and_again_only_after_repeat_after():
    time = Timeline()
    assert time.at(0, WARN) == ["team: new"]
    assert time.at(1, report(result(failures=99))) == []
    assert time.at(23.99, WARN) == []
    assert time.at(24, WARN) == ["team: repeated"]
    assert time.at(25, WARN) == []
    assert time.at(100) == []


def test_a_rise_in_severity_is_sent_at_once_and_a_fall_is_not():
    time = Timeline()
    heard = [time.at(hour, run) for hour, run in enumerate([WARN, FAIL, FAIL, WARN, FAIL])]
    assert heard == [["team: new"], ["team: escalated"], [], [], ["team: escalated"]]


def test_everybody_who_was_told_hears_once_that_it_is_resolved():
    time = Timeline(routes=[{"match": {"severity": "error"}, "to": "pager"}])
    assert time.at(0, WARN) + time.at(1, FAIL) == ["team: new", "pager: new"]
    assert time.at(2, PASS) == ["team: resolved", "pager: resolved"]
    assert time.at(3, PASS) == []
    assert time.at(4, WARN) == ["team: new"]


@pytest.mark.parametrize(
    ("fault", "unrelated", "cure"),
    [
        (WARN, report(result("pass", "other"), built=(ORDERS,)), PASS),
        (WARN, report(result("pass"), target="dev"), PASS),
        (
            report(findings=(finding("missing-contract", ORDERS, "", "", severity="warn"),)),
            report(evaluated={"contract_drift": (USERS,), "authorization": (ORDERS,)}),
            report(evaluated={"contract_drift": (ORDERS,)}),
        ),
        (report(failed={ORDERS: ""}), report(built=(USERS,)), report(built=(ORDERS,))),
        (report(overrides={RAW: "outage"}), report(), report(evaluated={"source_freshness": (RAW,)})),
    ],
)
def test_only_a_run_that_evaluated_the_fault_resolves_it(fault, unrelated, cure):
    time = Timeline()
    assert [time.at(0, fault), time.at(1, unrelated), time.at(2, cure)] == [["team: new"], [], ["team: resolved"]]


@pytest.mark.parametrize("passed", [RAW, "test.shop.unique_id"])
def test_every_use_of_an_override_is_sent(passed):
    time, run = Timeline(), report(overrides={passed: "the same reason"})
    assert [time.at(0, run), time.at(1, run), time.at(2)] == [["team: new"], ["team: new"], []]


def test_an_older_run_that_is_read_late_resolves_nothing():
    time = Timeline()
    time.at(5, WARN)
    assert time.at(6, PASS, ended=4) == []


def test_a_silence_mutes_and_its_expiry_sends_what_is_still_open():
    time = Timeline(silences=[SILENCE])
    assert time.at(0, WARN) + time.at(30, FAIL) + time.at(47.9) == []
    assert time.at(48) == ["team: new"]
    assert time.at(49) + time.at(50, FAIL) == []


def test_a_fault_that_comes_and_goes_under_a_silence_is_never_heard_of():
    time = Timeline(silences=[SILENCE])
    assert time.at(0, WARN) + time.at(1, PASS) + time.at(48) == []


def test_a_silence_leaves_other_faults_and_the_word_of_resolution_alone():
    time = Timeline()
    time.at(0, WARN)
    time.config = settings(default="team", silences=[SILENCE])
    assert time.at(25, report(result(), result(name="other", nodes=(USERS,)))) == ["team: new"]
    assert time.at(26, PASS) == ["team: resolved"]


def test_a_silence_of_warnings_does_not_hide_an_escalation():
    time = Timeline(silences=[SILENCE | {"match": {"severity": "warn"}}])
    assert [time.at(0, WARN), time.at(1, FAIL)] == [[], ["team: new"]]


def test_an_outage_piles_up_no_repeats_and_the_interval_starts_on_delivery():
    time = Timeline(default=["team", "chat"])
    time.down = {"chat"}
    assert time.at(0, WARN) + time.at(30, WARN) == ["team: new", "team: repeated"]
    time.down = set()
    assert time.at(31) == ["chat: new"]
    assert time.at(54.5, WARN) == ["team: repeated"]


def test_what_waited_for_a_mistyped_url_goes_to_the_corrected_one_alone():
    time = Timeline(default=["team", "chta"])
    time.down = {"chta"}
    time.at(0, WARN)
    time.config = settings(default=["team", "chat"])
    assert time.at(1, WARN) == ["chat: new"]
    assert time.at(2, PASS) == ["team: resolved", "chat: resolved"]


def test_mail_that_an_owner_has_refused_for_a_day_goes_to_the_default():
    time = Timeline(email="smtp", routes=[{"to": "owner"}])
    time.down = {"smtp"}
    assert time.at(0, WARN) == []
    for _ in range(50):
        time.state.outboxes["owner:sales@example.com"].failed("no such user", START)
    assert time.at(24) == ["team: new"]
    assert time.state.outboxes == {}


def test_a_first_receiver_hears_what_had_only_been_logged():
    time = Timeline(default=[])
    assert time.at(0, WARN) == ["log: new"]
    time.config = settings(default="team")
    assert time.at(1, WARN) == ["team: new"]


def test_a_long_outage_ends_in_a_digest_and_the_state_stays_bounded(monkeypatch):
    monkeypatch.setattr(memory, "MAX_MESSAGES", 5)
    monkeypatch.setattr(memory, "MAX_NOTICES", 20)
    monkeypatch.setattr(memory, "MAX_FAULTS", 10)
    monkeypatch.setattr(memory, "MAX_RUNS", 8)
    time = Timeline()
    time.down = {"team"}
    for hour in range(50):
        time.at(hour, report(result("fail" if hour == 30 else "warn", f"t{hour}")))
    ((digest,),) = (box.messages for box in time.state.outboxes.values())
    assert (digest.runs, len(digest.notices), digest.dropped) == (50, 20, 30)
    assert digest.notices[0].alert.test == "t30"
    assert (len(time.state.faults), len(time.state.runs)) == (10, 8)


def test_a_fault_that_no_run_shows_any_more_is_forgotten():
    time = Timeline()
    time.at(0, WARN)
    time.at(24 * 91, report())
    assert time.state.faults == {}


def test_a_run_that_breaks_off_is_a_fault_of_its_own_target():
    prod, dev = (
        unfinished_run("shop", "job", [report(target=t, complete=False)], cancelled=False) for t in ("prod", "dev")
    )
    unknown = unfinished_run("shop", "job", [], cancelled=False)

    assert len({prod.key, dev.key, unknown.key}) == 3
    assert finished("job", [report(target="dev")]) == {dev.cleared_by, unknown.cleared_by}
