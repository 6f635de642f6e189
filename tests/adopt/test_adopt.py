"""A project without rules adopts the gate, through the real commands."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from msgspec.structs import replace

from gov_assets.adopt.baseline import standing
from gov_assets.checks.facts import Facts
from gov_assets.cli.main import gov
from gov_assets.gate.judge import judge
from gov_assets.lineage.trace import trace
from gov_assets.model.finding import Identity
from gov_assets.settings.baseline_file import read_baseline
from gov_assets.workspace.workspace import Workspace
from tests.support.factories import model, project

MAKE_PROJECT = Path(__file__).parents[2] / "benchmarks/make_project.py"


def without_meta(settings):
    if not isinstance(settings, dict):
        return settings
    return {key: without_meta(value) for key, value in settings.items() if key != "+meta"}


@pytest.mark.slow
def test_the_gate_is_green_after_adoption_and_red_on_the_next_fault(tmp_path):
    def run(*arguments, status=0):
        command = [sys.executable, "-m", "gov_assets", *arguments]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def files():
        return {path: path.read_bytes() for path in (*tmp_path.glob("models/**/*.*"), *tmp_path.glob("gov*.json"))}

    def baseline():
        return [entry["code"] for entry in json.loads((tmp_path / "governance-baseline.json").read_text())["entries"]]

    subprocess.run([sys.executable, MAKE_PROJECT, "8", tmp_path, "--untagged"], check=True)
    settings = tmp_path / "dbt_project.yml"
    settings.write_text(yaml.safe_dump(without_meta(yaml.safe_load(settings.read_text()))))
    before = files()

    diff = run("adopt", "--check", status=1).stdout
    assert files() == before
    assert not [line for line in diff.splitlines() if line.startswith("-") and not line.startswith("---")]

    run("adopt", "--write")
    adopted = files()
    assert set(baseline()) == {"missing-policy-tag"}
    run("check")
    run("build")
    assert run("adopt", "--write", "--check").stdout == ""
    assert files() == adopted

    new = tmp_path / "models/new.sql"
    new.write_text("select id\nfrom {{ ref('stg_0') }}\n")
    [error] = json.loads(run("check", "--format", "json", status=1).stdout)["findings"]
    assert (error["code"], error["path"], error["line"]) == ("unauthorized-reference", "models/new.sql", 2)
    assert "--grow" in run("adopt", "--write", status=1).stderr
    assert "unauthorized-reference" not in baseline()
    run("adopt", "--write", "--grow")
    assert baseline()[-1] == "unauthorized-reference"

    new.unlink()
    assert "1 fixed error" in run("adopt", "--write").stderr
    run("adopt", "--write", "--prune")
    assert files() == adopted


LIVED_IN = {
    "dbt_project.yml": "name: shop\nprofile: shop\n",
    "profiles.yml": "shop: {target: dev, outputs: {dev: {type: duckdb}, prod: {type: duckdb, schema: live}}}",
    "dbt_packages/vendor/dbt_project.yml": "name: vendor\n",
    "dbt_packages/vendor/models/theirs.sql": "select 1 as id",
    "seeds/codes.csv": "id\n1\n",
    "models/schema.yml": """\ufeff# Modèles\r
sources:\r
- name: raw\r
  meta: {team: lake}\r
  tables: [{name: users}, {name: unread}]\r
snapshots:\r
- name: history\r
  relation: ref('a')\r
  config: {unique_key: id, strategy: check, check_cols: all}\r
models:\r
- name: a\r
  config: &shared  # also for b and leaf\r
    tags: ['no']\r
- name: b\r
  config: *shared\r
- name: leaf\r
  config: *shared\r
- name: versioned\r
  meta: {old: style}\r
  versions: [{v: 1}, {v: 2}]\r
- name: old_style\r
  meta:\r
    note: "{{ 'jinja' }}"\r
  description: |\r
    The last text in the file.\r
""",
    "models/a.sql": "select id from {{ source('raw', 'users') }}",
    "models/b.sql": "select id from {{ ref('a') }} union all select id from {{ ref('codes') }}",
    "models/versioned_v1.sql": "select id from {{ ref('b') }}",
    "models/versioned_v2.sql": "select id from {{ ref('history') }}",
    "models/old_style.sql": "select id from {{ ref('versioned', v=1) }}",
    "models/leaf.sql": "select id from {{ ref('theirs') }} union all select id from {{ ref('old_style') }}",
    "models/prod_only.sql": "{{ config(enabled=target.name == 'prod') }} select id from {{ ref('versioned') }}",
    "models/by_target.sql": "select id from {{ ref('prod_only') if target.name == 'prod' else ref('codes') }}",
}


@pytest.mark.slow
def test_adoption_changes_nothing_but_the_rules_and_holds_on_another_target(tmp_path):
    def as_dbt_sees_it():
        nodes = Workspace(tmp_path, target_name="prod").parse().nodes.values()
        kept = (replace(n, meta={k: v for k, v in n.meta.items() if k != "authorize"}, yaml_path=None) for n in nodes)
        return {node.id: node for node in kept}

    for name, text in LIVED_IN.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
    before = as_dbt_sees_it()

    result = CliRunner().invoke(gov, ["adopt", "--write", "--project-dir", str(tmp_path)])

    assert (result.exit_code, "theirs belongs to the installed package" in result.stderr) == (0, True), result.output
    assert as_dbt_sees_it() == before
    in_prod = Workspace(tmp_path, target_name="prod").parse()
    [denied] = judge(in_prod, Facts(in_prod.nodes.keys()), only={"authorization"}).findings
    assert read_baseline(tmp_path / "governance-baseline.json") == {denied.identity}
    assert denied.related == "model.vendor.theirs"
    assert "authorize" not in in_prod.nodes["model.shop.leaf"].meta


def test_an_entry_that_could_not_be_evaluated_is_not_pruned():
    shop = project(model("a", authorize="*"), model("b", reads=["a"]))
    fixed, needs_sql = (
        Identity(code, "model.shop.b", "", "model.shop.a") for code in ("unauthorized-reference", "hidden-reference")
    )
    facts = Facts(shop.nodes.keys(), lineage=trace(shop, shop.nodes.keys()))

    assert standing(shop, facts, frozenset({fixed, needs_sql})).fixed == {fixed}
