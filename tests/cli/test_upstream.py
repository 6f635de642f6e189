"""Rules and tags that cross from one dbt project into another."""

import gzip
import json

import pytest
from click.testing import CliRunner

from gov_assets.cli.main import gov
from tests.support.factories import PII

MARKS = {"policy_tags": {"from_meta": ["contains_pii"]}}
EMAIL = {"email": {"name": "email", "meta": {"contains_pii": True}}}
PEOPLE = "select email as contact from db.crm.people"


def entry(project, name, sql="select 1", reads=(), kind="model", schema=None, rules=None, **fields):
    schema = schema or ("crm" if project == "up" else project)
    meta = {} if rules is None else {"authorize": rules}
    return {
        "unique_id": f"{kind}.{project}.{'shared.' * (kind == 'source')}{name}",
        "resource_type": kind,
        "name": name,
        "package_name": project,
        "fqn": [project, name],
        "database": "db",
        "schema": schema,
        "alias": name,
        "relation_name": f"db.{schema}.{name}",
        "original_file_path": f"models/marts/{name}.sql",
        "depends_on": {"nodes": list(reads)},
        "config": {"materialized": fields.pop("materialized", "table"), "meta": meta},
        **({"source_name": "shared"} if kind == "source" else {"raw_code": sql, "compiled_code": sql}),
        **fields,
    }


def people(**fields):
    return entry("up", "people", **{"sql": "select 1 as id, 'a' as email", **fields})


def shared(name="people", project="down", **fields):
    return entry(project, name, kind="source", **{"schema": "crm", **fields})


def reader(name="contacts", sql=PEOPLE, reads=("source.down.shared.people",), **fields):
    return entry("down", name, sql, reads, **fields)


def manifest(project, *entries):
    version = "https://schemas.getdbt.com/dbt/manifest/v12.json"
    by_id = {item["unique_id"]: item for item in entries}
    sources = {key: by_id.pop(key) for key in list(by_id) if key.startswith("source.")}
    metadata = {"dbt_schema_version": version, "project_name": project, "adapter_type": "duckdb"}
    return json.dumps({"metadata": metadata, "nodes": by_id, "sources": sources})


class Mesh:
    def __init__(self, folder):
        self.folder = folder
        self.root = folder / "down"
        self.write("down/dbt_project.yml", "name: down")
        self.settings(upstream=["../up/target/manifest.json"])

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())

    def settings(self, **settings):
        self.write("down/governance.yml", json.dumps({"authorization": {"default": "allow"}, **MARKS, **settings}))

    def up(self, *entries, project="up"):
        self.write(f"{project}/target/manifest.json", manifest(project, *entries))

    def run(self, *entries):
        self.write("down/target/manifest.json", manifest("down", *entries))
        options = ["--project-dir", self.root, "--manifest", self.root / "target/manifest.json", "--format", "json"]
        return CliRunner().invoke(gov, ["check", *map(str, options)], catch_exceptions=False)

    def check(self, *entries):
        done = self.run(*entries)
        assert done.exit_code < 2, done.output
        self.report = json.loads(done.stdout)
        return sorted(f"{f['severity']} {f['code']} {f['node'].split('.')[-1]}" for f in self.report["findings"])


@pytest.fixture
def mesh(tmp_path):
    return Mesh(tmp_path)


UNMARKED = ["error missing-policy-tag contacts"]
DENIED = ["error unauthorized-reference contacts"]


@pytest.mark.parametrize("columns", [EMAIL, {"EMAIL": {"name": "EMAIL", "policy_tags": [PII]}}], ids=["mark", "tag"])
@pytest.mark.parametrize("sql", [PEOPLE, "select * from db.crm.people"])
@pytest.mark.parametrize("kind", ["model", "seed", "snapshot"])
def test_a_source_carries_the_tags_of_the_table_that_it_stands_on(mesh, kind, sql, columns):
    mesh.up(people(columns=columns, kind=kind))

    assert mesh.check(shared(), reader(sql=sql), reader("ids", "select id from db.crm.people")) == UNMARKED


def test_a_marked_copy_and_a_namesake_elsewhere_pass(mesh):
    mesh.up(people(columns=EMAIL))
    marked = reader(sql="select email from db.crm.people", columns=EMAIL)
    elsewhere = reader(sql="select email from db.other.people", reads=["source.down.shared.own"])

    assert mesh.check(shared(), marked) == []
    assert mesh.report["skipped"] == []
    assert mesh.check(shared(), shared("own", schema="other", alias="people"), elsewhere) == []


@pytest.mark.parametrize("fields", [{"columns": EMAIL}, {"rules": []}, {"rules": [], "alias": "ada_people"}])
def test_a_manifest_of_another_target_is_an_error_that_names_both_schemas(mesh, fields):
    mesh.up(people(schema="dbt_ada", **fields))

    assert mesh.check(shared(), shared("offices"), reader()) == ["error unmatched-upstream people"]
    assert "is db.crm.people, and the manifest of up has that table as db.dbt_ada." in str(mesh.report["findings"])


def test_a_manifest_that_has_nothing_to_do_with_the_sources_is_a_warning(mesh):
    mesh.up(entry("up", "leads", schema="sales", rules=[]))

    assert mesh.check(shared(), reader()) == ["warn unmatched-upstream down"]
    [item] = mesh.report["findings"]
    assert "Its tables are in db.sales, and your sources are in db.crm." in item["message"]
    assert item["path"] == "governance.yml"


def test_one_matching_source_is_enough_also_on_a_table_without_rules(mesh):
    mesh.up(people(), entry("up", "leads", schema="sales", rules=[]))

    assert mesh.check(shared(), shared("leads", schema="ads"), reader()) == []


@pytest.mark.parametrize(
    ("theirs", "ours", "expected"),
    [
        ([{"package_name": "down"}], None, []),
        ([{"name": "contacts"}], None, []),
        ([{"package_name": "other", "name": "contacts"}], None, DENIED),
        ([], None, DENIED),
        ([{"path": "models/marts/.*"}], None, DENIED),
        ([{"path": "models/marts/.*", "package_name": "down"}], None, []),
        ([{"name": "other"}], "*", DENIED),
        ("*", [], DENIED),
        (None, None, DENIED),
        (None, "*", []),
    ],
)
def test_a_reader_needs_the_rules_of_both_projects(mesh, theirs, ours, expected):
    mesh.settings(upstream="../up/target", authorization={"default": "deny"})
    mesh.up(people(rules=theirs, columns=EMAIL))

    assert mesh.check(shared(rules=ours), reader(sql="select id from db.crm.people")) == expected


def test_naming_the_table_without_a_source_is_no_way_round(mesh):
    mesh.up(people(rules=[], columns=EMAIL))

    assert mesh.check(shared(), reader(reads=())) == ["error hidden-reference contacts", *UNMARKED]


def test_a_rule_for_another_project_is_not_unused(mesh):
    mesh.settings()

    assert mesh.check(entry("down", "orders", rules=[{"package_name": "finance"}])) == []


def view_of_users(raw_code, compiled_code):
    users = entry("up", "users", "select 1 as id, 'a' as mail", columns={"mail": EMAIL["email"] | {"name": "mail"}})
    code = {"raw_code": raw_code, "compiled_code": compiled_code}
    return users, people(reads=["model.up.users"], materialized="view", **code)


@pytest.mark.parametrize(
    ("raw", "compiled", "expected"),
    [
        ("{{ anything() }}", "select id, mail as email from db.crm.users", UNMARKED),
        ("select id, mail as email from {{ ref('users') }}", None, UNMARKED),
        ("select id, 'none' as email from {{ ref('users') }}", None, []),
        ("select {{ var('c', 'id') }} as email from {{ ref('users') }}", None, ["error unresolved-lineage contacts"]),
    ],
)
def test_a_view_hands_on_the_marks_that_it_does_not_declare(mesh, raw, compiled, expected):
    mesh.up(*view_of_users(raw, compiled))

    assert mesh.check(shared(), reader()) == expected


def test_marks_pass_through_a_project_in_between(mesh):
    mesh.settings(upstream=["../middle/target", "../up/target"])
    mesh.up(people(columns=EMAIL))
    view = entry("middle", "guests", PEOPLE, ["source.middle.shared.people"], materialized="view")
    mesh.up(shared(project="middle"), view, project="middle")
    copy = reader(sql="select contact from db.middle.guests", reads=["source.down.shared.guests"])

    assert mesh.check(shared("guests", schema="middle"), copy) == UNMARKED


def test_the_keys_of_the_other_projects_marks_count_here(mesh):
    mesh.settings(upstream=["../up/target/manifest.json"], policy_tags={})
    mesh.up(people(columns=EMAIL))
    assert mesh.check(shared(), reader()) == []

    mesh.write("up/dbt_project.yml", "name: up")
    mesh.write("up/governance.yml", json.dumps(MARKS))
    assert mesh.check(shared(), reader()) == UNMARKED


def test_a_changed_manifest_is_judged_again(mesh):
    mesh.up(people())
    assert mesh.check(shared(), reader()) == []

    mesh.up(people(columns=EMAIL, rules=[]))
    assert mesh.check(shared(), reader()) == mesh.check(shared(), reader()) == [*UNMARKED, *DENIED]

    (mesh.folder / "up/target/manifest.json").unlink()
    assert mesh.run(shared(), reader()).exit_code == 2


def test_a_gzipped_manifest_and_a_variable(mesh, monkeypatch):
    monkeypatch.setenv("ARTIFACTS", str(mesh.folder / "é"))
    mesh.write("é/up.json.gz", gzip.compress(manifest("up", people(columns=EMAIL)).encode()))
    mesh.settings(upstream=["${ARTIFACTS}/up.json.gz"])

    assert mesh.check(shared(), reader()) == UNMARKED


@pytest.mark.parametrize(
    ("listed", "content", "words"),
    [
        ("gone.json", None, "gone.json: No such file"),
        ("../nowhere/target/manifest.json", None, "governance.yml names the manifest of another project"),
        ("up.json", "", "up.json: the manifest is cut off"),
        ("up.json", "{}", "up.json: this is not a"),
        ("up.json", manifest("down"), "is a manifest of down itself"),
        ("s3://bucket/manifest.json", None, "governance.yml:1: upstream[0]: this must be the path"),
    ],
)
def test_a_manifest_that_cannot_be_used_is_an_error(mesh, listed, content, words):
    mesh.settings(upstream=[listed])
    if content is not None:
        mesh.write(f"down/{listed}", content)
    done = mesh.run(shared(), reader())

    assert done.exit_code == 2
    assert words in done.stderr


def injected(name, **fields):
    return entry("up", name, **fields) | {"raw_code": "", "compiled_code": None, "access": "public"}


def loom(*entries):
    return json.dumps({"manifests": [{"name": "up", "type": "file", **item} for item in entries]})


def test_the_files_in_looms_list_need_no_entry(mesh, monkeypatch):
    monkeypatch.setenv("UP", "../up")
    mesh.settings()
    mesh.up(entry("up", "users", rules=[]), people(rules=[{"name": "other"}], columns=EMAIL))
    elsewhere = [
        {"type": "s3", "config": {"bucket_name": "b"}},
        {"config": {"path": "https://example.com/manifest.json"}},
        {"config": {"path": "gone.json"}, "optional": True},
    ]
    mesh.write("down/dbt_loom.config.yml", loom({"config": {"path": "$UP/target/manifest.json"}}, *elsewhere))
    nodes = injected("users"), injected("people", reads=["model.up.users"]), reader(reads=["model.up.people"])

    assert mesh.check(*nodes) == [*UNMARKED, *DENIED]

    mesh.write("down/dbt_loom.config.yml", loom(*elsewhere))
    assert mesh.check(*nodes) == []
    assert "models of other projects" in [item["what"] for item in mesh.report["skipped"]]

    mesh.write("down/dbt_loom.config.yml", loom({"config": {"path": "gone.json"}}))
    assert "dbt_loom.config.yml names the manifest" in mesh.run(*nodes).stderr
