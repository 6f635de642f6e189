"""What the audit makes of past runs."""

import json

import pytest
from msgspec.structs import replace

from gov_assets.audit.export import as_json
from gov_assets.audit.page import as_html
from gov_assets.model.finding import finding
from gov_assets.model.project import Freshness
from gov_assets.model.run import StoredRun
from gov_assets.model.table import Measurement
from gov_assets.report.failures import failure_in_words
from tests.audit.audits import after, audited, result_of, stored_run
from tests.support.factories import data_test, model, node, source

A, B, OTHER = (f"model.shop.{name}" for name in ("a", "b", "other"))
UNIQUE = data_test("unique_id", on="a")
SHOP = (
    model("a", "select 1 as id", authorize="*"),
    model("b", "select id from db.main.a", reads=["a"], authorize="*"),
    model("other", "select 1 as id", authorize="*"),
    node("exposure", "board", reads=["b"]),
    UNIQUE,
)
PASSED, FAILED = (result_of(UNIQUE, "pass"),), (result_of(UNIQUE, "fail"),)
GOOD = {"built": (A, B, OTHER), "tests": PASSED}
BAD = {"built": (OTHER,), "tests": FAILED, "held": {A: UNIQUE.id, B: UNIQUE.id}}
IN_PLACE = finding("built-in-place", A, "a was built in place.", "grant it.", severity="warn")


def audit_after(*reports, **options):
    runs = (stored_run(len(reports) - number, **report) for number, report in enumerate(reports))
    return audited(*SHOP, chosen=options.pop("chosen", None), live=after(*runs, **options))


@pytest.mark.parametrize(
    ("reports", "health", "held", "verdict"),
    [
        ([GOOD], "healthy", (), "The latest run succeeded, and no table is held. No rule is broken."),
        ([GOOD, BAD], "broken", (A, B), "1 test failed. 2 tables are held."),
        ([BAD, GOOD], "healthy", (), "The latest run succeeded"),
        ([BAD, {"built": (OTHER,)}, {"job": "checks"}], "broken", (A, B), "1 test failed. 2 tables are held."),
        ([BAD, GOOD | {"target": "prod"}], "broken", (A, B), "1 test failed."),
        ([BAD, {"built": (A,), "tests": PASSED}], "warning", (B,), "1 table waits for a build."),
        ([GOOD | {"tests": FAILED}], "broken", (), "1 test failed."),
        ([GOOD | {"tests": (result_of(UNIQUE, "warn", allowed_because="known"),)}], "warning", (), "The latest run"),
        ([GOOD, {"failed": {A: "?"}, "held": {B: A}}], "broken", (B,), "dbt failed to build 1 model. 1 table is held."),
        ([GOOD | {"failed": {A: "a hook failed"}}], "broken", (), "dbt failed to build 1 model."),
        ([GOOD, {"complete": False, "target": ""}, {"job": "checks"}], "broken", (), "A recent run broke off."),
        ([GOOD, {"complete": False, "has_ended": False}], "warning", (), "The latest run has not ended."),
        ([{"complete": False}, GOOD], "healthy", (), "The latest run succeeded"),
        ([GOOD | {"findings": (IN_PLACE,)}, {"built": (OTHER,)}], "warning", (), "The latest run succeeded"),
        ([GOOD | {"findings": (IN_PLACE,)}, GOOD], "healthy", (), "The latest run succeeded"),
        ([{"held": {"model.shop.gone": "model.shop.gone"}}, GOOD], "healthy", (), "The latest run succeeded"),
        ([{"job": "checks"}], "warning", (), "No run has published a table."),
    ],
)
def test_the_runs_add_up_to_the_state_of_production(reports, health, held, verdict):
    audit = audit_after(*reports)

    assert (audit.production.health, audit.last_run.held) == (health, held)
    assert audit.summary.verdict.startswith(verdict)
    assert ("No rule is broken" in audit.summary.verdict) == (health != "broken")


def test_a_held_table_has_its_age_its_cause_and_its_dashboards():
    production = audit_after(GOOD, BAD, BAD).production
    [incident], (_, second, first) = production.incidents, production.runs

    assert (incident.node, incident.why) == (A, "The test unique_id on a failed on 3 rows.")
    assert [(item.node, item.reads, item.since) for item in incident.stopped] == [
        (A, None, second.time),
        (B, A, second.time),
    ]
    assert (second.id, first.id) == ("run2", "run3")
    assert production.published[B] == first.time
    assert [(item.node, item.tables) for item in production.exposures] == [("exposure.shop.board", (B, A))]


def test_a_later_hold_for_the_same_failed_test_is_the_same_incident():
    remembered = finding("failed-test", A, "It failed in an earlier run.", "", related=UNIQUE.id)
    [incident] = audit_after(BAD, {"findings": (remembered,), "held": {B: A}}).production.incidents

    assert (incident.cause, [item.node for item in incident.stopped]) == (UNIQUE.id, [A, B])


def test_a_partition_stays_held_when_another_is_published():
    audit = audit_after(BAD, GOOD, partitions=dict.fromkeys((A, UNIQUE.id), "2026-03-01"))

    assert [(item.node, item.partitions) for item in audit.production.incidents[0].stopped] == [(A, "2026-03-01")]
    assert audit.production.health == "broken"


def test_a_retried_step_cures_what_its_first_try_held():
    first, second = stored_run(1, **BAD), stored_run(1, **GOOD)

    assert audited(*SHOP, live=after(replace(first, reports=first.reports + second.reports))).production.incidents == ()


def test_a_selection_leaves_out_the_holds_of_other_nodes():
    audit = audit_after(BAD, chosen={OTHER})

    assert (audit.last_run.held, audit.production.incidents) == ((), ())


def test_a_report_that_cannot_be_read_is_never_taken_for_health():
    damaged = StoredRun(id="x", time=stored_run(1).time, problems=("it is damaged",))
    production = audited(*SHOP, live=after(stored_run(2, **GOOD), damaged)).production

    assert (production.health, production.verdict.endswith("A later run cannot be read.")) == ("warning", True)


def test_last_run_is_null_without_a_run_of_the_target():
    audit = audit_after(GOOD | {"target": "prod"})

    assert json.loads(as_json(audit))["last_run"] is None
    assert audit.production.notes == ("Runs are known for prod. Choose the target with `--target`.",)


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ('Parser Error: syntax error at or near "selct"', 'The SQL has a syntax error, at "selct".'),
        ('Syntax error: Unexpected identifier "selct" at [1:1]', 'The SQL has a syntax error, at "selct".'),
        ('syntax error at or near "lee"', "The SQL has a syntax error."),
        (
            'Referenced column "emial" not found in FROM clause',
            'The SQL names a column that does not exist, at "emial".',
        ),
        ("column u.emial does not exist", 'The SQL names a column that does not exist, at "emial".'),
        ("invalid identifier 'EMIAL'", 'The SQL names a column that does not exist, at "emial".'),
        ('relation "raw.usres" does not exist', 'The SQL names a table that does not exist, at "usres".'),
        ("Conversion Error: Could not convert string 'lee' to INT32", "A value cannot be converted or computed."),
        ("violates unique constraint\nDETAIL: Key (email)=(lee) already exists", "Its rows break a constraint."),
        ("something new about lee", "dbt reported an error."),
    ],
)
def test_dbts_error_is_told_without_its_data(message, words):
    assert failure_in_words(message, "selct emial from raw.usres") == f"{words} dbt's message is in the run's log."


def test_no_error_brings_a_value_onto_the_page():
    quoting = "Runtime Error Conversion Error: Could not convert string 'ann.lee' to TIMESTAMP"
    events = source("events", authorize="*", freshness=Freshness(error_after=60, loaded_at="at"))
    asking = model("asking", raw_sql="{{ run_query('q') }}")
    stale = finding("stale-source", events.id, f"It could not be measured: {quoting}", "")
    run = stored_run(1, failed={A: quoting}, held={B: A, OTHER: events.id}, findings=(stale,))
    known = {
        "freshness": {events.id: Measurement("unmeasured", reason=quoting)},
        "broken": {asking.id: "Compilation Error in model asking: ann.lee is unknown"},
    }
    audit = audited(*SHOP, events, asking, known=known, live=after(run))

    assert {problem.code for problem in audit.problems} == {"stale-source", "compile-error"}
    assert "ann.lee" not in as_html(audit) + as_json(audit).decode()
