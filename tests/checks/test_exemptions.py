"""Waivers, severities and the baseline."""

from datetime import date

import msgspec
import pytest

from gov_assets.adopt.known_failures import why_not_waived
from gov_assets.adopt.waiving import add_waivers
from gov_assets.checks.catalog import ALL_WORDS
from gov_assets.checks.exemptions import Exemptions, tolerating
from gov_assets.checks.facts import Facts
from gov_assets.dbt.results import NodeResult
from gov_assets.model.config import Config
from gov_assets.model.finding import Identity
from gov_assets.model.project import TestSettings
from tests.support.factories import model, node, project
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


LIMITED = node("test", "few", reads=["report"], test=TestSettings(limit=3))
TESTED = project(model("report"), LIMITED)
BOUNDED = WAIVER | {"code": "failed-test", "only": ["few"], "max_rows": 5, "expires": "2999-01-01"}


def with_waivers(*waivers):
    return Facts(set(TESTED.nodes), msgspec.convert({"waivers": waivers}, Config))


@pytest.mark.parametrize(("failures", "is_waived"), [(2, True), (3, False)])
def test_a_test_that_stopped_counting_at_its_limit_is_not_waived(failures, is_waived):
    assert bool(tolerating(TESTED, with_waivers(BOUNDED), LIMITED.id, failures)) == is_waived
    assert (why_not_waived(LIMITED, NodeResult(LIMITED.id, "fail", None, failures)) is None) == is_waived


@pytest.mark.parametrize(("test", "found"), [("few", []), ("gone", ["warn unused-waiver report"])])
def test_a_bounded_waiver_waits_only_for_a_test_that_exists(test, found):
    exemptions = Exemptions(TESTED, with_waivers(BOUNDED | {"only": [test]}), frozenset())

    assert brief(exemptions.upkeep(lambda _code, _node: True)) == found


def test_a_renewed_waiver_keeps_its_place():
    settings, renewed = {"waivers": [WAIVER, BOUNDED]}, WAIVER | {"expires": "2998-01-01"}

    add_waivers(settings, with_waivers(WAIVER, BOUNDED).config, [renewed], date(2027, 1, 1))

    assert settings["waivers"] == [renewed, BOUNDED]
