import pytest
import yaml

from gov_assets.editing.edits import Edits
from gov_assets.editing.yaml_project import ProjectYaml
from gov_assets.metadata.lake.pull import Pull
from gov_assets.model.config import Config, PolicyTagsConfig
from gov_assets.model.errors import GovError
from tests.support.factories import PII, SECRET, column, model, project, source
from tests.support.fault_server import DENIED, field

pytestmark = pytest.mark.slow

WRITTEN = """\
# Ask the platform team before editing.
sources:
  - name: raw
    freshness: {error_after: {count: 1, period: day}}
    tables:
      - name: users  # one row a person
        meta: {authorize: ["*"]}
        columns:
          - name: ID
            data_type: integer
            description: Kept
            data_tests: [unique]
          - name: email
            data_type: string
            description: "{{ doc('email') }}"
            policy_tags: ["{{ var('pii') }}"]
"""
COLUMNS = [column("ID", "integer", description="Kept"), column("email", "string", PII, description="Mail")]
USERS = source("users", database="acme", columns=COLUMNS)
LIVE = [field("id", "INTEGER"), field("email", tag=PII, description="Mail")]


@pytest.fixture
def sources(tmp_path):
    (tmp_path / "dbt_project.yml").write_text("name: shop")
    (tmp_path / "models").mkdir()
    return tmp_path / "models/sources.yml"


@pytest.fixture
def pull(tmp_path, server, sources):
    def pull(*nodes, datasets=(), **fields):
        files = ProjectYaml(project(*nodes, **fields), Edits(tmp_path))
        findings = Pull(server.api(), files, Config(policy_tags=PolicyTagsConfig({"pii": PII})), "acme").run(datasets)
        files.finish().write()
        return [(item.code, item.column) for item in findings]

    return pull


def test_a_new_dataset_arrives_with_types_nested_fields_descriptions_and_tags(pull, server, sources):
    zip_code = field("zip", tag=PII.replace("acme", "1234"), description="郵便\n{{ x }}")
    server.put("raw.users", field("no", "BOOLEAN"), field("homes", "RECORD", mode="REPEATED", fields=[zip_code]))
    server.put("raw.built", field("id"))
    assert pull(model("built", database="acme", schema="raw"), datasets=["raw"]) == []
    escaped = "{% raw %}郵便\n{{ x }}{% endraw %}"
    columns = [
        {"name": "no", "data_type": "bool"},
        {"name": "homes", "data_type": "array"},
        {"name": "homes.zip", "data_type": "string", "description": escaped, "policy_tags": [PII]},
    ]
    assert yaml.safe_load(sources.read_text())["sources"] == [
        {"name": "raw", "tables": [{"name": "users", "columns": columns}]}
    ]


def test_what_people_wrote_stays(pull, server, sources):
    sources.write_text(WRITTEN)
    server.put("raw.users", *LIVE)
    assert (pull(USERS), sources.read_text()) == ([], WRITTEN)
    server.put("raw.users", *LIVE, field("age", "INTEGER"))
    server.put("raw.orders", description="Sales")
    pull(USERS)
    added = "          - name: age\n            data_type: int64\n      - name: orders\n        description: Sales\n"
    assert sources.read_text() == WRITTEN + added


def test_bigquery_wins_where_it_says_something_else(pull, server, sources):
    sources.write_text(WRITTEN)
    server.put("raw.users", field("id", description="New"), field("email", tag=SECRET))
    pull(USERS)
    identifier, email = yaml.safe_load(sources.read_text())["sources"][0]["tables"][0]["columns"]
    assert (identifier["data_type"], identifier["description"], email["policy_tags"]) == ("string", "New", [SECRET])


def test_tags_docs_blocks_and_entries_are_reported_and_never_removed(pull, server, sources):
    sources.write_text(WRITTEN)
    server.put("raw.users", field("email", description="Other"))
    assert pull(USERS, source("gone", database="acme")) == [
        ("metadata-conflict", "email"),
        ("metadata-conflict", "email"),
        ("not-in-lake", "ID"),
        ("not-in-lake", None),
    ]
    assert sources.read_text() == WRITTEN


def test_identifiers_wildcards_and_disabled_sources_are_not_added_again(pull, server, sources):
    sources.write_text("sources: [{name: raw, tables: [{name: events, identifier: events_*}]}]")
    for name in ("events_1", "events_2", "events", "off"):
        server.put(f"raw.{name}", field(f"of_{name}"))
    pull(source("events", database="acme", alias="events_*"), disabled={"off": source("off", database="acme")})
    tables = yaml.safe_load(sources.read_text())["sources"][0]["tables"]
    found = [(table["identifier"], table["columns"][0]["name"]) for table in tables]
    assert found == [("events_*", "of_events_2"), ("events", "of_events")]


def test_a_dataset_of_another_project_gets_a_source_of_its_own(pull, server, sources):
    sources.write_text(WRITTEN)
    server.put("raw.users")
    pull(USERS, datasets=["other-1.raw"])
    new = {"name": "other_1_raw", "database": "other-1", "schema": "raw", "tables": [{"name": "users"}]}
    assert yaml.safe_load(sources.read_text())["sources"][1] == new


@pytest.mark.parametrize(
    ("datasets", "problem"),
    [([], "no sources"), (["a b"], "is no dataset"), (["absent"], "acme.absent"), (["raw"], "Access Denied")],
)
def test_trouble_is_an_error_and_edits_nothing(pull, server, sources, datasets, problem):
    server.put("raw.users")
    server.faults["GET", "raw.users"] = [DENIED]
    with pytest.raises(GovError, match=problem):
        pull(datasets=datasets)
    assert not sources.exists()
