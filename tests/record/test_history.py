"""What `gov history` makes of reports and dates."""

from datetime import UTC, datetime

import pytest

from gov_assets.model.errors import GovError
from gov_assets.model.finding import finding
from gov_assets.model.run import RunReport, StoredRun, TestResult
from gov_assets.model.table_status import ReadersSee
from gov_assets.record.history import history_of
from gov_assets.record.history_text import as_text
from gov_assets.record.periods import parse_since, parse_until
from gov_assets.report.run import cause_rows
from tests.audit.audits import HOSTILE

NOW = datetime(2026, 6, 15, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("meant", "spellings"),
    [
        ("2026-03-31", ["2026-03-31", "2026/3/31", "20260331", "31.03.2026", "3/31/2026", "March 31st, 2026"]),
        ("2026-03-31", ["31 mar 2026", "Tuesday, 31 March 2026", "2026-03-31T02:00+02:00", "31-Mar-2026"]),
        ("2026-03-31T14:30", ["2026-03-31 14:30", "2026-03-31T14:30:00Z", "31 March 2026 at 2:30 pm"]),
        ("2026-04-01", ["2026-Q2", "q2 2026", "2026-04", "April 2026"]),
        ("2026-04-04", ["04/04/2026"]),
        ("2026-06-14", ["yesterday"]),
        ("2026-06-01T12:00", ["14d", "2 weeks ago"]),
    ],
)
def test_since_takes_the_usual_spellings(meant, spellings):
    assert {parse_since(text, NOW) for text in spellings} == {datetime.fromisoformat(meant).replace(tzinfo=UTC)}


def test_since_refuses_an_ambiguous_date():
    with pytest.raises(GovError, match="could be 4 March 2026 or 3 April 2026"):
        parse_since("03/04/2026", NOW)


@pytest.mark.parametrize("text", ["", "soon", "31/03/26", "2026-02-30", "March 31", "0001-01-01T00:00+05:00"])
def test_since_refuses_what_is_no_date(text):
    with pytest.raises(GovError, match="is no date"):
        parse_since(text, NOW)


@pytest.mark.parametrize(
    ("text", "end"),
    [
        ("31 March 2026", "2026-04-01"),
        ("20260331", "2026-04-01"),
        ("2026-Q4", "2027-01-01"),
        ("February 2026", "2026-03-01"),
        ("2026", "2027-01-01"),
        ("yesterday", "2026-06-15"),
        ("2026-03-31 00:00", "2026-03-31"),
        ("14d", "2026-06-01T12:00"),
    ],
)
def test_until_counts_a_period_to_its_end(text, end):
    assert parse_until(text, NOW) == datetime.fromisoformat(end).replace(tzinfo=UTC)


def test_until_leaves_out_later_runs():
    history = history_of([stored(day) for day in (1, 2, 3)], None, None, None, parse_until("2026-06-02", NOW))

    assert [run.id for run in history.runs] == ["run1", "run2"]


def stored(day=1, target="prod", **fields):
    report = RunReport(project="shop", target=target, **fields)
    return StoredRun(id=f"run{day}", time=NOW.replace(day=day), reports=(report,))


def test_a_hold_names_the_test_that_caused_it():
    test = TestResult(id="test.shop.unique_id.1f", name="unique_id", status="fail", nodes=("model.shop.a",), failures=3)
    history = history_of([stored(tests=(test,), held={"model.shop.b": test.id})], None, "b", None)

    [event] = history.runs[0].events
    assert (event.kind, event.message) == ("held", "Because of unique_id: The test unique_id failed on 3 rows.")


def test_a_models_history_has_the_runs_that_did_not_finish():
    runs = [stored(1, complete=False), stored(2, complete=True), stored(3, complete=True, built=("model.shop.a",))]

    kinds = [[event.kind for event in run.events] for run in history_of(runs, None, "a", None).runs]

    assert kinds == [["unfinished"], [], ["published"]]


def test_runs_that_are_alike_are_shown_once_and_other_targets_are_left_out():
    runs = [stored(day, overrides={"source.shop.raw.a": "late"}) for day in (3, 1, 2)] + [stored(4, "dev")]
    text = as_text(history_of(runs, None, None, "prod"))

    assert text.count("Reason: late") == 1
    assert "The same in 2 more runs, the last at 2026-06-03 12:00 UTC." in text
    assert "3 runs. In all: 0 holds, 3 overrides" in text


def test_users_text_stays_text_and_dbts_message_is_left_out():
    fault = finding("x", "model.shop.a", HOSTILE, "")
    run = stored(findings=(fault,), overrides={"source.shop.raw.a": HOSTILE}, failed={"model.shop.b": "ann@x.io"})
    text = as_text(history_of([run], None, None, None))

    assert "\x1b" not in text
    assert "ann@x.io" not in text
    assert not [line for line in text.splitlines() if line.lstrip().startswith("::")]


def test_a_failed_model_says_once_what_readers_see():
    seen = ReadersSee(state="held", why="Readers still see the previous table, built on Monday.")
    failed = dict.fromkeys(("model.shop.a", "model.shop.b"), "No column.\n  Readers still see the previous table.")
    (report,) = stored(failed=failed, readers_see={"model.shop.a": seen}).reports

    assert [row[1:3] for row in cause_rows(report, str)] == [
        ("failed in dbt. No column.", seen.why),
        ("failed in dbt. No column. Readers still see the previous table.", ""),
    ]


def test_a_models_history_has_the_overrides_of_its_tests_and_no_test_that_only_compares_with_it():
    nodes = "model.shop.a", "model.shop.parent"
    test = TestResult(id="test.shop.known.1f", name="known", status="fail", nodes=nodes, column="id")
    runs = [stored(1, complete=True, tests=(test,)), stored(2, complete=True, overrides={test.id: "Late."})]

    def kinds(name, since=None):
        return [event.kind for run in history_of(runs, since, name, None).runs for event in run.events]

    assert (kinds("a"), kinds("a", NOW.replace(day=2)), kinds("parent")) == (["error", "override"], ["override"], [])
