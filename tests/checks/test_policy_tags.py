import pytest

from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.parity import CHECK
from gov_assets.lineage.trace import trace
from gov_assets.model.config import Config, PolicyTagsConfig
from gov_assets.model.finding import Finding, Skipped
from gov_assets.model.table import LiveColumn, LiveTable, MissingTable, UnreadableTable
from tests.support.factories import PII, SECRET, column, model, node, project, source
from tests.support.judging import results_of

OTHER = PII.replace("policyTags/1", "policyTags/9")
USERS = source("users", columns=["id", column("email", tag=PII), column("ssn", tag=SECRET)])
OUT = "model.shop.out"


def results(*nodes, adapter="bigquery", precedence=(), tables=None, scope=None):
    shop = project(USERS, *nodes, adapter=adapter)
    config = Config(policy_tags=PolicyTagsConfig({"pii": PII, "secret": SECRET}, precedence))
    scope = scope or set(shop.nodes)
    return list(results_of(CHECK, shop, Facts(scope, config, lineage=trace(shop, scope), tables=tables or {})))


def findings(*nodes, **options):
    return [item for item in results(*nodes, **options) if isinstance(item, Finding)]


def summary(*nodes, **options):
    return [(item.code, item.column, item.severity) for item in findings(*nodes, **options)]


def out(sql="select email from raw.users", *columns, **fields):
    return model("out", sql, reads=["users"], columns=columns, **fields)


def tagged(**fields):
    return out("select email from raw.users", column("email", tag=PII), **fields)


def live(**tags):
    return LiveTable((LiveColumn("email", "STRING"),), tags)


def test_a_missing_tag_shows_the_chain():
    staged = model("staged", "select email as address from raw.users", reads=["users"], materialized="view")
    [item] = findings(staged, model("out", "select address as contact from main.staged", reads=["staged"]))
    assert item.identity == ("missing-policy-tag", OUT, "contact", "")
    assert (
        item.message == "out.contact holds pii and has no policy tag.\nraw.users.email -> staged.address -> out.contact"
    )


@pytest.mark.parametrize(
    ("materialized", "needs_tag"), [("table", True), ("incremental", True), ("view", False), ("ephemeral", False)]
)
def test_only_stored_relations_need_tags(materialized, needs_tag):
    assert bool(findings(out(materialized=materialized))) == needs_tag


@pytest.mark.parametrize(
    ("value", "declared", "precedence", "will_do"),
    [
        ("email", PII.replace("acme", "42").replace("/us/", "/US/"), (), True),
        ("email", SECRET, (), False),
        ("email", SECRET, ("secret", "pii"), True),
        ("email", SECRET, ("secret",), False),
        ("email", OTHER, (OTHER, "pii"), True),
        ("ssn", PII, ("secret", "pii"), False),
        ("email || ssn", PII, (), True),
        ("email || ssn", SECRET, (), True),
        ("email || ssn", OTHER, (), False),
        ("email || ssn", PII, ("secret",), False),
        ("email || ssn", SECRET, ("secret", "pii"), True),
    ],
)
def test_precedence(value, declared, precedence, will_do):
    found = summary(out(f"select {value} as c from raw.users", column("c", tag=declared)), precedence=precedence)
    assert found == ([] if will_do else [("missing-policy-tag", "c", "error")])


def test_a_node_that_is_only_read_from_the_scope_is_not_judged():
    reader = model("reader", "select 1 as a from main.out")
    assert findings(out(), reader, scope={reader.id}) == []


def test_an_unresolved_model_says_why():
    [item] = findings(out("def model(): ...", language="python"))
    assert item.code == "unresolved-lineage"
    assert item.message == "out reads tagged columns and cannot be analysed: it is a Python model."


UNAPPLIED = {
    "persist_docs": tagged(persists_column_docs=False),
    "does not inherit": node("snapshot", "out", compiled_sql="select 1 as a", columns=[column("a", tag=PII)]),
    "copy materialization": model("out", materialized="copy", columns=[column("a", tag=PII)]),
    "spelled Email": out("select 1 as Email", column("email", tag=PII)),
    "spelled s.Zip": out("select struct(1 as Zip) as s", column("s.zip", tag=PII)),
    "spelled Key": out("select * except (email, ssn), 1 as Key from raw.users", column("key", tag=PII)),
    "no such column": out("select 1 as a", column("b", tag=PII)),
    "with quotes": out("select 1 as a", column("`a`", tag=PII)),
    "is a struct": out("select struct(1 as zip) as s", column("s", tag=PII)),
    "only leaf fields": out("select f() as s", column("s", "array<struct<zip string>>", tag=PII)),
    "lists 2 tags": out("select 1 as a", column("a", policy_tags=[PII, SECRET])),
    "not a list": out("select 1 as a", column("a", policy_tags=PII)),
    "resource name": out("select 1 as a", column("a", tag="pii")),
    "eu and us": out("select 1 as a, 2 as b", column("a", tag=PII), column("b", tag=PII.replace("/us/", "/eu/"))),
    "1,001": model("out", columns=[column(f"c{i}", tag=f"{PII}{i}") for i in range(1001)]),
    "only with persist_docs": out(
        "select 1 as a", column("a", tag=PII), materialized="view", persists_column_docs=False
    ),
}


@pytest.mark.parametrize("words", UNAPPLIED)
def test_each_way_that_a_declared_tag_is_lost(words):
    [item] = findings(UNAPPLIED[words])
    assert (item.code, item.severity) == ("unapplied-policy-tag", "error")
    assert words in item.message + item.help
    elsewhere = findings(UNAPPLIED[words], adapter="duckdb")
    assert {item.severity for item in elsewhere} == ({"warn"} if words == "no such column" else set())


@pytest.mark.parametrize(
    "applied",
    [
        tagged(),
        tagged(materialized="view", persists_column_docs=False),
        tagged(materialized="ephemeral", persists_column_docs=False),
        out("select [struct(email as e)] as s from raw.users", column("s.e", tag=PII)),
        out("select [email] as l from raw.users", column("l", "array<string>", tag=PII)),
        out("select 1 as Email", column("email", "int64", tag=PII), contracted=True),
        out("select * except (ssn) from raw.users", column("EMAIL", tag=PII), column("unlisted", tag=PII)),
        node("seed", "out", columns=[column("a", tag=PII)], persists_column_docs=True),
    ],
)
def test_a_tag_that_is_applied_or_not_needed_passes(applied):
    assert findings(applied) == []


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (live(email=PII.replace("acme", "42")), []),
        (live(EMAIL=PII), []),
        (live(), ["email"]),
        (live(email=SECRET), ["email"]),
        (live(email=PII, id=PII), ["id"]),
        (MissingTable(), [None]),
        (UnreadableTable("403 denied"), [None]),
    ],
)
def test_a_models_live_tags_must_be_the_declared_ones(table, expected):
    assert summary(tagged(), tables={OUT: table}) == [("policy-tag-drift", path, "error") for path in expected]


def test_drift_on_a_source_is_a_warning_and_its_live_tag_is_required():
    found = summary(out("select id from raw.users"), tables={USERS.id: live(email=PII, id=PII)})
    assert found == [
        ("missing-policy-tag", "id", "error"),
        ("policy-tag-drift", "id", "warn"),
        ("policy-tag-drift", "ssn", "warn"),
    ]


@pytest.mark.parametrize(
    ("table", "adapter", "severities"),
    [
        (UnreadableTable("outage"), "bigquery", ["error"]),
        (MissingTable(), "bigquery", ["warn"]),
        (MissingTable(), "duckdb", []),
    ],
)
def test_a_source_that_declares_no_tag_could_have_live_ones(table, adapter, severities):
    plain = source("plain")
    assert [item.severity for item in findings(plain, tables={plain.id: table}, adapter=adapter)] == severities


def test_a_view_and_a_source_need_not_repeat_the_tag_that_they_inherit():
    twin = source("twin", schema="main", alias="out")
    assert findings(tagged(materialized="view"), tables={OUT: live()}) == []
    assert findings(tagged(), twin, tables={twin.id: live(email=PII)}) == []


@pytest.mark.parametrize(("adapter", "words"), [("duckdb", "DuckDB has no policy tags"), ("bigquery", "not looked up")])
def test_it_says_when_live_tags_were_not_compared(adapter, words):
    [skipped] = results(tagged(), adapter=adapter, tables={OUT: LiveTable(())})
    assert isinstance(skipped, Skipped)
    assert words in skipped.reason
    assert skipped.nodes == (OUT, USERS.id)


def test_live_findings_need_no_lineage():
    found = results_of(CHECK, project(USERS, tagged()), Facts({OUT}, tables={OUT: live()}))
    assert [item.identity for item in found] == [("policy-tag-drift", OUT, "email", "")]


@pytest.mark.parametrize(("key", "expected"), [("id", []), ("id || '-' || EMAIL", ["dbt_scd_id"])])
def test_a_snapshots_id_is_a_hash_of_its_key(key, expected):
    fields = {"snapshot_columns": ("dbt_scd_id", "dbt_valid_to"), "snapshot_key": key, "persists_column_docs": True}
    sql, columns = "select id, email from raw.users", [column("email", tag=PII)]
    snapshot = node("snapshot", "out", ["users"], columns=columns, compiled_sql=sql, **fields)

    assert [item.column for item in findings(snapshot)] == expected
