"""Apprise's real services, each pointed at a server on 127.0.0.1."""

import json
import logging
from urllib.parse import urlsplit

import pytest
from apprise.plugins import pagerduty, slack
from requests.adapters import HTTPAdapter

from gov_assets.alerts import dispatch
from gov_assets.alerts.dispatch import Dispatch
from gov_assets.alerts.memory import AlertState, Memory
from gov_assets.model.run import NodeSummary
from tests.alerts.reports import ORDERS, USERS, finding, outcome, report, result, settings, transport

pytestmark = pytest.mark.slow

HOSTILE = "<!channel> <@U123> @everyone @here <at>Ann</at> <b>x</b> [click](http://127.0.0.1/x) *bold*\r\nBcc: a@b.c"


@pytest.fixture
def services(hook, monkeypatch):
    """URLs of hosted services whose endpoints are the local webhook."""
    send = HTTPAdapter.send

    def send_locally(adapter, request, **options):
        assert urlsplit(request.url).netloc == hook.address
        request.url = request.url.replace("https://", "http://", 1)
        return send(adapter, request, **options)

    monkeypatch.setattr(HTTPAdapter, "send", send_locally)
    monkeypatch.setattr(slack.NotifySlack, "webhook_url", f"http://{hook.address}/slack")
    monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, "us", f"http://{hook.address}/pagerduty")
    return {
        "slack": "slack://T000/B000/XXXX",
        "teams": f"workflow://{hook.address}/abc123/signature",
        "pagerduty": "pagerduty://routing@key",
    }


class Sender:
    def __init__(self, environ=None, **keys):
        self.now = 0
        self.memory = Memory(AlertState(), settings(**keys), environ or {})

    def send(self, *reports):
        """Returns the problems."""
        for run_report in reports:
            self.memory.observe(outcome(f"run-{len(self.memory.state.runs)}", self.now, run_report), self.now)
        sending = Dispatch(self.memory, transport(self.memory.config, **self.memory.environ), list, lambda: self.now)
        sending.run(30)
        return sending.problems()


def test_a_webhook_gets_the_text_and_the_findings(hook):
    denied = finding("unauthorized-reference", ORDERS, "It may not read users.", "Ask.", related=USERS)
    sender = Sender(default=hook.url, dagster_url="https://dagster.example.com/prod/")
    assert sender.send(report(result(), findings=(denied,))) == []
    (body,) = hook.received
    assert (body["title"], body["type"]) == ("shop (prod): 1 error, 1 warning", "failure")
    assert body["run_url"] == "https://dagster.example.com/prod/runs/run-0"
    assert body["run_url"] in body["message"]
    assert [(each["check"], each["node"], each["related"], each["failing_rows"]) for each in body["findings"]] == [
        ("authorization", ORDERS, USERS, None),
        ("dbt_test", ORDERS, None, 7),
    ]


def test_a_plain_http_url_is_a_webhook(hook):
    assert Sender({"URL": f" http://{hook.address}/a?token=b\n"}, default="${URL}").send(report(result())) == []
    assert hook.received[0]["findings"][0]["test"] == "positive"


def test_each_owner_gets_only_their_own_mail(mail):
    sender = Sender(email=f"{mail.url}&cc=boss@example.com", default="owner")
    assert sender.send(report(result(), result(name="named", nodes=(USERS,)))) == []
    bodies = {tuple(each.recipients): each.get_body().get_content() for each in mail.received}
    assert {to: ("positive" in body, "named" in body) for to, body in bodies.items()} == {
        ("sales@example.com",): (True, False),
        ("crm@example.com",): (False, True),
    }


def hostile_report():
    nodes = {ORDERS: NodeSummary(label=HOSTILE, owner_name=HOSTILE, downstream=(HOSTILE,), downstream_count=1)}
    return report(result(name=HOSTILE, path=HOSTILE), overrides={ORDERS: HOSTILE}, nodes=nodes, target=HOSTILE)


@pytest.mark.parametrize(
    ("service", "options"), [("slack", ""), ("slack", "?format=markdown"), ("slack", "?blocks=yes"), ("teams", "")]
)
def test_names_cannot_ping_or_inject_markup(hook, services, service, options):
    assert Sender(default=services[service] + options).send(hostile_report()) == []
    sent = json.dumps(hook.received, ensure_ascii=False)
    assert "channel" in sent
    for markup in ("<!", "<@", "<at>", "<b>", "@everyone", "@here", "](", "*bold*", "\\nBcc", '"mention"'):
        assert markup not in sent


def test_names_cannot_add_mail_headers_or_html(mail):
    assert Sender(default=mail.url).send(hostile_report()) == []
    (sent,) = mail.received
    assert (sent.recipients, sent["Bcc"], sent.get_content_type()) == (["team@example.com"], None, "text/plain")


def test_teams_gets_one_card_with_more_than_1000_characters_and_the_link(hook, services):
    Sender(default=services["teams"]).send(report(*(result(name=f"t_{index}") for index in range(300))))
    (card,) = hook.received
    text = card["attachments"][0]["content"]["body"][-1]["text"]
    assert 5000 < len(text) < 20_000
    assert text.replace("\\", "").endswith("/runs/run-0")


def test_pagerduty_opens_and_closes_an_incident_for_each_fault(hook, services):
    Sender(default=services["pagerduty"]).send(report(result("fail"), result("fail", "b")), report(result("pass", "b")))
    first, second, end = hook.received
    assert [each["event_action"] for each in hook.received] == ["trigger", "trigger", "resolve"]
    assert first["dedup_key"] != second["dedup_key"] == end["dedup_key"]


def test_a_redirect_is_not_followed(hook, other_hook):
    hook.status, hook.headers = 307, {"Location": f"http://{other_hook.address}/"}
    assert "HTTP status 307" in Sender(default=hook.url).send(report(result()))[0]
    assert other_hook.requests == 0


def test_a_dead_receiver_is_tried_less_and_less_often_and_then_catches_up_in_order(hook, other_hook):
    hook.status = 503
    sender = Sender(default=[hook.url, other_hook.url])
    (problem,) = sender.send(report(result()), report(result("pass")))
    assert problem.startswith("alerts.default[0] (json://): it answered with HTTP status 503. Messages kept: 2.")
    assert len(other_hook.received) == 2
    tries = []
    for sender.now in (59, 60, 179, 180, 419, 420):
        assert sender.send()
        tries.append(hook.requests)
    assert tries == [1, 2, 2, 3, 3, 4]
    hook.status, sender.now = 200, 900
    assert sender.send() == []
    assert hook.received == other_hook.received


def test_a_receiver_that_hangs_does_not_hold_up_the_others(hook, other_hook, monkeypatch):
    monkeypatch.setattr(dispatch, "SEND_TIMEOUT", 3)
    hook.hangs = True
    (problem,) = Sender(default=[hook.url, other_hook.url]).send(report(result()), report(result("pass")))
    assert "did not answer" in problem
    assert len(other_hook.received) == 2


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("${UNSET}", "the environment variable UNSET is not set"),
        ("${EMPTY}", "its value is empty"),
        ("hunter2", "not a URL"),
        ("nonsense://hunter2@127.0.0.1", "not a URL"),
        ("json://hunter2:hunter2@127.0.0.1/?method=hunter2", "not a URL"),
        ("http://[hunter2", "not a URL"),
        ("json://me:hunter2@127.0.0.1:{port}/hunter2", "connection failed"),
        ("mailto://me:hunter2@127.0.0.1:{port}?from=a@example.com", "connection failed"),
    ],
)
def test_a_bad_url_names_its_route_and_never_the_secret(url, cause, hook, caplog, refusing_port):
    caplog.set_level(logging.DEBUG)
    sender = Sender({"EMPTY": ""}, routes=[{"to": [hook.url, url.replace("{port}", str(refusing_port))]}])
    (problem,) = sender.send(report(result()))
    assert problem.startswith("alerts.routes[0].to[1]")
    assert cause in problem
    assert "hunter2" not in problem + caplog.text + repr(sender.memory.state)
    assert len(hook.received) == 1


def test_bad_settings_show_before_there_is_anything_to_send(hook):
    assert Sender(default="${TEAM}", email=hook.url, dagster_url="${UI}").send() == [
        "alerts.default[0] (${TEAM}): the environment variable TEAM is not set.",
        "alerts.email: the mail server must be a mailto:// or mailtos:// URL.",
        "alerts.dagster_url: the environment variable UI is not set.",
    ]
