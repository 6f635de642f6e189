"""Every kind of dbt test reaches a webhook from one real `gov build --alert`, and `gov alerts test` on that project."""

import json
import subprocess
import sys

import duckdb
import pytest
from click.testing import CliRunner

from gov_assets.cli.main import gov
from tests.alerts.small_project import ERRORS, SECRET_VALUE, write_project
from tests.support.receivers import Webhook

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def team():
    with Webhook() as hook:
        yield hook


@pytest.fixture(scope="module")
def folder(tmp_path_factory, team):
    return write_project(tmp_path_factory.mktemp("kinds"), f"{{default: ['{team.url}']}}", ERRORS)


@pytest.fixture(scope="module")
def sent(folder, team):
    command = [sys.executable, "-m", "gov_assets", "build", "--alert", "--project-dir", folder]
    build = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert (build.returncode, len(team.received)) == (1, 1), build.stdout + build.stderr
    return team.received[0]


def alert_of(sent, test):
    (alert,) = (each for each in sent["findings"] if each["test"] == test)
    return alert


@pytest.mark.parametrize(
    ("test", "severity", "nodes", "rows"),
    [
        ("warn_on_model", "warn", ["model.kinds.orders"], 1),
        ("meets_warn_if", "warn", ["model.kinds.orders"], 1),
        ("error_on_model", "error", ["model.kinds.payers"], 1),
        ("on_source", "warn", ["source.kinds.raw.orders"], 1),
        ("two_models", "warn", ["model.kinds.orders", "model.kinds.customers"], 1),
        ("source_to_source", "warn", ["source.kinds.raw.orders", "source.kinds.raw.customers"], 1),
        ("on_ephemeral", "warn", ["model.kinds.recent"], 1),
        ("unit", "error", ["model.kinds.doubled"], None),
    ],
)
def test_each_kind_of_dbt_test_arrives_once(sent, test, severity, nodes, rows):
    alert = alert_of(sent, test)
    assert (alert["severity"], alert["failing_rows"]) == (severity, rows)
    assert alert["node"] in nodes


def test_nothing_arrives_but_those_and_the_model_that_dbt_could_not_build(sent):
    assert sent["title"] == "kinds (dev): 3 errors, 6 warnings"
    assert [(each["code"], each["node"]) for each in sent["findings"] if not each["test"]] == [
        ("failed-build", "model.kinds.broken")
    ]


def test_an_alert_has_the_owner_and_what_is_held(sent):
    assert alert_of(sent, "two_models")["owners"] == ["Sales analytics (sales@example.com)"]
    assert alert_of(sent, "error_on_model")["held"] == ["payer_count", "payers"]
    assert alert_of(sent, "on_ephemeral")["downstream"] == ["recent_count"]


def test_the_query_finds_the_failing_rows_and_the_message_holds_none(sent, folder):
    with duckdb.connect(folder / "kinds.duckdb", read_only=True) as connection:
        assert connection.sql(alert_of(sent, "warn_on_model")["failures_query"]).fetchall() == [(SECRET_VALUE, 1)]
    assert SECRET_VALUE not in json.dumps(sent)


@pytest.fixture
def alerts_test(folder, tmp_path):
    def run(alerts, *arguments):
        (tmp_path / "other.yml").write_text(f"alerts: {json.dumps(alerts)}")
        options = ["--project-dir", str(folder), "--config", str(tmp_path / "other.yml")]
        outcome = CliRunner().invoke(gov, ["alerts", "test", *arguments, *options], catch_exceptions=False)
        return outcome.exit_code, outcome.output.splitlines()

    return run


def test_alerts_test_shows_the_receivers_and_sends_a_sample(alerts_test, hook, mail):
    alerts = {"email": mail.url, "routes": [{"match": {"group": "sales"}, "to": [hook.url, "owner"]}]}
    assert alerts_test(alerts, "warn_on_model", "--dry-run")[0] == 0
    assert hook.received == mail.received == []
    assert alerts_test(alerts, "orders") == (
        0,
        [
            "warn[test-result] orders, owner: Sales analytics (sales@example.com)",
            "  alerts.routes[0].to[0] (json://): sent",
            "  alerts.routes[0].to[1] (sales@example.com): sent",
        ],
    )
    assert "sample" in hook.received[0]["message"]
    assert mail.received[0].recipients == ["sales@example.com"]


@pytest.mark.parametrize(
    ("alerts", "arguments", "status", "said"),
    [
        ({}, ["raw.orders"], 1, "No receiver"),
        ({"default": "${GOV_UNSET}"}, ["orders"], 1, "GOV_UNSET is not set"),
        ({"routes": [{"match": {"check": "build"}, "to": "x"}]}, ["orders", "--check", "build"], 1, "routes[0].to[0]"),
        ({"default": "owner"}, ["orders"], 1, "Set alerts.email"),
        ({"silences": [{"match": {}, "reason": "known", "expires": "2999-01-01"}]}, ["orders"], 1, "2999-01-01: known"),
        ({"routes": [{"match": {"group": "sale"}, "to": "x"}]}, ["orders"], 1, "Did you mean 'sales'?"),
        ({}, ["ordrs"], 2, "Did you mean 'orders'?"),
        ({}, ["orders", "--code", "held", "--check", "run"], 2, "belongs to the check build"),
    ],
)
def test_alerts_test_says_why_nobody_would_hear(alerts_test, alerts, arguments, status, said):
    exit_code, lines = alerts_test(alerts, *arguments)
    assert exit_code == status
    assert said in "\n".join(lines)
