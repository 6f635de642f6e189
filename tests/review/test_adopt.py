"""A project without rules adopts the gate, through the real commands."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from gov_assets.lineage.trace import trace
from gov_assets.model.finding import Identity
from gov_assets.review.baseline import standing
from gov_assets.rules.facts import Facts
from tests.support.factories import model, project

MAKE_PROJECT = Path(__file__).parents[2] / "benchmarks/make_project.py"


def without_meta(settings):
    if not isinstance(settings, dict):
        return settings
    return {key: without_meta(value) for key, value in settings.items() if key != "+meta"}


@pytest.mark.slow
def test_the_gate_is_green_after_adoption_and_red_on_the_next_fault(tmp_path):
    def gov(*arguments, status=0):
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

    diff = gov("adopt", "--check", status=1).stdout
    assert files() == before
    assert not [line for line in diff.splitlines() if line.startswith("-") and not line.startswith("---")]

    gov("adopt", "--write")
    adopted = files()
    assert set(baseline()) == {"missing-policy-tag"}
    gov("check")
    gov("build")
    assert gov("adopt", "--write", "--check").stdout == ""
    assert files() == adopted

    new = tmp_path / "models/new.sql"
    new.write_text("select id\nfrom {{ ref('stg_0') }}\n")
    [error] = json.loads(gov("check", "--format", "json", status=1).stdout)["findings"]
    assert (error["code"], error["path"], error["line"]) == ("unauthorized-reference", "models/new.sql", 2)
    assert "--grow" in gov("adopt", "--write", status=1).stderr
    assert "unauthorized-reference" not in baseline()
    gov("adopt", "--write", "--grow")
    assert baseline()[-1] == "unauthorized-reference"

    new.unlink()
    assert "1 fixed error" in gov("adopt", "--write").stderr
    gov("adopt", "--write", "--prune")
    assert files() == adopted


def test_an_entry_that_could_not_be_evaluated_is_not_pruned():
    shop = project(model("a", authorize="*"), model("b", reads=["a"]))
    fixed, needs_sql = (
        Identity(code, "model.shop.b", "", "model.shop.a") for code in ("unauthorized-reference", "hidden-reference")
    )
    facts = Facts(shop.nodes.keys(), lineage=trace(shop, shop.nodes.keys()))

    assert standing(shop, facts, frozenset({fixed, needs_sql})).fixed == {fixed}
