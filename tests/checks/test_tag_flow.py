import pytest

from gov_assets.checks.facts import Facts
from gov_assets.checks.policy_tags.flow import tag_flow
from gov_assets.lineage.result import FieldRef
from gov_assets.lineage.trace import trace
from gov_assets.model.config import Config, PolicyTagsConfig
from gov_assets.model.project import ColumnConfig
from gov_assets.model.table import LiveColumn, LiveTable
from gov_assets.model.tags import declared_tags, same_tag, tag_key, tag_label
from tests.support.factories import PII, SECRET, column, model, node, project, source

USERS = source("users", columns=["id", column("email", tag=PII), column("ssn", tag=SECRET)])
OUT = "model.shop.out"
RANKED = PolicyTagsConfig(names={"pii": PII, "secret": SECRET}, precedence=("secret", "pii"))


def flow(*nodes, tables=None, users=USERS):
    shop = project(users, *nodes)
    lineage = trace(shop, set(shop.nodes), tables or {})
    return tag_flow(shop, Facts(set(shop.nodes), Config(policy_tags=RANKED), lineage=lineage, tables=tables or {}))


def unresolved(node, **options):
    return flow(node, **options).why_unresolved(node)


def out(sql, reads=("users",), **fields):
    return model("out", sql, reads=reads, **fields)


def test_a_tag_is_the_same_in_any_project_spelling_and_location_case():
    assert same_tag(PII, "projects/123/locations/US/taxonomies/1/policyTags/1")
    assert not same_tag(PII, PII.replace("/us/", "/eu/"))
    assert not same_tag("pii", "secret")
    assert tag_key(f"{PII}/") is None
    assert [tag_label(tag, RANKED) for tag in (PII.replace("acme", "123"), "other")] == ["pii", "other"]


@pytest.mark.parametrize("value", [[PII], PII, [PII, SECRET], {"names": [PII]}, [None, PII]])
def test_a_misshapen_declaration_still_declares(value):
    assert declared_tags(source("a", columns=[column("`b`.c", policy_tags=value)])) == {"b.c": PII}


def test_inherited_tags_come_strongest_first_and_the_chain_follows_that_one():
    staged = model("staged", "select concat(email, ssn) as both from raw.users", reads=["users"], materialized="view")
    result = flow(staged, out("select `BOTH` as b from main.staged", ["staged"]))
    assert result.required(OUT) == result.carried(OUT) == {"b": (SECRET, PII)}
    assert result.chain(OUT, "B") == [FieldRef(USERS.id, "ssn"), FieldRef(staged.id, "both"), FieldRef(OUT, "b")]
    assert result.chain(USERS.id, "email") == [FieldRef(USERS.id, "email")]
    assert result.chain(USERS.id, "id") == []


def test_a_tag_that_a_model_declares_starts_there():
    staged = model("staged", "select id as N from raw.users", reads=["users"], columns=[column("n", tag=PII)])
    result = flow(staged, out("select * from main.staged", ["staged"]))
    assert result.required(staged.id) == {}
    assert result.chain(OUT, "N") == [FieldRef(staged.id, "N"), FieldRef(OUT, "N")]


@pytest.mark.parametrize(("name", "declared", "onward"), [("email", SECRET, (SECRET,)), ("ssn", PII, (SECRET, PII))])
def test_a_stronger_tag_replaces_the_inherited_one_and_a_weaker_does_not(name, declared, onward):
    assert flow(out(f"select {name} as c from raw.users", columns=[column("c", tag=declared)])).carried(OUT) == {
        "c": onward
    }


@pytest.mark.parametrize(
    "place", [{"meta": {"declassified": "salted"}}, {"config": ColumnConfig({"declassified": "salted"})}]
)
def test_declassified_ends_the_flow_even_in_an_ephemeral_model(place):
    sql = "select md5(email) as h, struct(email) as s, email from raw.users"
    hashed = model(
        "hashed", sql, reads=["users"], materialized="ephemeral", columns=[column("h", **place), column("s", **place)]
    )
    result = flow(hashed, out(f"with __dbt__cte__hashed as ({sql}) select * from __dbt__cte__hashed", ["hashed"]))
    assert result.required(OUT) == {"email": (PII,)}
    assert result.declassifications(hashed.id) == {"h": "salted", "s": "salted"}


@pytest.mark.parametrize("reason", [True, "", "  ", None])
def test_declassified_needs_a_reason(reason):
    result = flow(out("select email from raw.users", columns=[column("email", meta={"declassified": reason})]))
    assert result.required(OUT) == {"email": (PII,)}


def test_a_tag_on_a_struct_flows_from_all_its_fields():
    users = source("users", columns=[column("profile", tag=PII), "profile.city"])
    result = flow(out("select profile.city, profile.zip, id from raw.users"), users=users)
    assert list(result.required(OUT)) == ["city", "zip"]


def test_a_sources_live_tag_flows_too():
    live = LiveTable((LiveColumn("id", "INT64"), LiveColumn("EMAIL", "STRING")), {"id": SECRET})
    assert flow(out("select * from raw.users"), tables={USERS.id: live}).required(OUT) == {
        "id": (SECRET,),
        "EMAIL": (PII,),
    }


def test_a_catalog_that_lacks_a_tagged_column_does_not_hide_it():
    stale = {USERS.id: LiveTable((LiveColumn("id", "INT64"),))}
    assert list(flow(out("select * from raw.users"), tables=stale).required(OUT)) == ["email", "ssn"]


def test_a_tagged_column_that_the_compiled_sql_lacks_flows_to_a_reader_that_names_it():
    early = model("early", "select 1 as id", columns=[column("email", tag=PII)])
    assert list(flow(early, out("select email as e from main.early", ["early"])).required(OUT)) == ["e"]


def test_tags_flow_from_seeds_through_snapshots_and_along_hidden_reads():
    staff = node("seed", "staff", columns=[column("phone", tag=PII)])
    history = node("snapshot", "history", reads=["staff"], compiled_sql="select * from main.staff")
    assert flow(staff, history, out("select phone as p from main.history", [])).required(OUT) == {"p": (PII,)}


def test_tags_flow_through_a_source_that_is_a_models_table():
    staged = model("staged", "select email as e from raw.users", reads=["users"])
    twin = source("twin", schema="main", alias="staged")
    assert flow(staged, twin, out("select * from main.staged", ["twin"])).required(OUT) == {"e": (PII,)}


def test_two_sources_on_one_table_share_their_tags():
    again = source("again", alias="users", columns=["email"])
    assert list(flow(again, out("select * from raw.users", ["again"])).required(OUT)) == ["email", "ssn"]


def test_an_incremental_model_may_move_a_tag_between_its_own_columns():
    first = "select email as a, '' as b, '' as c from raw.users"
    result = flow(out(first, branch_sql=("select u.email as a, t.a as b, t.b as c from raw.users u, main.out t",)))
    assert [ref.path for ref in result.chain(OUT, "c")] == ["email", "a", "b", "c"]


def test_tags_go_round_a_cycle():
    back = model("back", "select e as b, again from main.out", reads=["out"])
    result = flow(back, out("select email as e, coalesce(k.b, k.again) as again from raw.users, main.back k"))
    assert list(result.required(back.id)) == ["b", "again"]
    assert [ref.path for ref in result.chain(back.id, "again")] == ["email", "e", "b", "again", "again"]


@pytest.mark.parametrize(
    "fields", [{"sql": None}, {"sql": "selec ("}, {"sql": "def model(): ...", "language": "python"}]
)
def test_a_model_that_cannot_be_analysed_is_unresolved_only_if_it_reads_tags(fields):
    assert unresolved(out(**fields))
    assert not unresolved(out(**fields), users=source("users", columns=["email"]))


def test_a_doubt_is_settled_by_the_tag_or_by_a_declassification():
    sql = "select 1 as a, 2 as b union all select * except (ssn) from raw.users where false union all select 3, 4"
    users = source("users", columns=[column("email", tag=PII)])
    assert unresolved(out(sql, columns=[column("a", tag=PII)]), users=users)
    assert not unresolved(
        out(sql, columns=[column("a", tag=PII), column("b", meta={"declassified": "x"})]), users=users
    )


def test_meta_lineage_states_what_cannot_be_analysed():
    mapping = {"contact": "raw.users.email", "who.key": ["users.SSN", "users.id"], "all": ["users.*"], "score": []}
    stated = out(None, language="python", meta={"lineage": mapping})
    assert flow(stated).required(OUT) == {"contact": (PII,), "who.key": (SECRET,), "all": (SECRET, PII)}
    assert not unresolved(stated)


def test_meta_lineage_cannot_hide_what_the_sql_shows():
    assert flow(out("select email from raw.users", meta={"lineage": {"email": []}})).required(OUT) == {"email": (PII,)}


@pytest.mark.parametrize(
    ("mapping", "reason"),
    [
        ({"a": "raw.users.emial"}, "Did you mean 'email'?"),
        ({"a": "user.email"}, "Did you mean 'users'?"),
        ({"a": ["email"]}, "not PARENT.COLUMN"),
        ({"a": [{"b": 1}]}, "not PARENT.COLUMN"),
        (["raw.users.email"], "must map each column"),
    ],
)
def test_a_mistake_in_meta_lineage_is_named(mapping, reason):
    assert reason in unresolved(out(None, meta={"lineage": mapping}))
