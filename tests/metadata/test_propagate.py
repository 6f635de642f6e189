import pytest
import yaml

from gov_assets.checks.facts import Facts
from gov_assets.editing.edits import Edits
from gov_assets.editing.yaml_project import ProjectYaml
from gov_assets.lineage.trace import trace
from gov_assets.metadata.propagate.descriptions import RECORD_NAME, rename_in_record
from gov_assets.metadata.propagate.propagation import Propagation
from gov_assets.model.config import Config, PolicyTagsConfig
from gov_assets.model.errors import GovError
from tests.support.factories import PII, SECRET, column, model, project, source

YAML = "models/_models.yml"
EMAIL = "select email from db.raw.users"


class Shop:
    def __init__(self, root):
        self.root = root
        (root / "models").mkdir()
        (root / "dbt_project.yml").write_text("name: shop\nmodels: {shop: {+persist_docs: {relation: true}}}")

    def propagate(self, *nodes, description="Mail", precedence=(), adapter="bigquery"):
        columns = [column("email", "string", PII, description=description), column("card", "string", SECRET)]
        built = project(source("users", columns=columns), *nodes, adapter=adapter)
        config = Config(policy_tags=PolicyTagsConfig({"pii": PII, "secret": SECRET}, precedence))
        facts = Facts(set(built.nodes), config, lineage=trace(built, set(built.nodes), {}, None))
        files = ProjectYaml(built, Edits(self.root))
        propagation = Propagation(files, facts)
        findings = propagation.run()
        self.derived = {item.column: item.origin for item in propagation.tagged if item.is_derived}
        self.edited = len(files.finish())
        files.edits.write()
        return [(item.code, item.node.split(".")[-1], item.column) for item in findings]

    def declare(self, name, sql, reads=("users",), **fields):
        """A model whose columns are those in its YAML, as dbt would read them."""
        entries = self.columns(name).items()
        columns = [column(n, description=e.get("description"), policy_tags=e.get("policy_tags")) for n, e in entries]
        return model(name, sql, reads=reads, yaml_path=YAML, columns=columns, **fields)

    def write(self, **models):
        entries = [{"name": name, "columns": columns} for name, columns in models.items()]
        (self.root / YAML).write_text(yaml.safe_dump({"models": entries}))

    def entry(self, name):
        return next(
            entry for entry in yaml.safe_load((self.root / YAML).read_text())["models"] if entry["name"] == name
        )

    def columns(self, name):
        return {entry.pop("name"): entry for entry in self.entry(name).get("columns", ())}


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


def reader(name, sql=EMAIL, reads=("users",), **fields):
    return model(name, sql, reads=reads, **fields)


def test_tags_follow_values_and_descriptions_follow_copies(shop):
    nodes = (
        reader("stg", "select email as address from db.raw.users", materialized="view"),
        reader("mart", "select address as contact, md5(address) as hashed, 1 as one from db.main.stg", ["stg"]),
    )
    assert shop.propagate(*nodes) == []
    assert shop.columns("stg") == {"address": {"description": "Mail"}}
    assert shop.columns("mart") == {
        "contact": {"description": "Mail", "policy_tags": [PII]},
        "hashed": {"policy_tags": [PII]},
    }


def test_a_derived_column_and_its_copies_are_listed_apart_from_plain_copies(shop):
    shop.propagate(
        reader("stg", "select email, md5(email) as hashed from db.raw.users", materialized="view"),
        reader("mart", "select email, hashed from db.main.stg", ["stg"]),
        reader("report", "select email as contact, hashed as key from db.main.mart", ["mart"]),
    )

    assert shop.derived == {"mart.hashed": "raw.users.email", "report.key": "mart.hashed"}


def test_a_second_run_changes_nothing_with_a_new_manifest_or_the_old_one(shop):
    shop.write(a=[])
    old = shop.declare("a", EMAIL)
    for node, edited in ((old, 2), (old, 0)):
        assert (shop.propagate(node), shop.edited) == ([], edited)
    assert (shop.propagate(shop.declare("a", EMAIL)), shop.edited) == ([], 0)


def test_a_carried_description_follows_its_origin_until_a_person_edits_it(shop):
    shop.propagate(reader("a"))
    shop.propagate(shop.declare("a", EMAIL), description="Newer")
    assert shop.columns("a")["email"]["description"] == "Newer"
    shop.write(a=[{"name": "email", "description": "Mine"}])
    shop.propagate(shop.declare("a", EMAIL), reader("b", "select email from db.main.a", ["a"]), description="Newest")
    assert [shop.columns(name)["email"]["description"] for name in "ab"] == ["Mine", "Mine"]


def test_what_a_person_wrote_after_the_manifest_stays(shop):
    shop.write(a=[])
    stale = shop.declare("a", EMAIL)
    shop.write(a=[{"name": "email", "description": "Mine", "policy_tags": [SECRET]}])
    assert (shop.propagate(stale), shop.edited) == ([("metadata-conflict", "a", "email")], 0)


def test_unranked_tags_are_a_conflict_and_ranked_ones_are_not(shop):
    both = reader("a", "select concat(email, card) as x from db.raw.users")
    assert (shop.propagate(both), shop.edited) == ([("metadata-conflict", "a", "x")], 0)
    assert shop.propagate(both, precedence=("secret", "pii")) == []
    assert shop.columns("a") == {"x": {"policy_tags": [SECRET]}}


def test_a_declared_tag_is_never_replaced_or_removed(shop):
    shop.write(a=[{"name": "card", "policy_tags": [PII]}, {"name": "one", "policy_tags": [PII]}])
    node = shop.declare("a", "select card, 1 as one from db.raw.users")
    assert (shop.propagate(node), shop.edited) == ([("metadata-conflict", "a", "card")], 0)


def test_a_declassified_column_gets_no_tag(shop):
    columns = [column("domain", meta={"declassified": "only the domain"})]
    node = reader("a", "select substr(email, 5) as domain from db.raw.users", columns=columns)
    assert (shop.propagate(node), shop.edited) == ([], 0)


def test_what_cannot_be_analysed_or_edited_is_reported(shop):
    nested = "select struct(email as mail) as s from db.raw.users"
    findings = shop.propagate(
        reader("py", None, language="python"),
        reader("foreign", package="vendor"),
        reader("strict", nested, contracted=True, columns=[column("s", "struct<mail string>")]),
    )
    assert sorted(findings) == [
        ("metadata-conflict", "foreign", "email"),
        ("metadata-conflict", "strict", "s.mail"),
        ("unresolved-lineage", "py", None),
    ]
    assert shop.edited == 0


def test_persist_docs_is_turned_on_and_keeps_what_it_inherits(shop):
    findings = shop.propagate(
        reader("a", persists_column_docs=False),
        reader("view", materialized="view", persists_column_docs=False),
        reader("own", persists_column_docs=False, raw_sql="{{ config(persist_docs={'relation': true}) }}"),
    )
    assert shop.entry("a")["config"] == {"persist_docs": {"relation": True, "columns": True}}
    assert "config" not in shop.entry("view")
    assert findings == [("metadata-conflict", "own", None)]


def test_a_tagged_entry_is_spelled_as_the_table_spells_it(shop):
    shop.write(a=[{"name": "mail"}])
    shop.propagate(shop.declare("a", "select email as Mail, struct(card as no) as s from db.raw.users"))
    assert {name: entry["policy_tags"] for name, entry in shop.columns("a").items()} == {
        "Mail": [PII],
        "s.no": [SECRET],
    }


def test_on_postgres_a_name_that_has_kept_its_capitals_is_quoted(shop):
    sql = 'select email as "Mail", email as Plain, email as "a.b" from db.raw.users -- Mail'

    shop.propagate(reader("a", sql), reader("b", "select * from db.main.a", ["a"]), adapter="postgres")

    quoted = [{name for name, entry in shop.columns(each).items() if entry.get("quote")} for each in "ab"]
    assert (quoted, "Plain" in shop.columns("b")) == ([{"Mail", "a.b"}] * 2, True)


@pytest.mark.parametrize(
    ("name", "selected", "is_safe"),
    [("ID", '"ID" as id, email', False), ("Region", "*", False), ("a || b", "1 as a, 2 as b, email", True)],
)
def test_on_postgres_persist_docs_stays_off_if_an_entry_may_need_quotes(shop, name, selected, is_safe):
    shop.write(a=[{"name": name}])
    first = shop.declare("a", f"select {selected} from db.raw.users", persists_column_docs=False)

    findings = shop.propagate(first, adapter="postgres")

    assert (shop.columns("a")[name], shop.columns("a")["email"]["policy_tags"]) == ({}, [PII])
    assert ("config" in shop.entry("a"), findings) == (is_safe, [] if is_safe else [("metadata-conflict", "a", None)])


def test_a_description_too_long_for_bigquery_is_cut(shop):
    assert shop.propagate(reader("a"), description="x" * 2000) == [("shortened-description", "a", "email")]
    assert len(shop.columns("a")["email"]["description"]) == 1024


def test_a_renamed_model_keeps_its_place_in_the_record(shop):
    shop.propagate(reader("a"))
    before, edits = (shop.root / RECORD_NAME).read_text(), Edits(shop.root)

    rename_in_record(edits, {"model.shop.a": "model.shop.b"})
    edits.write()

    assert before != (shop.root / RECORD_NAME).read_text() == before.replace("model.shop.a", "model.shop.b")


def test_a_record_of_a_later_version_is_refused(shop):
    (shop.root / RECORD_NAME).write_text('{"version": 2, "carried": {}}')
    with pytest.raises(GovError, match=RECORD_NAME):
        shop.propagate(reader("a"))
