import pytest

from gov_assets.alerts.routing import AlertSubject, receivers_for, subject_for, unreachable_owner
from gov_assets.model.errors import GovError
from gov_assets.model.project import Group
from gov_assets.workspace.settings import load_settings
from tests.alerts.reports import settings
from tests.support.factories import model, project

SHOP = project(
    model("stg_orders", group="sales", tags=("daily", "core")),
    model("users"),
    groups={"sales": Group("sales", "Sales analytics", ("Sales@example.com",))},
)
ORDERS = subject_for(SHOP, "model.shop.stg_orders", "dbt_test", "warn", code="test-result", test="positive")
USERS = subject_for(SHOP, "model.shop.users", "dbt_test", "warn")


def where(config, *subjects, **environ):
    return [each.address or each.url for each in receivers_for(config, *subjects or [ORDERS], environ=environ)]


@pytest.mark.parametrize(
    ("key", "hit", "miss"),
    [
        ("group", "Sales", "sale"),
        ("group", ["crm", "sales"], ["crm", "hr"]),
        ("owner", "sales@example.com", "crm@example.com"),
        ("owner", "Sales analytics", "Sales"),
        ("tag", "core", "hourly"),
        ("check", "dbt_test", "authorization"),
        ("code", "test-result", "failed-test"),
        ("severity", "WARN", "error"),
        ("node", "stg_.*", "stg"),
        ("node", "stg_*", "int_*"),
        ("node", "*_orders", "*_users"),
        ("node", r"[a-z]*_\w*", r"\d*"),
        ("node", "model.shop.stg_orders", "orders"),
        ("node", "positive", "negative"),
    ],
)
def test_a_route_matches_by(key, hit, miss):
    def routed(value):
        return where(settings(default="rest", routes=[{"match": {key: value}, "to": "route"}]))

    assert (routed(hit), routed(miss)) == (["route"], ["rest"])


def test_every_key_of_a_match_must_hold():
    assert where(settings(routes=[{"match": {"group": "sales", "severity": "error"}, "to": "a"}])) == []


def test_the_first_match_wins_unless_it_continues():
    routes = [{"to": ["a", "b"], "continue": True}, {"match": {"tag": "x"}, "to": "x"}, {"to": ["b", "c"]}, {"to": "d"}]
    assert where(settings(default="rest", routes=routes)) == ["a", "b", "c"]


def test_an_alert_about_two_nodes_reaches_the_routes_of_both():
    routes = [{"match": {"group": "sales"}, "to": "a"}, {"match": {"node": "users"}, "to": "b"}]
    assert where(settings(default="rest", routes=routes), ORDERS, USERS) == ["a", "b"]


def test_owner_is_reached_through_the_mail_server_or_any_mail_receiver():
    routes = [{"to": "owner"}]
    assert where(settings(email="${SMTP}", routes=routes)) == ["sales@example.com"]
    assert where(settings(default="${TEAM}", routes=routes), TEAM="mailto://127.0.0.1") == ["sales@example.com"]


@pytest.mark.parametrize(("email", "subject", "why"), [(None, ORDERS, "alerts.email"), ("m", USERS, "no dbt group")])
def test_default_catches_what_no_owner_can_hear(email, subject, why):
    config = settings(default="rest", email=email, routes=[{"to": "owner"}])
    assert where(config, subject) == ["rest"]
    assert why in unreachable_owner(config, subject, {})


def test_a_node_pattern_does_not_match_an_alert_about_a_whole_run():
    config = settings(default="rest", routes=[{"match": {"node": ".*"}, "to": "a"}])
    assert where(config, AlertSubject(check="run", severity="error")) == ["rest"]


def load(tmp_path, text):
    (tmp_path / "governance.yml").write_text(f"alerts:\n{text}")
    return load_settings(tmp_path / "governance.yml", {}).config.alerts


def test_settings_load_with_their_variables_unset(tmp_path):
    config = load(
        tmp_path,
        """
  default: ["${DATA_TEAM_URL}"]
  routes: [{match: {group: sales}, to: ["${SALES_URL}", owner]}]
  repeat_after: 1d 12h
  silences:
    - {match: {node: a}, reason: known, expires: 2027-03-31}
    - {match: {node: b}, reason: known, expires: 2027-03-31T18:00:00+02:00}
""",
    )
    assert where(config) == ["${SALES_URL}"]
    assert config.repeat_interval().total_seconds() == 36 * 3600
    assert [f"{each.ends_at():%d %H:%M%z}" for each in config.silences] == ["31 23:59+0000", "31 18:00+0200"]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("routes: [{match: {grup: a}, to: b}]", "Did you mean 'group'"),
        ("routes: [{match: {check: autorization}, to: b}]", "Did you mean 'authorization'"),
        ("routes: [{match: {severity: warning}, to: b}]", "Did you mean 'warn'"),
        ("routes: [{match: {node: 'a('}, to: b}]", "no regular expression"),
        ("routes: [{match: {tag: []}, to: b}]", "tag is empty"),
        ("routes: [{to: []}]", "needs a receiver"),
        ("routes: [{to: ' '}]", "needs a receiver"),
        ("silences: [{match: {}, expires: 2027-01-01}]", "reason"),
        ("silences: [{match: {}, reason: ' ', expires: 2027-01-01}]", "needs a reason"),
        ("silences: [{match: {}, reason: x}]", "expires"),
        ("silences: [{match: {}, reason: x, expires: 01/02/2027}]", "Write it like 2027-03-31"),
        ("repeat_after: 24", "Write it like 30m"),
        ("repeat_after: -1h", "Write it like 30m"),
        ("repeat_after: 99999999999999w", "Write it like 30m"),
    ],
)
def test_bad_settings_name_their_line(tmp_path, text, error):
    with pytest.raises(GovError, match=rf"governance\.yml:[12]: alerts.*{error}"):
        load(tmp_path, f"  {text}")
