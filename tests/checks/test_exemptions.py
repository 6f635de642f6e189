"""Waivers, severities and the baseline."""

import pytest

from gov_assets.checks.catalog import ALL_WORDS
from gov_assets.model.finding import Identity
from tests.support.factories import model, project
from tests.support.judging import brief, judged

GRAPH = project(
    model("revenue", "select 1"), model("report", "select 1", reads=["revenue"]), model("other", "select 1")
)
DENIAL = "error unauthorized-reference report"
WAIVER = {"code": "unauthorized-reference", "node": "report", "reason": "Moving.", "expires": "2026-06-01"}


@pytest.mark.parametrize("fields", [{}, {"related": "revenue"}, {"node": "model.shop.report"}])
def test_a_waived_finding_stays_visible_until_the_end_of_its_last_day(fields):
    report = judged(GRAPH, {"waivers": [WAIVER | fields]})

    assert report.findings == ()
    assert [(item.code, item.reason, item.expires) for item in report.waived] == [
        (WAIVER["code"], "Moving.", "2026-06-01")
    ]


@pytest.mark.parametrize(
    ("fields", "upkeep"),
    [
        ({"expires": "2026-05-31"}, "warn expired-waiver report"),
        ({"related": "other"}, "warn unused-waiver report"),
        ({"node": "reprot"}, "warn unused-waiver reprot"),
    ],
)
def test_a_waiver_that_does_not_waive_is_reported(fields, upkeep):
    assert brief(judged(GRAPH, {"waivers": [WAIVER | fields]}).findings) == [DENIAL, upkeep]


@pytest.mark.parametrize(
    ("code", "only", "scope"),
    [
        ("unauthorized-reference", ALL_WORDS, {"model.shop.revenue"}),
        ("missing-contract", {"authorization"}, GRAPH.nodes),
        ("breaking-change", ALL_WORDS, GRAPH.nodes),
        ("stale-source", ALL_WORDS, GRAPH.nodes),
        ("policy-tag-drift", ALL_WORDS, GRAPH.nodes),
    ],
)
def test_a_waiver_outside_what_was_checked_is_left_alone(code, only, scope):
    report = judged(GRAPH, {"waivers": [WAIVER | {"code": code}]}, only, scope=set(scope))

    assert "unused-waiver" not in [item.code for item in report.findings]


@pytest.mark.parametrize(("severity", "expected"), [("warn", ["warn unauthorized-reference report"]), ("off", [])])
def test_severity_is_set_by_code(severity, expected):
    assert brief(judged(GRAPH, {"severity": {"unauthorized-reference": severity}}).findings) == expected


def test_the_baseline_passes_known_faults_and_reports_fixed_ones():
    known = Identity("unauthorized-reference", "model.shop.report", "", "model.shop.revenue")

    report = judged(GRAPH, {}, baseline=frozenset({known, known._replace(node="model.shop.other")}))

    assert brief(report.waived) == [DENIAL]
    assert brief(report.findings) == ["warn fixed-baseline-entry other"]
