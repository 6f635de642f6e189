from io import StringIO
from pathlib import Path

import pytest
from msgspec.structs import replace
from rich.console import Console

from gov_assets.audit.text import as_markdown, for_terminal
from gov_assets.model.alert_config import AlertsConfig, Match, Route
from gov_assets.model.config import Config
from gov_assets.model.finding import Identity
from gov_assets.model.project import Constraint, Freshness, Group, TestSettings
from gov_assets.model.table import LiveColumn, LiveTable
from tests.audit.audits import HOSTILE, audited, hostile_audit
from tests.support.factories import PII, column, data_test, model, node, source

HEARD = Config(alerts=AlertsConfig(default="json://secret@127.0.0.1"))
TO_SALES = Config(alerts=AlertsConfig(routes=(Route("${URL}", Match(group="sales")),)))
GROUPS = {
    "sales": Group("sales", "Sales", ("sales@acme.io",)),
    "todo": Group("todo", "TODO"),
    "sample": Group("sample", "Data", ("data@example.com",)),
    "empty": Group("empty"),
}
TYPED = [column("id", "int")]
KEYED = [column("id", "int", constraints=(Constraint("primary_key"),))]
REQUIRED = [column("id", "int", constraints=(Constraint("not_null"),))]
WARN_TEST = data_test("t", on="a", severity="warn", column="id")


@pytest.mark.parametrize(
    ("nodes", "config", "kind", "outcome"),
    [
        ([model("a")], Config(), "authorization", "blocks"),
        ([model("a")], Config(severity={"unauthorized-reference": "off"}), "authorization", "nothing"),
        ([model("a"), data_test("t", on="a")], Config(), "test", "blocks"),
        ([model("a"), WARN_TEST], Config(), "test", "nothing"),
        ([model("a"), WARN_TEST], HEARD, "test", "alerts"),
        ([model("a"), WARN_TEST], TO_SALES, "test", "nothing"),
        ([model("a", group="sales"), WARN_TEST], TO_SALES, "test", "alerts"),
        ([model("a", group="sales")], TO_SALES, "owner", "alerts"),
        ([model("a", group="sales")], HEARD, "owner", "nothing"),
        ([model("a", meta={"owner": "Sales"})], HEARD, "owner", "nothing"),
        ([model("a", access="private")], Config(), "access", "blocks"),
        ([model("a", access="public")], Config(), "access", "nothing"),
        ([model("a", contracted=True)], Config(), "contract", "blocks"),
        ([model("a", columns=TYPED)], HEARD, "column types", "alerts"),
        ([model("a", columns=TYPED, access="public")], HEARD, "column types", "blocks"),
        ([model("a", columns=KEYED, contracted=True)], Config(), "constraint", "nothing"),
        ([model("a", columns=REQUIRED, contracted=True)], Config(), "constraint", "blocks"),
        ([model("a", columns=REQUIRED)], Config(), "constraint", "nothing"),
        ([source("a", freshness=Freshness(error_after=60))], Config(), "freshness", "blocks"),
        ([source("a", freshness=Freshness(warn_after=60))], HEARD, "freshness", "alerts"),
        ([source("a", columns=[column("email", tag=PII)])], Config(), "policy tag", "blocks"),
        ([model("a", grants={"select": ["analysts"]})], Config(), "grants", "blocks"),
        ([model("a")], Config(destinations={"dev": ()}), "destination", "blocks"),
    ],
)
def test_what_happens_when_a_safeguard_is_broken(nodes, config, kind, outcome):
    audit = audited(*nodes, config=config, groups=GROUPS)

    assert [item.outcome for item in audit.safeguards if item.kind == kind] == [outcome]
    assert all(item.remedy for item in audit.safeguards if item.outcome == "nothing")
    assert "secret" not in repr(audit)


@pytest.mark.parametrize(
    ("settings", "outcome", "detail"),
    [
        ({"error_if": ">0"}, "blocks", "Failing rows hold"),
        ({"error_if": ">1000"}, "alerts", "nothing until 1,001 or more rows fail. Until then they are a warning."),
        ({"error_if": ">= 10", "warn_if": ">5"}, "nothing", "a warning only if their number is >5"),
        ({"error_if": ">1000", "limit": 500}, "alerts", "Failing rows are a warning."),
        ({"error_if": "> (select 5)"}, "alerts", "until the failing rows number > (select 5)"),
        ({"limit": 0}, "nothing", "Failing rows are not reported."),
    ],
)
def test_a_tests_thresholds_decide_what_it_does(settings, outcome, detail):
    test = node("test", "t", reads=["a"], test=TestSettings(attached_to="model.shop.a", **settings))
    [found] = (item for item in audited(model("a"), test, config=HEARD).safeguards if item.test)

    assert (found.outcome, bool(found.remedy)) == (outcome, outcome != "blocks")
    assert detail in found.detail


@pytest.mark.parametrize(
    ("loaded_at", "outcome"),
    [
        *((clock, "nothing") for clock in ("current_timestamp", "cast(NOW() as timestamp)", "select current_date")),
        ("{{ dbt.current_timestamp() }}", "nothing"),
        ("greatest(loaded_at, current_timestamp)", "nothing"),
        ("least(loaded_at, current_timestamp)", "blocks"),
        ("current_timestamp_of_load", "blocks"),
        ("select max(at) from t where at < current_timestamp", "blocks"),
    ],
)
def test_a_source_that_is_measured_by_the_clock_is_never_stale(loaded_at, outcome):
    audit = audited(source("a", authorize="*", freshness=Freshness(error_after=60, loaded_at=loaded_at)))

    assert [item.outcome for item in audit.safeguards] == [outcome]


USERS = source("users", authorize="*", columns=["id", column("email", tag=PII)])
COPY = model("copy", "select email from db.raw.users", reads=["users"])
UNTAGGED = {Identity("missing-policy-tag", COPY.id, "email", "")}
UNDOCUMENTED = model("a", "select 1 as x", columns=[column("x", tag=PII)], persists_column_docs=False)


@pytest.mark.parametrize(
    ("nodes", "known", "why"),
    [
        ([UNDOCUMENTED], {}, "only with persist_docs"),
        ([UNDOCUMENTED], {"baseline": {Identity("unapplied-policy-tag", "model.shop.a", "x", "")}}, "in the baseline"),
        ([model("a", columns=[column("x", meta={"policy_tags": [PII]})])], {}, "under the meta of a.x has no effect"),
        ([USERS, COPY], {"baseline": UNTAGGED}, "to copy.email, and that is let through: in the baseline"),
        ([USERS], {"tables": {USERS.id: LiveTable((LiveColumn("email", "STRING"),), {})}}, "never tags a source"),
    ],
)
def test_a_tag_that_protects_nothing_is_a_label(nodes, known, why):
    [tag] = (item for item in audited(*nodes, known=known).safeguards if item.kind == "policy tag")

    assert (tag.outcome, tag.detail.startswith("It is only a label."), bool(tag.remedy)) == ("nothing", True, True)
    assert why in tag.detail


def test_a_fault_holds_what_is_below_it_unless_a_rebuild_cures_it_or_it_is_let_through():
    promised = model("a", "select 1 as id", contracted=True, columns=TYPED)
    drifted = {"tables": {promised.id: LiveTable((LiveColumn("other", "INT64"),))}}
    below = model("below", "select 1 as n from db.main.copy", reads=["copy"])
    open_copy = replace(COPY, meta={"authorize": "*"})

    cured = audited(promised, known=drifted)
    assert (cured.summary.verdict, cured.held) == ("2 errors.", ())
    assert audited(USERS, open_copy, below).summary.verdict.startswith("1 error. 2 tables would not be built.")
    assert audited(USERS, open_copy, below, chosen={below.id}).held == (below.id,)
    assert audited(USERS, open_copy, below, known={"baseline": UNTAGGED}).summary.verdict == (
        "No rule is broken in what was evaluated. 1 known fault is let through. Nothing protects 1 sensitive column."
    )


def keyed(sql):
    return [
        model("a", "select 1 as id, 2 as other"),
        model("b", "select id as key, other from db.main.a", reads=["a"]),
        model("c", sql, reads=["b"]),
        WARN_TEST,
    ]


def with_a_test(stores_failures):
    settings = TestSettings(attached_to="model.shop.a", stores_failures=stores_failures)
    return [model("a"), node("test", "t", reads=["a"], test=settings)]


PRIVATE = [model("b", access="private"), model("c", access="private")]
TAGGED = {"authorize": "*", "columns": [column("email", tag=PII)]}

# By flag, projects in which `a` has it, and then ones that differ a little and do not.
CASES = {
    "missing-owner": ([[model("a")], [model("a", group="empty")]], [[model("a", group="sales")]]),
    "placeholder-owner": ([[model("a", group="todo")], [model("a", group="sample")]], [[model("a", group="sales")]]),
    "access-unlike-neighbours": (
        [[model("a"), *PRIVATE]],
        [
            [model("a", path="other/a.sql"), *PRIVATE],
            [model("a", raw_sql="{{ config(access='protected') }}"), *PRIVATE],
        ],
    ),
    "public-without-contract": ([[model("a", access="public")]], [[model("a", access="public", contracted=True)]]),
    "warn-test-on-key": (
        [
            keyed("select key from db.main.b group by 1"),
            keyed("select 1 as n from db.main.b x join db.main.b y using (key)"),
        ],
        [keyed("select max(key) as k from db.main.b group by other")],
    ),
    "missing-freshness": ([[source("a")]], [[source("a", freshness=Freshness(1, 2, "at"))]]),
    "untrusted-freshness": (
        [[source("a", freshness=Freshness(1, 2, field))] for field in (None, "current_timestamp()")],
        [[source("a", freshness=Freshness(1, 2, "at"))]],
    ),
    "data-dependent-columns": ([[model("a", raw_sql="{% set x = run_query('q') %}")]], [[model("a", "select 1")]]),
    "unstored-failures": ([with_a_test(False)], [with_a_test(True)]),
    "missing-grants": (
        [[model("a")], [model("a", **TAGGED)]],
        [[model("a", authorize="*")], [model("a", grants={"select": []})], [model("a", materialized="ephemeral")]],
    ),
    "granted-to-everyone": (
        [[model("a", grants={"select": [who]})] for who in ("PUBLIC", "specialGroup:allAuthenticatedUsers")],
        [
            [model("a", grants={"select": ["public_relations"]})],
            [model("a", authorize="*", grants={"select": "public"})],
        ],
    ),
}


def flags_of_a(*nodes, config=HEARD, **fields):
    audit = audited(*nodes, config=config, groups=GROUPS, **fields)
    return {flag.code for flag in audit.flags if flag.node.endswith(".a")}


@pytest.mark.parametrize("code", CASES)
def test_each_flag_is_raised_for_its_cause_only(code):
    raised, spared = CASES[code]

    assert [code in flags_of_a(*nodes) for nodes in raised + spared] == [True] * len(raised) + [False] * len(spared)


def test_a_warning_needs_a_receiver():
    assert "warning-without-receiver" in flags_of_a(model("a"), WARN_TEST, config=Config())
    assert "warning-without-receiver" not in flags_of_a(model("a"), WARN_TEST)


@pytest.mark.parametrize(
    ("settings", "sql", "inherited"),
    [
        ("{+group: sales}", "", True),
        ("{a: {+group: sales}}", "", False),
        ("{+group: x}", "{{ config(group='sales') }}", False),
    ],
)
def test_a_group_is_inherited_only_from_a_folder(tmp_path: Path, settings, sql, inherited):
    (tmp_path / "dbt_project.yml").write_text(f"models: {{shop: {settings}}}")

    assert ("inherited-group" in flags_of_a(model("a", group="sales", raw_sql=sql), root=tmp_path)) == inherited


def test_users_text_stays_text_in_the_terminal_and_in_markdown():
    audit, screen = hostile_audit(), StringIO()
    Console(file=screen, width=1000).print(for_terminal(audit, everything=True))

    assert HOSTILE.replace("\n", " ").replace("\x1b", " ") in screen.getvalue()
    assert "\x1b" not in screen.getvalue()
    assert not [line for line in screen.getvalue().splitlines() if line.lstrip().startswith("::")]
    assert "<" not in as_markdown(audit)
