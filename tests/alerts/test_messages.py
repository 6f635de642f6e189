import pytest

from gov_assets.alerts.collect import collect
from gov_assets.alerts.message import Letter
from gov_assets.checks.facts import Facts
from gov_assets.gate.judge import judge
from gov_assets.model.table import Measurement
from tests.alerts.reports import ORDERS, RAW, USERS, finding, message, report, result
from tests.support.factories import project, source


def letter(run_report):
    return Letter("shop", message(run_report), "http://dagster/runs/run-1")


def codes(*reports):
    return [(alert.code, alert.severity) for alert in collect(reports)[0]]


def test_a_message_says_what_failed_whose_it_is_and_where_to_look():
    test = result(column="amount", stored_failures="`acme`.`audit`.`positive`", path="models/orders.yml")
    sent = letter(report(test, result("pass", "unique")))
    assert sent.title() == "shop (prod): 1 warning"
    assert sent.body(1000).splitlines() == [
        "warn[test-result] orders.amount",
        "  The test positive found 7 failing rows.",
        "  owner: Sales analytics (sales@example.com)",
        "  downstream: revenue and 2 more",
        "  failing rows: select * from `acme`.`audit`.`positive`",
        "  file: models/orders.yml",
        "",
        "Run: http://dagster/runs/run-1",
    ]


def test_a_stale_source_that_holds_300_models_is_one_alert():
    held = {f"model.shop.m{index}": RAW for index in range(300)}
    sent = letter(report(findings=(finding("stale-source", RAW, "It is 3 days old.", ""),), held=held))
    assert sent.title() == "shop (prod): 1 error"
    assert "held: m0, m1, m2, m3, m4 and 295 more" in sent.body(1000)


def test_models_held_by_a_test_are_listed_with_it():
    (alert,), _ = collect([report(result("fail"), held={USERS: "test.shop.positive"})])
    assert (alert.test, alert.held) == ("positive", ("users",))


def test_held_models_arrive_even_when_nothing_explains_them():
    assert codes(report(held={USERS: ORDERS})) == [("held", "error")]


def test_dbts_error_text_is_never_passed_on():
    sent = letter(report(failed={ORDERS: "Could not convert 'ada@example.com'"}, held={USERS: ORDERS}))
    assert "dbt failed to build orders" in sent.body(1000)
    assert "ada@" not in sent.body(1000) + str(sent.payload())


def test_the_error_of_a_freshness_query_is_not_passed_on_either():
    facts = Facts({RAW}, freshness={RAW: Measurement("unmeasured", reason="Invalid timestamp: 'ada@example.com'")})
    sent = letter(report(findings=judge(project(source("events")), facts).findings))
    assert "raw.events could not be measured." in sent.body(1000)
    assert "ada@" not in sent.body(1000) + str(sent.payload())


@pytest.mark.parametrize(
    ("nodes", "column", "label"),
    [
        ((ORDERS, USERS), "user_id", "orders"),
        ((ORDERS, USERS), None, "orders, users"),
        ((RAW, USERS), "user_id", "raw.events"),
        (("source.shop.raw.users", RAW), "user_id", "raw.users, raw.events"),
    ],
)
def test_a_test_of_several_nodes_is_one_alert_for_those_it_may_belong_to(nodes, column, label):
    (alert,), _ = collect([report(result(nodes=nodes, column=column))])
    assert alert.label == label


def test_an_override_arrives_with_its_reason():
    assert "Reason: vendor outage" in letter(report(overrides={RAW: "vendor outage"})).body(1000)


def test_a_retry_within_the_run_has_the_last_word():
    first = report(result("fail"), result("warn", "other"), failed={USERS: "time-out"}, complete=False)
    assert codes(first, report(result("pass"), built=(USERS,))) == [("test-result", "warn")]


@pytest.mark.parametrize("limit", [160, 1000, 4000, 30_000])
def test_a_long_message_fits_leads_with_errors_and_keeps_its_link(limit):
    body = letter(report(*(result("warn", f"t{index}") for index in range(2000)), result("fail", "last"))).body(limit)
    assert len(body) <= limit
    assert body.startswith("error[test-result] orders\n  The test last")
    assert body.endswith(f"... and {2001 - body.count('[test-result]'):,} more.\n\nRun: http://dagster/runs/run-1")
