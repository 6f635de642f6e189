"""`gov check --manifest` on other projects' manifests, and on files that are none."""

import gzip
import json
import random
import subprocess
import sys

import pytest
from click.testing import CliRunner

from gov_assets.cli.main import gov
from gov_assets.gate import judge as judging
from tests.support.projects import REPOSITORY

MINIMAL = {
    "metadata": {"dbt_schema_version": "https://schemas.getdbt.com/dbt/manifest/v12.json", "project_name": "p"},
    "nodes": {"model.p.a": {"unique_id": "model.p.a", "resource_type": "model", "name": "a", "package_name": "p"}},
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GOV_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def public_artifacts():
    folder = REPOSITORY.parent / "shared" / "artifacts"
    if not folder.is_dir():
        pytest.skip("other projects' manifests are not beside this checkout")
    return folder


def check(*arguments):
    return CliRunner().invoke(gov, ["check", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize("name", ["dbt-1.7-bigquery", "dbt-1.10-bigquery", "dbt-1.12-duckdb", "dbt-2.0-duckdb"])
def test_a_public_manifest_is_denied_by_default_and_has_no_error_when_allowed(public_artifacts, tmp_path, name):
    manifest = public_artifacts / name / "manifest.json.gz"
    denied = check("--manifest", manifest)
    (tmp_path / "governance.yml").write_text("authorization: {default: allow}")
    catalog = []
    if (packed := manifest.with_name("catalog.json.gz")).exists():
        (tmp_path / "catalog.json").write_bytes(gzip.decompress(packed.read_bytes()))
        catalog = ["--catalog", "catalog.json"]

    allowed = check("--manifest", manifest, "--state", manifest, *catalog, "--format", "json")

    assert (denied.exit_code, "gov adopt" in denied.stdout) == (1, True)
    assert [item for item in json.loads(allowed.stdout)["findings"] if item["severity"] == "error"] == []


def versioned(schema):
    return json.dumps(MINIMAL | {"metadata": {"dbt_schema_version": f"https://schemas.getdbt.com/dbt/{schema}.json"}})


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (None, "No such file"),
        ("", "cut off"),
        (json.dumps(MINIMAL)[:-20], "cut off"),
        ("[]", "not a dbt manifest"),
        ('{"metadata": {}, "nodes": {}}', "not a dbt manifest"),
        (versioned("manifest/v9"), "manifest v9"),
        (versioned("manifest/v13"), "manifest v13"),
        (versioned("catalog/v1"), "catalog v1"),
        (json.dumps(MINIMAL | {"nodes": {"a": {"name": 1}}}), "$.nodes"),
    ],
)
def test_a_bad_manifest_is_one_message_and_status_2(tmp_path, content, says):
    if content is not None:
        (tmp_path / "m.json").write_text(content)

    done = check("--manifest", "m.json")

    assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert done.stderr.startswith("error: m.json: ")
    assert says in done.stderr


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (None, "does not exist"),
        ("{", "cut off"),
        (json.dumps(MINIMAL).replace('"project_name": "p"', '"project_name": "q"'), "of the project q, not of p"),
    ],
)
def test_a_bad_state_is_never_no_changes(tmp_path, content, says):
    (tmp_path / "m.json").write_text(json.dumps(MINIMAL), encoding="utf-8-sig")
    if content is not None:
        (tmp_path / "prod").mkdir()
        (tmp_path / "prod/manifest.json").write_text(content)

    done = check("--manifest", "m.json", "--state", "prod")

    assert done.exit_code == 2
    assert says in done.stderr


def test_a_manifest_goes_with_its_own_project_unless_the_current_folder_is_one(tmp_path):
    (tmp_path / "other/target").mkdir(parents=True)
    (tmp_path / "other/target/manifest.json").write_text(json.dumps(MINIMAL))
    (tmp_path / "other/dbt_project.yml").write_text("name: p")
    (tmp_path / "other/governance.yml").write_text("typo: 1")

    outside = check("--manifest", "other/target/manifest.json")
    (tmp_path / "dbt_project.yml").write_text("name: p")
    inside = check("--manifest", "other/target/manifest.json")

    assert "other/governance.yml:1" in outside.stderr
    assert inside.exit_code == 0


def test_a_manifest_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "m.json").open("wb") as file:
        file.truncate(3 * 2**30)

    assert "over the limit of 2048 MiB" in check("--manifest", "m.json").stderr


def test_an_unknown_rule_group_is_refused_with_the_nearest():
    done = check("--only", "contracts")

    assert done.exit_code == 2
    assert "Did you mean 'contract'?" in done.stderr


def test_a_check_of_a_parsed_manifest_imports_nothing_heavy(tmp_path):
    (tmp_path / "m.json").write_text(json.dumps(MINIMAL))
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "gov_assets",
        "check",
        "--manifest",
        "m.json",
        "--only",
        "authorization",
    ]

    done = subprocess.run(command, capture_output=True, text=True, check=True)

    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "msgspec" in imported
    assert imported.isdisjoint({"dagster", "dbt", "google", "sqlglot", "apprise", "duckdb", "jinja2"})


def test_a_verdict_is_repeated_only_while_nothing_that_the_check_reads_has_changed(tmp_path, monkeypatch):
    def manifest(name, reader="b", rules=()):
        a = MINIMAL["nodes"]["model.p.a"] | {"meta": {"authorize": list(rules)}}
        b = a | {"unique_id": f"model.p.{reader}", "name": reader, "depends_on": {"nodes": ["model.p.a"]}}
        b |= {"original_file_path": "models/b.sql"}
        write(name, json.dumps(MINIMAL | {"nodes": {"model.p.a": a, b["unique_id"]: b}}))

    def write(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    chance, judged, judge = random.Random(1), [], judging.judge
    monkeypatch.setattr(judging, "judge", lambda *given, **more: judged.append(1) or judge(*given, **more))
    entry = {"code": "unauthorized-reference", "node": "model.p.b", "related": "model.p.a"}
    severities = ["${LEVEL}", "warn", "error"]
    edits = [
        lambda: manifest("manifest.json", chance.choice("bc"), chance.choice([[], [{"name": "c"}]])),
        lambda: manifest("state/manifest.json", rules=chance.choice([[], ["*"]])),
        lambda: write("models/b.sql", "\n" * chance.randrange(9) + "select 1 from {{ ref('a') }}"),
        lambda: monkeypatch.setenv("LEVEL", chance.choice(["warn", "error", "off"])),
        lambda: write("governance.yml", f"severity:\n  unauthorized-reference: {chance.choice(severities)}"),
        lambda: write("governance-baseline.json", json.dumps({"version": 1, "entries": chance.choice([[], [entry]])})),
    ]
    write("dbt_project.yml", "name: p")
    for edit in edits:
        edit()
    outputs = set()
    for _ in range(30):
        chance.choice(edits)()
        arguments = "--manifest", "manifest.json", "--state", "state", "--format", chance.choice(["text", "json"])
        uncached, cached = check(*arguments, "--no-cache"), check(*arguments)
        judged.clear()
        again = check(*arguments)

        assert (
            (uncached.exit_code, uncached.output)
            == (cached.exit_code, cached.output)
            == (again.exit_code, again.output)
        )
        assert judged == []
        outputs.add(again.output)
    assert len(outputs) > 8
